"""Quantized ONNX models keep their weights as codes and multiply integers, exactly.

The oracle is ONNX's reference evaluator, or ONNX Runtime where it computes in floats. Its integer
kernels saturate on some processors, at the very codes that these tests use. Weights are over 64 KB
where their size is checked, since a library keeps smaller ones in their first form too.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import tensmith
from dumps import products_in
from onnx_models import build, codes, extended, extreme, normal, reference_session, scales

f32, u8, i8 = np.float32, np.uint8, np.int8
TARGETS = [None, pytest.param("cuda:sm_80", marks=pytest.mark.slow)]


@pytest.fixture(params=TARGETS)
def target(request):
    if request.param:
        request.getfixturevalue("gpu")
    return request.param


def stored_bytes(model):
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer)


def compare(compiled, model, oracle, **inputs):
    expected = oracle.run(None, inputs)
    for output, got, want in zip(model.graph.output, compiled(**inputs), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), output.name
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, err_msg=output.name)
            continue
        # The oracle rounds each partial sum. A wrong code or zero point changes far more.
        limit = 4 * np.finfo(want.dtype).eps * (1 if want.itemsize == 2 else 16)
        peaks = np.abs(want).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=limit * peaks, err_msg=output.name)


def test_integer_matrix_products(target, tmp_path):
    depth, columns = 1031, 83
    model = build(
        f"uint8[m, {depth}] a, int8[2, m, {depth}] s, uint8 z, uint8[m, 1] rows",
        """
        plain = MatMulInteger (a, w)
        centred = MatMulInteger (a, w, z, zeros)
        unsigned = MatMulInteger (a, u, top, each)
        shifted = MatMulInteger (s, w, bottom, one)
        by_row = MatMulInteger (a, u, rows, middle)
        """,
        w=extreme(i8, depth, columns, axis=1),
        u=extreme(u8, depth, columns, axis=1),
        zeros=np.zeros(columns, i8),
        middle=np.full(columns, 128, u8),
        each=extreme(u8, columns)[::-1],
        top=u8(255),
        bottom=i8(-128),
        one=i8(127),
    )
    compiled = tensmith.compile(model, target=target, dump=tmp_path)
    for count, zero in (1, 0), (2, 255), (23, 7), (0, 1):
        a, s = extreme(u8, count, depth), extreme(i8, 2, count, depth, axis=1)
        inputs = {"a": a, "s": s, "z": np.array(zero, u8), "rows": codes(u8, count, 1)}
        compare(compiled, model, ReferenceEvaluator(model), **inputs)
    assert {parameter.name for parameter in compiled.parameters} == {"w", "u", "each"}
    if not target:
        assert products_in(tmp_path).keys() == {"i32"}


def test_integer_convolutions(target, tmp_path):
    model = build(
        "uint8[n, 66, h, 7] x, uint8 z, int8[2, 3, 9, 10] image, uint8[2, 66, 9] line",
        """
        dense = ConvInteger <pads = [1, 1, 1, 1]> (x, w, z)
        point = ConvInteger <strides = [2, 2]> (x, p, top, each)
        grouped = ConvInteger <group = 2, pads = [0, 2, 3, 1], dilations = [1, 2]> (x, g, top, each)
        depthwise = ConvInteger <group = 66, pads = [1, 1, 1, 1]> (x, d, z, three)
        stem = ConvInteger <strides = [2, 2], pads = [3, 3, 3, 3]> (image, first, bottom, three)
        along = ConvInteger <pads = [2, 2]> (line, taps, z)
        """,
        w=extreme(i8, 40, 66, 3, 3),
        p=extreme(u8, 36, 66, 1, 1),
        g=extreme(u8, 36, 33, 3, 2),
        d=extreme(i8, 66, 1, 3, 3),
        first=extreme(i8, 17, 3, 7, 7),
        taps=extreme(i8, 24, 66, 5),
        each=extreme(u8, 36)[::-1],
        top=u8(255),
        bottom=i8(-128),
        three=i8(3),
    )
    compiled = tensmith.compile(model, target=target, dump=tmp_path)
    fixed = {"image": extreme(i8, 2, 3, 9, 10), "line": extreme(u8, 2, 66, 9)}
    for count, height, zero in (2, 3, 0), (1, 1, 200):
        x = extreme(u8, count, 66, height, 7)
        compare(compiled, model, ReferenceEvaluator(model), x=x, z=np.array(zero, u8), **fixed)
    if not target:
        assert products_in(tmp_path).keys() == {"i32"}


def test_dequantized_operands(target, tmp_path):
    depth, columns = 515, 200
    model = build(
        f"uint8[b, m, {depth}] a, int8[m, {depth}] s, float[m] rows, uint8[b, 128, 6, m] image",
        """
        x = DequantizeLinear (a, step, z)
        w1 = DequantizeLinear <axis = 1> (w, columns, zeros)
        product = MatMul (x, w1)
        y = DequantizeLinear <axis = 0> (s, rows)
        w2 = DequantizeLinear <axis = 0> (u, columns, each)
        addend = DequantizeLinear <axis = 0> (bias, columns)
        gemm = Gemm <transB = 1, alpha = 0.5> (y, w2, addend)
        pixels = DequantizeLinear (image, step, z)
        w3 = DequantizeLinear <axis = 0> (filters, columns, zeros)
        dense = Conv <pads = [1, 1, 1, 1]> (pixels, w3, addend)
        w4 = DequantizeLinear <axis = 0> (halves, columns, each)
        grouped = Conv <pads = [2, 0, 0, 1], group = 2> (pixels, w4)
        w5 = DequantizeLinear (singles, step, z)
        depthwise = Conv <pads = [1, 1, 1, 1], group = 128> (pixels, w5)
        """,
        21,
        step=f32(0.02),
        z=u8(9),
        w=extreme(i8, depth, columns, axis=1),
        u=extreme(u8, columns, depth),
        filters=extreme(i8, columns, 128, 3, 3),
        halves=extreme(u8, columns, 64, 3, 2),
        singles=extreme(u8, 128, 1, 3, 3),
        columns=scales(columns),
        zeros=np.zeros(columns, i8),
        each=codes(u8, columns),
        bias=codes(np.int16, columns).astype(np.int32),
    )
    compiled = tensmith.compile(model, target=target, dump=tmp_path)
    oracle = reference_session(model.SerializeToString())
    for batch, count in (2, 9), (1, 1):
        a, s = extreme(u8, batch, count, depth, axis=1), extreme(i8, count, depth)
        image = extreme(u8, batch, 128, 6, count)
        compare(compiled, model, oracle, a=a, s=s, rows=scales(count), image=image)
    if not target:
        assert products_in(tmp_path).keys() == {"i32"}
        assert compiled.report["weight_bytes"] < 1.2 * stored_bytes(model)


def test_weights_in_blocks_stay_packed(target):
    depth, columns, blocks = 1024, 256, 8
    node = f"ms.MatMulNBits <K = {depth}, N = {columns}, block_size = 128, bits ="
    i4, u4 = ml_dtypes.int4, ml_dtypes.uint4
    model = extended(
        f"float[b, n, {depth}] x, int64[b, n] i",
        f"""
        symmetric = {node} 4> (x, w4, s)
        eights = {node} 4> (x, v4, s, middles)
        shifted = {node} 4> (x, u4, s, z4)
        floats = {node} 4> (x, t4, s, zf)
        wide = {node} 8> (x, w8, s, z8)
        w1 = DequantizeLinear <axis = 0, block_size = 128> (signed, tall, signed_zeros)
        blocked = MatMul (x, w1)
        w2 = DequantizeLinear <axis = 1> (unsigned, columns, unsigned_zeros)
        by_column = MatMul (x, w2)
        rows = ms.GatherBlockQuantized <block_size = 128> (table, i, s, table_zeros)
        """,
        21,
        **{f"{name}4": np.roll(codes(u8, columns, blocks, 64), ord(name)) for name in "wvut"},
        w8=extreme(u8, columns, blocks, 128),
        s=scales(columns, blocks),
        middles=np.full((columns, blocks // 2), 0x88, u8),
        z4=codes(u8, columns, blocks // 2),
        z8=codes(u8, columns, blocks),
        zf=normal(columns, blocks) + 8,
        signed=codes(i4, depth, columns),
        signed_zeros=codes(i4, blocks, columns),
        tall=scales(blocks, columns),
        unsigned=codes(u4, depth, columns),
        unsigned_zeros=np.full(columns, 11, u4),
        columns=scales(columns),
        table=codes(i4, columns, depth),
        table_zeros=np.full((columns, blocks), -3, i4),
    )
    compiled = tensmith.compile(model, target=target)
    oracle = reference_session(model.SerializeToString())
    for shape in (1, 1), (2, 11):
        indices = codes(i8, *shape).astype(np.int64) * 2
        compare(compiled, model, oracle, x=normal(*shape, depth), i=indices)
    # Seven weights of 4 bits and one of 8. Any of the seven as bytes would make it 5.
    assert compiled.report["weight_bytes"] < 4.99 * depth * columns


def test_two_bits_and_half_precision(target):
    model = extended(
        "float[n, 1024] x, float16[n, 1024] h",
        """
        two = ms.MatMulNBits <K = 1024, N = 320, block_size = 128, bits = 2> (x, w2, s, z2)
        half = ms.MatMulNBits <K = 1024, N = 320, block_size = 128, bits = 4> (h, w4, halves)
        """,
        21,
        w2=codes(u8, 320, 8, 32),
        z2=codes(u8, 320, 2),
        w4=codes(u8, 320, 8, 64),
        s=scales(320, 8),
        halves=scales(320, 8).astype(np.float16),
    )
    compiled = tensmith.compile(model, target=target)
    x = normal(3, 1024)
    compare(compiled, model, reference_session(model.SerializeToString()), x=x, h=np.float16(x))
    assert compiled.report["weight_bytes"] < 1.2 * 1024 * 320  # two bits are stored as four


def test_a_table_that_is_tied_to_a_product_is_stored_once():
    model = extended(
        "int64[n] i",
        """
        table = Reshape (w, shape)
        x = ms.GatherBlockQuantized <block_size = 128, bits = 4> (table, i, s)
        y = ms.MatMulNBits <K = 256, N = 1000, block_size = 128, bits = 4> (x, w, s)
        """,
        21,
        w=codes(u8, 1000, 2, 64),
        shape=np.int64([1000, 128]),
        s=scales(1000, 2),
    )
    compiled = tensmith.compile(model)
    compare(compiled, model, reference_session(model.SerializeToString()), i=np.int64([3, 999, 0]))
    assert compiled.report["weight_bytes"] < 1.2 * stored_bytes(model)


def test_a_dynamically_quantized_transformer(tmp_path):
    """ONNX Runtime's optimizer and quantizer leave these operators in a BERT."""
    width = 192
    model = extended(
        "int32[b, n] tokens, int32[b, n] segments, int32[b, n] mask",
        """
        x, ends = ms.EmbedLayerNormalization <epsilon = 1e-5>
            (tokens, segments, words, places, kinds, gain, shift, mask)
        a = ms.Attention <num_heads = 3> (x, qkv, qkv_bias, ends)
        y = MatMul (a, w)
        """,
        words=normal(300, width),
        places=normal(20, width),
        kinds=normal(2, width),
        gain=normal(width) / 4 + 1,
        shift=normal(1, width)[0],
        qkv=normal(width, 3 * width) / 14,
        qkv_bias=normal(3 * width),
        w=normal(width, width) / 14,
    )
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["b", "n", width]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("x", 1, ["b", "n", width]))
    path = tmp_path / "model.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(model, path, reduce_range=True, extra_options=options)
    quantized = onnx.load(path)
    kinds = {node.op_type for node in quantized.graph.node}
    assert {"QEmbedLayerNormalization", "QAttention", "MatMulInteger"} <= kinds

    compiled = tensmith.compile(path, dump=tmp_path / "dump")
    tokens = codes(u8, 2, 11).astype(np.int32)
    mask = np.int32(np.arange(11) < np.array([[11], [6]]))
    inputs = {"tokens": tokens, "segments": tokens % 2, "mask": mask}
    (y, x), (want_y, want_x) = compiled(**inputs), reference_session(path).run(None, inputs)
    np.testing.assert_allclose(x, want_x, atol=1e-5)
    # A value next to a tie may take either code, which moves a whole row a little.
    assert np.linalg.norm(y - want_y) < 2e-3 * np.linalg.norm(want_y)
    products = products_in(tmp_path / "dump")
    assert products["f32"] == 2  # attention's
    assert products["i32"] >= 2
    assert compiled.report["weight_bytes"] < 1.2 * stored_bytes(quantized)
