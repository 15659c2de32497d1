"""The command line: each subcommand, its reports, and how it fails."""

import contextlib
import io
import json
import os
import platform
import pty
import resource
import select
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch

import tensmith
from onnx_models import build, normal

TABLE = normal(5, 3)
IDS, SCALE = np.int64([4, 0]), normal(2, 3)
GRAPH = """
input %x: f32[2]
%a = neg %x
%b = neg %a
output "y" = %b
"""


def lookup_source():
    body = "rows = Gather(table, ids) y = Mul(rows, scale) z = Neg(scale)"
    return build("int64[n] ids, float[n, 3] scale", body, table=TABLE)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("lookup") / "lookup.onnx"
    onnx.save(lookup_source(), path)
    return path


@pytest.fixture(scope="module")
def library(cli, source):
    path = source.with_suffix(".so")
    done = cli("compile", source, "-o", path, "--dim", "n=0..64")
    assert done.stdout + done.stderr == ""
    return path


@pytest.fixture(autouse=True)
def in_a_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("ids.npy", IDS)
    np.save("scale.npy", SCALE)


INPUTS = ["--input", "ids=ids.npy", "scale=scale.npy"]


def npy(value, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(value), **options)
    return file.getvalue()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(cli, tmp_path):
    """Requires a failure that leaves the folder as it was, and gives its message."""

    def run(*arguments, status=1, **options):
        before = snapshot(tmp_path)
        done = cli(*arguments, status=status, **options)
        assert snapshot(tmp_path) == before
        assert done.stdout == ""
        assert done.stderr.startswith("error: ")
        return done.stderr

    return run


def limit_file_size(limit):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))}


# Usage


def test_help_and_version(cli):
    overview = cli("--help").stdout
    for command, flag in [
        ("compile", "--target"),
        ("run", "--input"),
        ("inspect", "--json"),
        ("bench", "--seconds"),
        ("profile", "--trace"),
        ("opt", "fold_batch_norm"),
    ]:
        assert f"\n  {command} " in overview
        assert flag in cli(command, "--help").stdout
    assert cli(status=2).stderr == overview
    version = f"tensmith {tensmith.__version__}\n"
    assert cli("--version").stdout == version
    command = [sys.executable, "-m", "tensmith", "--version"]
    assert subprocess.check_output(command, text=True) == version


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explode", "explode"),
        ("compile model.onnx", "--output is required"),
        ("compile -o model.so", "MODEL is required"),
        ("compile model.onnx -o model.so --fast", "--fast"),
        ("compile model.onnx -o model.so --target z80", "x86-64-v3"),
        ("compile model.onnx -o model.so --dim n", "NAME=N"),
        ("compile model.onnx -o model.so --shape x=1,3", "INPUT=1x3x224x224"),
        ("run model.so --input x.npy --output out", "NAME=FILE.npy"),
        ("bench model.so --threads 0", "--threads"),
        ("bench model.so --runs 1 --seconds 1", "excludes"),
        ("opt graph.ir --passes simplify,polish", "unknown pass 'polish'"),
    ],
)
def test_bad_usage(refused, line, message):
    assert message in refused(*line.split(), status=2)


# compile and inspect


def test_compile_with_options(cli, source, tmp_path):
    flags = ["--shape", "scale=2x3", source, "-o", "m.so", "--dump", "stages", "--json"]
    report = json.loads(cli("compile", *flags, env={"PATH": ""}).stdout)
    assert report["entries"][0]["inputs"][0]["shape"] == [2]
    assert "M_INPUT_SCALE = 1" in (tmp_path / "m.h").read_text()
    assert "link" in (tmp_path / "stages" / "times.txt").read_text()
    assert list((tmp_path / "stages").glob("*-simplify.ir"))
    np.testing.assert_array_equal(tensmith.load("m.so")(IDS, SCALE)[0], TABLE[IDS] * SCALE)


def test_a_failed_compile_leaves_the_old_library(refused, source, tmp_path):
    (tmp_path / "m.so").write_text("old library")
    (tmp_path / "m.h").write_text("old header")
    unsupported = build("float[2] x", "a = Frobnicate(x) y = Twiddle(a)")
    for contents, messages in [
        (b"", ["empty"]),
        (source.read_bytes()[:-30], ["truncated"]),
        (b"a shopping list", ["bad.onnx"]),
        (unsupported.SerializeToString(), ["Frobnicate", "Twiddle"]),
    ]:
        (tmp_path / "bad.onnx").write_bytes(contents)
        error = refused("compile", "bad.onnx", "-o", "m.so")
        assert all(message in error for message in messages), error
    assert "no such file" in refused("compile", "missing.onnx", "-o", "m.so")
    assert "no size named 'm'" in refused("compile", source, "-o", "m.so", "--dim", "m=1")
    assert "does not exist" in refused("compile", source, "-o", "nowhere/m.so")
    assert "too large" in refused("compile", source, "-o", "m.so", **limit_file_size(1000))


