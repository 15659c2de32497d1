"""Attention, rotary embeddings and linear attention, of ONNX and of ONNX Runtime."""

import numpy as np
import onnx.reference
import pytest

import tensmith
from onnx_models import build, check, extended, normal, reference_session

f32, i32 = np.float32, np.int32


def check_against_reference(model, *calls):
    compiled = tensmith.compile(model)
    reference = onnx.reference.ReferenceEvaluator(model)
    for call in calls:
        expected = reference.run(None, dict(zip(reference.input_names, call, strict=True)))
        for output, got, want in zip(model.graph.output, compiled(*call), expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), output.name
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=output.name)


def tables(positions, pairs):
    angles = normal(positions, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def test_attention_with_a_cache_of_dynamic_length():
    body = """
        y, keys, values, weights = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1,
            softcap = 1.5, qk_matmul_output_mode = 3>(q, kv, kv, mask, past, past)
        padded = Attention<q_num_heads = 4, kv_num_heads = 2>(q, kv, kv, short, "", "", lengths)"""
    inputs = """float[b, n, 32] q, float[b, n, 16] kv, float[b, 2, p, 8] past, float[n, t] mask,
        float[b, 1, n, s] short, int64[b] lengths"""

    def call(b, n, p):
        tensors = [(b, n, 32), (b, n, 16), (b, 2, p, 8), (n, n + p), (b, 1, n, (n + 1) // 2)]
        return [normal(*shape) for shape in tensors] + [np.arange(b) + 1]

    check_against_reference(build(inputs, body, 24), call(2, 5, 0), call(1, 1, 9), call(3, 80, 70))


def test_causal_attention_ends_at_the_padding():
    body = 'y = Attention<is_causal = 1>(q, k, k, "", "", "", lengths)'
    model = build("float[b, 2, n, 4] q, float[b, 1, m, 4] k, int64[b] lengths", body, 24)
    check(model, [normal(2, 2, 3, 4), normal(2, 1, 7, 4), [7, 4]])


def test_rotary_embeddings():
    body = """
        whole = RotaryEmbedding(heads, cos, sin, positions)
        part = RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 8, interleaved = 1>(
            x, cos, sin, positions)
        listed = ms.RotaryEmbedding(x, positions, cos, sin)
        offset = ms.RotaryEmbedding<interleaved = 1>(heads, first, cos, sin)
        some = ms.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 8>(x, first, cos, sin)"""
    inputs = "float[b, n, 24] x, float[b, 3, n, 8] heads, int64[b, n] positions, int64[1] first"
    x, heads = normal(2, 3, 24), normal(2, 3, 3, 8)
    positions = np.array([[4, 0, 9], [1, 1, 2]])
    compiled = check(extended(inputs, body, 23, **tables(10, 4)), [x, heads, positions, [6]])
    with pytest.raises(tensmith.Error, match="RotaryEmbedding"):
        compiled(x, heads, positions, np.array([8]))


def test_layers_with_a_state():
    heads = "q_num_heads = 4, kv_num_heads = 2"
    body = f"""
        a, a_state = LinearAttention<{heads}>(q, k, v, state, gate, gate)
        b, b_state = LinearAttention<{heads}, update_rule = "gated", scale = 0.5>(q, k, v, "", k)
        c, c_state = CausalConvWithState<activation = "silu">(signal, taps, bias, history)"""
    inputs = """float[b, n, 12] q, float[b, n, 6] k, float[b, n, 10] v, float[b, 2, 3, 5] state,
        float[b, n, 2] gate, float[b, 5, n] signal, float[b, 5, 3] history"""

    def call(b, n):
        shapes = [(b, n, 12), (b, n, 6), (b, n, 10), (b, 2, 3, 5), (b, n, 2), (b, 5, n), (b, 5, 3)]
        return [normal(*shape) / 3 for shape in shapes]

    model = build(inputs, body, 27, taps=normal(5, 1, 4), bias=normal(5))
    check_against_reference(model, call(2, 7), call(1, 1))


def test_projecting_attention():
    body = """
        listed = ms.Attention<num_heads = 2, qkv_hidden_sizes = [8, 8, 14]>(
            x, w, b, ends, "", bias)
        y, present = ms.Attention<num_heads = 2, unidirectional = 1, scale = 0.4>(
            x, w, b, mask, past)
        tied, again = ms.Attention<num_heads = 2, unidirectional = 1,
            mask_filter_value = -3.4028234663852886e38>(x, w, b, mask, past)"""
    inputs = """float[b, n, 6] x, int32[m] ends, int32[b, t] mask, float[2, b, 2, p, 5] past,
        float[1, 2, n, n] bias"""

    def call(ends, n, p):
        mask = i32(np.arange(n + p) >= [[0], [2]])
        return [normal(2, n, 6), i32(ends), mask, normal(2, 2, 2, p, 5), normal(1, 2, n, n)]

    model = extended(inputs, body, w=normal(6, 30) / 2, b=normal(30))
    check(model, call([4, 2], 4, 3), call([4, 3, 1, 2], 4, 2), call([1, 1], 1, 5))


def test_multi_head_attention():
    body = """
        cross = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, v, bias, ends)
        kept = ms.MultiHeadAttention<num_heads = 2>(q, past, past, even)
        y, keys, values, scores = ms.MultiHeadAttention<num_heads = 2, mask_filter_value = -3.0>(
            q, q, q, even, mask, added, past, past)
        z, z_keys, z_values = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
            q, q, q, "", "", "", past, past)"""
    inputs = """float[b, n, 8] q, float[b, m, 8] k, float[b, m, 6] v, int32[b] ends,
        float[b, 2, p, 4] past, int32[b, n, t] mask, float[b, 1, n, t] added"""

    def call(n, p):
        tensors = [normal(2, n, 8), normal(2, 7, 8), normal(2, 7, 6), i32([7, 3])]
        mask = i32(normal(2, n, n + p) > 0)
        return [*tensors, normal(2, 2, p, 4), mask, normal(2, 1, n, n + p)]

    model = extended(inputs, body, bias=normal(22), even=normal(24))
    for output in model.graph.output:  # ONNX Runtime cannot infer that of the scores
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    check(model, call(3, 2), call(1, 6))


def test_beams_share_a_buffer():
    body = """y, keys, values = ms.MultiHeadAttention<num_heads = 2>(
        q, q, q, "", "", "", past, past, filled, beams)"""
    inputs = "float[b, 1, 8] q, float[b, 2, c, 4] past, int32[1] filled, int32[g, 2, c] beams"
    call = [normal(4, 1, 8), normal(4, 2, 5, 4), i32([3]), i32(normal(2, 2, 5) > 0)]
    compiled = check(extended(inputs, body), call)
    with pytest.raises(tensmith.Error, match="MultiHeadAttention"):
        compiled(call[0], call[1], i32([5]), call[3])


def test_packed_inputs_mean_what_separate_ones_do():
    """ONNX Runtime has no CPU kernel for the packed forms."""
    body = """
        q = Gather<axis = 3>(packed, zero)
        flat_q = Reshape(q, shape)
        pair = Gather<axis = 3>(packed, rest)
        all = ms.MultiHeadAttention<num_heads = 2>(packed)
        two = ms.MultiHeadAttention<num_heads = 2>(flat_q, pair)"""
    model = extended("float[2, n, 2, 3, 4] packed", body, zero=0, rest=[1, 2], shape=[0, 0, 8])
    packed = normal(2, 5, 2, 3, 4)
    q, k, v = packed.transpose(3, 0, 2, 1, 4)
    weights = np.exp(q @ k.swapaxes(2, 3) / 2)
    expected = (weights / weights.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 5, 8)
    for got in tensmith.compile(model)(packed):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


GROUPED = "ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
GROUPED_INPUTS = """float[b, n, 64] q, float[b, n, 32] k, float[b, n, 32] v,
    float[b, 2, p, 16] past_k, float[b, 2, p, 16] past_v, int32[b] last, int32 total"""


def step(n, capacity, totals):
    b = len(totals)
    k, past = normal(b, n, 32), normal(b, 2, capacity, 16)
    return [normal(b, n, 64), k, 1 - k, past, 1 - past, i32(totals) - 1, i32(max(totals))]


def test_group_query_attention():
    body = f"""
        a, a_k, a_v = {GROUPED}, do_rotary = 1, softcap = 2.0, local_window_size = 3>(
            q, k, v, past_k, past_v, last, total, cos, sin)
        packed = Concat<axis = 2>(q, k, v)
        b, b_k, b_v = {GROUPED}, do_rotary = 1, rotary_interleaved = 1, smooth_softmax = 1>(
            packed, "", "", past_k, past_v, last, total, cos, sin)"""
    model = extended(GROUPED_INPUTS, body, **tables(20, 8))
    prompt, more, ragged = step(5, 0, [5, 4]), step(3, 5, [8]), step(1, 8, [9, 4])
    compiled = check(model, prompt, more, ragged, step(4, 12, [4]), step(1, 12, [7, 2]))
    with pytest.raises(tensmith.Error, match="more tokens than the past holds"):
        compiled(*map(np.asarray, step(1, 3, [9])))


def test_group_query_attention_with_positions_a_bias_and_sinks():
    body = f"""
        a, a_k, a_v, weights = {GROUPED}, do_rotary = 1, qk_output = 2>(
            q, k, v, past_k, past_v, last, total, cos, sin, positions, bias, sinks)
        b, b_k, b_v, scores = {GROUPED}, qk_output = 1, softcap = 3.0>(
            q, k, v, past_k, past_v, last, total, "", "", "", bias)
        c, c_k, c_v = {GROUPED}, causal = 0>(q, k, v, past_k, past_v, last, total)"""
    inputs = GROUPED_INPUTS + ", int64[b, n] positions, float[1, 4, n, t] bias"
    check(
        extended(inputs, body, sinks=normal(4), **tables(20, 8)),
        [*step(3, 0, [3]), [[2, 7, 4]], normal(1, 4, 3, 3)],
        [*step(3, 4, [7]), [[2, 9, 4]], normal(1, 4, 3, 7)],
        [*step(1, 6, [7, 3]), [[11], [0]], normal(2, 4, 1, 7)[:1]],
    )


@pytest.mark.parametrize(("bits", "dtype"), [(8, "int8"), (4, "uint8")])
def test_group_query_attention_with_a_quantized_cache(bits, dtype):
    body = f"""y, keys, values = {GROUPED}, kv_cache_bit_width = {bits},
        k_quant_type = "PER_CHANNEL", v_quant_type = "PER_CHANNEL">(
        q, k, v, past_k, past_v, last, total, "", "", "", "", "", scale, scale)"""
    inputs = GROUPED_INPUTS.replace("float[b, 2, p, 16]", f"{dtype}[b, 2, p, {2 * bits}]")
    call = step(2, 3, [5])
    call[3] = call[4] = (abs(normal(1, 2, 3, 2 * bits)) * 30).astype(dtype)
    check(extended(inputs, body, scale=(1 + abs(normal(1, 2, 1, 16))) / bits**2), call)


def test_group_query_attention_with_a_windowed_cache_and_padded_chunks():
    body = f"""
        y, keys, values = {GROUPED}, sliding_window_cache = 1, local_window_size = 3>(
            q, k, v, past_k, past_v, last, total, "", "", "", "", "", "", "", "", "", fresh)"""
    model = extended(GROUPED_INPUTS + ", int32[b] fresh", body)
    compiled = tensmith.compile(model)
    session = reference_session(model.SerializeToString())
    names = [spec.name for spec in session.get_inputs()]
    for n, totals, fresh in [(1, [4, 9], [1, 1]), (7, [7, 12], [7, 2])]:
        call = [np.asarray(x) for x in [*step(n, 5, totals), i32(fresh)]]
        expected = session.run(None, dict(zip(names, call, strict=True)))
        got = compiled(*call)
        # The rows after these are unspecified.
        for b, total in enumerate(totals):
            np.testing.assert_allclose(got[0][b, : fresh[b]], expected[0][b, : fresh[b]], atol=1e-5)
            rows = total if total <= 5 else 3 + (total - 3) % 3
            for cache in (1, 2):
                np.testing.assert_array_equal(got[cache][b, :, :rows], expected[cache][b, :, :rows])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention<q_num_heads = 3, kv_num_heads = 3>(x, x, x)", "into 3 heads"),
        ("Attention<q_num_heads = 2, kv_num_heads = 4>(x, x, x)", "expected keys of shape"),
        ('Attention(heads, heads, heads, "", heads)', "must be given together"),
        ("Attention(heads, heads, heads, x)", "is longer than the keys"),
        ("LinearAttention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)", "takes a decay and a beta"),
        ("RotaryEmbedding(heads, x, x)", "cannot rotate 4 features by 8 angles"),
        ("ms.MultiHeadAttention<num_heads = 0>(x, x, x)", "num_heads must be positive"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(extended("float[1, 3, 8] x, float[1, 2, 3, 4] heads", f"y = {node}", 27))
