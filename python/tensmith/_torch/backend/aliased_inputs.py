"""Keeps a graph that writes to its inputs right when they share memory.

AOTAutograd traces for the way that the first call's inputs overlap, and Dynamo does not check that
later ones lie alike. So each other arrangement is traced anew here, with its sizes fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensmith import _native
from tensmith._torch.backend.settings import Compiled
from tensmith._torch.part import CallError

_KEPT_ARRANGEMENTS = 64


def guard_against_aliasing(
    compiled: Compiled, example: Sequence[Any], trace: Callable[[Sequence[Any]], Compiled]
) -> Callable[..., Any]:
    function, mutated, is_special = compiled.function, compiled.mutated, compiled.assumes_aliasing
    if not mutated:
        return function
    variants = {_arrangement(example): function} if is_special else {}

    # DistributedDataParallel rehearses each piece of a graph once, on fake tensors.
    context = torch._guards.TracingContext.try_get()
    rehearsals = [None] if context is not None and context.fakify_first_call else []

    def run(*inputs: Any) -> Any:
        if rehearsals:
            rehearsals.clear()
            return function(*inputs)
        if not is_special and not _native.any_overlap(inputs, mutated):
            return function(*inputs)
        arrangement = _arrangement(inputs)
        variant = variants.pop(arrangement, None) or _trace_for(inputs, trace)
        variants[arrangement] = variant
        for oldest in list(variants)[:-_KEPT_ARRANGEMENTS]:
            variants.pop(oldest, None)
        return variant(*inputs)

    return run


def _is_plain(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor) and not value._python_dispatch
    return is_tensor and value.layout == torch.strided


def _arrangement(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The numbers and layouts, and the place of each tensor that shares its storage."""
    sharers: dict[int, list[int]] = {}
    facts: list[Any] = []
    for position, value in enumerate(inputs):
        if _is_plain(value):
            sharers.setdefault(value.untyped_storage()._cdata, []).append(position)
        if isinstance(value, torch.Tensor):
            facts.append((value.shape, value.stride() if _is_plain(value) else None))
        elif isinstance(value, int | torch.SymInt):
            facts.append(value if isinstance(value, int) else value.node.hint)
    for group in sharers.values():
        for tensor in (inputs[position] for position in group if len(group) > 1):
            base = tensor if tensor._base is None else tensor._base
            whole = (tensor.untyped_storage().nbytes(), tensor is base, base.shape, base.stride())
            facts.append((*group, tensor.storage_offset(), base.storage_offset(), *whole))
    return tuple(facts)


def _trace_for(
    inputs: Sequence[Any], trace: Callable[[Sequence[Any]], Compiled]
) -> Callable[..., Any]:
    shapes = torch.fx.experimental.symbolic_shapes.ShapeEnv()
    mode = torch._subclasses.FakeTensorMode(shape_env=shapes, static_shapes=True)
    with torch._guards.tracing(torch._guards.TracingContext(mode)):
        compiled = trace(inputs)
    for written in () if compiled.assumes_aliasing else compiled.mutated:
        storage = inputs[written].untyped_storage()
        others = (x for x in inputs if _is_plain(x) and x.untyped_storage() is not storage)
        if _native.any_overlap((inputs[written], *others), [0]):
            raise CallError(
                "an input that is written to shares memory with another, but PyTorch does not know "
                "it; make both as views of one tensor, or clone one"
            )
    return compiled.function
