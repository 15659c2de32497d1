"""Runs every example of the README and of docs/, in a folder that has the files that they name."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

import tensmith
from manual import pages, running

# `tensmith ops` writes the first, and test_manual_walkthroughs.py follows the second.
PAGES = [name for name in pages.NAMES if name not in ("docs/operators.md", "docs/contributing.md")]
SLOW_PAGES = [name for name in PAGES if any(map(running.is_slow, pages.read(name).blocks))]


@pytest.fixture(scope="module")
def stock(cli, repository, tmp_path_factory):
    """What every page starts with."""
    folder = tmp_path_factory.mktemp("stock")
    for name in "models", "docs":
        (folder / name).symlink_to(repository / name)
    shutil.copy(repository / "models" / "shapes.onnx", folder / "model.onnx")
    rows = re.findall(r"^[.#]+$", (repository / "models" / "shapes.txt").read_text(), re.MULTILINE)
    pixels = np.float32([pixel == "#" for row in rows for pixel in row])
    np.save(folder / "images.npy", pixels.reshape(4, 1, 16, 16))
    cli("compile", folder / "model.onnx", "-o", folder / "model.so")
    return folder


def onnx_model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> graph {text}')


def stock_serving(reader, build):
    """Weights with which the first class always wins."""
    folder = reader.folder
    shutil.copy(folder / "model.so", folder / "encoder.so")
    names = {tensor.name for tensor in tensmith.load(folder / "model.so").parameters}
    stored = onnx.load(folder / "model.onnx").graph.initializer
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in stored if x.name in names}
    bias = {"0.9.bias": np.float32([100, 0, 0, 0])}
    (folder / "fine-tune").mkdir()
    files = {
        "fine-tune/model": weights | bias,
        "merged-adapter": bias,
        "part-1": {f"module.{name}": x for name, x in weights.items() if name not in bias},
        "part-2": {f"module.{name}": x for name, x in bias.items()},
    }
    for name, tensors in files.items():
        safetensors.numpy.save_file(tensors, folder / f"{name}.safetensors")


def stock_state(reader, build):
    decoder = """(float[batch, 1, 4] x, float[batch, past, 4] "past_key_values.0.key")
        => (float[batch, 1, 4] y, float[batch, past, 4] "present.0.key") {
          y = Neg(x)
          "present.0.key" = Add("past_key_values.0.key", x)
        }"""
    onnx.save(onnx_model(decoder), reader.folder / "decoder.onnx")
    step = """(int64[{}] tokens, int64 start) => (float[?] logits) {{
          shifted = Add(tokens, start)
          logits = Cast<to = 1>(shifted)
        }}"""
    entries = {"prefill": onnx_model(step.format("length")), "decode": onnx_model(step.format(1))}
    (reader.folder / "smol").mkdir()
    tensmith.compile(entries).save(reader.folder / "smol" / "model.so")


def stock_deployment(reader, build):
    """The loader alone, moved since it was installed."""
    reader.shell(f"cmake --install {build} --component loader --prefix first && mv first prefix")
    (settings,) = reader.folder.rglob("tensmith-loader.pc")
    reader.environment |= {
        "PKG_CONFIG_PATH": str(settings.parent),
        "LD_LIBRARY_PATH": str(settings.parents[1]),
        "CMAKE_PREFIX_PATH": str(reader.folder / "prefix"),
    }


def check_results(reader):
    folder = reader.folder
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (expected,) = session.run(None, {"images": np.load(folder / "images.npy")})
    np.testing.assert_allclose(np.load(folder / "results" / "probabilities.npy"), expected, 1e-4)


def check_python(reader):
    assert reader.names["probabilities"].argmax(1).tolist() == [0, 1, 2, 3]


def check_cpp(reader):
    (y,) = tensmith.load(reader.folder / "line.so")(np.ones((5, 3), np.float32))
    np.testing.assert_allclose(y, np.full((5, 1), 3), atol=0.05)


def check_serving(reader):
    for name in "model", "other":
        (probabilities,) = reader.names[name](np.load(reader.folder / "images.npy"))
        assert probabilities.argmax(1).tolist() == [0, 0, 0, 0]


def keys(value):
    if isinstance(value, dict):
        return {key: keys(item) for key, item in value.items()}
    return keys(value[0]) if isinstance(value, list) else type(value)


def check_deployment(reader):
    """Both programs give ONNX Runtime's result, and the format is as the page shows it."""
    folder = reader.folder
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (expected,) = session.run(None, {"images": np.zeros((1, 1, 16, 16), np.float32)})
    for program in "./main", "build/serve":
        reader.shell(program)
        target, first = reader.printed.split(": ")
        assert target == reader.names["model"].report["target"]
        assert float(first) == pytest.approx(expected[0, 0], rel=1e-4)
    with zipfile.ZipFile(folder / "model.tsm") as package:
        manifest = json.loads(package.read("manifest.json"))
    assert keys(json.loads((folder / "manifest.json").read_text())) == keys(manifest)

    includes = '#include "model.h"\n#include "attach.h"\n'
    (folder / "attach.c").write_text(includes + "int main() { tensmith_attach_weights(0, 0, 0); }")
    reader.shell("cc attach.c model.so -o attach")
    reader.unused -= {"manifest.json", "attach.h"}
    reader.shell("rm model.tsm && ./main", status=1)
    assert "cannot read 'model.tsm'" in reader.printed


