"""Records `torch.cond` and `torch.while_loop`, which reach a trace with their Python functions."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_true

from tensmith._native import Error
from tensmith._torch.jit import trees
from tensmith._torch.jit.tracer import current
from tensmith._torch.jit.transforms import Body, Function, like, tensors_of

_COND = torch.ops.higher_order.cond
_WHILE_LOOP = torch.ops.higher_order.while_loop


def _cond(predicate: Any, then: Function, otherwise: Function, operands: Any) -> Any:
    first, second = (
        Body("cond", lambda branch=branch: _only_tensors(branch(*operands)), [])
        for branch in (then, otherwise)
    )
    if first.structure != second.structure or not _agree(first.outputs, second.outputs):
        raise Error("the branches of torch.cond must give tensors of the same sizes and dtypes")
    closure = _share_closure(first, second)
    args = (predicate, first.node(), second.node(), closure)
    return first.rebuild(current().emit(_COND, args, first.outputs))


def _while_loop(proceed: Function, step: Function, carried: Any, others: Any) -> Any:
    tracer = current()
    initial = [torch.as_tensor(value) for value in carried]
    test, body = (
        Body(
            "while_loop",
            lambda *state, function=function: _only_tensors(function(*state, *others)),
            like(tracer, initial),
        )
        for function in (proceed, step)
    )
    if not _agree(initial, body.outputs):
        raise Error("the body of torch.while_loop must keep the sizes and dtypes that it carries")
    closure = _share_closure(test, body)
    args = (test.node(), body.node(), initial, closure)
    return body.rebuild(tracer.emit(_WHILE_LOOP, args, body.outputs))


def _only_tensors(result: Any) -> Any:
    leaves = trees.flatten(result)[0]
    if len(tensors_of(leaves)) != len(leaves):
        raise Error("the functions of torch.cond and torch.while_loop must give only tensors")
    return result


def _agree(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(
        (a.dtype, a.ndim) == (b.dtype, b.ndim)
        and all(guard_or_true(m == n) for m, n in zip(a.shape, b.shape, strict=True))
        for a, b in zip(first, second, strict=True)
    )


def _share_closure(first: Body, second: Body) -> list[fx.Node]:
    closure = list(first.block.closure | second.block.closure)
    first.block.close_over(closure)
    second.block.close_over(closure)
    return closure


HANDLERS = {_COND: _cond, _WHILE_LOOP: _while_loop}
