"""Libraries with several entry points, which share their weights and their state."""

import copy
import gc
import json
import pickle
import weakref
from collections import OrderedDict

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensmith
from onnx_models import build, normal
from tensmith._compile.archives import _GAP_BYTES

WIDTH = 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("total", torch.randn(WIDTH))
        self.register_buffer("count", torch.tensor(1))

    def fill(self, rows):
        result = self.layer(rows)
        self.total += result.sum(0)
        self.count += rows.shape[0]
        return (result,)

    def step(self, row, seen):
        self.total += self.layer(row)[0]
        seen += 1
        return self.total * 2, self.total.sum()

    def mean(self):
        return (self.total / self.count,)


class Method(nn.Module):
    def __init__(self, module, name, attribute="module"):
        super().__init__()
        self.name, self.attribute = name, attribute
        setattr(self, attribute, module)

    def forward(self, *inputs):
        return getattr(getattr(self, self.attribute), self.name)(*inputs)


def export(module, name, *inputs, attribute="module", **options):
    with torch.no_grad():
        return torch.export.export(Method(module, name, attribute), inputs, **options)


@pytest.fixture(scope="module")
def programs():
    memory = Memory()
    any_rows = (({0: torch.export.Dim("rows")},),)
    return {
        "fill": export(memory, "fill", torch.ones(3, WIDTH), dynamic_shapes=any_rows),
        "step": export(memory, "step", torch.ones(1, WIDTH), torch.zeros(())),
        "mean": export(memory, "mean"),
    }


@pytest.fixture(scope="module")
def compiled(programs):
    return tensmith.compile(programs)


@pytest.fixture
def model(compiled):
    return copy.deepcopy(compiled)


@torch.no_grad()
def check_calls(model, eager):
    rows, row = torch.randn(5, WIDTH), torch.randn(1, WIDTH)
    seen = torch.zeros(())
    for name, inputs in ("mean", ()), ("fill", (rows,)), ("step", (row, seen)), ("mean", ()):
        expected = getattr(eager, name)(*copy.deepcopy(inputs))
        torch.testing.assert_close(model.entries[name](*inputs), expected, rtol=1e-4, atol=1e-4)
    assert seen == 1


def test_entries_share_state_even_where_they_only_read_it(model):
    eager = Memory()
    check_calls(model, eager)
    check_calls(model, eager)
    assert [info.name for info in model.state] == ["module.total", "module.count"]
    mutated = [[state["mutated"] for state in entry["state"]] for entry in model.report["entries"]]
    assert mutated == [[True, True], [True], [False, False]]


def test_each_entry_describes_and_checks_its_own_tensors(model):
    assert list(model.entries) == ["fill", "step", "mean"]
    assert (model.name, model.inputs) == ("fill", model.entries["fill"].inputs)
    step = model.entries["step"]
    assert isinstance(step, tensmith.Entry)
    assert [(info.shape, info.mutated) for info in step.inputs] == [((1, WIDTH), False), ((), True)]
    assert [info.shape for info in step.outputs] == [(WIDTH,), ()]
    assert "mean() -> (output_0: float32[256])" in repr(model)
    assert model(normal(2, WIDTH))[0].shape == (2, WIDTH)
    row, seen = (info.name for info in step.inputs)
    assert step(**{seen: np.zeros((), np.float32), row: normal(1, WIDTH)})[1].shape == ()
    with pytest.raises(tensmith.Error, match=f"missing input '{seen}'"):
        step(normal(1, WIDTH))
    with pytest.raises(tensmith.Error, match=f"input '{row}' has the wrong size"):
        step(normal(2, WIDTH), np.zeros((), np.float32))


def test_weights_are_stored_once(model, programs, tmp_path):
    model.save(tmp_path / "all.so")
    tensmith.compile(programs["fill"]).save(tmp_path / "one.so")
    added = (tmp_path / "all.so").stat().st_size - (tmp_path / "one.so").stat().st_size
    assert added < WEIGHT_BYTES / 4
    assert [info.name for info in model.parameters].count("module.layer.weight") == 1
    assert sum(kernel["preparations"] for kernel in model.report["kernels"]) == 1