# What a page needs beyond the stock, and what must hold after it beyond the results that it shows.
PREPARATIONS = {"serving": stock_serving, "state": stock_state, "deployment": stock_deployment}
CHECKS = {
    "cli": check_results,
    "gpu": check_results,
    "python": check_python,
    "cpp": check_cpp,
    "serving": check_serving,
    "deployment": check_deployment,
}


@pytest.fixture
def reader(stock, cli_path, gpu, tmp_path):
    folder = shutil.copytree(stock, tmp_path / "page", symlinks=True)
    path = [cli_path.parent, Path(sys.executable).parent, os.environ["PATH"]]
    return running.Reader(folder, os.environ | {"PATH": os.pathsep.join(map(str, path))})


@pytest.mark.parametrize(
    ("name", "slow"),
    [(name, False) for name in PAGES]
    + [pytest.param(name, True, marks=pytest.mark.slow) for name in SLOW_PAGES],
)
@pytest.mark.usefixtures("seeded", "fresh_dynamo")
def test_the_examples_work(reader, cli_path, name, slow):
    reader.slow, topic = slow, Path(name).stem
    if name == "README.md":  # whose reader starts with nothing
        shutil.rmtree(reader.folder)
        reader.folder.mkdir()
    if topic in PREPARATIONS:
        PREPARATIONS[topic](reader, cli_path.parents[1])
    reader.follow(pages.read(name))
    if topic in CHECKS:
        CHECKS[topic](reader)
    assert not reader.unused, "nothing uses these files"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```\nls\n```", "nothing runs this block"),
        ("    ls", "nothing runs this block"),
        ("```cpp\nint x;\n```", "nothing runs this block"),
        ("```sh\nfalse && true\ntrue\n```", "exit status 1"),
        ("```sh status=1\ntrue\n```", "exit status 0"),
        ("```python\nassert False, 'wrong'\n```", "wrong"),
        ("```ir\n%x = nothing\n```", "exit status 1"),
        ("```python\nprint(12)\n```\n```text output\n1\n```", "no line reads"),
        ("```sh\necho 1 ms\n```\n```text sample\n2 s\n```", "no line reads"),
        ("```sh\necho a; echo b\n```\n```text output\nb\na\n```", "no line reads"),
        ("```c from=models/demo.c\nint absent;\n```", "no line reads"),
        ("```c in=poll\nstatic int cancelled;\n```", "failed: status == TENSMITH_INTERRUPTED"),
    ],
)
def test_a_wrong_example_fails(reader, text, message):
    with pytest.raises(AssertionError, match=message):
        reader.follow(pages.Page("page.md", text))
