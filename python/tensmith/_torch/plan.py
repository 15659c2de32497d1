"""A whole graph, ready to run: Python source that allocates outputs and calls compiled parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tensmith._torch.part import Part

Program = Callable[[list[Any]], list[Any]]
"""Empties its argument, so that an input can be freed as soon as it has been used."""

_empty = torch._C._dynamo.guards._empty_strided_cpu


def _empty_at(sizes: Sequence[int], strides: Sequence[int], offset: int, dtype: Any) -> Any:
    reach = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return _empty((offset + max(reach + 1, 0),), (1,), dtype).as_strided(sizes, strides, offset)


def _in_memory(tensor: Any) -> Any:
    if tensor._is_zerotensor():
        return _empty((), (), tensor.dtype).zero_().expand(tensor.shape)
    return tensor.resolve_conj().resolve_neg()


@dataclass
class Plan:
    source: str
    """Defines `run`, with the names that `load` gives it."""
    parts: list[Part]
    constants: list[Any] = field(default_factory=list)
    left_to_torch: dict[str, str] = field(default_factory=dict)
    """The operators that are not compiled, each with the reason."""

    def load(self) -> Program:
        names: dict[str, Any] = {
            "math": math,
            "torch": torch,
            "empty": _empty,
            "empty_at": _empty_at,
            "in_memory": _in_memory,
            "parts": self.parts,
            "constants": self.constants,
        }
        exec(compile(self.source, "<tensmith plan>", "exec"), names)
        run: Program = names.pop("run")  # no cycle keeps the libraries loaded
        run._boxed_call = True  # type: ignore[attr-defined]
        return run
