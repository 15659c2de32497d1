"""Records grad, vjp, jvp and vmap in the active trace, for frontend/aten/transforms.cpp."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_true

from tensmith._native import Error
from tensmith._torch.jit import trees
from tensmith._torch.jit.blocks import Block
from tensmith._torch.jit.tracer import Tracer, current, memory_of
from tensmith._torch.sizes import SYMBOLIC

Function = Callable[..., Any]


class _Transform(torch._ops.HigherOrderOperator):  # type: ignore[misc]
    def __call__(self, *args: Any) -> Any:
        raise Error(f"{self.name()} runs only as compiled code")


_VJP, _PULLBACK, _JVP, _VMAP, RULE = (
    _Transform(f"tensmith_{name}") for name in ("vjp", "pullback", "jvp", "vmap", "rule")
)


class Body:
    """A function, traced into a block of its own on new tracers. Numbers that it gives stay out."""

    def __init__(self, transform: str, function: Function, arguments: Sequence[Any]) -> None:
        self.tracer = current()
        self._arguments = arguments
        with self.tracer.nested(transform, arguments) as self.block:
            self._leaves, self.structure = trees.flatten(function(*arguments))
            self.tracer.give(tensors_of(self._leaves))
            self.outputs = like(self.tracer, tensors_of(self._leaves))  # for the enclosing block
        for leaf in self._leaves:
            if isinstance(leaf, SYMBOLIC) and not self.tracer.can_compute(leaf):
                raise Error(f"a function under {transform} must give tensors, not their items")

    def node(self) -> fx.Node:
        return self.tracer.block.attribute(self.block.module())

    def emit(self, target: Any, given: list[Any], last: Any, outputs: list[Any]) -> list[Any]:
        for inside, outside in zip(self._arguments, given, strict=True):
            if memory_of(inside) in self.tracer.written:
                self.tracer.written.add(memory_of(self.tracer.tracer_for(outside)))
        args = (self.node(), given, list(self.block.closure), last)
        return self.tracer.emit(target, args, outputs)

    def rebuild(self, tensors: Sequence[Any]) -> Any:
        """What the function gave, with these tensors in place of its own."""
        return trees.unflatten(self.structure, replace_tensors(self._leaves, tensors))


def tensors_of(leaves: Sequence[Any]) -> list[Any]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def replace_tensors(leaves: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def like(tracer: Tracer, tensors: Sequence[Any]) -> list[Any]:
    return [tracer.new(tensor) for tensor in tensors]


def value_and_grad(
    function: Function, argnums: int | tuple[int, ...], has_aux: bool, /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise Error(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) != len(positions):
        raise Error(f"argnums is {argnums}, which names an argument twice")

    def of_primals(*primals: Any) -> Any:
        chosen = dict(zip(positions, primals, strict=True))
        return function(*(chosen.get(i, given) for i, given in enumerate(args)), **kwargs)

    value, pullback, *aux = vjp(of_primals, has_aux, *(args[i] for i in positions))
    if not (isinstance(value, torch.Tensor) and value.ndim == 0 and value.is_floating_point()):
        raise Error(
            f"grad needs a function that gives a float tensor of rank 0, but got {_describe(value)}"
            "; sum it, pass has_aux=True, or use vjp"
        )
    gradients = pullback(torch.ones_like(value))
    return (
        (value, *aux) if has_aux else value,
        gradients[0] if isinstance(argnums, int) else gradients,
    )


def grad(
    function: Function, argnums: int | tuple[int, ...], has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    value, gradients = value_and_grad(function, argnums, has_aux, *args, **kwargs)
    return (gradients, value[1]) if has_aux else gradients


def vjp(function: Function, has_aux: bool, /, *primals: Any) -> tuple[Any, ...]:
    tracer = current()
    leaves, structure = _primals(primals)
    given = tensors_of(leaves)
    body = _differentiated("vjp", function, has_aux, leaves, structure)
    tracer.tapes += 1
    tape = tracer.tapes
    output, *aux = body.rebuild(body.emit(_VJP, given, tape, body.outputs))
    examples = like(tracer, given)

    def pullback(cotangents: Any) -> Any:
        seeds = conform(cotangents, output, "cotangent", "output")
        gradients = like(current(), examples)
        # Reading a result of the vjp keeps that call alive, and fails where it is out of reach.
        gradients = current().emit(_PULLBACK, (tape, body.outputs[0], seeds), gradients)
        return trees.unflatten(structure, replace_tensors(leaves, gradients))

    return output, pullback, *aux


def jvp(function: Function, has_aux: bool, primals: Any, tangents: Any) -> tuple[Any, ...]:
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise Error("jvp takes a tuple of primals, and a tuple of their tangents")
    leaves, structure = _primals(tuple(primals))
    seeds = conform(tuple(tangents), tuple(primals), "tangent", "primal")
    body = _differentiated("jvp", function, has_aux, leaves, structure)
    outputs = body.outputs + like(body.tracer, body.outputs)
    outputs = body.emit(_JVP, tensors_of(leaves), seeds, outputs)
    output, *aux = body.rebuild(outputs[: len(body.outputs)])
    return output, body.rebuild(outputs[len(body.outputs) :])[0], *aux


def _primals(primals: tuple[Any, ...]) -> tuple[list[Any], trees.Structure]:
    leaves, structure = trees.flatten(primals)
    for leaf in leaves:
        is_tensor = isinstance(leaf, torch.Tensor)
        if leaf is not None and not (is_tensor and (leaf.is_floating_point() or leaf.is_complex())):
            raise Error(
                "can only differentiate with respect to floating-point and complex tensors, "
                f"but got {_describe(leaf)}"
            )
    if not tensors_of(leaves):
        raise Error("there is no tensor to differentiate with respect to")
    return leaves, structure


def _differentiated(
    transform: str, function: Function, has_aux: bool, leaves: list[Any], structure: trees.Structure
) -> Body:
    """Its results are (output,), or (output, aux)."""

    def flat(*arguments: Any) -> tuple[Any, ...]:
        # A no_grad around the transform is meant for the gradients that are taken further out.
        stops = "vjp" in current().block.transforms
        with torch.enable_grad() if stops else contextlib.nullcontext():
            result = function(*trees.unflatten(structure, replace_tensors(leaves, arguments)))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise Error(
                f"with has_aux, the function must give (output, aux), but gave {_describe(result)}"
            )
        results = tuple(result) if has_aux else (result,)
        found = [leaf for leaf in trees.flatten(results[0])[0] if leaf is not None]
        if not found or len(tensors_of(found)) != len(found):
            raise Error(f"a function to differentiate must give tensors, not {_describe(result)}")
        return results

    return Body(transform, flat, like(current(), tensors_of(leaves)))


def conform(seeds: Any, values: Any, role: str, owner: str) -> list[Any]:
    """The tensors of `seeds`, in the order of those of `values`, whose types they must have."""
    leaves = trees.flatten(values)[0]
    found = trees.spread(seeds, values)
    if found is None or len(trees.flatten(seeds)[0]) != len(leaves):
        raise Error(f"the {role}s must be nested as the {owner}s are")
    conformed = []
    for seed, value in zip(found, leaves, strict=True):
        if not isinstance(value, torch.Tensor):
            continue
        if not (
            isinstance(seed, torch.Tensor)
            and (seed.dtype, seed.ndim) == (value.dtype, value.ndim)
            and all(guard_or_true(a == b) for a, b in zip(seed.shape, value.shape, strict=True))
        ):
            raise Error(f"the {role} of {_describe(value)} cannot be {_describe(seed)}")
        conformed.append(seed)
    return conformed


def vmap(
    function: Function, in_dims: Any, out_dims: Any, randomness: str, /, *args: Any, **kwargs: Any
) -> Any:
    tracer = current()
    leaves, structure = trees.flatten(args)
    axes = trees.spread(in_dims, args)
    if axes is None:
        raise Error(f"in_dims is {in_dims}, which is not nested as the {len(args)} arguments are")
    mapped = {
        i: torch.movedim(leaf, _axis(axis, leaf, "in_dims"), 0)
        for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
        if axis is not None and leaf is not None
    }
    counts = [tensor.shape[0] for tensor in mapped.values()]
    if not counts:
        raise Error("vmap needs a tensor with an axis to map over")
    if not all(guard_or_true(count == counts[0]) for count in counts):
        raise Error(f"vmap needs mapped axes of one size, but got the sizes {counts}")

    def flat(*examples: Any) -> Any:
        chosen = dict(zip(mapped, examples, strict=True))
        example = trees.unflatten(structure, (chosen.get(i, leaf) for i, leaf in enumerate(leaves)))
        return function(*example, **kwargs)

    body = Body("vmap", flat, [tracer.new(x, x.shape[1:]) for x in mapped.values()])
    if body.block.draws and randomness == "error":
        raise Error(
            f"{body.block.draws} draws random numbers under vmap; "
            "pass randomness='same' or randomness='different'"
        )
    in_turn = bool(body.block.draws) and randomness == "different"
    varies = _varying_results(body.block, len(mapped))
    outputs = [tracer.new(item, (counts[0], *item.shape)) for item in body.outputs]
    result = body.rebuild(body.emit(_VMAP, list(mapped.values()), in_turn, outputs))

    leaves, structure = trees.flatten(result)
    is_single = structure is None and isinstance(out_dims, tuple) and len(out_dims) == 1
    axes = trees.spread(out_dims[0] if is_single else out_dims, result)
    if axes is None:
        raise Error(f"out_dims is {out_dims}, which is not nested as the results are")
    for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        is_tensor = isinstance(leaf, torch.Tensor)
        is_varying = is_tensor and varies.pop(0)
        if axis is not None and leaf is not None:
            leaves[i] = torch.movedim(leaf, 0, _axis(axis, leaf, "out_dims"))
        elif is_tensor and (is_varying or in_turn):
            raise Error("out_dims is None for a result that differs between the examples")
        elif is_tensor:
            leaves[i] = leaf[0]
    return trees.unflatten(structure, leaves)


def _axis(axis: Any, leaf: Any, option: str) -> int:
    if not isinstance(leaf, torch.Tensor):
        raise Error(f"{option} must be None for {_describe(leaf)}, but is {axis!r}")
    if type(axis) is not int or not -leaf.ndim <= axis < leaf.ndim:
        raise Error(f"{option} has {axis!r}, which is no axis of {_describe(leaf)}")
    return axis


def _varying_results(block: Block, mapped: int) -> list[bool]:
    """Which results may depend on the first arguments. It follows memory, to see writes."""

    def memory(node: fx.Node) -> set[Any]:
        value = node.meta["val"]
        if isinstance(value, SYMBOLIC):
            return set()  # the same for all examples, or lowering refuses it
        return set(map(memory_of, tensors_of(value if isinstance(value, tuple) else (value,))))

    *nodes, output = block.graph.nodes
    varying = set().union(*map(memory, nodes[:mapped]))
    for node in nodes[mapped:]:
        operands = set().union(*map(memory, node.all_input_nodes))
        if operands & varying:
            is_pure = node.meta["val"] is not None and not isinstance(node.target, _Transform)
            varying |= memory(node) if is_pure else memory(node) | operands
    return [bool(memory(result) & varying) for result in output.args[0]]


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return f"a value of type {type(value).__name__}"
