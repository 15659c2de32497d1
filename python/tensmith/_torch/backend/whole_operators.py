"""Keeps AOTAutograd from taking apart the operators whose Python decompositions differ from eager.

Its resizing samples other pixels at some scales, and is a slow gather. Its dropout copies where
eager mode returns the input itself. Each other replacement says what it corrects.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._inductor.debug  # else AOTAutograd imports it, and its tables, among our kernels
from torch._decomp import decompositions
from torch._decomp.decompositions import lstm_impl, one_layer_lstm, upsample_compute_output_size
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace as _composites

from tensmith._torch import cuda_operators, devices

aten = torch.ops.aten

_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)
_META = torch._C.DispatchKey.Meta
_RESIZES = (
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
)
_ANTIALIASED = [f"_upsample_{kind}2d_aa" for kind in ("bilinear", "bicubic", "lanczos")]


def _resize(operator: Any, image: Any, sizes: Any, *rest: Any) -> Any:
    *align_corners, scales = rest
    sizes = upsample_compute_output_size(image.shape, sizes, scales)
    return operator(image, sizes, *align_corners, *(scales or [None] * len(sizes)))


def _resized_back(gradient: Any, _: Any, sizes: Any, *rest: Any, **scales: Any) -> Any:
    """The shape of a resizing's gradient."""
    layout = torch._prims_common.suggest_memory_format(gradient)
    return torch.empty(sizes, dtype=gradient.dtype, device=gradient.device, memory_format=layout)


def _dropout(tensor: Any, probability: float, train: bool) -> Any:
    return aten.native_dropout(tensor, probability, train)[0] if train and probability else tensor


def _hardshrink(tensor: Any, limit: Any = 0.5) -> Any:
    """PyTorch's turns NaN into 0."""
    return torch.where(tensor.abs() <= limit, 0, tensor)


def _lstm(x: Any, state: Any, weights: Any, *options: Any) -> Any:
    """PyTorch asks only `x` whether to trace oneDNN's layer, which it cannot differentiate."""
    if not torch.is_grad_enabled() or not any(each.requires_grad for each in (*state, *weights)):
        return lstm_impl(x, state, weights, *options)
    fused, decompositions.mkldnn_one_layer_lstm = (
        decompositions.mkldnn_one_layer_lstm,
        one_layer_lstm,
    )
    try:
        return lstm_impl(x, state, weights, *options)
    finally:
        decompositions.mkldnn_one_layer_lstm = fused


def _unfold(tensor: Any, axis: int, size: int, step: int) -> Any:
    """PyTorch traces a write to `unfold` as also clearing all that lies between its windows."""
    if tensor.dim() == 0:
        return tensor.as_strided([size], [1])
    sizes, strides = [*tensor.shape, size], [*tensor.stride(), tensor.stride(axis)]
    axis %= tensor.dim()
    count = (sizes[axis] - size) // step + 1
    if size <= step and count * step <= sizes[axis]:
        steps = tensor.narrow(axis, 0, count * step).unflatten(axis, (count, step))
        return steps.narrow(axis + 1, 0, size).movedim(axis + 1, -1)
    sizes[axis], strides[axis] = count, strides[axis] * step
    return tensor.as_strided(sizes, strides)


def _may_write_to_windows(module: torch.fx.GraphModule) -> bool:
    return any(
        "unfold" in str(node.target) and value._is_view() and value._version > 0
        for node in module.graph.nodes
        if isinstance(value := node.meta.get("example_value"), torch.Tensor)
    )


def _like_second(_: Any, tensor: Any, *rest: Any, **named: Any) -> Any:
    return tensor.new_empty(tensor.shape)


def _replacements(module: torch.fx.GraphModule) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """Without a kernel for autograd, an operator has its own kernel and derivative."""
    for name in _RESIZES:
        operator = getattr(aten, name)
        yield operator.default, {}
        yield operator.vec, dict.fromkeys(_KEYS, functools.partial(_resize, operator.default))
    yield aten.multi_margin_loss.default, {}
    yield aten.dropout.default, dict.fromkeys(_KEYS, _dropout)
    yield aten.hardshrink.default, dict.fromkeys(_KEYS, _hardshrink)
    yield aten.lstm.input, dict.fromkeys(_KEYS, _lstm)
    if _may_write_to_windows(module):
        yield aten.unfold.default, dict.fromkeys(_KEYS, _unfold)
    if devices.gpus_of_dynamo(module):
        for operator, kernel in cuda_operators.COMPOSITES.items():
            yield operator, dict.fromkeys(_KEYS, kernel)

    # PyTorch cannot tell the results of these from symbolic sizes.
    for name in (*_RESIZES, *_ANTIALIASED):
        yield getattr(aten, f"{name}_backward").default, {_META: _resized_back}
    for name in (
        "fractional_max_pool3d_backward",
        "multi_margin_loss_backward",
        "_standard_gamma_grad",
    ):
        yield getattr(aten, name).default, {_META: _like_second}


@contextlib.contextmanager
def keep_operators_whole(module: torch.fx.GraphModule) -> Iterator[Callable[[], None]]:
    """Gives a function that ends it early.

    Only tracing uses these kernels, and this lock lets one thread trace at a time.
    """

    def set_kernels(operator: Any, kernels: dict[Any, Any]) -> None:
        operator.py_kernels = kernels
        operator._dispatch_cache.clear()

    with torch._dynamo.convert_frame.compile_lock, contextlib.ExitStack() as stack:
        # Tracing may have PyTorch list the composite operators, and export would keep that list.
        if _composites.cache_info().currsize == 0:
            stack.callback(_composites.cache_clear)
        for operator, replaced in _replacements(module):
            stack.callback(set_kernels, operator, operator.py_kernels)
            kernels = {key: old for key, old in operator.py_kernels.items() if key not in _KEYS}
            set_kernels(operator, kernels | replaced)
        yield stack.close