@pytest.mark.parametrize("options", [{"quantize": "int8-weights"}, {"precision": "bf16"}])
def test_narrow_weights_are_stored_once(programs, options):
    model = tensmith.compile(programs, **options)
    bytes_per_weight = 1 if "quantize" in options else 2
    assert model.report["weight_bytes"] < 1.3 * bytes_per_weight * WIDTH * WIDTH
    assert ("quantization" in model.report) == ("quantize" in options)
    row = torch.randn(1, WIDTH)
    with torch.no_grad():
        expected = Memory().step(row, torch.zeros(()))[0]
    actual = model.entries["step"](row, torch.zeros(()))[0]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.05)


def test_programs_reach_the_compiler_with_one_copy_of_what_they_share(monkeypatch):
    torch.manual_seed(0)
    a, b, c = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
    modules = {
        "one": nn.Sequential(OrderedDict(a=a)),
        "two": nn.Sequential(OrderedDict(b=b, a=a, tied=a)),
        "three": nn.Sequential(OrderedDict(c=c, renamed=b, a=a)),
    }
    sizes, compile_entries = [], tensmith._native.compile_entries

    def record(models, options):
        sizes.extend({id(contents): len(contents) for contents, _ in models.values()}.values())
        return compile_entries(models, options)

    monkeypatch.setattr(tensmith._native, "compile_entries", record)
    x = torch.randn(1, WIDTH)
    model = tensmith.compile({name: torch.export.export(m, (x,)) for name, m in modules.items()})
    assert 3 * WEIGHT_BYTES < sum(sizes) < 3.5 * WEIGHT_BYTES + 2 * _GAP_BYTES
    assert len(model.parameters) == 6
    for name, module in modules.items():
        torch.testing.assert_close(model.entries[name](x)[0], module(x).detach())


def test_a_replaced_parameter_reaches_every_entry(model, tmp_path):
    eager = Memory()
    nn.init.normal_(eager.layer.weight, std=0.1)
    derived = model.with_parameters({"module.layer.weight": eager.layer.weight.detach()})
    derived.save(tmp_path / "derived.so")
    check_calls(derived, copy.deepcopy(eager))
    check_calls(tensmith.load(tmp_path / "derived.so"), eager)
    check_calls(model, Memory())


def test_state_is_saved_copied_and_reset_for_all_entries(model, tmp_path):
    eager = Memory()
    check_calls(model, eager)
    model.save_state(tmp_path / "state.safetensors")
    for duplicate in copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair)):
        other, mean = duplicate((model, model.entries["mean"]))
        check_calls(other, copy.deepcopy(eager))
        assert torch.equal(mean()[0], other.entries["mean"]()[0])
    model.reset_state()
    check_calls(model, Memory())
    model.load_state(tmp_path / "state.safetensors")
    check_calls(model, eager)


def test_a_pickle_of_an_earlier_version_loads(model, tmp_path):
    eager = Memory()
    check_calls(model, eager)
    model.save(tmp_path / "model.so")
    state = [array.tobytes() for array in model.read_state().values()]
    check_calls(tensmith._model._unpickle((tmp_path / "model.so").read_bytes(), state, 0), eager)


def test_an_entry_outlives_its_model_which_needs_no_collector(compiled):
    model = copy.deepcopy(compiled)
    mean, watcher = model.entries["mean"], weakref.ref(model)
    gc.disable()
    try:
        del model
        assert watcher() is None
    finally:
        gc.enable()
    torch.testing.assert_close(mean(), Memory().mean())


def test_entries_on_a_gpu(gpu, programs):
    with gpu.faultless():
        model = tensmith.compile(programs, target="cuda:sm_80")
        check_calls(model, Memory())
    assert model.report["weight_bytes"] < 1.1 * WEIGHT_BYTES


def test_a_plain_tensor_that_another_entry_updates_is_not_folded():
    class Counter(nn.Module):
        def __init__(self, is_buffer):
            super().__init__()
            if is_buffer:
                self.register_buffer("x", torch.tensor([2.0]))
            else:
                self.x = torch.tensor([2.0])

        def forward(self, x):
            if "x" in self._buffers:
                self.x += x
            return self.x * 10

    # The input has the state's name, too.
    one = torch.ones(1)
    sources = {
        "add": torch.export.export(Counter(True), (one,)),
        "read": torch.export.export(Counter(False), (one,)),
    }
    model = tensmith.compile(sources)
    assert [model.entries[name](one)[0].item() for name in ("read", "add", "read")] == [20, 30, 30]