def test_progress_shows_on_a_terminal_and_is_erased(cli_path, source, tmp_path):
    # The compiler waits at the first stage's dump, a pipe, until the test has seen the progress.
    (tmp_path / "stages").mkdir()
    os.mkfifo(tmp_path / "stages" / "01-read.txt")
    terminal, far_end = pty.openpty()
    command = [cli_path, "compile", source, "-o", "m.so", "--dump", "stages"]
    with subprocess.Popen(command, stderr=far_end, env={"TERM": "xterm"}) as process:
        os.close(far_end)
        shown = b""
        while b" s  read" not in shown and select.select([terminal], [], [], 30)[0]:
            shown += os.read(terminal, 1000)
        (tmp_path / "stages" / "01-read.txt").read_text()
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(terminal, 1000):
                shown += chunk
    os.close(terminal)
    assert process.returncode == 0
    assert b" s  read" in shown
    assert shown.endswith(b"\r\x1b[K")


def test_inspect(cli, library):
    report = json.loads(cli("inspect", library, "--json").stdout)
    assert report == tensmith.load(library).report
    lines = [line.split() for line in cli("inspect", library).stdout.splitlines()]
    for line in (["ids", "i64[n]"], ["y", "f32[n,", "3]"], ["n", "0..64"]):
        assert line in lines
    assert ["target", report["target"]] in [line[:2] for line in lines]
    assert {"workspace", report["kernels"][0]["name"]} <= {line[0] for line in lines if line}


def test_a_model_file_may_be_named_like_text_ir(cli, source, tmp_path):
    (tmp_path / "model.ir").write_bytes(source.read_bytes())
    cli("compile", "model.ir", "-o", "named.so")
    cli("compile", source, "-o", "plain.so")
    assert (tmp_path / "named.so").read_bytes() == (tmp_path / "plain.so").read_bytes()


def test_profilers_can_name_every_kernel(cli, library):
    kernels = json.loads(cli("inspect", library, "--json").stdout)["kernels"]
    symbols = subprocess.check_output(["nm", "--print-size", library], text=True).splitlines()
    sized_code = {line.split()[-1] for line in symbols if line.split()[2:3] == ["t"]}
    assert kernels
    assert {kernel["name"] for kernel in kernels} <= sized_code


@pytest.mark.parametrize("command", [["inspect"], ["bench"], ["run", "--output", "out"]])
def test_bad_libraries(refused, library, source, tmp_path, command):
    assert "No such file" in refused(*command, "bad.so")
    assert "not a regular file" in refused(*command, ".")
    whole = library.read_bytes()
    for contents, message in [
        (b"", "is empty"),
        (whole[:-100], "is truncated"),
        (source.read_bytes(), "is not a library compiled by tensmith"),
        (whole.replace(b'"entries":', b'"entries";'), "is damaged"),
    ]:
        (tmp_path / "bad.so").write_bytes(contents)
        assert message in refused(*command, "bad.so")


def test_a_library_for_another_machine(cli, refused, source):
    target = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    cli("compile", source, "-o", "m.so", "--target", target)
    assert target in cli("inspect", "m.so").stdout
    assert f"compiled for {target}" in refused("run", "m.so", *INPUTS, "--output", "out")


def test_a_full_standard_output_is_a_failure(cli_path, library):
    with open("/dev/full", "w") as full:
        done = subprocess.run([cli_path, "inspect", library], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"error: cannot write to the standard output\n")


# run


def test_run(cli, library):
    listed = json.loads(cli("run", library, *INPUTS, "--output", "a/b", "--json").stdout)
    assert listed["outputs"][1] == {
        "name": "z",
        "dtype": "f32",
        "shape": [2, 3],
        "file": "a/b/z.npy",
    }
    assert sorted(os.listdir("a/b")) == ["y.npy", "z.npy"]
    np.testing.assert_array_equal(np.load("a/b/y.npy"), TABLE[IDS] * SCALE, strict=True)

    np.save("ids.npy", IDS[:0])
    np.save("scale=.npy", SCALE[:0])
    done = cli("run", library, "-i", "scale=scale=.npy", "-i", "ids=ids.npy", "-o", "a/b")
    assert done.stdout == "a/b/y.npy  f32[0, 3]\na/b/z.npy  f32[0, 3]\n"
    assert np.load("a/b/y.npy").shape == (0, 3)


