"""`tensmith verify`: its figures, the layers that it names, and the inputs that it makes up."""

import json
import shlex

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import tensmith
from onnx_models import build, normal, reference_session

WIDTH = 64
X = normal(24, WIDTH)
GIVEN = ["--input", "x=x.npy"]


@pytest.fixture(autouse=True)
def in_a_folder_with_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.fixture
def make(cli):
    """Saves a model, with nodes named after their results, and compiles it to m.so."""

    def run(model, *flags):
        save(model, "m.onnx")
        cli("compile", "m.onnx", "-o", "m.so", *flags)

    return run


@pytest.fixture
def verify(cli):
    def run(*flags, model="m.onnx", status=0):
        return json.loads(
            cli("verify", "m.so", "--model", model, "--json", *flags, status=status).stdout
        )

    return run


def save(model, path):
    def name_nodes(graph):
        for node in graph.node:
            node.name = node.name or node.output[0]
            for attribute in node.attribute:
                name_nodes(attribute.g)

    name_nodes(model.graph)
    onnx.save(model, path)


def by_name(rows):
    return {row["name"]: row for row in rows}


def error(got, wanted):
    got, wanted = np.float64(got), np.float64(wanted)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def rounded(x, dtype=ml_dtypes.bfloat16):
    return np.float64(x.astype(dtype))


def weights(count):
    return list(normal(count, WIDTH, WIDTH) / np.float32(WIDTH**0.5))


def chain(matrices):
    """Residual layers h0, h1..., from x to y."""
    steps = [
        f"h{i} = MatMul(x{i}, w{i}) t{i} = Tanh(h{i}) x{i + 1} = Add(x{i}, t{i})"
        for i in range(len(matrices))
    ]
    body = f"x0 = Identity(x) {' '.join(steps)} y = Identity(x{len(matrices)})"
    return build(f"float[n, {WIDTH}] x", body, **{f"w{i}": w for i, w in enumerate(matrices)})


def run_chain(matrices):
    """The input of each layer, and then the output."""
    values = [np.float64(X)]
    for matrix in matrices:
        values.append(values[-1] + np.tanh(values[-1] @ matrix))
    return values


def test_the_figures_of_outputs_are_numpys(make, verify):
    def model(w, limit):
        body = """y = MatMul(x, w) best = ArgMax <axis = 1> (y) root = Sqrt(y) z = Identity(y)
                  half = Cast <to = 10> (y) over = Greater(x, limit) rows = NonZero(over)
                  nan = Log(minus) nothing = Mul(x, nan)"""
        return build(
            f"float[n, {WIDTH}] x", body, w=w, limit=np.float32(limit), minus=np.float32(-1)
        )

    w, noise = weights(2)
    make(model(w + noise / 4, 0))
    save(model(w, 1), "other.onnx")
    report = verify(*GIVEN, "--tolerance", "1e9", model="other.onnx", status=1)
    outputs = by_name(report["outputs"])
    got, wanted = X @ np.float64(w + noise / 4), X @ np.float64(w)

    same_best = got.argmax(1) == wanted.argmax(1)
    assert 0 < same_best.mean() < 1
    cosine = np.vdot(got, wanted) / np.linalg.norm(got) / np.linalg.norm(wanted)
    figures = {
        "error": error(got, wanted),
        "max_abs_error": abs(got - wanted).max(),
        "cosine": cosine,
        "snr_db": -20 * np.log10(error(got, wanted)),
        "same_arg_max": same_best.mean(),
        "mismatches": 0,
    }
    assert {key: outputs["z"][key] for key in figures} == pytest.approx(figures, rel=1e-5)
    assert outputs["half"]["error"] == pytest.approx(figures["error"], rel=1e-3)
    assert outputs["best"]["mismatches"] == np.sum(~same_best)
    assert outputs["best"]["error"] == pytest.approx(1 - same_best.mean())
    assert outputs["best"]["max_abs_error"] == abs(got.argmax(1) - wanted.argmax(1)).max()
    assert outputs["root"]["mismatches"] == np.sum((got < 0) != (wanted < 0))
    assert [outputs[name]["error"] for name in ("root", "rows", "nothing")] == [None] * 3
    assert not outputs["rows"]["same_shape"]
    assert f"{X.size} of {X.size} elements are NaN" in " ".join(report["warnings"])


