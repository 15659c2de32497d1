"""The command line with a CUDA target, under the stand-in driver."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest

from onnx_models import build, normal

TABLE, IDS = normal(5, 3), np.int64([4, 0, 1])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    body = """
        rows = Gather(table, ids) y = Neg(rows) determinant = Det(rows)
        mask = Greater(ids, one) places = NonZero(mask)
    """
    path = tmp_path_factory.mktemp("lookup") / "lookup.onnx"
    onnx.save(build("int64[3] ids", body, table=TABLE, one=np.int64(1)), path)
    return path


@pytest.fixture(scope="module")
def library(cli, source):
    path = source.with_suffix(".so")
    done = cli(
        "compile",
        source,
        "-o",
        path,
        "--target",
        "cuda:sm_90",
        "--precision",
        "tf32",
        "--dump",
        path.parent / "dump",
    )
    assert done.stdout + done.stderr == ""
    return path


def test_inspect_shows_registers_host_steps_and_waits(cli, library):
    without_driver = os.environ | {"TENSMITH_CUDA_DRIVER": "absent.so"}
    report = json.loads(cli("inspect", library, "--json", env=without_driver).stdout)
    assert [report[key] for key in ("target", "device", "precision")] == [
        "cuda:sm_90",
        "cuda",
        "tf32",
    ]
    (entry,) = report["entries"]
    on_host = [kernel for kernel in report["kernels"] if kernel["on_host"]]
    assert [kernel["name"] for kernel in on_host] == entry["host_steps"] != []
    assert all(not kernel["functions"] for kernel in on_host)
    functions = [function for kernel in report["kernels"] for function in kernel["functions"]]
    assert functions and all(f["registers"] > 0 and f["spill_bytes"] == 0 for f in functions)
    assert {cause for cause, count in entry["waits"].items() if count} == {"index_checks", "sizes"}

    text = cli("inspect", library).stdout
    for part in entry["host_steps"][0], "on the host", " registers", "index checks: ", "sizes: ":
        assert part in text


def test_the_dump_has_the_source_and_the_ptx(library):
    assert "__global__" in (library.parent / "dump/module0.cu").read_text()
    assert ".target sm_90" in (library.parent / "dump/module0.ptx").read_text()


def test_the_library_needs_only_the_c_library(library):
    dynamic = subprocess.run(["readelf", "-d", library], capture_output=True, text=True, check=True)
    needed = {line.split("[")[1][:-1] for line in dynamic.stdout.splitlines() if "NEEDED" in line}
    assert "libc.so.6" in needed and needed <= {"libc.so.6", "libm.so.6"}


def test_a_library_for_the_cpu_holds_nothing_for_a_gpu(cli, source, library, tmp_path):
    cli("compile", source, "-o", tmp_path / "cpu.so")
    assert b"cuLaunchKernel" in library.read_bytes()
    assert b"cuLaunchKernel" not in (tmp_path / "cpu.so").read_bytes()


def test_run(gpu, cli, library, tmp_path):
    np.save(tmp_path / "ids.npy", IDS)
    arguments = "run", library, "--input", f"ids={tmp_path / 'ids.npy'}", "-o", tmp_path / "out"
    done = cli(*arguments, status=1, env=os.environ | {"STAND_IN_DEVICES": "0"})
    assert "finds no GPU" in done.stderr and not (tmp_path / "out").exists()
    assert cli(*arguments).stderr == ""
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), -TABLE[IDS])
    np.testing.assert_array_equal(np.load(tmp_path / "out/places.npy"), [[0]])
    determinant = np.load(tmp_path / "out/determinant.npy")
    np.testing.assert_allclose(determinant, np.linalg.det(TABLE[IDS]), rtol=1e-5)


def test_bench_keeps_the_tensors_on_the_gpu(gpu, cli, tmp_path):
    onnx.save(build("float[n] x", "y = Neg(x)"), tmp_path / "neg.onnx")
    cli("compile", tmp_path / "neg.onnx", "-o", tmp_path / "neg.so", "--target", "cuda:sm_80")
    arguments = "bench", tmp_path / "neg.so", "--dim", "n=9", "--seconds", "0.001"
    # The input's own upload is the only copy.
    for function, nth in ("cuMemcpyHtoDAsync_v2", "2"), ("cuMemcpyDtoHAsync_v2", "1"):
        failing = {"STAND_IN_FAIL_FUNCTION": function, "STAND_IN_FAIL_CALL": nth}
        done = cli(*arguments, env=os.environ | failing)
        assert "GPU 0" in done.stdout and done.stderr == ""
    failing = {"STAND_IN_FAIL_FUNCTION": "cuMemcpyHtoDAsync_v2", "STAND_IN_FAIL_CALL": "1"}
    assert "cuMemcpyHtoDAsync" in cli(*arguments, status=1, env=os.environ | failing).stderr


def test_profile_lists_every_kernel_and_no_peaks(gpu, cli, library, tmp_path):
    arguments = "profile", library, "--seconds", "0.001"
    profile = json.loads(cli(*arguments, "--json", "--trace", tmp_path / "trace.json").stdout)
    report = json.loads(cli("inspect", library, "--json").stdout)
    launched = {kernel["name"] for kernel in report["kernels"] if kernel["launches"]}
    (entry,) = report["entries"]
    assert set(entry["host_steps"]) < {row["name"] for row in profile["kernels"]} <= launched
    assert profile["peak_gflops"] is profile["all_kernels"]["share_of_peak_gflops"] is None
    assert all(row["ms"] > 0 for row in profile["kernels"])
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "includes its launch" in cli(*arguments).stdout


@pytest.mark.parametrize(
    ("flags", "environment", "message"),
    [
        (["--precision", "tf32"], {}, "the precision tf32 needs a CUDA target"),
        (["--target", "cuda:sm_80", "--precision", "fp8"], {}, "unknown precision 'fp8'"),
        (["--target", "cuda:sm_80"], {"TENSMITH_NVRTC": "absent.so"}, "cannot load NVRTC"),
    ],
)
def test_a_compilation_that_cannot_succeed_fails_before_it_starts(
    cli, tmp_path, flags, environment, message
):
    (tmp_path / "damaged.onnx").write_bytes(b"\x08")
    arguments = "compile", tmp_path / "damaged.onnx", "-o", tmp_path / "model.so", *flags
    assert message in cli(*arguments, status=1, env=os.environ | environment).stderr
    assert os.listdir(tmp_path) == ["damaged.onnx"]
