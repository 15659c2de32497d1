"""Small models that invite an unsafe rewrite, a wrong scope or the meaning of another opset.

Each case gives a model, its inputs by name, and the outputs that the specification implies.
"""

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith
from onnx_models import build, normal

CASES = []


def case(function):
    CASES.append(function)
    return function


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


@case
def padding_is_not_the_pools_own():
    body = """
        zeros = Pad(x, pads)
        largest = MaxPool<kernel_shape = [3]>(zeros)
        mean = AveragePool<kernel_shape = [3], pads = [1, 1]>(zeros)"""
    x = -np.exp(normal(1, 2, 5))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2)])
    framed = np.pad(padded, [(0, 0), (0, 0), (1, 1)], constant_values=np.nan)
    expected = [
        sliding_window_view(padded, 3, 2).max(3),
        np.nanmean(sliding_window_view(framed, 3, 2), 3),
    ]
    return build("float[1,2,5] x", body, pads=[0, 0, 1, 0, 0, 2]), {"x": x}, expected


@case
def a_shift_before_a_padded_convolution_is_no_bias():
    body = "moved = Add(x, shift) y = Conv<pads = [1, 1]>(moved, w)"
    x, shift, w = normal(1, 2, 6), normal(2, 1), normal(4, 2, 3)
    windows = sliding_window_view(np.pad(x + shift, [(0, 0), (0, 0), (1, 1)]), 3, 2)
    y = np.einsum("ncxk,ock->nox", windows, w)
    return build("float[1,2,6] x", body, shift=shift, w=w), {"x": x}, [y]


@case
def a_convolution_with_two_users_keeps_its_weight():
    body = """
        plain = Conv(x, w)
        normalized = BatchNormalization<epsilon = 0.5>(plain, scale, bias, bias, variance)
        again = Conv(x, w)"""
    x, w, scale, bias = normal(1, 2, 5), normal(3, 2, 1), normal(3), normal(1, 3)[0]
    variance = np.float32([0.5, 1.5, 3.5])
    plain = np.einsum("ncx,oc->nox", x, w[..., 0])
    factor = (scale / np.sqrt(variance + 0.5))[:, None]
    weights = {"w": w, "scale": scale, "bias": bias, "variance": variance}
    model = build("float[1,2,5] x", body, outputs=["plain", "normalized", "again"], **weights)
    return model, {"x": x}, [plain, (plain - bias[:, None]) * factor + bias[:, None], plain]


@case
def casts_that_lose_something_stay():
    body = """
        byte = Cast<to = 2>(i)      wrapped = Cast<to = 7>(byte)
        single = Cast<to = 1>(i)    rounded = Cast<to = 7>(single)
        flag = Cast<to = 9>(x)      ones = Cast<to = 11>(flag)
        half = Cast<to = 10>(x)     coarse = Cast<to = 11>(half)
        whole = Cast<to = 6>(x)     cut = Cast<to = 11>(whole)"""
    i, x = np.int64([2**24 + 1, -1, 300]), np.float64([0.3, -1027.7, 0])
    steps = [(i, "u1"), (i, "f4"), (x, "?"), (x, "f2"), (x, "i4")]
    expected = [value.astype(dtype).astype(value.dtype) for value, dtype in steps]
    return build("int64[3] i, double[3] x", body), {"i": i, "x": x}, expected


@case
def identities_of_real_numbers_fail_for_floats():
    body = """
        product = Mul(x, zero)  difference = Sub(x, x)  quotient = Div(x, x)  same = Equal(x, x)
        root = Sqrt(x)  squared = Mul(root, root)
        less = Less(x, zero)  not_less = Not(less)
        sum = Add(x, zero)  inverse = Reciprocal(sum)"""
    x = np.float32([np.nan, np.inf, -0.0, -4])
    with np.errstate(all="ignore"):
        expected = [x * 0, x - x, x / x, x == x, np.sqrt(x) ** 2, ~(x < 0), 1 / (x + 0)]
    return build("float[4] x", body, zero=np.float32(0)), {"x": x}, expected


