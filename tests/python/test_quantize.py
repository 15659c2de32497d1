"""`quantize=` and `--quantize` without calibration, against the schemes' formulas."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensmith
from dumps import products_in
from onnx_models import codes, normal, reference_session
from quantization_schemes import (
    assert_sums,
    by_channel,
    convolved,
    dynamic,
    error_of,
    int4_weights,
    int8_weights,
    named,
    off_ties,
    range_of,
    recorded,
)

slow = pytest.mark.slow
# What each mode makes of the rows of activations, and of the rows of weights.
MODES = {
    "int8": (dynamic, lambda rows: by_channel(rows, -1)),
    "int8-weights": (np.float64, int8_weights),
    "int4-weights": (np.float64, int4_weights),
}
DEPTH, COLUMNS = 83, 37


def activations(*shape, axis=-1):
    x = normal(*shape) + 0.5
    return off_ties(x, *range_of(x, axis))


def expected(mode, x, rows):
    of_input, of_weight = MODES[mode]
    return of_input(x) @ of_weight(rows).T


def assert_product(got, mode, x, rows):
    """Each result is held to the size of its own row and column."""
    want = expected(mode, x, rows)
    assert got.shape == want.shape
    is_short = mode != "int8" and x.shape[-2] <= 4  # the activations may then have 16 bits
    sizes = np.abs(x).max(-1, keepdims=True) * np.abs(rows).sum(-1)
    assert (np.abs(got - want) <= (2**-15 if is_short else 1e-6) * sizes).all()


def uneven_weight():
    rows = normal(COLUMNS, DEPTH)
    rows[0], rows[1, :64], rows[2] = 0, 0, np.abs(rows[2])
    rows[3:5] *= np.float32([[1e-6], [1e6]])
    return rows


def one_layer(rows):
    return named(f"float[n, {rows.shape[1]}] x", "y = Gemm <transB = 1> (x, w)", w=rows)


@pytest.mark.parametrize(
    "target", [None, *(pytest.param(name, marks=slow) for name in ["x86-64-v2", "cuda:sm_80"])]
)
@pytest.mark.parametrize("mode", MODES)
def test_matrix_products(mode, target, request, tmp_path):
    on_gpu = target == "cuda:sm_80" and request.getfixturevalue("gpu")
    rows = uneven_weight()
    model = named(
        f"float[n, {DEPTH}] x, float[2, n, {DEPTH}] batch, float[{DEPTH}, n] columns",
        """
        plain = Gemm <transB = 1> (x, w)
        turned = Transpose (w)
        batched = MatMul (batch, turned)
        first = MatMul (w, columns)
        """,
        w=rows,
    )
    compiled = tensmith.compile(model, quantize=mode, target=target, dump=tmp_path)
    scheme = "int8-dynamic" if mode == "int8" else mode
    assert recorded(compiled) == dict.fromkeys(["plain", "batched", "first"], scheme)
    for count in 0, 1, 3, 23:
        x, batch = activations(count, DEPTH), activations(2, count, DEPTH)
        x[1:2], x[2:3] = 0, x[2:3] * 2.0**-40
        plain, batched, first = compiled(x, batch, x.T)
        assert_product(plain, mode, x, rows)
        assert_product(batched, mode, batch, rows)
        assert_product(first.T, mode, x, rows)
    if mode == "int8" and not on_gpu:
        assert products_in(tmp_path) == {"i32": 3}


@pytest.mark.parametrize(
    ("mode", "bits", "error"),
    [("int8", 8.2, 0.011), ("int8-weights", 8.3, 0.007), ("int4-weights", 4.8, 0.09)],
)
def test_sizes_and_replaced_weights(mode, bits, error, cli, tmp_path):
    rows, path = normal(1024, 512), tmp_path / "model.so"
    onnx.save(one_layer(rows), tmp_path / "model.onnx")
    cli("compile", tmp_path / "model.onnx", "--quantize", mode, "-o", path)
    compiled = tensmith.load(path)
    assert compiled.report["quantization"]["mode"] == mode
    assert compiled.report["weight_bytes"] * 8 < bits * rows.size
    assert path.stat().st_size < rows.nbytes / 2
    x = activations(9, 512)
    assert error_of(compiled(x)[0], x @ rows.T) < error

    other = np.tile(normal(16, 512) * 3, (64, 1))
    assert_product(compiled.with_parameters({"w": other})(x)[0], mode, x, other)

    # What is not finite spoils its own row or column of the result, and no other.
    other[5, 7], other[6, 300], other[7, 511] = np.nan, np.inf, -np.inf
    x[1, 3], x[2, 100], x[3, 511] = np.nan, np.inf, -np.inf
    broken = compiled.with_parameters({"w": other})
    for count in 1, 4, 9:
        spoiled = ~np.isfinite(x[:count]).all(1, keepdims=True) | ~np.isfinite(other).all(1)
        np.testing.assert_array_equal(~np.isfinite(broken(x[:count])[0]), spoiled)


@pytest.mark.parametrize("target", [None, pytest.param("cuda:sm_80", marks=slow)])
def test_convolutions(target, request, tmp_path):
    if target:
        request.getfixturevalue("gpu")
    weights = {"w": normal(21, 18, 3, 3), "g": normal(20, 9, 3, 3), "d": normal(18, 1, 3, 3)}
    model = named(
        "float[n, 18, h, 5] x",
        """
        dense = Conv <pads = [1, 1, 1, 1]> (x, w)
        grouped = Conv <pads = [1, 1, 1, 1], group = 2> (x, g)
        depthwise = Conv <pads = [1, 1, 1, 1], group = 18> (x, d)
        """,
        **weights,
    )
    compiled = tensmith.compile(model, quantize="int8", target=target, dump=tmp_path)
    assert recorded(compiled, "reason")["depthwise"] == "it is depthwise"
    for count, height in (3, 4), (1, 1), (0, 2):
        x = activations(count, 18, height, 5, axis=(1, 2, 3))
        x[1:2], x[2:] = 0, x[2:] * -64
        dense, grouped, depthwise = compiled(x)
        rounded = dynamic(x, (1, 2, 3))
        assert_sums(dense, convolved(rounded, by_channel(weights["w"], (1, 2, 3))), 1e-6)
        assert_sums(grouped, convolved(rounded, by_channel(weights["g"], (1, 2, 3)), 2), 1e-6)
        assert_sums(depthwise, convolved(x, weights["d"], 18), 1e-6)
    if not target:
        assert products_in(tmp_path) == {"i32": 2, "f32": 1}


@pytest.mark.parametrize("mode", [pytest.param("int8-weights", marks=slow), "int4-weights"])
def test_a_tied_table_is_stored_once(mode):
    table = normal(1000, 128)
    model = named("int64[n] i", "x = Gather (w, i) y = Gemm <transB = 1> (x, w)", w=table)
    compiled = tensmith.compile(model, quantize=mode)
    rounded, indices = MODES[mode][1](table), np.int64([3, 999, 0, -1, 3])
    assert_sums(compiled(indices)[0], rounded[indices] @ rounded.T)
    assert compiled.report["weight_bytes"] * 8 < 1.3 * int(mode[3]) * table.size
    with pytest.raises(tensmith.Error, match="1000"):
        compiled(np.int64([1000]))


@pytest.mark.parametrize("mode", ["int8", pytest.param("int4-weights", marks=slow)])
def test_layers_in_loops_and_branches(mode):
    rows = normal(32, 32)
    model = named(
        "float[n, 32] x, float[3, 5, 32] steps, bool flag",
        """
        chosen = If (flag) <
            then_branch = a () => (p) { p = Gemm <transB = 1> (x, w) },
            else_branch = b () => (q) { q = Neg (x) }>
        scanned = Scan <
            num_scan_inputs = 1, body = c (step) => (r) { r = Gemm <transB = 1> (step, w) }> (steps)
        """,
        w=rows,
    )
    compiled = tensmith.compile(model, quantize=mode)
    x, steps = activations(6, 32), activations(3, 5, 32)
    chosen, scanned = compiled(x, steps, np.array(True))
    assert_product(chosen, mode, x, rows)
    assert_product(scanned, mode, steps, rows)
    np.testing.assert_array_equal(compiled(x, steps, np.array(False))[0], -x)


@pytest.mark.parametrize(
    "mode", ["int8", *(pytest.param(mode, marks=slow) for mode in list(MODES)[1:])]
)
def test_a_half_precision_model(mode):
    rows = np.float16(normal(COLUMNS, DEPTH) / 9)
    model = named(f"float16[n, {DEPTH}] x", "y = Gemm <transB = 1> (x, w)", w=rows)
    compiled = tensmith.compile(model, quantize=mode)
    for count in 1, 9:
        x = np.float16(normal(count, DEPTH))
        (y,) = compiled(x)
        assert y.dtype == np.float16
        assert_sums(y, expected(mode, x, np.float32(rows)), 2**-11)


@slow
@pytest.mark.parametrize("mode", MODES)
def test_a_lower_precision_leaves_quantized_layers_alone(mode):
    rows, x = uneven_weight(), activations(9, DEPTH)
    compiled = tensmith.compile(one_layer(rows), quantize=mode, precision="bf16")
    assert_product(compiled(x)[0], mode, x, rows)


def test_layers_that_gain_nothing_stay_in_float():
    model = named(
        "float[n, 32] x, float[n, 8] thin, double[n, 32] exact, float[1, 8, 4, 4] grid, int64[n] i",
        """
        y = MatMul (x, w)
        shallow = MatMul (thin, s)
        small = MatMul (x, t)
        wide = MatMul (exact, d)
        filtered = Conv (grid, f)
        angles = Gather (a, i)
        """,
        w=normal(32, 32),
        s=normal(8, 64),
        t=normal(32, 4),
        d=np.float64(normal(32, 16)),
        f=normal(8, 8, 3, 3),
        a=normal(512, 64),
    )
    compiled = tensmith.compile(model, quantize="int4-weights")
    assert recorded(compiled, "reason") == {
        "y": None,
        "shallow": "it is shallow",
        "small": "it is small",
        "wide": "it is float64",
        "filtered": "it is a convolution",
        "angles": "its rows are short, like rotary angles",
    }
    x = normal(2, 32)
    inputs = {"x": x, "thin": normal(2, 8), "exact": np.float64(x), "grid": normal(1, 8, 4, 4)}
    inputs["i"] = np.int64([511, 2])
    wanted = reference_session(model.SerializeToString()).run(None, inputs)
    for got, want in zip(compiled(**inputs)[1:], wanted[1:], strict=True):
        assert_sums(got, want, 1e-6)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Sequential(nn.Linear(32, 16, bias=False)) for _ in range(11))

    def forward(self, x):
        return [head(x) for head in self.heads]


def test_named_layers_are_left_out():
    torch.manual_seed(0)
    module, x = Heads(), activations(5, 32)
    program = torch.export.export(module, (torch.from_numpy(x),))
    # A module around a layer, a layer, a weight, and a pattern. "heads.1" is not "heads.10".
    names = ["heads.1", "heads.2.0", "heads.3.0.weight", "*.[45].?"]
    compiled = tensmith.compile(program, quantize="int8", keep_float=names)
    schemes = recorded(compiled)
    for index, (head, got) in enumerate(zip(module.heads, compiled(x), strict=True)):
        rows, is_kept = head[0].weight.detach().numpy(), 1 <= index <= 5
        assert schemes[f"heads.{index}.0"] == ("float" if is_kept else "int8-dynamic")
        assert_sums(got, x @ rows.T if is_kept else expected("int8", x, rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int5bit"}, "unknown quantization 'int5bit'; the choices are int8, int8-"),
        ({"quantize": True}, "quantize must be 'int8', 'int8-weights' or 'int4-weights', not True"),
        ({"quantize": None, "keep_float": "y"}, "--keep-float needs --quantize"),
        ({"keep_float": ["head"]}, "cannot keep 'head' in float: .* the layers are /y"),
        ({"keep_float": [""]}, "cannot keep '' in float"),
        ({"keep_float": [1]}, "keep_float must be a list of names"),
        ({"keep_float": "*"}, r"every layer stays in float: /y \(--keep-float names it\)"),
        ({"vjp": "x"}, "--quantize cannot go with --vjp"),
        ({"train": "sgd"}, "--quantize cannot go with --train"),
    ],
)
def test_bad_options(options, message):
    model = one_layer(normal(16, 16))
    model.graph.node[0].name = "/y"
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(model, **{"quantize": "int8"} | options)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = MatMul (x, x)", "there is nothing to quantize: the model has no matrix product"),
        ("v = DequantizeLinear (w, s) y = MatMul (x, v)", "the model is quantized already"),
    ],
)
def test_models_with_nothing_to_quantize(body, message, cli, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(named("float[32, 32] x", body, w=codes(np.int8, 32, 32), s=np.float32(2)), path)
    done = cli("compile", path, "--quantize", "int8", "-o", tmp_path / "model.so", status=1)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == [path]


@slow
@pytest.mark.parametrize(
    ("mode", "error"), [("int8", 0.02), ("int8-weights", 0.01), ("int4-weights", 0.12)]
)
def test_a_recurrent_and_an_attending_layer(mode, error):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(64, 64, batch_first=True)
            self.encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)

        def forward(self, x):
            return self.lstm(x)[0], self.encoder(x)

    torch.manual_seed(0)
    module, x = Network().eval(), torch.randn(2, 9, 64)
    compiled = tensmith.compile(torch.export.export(module, (x,)), quantize=mode)
    assert "float" not in recorded(compiled).values()
    for got, want in zip(compiled(x.numpy()), module(x), strict=True):
        assert 1e-4 < error_of(got, want.detach().numpy()) < error
