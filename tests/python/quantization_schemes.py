"""The schemes of docs/quantization.md in NumPy. Each gives the numbers that its codes stand for."""

import ml_dtypes
import numpy as np

from onnx_models import build

f32 = np.float32


def named(inputs, body, opset=18, **initializers):
    """A model whose nodes have the names of their results."""
    model = build(inputs, body, opset, **initializers)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def recorded(model, field="scheme"):
    return {layer["name"]: layer.get(field) for layer in model.report["quantization"]["layers"]}


def as_bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(f32)


def divided(x, scale):
    return x / np.where(scale == 0, 1, scale)


def by_channel(weight, axis, stored=f32):
    scale = stored(np.abs(weight).max(axis, keepdims=True) * f32(1 / 127))
    return np.rint(divided(weight, scale)) * np.float64(scale)


def in_groups(rows, length):
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % length)])
    return padded.reshape(len(rows), -1, length)


def int8_weights(rows):
    return by_channel(in_groups(rows, 64), -1, as_bf16).reshape(len(rows), -1)[:, : rows.shape[1]]


def int4_weights(rows):
    groups = in_groups(rows, 32)
    low, high = groups.min(-1, keepdims=True, initial=0), groups.max(-1, keepdims=True, initial=0)
    scale = as_bf16(np.linspace(0.94, 1.045, 8).reshape(8, 1, 1, 1) * (high - low) / 15)
    zero = np.clip(np.rint(7.5 - divided((low + high) / 2, scale)), 0, 15)
    tried = (np.clip(np.rint(divided(groups, scale)) + zero, 0, 15) - zero) * np.float64(scale)
    squares = np.float64(groups) ** 2
    costs = (tried - groups) ** 2 * (squares + squares.mean(-1, keepdims=True))
    best = np.take_along_axis(tried, costs.sum(-1, keepdims=True).argmin(0)[None], 0)
    return best.reshape(len(rows), -1)[:, : rows.shape[1]]


def range_of(x, axis=None):
    x = np.float64(x)
    return x.min(axis, keepdims=True, initial=0), x.max(axis, keepdims=True, initial=0)


def in_range(x, low, high):
    scale = np.float64(high - low) / 255
    zero = np.rint(divided(-low, scale))
    return (np.clip(np.rint(divided(x, scale)) + zero, 0, 255) - zero) * scale


def dynamic(x, axis=-1):
    return in_range(x, *range_of(x, axis))


def off_ties(x, low, high):
    """Moves the elements that float32 might round to another code than float64 does."""
    scale = (high - low) / 255
    is_near = np.abs(divided(x, scale) % 1 - 0.5) < 1e-3
    return np.where(is_near, x - np.sign(x) * scale / 100, x).astype(x.dtype)


def convolved(x, weight, groups=1):
    """In float64, with the padding that keeps the size."""
    size = weight.shape[-1]
    padded = np.pad(np.float64(x), [(0, 0)] * 2 + [(size // 2, size // 2)] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)


def assert_sums(got, want, limit=1e-5):
    """One wrong code changes a sum by about 1e-3 of the greatest."""
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=limit * np.abs(want).max(initial=0))


def error_of(got, want):
    return np.linalg.norm(np.float64(got) - want) / np.linalg.norm(np.float64(want))
