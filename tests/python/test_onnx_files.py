"""Reading ONNX files: where weights lie, and the message for each kind of bad file."""

import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensmith
from onnx_models import build, normal

WEIGHT = normal(4, 3)


def linear():
    body = "rows = Reshape(x, shape) y = MatMul(rows, weight)"
    return build("float[8] x", body, weight=WEIGHT, shape=[-1, 4])


def check_linear(path):
    x = normal(8)
    (y,) = tensmith.compile(path)(x)
    np.testing.assert_allclose(y, x.reshape(2, 4) @ WEIGHT, rtol=1e-5, atol=1e-6)


def save_external(folder, **changes):
    """Saves the model with all tensors in weights.bin, and then edits the entries of the first."""
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = changes.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def refuse(source, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(source)


def test_external_data(tmp_path):
    check_linear(save_external(tmp_path))


def test_external_data_in_a_download_cache(tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("model.onnx", "1a2b"), ("weights.bin", "3c4d")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    check_linear(tmp_path / "snapshot" / "model.onnx")


def test_external_data_of_constants_functions_and_subgraphs(cli, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "my": 1]>
        g (bool flag) => (float[2] y) {
            a = Constant<value = float[2] {1, 2}>()
            y = If(flag) <
                then_branch = yes () => (float[2] r) <float[2] b = {10, 20}> { r = my.F(a, b) },
                else_branch = no () => (float[2] r) { r = Neg(a) }>
        }
        <domain: "my", opset_import: ["": 18]>
        F (a, b) => (y) { c = Constant<value = float[2] {100, 200}>() y = Sum(a, b, c) }""")
    constant, branching = model.graph.node
    places = {
        "a b.bin": constant.attribute[0].t,
        "données/b": branching.attribute[0].g.initializer[0],
        "./données/../c": model.functions[0].node[0].attribute[0].t,
    }
    folder = tmp_path / os.fsdecode(b"mod\xc3\xa8le \xff")
    (folder / "données").mkdir(parents=True)
    for location, tensor in places.items():
        (folder / location).write_bytes(b"odd" + np.float32(tensor.float_data).tobytes())
        del tensor.float_data[:]
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="offset", value="3")
    path, library = folder / "é \udcff.onnx", folder / "é \udcff.so"
    path.write_bytes(model.SerializeToString())
    cli("compile", path, "-o", library)
    for compiled in [tensmith.compile(path), tensmith.load(library)]:
        np.testing.assert_array_equal(compiled(True)[0], [111, 222])
    (y,) = tensmith.InferenceSession(path).run(None, {"flag": np.array(False)})
    np.testing.assert_array_equal(y, [-1, -2])


def test_external_data_in_a_subfolder_of_a_download_cache(tmp_path):
    save_external(tmp_path / "blobs", location="data/first.bin")
    snapshot = tmp_path / "snapshots" / "main" / "onnx"
    (snapshot / "data").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/model.onnx")
    (snapshot / "weights.bin").symlink_to("../../../blobs/weights.bin")
    (snapshot / "data" / "first.bin").symlink_to("../../../../blobs/weights.bin")
    check_linear(snapshot / "model.onnx")


ODD_NAMES = [
    *['"quoted"', "two\nlines", "*/ #error", "back\\", "??/", "../up", "/root", "..", ".", "%s%n"],
    *["a.b", "a_b", "A-B", "a/b", "COUNT", "self", "class", "0", "é", "k=v", "-f", "a" + "é" * 300],
    *["x" * 5000, "x" * 5001, "zero\0a", "zero\0b", "bad~1", "bad^1"],
]


@pytest.mark.parametrize("role", ["inputs", "outputs"])
def test_names_are_mere_text(cli, run_c, tmp_path, role):
    plain = [f"plain{i}" for i in range(len(ODD_NAMES))]
    inputs, outputs = (ODD_NAMES, plain) if role == "inputs" else (plain, ODD_NAMES)
    graph = helper.make_graph(
        [
            helper.make_node("Mul", [x, f"{name} weight"], [y], name=name)
            for x, y, name in zip(inputs, outputs, ODD_NAMES, strict=True)
        ],
        "g",
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [x, 2]) for x in inputs],
        [onnx.ValueInfoProto(name=y) for y in outputs],
        [onnx.numpy_helper.from_array(np.float32([1, 2]), f"{name} weight") for name in ODD_NAMES],
    )
    contents = helper.make_model(graph).SerializeToString()
    contents = contents.replace(b"bad~", b"bad\xff").replace(b"bad^", b"bad\xfe")
    (tmp_path / "model.onnx").write_bytes(contents)
    library = tmp_path / "model.so"
    cli("compile", tmp_path / "model.onnx", "-o", library)
    (tmp_path / "main.c").write_text(
        '#include "model.h"\nint main(void) { return MODEL_INPUT_COUNT - MODEL_OUTPUT_COUNT; }'
    )
    run_c(tmp_path / "main.c", library)

    model = tensmith.load(library)
    feed = {info.name: np.full((1, 2), i, np.float32) for i, info in enumerate(model.inputs)}
    assert list(feed)[:-4] == inputs[:-4]
    expected = [x * np.float32([1, 2]) for x in feed.values()]
    np.testing.assert_array_equal(model(**feed), expected)
    zeros = {info.name: np.zeros(2, np.float32) for info in model.parameters}
    assert not np.any(model.with_parameters(zeros)(**feed))

    for i, x in enumerate(feed.values()):
        np.save(tmp_path / f"{i}.npy", x)
    flags = [f"--input={name}={tmp_path}/{i}.npy" for i, name in enumerate(feed)]
    printed = cli("run", library, "-o", tmp_path / "out", "--json", *flags).stdout
    files = [Path(output["file"]) for output in json.loads(printed)["outputs"]]
    assert sorted(files) == sorted((tmp_path / "out").iterdir())
    np.testing.assert_array_equal([np.load(file) for file in files], expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"location": "absent.bin"}, "'weight'.*'absent.bin' is missing"),
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "inner/../../outside.bin"}, "outside the model's folder"),
        ({"location": "{folder}/outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "is a link to .* outside the model's folder"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": ""}, "no valid location"),
        ({"offset": "40"}, "truncated"),
        ({"offset": str(2**64 - 1)}, "truncated"),
        ({"offset": "-4"}, "not a number of bytes"),
        ({"length": "12"}, "has 12 bytes, but its type and sizes need 48"),
    ],
)
def test_bad_external_data(tmp_path, changes, message):
    changes = {key: value.format(folder=tmp_path) for key, value in changes.items()}
    path = save_external(tmp_path / "model", **changes)
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    os.mkfifo(path.parent / "pipe")
    refuse(path, message)


def test_external_data_needs_a_path(tmp_path):
    refuse(onnx.load(save_external(tmp_path), load_external_data=False), "model in memory")


def test_typed_data_fields():
    arrays = [np.array([-2, 0, 100], dtype) for dtype in "bhiqefd"]
    arrays += [np.array([200, 0, 1]).astype(dtype) for dtype in "BHIQ?"]
    names = [f"t{i}" for i in range(len(arrays))]
    model = build("", "", outputs=names)
    for name, array in zip(names, arrays, strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.initializer.append(helper.make_tensor(name, dtype, [3], array))
    assert not any(tensor.raw_data for tensor in model.graph.initializer)
    for got, want in zip(tensmith.compile(model)(), arrays, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_stale_annotations_and_initializers_listed_as_inputs(tmp_path):
    model = linear()
    model.graph.input.append(helper.make_tensor_value_info("weight", TensorProto.FLOAT, [4, 3]))
    model.graph.value_info.append(helper.make_tensor_value_info("rows", TensorProto.FLOAT, [9]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [7, 7]))
    check_linear(model)


@pytest.mark.parametrize(
    "contents",
    [
        linear().SerializeToString()[:-30],
        onnx.numpy_helper.from_array(WEIGHT).SerializeToString(),
        b"\x08\x01",
        bytes(64),
    ],
    ids=["truncated", "tensor", "other_protobuf", "zeros"],
)
def test_foreign_files(tmp_path, contents):
    (tmp_path / "model.onnx").write_bytes(contents)
    refuse(tmp_path / "model.onnx", r"model\.onnx.*not an ONNX or \.pt2 model, or it is truncated")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(z)", "node 'y': nothing defines the value 'z'"),
        ("z = Relu(y) y = Relu(z)", "form a cycle"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("z = Relu(x)", "output 'y': nothing defines"),
    ],
)
def test_bad_graphs(body, message):
    refuse(build("float[2] x", body, outputs=["y"]), message)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [-3]}, "negative size -3"),
        ({"dims": [2**40, 2**40]}, "overflows"),
        ({"dims": [3], "raw_data": bytes(8)}, "holds 8 bytes, but its type and sizes need 12"),
        ({"dims": [2**40], "float_data": [1]}, "holds 1 elements"),
        ({"data_type": 99}, "99 names no element type"),
        ({"data_type": TensorProto.STRING}, "STRING is not supported"),
    ],
)
def test_bad_tensors(fields, message):
    model = build("", "y = Neg(w)")
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT} | fields)
    refuse(model, f"initializer 'w'.*{message}")


def test_bad_signatures():
    refuse(build("seq(float[2]) x", "y = Identity(x)"), "only dense tensors")
    refuse(build("float[2] x", "y = Neg(x)", outputs=[]), "no outputs")
    refuse(build("float[2] x", "y = Neg(x)", opset=99), "opset 99 is not supported")


def test_unsupported_operators_are_listed_together():
    body = """
        first = Frobnicate(x)
        second = com.example.Relu(first)
        third = Frobnicate(second)
        y = If(flag) <then_branch = yes () => (float[2] nested) { nested = Twiddle(third) },
                      else_branch = no () => (float[2] r) { r = Neg(x) }>"""
    with pytest.raises(tensmith.Error) as caught:
        tensmith.compile(build("float[2] x, bool flag", body))
    for name in ["Frobnicate", "first", "third", "com.example.Relu", "second", "Twiddle", "nested"]:
        assert name in str(caught.value)


def write_bad_model(kind, folder):
    path = save_external(folder)
    if kind == "missing":
        path.unlink()
    elif kind == "missing_data":
        (folder / "weights.bin").unlink()
    elif kind == "outside_data":
        (folder / "weights.bin").rename(folder.parent / "weights.bin")
        save_external(folder, location="../weights.bin")
    else:
        contents = {
            "empty": b"",
            "truncated": linear().SerializeToString()[:-30],
            "foreign": b"version https://git-lfs.github.com/spec/v1\n",
            "pickle": pickle.dumps(WEIGHT),
            "unsupported": build("float[2] x", "a = Foo(x) b = Bar(a)").SerializeToString(),
        }
        path.write_bytes(contents[kind])
    return path


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("missing", r"model\.onnx.*no such file"),
        ("empty", r"model\.onnx: it is empty"),
        ("truncated", r"model\.onnx.*truncated"),
        ("foreign", "Git LFS pointer"),
        ("pickle", "pickle, which tensmith never loads"),
        ("missing_data", r"'weights\.bin' is missing"),
        ("outside_data", "outside the model's folder"),
        ("unsupported", r"onnx\.Bar, in node 'b'.*\n.*onnx\.Foo, in node 'a'"),
    ],
)
def test_the_command_exits_with_1_and_keeps_the_old_output(cli, tmp_path, kind, message):
    path = write_bad_model(kind, tmp_path / "model")
    library = tmp_path / "out" / "model.so"
    library.parent.mkdir()
    library.write_text("old")
    assert re.search(message, cli("compile", path, "-o", library, status=1).stderr)
    assert list(library.parent.iterdir()) == [library]
    assert library.read_text() == "old"


def test_bad_calls():
    model = tensmith.compile(build("int64[n] ids", "y = Gather(table, ids)", table=WEIGHT))
    for ids, message in [
        (np.int32([0]), "input 'ids'.*i32"),
        (np.int64([[0]]), "input 'ids'.*rank"),
        (np.int64([0, 4]), "index 4 is out of range for size 4\n  in node 'y'"),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            model(ids)
    with pytest.raises(tensmith.Error, match=r"input 'x'.*7"):
        tensmith.compile(linear())(normal(7))
    np.testing.assert_array_equal(model(np.int64([-1, 0]))[0], WEIGHT[[-1, 0]])
