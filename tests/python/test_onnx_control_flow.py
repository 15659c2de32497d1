"""If, Loop, Scan, sequences and optionals, with sizes that change, against ONNX Runtime."""

import time

import numpy as np
import pytest

import tensmith
from onnx_models import build, check, normal

f32 = np.float32
NUMBERS = {"zero": 0, "one": 1, "two": 2, "front": [0], "yes": True}


def loop(results, inputs, carried, given, body):
    """A Loop whose body has the trip `i`, and passes on its condition unless it sets `again`."""
    if "again =" not in body:
        body += " again = Identity(go)"
    graph = f"step (int64 i, bool go {carried}) => (bool again, {given}) {{ {body} }}"
    return f"{results} = Loop({inputs}) <body = {graph}>\n"


def branch(results, condition, then, otherwise, kinds="p"):
    arms = f"then_branch = a () => ({kinds}) {{ {then} }}, "
    arms += f"else_branch = b () => ({kinds}) {{ {otherwise} }}"
    return f"{results} = If({condition}) <{arms}>\n"


def test_branches_give_different_shapes():
    body = branch(
        "y, z",
        "c",
        "p = Concat<axis = 1>(x, x) q = Neg(x)",
        "found = NonZero(x) p = Cast<to = 1>(found) q = Abs(x)",
        "p, q",
    )
    model = build("bool c, float[n, 3] x", body + "w = Exp(y)")
    sparse = f32([[0, 1, 0], [2, 0, 3]])
    check(model, [True, sparse], [False, sparse], [False, 0 * sparse], [True, normal(40, 3)])


def test_branches_of_different_ranks_need_the_first():
    body = "s = Shape<end = 1>(x) c = Equal(s, one)"
    body += branch("y", "c", "p = Squeeze(x, front)", "p = Identity(x)") + "z = Neg(y)"
    model = tensmith.compile(build("float[n, 3] x", body, **NUMBERS))
    np.testing.assert_array_equal(model(normal(1, 3))[0], -normal(1, 3)[0])
    with pytest.raises(tensmith.Error, match="another rank"):
        model(normal(2, 3))


def test_carried_values_change_shape():
    body = loop(
        "rows, columns, left, right, stretched",
        "n, yes, x, x, x, x, unit",
        ", a, b, c, d, e",
        "a2, b2, c2, d2, e2",
        """row = Mul(x, x) once = Concat<axis = 0>(a, row) a2 = Concat<axis = 0>(once, x)
        b2 = Concat<axis = 1>(b, row)
        c2 = Neg(d) d2 = Concat<axis = 0>(c, x)
        e2 = Add(e, x)""",
    )
    model = build("int64 n, float[m, 3] x", body, unit=f32([[1]]), **NUMBERS)
    check(model, *[[n, normal(m, 3)] for n, m in [(3, 2), (0, 2), (1, 1), (40, 5), (2, 0)]])


def test_a_scalar_start_takes_the_rank_of_the_first_trip():
    body = loop("y", "n, yes, start", ", a", "b", "b = Add(a, x)")
    model = tensmith.compile(build("int64 n, float[3] x", body, start=f32(1), **NUMBERS))
    np.testing.assert_array_equal(model(np.array(4), f32([1, 2, 3]))[0], [5, 9, 13])
    with pytest.raises(tensmith.Error, match="another rank"):
        model(np.array(0), f32([1, 2, 3]))


@pytest.mark.parametrize("limit", ["n", '""', "endless"])
def test_scan_outputs_of_a_loop_that_ends_early(limit):
    body = loop(
        "last, trail, trips",
        f"{limit}, yes, x",
        ", a",
        "b, seen, number",
        """b = Add(a, a) seen = Neg(b) number = Identity(i)
        top = ReduceMax<keepdims = 0>(b) again = Less(top, bound)""",
    )
    model = build("int64 n, float[m] x", body, bound=f32(100), endless=2**63 - 1, **NUMBERS)
    check(model, [3, f32([1, 2])], [50, f32([1e-9, 0, -1])], [1, f32([200])])


def test_nested_loops_grow_and_shrink():
    inner = loop("b", "i, yes, a", ", c", "d", "d = Concat<axis = 0>(c, x)")
    inner += "positive = Greater(b, cut) places = NonZero(positive) kept = Squeeze(places, front)"
    inner += " rest = Gather(b, kept) e = Sub(rest, half) again = Identity(go)"
    body = loop("y", "n, yes, x", ", a", "e", inner)
    model = build("int64 n, float[m] x", body, cut=f32(0), half=f32(0.5), **NUMBERS)
    check(model, [5, normal(7)], [0, normal(2)], [2, f32([-1])])