@pytest.mark.parametrize(
    "contents",
    [
        npy(np.asfortranarray(SCALE)),
        npy(SCALE.astype(">f4")),
        npy(SCALE, version=(2, 0)),
        npy(SCALE, version=(3, 0)),
    ],
    ids=["column-major", "big-endian", "version 2", "version 3"],
)
def test_npy_variants(cli, library, tmp_path, contents):
    (tmp_path / "scale.npy").write_bytes(contents)
    cli("run", library, *INPUTS, "--output", "out")
    np.testing.assert_array_equal(np.load("out/z.npy"), -SCALE, strict=True)


def test_dtypes_and_ranks(cli):
    arrays = {
        "bool": np.array([True, False]),
        "uint8": np.uint8([[200]]),
        "int16": np.int16([-3, 4]),
        "float16": np.float16([0.5, -2]),
        "bfloat16": np.array([1.5, -7], ml_dtypes.bfloat16),
        "double": np.array(0.1),
    }
    inputs = ", ".join(f"{kind}{list(x.shape) or ''} x_{kind}" for kind, x in arrays.items())
    body = " ".join(f"y_{kind} = Identity(x_{kind})" for kind in arrays)
    tensmith.compile(build(inputs, body)).save("m.so")
    for kind, value in arrays.items():
        np.save(kind, value)
    cli("run", "m.so", "-o", "out", "-i", *(f"x_{kind}={kind}.npy" for kind in arrays))
    for kind in arrays:
        got, given = np.load(f"out/y_{kind}.npy"), np.load(f"{kind}.npy")
        assert (got.dtype, got.shape, got.tobytes()) == (given.dtype, given.shape, given.tobytes())
    assert json.loads(cli("bench", "m.so", "--runs", "1", "--json").stdout)["runs"] == 1


def test_output_names_stay_in_the_folder(cli):
    model = build("float[2, 3] x", "a = Neg(x) b = Abs(x) c = Relu(x)")
    names = ["../up", ".._up", "n" * 300]
    for node, output, name in zip(model.graph.node, model.graph.output, names, strict=True):
        node.output[0] = output.name = name
    tensmith.compile(model).save("m.so")
    cli("run", "m.so", "--input", "x=scale.npy", "--output", "out")
    assert sorted(os.listdir("out")) == [".._up.npy", ".._up_0.npy", "n" * 200 + ".npy"]
    np.testing.assert_array_equal(np.load("out/.._up.npy"), abs(SCALE))
    np.testing.assert_array_equal(np.load("out/.._up_0.npy"), -SCALE)


class Advance(torch.nn.Module):
    """Indexes out of range on its second call, unless its state and its input are restored."""

    def __init__(self):
        super().__init__()
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, x, ids):
        rows = x[ids + self.position]
        self.position += 5
        ids += 5
        return rows


def test_mutated_inputs_and_state(cli):
    example = torch.tensor(TABLE), torch.tensor(IDS)
    torch.export.save(torch.export.export(Advance(), example), "m.pt2")
    cli("compile", "m.pt2", "-o", "m.so")
    np.save("x.npy", TABLE)
    done = cli("run", "m.so", "--input", "x=x.npy", "ids=ids.npy", "--output", "out", "--json")
    rows, updated = (output["file"] for output in json.loads(done.stdout)["outputs"])
    np.testing.assert_array_equal(np.load(rows), TABLE[IDS])
    assert (updated, np.load(updated).tolist()) == ("out/ids.updated.npy", [9, 5])
    np.testing.assert_array_equal(np.load("ids.npy"), IDS)
    assert "updated in place" in cli("inspect", "m.so").stdout
    assert json.loads(cli("bench", "m.so", "--runs", "3", "--json").stdout)["runs"] == 3


BAD_IDS = {
    "wrong dtype: expected i64[n], got i32[2]": npy(np.int32(IDS)),
    "wrong rank: expected i64[n], got i64[1, 2]": npy([IDS]),
    "input 'scale'": npy([0, 1, 2]),
    "index 5 is out of range for size 5": npy([0, 5]),
    "is empty": b"",
    "is not a .npy file": b"4, 0\n",
    "'ids.npy' is truncated\n": npy(IDS)[:20],
    "is truncated: i64[2] takes 16 bytes, but 15": npy(IDS)[:-1],
    "is too long": npy(IDS) + b"\0",
    "unknown .npy version 9": npy(IDS).replace(b"NUMPY\x01", b"NUMPY\x09"),
    "is damaged": npy(IDS).replace(b"(2,)", b"(-2)"),
    "impossible sizes": npy(IDS).replace(b"(2,), }" + b" " * 18, b"(%d,), }" % 2**62),
    "pickled": npy(np.array([4, None])),
    "structured": npy(np.zeros(2, [("a", "i8")])),
    "dtype '<c32'": npy(np.clongdouble(IDS)),
}


