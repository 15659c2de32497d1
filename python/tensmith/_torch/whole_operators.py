"""Keeps AOTAutograd from taking apart the operators whose Python decompositions differ from eager.

Its resizing samples other pixels at some scales, and is a slow gather. Its dropout copies where
eager mode returns the input itself.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size

aten = torch.ops.aten

_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)
_RESIZES = (
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
)


def _resize(operator: Any, image: Any, sizes: Any, *rest: Any) -> Any:
    *align_corners, scales = rest
    sizes = upsample_compute_output_size(image.shape, sizes, scales)
    return operator(image, sizes, *align_corners, *(scales or [None] * len(sizes)))


def _dropout(tensor: Any, probability: float, train: bool) -> Any:
    return aten.native_dropout(tensor, probability, train)[0] if train and probability else tensor


def _replacements() -> Iterator[tuple[Any, Callable[..., Any] | None]]:
    """None stands for the operator's own kernel and derivative."""
    for name in _RESIZES:
        operator = getattr(aten, name)
        yield operator.default, None
        yield operator.vec, functools.partial(_resize, operator.default)
    yield aten.dropout.default, _dropout
    yield aten.hardshrink.default, None
    yield aten.multi_margin_loss.default, None


@contextlib.contextmanager
def keep_operators_whole() -> Iterator[None]:
    """Only tracing uses these kernels, and this lock lets one thread trace at a time."""

    def set_kernels(operator: Any, kernels: dict[Any, Any]) -> None:
        operator.py_kernels = kernels
        operator._dispatch_cache.clear()

    with torch._dynamo.convert_frame.compile_lock, contextlib.ExitStack() as stack:
        for operator, function in _replacements():
            stack.callback(set_kernels, operator, operator.py_kernels)
            kernels = {key: old for key, old in operator.py_kernels.items() if key not in _KEYS}
            set_kernels(operator, kernels | (dict.fromkeys(_KEYS, function) if function else {}))
        yield
