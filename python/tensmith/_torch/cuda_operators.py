"""Has AOTAutograd trace CUDA tensors with operators that the compiler has.

On a GPU, PyTorch takes some composites apart into the kernels of cuDNN and its like, and some
operators save other things for their gradients than on the CPU.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tensmith._torch import layouts

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MAXIMA = 2  # a mode of embedding bags
_SDPA = aten.scaled_dot_product_attention.default


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    operands = (query, key, value)
    # PyTorch checks the arguments, and its choice of a kernel decides the result's strides.
    with disable_proxy_modes_tracing(), torch.no_grad():
        arguments = (*operands, attn_mask, dropout_p, is_causal)
        eager = _SDPA._op_dk(_COMPOSITE, *arguments, scale=scale, enable_gqa=enable_gqa)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = query.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -math.inf)
    is_whole = (
        dropout_p == 0
        and not (attn_mask is not None and attn_mask.requires_grad)
        and all(x.dim() == 4 for x in operands)
        and all(guard_or_false(a == b) for a, b in zip(eager.shape, query.shape, strict=True))
    )
    if is_whole:
        # Whatever its name says, the compiler has this form and its gradient for every target.
        result = aten._scaled_dot_product_flash_attention_for_cpu(
            *operands, 0.0, is_causal, attn_mask=attn_mask, scale=scale
        )[0]
    else:
        result = aten._scaled_dot_product_attention_math(
            *operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]
    order = layouts.memory_order(eager)
    return result.permute(order).contiguous().permute(layouts.inverse(order))


def _lstm_cell(x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    gates = aten.linear(x, w_ih, b_ih) + aten.linear(state[0], w_hh, b_hh)
    enter, keep, candidate, leave = _wide(gates).chunk(4, 1)
    cell = keep.sigmoid() * state[1] + enter.sigmoid() * candidate.tanh()
    return (leave.sigmoid() * cell.tanh()).to(x.dtype), cell.to(x.dtype)


def _gru_cell(x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    given = _wide(aten.linear(x, w_ih, b_ih)).chunk(3, 1)
    recalled = _wide(aten.linear(state, w_hh, b_hh)).chunk(3, 1)
    candidate = (given[2] + (given[0] + recalled[0]).sigmoid() * recalled[2]).tanh()
    return (candidate + (given[1] + recalled[1]).sigmoid() * (state - candidate)).to(x.dtype)


def sample_grid(image: Any, *rest: Any) -> Any:
    return (aten.grid_sampler_2d if image.dim() == 4 else aten.grid_sampler_3d)(image, *rest)


def _wide(value: Any) -> Any:
    is_narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow else value


def _with_wide_statistics(operator: Any, x: Any, *rest: Any) -> Any:
    """A GPU saves the statistics of 16-bit floats in float32."""
    if (wide := _wide(x)) is x:
        return NotImplemented
    result, *statistics = operator(wide, *map(_wide, rest))
    return result.to(x.dtype), *statistics


def _stored_batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    """A GPU saves the statistics that it has used, where the CPU saves empty tensors."""
    arguments = (x, weight, bias, mean, variance, False, momentum, eps)
    result = aten._native_batch_norm_legit_functional(*arguments)[0]
    return result, _wide(mean).clone(), (_wide(variance) + eps).rsqrt()


def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """A GPU always saves each index's bag and each bag's size."""
    options = (by_frequency, mode, sparse, weights, has_last_offset, padding)
    result, _, _, maxima = aten._embedding_bag_forward_only(table, indices, offsets, *options)
    places = torch.arange(indices.shape[0], device=indices.device)
    owners = torch.searchsorted(offsets[: result.shape[0]], places, right=True) - 1
    sizes = indices.new_zeros(offsets.shape).index_add(
        0, owners, (indices != padding).to(indices.dtype)
    )
    return (
        result,
        owners.to(indices.dtype),
        sizes,
        maxima if mode == _MAXIMA else indices.new_empty(0),
    )


def _product_in(operator: Any, a: Any, b: Any, dtype: Any) -> Any:
    return operator(a.to(dtype), b.to(dtype))


def _on_gpus(function: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(first: Any, *rest: Any, **named: Any) -> Any:
        is_ours = first.is_cuda and not first.is_nested
        return (function if is_ours else otherwise)(first, *rest, **named)

    return kernel


_ABOVE_AUTOGRAD: dict[Any, Callable[..., Any]] = {
    _SDPA: _attention,
    aten.lstm_cell.default: _lstm_cell,
    aten.gru_cell.default: _gru_cell,
    aten.grid_sampler.default: sample_grid,
}
_NORMS = (
    aten.native_layer_norm.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
)
_BELOW_AUTOGRAD: dict[Any, Callable[..., Any]] = {
    **{norm: functools.partial(_with_wide_statistics, norm) for norm in _NORMS},
    aten._native_batch_norm_legit_no_training.default: _stored_batch_norm,
    aten._embedding_bag.default: _embedding_bag,
    aten.log_sigmoid_forward.default: decomposition_table[aten.log_sigmoid_forward.default],
    aten.mm.dtype: functools.partial(_product_in, aten.mm),
    aten.bmm.dtype: functools.partial(_product_in, aten.bmm),
}

COMPOSITES = {
    operator: _on_gpus(function, functools.partial(operator._op_dk, _COMPOSITE))
    for operator, function in _ABOVE_AUTOGRAD.items()
}
DECOMPOSITIONS = {
    operator: _on_gpus(function, lambda *_, **__: NotImplemented)
    for operator, function in _BELOW_AUTOGRAD.items()
}