def test_a_float_library_agrees_with_its_model_and_with_no_other(cli, make, verify):
    make(chain(weights(2)), "--dim", "n=1..8")
    report = verify("--tolerance", "1e-6")
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": [2, WIDTH], "given": False}]
    assert (report["layers"], report["advice"], report["warnings"]) == ([], None, [])

    def against(model, *flags, status=1):
        save(model, "other.onnx")
        return cli("verify", "m.so", "--model", "other.onnx", *flags, status=status)

    done = against(chain(weights(2)[::-1]), "--tolerance", "0.01")
    assert "compiled from other weights" in done.stderr
    assert "error: output 'y' has an error of" in done.stderr
    first, again, other = (
        verify("--seed", seed, model="other.onnx")["outputs"] for seed in (1, 1, 2)
    )
    assert first == again != other
    renamed = against(build(f"float[n, {WIDTH}] x", "z = Neg(x)"), status=0)
    assert "names its outputs differently" in renamed.stderr
    for inputs, body, message in [
        (
            "float[n, 3] x",
            "y = Neg(x)",
            "input 0 is x: f32[n, 64] in the library, and x: f32[n, 3]",
        ),
        ("float[n, 64] x", "y = Neg(x) z = Abs(x)", "the library's outputs are y: f32[n, 64], and"),
        ("float[m, 64] x", "y = Neg(x)", "with the options that the library was compiled with"),
    ]:
        assert message in against(build(inputs, body)).stderr


def test_a_library_whose_report_has_no_options_still_serves(cli, make, verify, tmp_path):
    matrices, library = weights(1), tmp_path / "m.so"
    make(chain(matrices), "--shape", f"x=24x{WIDTH}")
    library.write_bytes(library.read_bytes().replace(b'"options":', b'"ignored":'))
    model = tensmith.load(library)
    assert "options" not in model.report and list(model.entries) == ["main"]
    cli("run", library, *GIVEN, "-o", ".")
    for y in *model(X), np.load("y.npy"):
        assert error(y, run_chain(matrices)[-1]) < 1e-6
    assert f"f32[24, {WIDTH}]" in cli("inspect", library).stdout
    assert json.loads(cli("bench", library, "--runs", 2, "--json").stdout)["runs"] == 2
    assert verify("--tolerance", "1e-6")["warnings"] == []


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", ml_dtypes.bfloat16), ("fp16", np.float16)]
)
def test_the_losses_of_rounded_layers_are_numpys(make, verify, precision, dtype):
    matrices = weights(3)
    make(chain(matrices), "--precision", precision, "--target", "x86-64-v2")
    report = verify(*GIVEN)
    *inputs, wanted = run_chain(matrices)
    for i, (x, w) in enumerate(zip(inputs, matrices, strict=True)):
        layer = by_name(report["layers"])[f"h{i}"]
        alone = run_chain([*matrices[:i], rounded(w, dtype), *matrices[i + 1 :]])[-1]
        assert layer["form"] == precision
        assert layer["loss"] == pytest.approx(error(x @ rounded(w, dtype), x @ w), rel=1e-3)
        assert layer["effect"] == pytest.approx(error(alone, wanted), rel=1e-3)
    effects = [layer["effect"] for layer in report["layers"]]
    assert effects == sorted(effects, reverse=True)
    assert report["layers_error"] == pytest.approx(report["outputs"][0]["error"], rel=1e-3)
    assert (report["advice"], report["warnings"]) == (None, [])


