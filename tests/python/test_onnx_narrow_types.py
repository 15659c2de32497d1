"""The small types: every code against ml_dtypes, and their way in and out."""

import platform

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tensmith
from onnx_models import build

FLOATS = ["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float4e2m1"]
INTEGERS = ["uint4", "int4", "uint2", "int2"]
ALL = [*FLOATS, "float8e8m0", *INTEGERS]


def number(name):
    return getattr(TensorProto, name.upper())


def dtype(name):
    return helper.tensor_dtype_to_np_dtype(number(name))


def every_code(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype(name)).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype(name))


def assert_same(got, want, label=""):
    """Tells -0 from 0, but not one NaN from another."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want, err_msg=label)
    real = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[real]), np.signbit(want[real]), err_msg=label)


def test_every_code_is_read_from_a_saved_library(tmp_path):
    inputs = ", ".join(f"{name}[n_{name}] x_{name}" for name in ALL)
    body = " ".join(f"y_{name} = Cast <to = 1> (x_{name})" for name in ALL)
    body += " nan = IsNaN (x_float8e4m3fnuz) inf = IsInf <detect_positive = 0> (x_float8e5m2)"
    tensmith.compile(build(inputs, body, 25)).save(tmp_path / "model.so")
    model = tensmith.load(tmp_path / "model.so")
    assert [info.dtype for info in model.inputs] == [dtype(name).name for name in ALL]
    codes = [every_code(name) for name in ALL]
    *floats, nan, inf = model(*codes)
    for name, got, x in zip(ALL, floats, codes, strict=True):
        assert_same(got, x.astype(np.float32), name)
    assert (np.flatnonzero(nan).tolist(), np.flatnonzero(inf).tolist()) == ([0x80], [0xFC])
    with pytest.raises(tensmith.Error, match=r"x_float8e4m3fn.*f8e4m3fn.*u8"):
        model(codes[0].view(np.uint8), *codes[1:])


def test_floats_round_to_the_nearest_code():
    # Each tie of each format is a float16.
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    halves = halves[~np.isnan(halves)]
    up, down = np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf)
    x = np.concatenate([halves, up, down, np.float32([np.nan, 1e30, -1e30])])
    cases = [(name, saturate) for name in FLOATS for saturate in (0, 1)]
    body = " ".join(f"{n}_{s} = Cast <to = {number(n)}, saturate = {s}> (x)" for n, s in cases)
    results = tensmith.compile(build("float[n] x", body, 25))(x)
    for (name, saturate), got in zip(cases, results, strict=True):
        largest = float(ml_dtypes.finfo(dtype(name)).max) if saturate else np.inf
        assert_same(got, np.clip(x, -largest, largest).astype(dtype(name)), name)


def test_a_double_is_rounded_once_and_integers_wrap():
    body = "y = Cast <to = 17> (x)"
    body += " ".join(f" y_{name} = Cast <to = {number(name)}> (k)" for name in INTEGERS)
    k = np.arange(-20, 20)
    y, *wrapped = tensmith.compile(build("double[3] x, int64[n] k", body, 25))(
        np.array([1.0625, 1.0625 + 1e-12, -1e300]), k
    )
    assert y.astype(float).tolist() == [1, 1.125, -448]
    for name, got in zip(INTEGERS, wrapped, strict=True):
        assert_same(got, k.astype(dtype(name)), name)


def test_floats_round_to_the_nearest_small_integer():
    x = np.float32([-2.7, -1.5, -0.7, -0.5, 0.5, 0.7, 1.5, 2.5, 7.6])
    body = " ".join(f"y_{name} = Cast <to = {number(name)}> (x)" for name in INTEGERS)
    results = tensmith.compile(build("float[n] x", body, 25))(x)
    for name, got in zip(INTEGERS, results, strict=True):
        assert_same(got, np.rint(x).astype(int).astype(dtype(name)), name)


def test_a_quotient_that_is_a_power_of_two_stays_one():
    # 41 * (1 / 41) is below 1 in float32.
    body = 'ratio = Div (x, k) y = Cast <to = 24, round_mode = "down"> (ratio)'
    (y,) = tensmith.compile(build("float[n] x", body, 25, k=np.float32(41)))(np.float32([41, 82]))
    assert y.astype(float).tolist() == [1, 2]


def test_powers_of_two_round_in_each_direction():
    x = np.float32([1, 1.25, 1.5, 3.5, 2.0**-127, 0, 1.75 * 2.0**127, np.inf, np.nan])
    want = {
        ("up", 1): [127, 128, 128, 129, 0, 0, 254, 254, 255],
        ("down", 1): [127, 127, 127, 128, 0, 0, 254, 254, 255],
        ("nearest", 1): [127, 127, 128, 129, 0, 0, 254, 254, 255],
        ("nearest", 0): [127, 127, 128, 129, 0, 255, 255, 255, 255],
    }
    body = " ".join(
        f'{mode}{saturate} = Cast <to = 24, round_mode = "{mode}", saturate = {saturate}> (x)'
        for mode, saturate in want
    )
    results = tensmith.compile(build("float[n] x", body, 25))(x)
    assert [y.view(np.uint8).tolist() for y in results] == list(want.values())


@pytest.mark.parametrize("name", ["float8e5m2", "int4", "uint2"])
def test_narrow_tensors_are_stored_and_moved(name):
    table = np.resize(every_code(name)[:99], (33, 3))
    model = build(
        f"{name}[n, 3] x, bool c",
        f"""
        rows = Gather (table, picks)
        filled = ConstantOfShape (shape)
        joined = Concat <axis = 0> (x, rows, typed, filled)
        turned = Transpose (joined)
        padded = Pad (turned, pads)
        chosen = If (c) <then_branch = a () => ({name}[] p) {{ p = Identity (x) }},
            else_branch = b () => ({name}[] q) {{ q = Slice (x, last, far, zero, last) }}>
        sizes = Shape (rows)
        """,
        25,
        outputs=["padded", "chosen", "sizes"],
        table=table,
        picks=[32, 0, -2],
        shape=[2, 3],
        pads=[1, 0, 0, 2],
        last=[-1],
        far=[-(2**63)],
        zero=[0],
    )
    model.graph.initializer.append(helper.make_tensor("typed", number(name), [1, 3], table[1]))
    fill = numpy_helper.from_array(table[0, 1:2])
    model.graph.node[1].attribute.append(helper.make_attribute("value", fill))
    compiled = tensmith.compile(model)
    for condition in (np.array(True), np.array(False)):
        expected = ReferenceEvaluator(model).run(None, {"x": table[3:8], "c": condition})
        for got, want in zip(compiled(table[3:8], condition), expected, strict=True):
            assert_same(got, want)
    replaced = compiled.with_parameters({"table": table[::-1]})
    assert_same(replaced(table[:0], np.array(True))[0][1:, 0], table[0])


def test_packed_data_of_the_wrong_length_is_refused():
    model = build("float[1] x", "y = Cast <to = 1> (w)", 21, w=every_code("int4")[:5])
    model.graph.initializer[0].raw_data = b"ab"
    with pytest.raises(tensmith.Error, match=r"'w': it holds 2 bytes, but .* need 3"):
        tensmith.compile(model)


def test_arithmetic_needs_a_cast():
    with pytest.raises(tensmith.Error, match=r"not defined for f8e5m2\[2\]; cast it"):
        tensmith.compile(build("float8e5m2[2] x", "y = Add (x, x)", 21))


def test_complex_tensors_are_moved():
    w = np.complex64([1 + 2j, 3 - 4j])
    model = build("complex64[n] x", "y = Concat <axis = 0> (x, raw, typed)", raw=w)
    model.graph.initializer.append(helper.make_tensor("typed", TensorProto.COMPLEX64, [2], w * 2))
    np.testing.assert_array_equal(tensmith.compile(model)(-w)[0], [*-w, *w, *w * 2])


def test_torch_passes_float8_and_the_command_line_takes_npy_files(tmp_path, cli):
    import torch

    source = build("float8e4m3fn[n] x", "y = Cast <to = 19> (x)", 21)
    model = tensmith.compile(source)
    x = torch.tensor([0.5, -3.25, 448]).to(torch.float8_e4m3fn)
    (y,) = model(x)
    assert (y.dtype, y.float().tolist()) == (torch.float8_e5m2, [0.5, -3, 448])

    model.save(tmp_path / "model.so")
    np.save(tmp_path / "x.npy", x.float().numpy().astype(ml_dtypes.float8_e4m3fn))
    cli("run", tmp_path / "model.so", "--input", f"x={tmp_path}/x.npy", "--output", tmp_path)
    assert np.load(tmp_path / "y.npy").view(ml_dtypes.float8_e5m2).tolist() == [0.5, -3, 448]


@pytest.mark.parametrize("target", ["native", "x86-64-v2"])
def test_float16_with_and_without_conversion_instructions(target):
    if target != "native" and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 processor")
    w = np.random.default_rng(0).integers(-3, 4, (24, 20, 3, 3)).astype(np.float16)
    model = build(
        "float16[n] h, float[m] x, float16[1, 20, 5, 6] image",
        """
        wide = Cast <to = 1> (h)
        rounded = Cast <to = 10> (x)
        convolved = Conv <pads = [1, 1, 1, 1]> (image, w)
        turned = Transpose <perm = [0, 1, 3, 2]> (image)
        squared = MatMul (turned, image)
        """,
        w=w,
    )
    h = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(h[np.isfinite(h)].astype(np.float32))
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32(65520))
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    inputs = {"h": h, "x": x, "image": np.resize(w, (1, 20, 5, 6))}
    with np.errstate(over="ignore", invalid="ignore"):
        expected = ReferenceEvaluator(model).run(None, inputs)
        results = tensmith.compile(model, target=target)(**inputs)
        for got, want in zip(results, expected, strict=True):
            assert_same(got, want)