def test_differing_tensors_of_one_name_are_refused(programs):
    other = Memory()
    other.layer.bias.data += 1
    step = export(other, "step", torch.ones(1, WIDTH), torch.zeros(()))
    message = r"parameter 'module.layer.bias' has other values than in 'fill'.*\n.*point 'step'"
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile({"fill": programs["fill"], "step": step})
    other.total = torch.zeros(3)
    with pytest.raises(tensmith.Error, match=r"'module.total' is f32\[3\], but f32\[256\] in 'a'"):
        tensmith.compile({"a": programs["fill"], "b": export(other, "mean")})


def test_one_buffer_under_two_names_is_refused():
    memory = Memory()
    fill = export(memory, "fill", torch.ones(1, WIDTH))
    with pytest.raises(tensmith.Error, match=r"'module.total' of .* 'fill' and 'other.total' of"):
        tensmith.compile({"fill": fill, "mean": export(memory, "mean", attribute="other")})


def test_equal_tensors_that_one_model_keeps_apart_stay_apart():
    class Twins(nn.Module):
        def __init__(self):
            super().__init__()
            self.online = nn.Linear(4, 4, bias=False)
            self.target = copy.deepcopy(self.online)

        def act(self, x):
            return self.online(x)

        def judge(self, x):
            return self.target(x)

    twins, x = Twins(), torch.ones(1, 4)
    model = tensmith.compile({name: export(twins, name, x) for name in ("act", "judge")})
    model = model.with_parameters({"module.online.weight": torch.zeros(4, 4)})
    assert not model(x)[0].any()
    torch.testing.assert_close(model.entries["judge"](x)[0], twins.target(x).detach())


def layers(*names_and_weights):
    """An ONNX model that multiplies by the weights in turn."""
    count = len(names_and_weights)
    body = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(count))
    weights = {f"w{i}": weight for i, (_, weight) in enumerate(names_and_weights)}
    model = build(f"float[n, {WIDTH}] x0", f"{body} y = Relu(x{count})", **weights)
    for i, (name, _) in enumerate(names_and_weights):
        model.graph.initializer[i].name = model.graph.node[i].input[1] = name
    return model


A, B, C = normal(3, WIDTH, WIDTH) / 16


def test_onnx_tensors_are_matched_by_contents_where_names_mean_nothing():
    sources = {
        "first": layers(("onnx::MatMul_1", A), ("onnx::MatMul_2", B)),
        "second": layers(("onnx::MatMul_1", B), ("onnx::MatMul_2", C), ("head.weight", A)),
    }
    model = tensmith.compile(sources)
    assert model.report["weight_bytes"] < 3.1 * WEIGHT_BYTES
    assert model.report["entries"][1]["renamed_parameters"] == {
        "onnx::MatMul_1": "onnx::MatMul_2",
        "onnx::MatMul_2": "second:onnx::MatMul_2",
        "head.weight": "onnx::MatMul_1",
    }
    x = normal(2, WIDTH)
    replaced = model.with_parameters({"onnx::MatMul_1": C})
    for entry, weights in (
        (model, A @ B),
        (model.entries["second"], B @ C @ A),
        (replaced.entries["second"], B @ C @ C),
    ):
        np.testing.assert_allclose(entry(x)[0], np.maximum(x @ weights, 0), atol=1e-4)
    with pytest.raises(tensmith.Error, match=r"'head.weight' of .* equalled 'onnx::MatMul_1'"):
        model.with_parameters({"head.weight": C})


def test_sizes_belong_to_their_entry_and_equal_kernels_are_compiled_once():
    def pair(first, second):
        body = "s = Add(a, c) t = Transpose<perm=[1, 0]>(s)"
        return build(f"float[{first}, {second}] a, float[{second}] c", body)

    sources = {"one": pair("n", "m"), "swapped": pair("m", "n"), "other": pair("p", "q")}
    model = tensmith.compile(sources)
    assert len(model.report["kernels"]) == len(tensmith.compile(sources["one"]).report["kernels"])
    a, c = normal(3, 5), normal(5)
    for entry in model.entries.values():
        np.testing.assert_array_equal(entry(a, c)[0], (a + c).T)

    chosen = tensmith.compile(sources, dim={"n": 3, "one:m": 5}, shape={"other:c": (7,)})
    shapes = [entry.inputs[0].shape for entry in chosen.entries.values()]
    assert shapes == [(3, 5), ("m", 3), ("p", 7)]


