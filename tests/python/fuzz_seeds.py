"""The first inputs of the fuzzers. `python fuzz_seeds.py FOLDER [TARGET ...]` writes all of them.

Each function yields those of one target: a few that are quick to make, or with `many` all.
"""

import contextlib
import functools
import hashlib
import io
import json
import random
import re
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn
from torch.export import Dim

import tensmith
import test_onnx_conformance as conformance
import test_operator_database as database
from onnx_models import build, normal
from torch_models import export, randn

TESTS = Path(__file__).resolve().parents[1]
LARGEST = 1 << 16


class Network(nn.Module):
    """A small image transformer, which has most of the layers that real networks have."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.words = nn.Embedding(10, 8)
        self.norm = nn.LayerNorm(8)
        self.mix = nn.Linear(8, 24)
        self.head = nn.Linear(8, 4)

    def forward(self, image, ids):
        x = torch.cat([self.stem(image).flatten(2).transpose(1, 2), self.words(ids)], 1)
        q, k, v = self.mix(self.norm(x)).split(8, -1)
        x = x + (q @ k.transpose(1, 2) / 8**0.5).softmax(-1) @ v
        return self.head(nn.functional.gelu(x[:, 1:]).mean(1))


def network():
    """With its example inputs."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return Network().eval(), (randn(2, 3, 8, 8), torch.ones(2, 3, dtype=torch.int64))


@functools.cache
def exported_network():
    module, example = network()
    batch = {0: Dim("batch", max=64)}
    return export(module, *example, dynamic=(batch, batch))


def written(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def entries_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name: file.read(name) for name in file.namelist()}


def as_text(entries):
    """The form of an archive that tests/fuzz/archives.h describes."""
    return b"".join(b"\n@@%s\n%s" % (name.encode(), data) for name, data in entries.items())


def models_of_tests(*names):
    """The first model that each test of those files compiles."""
    models = []

    def record(source, **options):
        models.append(source)
        pytest.skip()

    files = [str(TESTS / "python" / f"test_{name}.py") for name in names]
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setattr(tensmith, "compile", record)
        pytest.main(["-m", "not slow", "--tb=no", "-p", "no:cacheprovider", *files])
    return models


def onnx_seeds(many):
    for path in sorted(conformance.DATA.glob("node/*/model.onnx"))[:: 1 if many else 10]:
        if "expanded" in path.parent.name or not conformance.is_in_scope(path):
            continue
        yield path.read_bytes()
        # Axes and shapes are mostly constants, and batches mostly dynamic.
        model = onnx.load(path)
        values = conformance.arrays(path.parent / "test_data_set_0", "input")
        for given, value in zip(list(model.graph.input), values, strict=False):
            if value.size <= 8 and (value.dtype.kind == "i" or value.ndim <= 1):
                model.graph.input.remove(given)
                model.graph.initializer.append(numpy_helper.from_array(value, given.name))
            elif value.ndim > 1:
                given.type.tensor_type.shape.dim[0].dim_param = f"n{len(value)}"
        yield model.SerializeToString()
    if many:
        kinds = (
            "attention control_flow files general graphs layers narrow_types quantization vision"
        )
        for model in models_of_tests("onnx", *(f"onnx_{kind}" for kind in kinds.split())):
            if isinstance(model, onnx.ModelProto):
                yield model.SerializeToString()


def database_programs():
    for number, op in enumerate(database.database()):
        # PyTorch cannot export every sample.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            sample = random.Random(0).choice(list(op.sample_inputs("cpu", torch.float32)))
            function, tensors = database.as_function(op, sample)
            sizes = [dict.fromkeys(range(x.ndim), Dim.AUTO) for x in tensors]
            yield export(function, *tensors, dynamic=sizes if number % 4 == 0 else None)


def without_notes(fields):
    """What the reader ignores would only soak up changes."""
    ignored = ("module_call_graph", "verifiers", "torch_version", "opset_version")
    return {k: {} if k == "metadata" else v for k, v in fields.items() if k not in ignored}


