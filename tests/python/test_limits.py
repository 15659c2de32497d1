"""Small files that ask for much. Each is refused or compiled quickly, and in little memory."""

import copy
import functools
import io
import itertools
import json
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import tensmith
from fuzz_seeds import entries_of, written
from onnx_models import build, normal
from torch_models import export, randn

MB = 1 << 20
HUGE = 1 << 40

# A child's peak includes that of the process that started it, so a small one does.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10)
"""


@pytest.fixture
def cheaply(cli_path, tmp_path):
    """Runs the command line, and gives its message. The time is the processor's."""

    def run(*arguments, status=1, seconds=1, memory=150 * MB):
        command = ["timeout", "20", sys.executable, "-IS", "-c", MEASURE, cli_path, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
        code, time, peak = done.stdout.split()[-3:]
        assert int(code) == status, done.stderr
        assert float(time) < seconds
        assert int(peak) < memory
        return done.stderr

    return run


def chain(step, count, first="x"):
    """`count` steps, each from `{a}` to `{b}`. The last value is y."""
    names = [first, *(f"v{i}" for i in range(1, count)), "y"]
    return " ".join(step.format(a=a, b=b) for a, b in itertools.pairwise(names))


def nested_graphs(depth):
    body = "r0 = Neg(x)"
    for i in range(depth):
        branches = f"then_branch = t () => (r{i}) {{ {body} }}, else_branch = e () => (x) {{}}"
        body = f"r{i + 1} = If(flag) <{branches}>"
    return build("float[2] x, bool flag", body)


def with_functions(count, step):
    model = build("float[2] x", "y = my.F0(x)")
    model.opset_import.add(domain="my", version=1)
    for i in range(count + 1):
        body = step.format(f"my.F{i + 1}") if i < count else "y = Neg(x)"
        head = '<domain: "my", opset_import: ["": 18, "my": 1]>'
        model.functions.append(onnx.parser.parse_function(f"{head} F{i} (x) => (y) {{ {body} }}"))
    return model


def many_nodes():
    graph = b"\x0a\x00" * (2**20 - 1)
    return build("float[2] x", "y = Neg(x)").SerializeToString() + b"\x3a\xfe\xff\x7f" + graph


def sparse_zeros():
    model = build("", "y = Neg(w)")
    values, indices = (
        numpy_helper.from_array(normal(1), "w"),
        numpy_helper.from_array(np.int64([0])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2**30]))
    return model