def with_a_bad_layer(count, bad):
    """The first input channel is 0 throughout, so its huge weights only waste the codes' range."""
    matrices = weights(count)
    for matrix in matrices:
        matrix /= 4
        matrix[:, 0] = 0
    matrices[bad][0, 1:] = 4
    x = X.copy()
    x[:, 0] = 0
    np.save("x.npy", x)
    return chain(matrices), x


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        ("int8-dynamic", ["int8"]),
        ("int8-static", ["int8", "--calibrate", "x.npy"]),
        ("int8-weights", ["int8-weights"]),
        ("int4-weights", ["int4-weights"]),
    ],
)
def test_a_bad_layer_comes_first_and_the_advice_helps(cli, make, verify, form, flags):
    model, x = with_a_bad_layer(3, bad=1)
    model.graph.node[4].name = "it's, bad"
    make(model, "--quantize", *flags)
    (wanted,) = reference_session("m.onnx").run(None, {"x": x})
    report = verify(*GIVEN)
    before = error(tensmith.load("m.so")(x)[0], wanted)
    assert report["outputs"][0]["error"] == pytest.approx(before, rel=1e-3)
    assert report["layers_error"] == pytest.approx(before, rel=0.02)
    assert [layer["form"] for layer in report["layers"]] == [form] * 3
    assert report["layers"][0]["name"] == "it's, bad"
    assert report["warnings"] == []

    text = cli("verify", "m.so", "--model", "m.onnx", *GIVEN).stdout
    advice = shlex.split(text.splitlines()[-1])
    assert advice == ["--keep-float", report["advice"]["keep_float"]]
    cli("compile", "m.onnx", "-o", "better.so", "--quantize", *flags, *advice)
    after = error(tensmith.load("better.so")(x)[0], wanted)
    assert after < before / 2
    assert report["advice"]["error"] == pytest.approx(after, rel=0.02)


def test_the_advice_leaves_a_layer_quantized_and_counts_all_that_it_names(cli, make, verify):
    matrices = weights(3)
    matrices[1] /= 4
    matrices[2] *= np.float32(0.9)
    model = chain(matrices)
    model.graph.node[1].name, model.graph.node[4].name = "block", "block.inner"
    make(model, "--quantize", "int8-weights")
    advice = verify(*GIVEN)["advice"]
    assert advice["keep_float"] == "block"
    make(model, "--quantize", "int8-weights", "--keep-float", advice["keep_float"])
    after = error(tensmith.load("m.so")(X)[0], run_chain(matrices)[-1])
    assert advice["error"] == pytest.approx(after, rel=1e-3)


def test_a_small_loss_with_a_great_effect_is_found_among_many_layers(make, verify):
    """One column of a layer is huge, which makes its own loss the least; tanh then hides it."""
    matrices = [matrix / 64 for matrix in weights(48)]
    matrices[20] *= 64
    matrices[20][:, 0] = 4096
    make(chain(matrices), "--precision", "bf16")
    layers = verify(*GIVEN, "--top", "1")["layers"]
    assert layers[0]["name"] == "h20"
    assert layers[0]["loss"] == min(layer["loss"] for layer in layers)
    assert sum(layer["effect"] is not None for layer in layers) < len(layers) == 48


def test_other_weights_are_told_from_quantization(make, verify):
    make(chain(weights(2)), "--quantize", "int4-weights")
    save(chain([matrix * np.float32(1.02) for matrix in weights(2)]), "other.onnx")
    (warning,) = verify(model="other.onnx")["warnings"]
    assert "compiled from other weights" in warning
    save(chain(weights(3)), "other.onnx")
    assert verify(model="other.onnx")["warnings"][0].endswith("not measured: h2")


def test_layers_in_loops_and_branches(make, verify):
    w, v, u = weights(3)
    body = f"""
        y = Loop(turns, , x) <body = step (int64 i, bool go, float[n, {WIDTH}] h) => (on, next) {{
          on = Identity(go)
          first = Less(i, one)
          sum = If(first) <then_branch = a () => (early) {{ early = MatMul(h, w) }},
                           else_branch = b () => (late) {{ late = MatMul(h, v) }}>
          next = Tanh(sum)
        }}>
        total = ReduceSum <keepdims = 0> (x)
        never = Greater(total, huge)
        z = If(never) <then_branch = c () => (idle) {{ idle = MatMul(x, u) }},
                       else_branch = d () => (same) {{ same = Neg(x) }}>"""
    numbers = {"turns": np.int64(3), "one": np.int64(1), "huge": np.float32(1e9)}
    model = build(f"float[n, {WIDTH}] x", body, outputs=["y", "z"], w=w, v=v, u=u, **numbers)
    make(model, "--precision", "bf16", "--target", "x86-64-v2")
    layers = by_name(verify(*GIVEN)["layers"])
    second = np.tanh(X @ np.float64(w))
    later = np.concatenate([second, np.tanh(second @ v)])
    assert layers["early"]["loss"] == pytest.approx(error(X @ rounded(w), X @ w), rel=1e-3)
    assert layers["late"]["loss"] == pytest.approx(error(later @ rounded(v), later @ v), rel=1e-3)
    assert (layers["idle"]["measured"], layers["idle"]["effect"]) == (False, 0)


