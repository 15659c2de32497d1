"""The quantization operators, against ONNX Runtime and against integer arithmetic."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import onnx_models
import tensmith
from onnx_models import build, check, codes, normal, reference_session, scales

f32, u8, i8 = np.float32, np.uint8, np.int8


def extended(inputs, body, **initializers):
    return onnx_models.extended(inputs, body, 21, **initializers)


def test_quantize_and_dequantize_per_tensor_axis_and_block():
    model = extended(
        "float[n, 10] x",
        """
        a = QuantizeLinear (x, s)
        b = QuantizeLinear <axis = -1> (x, columns, z16)
        b2 = DequantizeLinear <axis = -1> (b, columns, z16)
        c = ms.QuantizeLinear (x, s, z8)
        c2 = ms.DequantizeLinear (c, s, z8)
        d = QuantizeLinear <axis = 1, block_size = 4> (w, blocks, z4)
        d2 = DequantizeLinear <axis = 1, block_size = 4> (d, blocks, z4)
        e = DequantizeLinear <axis = 0, block_size = 8> (w4, tall)
        e2 = MatMul (x, e)
        f = DequantizeLinear (bias, s)
        g, g_scale, g_zero = DynamicQuantizeLinear (x)
        """,
        s=f32(0.02),
        columns=scales(10) / 300,
        z16=codes(np.int16, 10),
        z8=i8(-7),
        w=normal(3, 10),
        blocks=scales(3, 3) * 10,
        z4=codes(ml_dtypes.uint4, 3, 3),
        w4=codes(ml_dtypes.int4, 10, 9),
        tall=scales(2, 9),
        bias=codes(np.int32, 5),
    )
    ties = (np.arange(300, dtype=f32).reshape(30, 10) - 20.5) * f32(0.02)
    check(model, [normal(7, 10) * 2], [ties], [np.zeros((1, 10), f32)], [-scales(2, 10)])


def test_blocks_along_a_dynamic_axis():
    model = build("int8[2, n] x, float[2, m] s", "y = DequantizeLinear <block_size = 3> (x, s)", 21)
    compiled = check(model, [codes(i8, 2, 7), scales(2, 3)], [codes(i8, 2, 3), scales(2, 1)])
    with pytest.raises(tensmith.Error, match="a scale"):
        compiled(codes(i8, 2, 7), scales(2, 2))


def test_integer_products_are_exact_beyond_the_precision_of_floats():
    depth = 2501
    w, z = codes(u8, depth, 24, low=240), codes(u8, 24) // 16
    model = build(
        f"uint8[b, m, {depth}] a, uint8[b, m, 1] rows, int8[b, k, 5] c, uint8[b, m, k] d",
        """
        fixed = MatMulInteger (a, w, rows, z)
        vector = MatMulInteger (a, v)
        batched = MatMulInteger (a, stack, three)
        dynamic = MatMulInteger (d, c, rows, minus)
        """,
        w=w,
        z=z,
        v=w[:, 0],
        stack=w[None],
        three=u8(3),
        minus=i8(-128),
    )
    a, rows, c = codes(u8, 2, 9, depth, low=240), codes(u8, 2, 9, 1), codes(i8, 2, depth, 5)
    results = tensmith.compile(model)(a, rows, c, a)
    a, w, c = a.astype(int), w.astype(int), c.astype(int)
    expected = [(a - rows) @ (w - z), a @ w[:, 0], (a - 3) @ w, (a - rows) @ (c + 128)]
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want.astype(np.int32), strict=True)


def test_integer_convolutions_are_exact():
    model = build(
        "uint8[n, 134, h, 9] x, uint8 z, uint8[1, 28, 32, 32] image",
        """
        grouped = ConvInteger <group = 2, pads = [1, 0, 2, 1], strides = [2, 1]> (x, w, z, three)
        depthwise = ConvInteger <group = 134, auto_pad = "SAME_UPPER"> (x, each, z)
        tileable = ConvInteger <pads = [1, 1, 1, 1]> (image, square, z)
        """,
        w=codes(u8, 6, 67, 3, 3, low=240),
        three=u8(3),
        each=codes(i8, 134, 1, 3, 3),
        square=codes(u8, 64, 28, 3, 3, low=128),
    )
    inputs = [codes(u8, 2, 134, 6, 9, low=240), np.array(3, u8), codes(u8, 1, 28, 32, 32)]
    check(model, inputs)


def test_a_zero_point_for_each_output_channel():
    w, z, x = codes(u8, 4, 3, 2, 2), codes(u8, 4), codes(u8, 2, 3, 5, 5)
    model = build("uint8[n, 3, 5, 5] x", 'y = ConvInteger (x, w, "", z)', w=w, z=z)
    (want,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(tensmith.compile(model)(x)[0], want, strict=True)


def test_products_that_requantize():
    model = extended(
        "uint8[n, 300] a, int8[n, 40, 6, 6] x",
        """
        p = QLinearMatMul (a, s, z, b, columns, zb, big, z)
        q = QLinearConv <pads = [1, 1, 1, 1]> (x, s, zx, w, columns, zb, big, zx, bias)
        r = ms.QGemm <transB = 1, alpha = 0.5> (a, s, z, bt, columns, zb, bias, big, z)
        t = ms.QGemm (a, s, z, b, columns, zb)
        u = ms.MatMulIntegerToFloat (a, b, s, columns, z, zb, columns)
        floats = DequantizeLinear (a, s, z)
        v = ms.DynamicQuantizeMatMul (floats, b, columns, zb, columns)
        """,
        s=f32(0.02),
        z=u8(121),
        zx=i8(-9),
        big=f32(0.7),
        b=codes(i8, 300, 8) // 2,
        bt=codes(i8, 8, 300) // 2,
        w=codes(i8, 8, 40, 3, 3) // 2,
        columns=scales(8),
        zb=np.zeros(8, i8),
        bias=codes(np.int16, 8).astype(np.int32),
    )
    check(model, [codes(u8, 5, 300), codes(i8, 5, 40, 6, 6)])


def test_a_product_of_float8_codes():
    e4m3 = ml_dtypes.float8_e4m3fn
    a, b = normal(3, 4).astype(e4m3), normal(4, 5).astype(e4m3)
    body = "y = QLinearMatMul (a, s, z, b, s, z, s, z)"
    model = build("float8e4m3fn[n, 4] a", body, 21, b=b, s=f32(0.5), z=e4m3(0))
    want = (a.astype(f32) @ b.astype(f32) / 2).astype(e4m3)
    np.testing.assert_array_equal(tensmith.compile(model)(a)[0], want, strict=True)


def test_operators_on_codes():
    model = extended(
        "uint8[n, 4, 6, 6] x",
        """
        a = ms.QLinearAdd (x, s, z, w, t, z, t, z)
        b = ms.QLinearMul (x, s, z, w, s, z, t)
        c = ms.QLinearSigmoid (x, s, z, unit, zero)
        d = ms.QLinearLeakyRelu <alpha = 0.2> (x, s, z, t, z)
        e = ms.QLinearConcat <axis = 1> (t, z, x, s, z, x, t, zero)
        f = ms.QLinearAveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 0]> (x, s, z, t, z)
        g = ms.QLinearGlobalAveragePool <channels_last = 1> (x, s, z, s, z)
        h = ms.QLinearSoftmax <axis = 1, opset = 13> (x, s, z, unit, zero)
        i = ms.QLinearSoftmax <axis = 2, opset = 11> (x, s, z, unit, zero)
        j = ms.QLinearWhere (mask, x, s, z, w, t, z, t, z)
        """,
        s=f32(0.0213),
        t=f32(0.0371),
        unit=f32(1 / 256),
        z=u8(120),
        zero=u8(0),
        w=codes(u8, 4, 1, 6),
        mask=normal(6, 6) > 0,
    )
    x = codes(u8, 3, 4, 6, 6)
    expected = reference_session(model.SerializeToString()).run(None, {"x": x})
    results = tensmith.compile(model)(x)
    for output, got, want in zip(model.graph.output, results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        # Their rounding is not specified, so a value next to a tie may go either way.
        differences = np.abs(got.astype(int) - want)
        assert differences.max() <= 1, output.name
        assert differences.mean() < 0.05, output.name


def test_weights_of_a_few_bits():
    depth, columns, blocks = 72, 10, 5
    node = f"ms.MatMulNBits <K = {depth}, N = {columns}, block_size = 16, bits ="
    bnb4 = f"ms.MatMulBnb4 <K = {depth}, N = {columns}, block_size = 32, quant_type ="
    model = extended(
        f"float[b, n, {depth}] x",
        f"""
        plain = {node} 4> (x, w4, s)
        packed = {node} 4> (x, w4, flat, z4, "", bias)
        floats = {node} 4> (x, w4, s, zf)
        grouped = {node} 4> (x, w4, s, zf, groups)
        two = {node} 2> (x, w2, s, z2)
        eight = {node} 8> (x, w8, s, z8)
        fp4 = {bnb4} 0> (x, pairs, peaks)
        nf4 = {bnb4} 1> (x, pairs, peaks)
        """,
        **{f"w{bits}": codes(u8, columns, blocks, 2 * bits) for bits in (2, 4, 8)},
        **{f"z{bits}": codes(u8, columns, -(-blocks * bits // 8)) for bits in (2, 4, 8)},
        s=scales(columns, blocks) / 8,
        flat=scales(columns * blocks),
        zf=normal(columns, blocks) + 8,
        groups=np.arange(depth, dtype=np.int32) % blocks,
        bias=normal(columns),
        pairs=codes(u8, depth * columns // 2),
        peaks=scales(23),
    )
    check(model, [normal(2, 3, depth)], [normal(1, 1, depth)])


def test_packed_zero_points_follow_the_groups():
    """ONNX Runtime overlooks them."""
    groups = np.arange(32, dtype=np.int32) % 2
    body = "y = ms.MatMulNBits <K = 32, N = 1, block_size = 16> (x, w, s, z, groups)"
    stored = {"w": np.zeros((1, 2, 8), u8), "s": f32([1, 10]), "z": u8([0x53]), "groups": groups}
    (y,) = tensmith.compile(extended("float[32, 32] x", body, **stored))(np.eye(32, dtype=f32))
    assert y.ravel().tolist() == [-3, -50] * 16


def test_gather_from_quantized_tables():
    node = "ms.GatherBlockQuantized <block_size = 16"
    model = extended(
        "int64[b, n] i",
        f"""
        rows = {node}> (signed, i, s)
        shifted = {node}> (unsigned, i, s, z)
        columns = {node}, gather_axis = 1> (unsigned, i, s, z)
        packed = {node}> (bytes, i, s)
        packed_zeros = {node}> (bytes, i, s, zero_bytes)
        """,
        signed=codes(ml_dtypes.int4, 20, 40),
        unsigned=codes(ml_dtypes.uint4, 20, 40),
        z=codes(ml_dtypes.uint4, 20, 3),
        bytes=codes(u8, 20, 20),
        zero_bytes=codes(u8, 20, 2),
        s=scales(20, 3),
    )
    check(model, [[[0, 19, -1], [17, 3, 25]]])


def test_a_product_unpacks_its_own_weights():
    model = build(
        "float[n, 512] x",
        "w = DequantizeLinear <axis = 0, block_size = 32> (codes, s) y = MatMul (x, w)",
        21,
        codes=codes(ml_dtypes.int4, 512, 256),
        s=scales(16, 256),
    )
    x = normal(3, 512)
    compiled = tensmith.compile(model)
    (want,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(compiled(x)[0], want, rtol=1e-4, atol=1e-4)
    assert compiled.report["weight_bytes"] < 512 * 256  # the codes stay at 4 bits
    assert compiled.report["entries"][0]["launches"] == 1


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_network_from_onnx_runtimes_quantizer(tmp_path, form):
    model = build(
        "float[n, 3, 16, 16] x",
        """
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        b = Relu (a)
        c = Conv <pads = [1, 1, 1, 1]> (b, w2, b1)
        d = Add (b, c)
        e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
        f = GlobalAveragePool (e)
        g = Flatten (f)
        y = Gemm <transB = 1> (g, w3, b3)
        """,
        w1=normal(64, 3, 3, 3) / 5,
        b1=normal(64),
        w2=normal(64, 64, 3, 3) / 24,
        w3=normal(10, 64) / 8,
        b3=normal(10),
    )
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["n", 10]))
    x = normal(4, 3, 16, 16)

    class Samples(quantization.CalibrationDataReader):
        batches = iter([{"x": x}])

        def get_next(self):
            return next(self.batches, None)

    path = tmp_path / "model.onnx"
    quantization.quantize_static(
        model, path, Samples(), quantization.QuantFormat[form], per_channel=True, reduce_range=True
    )
    (step,) = (t for t in onnx.load(path).graph.initializer if t.name == "y_scale")
    (want,) = reference_session(path).run(None, {"x": x})
    (got,) = tensmith.compile(path)(x)
    assert np.abs(got - want).max() <= 1.01 * numpy_helper.to_array(step)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantized_lstm(tmp_path, per_channel):
    model = build(
        "float[length, n, 12] x",
        'y = LSTM <hidden_size = 8, direction = "bidirectional"> (x, w, r, b)',
        w=normal(2, 32, 12) / 3,
        r=normal(2, 32, 8) / 3,
        b=normal(2, 64),
    )
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [None] * 4))
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(model, path, per_channel=per_channel, reduce_range=True)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    x = normal(7, 3, 12)
    (want,) = reference_session(path).run(None, {"x": x})
    # ONNX Runtime also rounds the inputs and the states to 8 bits.
    np.testing.assert_allclose(tensmith.compile(path)(x)[0], want, atol=0.02)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = QuantizeLinear (x, three)", r"a scale.*\[4\]"),
        ("y = QuantizeLinear (x, s, s)", "f32 is not a quantized type"),
        ("y = DequantizeLinear (q, s, z)", "the zero point must be of u8, but is i8"),
        ("y = MatMulInteger (x, q)", "input 0 must be of u8 or i8"),
        ("y = MatMulInteger (q, q)", "inner sizes 4 and 2 differ"),
        ("y = ms.MatMulNBits <K = 4, N = 3, block_size = 16> (x, q, three)", "expected weights"),
        ("y = ms.MatMulNBits <K = 4, N = 1, block_size = 16, bits = 3> (x, q, s)", "2, 4 or 8"),
    ],
)
def test_errors(body, message):
    model = extended("float[2, 4] x, uint8[2, 4] q", body, three=scales(3), s=f32(1), z=i8(0))
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(model)