@case
def operations_without_effect_still_broadcast():
    body = "a = Mul(x, ones) b = Add(x, zero) c = Expand(x, smaller) d = Where(yes, x, ones)"
    x, ones = normal(3), np.ones((2, 3), np.float32)
    constants = {"ones": ones, "zero": np.zeros((1, 1, 1), np.float32), "smaller": [1], "yes": True}
    expected = [x * ones, x[None, None], x, x * ones]
    return build("float[3] x", body, **constants), {"x": x}, expected


@case
def transposes_and_reshapes_that_do_not_cancel():
    body = """
        once = Transpose<perm = [1, 2, 0]>(x)  twice = Transpose<perm = [1, 2, 0]>(once)
        flat = Reshape(x, rows)  copied = Reshape(flat, keep)
        turned = Transpose<perm = [1, 0, 2]>(x)  product = MatMul(turned, x)"""
    x = normal(3, 3, 3)
    expected = [x.transpose(2, 0, 1), x.reshape(9, 1, 3), x.transpose(1, 0, 2) @ x]
    return build("float[3,3,3] x", body, rows=[9, 3], keep=[0, 1, -1]), {"x": x}, expected


@case
def equal_bytes_are_not_equal_constants():
    body = """
        a = Add(x, row)  b = Add(x, column)  c = Identity(bits)
        d = Div(x, zero)  e = Div(x, minus_zero)
        f = LeakyRelu<alpha = 0.1>(x)  g = LeakyRelu<alpha = 0.1000001>(x)  h = Less(g, f)"""
    x, row = -np.exp(normal(2, 2)), normal(1, 2)
    constants = {"row": row, "column": row.T, "bits": row.view(np.int32)}
    constants |= {"zero": np.float32(0), "minus_zero": np.float32(-0.0)}
    expected = [x + row, x + row.T, row.view(np.int32), x * np.inf, x * -np.inf, x < 0]
    return build("float[2,2] x", body, **constants), {"x": x}, expected


@case
def gemm_scales_and_clips_compose():
    body = """
        product = Gemm<alpha = 0.5, beta = -2.0, transA = 1, transB = 1>(x, w, column)
        positive = Relu(product)  y = Clip(positive, low, high)  z = Clip(product, high, low)"""
    x, w, column = normal(3, 4), normal(4, 3), normal(4, 1)
    product = 0.5 * x.T @ w.T - 2 * column
    constants = {"w": w, "column": column, "low": np.float32(-1), "high": np.float32(0.5)}
    expected = [product.clip(0, 0.5), np.full_like(product, -1)]
    return build("float[3,4] x", body, **constants), {"x": x}, expected


@case
def loops_carry_all_values_at_once_and_branches_share_names():
    body = """
        a, b, sums = Loop(count, "", first, second) <body = step (
                int64 i, bool go, float[2] left, float[2] right
            ) => (bool go, float[2] right, float[2] t, float[2] seen) {
            is_even = Gather(evens, i)
            t = If(is_even) <
                then_branch = p () => (float[2] r) <float[2] k = {2, 3}> { r = Mul(left, k) },
                else_branch = q () => (float[2] r) <float[2] k = {5, 7}> { r = Sum(left, first, k) }
            >
            seen = Add(left, second)
        }>"""
    first, second = normal(2), normal(1, 2)[0]
    left, right, sums = first, second, []
    for i in range(4):
        sums.append(left + second)
        left, right = (
            right,
            left + first + np.float32([5, 7]) if i % 2 else left * np.float32([2, 3]),
        )
    model = build("float[2] first, float[2] second", body, count=4, evens=[True, False] * 2)
    return model, {"first": first, "second": second}, [left, right, np.stack(sums)]


@case
def code_that_does_not_run_cannot_fail():
    body = """
        y = If(flag) <then_branch = p () => (float r) { r = Gather(x, far) },
                      else_branch = q () => (float r) { r = ReduceMax<keepdims = 0>(x) }>
        z = Loop(count, "", y) <body = step (int64 i, bool go, float s) => (bool go, float r) {
            r = Gather(x, far)
        }>"""
    feed = {"x": normal(3), "flag": np.array(False), "far": np.array(9), "count": np.array(0)}
    return build("float[3] x, bool flag, int64 far, int64 count", body), feed, [normal(3).max()]