def shared_external_data():
    model = build("float[1] x", "y = Neg(x)")
    for i in range(1000):
        tensor = model.graph.initializer.add(name=f"w{i}", data_type=1, dims=[MB // 4])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="./" * i + "data")
    return model


@functools.cache
def linear_entries():
    program = export(torch.nn.Linear(4, 3), randn(2, 4))
    return entries_of(written(lambda file: torch.export.save(program, file)))


def archive_of(entries, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def changed_pt2(change, compression=zipfile.ZIP_STORED):
    """`change` gets the text of each JSON entry."""
    entries = linear_entries().items()
    changed = {k: change(v.decode()) if k.endswith(".json") else v for k, v in entries}
    return archive_of(changed, compression)


def bomb(entries, ending, start=b"", honest=True):
    """That entry inflates to 2 GiB of spaces after its start."""
    (name,) = (name for name in entries if name.endswith(ending))
    deflate = zlib.compressobj(wbits=-15)
    head, block = (
        deflate.compress(x) + deflate.flush(zlib.Z_FULL_FLUSH) for x in (start, b" " * MB)
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for each, data in (entries | {name: head + block * 2048 + deflate.flush()}).items():
            archive.writestr(each, data)
        entry = archive.getinfo(name)
        entry.compress_type = zipfile.ZIP_DEFLATED
        entry.file_size = len(start) + 2048 * MB if honest else len(entries[name])
    return file.getvalue()


def with_program(change):
    def edit(text):
        document = json.loads(text)
        if "graph_module" in document:
            change(document["graph_module"]["graph"], document)
        return json.dumps(document)

    return changed_pt2(edit)


def with_size(text):
    def change(graph, document):
        graph["tensor_values"]["input"]["sizes"][0] = {"as_expr": {"expr_str": text}}

    return with_program(change)


def calling(target, *numbers, sizes=(HUGE, 4), results=1, count=1):
    """A model that calls an operator on its input and on integers, or lists of them."""

    def change(graph, document):
        meta = graph["tensor_values"]["input"]
        meta["sizes"] = meta["strides"] = [{"as_int": size} for size in sizes]
        node = graph["nodes"][0]
        node["target"] = target if target.startswith("torch.") else f"torch.ops.{target}"
        arguments = [{"as_ints" if isinstance(n, list) else "as_int": n} for n in numbers]
        node["inputs"][1:] = [{"name": "", "arg": argument, "kind": 1} for argument in arguments]
        node["outputs"] *= results
        graph["nodes"] *= count

    return with_program(change)


def nested_programs(graph, document):
    for _ in range(70):
        inner = {"as_graph": {"graph": copy.copy(graph)}}
        graph["nodes"] = [graph["nodes"][0] | {"inputs": [{"arg": inner, "kind": 1}]}]


def stretched(text):
    """Gives the bias 2**29 elements, with a stride of 0."""
    old = '"sizes": [{"as_int": 3}]'
    start = text.find('"strides"', text.find(old)) if old in text else len(text)
    text = text[:start] + text[start:].replace('"as_int": 1', '"as_int": 0', 1)
    return text.replace(old, '"sizes": [{"as_int": 536870912}]')


SUM = " + ".join(f"Symbol('s{i}')" for i in range(12))

REFUSED = {
    "subgraphs are nested more than 24 deep": lambda: nested_graphs(25),
    "nested over 100 deep": lambda: with_functions(200, "y = {0}(x)"),
    "expand to more than 250000 nodes": lambda: with_functions(40, "t = {0}(x) y = {0}(t)"),
    "more than 1000000 nodes": many_nodes,
    "it has 129 axes": lambda: build(f"float[{','.join('1' * 129)}] x", "y = Neg(x)"),
    "a tensor has 129 axes": lambda: build("int64[1, 1] x", chain("{b} = Gather({a}, {a})", 30)),
    "is too large": lambda: build("float[2] x", chain("{b} = Concat<axis = 0>({a}, {a})", 70)),
    "f32[4611686018427387904, 4] is too large": lambda: build(
        "float[4] x", "y = Tile(x, n)", n=np.int64([2**62])
    ),
    "too sparse": sparse_zeros,
    "although its files hold": shared_external_data,
    "'models/model.json' would inflate": lambda: bomb(linear_entries(), "model.json"),
    "'data/weights/weight_0' would inflate": lambda: bomb(linear_entries(), "weight_0"),
    "is damaged": lambda: bomb(linear_entries(), "model.json", honest=False),
    "although it holds": lambda: changed_pt2(stretched),
    "JSON nests more than 1024 deep": lambda: changed_pt2(lambda text: "[" * MB),
    "JSON holds more than": lambda: changed_pt2(
        lambda text: "[" + "{}," * 3 * MB * ("graph" in text), zipfile.ZIP_DEFLATED
    ),
    "graphs are nested more than 64 deep": lambda: with_program(nested_programs),
    "unsupported size ((((": lambda: with_size("(" * 300 + "1" + ")" * 300),
    "more than 4096 terms": lambda: with_size(f"({SUM}) ** 16"),
    "more than 256 factors": lambda: with_size("((Symbol('s') ** 16) ** 16) ** 16"),
    "nests more than 1024 deep": lambda: with_size("Symbol('s')" + " % Symbol('t') // 3" * 2000),
    f"cannot make {HUGE} parts": lambda: calling("aten.unbind.int", 0),
    f"cannot make {HUGE // 2} parts": lambda: calling("aten.split.Tensor", 2),
    f"cannot make {HUGE // 4} parts": lambda: calling("aten.tensor_split.sections", HUGE // 4),
    "vmaps are nested": lambda: calling(
        "torch._functorch.predispatch._vmap_increment_nesting", count=70
    ),
    "do not fit the operator": lambda: calling("aten.sym_storage_offset.default", results=0),
    "a file cannot call": lambda: calling("higher_order.tensmith_vjp"),
}


def save(model, folder):
    (folder / "data").write_bytes(bytes(MB))
    (folder / "model").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())


@pytest.mark.parametrize("message", REFUSED)
def test_a_model_past_a_limit_is_refused(cheaply, tmp_path, message):
    save(REFUSED[message](), tmp_path)
    assert message in cheaply("compile", "model", "-o", "model.so")


@pytest.mark.parametrize(
    "call",
    [
        ("aten.max_pool2d.default", [2**62 + 1], [1], [0], [2]),
        ("aten.diagonal.default", -(2**63)),
        ("aten.diag_embed.default", -(2**63)),
        ("aten.histc.default", 2**63 - 1),
        ("aten.histogram.bin_ct", 2**63 - 1),
    ],
    ids=lambda call: call[0],
)
def test_arguments_cannot_overflow(cheaply, tmp_path, call):
    save(calling(*call, sizes=(1, 4, 4)), tmp_path)
    assert "overflows 64 bits" in cheaply("compile", "model", "-o", "model.so")


def test_a_gradient_with_too_many_axes_is_refused(cheaply, tmp_path):
    def change(graph, document):
        node = graph["nodes"][0]
        gradient, _, x = node["inputs"]
        shape, none, wanted = {"as_ints": [3]}, {"as_none": True}, {"as_bools": [True] * 3}
        arguments = [gradient["arg"], x["arg"], shape, *[{"as_tensor": {"name": "one"}}] * 2]
        node["inputs"] = [{"arg": arg, "kind": 1} for arg in [*arguments, none, none, wanted]]
        node["target"] = "torch.ops.aten.native_layer_norm_backward.default"
        tensors = graph["tensor_values"]
        tensors["input"]["sizes"][1] = {"as_int": 3}
        tensors["one"] = tensors["input"] | {"sizes": [], "strides": []}
        inputs = document["graph_module"]["signature"]["input_specs"]
        inputs.append({"user_input": {"arg": arguments[-1]}})

    save(with_program(change), tmp_path)
    assert "cannot sum f32[2, 3] to [3]" in cheaply("compile", "model", "-o", "model.so")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input %p: bool[] " + "cond %p () { " * 10**5, "regions nest more than 64 deep"),
        ("input %x: f32[" + "(" * 10**6, "nests more than 256 deep"),
        ("input %x: f32[" + "1, " * 129 + "]", "129 axes"),
    ],
    ids=["regions", "expressions", "rank"],
)
def test_text_past_a_limit_is_refused(cheaply, tmp_path, text, message):
    (tmp_path / "graph.ir").write_text(text)
    assert message in cheaply("opt", "graph.ir")


def test_the_zeros_of_a_text_are_not_written_out(cli, tmp_path):
    text = '%0: f32[1000000] = parameter {data = f32[1000000], name = "w"}\noutput "y" = %0\n'
    (tmp_path / "graph.ir").write_text(text)
    assert cli("opt", tmp_path / "graph.ir").stdout == text


@pytest.mark.parametrize(("honest", "message"), [(True, "would inflate"), (False, "too long")])
def test_an_input_that_inflates_too_far_is_refused(cheaply, tmp_path, honest, message):
    tensmith.compile(build("uint8[n] x", "y = Identity(x)")).save(tmp_path / "model.so")
    header = {"descr": "|u1", "fortran_order": False, "shape": (2048 * MB if honest else 1,)}
    start = written(lambda file: np.lib.format.write_array_header_1_0(file, header))
    (tmp_path / "x.npz").write_bytes(bomb({"x.npy": bytes(MB)}, "x.npy", start, honest))
    assert message in cheaply("run", "model.so", "--input", "x.npz", "-o", "out")


W = {"w": normal(4), "n": np.int64([2**28]), "table": np.int64([2**28, 4]), "zero": np.int64(0)}
W |= {"end": np.int64(2**30), "one": np.int64(1), "pads": np.int64([0, 2**30])}
W |= {"square": np.int64([2**15, 2**15]), "half": normal(2**15, 1)[:1], "row": normal(1, 2**12)}
GROWING = {
    "fill": "y = ConstantOfShape<value = float[1] {2}>(table)",
    "expand": "t = Expand(w, table) y = Exp(t)",
    "tile": "t = Tile(w, n) y = Exp(t)",
    "range": "t = Range(zero, end, one) y = Cast<to = 1>(t)",
    "pad": "t = Pad(w, pads) y = Exp(t)",
    "doubling": chain("{b} = Concat<axis = 0>({a}, {a})", 28, "w"),
    "outer product": "t = Expand(half, n) u = Transpose(t) y = MatMul(u, row)",
    "long sum": "t = Expand(half, square) u = MatMul(t, t) y = ReduceSum(u)",
    "sum of a view": "t = Expand(w, table) u = Expand(t, cube) y = ReduceMax(u)",
    "weight": "t = Expand(half, square) u = Expand(x, square) y = MatMul(u, t)",
}


@pytest.mark.parametrize("name", GROWING)
def test_constants_that_grow_are_left_to_the_call(cheaply, tmp_path, name):
    body = GROWING[name] + " z = Add(x, y)"
    save(build("float[1] x", body, **W, cube=np.int64([2**20, 1, 1])), tmp_path)
    cheaply("compile", "model", "-o", "model.so", status=0, seconds=5)
    assert (tmp_path / "model.so").stat().st_size < MB


def test_constants_past_the_limit_are_still_right():
    body = chain("{b} = Concat<axis = 0>({a}, {a})", 25, "w") + " z = Gather(y, i)"
    model = tensmith.compile(build("int64[2] i", body, w=W["w"]))
    assert model.report["weight_bytes"] < MB
    np.testing.assert_array_equal(model(np.int64([6, 2**27 - 1]))[0], W["w"][2:])


def test_a_long_chain_of_tables_is_not_folded_whole(cheaply, tmp_path):
    body = chain("{b} = Add({a}, t)", 4000, "t")
    save(build("", body, t=np.arange(2**14)), tmp_path)
    cheaply("opt", "model", "--passes", "fold_constants", status=0, seconds=5)


def test_a_size_whose_text_doubles_with_each_node():
    body = chain("{b} = Slice({a}, one, end)", 40)
    model = tensmith.compile(build("float[n] x", body, one=np.int64([1]), end=np.int64([2**62])))
    for x in (normal(50), normal(7)):
        np.testing.assert_array_equal(model(x)[0], x[40:])


@pytest.mark.slow
def test_too_many_primitives_are_refused(cheaply, tmp_path):
    model = with_functions(15, "t = {0}(x) y = {0}(t)")
    last = model.functions[-1]
    del last.node[:]
    last.node.append(helper.make_node("Mean", ["x"] * 100, ["y"]))
    save(model, tmp_path)
    message = cheaply("compile", "model", "-o", "model.so", seconds=15, memory=1500 * MB)
    assert "more than 2000000 primitive operations" in message


def test_state_of_zeros_takes_no_room(cheaply, tmp_path):
    save(build(f"float[{256 * MB}] x", "y = Neg(x)"), tmp_path)
    cheaply("compile", "model", "--state", "x=y", "-o", "model.so", status=0, seconds=5)
    assert (tmp_path / "model.so").stat().st_size < MB


@pytest.mark.parametrize(
    "body",
    [
        "y = Expand(x, s)",
        "t = Expand(x, s) y = ReduceSum(t)",
        "t = Expand(x, s) u = Reshape(t, flat) y = Shape(u)",
        "t = Tile(x, s) y = Size(t)",
    ],
)
def test_sizes_cannot_overflow_in_a_call(body):
    model = tensmith.compile(build("float[1, 1] x, int64[2] s", body, flat=np.int64([-1])))
    model(normal(1, 1), np.int64([2, 3]))
    with pytest.raises(tensmith.Error, match=r"overflows 64 bits|impossible sizes"):
        model(normal(1, 1), np.int64([2**32, 2**32]))
