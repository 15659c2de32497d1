"""A trace as native code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensmith import _native
from tensmith._native import Error
from tensmith._torch import devices
from tensmith._torch.jit import trees
from tensmith._torch.jit.trace import Trace
from tensmith._torch.plan import Program
from tensmith._torch.program import compile_program

_MAX_OVERLAP_PATTERNS = 16


class Compiled:
    def __init__(self, trace: Trace, frozen: Sequence[int] = ()) -> None:
        """`frozen` has the positions of the inputs to pack once, and again after they change."""
        self.trace = trace
        self._frozen = frozen
        self._programs: dict[str, Program] = {}  # by precision
        self._by_overlap: dict[Any, Compiled] = {}

    def overlaps(self, inputs: Sequence[Any]) -> bool:
        """Whether an input that the function writes to shares memory with another."""
        written = self.trace.written
        return bool(written) and _native.any_overlap(tuple(inputs), written)

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        if self.trace.uses_offsets and any(tensor.storage_offset() for tensor in inputs):
            raise Error(
                "as_strided with an offset needs inputs that start their storage; clone them"
            )
        if self.overlaps(inputs):
            return self._call_on_storages(inputs)
        precision = devices.precision() if self.trace.gpus else ""
        if (program := self._programs.get(precision)) is None:
            program = compile_program(self.trace.module, strict=True, frozen=self._frozen)
            self._programs[precision] = program
        given = list(inputs)
        for i in self.trace.lazy:
            given[i] = given[i].resolve_conj().resolve_neg()
        outputs = program(given)
        if self.trace.written:
            torch.autograd.graph.increment_version([inputs[i] for i in self.trace.written])
        # A view of an input is one of PyTorch's.
        return [output.detach() if output.requires_grad else output for output in outputs]

    def _call_on_storages(self, inputs: list[Any]) -> Sequence[Any]:
        """Passes each shared storage whole, to a graph that takes the inputs as views of it."""
        groups: dict[int, list[int]] = {}
        for i, tensor in enumerate(inputs):
            groups.setdefault(tensor.untyped_storage().data_ptr(), []).append(i)
        bases: list[Any] = []
        views: list[Any] = [None] * len(inputs)
        for group in groups.values():
            first = inputs[group[0]].detach()
            if len(group) == 1 or not set(group) & set(self.trace.written):
                for i in group:
                    views[i] = len(bases), None
                    bases.append(inputs[i])
                continue
            if any(inputs[i].dtype != first.dtype for i in group):
                raise Error("the function writes to memory that it gets under two dtypes")
            start = min(inputs[i].storage_offset() for i in group)
            end = max(map(_end_of, (inputs[i] for i in group)))
            for i in group:
                tensor = inputs[i]
                views[i] = (
                    len(bases),
                    (tensor.shape, tensor.stride(), tensor.storage_offset() - start),
                )
            bases.append(first.as_strided((end - start,), (1,), start))

        def on_bases(*given: Any) -> list[Any]:
            return self.trace.inline(
                [given[i].as_strided(*at) if at else given[i] for i, at in views]
            )

        compiled = self._by_overlap.get(tuple(views))
        if compiled is None:
            distinct = tuple(base.detach() for base in bases)
            compiled = Compiled(Trace(on_bases, *trees.flatten((distinct, {}))))
            compiled.trace.uses_offsets = False
            if len(self._by_overlap) >= _MAX_OVERLAP_PATTERNS:
                self._by_overlap.clear()
            self._by_overlap[tuple(views)] = compiled
        if compiled.overlaps(bases):
            raise Error("the function writes to memory that two storages share; clone one of them")
        return compiled(bases)


def _end_of(tensor: Any) -> int:
    reach = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return int(tensor.storage_offset() + (reach + 1 if tensor.numel() else 0))
