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


def _empty_on(sizes: Sequence[int], strides: Sequence[int], dtype: Any, gpu: int | None) -> Any:
    if gpu is None:
        return _empty(sizes, strides, dtype)
    if gpu == torch._C._cuda_getDevice():
        return torch._C._dynamo.guards._empty_strided_cuda(sizes, strides, dtype)
    return torch.empty_strided(sizes, strides, dtype=dtype, device=torch.device("cuda", gpu))


def _empty_at(
    sizes: Sequence[int], strides: Sequence[int], offset: int, dtype: Any, gpu: int | None = None
) -> Any:
    reach = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    whole = _empty_on((offset + max(reach + 1, 0),), (1,), dtype, gpu)
    return whole.as_strided(sizes, strides, offset)


def _in_memory(tensor: Any) -> Any:
    if tensor._is_zerotensor():
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    return tensor.resolve_conj().resolve_neg()


def _upload(scalar: Any, gpu: int) -> Any:
    """A library would wait for the GPU to read host memory. The clone is not pinned, so the driver
    takes its value at once."""
    return scalar.detach().clone().to(torch.device("cuda", gpu), non_blocking=True)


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
            "empty_on": _empty_on,
            "empty_at": _empty_at,
            "in_memory": _in_memory,
            "upload": _upload,
            "parts": self.parts,
            "constants": self.constants,
        }
        exec(compile(self.source, "<tensmith plan>", "exec"), names)
        run: Program = names.pop("run")  # no cycle keeps the libraries loaded
        run._boxed_call = True  # type: ignore[attr-defined]
        return run