@case
def defaults_are_not_folded_away():
    body = "both = Mul(gain, table) y = Gather<axis = 1>(both, columns)"
    gain, table = np.float32(1), normal(2, 4)
    inputs = "float gain, float[2,4] table, int64[n] columns"
    model = build(inputs, body, gain=gain, table=table, columns=[0, 1])
    feed = {"gain": np.float32(-3), "columns": np.int64([3, -2, 3])}
    return model, feed, [-3 * table[:, [3, 2, 3]]]


@case
def operands_that_decide_shapes():
    body = """
        tiled = Tile(x, repeats)  larger = Resize(tiled, "", scales)
        head, tail = Split<axis = 1>(larger, sizes)  wide = Unsqueeze(head, axes)"""
    x = normal(1, 2)
    larger = np.tile(x, (2, 2)).repeat(2, 1)
    constants = {"repeats": [2, 2], "scales": np.float32([1, 2]), "sizes": [3, 5], "axes": [-1, 0]}
    expected = [larger[:, 3:], larger[None, :, :3, None]]
    return build("float[1,2] x", body, **constants), {"x": x}, expected


@case
def slices_with_extreme_bounds():
    body = """
        back = Slice(x, highest, lowest, last, minus_three)
        none = Slice(x, minus_three, lowest)
        one = Slice(x, minus_three, highest, last, highest)
        joined = Concat<axis = 0>(none, x)"""
    x = normal(4, 8)
    limits = {"highest": [2**63 - 1], "lowest": [-(2**63)], "last": [-1], "minus_three": [-3]}
    return build("float[n,m] x", body, **limits), {"x": x}, [x[:, ::-3], x[:, 5:6], x]


@case
def integers_never_pass_through_floats():
    body = """
        quotient = Div(a, b)  floored = Mod(a, b)  truncated = Mod<fmod = 1>(a, b)
        by_four = Div(a, four)  larger = Max(a, near)  same = Equal(a, near)"""
    a, b = np.int64([2**62 + 1, -(2**55) - 3, 17]), np.int64([-3, 2**32 + 1, -5])
    near = a - 1
    expected = [(a - np.fmod(a, b)) // b, a % b, np.fmod(a, b), (a - np.fmod(a, 4)) // 4, a]
    model = build("int64[3] a, int64[3] b", body, four=4, near=near)
    return model, {"a": a, "b": b}, [*expected, a == near]


@case
def opset_9_takes_attributes_and_flattens():
    body = """
        a = LogSoftmax(x)  b = Softmax<axis = 0>(x)  c = Clip<max = 0.25>(x)
        d = Slice<starts = [1], ends = [1000], axes = [2]>(x)  e = ReduceSum<axes = [0, -1]>(x)
        f = Pad<pads = [0, 0, 1, 0, 0, -1], value = 7.0>(x)"""
    x = normal(2, 3, 4)
    shifted = np.pad(x, [(0, 0), (0, 0), (1, 0)], constant_values=7)[..., :4]
    expected = [np.log(softmax(x, (1, 2))), softmax(x, None), x.clip(max=0.25), x[..., 1:]]
    expected += [x.sum((0, 2), keepdims=True), shifted]
    return build("float[2,3,4] x", body, opset=9), {"x": x}, expected


@case
def opset_18_takes_inputs_and_has_other_defaults():
    body = """
        a = Softmax(x)  b = ReduceMax(x, none)  c = ReduceSum<noop_with_empty_axes = 1>(x, none)
        d, e = Split<axis = 1, num_outputs = 2>(x)"""
    x = normal(2, 3, 4)
    expected = [softmax(x, 2), x.max(keepdims=True), x, x[:, :2], x[:, 2:]]
    return build("float[2,3,4] x", body, none=np.int64([])), {"x": x}, expected


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_case(make, external, tmp_path):
    model, feed, expected = make()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=external, size_threshold=0)
    outputs = tensmith.compile(tmp_path / "model.onnx")(**feed)
    for output, got, want in zip(model.graph.output, outputs, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), output.name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, err_msg=output.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=output.name)