@pytest.fixture(scope="module")
def recurrent():
    """`start` only gives the state, `step` takes and gives it, and `read` only takes it."""
    return {
        "start": build("float[2] x", "new_h = Neg(x)"),
        "step": build("float[2] x, float[n] h", "new_h = Add(x, h) y = Mul(x, h)"),
        "read": build("float[n] h", "y = Add(h, h)"),
    }


def test_declared_state_needs_only_one_side_in_an_entry(recurrent):
    model = tensmith.compile(recurrent, state={"*h": "*new_h"}, dim={"n": 2})
    start, step, read = model.entries.values()
    x = np.array([1, 2], np.float32)
    assert start(x) == ()
    assert step(3 * x)[0].tolist() == [-3, -12]
    assert read()[0].tolist() == [4, 8]


def test_outputs_of_programs_become_state_only_where_they_are_meant():
    class Cell(nn.Module):
        def step(self, h):
            return h + 1, h * 2

        def start(self, x):
            return (-x,)

    x = torch.ones(2)
    cells = {"step": Cell(), "start": Cell(), "unrelated": Cell()}
    for name, cell in cells.items():
        cell.forward = cell.step if name == "step" else cell.start
    programs = {name: torch.export.export(cell, (x,)) for name, cell in cells.items()}
    model = tensmith.compile(programs, state={"h": "output_0", "start:h": "output_0"})
    assert model.entries["start"](3 * x) == ()
    assert model.entries["unrelated"](x)[0].tolist() == [-1, -1]
    assert [model()[0][0].item() for _ in range(2)] == [-6, -4]


def test_optional_inputs_are_constants_among_several_entries():
    source = build("float[2] x, float[2] scale", "y = Mul(x, scale)", scale=normal(2))
    x = normal(1, 2)[0]
    alone = tensmith.compile({"only": source})
    assert list(alone.entries) == ["only"]
    np.testing.assert_array_equal(alone.entries["only"](x, scale=x)[0], x * x)
    model = tensmith.compile({"first": source, "second": source})
    for entry in model.entries.values():
        np.testing.assert_array_equal(entry(x)[0], x * normal(2))
        with pytest.raises(tensmith.Error, match="several entry points has no optional inputs"):
            entry(x, scale=x)