def test_appending_is_linear():
    body = "first = SequenceConstruct(x)"
    body += loop(
        "grown, parts",
        "n, yes, x, first",
        ", a, s",
        "b, t",
        "b = Concat<axis = 0>(a, x) last = SequenceAt(s, i) t = SequenceInsert(s, last)",
    )
    body += "joined = ConcatFromSequence<axis = 0>(parts)"
    model = tensmith.compile(build("int64 n, float[256] x", body, **NUMBERS))
    start = time.process_time()
    grown, joined = model(np.array(40_000), normal(256))
    assert time.process_time() - start < 10  # copying all of it on each trip would move 3 TB
    np.testing.assert_array_equal(joined, np.tile(normal(256), 40_001))
    np.testing.assert_array_equal(grown, joined)


def test_sizes_that_checks_make_equal_keep_their_gradient():
    body = loop("y", "two, yes, start", ", a", "b", "b = Mul(a, x)")
    model = tensmith.compile(build("float[n] start, float[3] x", body, **NUMBERS), vjp=["x"])
    x = normal(3)
    np.testing.assert_allclose(model(f32([1, 1, 1]), x, f32([1, 1, 1]))[1], 2 * x, rtol=1e-6)
    body = loop("y", "two, yes, x", ", a", "b", "b = Concat<axis = 0>(a, a)")
    with pytest.raises(tensmith.Error, match="size changes in control flow has no derivative"):
        tensmith.compile(build("float[3] x", body, **NUMBERS), vjp=["x"])


def test_scan_axes_and_directions():
    body = """total, forward, backward = Scan(start, x, y) <num_scan_inputs = 2,
        scan_input_axes = [1, -1], scan_input_directions = [0, 1],
        scan_output_axes = [0, -1], scan_output_directions = [0, 1],
        body = step (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] u, float[3] v) {
            p = Mul(a, b) t = Add(s, p) u = Add(t, start) v = Sub(a, b)
        }>"""
    model = build("float[3] start, float[3, n] x, float[3, m] y", body)
    compiled = check(model, *[[normal(3), normal(3, n), normal(3, n)[::-1]] for n in (1, 6)])
    with pytest.raises(tensmith.Error, match="differ in length"):
        compiled(normal(3), normal(3, 2), normal(3, 4))


def test_scan_of_opset_8_has_a_batch():
    body = """total, trail = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
        body = step (float[2] s, float[2] a) => (float[2] t, float[2] u) {
            t = Add(s, a) u = Mul(t, a)
        }>"""
    model = build("int64[3] lengths, float[3, 2] start, float[3, 4, 2] x", body, 8)
    check(model, [[4, 1, 3], normal(3, 2), normal(3, 4, 2)])


def test_sequences_with_positions_from_the_call():
    body = """
        listed = SequenceConstruct(a, b, a)
        picked = SequenceAt(listed, k)
        more = SequenceInsert(listed, b, k)
        fewer = SequenceErase(more, one)
        shorter = SequenceErase(fewer)
        count = SequenceLength(shorter)
        wide = ConcatFromSequence<axis = 1>(fewer)
        other = SequenceErase(listed, k)
        last = SequenceAt(other, minus_one)
        same = SequenceConstruct(a, a)
        piled = ConcatFromSequence<axis = -1, new_axis = 1>(same)"""
    model = build("int64 k, float[2, n, 3] a, float[2, 4, 3] b", body, minus_one=-1, **NUMBERS)
    compiled = check(model, *[[k, normal(2, 2 + k, 3), normal(2, 4, 3)] for k in (0, 1, 2, -1)])
    with pytest.raises(tensmith.Error, match="outside the sequence"):
        compiled(np.array(3), normal(2, 1, 3), normal(2, 4, 3))


def test_splits_of_dynamic_sizes():
    body = """
        slices = SplitToSequence<axis = 1, keepdims = 0>(x)
        piled = ConcatFromSequence<axis = 2, new_axis = 1>(slices)
        thin = SplitToSequence<axis = -2>(x)
        tall = ConcatFromSequence<axis = 0>(thin)
        pairs = SplitToSequence<axis = 1>(x, two)
        tail = SequenceAt(pairs, minus_one)
        parts = SplitToSequence<axis = 1>(x, lengths)
        mapped, sizes = SequenceMap(parts, x) <body = each (float[2, ?, 3] part, float[2, ?, 3] all)
            => (float[2, ?, 3] p, int64[3] s) {
            top = ReduceMax(all) twice = Concat<axis = 1>(part, part) p = Mul(twice, top)
            s = Shape(part)
        }>
        doubled = ConcatFromSequence<axis = 1>(mapped)
        shapes = ConcatFromSequence<axis = 0>(sizes)
        fixed = SplitToSequence<axis = 2>(x, two)
        narrow = SequenceAt(fixed, one)"""
    model = build("float[2, n, 3] x, int64[k] lengths", body, minus_one=-1, **NUMBERS)
    check(model, [normal(2, 5, 3), [2, 0, 3]], [normal(2, 1, 3), [1]], [normal(2, 6, 3), [1] * 6])