def test_state_is_compared_over_several_calls(make, verify):
    w, v = weights(2)
    inputs = f"float[24, {WIDTH}] x, float[24, {WIDTH}] h"
    body = "a = MatMul(x, w) b = MatMul(h, v) s = Add(a, b) next = Tanh(s) y = Abs(s)"
    flags = ["--state", "h=next", "--precision", "bf16", "--target", "x86-64-v2"]
    make(build(inputs, body, w=w, v=v), *flags)
    assert not by_name(verify(*GIVEN)["layers"])["b"]["measured"]  # it met only zeros

    def second_state(w, v):
        return np.tanh(X @ w + np.tanh(X @ w) @ v)

    report = verify(*GIVEN, "--calls", 2)
    state = by_name(report["outputs"])["h"]
    wanted = error(second_state(rounded(w), rounded(v)), second_state(np.float64(w), v))
    assert (state["role"], state["error"]) == ("state", pytest.approx(wanted, rel=1e-3))
    assert by_name(report["layers"])["b"]["measured"]


def test_entry_points_with_half_of_a_pair_of_state(cli, make, verify):
    w, v = weights(2)
    save(build(f"float[24, {WIDTH}] h", "y = MatMul(h, v)", v=v), "read.onnx")
    writer = build(f"float[24, {WIDTH}] x", "next = MatMul(x, w)", w=w)
    flags = ["--entry", "read=read.onnx", "--state", "h=next", "--quantize", "int8-weights"]
    make(writer, *flags)
    report = verify(*GIVEN)
    (state,), (layer,) = report["outputs"], report["layers"]
    assert (state["name"], layer["name"], report["warnings"]) == ("h", "next", [])
    assert 0 < state["error"] == pytest.approx(layer["loss"], rel=1e-3)
    report = verify("--entry", "read", model="read.onnx")
    assert (report["inputs"], [layer["name"] for layer in report["layers"]]) == ([], ["y"])
    assert report["warnings"] == []


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, WIDTH)
        self.stem = torch.nn.Conv1d(WIDTH, WIDTH, 3)
        self.head = torch.nn.Linear(WIDTH, WIDTH)
        self.register_buffer("total", torch.zeros(WIDTH))

    def forward(self, ids, x):
        features = self.stem(self.table(ids).mT).relu().mT
        x.add_(self.head(features).mean((0, 1)))
        self.total.add_(x.sum(0))
        return features


def test_a_pytorch_model_with_a_buffer_and_an_updated_input(cli, verify):
    torch.manual_seed(0)
    network, ids = Network().requires_grad_(False), torch.arange(40).reshape(2, 20)
    torch.export.save(torch.export.export(network, (ids, torch.tensor(X))), "m.pt2")
    cli("compile", "m.pt2", "-o", "m.so", "--quantize", "int8")
    np.save("ids.npy", ids.numpy())
    np.save("x.npy", np.asfortranarray(X))
    report = verify(*GIVEN, "ids=ids.npy", model="m.pt2")

    got, wanted = torch.tensor(X), torch.tensor(X)
    features = error(tensmith.load("m.so")(ids, got)[0].numpy(), network(ids, wanted).numpy())
    updated = error(got.numpy(), wanted.numpy())
    assert [output["role"] for output in report["outputs"]] == ["output", "input", "state"]
    errors = [output["error"] for output in report["outputs"][:2]]
    assert errors == pytest.approx([features, updated], rel=1e-2)
    assert {"stem", "head"} <= by_name(report["layers"]).keys()
    assert report["warnings"] == []