def pt2_seeds(many):
    programs = [exported_network()]
    if many:
        programs += [*models_of_tests("pt2", "higher_order"), *database_programs()]
    for number, program in enumerate(programs):
        try:
            archive = written(lambda file, program=program: torch.export.save(program, file))
        except Exception:
            continue
        if number < 4:
            yield archive
        entries = entries_of(archive)
        kept = {}
        for name, data in entries.items():
            if name.endswith(".json") and data != b'{"config": {}}':
                document = json.loads(data, object_hook=without_notes)
                kept[name] = json.dumps(document, separators=(",", ":")).encode()
            elif "/data/weights/" in name or "/data/constants/" in name:
                kept[name] = data
        yield as_text(kept)


def sizes_seeds(many):
    a, b, c = (f"Symbol('s{i}', positive=True, integer=True)" for i in range(3))
    x, y, z = (f"L['x'].size()[{axis}]" for axis in range(1, 4))
    for text in [
        f"Add(Mul(Integer(2), {a}), Pow({b}, Integer(2)), Integer(-1))",
        f"Max(FloorDiv(Add({a}, {b}), Integer(4)), Min({c}, Mod({b}, {c})), CeilDiv({a}, {b}))",
        f"TruncToInt(Mul(Rational(3, 2), ToFloat({b}))) + CeilToInt(IntTrueDiv({b}, 3)) + Abs({c})",
        f"({x} % 2) == 0 and not {y} < 3 <= {z} or L['n'] != max(1, {x} // 2)",
        f"math.floor(0.25 * {x}) ** 2 >= math.ceil({y} / 3) - min({z}, {x} * {y})",
        f"({x} * {y} + {z}) // {y} % 8 * {y} + ({x} * {y} + {z}) % {y}",
        f"{x} * {y} <= 9223372036854775807 + L['a'].b[0].size()[0]",
    ]:
        yield text.encode()


def text_seeds(many):
    for path in sorted(TESTS.glob("**/*_test.cpp")):
        yield from re.findall(rb'R"\((.*?)\)"', path.read_bytes(), re.DOTALL)


def npy_seeds(many):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(kind) for kind in ("?", "u1", ">i4", "f2", "f4", ">c16")]
    arrays += [grid.T, grid[:0], np.array(1.0), np.zeros(2, "V1"), np.zeros(2, "V2")]
    for number, array in enumerate(arrays):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, (number % 3 + 1, 0))
        yield file.getvalue()
        yield as_text({"x.npy": file.getvalue()})
    yield written(lambda file: np.savez(file, grid, x=grid.T))
    yield written(lambda file: np.savez_compressed(file, grid, x=grid.T))


def safetensors_seeds(many):
    for name, dtype, shape in [
        ("w", "F32", [2, 3]),
        ('é"\n\U0001f600', "BF16", []),
        ("", "X", [0]),
    ]:
        tensor = {"dtype": dtype, "shape": shape, "data_offsets": [0, 24]}
        for notes in ({"format": "pt"}, None):
            yield json.dumps({"__metadata__": notes, name: tensor, "b": tensor}).encode()


def package_seeds(many):
    """With short files, and the checksum 0 that the target's stand-in gives."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.tsm"
        model = build("float[n, 32] x", "y = Add(x, w)", w=normal(32))
        tensmith.compile(model, target="x86-64-v2,aarch64").save(path)
        entries = entries_of(path.read_bytes())
    for name, data in entries.items():
        entries[name] = data[:8] if name.endswith((".so", ".h")) else data
    entries["manifest.json"] = re.sub(rb'"\w{16}"', b'"%016d"' % 0, entries["manifest.json"])
    yield as_text(entries)
    for wide in (False, True):
        file = io.BytesIO()
        limit = 0 if wide else zipfile.ZIP64_LIMIT
        with mock.patch("zipfile.ZIP64_LIMIT", limit), zipfile.ZipFile(file, "w") as archive:
            for name, data in entries.items():
                entry = zipfile.ZipInfo(name)
                entry.extra = bytes(-(file.tell() + 30 + len(name) + 20 * wide) % 64)
                with archive.open(entry, "w", force_zip64=wide) as stream:
                    stream.write(data)
        yield file.getvalue()


SEEDS = {
    "npy": npy_seeds,
    "onnx": onnx_seeds,
    "package": package_seeds,
    "pt2": pt2_seeds,
    "safetensors": safetensors_seeds,
    "sizes": sizes_seeds,
    "text": text_seeds,
}


def write_seeds(target, folder, many):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS[target](many):
        if len(seed) <= LARGEST:
            (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    for target in sys.argv[2:] or SEEDS:
        write_seeds(target, Path(sys.argv[1]) / target, many=True)