def test_sequences_pass_through_control_flow():
    append = "part = Concat<axis = 0>(x, x) p = SequenceInsert(s, part)"
    inner = "odd = Mod(i, two) c = Equal(odd, one)"
    inner += branch("t", "c", append, "p = SequenceInsert(s, x, zero)")
    body = "empty = SequenceEmpty()" + loop("parts", "n, yes, empty", ", s", "t", inner)
    body += "count = SequenceLength(parts) y = ConcatFromSequence<axis = 0>(parts)"
    model = build("int64 n, float[m, 2] x", body, **NUMBERS)
    compiled = check(model, [1, normal(2, 2)], [6, normal(3, 2)])
    with pytest.raises(tensmith.Error, match="sequence is empty"):
        compiled(np.array(0), normal(2, 2))


def test_optionals():
    body = branch("maybe", "c", "p = Optional(x)", "p = Optional<type = float[n]>()")
    body += "has = OptionalHasElement(maybe)"
    body += branch("y", "has", "p = OptionalGetElement(maybe)", "p = Concat<axis = 0>(x, x)")
    check(build("bool c, float[n] x", body), [True, normal(3)], [False, normal(3)])
    model = build("bool c, float[n] x", body + "z = OptionalGetElement(maybe)")
    with pytest.raises(tensmith.Error, match="not an empty optional"):
        tensmith.compile(model)(np.array(False), normal(3))


def test_a_sequence_is_no_output():
    with pytest.raises(tensmith.Error, match=r"output 's' .* only inside a graph"):
        tensmith.compile(build("float[2] x", "s = SequenceConstruct(x)"))


@pytest.mark.parametrize("limit", ["n", '""'])
def test_the_body_ends_a_loop_without_a_condition(limit):
    body = "b = Add(a, a) seen = Neg(b) top = ReduceMax<keepdims = 0>(b) again = Less(top, bound)"
    body = loop("y, trail", f'{limit}, "", x', ", a", "b, seen", body)
    model = build("int64 n, float[2] x", body, bound=f32(100))
    check(model, [20, f32([1, 2])], [2, f32([1, 2])])


def test_a_loop_that_nothing_ends_is_refused():
    body = loop("y", '"", "", x', ", a", "b", "b = Neg(a)")
    with pytest.raises(tensmith.Error, match="never ends"):
        tensmith.compile(build("float[2] x", body))


def test_the_trip_number_may_be_a_vector():
    body = """y = Loop(n, yes) <body = step (int64[1] i, bool go) => (bool again, row) {
        again = Identity(go) row = Gather(x, i)
    }>"""
    check(build("int64 n, float[4, 2] x", body, **NUMBERS), [3, normal(4, 2)])


def test_a_branch_that_the_sizes_rule_out_fails_only_when_taken():
    body = "s = Shape(w)" + branch("y", "c", "p = Reshape(x, s)", "p = Neg(x)")
    compiled = check(build("bool c, float[3] x, float[4] w", body), [False, normal(3), normal(4)])
    with pytest.raises(tensmith.Error, match=r"cannot reshape .*\n  in node 'p'"):
        compiled(np.array(True), normal(3), normal(4))
    body = branch("y", "c", "p = Neg<unknown = 1>(x)", "p = Neg(x)")
    with pytest.raises(tensmith.Error, match="'unknown'"):
        tensmith.compile(build("bool c, float[3] x", body))


def test_a_branch_reads_a_sequence_that_starts_empty():
    inner = "c = Greater(i, zero)"
    inner += branch("v", "c", "last = SequenceAt(s, minus_one) p = Add(last, x)", "p = Neg(x)")
    inner += "t = SequenceInsert(s, v)"
    body = "empty = SequenceEmpty()" + loop("parts", "n, yes, empty", ", s", "t", inner)
    body += "y = ConcatFromSequence<axis = 0>(parts)"
    check(build("int64 n, float[2] x", body, minus_one=-1, **NUMBERS), [4, normal(2)])


def test_a_size_of_1_from_a_branch_broadcasts():
    body = branch("m", "c", "p = ReduceMax(x, front)", "p = Abs(x)") + "y = Add(x, m)"
    model = build("bool c, float[n, 3] x", body, **NUMBERS)
    check(model, *[[c, normal(n, 3)] for c in (True, False) for n in (1, 4)])


def test_a_placeholder_does_not_decide_the_rank():
    body = branch("m", "c", "p = Constant<value = float {0}>()", "p = Neg(x)") + "y = Abs(m)"
    compiled = check(build("bool c, float[n, 3] x", body), [False, normal(4, 3)])
    with pytest.raises(tensmith.Error, match=r"condition is true.*another rank"):
        compiled(np.array(True), normal(4, 3))


def test_the_data_decides_the_size_of_a_scan_output():
    body = """total, y = Scan(front, k) <num_scan_inputs = 1,
        body = step (int64[1] s, int64[1] a) => (int64[1] t, float[2] r) {
            t = Add(s, a) end = Add(a, two) r = Slice(x, a, end)
        }>"""
    check(build("float[5] x, int64[n, 1] k", body, **NUMBERS), [normal(5), [[0], [3], [1]]])
