"""The structure of ONNX graphs: functions, node order, sparse tensors, old files and signatures."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import tensmith
from onnx_models import build, check, normal

HEADER = '<ir_version: 10, opset_import: ["": 18, "my": 1]>'
LOCAL = '<domain: "my", opset_import: ["": 18, "my": 1]>'


def with_functions(graph, *functions):
    texts = [text if text.startswith("<") else LOCAL + text for text in functions]
    return parser.parse_model("\n".join([HEADER, graph, *texts]))


def refuse(model, message, **options):
    with pytest.raises(tensmith.Error, match=message) as caught:
        tensmith.compile(model, **options)
    assert not isinstance(caught.value, tensmith.InternalError)


def test_nested_functions_with_attributes_and_missing_inputs():
    model = with_functions(
        """g (float[n,3] x, float low) => (float[n,3] a, float[n,3] b, float[n,3] c, float[n,3] d) {
            t = Neg(x)
            a, b = my.Outer<slope = 0.5>(t, low)
            c = my.Outer(x)
            d = my.Leak(t)
        }""",
        """Outer <slope> (t, floor) => (x, clipped) {
            x = my.Leak<alpha: float = @slope>(t)
            clipped = Clip(x, floor)
        }""",
        "Leak <alpha: float = 0.25> (x) => (t) { t = LeakyRelu<alpha: float = @alpha>(x) }",
    )
    x = normal(2, 3)
    leak = lambda values, slope: np.where(values < 0, values * slope, values)  # noqa: E731
    expected = [leak(-x, 0.5), np.maximum(leak(-x, 0.5), -0.1), leak(x, 0.25), leak(-x, 0.25)]
    np.testing.assert_allclose(tensmith.compile(model)(x, -0.1), expected, rtol=1e-6)


def test_functions_have_overloads_and_their_own_opsets():
    model = with_functions(
        "g (float[2,3,4] x) => (float[2,3,4] a, float[2,3,4] b) { a = my.F(x) b = my.F:old(x) }",
        "F (x) => (y) { y = Softmax(x) }",
        '<domain: "my", overload: "old", opset_import: ["": 11]> F (x) => (y) { y = Softmax(x) }',
    )
    del model.opset_import[0]
    x = normal(2, 3, 4)
    expected = [np.exp(x) / np.exp(x).sum(axes, keepdims=True) for axes in [2, (1, 2)]]
    np.testing.assert_allclose(tensmith.compile(model)(x), expected, rtol=1e-5)


def test_functions_and_subgraphs_keep_their_scopes():
    model = with_functions(
        """g (float[3] x, bool flag) => (float[3] y, float[3] z) {
            t = Exp(x)
            y = If(flag) <then_branch = yes () => (float[3] r) { r = my.Twice(t) },
                          else_branch = no () => (float[3] r) { r = my.Twice(x) }>
            z = my.Choose<branch = given () => (float[3] r) { r = Sub(t, x) }>(flag, y)
        }""",
        "Twice (t) => (r) { x = Constant<value = float[3] {2, 2, 2}>() r = Mul(t, x) }",
        """Choose <branch> (flag, x) => (y) {
            t = Neg(x)
            y = If(flag) <then_branch: graph = @branch,
                          else_branch = own () => (float[3] r) { r = Add(t, t) }>
        }""",
    )
    compiled, x = tensmith.compile(model), normal(3)
    np.testing.assert_allclose(compiled(x, True), [2 * np.exp(x), np.exp(x) - x], rtol=1e-5)
    np.testing.assert_allclose(compiled(x, False), [2 * x, -4 * x], rtol=1e-5)


CALL = "g (float[3] x) => (float[3] y) { y = my.F0(x) }"


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F0 (x) => (y) { y = my.F1(x) }", "F1 (x) => (y) { y = my.F0(x) }"], "'F0' is recursive"),
        (["F0 () => (y) { y = Constant<value_int = 1>() }"], "takes 0 inputs, but is given 1"),
        (
            ["F0 (a) => (y) { y = Neg(x) }"],
            "function 'F0': node 'y': nothing defines the value 'x'",
        ),
        (["F0 (x) => (z) { z = Twiddle(x) }"], "onnx.Twiddle, in node 'y/z'"),
        (
            [f"F{i} (x) => (y) {{ t = my.F{i + 1}(x) y = my.F{i + 1}(t) }}" for i in range(40)],
            "expand to more than 250000 nodes",
        ),
        ([f"F{i} (x) => (y) {{ y = my.F{i + 1}(x) }}" for i in range(200)], "nested over 100 deep"),
    ],
    ids=["recursive", "inputs", "capture", "unsupported", "exponential", "deep"],
)
def test_bad_functions(functions, message):
    refuse(with_functions(CALL, *functions), message)


def test_nodes_in_any_order():
    body = """
        y = If(flag) <then_branch = yes () => (float[3] r) { r = Add(s, s) s = Neg(b) },
                      else_branch = no () => (float[3] r) { r = Abs(a) }>
        b = Exp(a)
        a = Neg(x)"""
    compiled = tensmith.compile(build("float[3] x, bool flag", body, outputs=["y"]))
    x = normal(3)
    np.testing.assert_allclose(compiled(x, True)[0], -2 * np.exp(-x), rtol=1e-5)
    np.testing.assert_array_equal(compiled(x, False)[0], np.abs(x))


def test_a_cycle_through_a_subgraph_names_its_nodes():
    body = """
        before = Neg(x)
        y = If(flag) <then_branch = yes () => (float[3] r) { r = Add(z, before) },
                      else_branch = no () => (float[3] r) { r = Abs(x) }>
        z = Exp(y)"""
    message = "cycle: node 'y', which needs node 'z', which needs node 'y'$"
    refuse(build("float[3] x, bool flag", body, outputs=["z"]), message)


def sparse(name, values, indices, sizes):
    values = numpy_helper.from_array(np.asarray(values), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), sizes)


def test_sparse_tensors():
    model = build("float[n,3] x", "p = MatMul(x, w) y = Add(p, b) z = Neg(none)")
    model.graph.sparse_initializer.append(sparse("w", normal(2), [[0, 1], [2, 0]], [3, 2]))
    model.graph.sparse_initializer.append(sparse("none", np.int32([]), [], [2, 2]))
    bias = helper.make_node("Constant", [], ["b"], sparse_value=sparse("", normal(1), [1], [2]))
    model.graph.node.insert(0, bias)
    check(model, [normal(4, 3)])


@pytest.mark.parametrize(
    ("indices", "sizes", "message"),
    [
        ([6], [3, 2], "index 6 is out of range for size 6"),
        ([[0, -1]], [3, 2], "index -1 is out of range for size 2"),
        ([[0, 0, 0]], [3, 2], r"indices must be i64\[1\] or i64\[1, 2\]"),
        ([0], [-3], "negative size"),
        ([0], [2**20, 2**20], "too sparse"),
    ],
)
def test_bad_sparse_tensors(indices, sizes, message):
    model = build("", "y = Neg(w)")
    model.graph.sparse_initializer.append(sparse("w", normal(1), indices, sizes))
    refuse(model, f"initializer 'w'.*{message}")


def test_a_file_of_ir_version_1():
    body = "t = Transpose<perm = [1, 0]>(x) y = LeakyRelu<alpha = 0.5, consumed_inputs = [0]>(t)"
    model = build("float[2,3] x", body)
    model.ir_version = 1
    del model.opset_import[:]
    for node in model.graph.node:
        for attribute in node.attribute:
            attribute.ClearField("type")
    x = normal(2, 3)
    np.testing.assert_array_equal(tensmith.compile(model)(x)[0], np.maximum(x, x / 2).T)


def test_outputs_that_repeat_or_are_inputs_or_initializers():
    outputs = ["y", "x", "y", "w", "x"]
    model = build("float[n] x", "y = Neg(x)", outputs=outputs, w=normal(3))
    model.graph.initializer.insert(0, numpy_helper.from_array(normal(5), "w"))
    model.graph.initializer.append(helper.make_tensor("unused", TensorProto.STRING, [1], [b"text"]))
    x = normal(2)
    results = tensmith.compile(model)(x)
    for got, want in zip(results, [-x, x, -x, normal(3), x], strict=True):
        np.testing.assert_array_equal(got, want)
        assert sum(np.shares_memory(got, other) for other in [x, *results]) == 1


def test_an_input_without_a_rank():
    model = build("float[] x", "y = ReduceSum<keepdims = 0>(x)")
    refuse(model, r"input 'x'.*has no shape.*--shape 'x=\?x3")
    compiled = tensmith.compile(model, shape={"x": (None, 3)}, dim={"x.0": (1, 9)})
    assert compiled.inputs[0].shape == ("x_dim0", 3)
    np.testing.assert_allclose(compiled(normal(5, 3))[0], normal(5, 3).sum(), rtol=1e-5)


def test_size_names_that_look_like_something_else():
    model = build("float[a,b,c] x, float[d,e,f] y", "s = Shape(x) z = Concat<axis = 0>(x, y)")
    names = [["-1", "2", "n + 1"], ["-1", "None", "None"]]
    for value, sizes in zip(model.graph.input, names, strict=True):
        for size, name in zip(value.type.tensor_type.shape.dim, sizes, strict=True):
            size.dim_param = name
    check(model, [normal(1, 3, 4), normal(5, 3, 4)])
    assert tensmith.compile(model, dim={"None": 4}).inputs[1].shape[1:] == (4, 4)


def test_strings_and_the_ml_domain_name_their_node():
    refuse(build("string[2] words", "y = Identity(words)"), "node 'y': input 'words'.*STRING")
    model = build("int64[1] i", "y = Gather(words, i)")
    model.graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"text"]))
    refuse(model, "node 'y': initializer 'words'.*STRING is not supported")
    model = build("float[2,2] x", "y = ai.onnx.ml.Binarizer(x)")
    model.opset_import[0].CopyFrom(onnx.OperatorSetIdProto(domain="ai.onnx.ml", version=3))
    refuse(model, r"unsupported operator:\n  onnx\.ai\.onnx\.ml\.Binarizer, in node 'y'")