def test_the_forms_for_optional_inputs_share_declared_state():
    inputs = "float[2] h, float[2] step"
    source = build(inputs, "new_h = Add(h, step) y = Neg(h)", step=np.ones(2, np.float32))
    model = tensmith.compile(source, state={"h": "new_h"})
    assert model.report["options"]["state"] == ["h=new_h"]
    model()
    model(step=np.array([10, 20], np.float32))
    assert model()[0].tolist() == [-11, -21]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": {"k": 1}}, r"no entry point has a size named 'k'\n  start takes \(x: f32\[2\]\)"),
        ({"shape": {"z": (1,)}}, "no entry point has an input named 'z'"),
        ({"dim": {"start:n": 2}}, r"has no size named 'n'.*\n  in the entry point 'start'"),
        ({"state": {"h": "new_h"}}, r"'h' needs fixed sizes.*\n  in the entry point 'step'"),
        ({"state": {"g": "new_h"}}, "names no input"),
        ({"state": {"h": "z"}}, "there is no output 'z'"),
        ({"state": {"h": "new_h"}, "dim": {"step:n": 2, "read:n": 3}}, r"'h' is f32\[3\], but"),
        ({"state": {"h": "new_h"}, "dim": {"n": 1}}, r"'new_h' is f32\[2\], so it cannot replace"),
        ({"vjp": ["x"]}, "apply to a model with one entry point"),
        ({"train": "sgd"}, "apply to a model with one entry point"),
    ],
)
def test_bad_options(recurrent, options, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(recurrent, **options)


def test_bad_sources(recurrent):
    for sources, message in (
        ({}, "at least one entry point"),
        ({1: recurrent["read"]}, "must be a string"),
        ({"a b": recurrent["read"]}, "cannot name an entry point 'a b'"),
        ({"a": recurrent["read"], "b": b"text"}, r"a text file.*\n  in the entry point 'b'"),
        ({"a": layers(("w", A)), "b": layers(("w", B))}, "parameter 'w' has other values"),
    ):
        with pytest.raises(tensmith.Error, match=message):
            tensmith.compile(sources)


@pytest.fixture(scope="module")
def library(cli, recurrent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("entries")
    for name, source in recurrent.items():
        onnx.save(source, folder / f"{name}.onnx")
    entries = ["--entry", "start=start.onnx", "--entry", "read=read.onnx"]
    options = ["--state", "h=new_h", "--dim", "n=2"]
    cli("compile", "step.onnx", *entries, *options, "-o", "model.so", cwd=folder)
    return folder / "model.so"


def test_command_line(cli, library):
    folder = library.parent
    summary = cli("inspect", library).stdout
    assert "entry point 1: start" in summary
    assert "uses 1, updates 0" in summary.split("entry point 2: read")[1]
    cli("run", library, "--entry", "read", "-o", folder / "out")
    assert np.load(folder / "out" / "y.npy").tolist() == [0, 0]
    assert "missing input 'x'" in cli("run", library, "-o", folder / "out", status=1).stderr
    for entry, inputs in ("start", ["x"]), ("read", []):
        figures = json.loads(cli("bench", library, "--entry", entry, "--runs", 1, "--json").stdout)
        assert [tensor["name"] for tensor in figures["inputs"]] == inputs
    refusal = cli("profile", library, "--entry", "stop", status=1).stderr
    assert "no entry point is named 'stop'; the model has main, start, read" in refusal


def test_inspect_tells_of_quantization(cli, tmp_path):
    tensmith.compile(layers(("w", A)), quantize="int8-weights").save(tmp_path / "model.so")
    assert "int8-weights; layers: 1 int8-weights" in cli("inspect", tmp_path / "model.so").stdout


def test_command_line_refusals(cli, library):
    def refusal(entry, output="other.so"):
        arguments = ["step.onnx", "--entry", entry, "-o", output]
        return cli("compile", *arguments, cwd=library.parent, status=1).stderr

    assert "two entry points are named 'main'" in refusal("main=read.onnx")
    assert "in the entry point 'b'" in refusal("b=missing.onnx")
    assert "it is the model itself" in refusal("b=model.so", "model.so")
    assert not (library.parent / "other.so").exists()


PROGRAM = r"""
#include <stdio.h>

#include "model.h"

int main(void) {
  const TensmithModel* model = tensmith_model();
  float values[] = {1, 2};
  const int64_t sizes[] = {2};
  TensmithTensor x = {.data = values, .dtype = TENSMITH_F32, .rank = 1, .sizes = sizes};
  TensmithTensor y[MODEL_READ_OUTPUT_COUNT] = {{0}};
  TensmithInstance* instance = NULL;
  TensmithError error;
  if (tensmith_instance_create(model, &instance, &error) ||
      tensmith_call(instance, MODEL_ENTRY_START, &x, MODEL_START_INPUT_COUNT, NULL,
                    MODEL_START_OUTPUT_COUNT, NULL, &error)) {
    return 1;
  }
  values[0] = 10;
  if (tensmith_call(instance, MODEL_ENTRY_MAIN, &x, MODEL_INPUT_COUNT, y, 1, NULL, &error) ||
      tensmith_call(instance, MODEL_ENTRY_READ, NULL, 0, y, 1, NULL, &error)) {
    return 2;
  }
  const float* result = y[MODEL_READ_OUTPUT_Y].data;
  printf("%g %g from %s\n", result[0], result[1], tensmith_entry(model, MODEL_ENTRY_READ)->name);
  if (tensmith_optional_input(model, 0) || tensmith_entry(model, MODEL_ENTRY_COUNT)) return 3;
  if (tensmith_call(instance, MODEL_ENTRY_COUNT, NULL, 0, y, 1, NULL, &error)) puts(error.message);
  if (tensmith_call(instance, MODEL_ENTRY_MAIN, NULL, 0, y, 1, NULL, &error)) puts(error.message);
  tensmith_instance_destroy(instance);
  return 0;
}
"""


def test_a_c_program_calls_the_entries_by_their_constants(library, run_c):
    source = library.with_name("main.c")
    source.write_text(PROGRAM)
    assert run_c(source, library).splitlines() == [
        "18 0 from read",
        "the model has no entry point number 3",
        "wrong number of inputs: expected 1, got 0",
    ]