@pytest.mark.parametrize("message", BAD_IDS)
def test_bad_inputs(refused, library, tmp_path, message):
    (tmp_path / "ids.npy").write_bytes(BAD_IDS[message])
    assert message in refused("run", library, *INPUTS, "--output", "out")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("ids=ids.npy", "missing input 'scale'"),
        (
            "id=ids.npy",
            "no input is named 'id' (did you mean 'ids'?); "
            "the model takes ids: i64[n], scale: f32[n, 3]",
        ),
        ("ids=ids.npy ids=ids.npy", "given twice"),
        ("ids=missing.npy", "no such file"),
    ],
)
def test_bad_input_flags(refused, library, inputs, message):
    assert message in refused("run", library, "--output", "out", "--input", *inputs.split())


def test_outputs_are_written_together_or_not_at_all(refused, library, tmp_path):
    run = ["run", library, *INPUTS, "--output"]
    (tmp_path / "out" / "z.npy").mkdir(parents=True)
    (tmp_path / "out" / "y.npy").write_text("old")
    assert "not a regular file" in refused(*run, "out")
    assert "cannot make the folder" in refused(*run, "ids.npy")
    assert "too large" in refused(*run, "new/out", **limit_file_size(140))


# bench


@pytest.mark.parametrize(
    "flags", ["--dim n=2", "--dim scale.0=2", "--shape scale=2x3", "--input ids=ids.npy"]
)
def test_bench(cli, library, flags):
    done = cli("bench", library, *flags.split(), "--threads", "3", "--runs", "20", "--json")
    figures = json.loads(done.stdout)
    assert [tensor["shape"] for tensor in figures["inputs"]] == [[2], [2, 3]]
    assert (figures["threads"], figures["runs"]) == (3, 20)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]


def test_bench_as_text(cli, library):
    text = cli("bench", library, "--dim", "n=8", "--seconds", "0.01").stdout
    assert "scale: f32[8, 3]" in text
    assert "\nmedian " in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "the size 'n' is dynamic"),
        ("--dim m=1", "no size is named 'm'"),
        ("--dim n=", "is not a size"),
        ("--dim n=65", "64"),
        (f"--dim n={2**62}", "not enough memory"),
        ("--dim n=3 --input ids=ids.npy", "must be 3, given the other flags, not 2"),
        ("--shape scale=2x4", "must be 3, not 4"),
        ("--shape scale=2", "must have rank 2"),
        ("--shape bias=2", "no input is named 'bias'"),
    ],
)
def test_bad_bench_sizes(refused, library, flags, message):
    assert message in refused("bench", library, *flags.split())


# opt


def test_opt(cli, source, tmp_path):
    (tmp_path / "graph.ir").write_text(GRAPH)
    assert cli("opt", "graph.ir").stdout.count("neg") == 2
    cli("opt", "-p", "cse,simplify", "graph.ir", "-o", "simple.ir", "--dump", "stages")
    simple = (tmp_path / "simple.ir").read_text()
    assert "neg" not in simple
    assert cli("opt", "simple.ir").stdout == simple
    assert sorted(os.listdir("stages")) == ["01-cse.ir", "02-simplify.ir", "times.txt"]
    assert "f32[7, 3]" in cli("opt", source, "--dim", "n=7").stdout


def test_bad_text_ir(refused, tmp_path):
    (tmp_path / "graph.ir").write_text(GRAPH.replace("neg %a", "neg %c"))
    (tmp_path / "old.ir").write_text("old")
    assert "%c" in refused("opt", "graph.ir", "-o", "old.ir")
    assert "the input itself" in refused("opt", "graph.ir", "-o", "graph.ir")


# The demo


def test_demo(cli, run_c, repository, tmp_path):
    models, library = repository / "models", tmp_path / "model.so"
    cli("compile", models / "shapes.onnx", "-o", library)
    assert "4 of 4 answers are right" in run_c(models / "demo.c", library, models / "shapes.txt")

    label, _, rest = (models / "shapes.txt").read_text().split(" ", 2)
    (tmp_path / "wrong.txt").write_text(f"{label} 0.5 {rest}")
    with pytest.raises(AssertionError, match="3 of 4"):
        run_c(models / "demo.c", library, "wrong.txt")