def test_random_integers_are_valid_and_varied(make, verify):
    """Each output of the library is an input, and the model's are zeros, which reveals them."""
    names = ["ids", "mask", "position_ids", "pixels"]

    def model(factor):
        shown = " ".join(
            f"{name}_f = Cast <to = 1> ({name}) {name}_out = Mul({name}_f, factor)"
            for name in names
        )
        body = f"""shifted = Add(ids, two) rows = Gather(table, shifted)
                   keep = Cast <to = 9> (mask) {shown}"""
        inputs = "int64[b, n] ids, int64[b, n] mask, int32[b, n] position_ids, uint8[b, n] pixels"
        return build(inputs, body, table=normal(12, 3), two=np.int64(2), factor=np.float32(factor))

    make(model(1))
    save(model(0), "other.onnx")
    report = verify("--dim", "n=2000", "--calls", 2, model="other.onnx")
    greatest = [by_name(report["outputs"])[f"{name}_out"]["max_abs_error"] for name in names]
    assert greatest == [9, 1, 3999, 255]
    assert not any("all 1" in warning for warning in report["warnings"])


def test_integers_are_ones_where_others_fail(cli, make, verify):
    body = "square = Mul(ids, ids) y = Gather(table, square)"
    make(build("int64[n] ids", body, table=normal(2, 3)))
    (warning,) = verify("--tolerance", 0)["warnings"]
    assert "so they are all 1" in warning
    make(build("int64[n] ids", body, table=normal(1, 3)))
    done = cli("verify", "m.so", "--model", "m.onnx", status=1)
    assert "on random inputs; choose them with --input" in done.stderr


def test_a_library_from_a_quantized_file_against_the_float_one(make, verify):
    (w,) = weights(1)
    scale = abs(w).max() / np.float32(127)
    codes = np.int8(np.rint(w / scale))
    inputs = f"float[n, {WIDTH}] x"
    body = "w = DequantizeLinear(codes, scale) y = MatMul(x, w)"
    make(build(inputs, body, codes=codes, scale=scale))
    save(build(inputs, "y = MatMul(x, w)", w=w), "other.onnx")
    report = verify(*GIVEN, model="other.onnx")
    wanted = error(X @ (codes * scale), X @ w)
    assert report["outputs"][0]["error"] == pytest.approx(wanted, rel=1e-3)
    assert "from a quantized model" in report["why_no_layers"]
    assert report["warnings"] == []


def test_an_optional_input_reaches_both(make, verify):
    def model(default):
        model = build(f"float[n, {WIDTH}] x, float[24, {WIDTH}] b", "y = Add(x, b)")
        model.graph.initializer.append(numpy_helper.from_array(default, "b"))
        return model

    make(model(X))
    save(model(2 * X), "other.onnx")
    assert verify(*GIVEN, model="other.onnx")["outputs"][0]["error"] == pytest.approx(1 / 3)
    assert verify(*GIVEN, "b=x.npy", model="other.onnx")["outputs"][0]["error"] == 0


def test_a_gpu_library_rounds_both_operands(gpu, make, verify):
    (w,) = weights(1)
    model = build(f"float[24, {WIDTH}] x, float[24, {WIDTH}] h", "y = MatMul(x, w)", w=w)
    make(model, "--target", "cuda:sm_80", "--precision", "bf16", "--state", "h=y")
    report = verify(*GIVEN)
    wanted = pytest.approx(error(rounded(X) @ rounded(w), X @ w), rel=1e-3)
    assert [report["outputs"][0]["error"], report["layers"][0]["loss"]] == [wanted, wanted]


@pytest.mark.parametrize(
    "flags", ["--tolerance -1", "--tolerance nan", "--top 0", "--calls 0", "--seed x"]
)
def test_bad_usage(cli, flags):
    done = cli("verify", "m.so", "--model", "m.onnx", *flags.split(), status=2)
    assert flags.split()[0] in done.stderr


@pytest.mark.parametrize(
    "flags", ["--precision", "--quantize", "--quantize int8 --calibrate x.npy --observer"]
)
def test_an_unknown_choice_is_refused_before_the_model_is_read(cli, flags):
    done = cli("compile", "missing.onnx", "-o", "m.so", *flags.split(), "other", status=1)
    assert "unknown" in done.stderr
    assert "'other'; the choices are" in done.stderr
