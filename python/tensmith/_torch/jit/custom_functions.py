"""Records a `torch.autograd.Function` under a transform, with its `backward` as the derivative."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import Function

from tensmith._native import Error
from tensmith._torch.jit.tracer import active, current
from tensmith._torch.jit.transforms import RULE, Body, like, tensors_of


@contextlib.contextmanager
def intercepted() -> Iterator[None]:
    """No mode hears of `Function.apply`, so it is replaced while a trace lasts."""
    original = vars(Function)["apply"]

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if active.tracer is None or not active.tracer.block.is_differentiated:
            return original.__get__(None, kind)(*args, **kwargs)
        return _apply(kind, args, kwargs)

    Function.apply = classmethod(apply)
    try:
        yield
    finally:
        Function.apply = original


class _Context:
    """What `forward` and `backward` know as `ctx`."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.needs_input_grad = tuple(map(_is_differentiable, args))
        self.saved_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def mark_dirty(self, *_: Any) -> None:
        raise Error("cannot differentiate a torch.autograd.Function that writes to its input")

    def save_for_forward(self, *_: Any) -> None:
        """Forward mode transposes `backward`."""

    def set_materialize_grads(self, _: bool) -> None:
        """A cotangent is never None."""


def _apply(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tracer = current()
    sets_up = kind.setup_context is not Function.setup_context
    if kwargs or sets_up:
        hidden = () if sets_up else (None,)
        bound = inspect.signature(kind.forward).bind(*hidden, *args, **kwargs)
        if sets_up:
            bound.apply_defaults()
        args = bound.args[len(hidden) :]
    context = _Context(args)
    with torch.no_grad():
        result = kind.forward(*args) if sets_up else kind.forward(context, *args)
        if sets_up:
            kind.setup_context(context, args, result)
    results = list(result) if isinstance(result, tuple) else [result]
    primals = [i for i, arg in enumerate(args) if _is_differentiable(arg)]
    varied = [
        i
        for i, item in enumerate(results)
        if _is_differentiable(item) and id(item) not in map(id, context.non_differentiable)
    ]
    outputs = [results[i] for i in varied]

    def rule(*given: Any) -> list[Any]:
        # A saved result has a derivative too, which one of higher order needs.
        ruled = {id(old): new for old, new in zip(outputs, given, strict=False)}
        ruled = {key: new for key, new in ruled.items() if key not in map(id, args)}
        context.saved_tensors = tuple(ruled.get(id(item), item) for item in context.saved_tensors)
        seeds = [torch.zeros_like(item) if tensors_of([item]) else None for item in results]
        for i, seed in zip(varied, given[len(outputs) :], strict=True):
            seeds[i] = seed
        backward = kind.vjp if kind.backward is Function.backward else kind.backward
        with torch.enable_grad():
            found = backward(context, *seeds)
            found = found if isinstance(found, tuple) else (found,)
            if len(found) < len(args):
                raise Error(f"{kind.__name__}.backward must give a gradient for each argument")
            return [_as_gradient(found[i], args[i]) for i in primals]

    ruled = []
    if primals and outputs:
        body = Body("rule", rule, like(tracer, outputs * 2))
        operands = (body.node(), [args[i] for i in primals], list(body.block.closure), outputs)
        ruled = tracer.emit(RULE, operands, like(tracer, outputs))
    results = [item.detach() if tensors_of([item]) else item for item in results]
    for i, output in zip(varied, ruled, strict=False):
        results[i] = output
    return tuple(results) if isinstance(result, tuple) else results[0]


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _as_gradient(gradient: Any, primal: Any) -> Any:
    """Autograd sums over broadcast axes and converts, too."""
    if gradient is None:
        return torch.zeros_like(primal)
    return gradient.sum_to_size(primal.shape).to(primal.dtype)
