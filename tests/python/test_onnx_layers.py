"""Normalizations, products and activations: old opsets, and ONNX Runtime's fused forms."""

import numpy as np
import pytest

import tensmith
from onnx_models import build, check, extended, normal

f32, i32 = np.float32, np.int32


def test_skip_and_embed_normalizations():
    body = """
        embedded, counts, rows = ms.EmbedLayerNormalization(
            ids, segments, words, places, words, scale, bias, mask)
        placed, none = ms.EmbedLayerNormalization<epsilon = 0.1>(
            ids, "", words, places, "", scale, bias, "", segments)
        full, "", "", total = ms.SkipLayerNormalization(x, x, scale, bias, scale)
        shared = ms.SkipLayerNormalization<epsilon = 0.1>(x, row, scale)
        rms, "", "", rms_total = ms.SkipSimplifiedLayerNormalization(x, row, scale, bias)
        simple, inverse = SimplifiedLayerNormalization(x, scale)
        early, mean, deviation = LayerNormalization<axis = -1>(x, scale, bias)"""
    inputs = """int32[b, n] ids, int32[b, n] segments, int32[b, n] mask, float[b, n, 6] x,
        float[n, 6] row"""
    weights = {"words": normal(9, 6), "places": normal(5, 6), "scale": normal(6)}
    model = extended(inputs, body, 13, bias=1 - normal(6), **weights)
    ids, mask = i32([[8, 0, 3], [1, 1, 7]]), i32([[1, 1, 1], [1, 0, 0]])
    check(model, [ids, 1 - mask, mask, normal(2, 3, 6), normal(3, 6)])


def test_fused_activations_and_products():
    body = """
        plain = ms.Gelu(x)
        biased = ms.BiasGelu(x, bias)
        fast = ms.FastGelu(x)
        fast_biased = ms.FastGelu(x, bias)
        quick = ms.QuickGelu(x)
        steep = ms.QuickGelu<alpha = 1.0>(x)
        scaled = ms.FusedMatMul<alpha = 0.5, transB = 1>(x, w)
        turned = ms.TransposeMatMul<transA = 1>(x, x)
        batched = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(x, x)
        vector = ms.FusedMatMul<transB = 1>(x, bias)
        leaky = ms.FusedGemm<transA = 1, activation = "LeakyRelu", activation_alpha = 0.2>(
            w, w, bias)
        clipped = ms.FusedGemm<transB = 1, activation = "Relu">(w, w)"""
    check(
        extended("float[b, n, 6] x, float[m, 6] w", body, bias=normal(6)),
        [normal(2, 3, 6), normal(4, 6)],
    )


def test_quantized_attention():
    body = """y = ms.QAttention<num_heads = 2>(x, w, bias, step, steps, mask, zero, zeros)"""
    random = np.random.default_rng(0)
    weights = {"w": random.integers(-60, 60, (6, 24), np.int8), "bias": normal(24)}
    scales = {"step": f32(0.02), "steps": abs(normal(24)) / 60}
    zeros = {"zero": np.uint8(120), "zeros": np.zeros(24, np.int8)}
    model = extended("uint8[b, n, 6] x, int32[b] mask", body, **weights, **scales, **zeros)
    check(model, [random.integers(0, 255, (2, 5, 6), np.uint8), i32([5, 2])])


def test_diffusion_layers_match_their_definitions():
    """ONNX Runtime has no CPU kernels for these."""
    fused = """
        a = ms.GroupNorm<groups = 2, activation = 1>(image, scale, bias)
        b, c = ms.SkipGroupNorm<groups = 2, activation = 0>(image, scale, bias, image, bias)
        d = ms.BiasSplitGelu(x, bias)
        e = ms.BiasAdd(x, bias, x)"""
    spelled = """
        first = Transpose<perm = [0, 3, 1, 2]>(image)
        normed = GroupNormalization<num_groups = 2>(first, scale, bias)
        last = Transpose<perm = [0, 2, 3, 1]>(normed)
        gate = Sigmoid(last)
        a = Mul(last, gate)
        c = Sum(image, image, bias)
        c_first = Transpose<perm = [0, 3, 1, 2]>(c)
        c_normed = GroupNormalization<num_groups = 2>(c_first, scale, bias)
        b = Transpose<perm = [0, 2, 3, 1]>(c_normed)
        biased = Add(x, bias)
        left, right = Split<axis = 2, num_outputs = 2>(biased)
        gated = Gelu(right)
        d = Mul(left, gated)
        e = Add(biased, x)"""
    inputs = "float[b, h, 3, 6] image, float[b, n, 6] x"
    common = {"outputs": list("abcde"), "scale": normal(6), "bias": 1 - normal(6)}
    call = [normal(2, 4, 3, 6), normal(2, 5, 6)]
    expected = check(build(inputs, spelled, 21, **common), call)(*call)
    got = tensmith.compile(extended(inputs, fused, **common))(*call)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_old_normalizations():
    body = """
        each = BatchNormalization<spatial = 0>(x, map, map, map, positive)
        y, mean, variance, saved, inverse = BatchNormalization<momentum = 0.7>(x, v, v, old, past)
        sample = MeanVarianceNormalization<across_channels = 1>(x)
        centered = MeanVarianceNormalization<normalize_variance = 0>(x)
        taxicab = LpNormalization<p = 1, axis = 1>(x)
        unit = LpNormalization(x)"""
    maps = {"map": normal(3, 2, 4), "positive": abs(normal(3, 2, 4))}
    vectors = {"v": normal(3), "old": 1 - normal(3), "past": abs(normal(3))}
    x = normal(5, 3, 2, 4)
    x[0, 0] = 0
    check(build("float[n, 3, 2, 4] x", body, 7, **maps, **vectors), [x])


def test_statistics_take_the_stash_type():
    model = build(
        "float[n, 4] x", "y, mean = LayerNormalization<stash_type = 11>(x, one)", one=f32([1] * 4)
    )
    x = f32([[2**24, 2**24 + 2, 2**24 + 2, 2**24 + 2]])
    y, mean = tensmith.compile(model)(x)
    assert (y.dtype, mean.dtype, mean.item()) == (f32, np.float64, 2**24 + 1.5)
    np.testing.assert_allclose(y, np.array([[-3, 1, 1, 1]]) / 3**0.5, rtol=1e-4)


def test_gemm_scales_integers():
    model = build(
        "int32[n, 2] a, int32[2] c",
        "y = Gemm<alpha = 0.5, beta = 2.0>(a, b, c)",
        b=i32([[1, 2], [3, -4]]),
    )
    (y,) = tensmith.compile(model)(i32([[1, 2], [0, 1]]), i32([1, -1]))
    np.testing.assert_array_equal(y, i32([[5, -5], [3, -4]]), strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("LpNormalization<p = 3>(x)", "p must be 1 or 2, not 3"),
        ("LayerNormalization<stash_type = 7>(x, v)", "stash_type must be a float type"),
        ("ms.BiasGelu(x, v)", r"expected a vector of shape \[8\]"),
        ('ms.FusedGemm<activation = "Cos">(x, x)', "activation='Cos' is not supported"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(extended("float[8, 8] x, float[3] v", f"y = {node}"))
