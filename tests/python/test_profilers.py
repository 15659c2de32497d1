"""gdb and perf name the kernels, in every way that code gets loaded."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensmith
from onnx_models import build, normal

KERNEL = "k0_wave"
X = normal(1 << 16)


def wave(scale):
    source = build(f"float[{X.size}] x", "s = Sin(x) y = Mul(s, w)", w=np.full_like(X, scale))
    source.graph.node[-1].name = "wave"
    return source


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("profilers")
    onnx.save(wave(2), path / "model.onnx")
    np.save(path / "x.npy", X)
    model = tensmith.compile(path / "model.onnx")
    assert [kernel["name"] for kernel in model.report["kernels"]] == [KERNEL]
    for suffix in (".so", ".a", ".tsm"):
        model.save(path / f"model{suffix}")
    return path


# What the tools go by


def listed_libraries():
    """The dynamic loader's list, which a debugger reads."""

    class Info(ctypes.Structure):
        _fields_ = (("address", ctypes.c_size_t), ("name", ctypes.c_char_p))

    names = set()
    visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Info), ctypes.c_size_t, ctypes.c_void_p)
    visit = visitor(lambda info, *_: names.add(os.fsdecode(info.contents.name)) or 0)
    ctypes.CDLL(None).dl_iterate_phdr(visit, None)
    return names


def load_and_call(make, scale=2):
    """Gives the model, and the path that is listed for it."""
    before = listed_libraries()
    model = make()
    np.testing.assert_allclose(model(X)[0], scale * np.sin(X), atol=1e-5)
    (path,) = listed_libraries() - before
    return model, path


def test_a_file_is_listed_by_its_name_but_told_by_its_contents(folder, tmp_path):
    path = Path(shutil.copy(folder / "model.so", tmp_path))
    _model, listed = load_and_call(lambda: tensmith.load(path))
    assert not listed.startswith("/proc/") and path.samefile(listed)

    not_yet_loaded = tensmith.load(shutil.copy(path, tmp_path / "other.so"))
    for each in (path, tmp_path / "other.so"):
        tensmith.compile(wave(3)).save(each)
    load_and_call(lambda: not_yet_loaded, scale=2)
    before = listed_libraries()
    ctypes.CDLL(str(path))
    assert listed_libraries() - before == {str(path)}
    np.testing.assert_allclose(tensmith.load(path)(X)[0], 3 * np.sin(X), atol=1e-5)


@pytest.mark.parametrize("make", ["compile:model.onnx", "load:model.tsm"])
def test_the_path_of_code_in_memory_never_leads_to_another_file(folder, make):
    function, name = make.split(":")
    _model, listed = load_and_call(lambda: getattr(tensmith, function)(folder / name))
    ends = [end for _ in range(16) for end in os.pipe()]  # a debugger would wait on these
    try:
        assert not os.path.exists(listed)
    finally:
        for end in ends:
            os.close(end)


def test_under_a_debugger_the_path_lasts_as_long_as_the_model(folder):
    script = f"""
import ctypes, os, resource, tensmith
from test_profilers import listed_libraries
assert ctypes.CDLL(None).ptrace(0, 0, None, None) == 0  # PTRACE_TRACEME
before, descriptors = listed_libraries(), len(os.listdir("/proc/self/fd"))
model = tensmith.load("{folder}/model.tsm")
(path,) = listed_libraries() - before
with open(path, "rb") as file:
    assert b"{KERNEL}" in file.read()
del model
assert len(os.listdir("/proc/self/fd")) == descriptors

resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
models = [tensmith.load("{folder}/model.tsm") for _ in range(40)]
assert len(listed_libraries() - before) == 40
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, check=True, timeout=120
    )


def test_code_is_kept_in_a_folder_on_request(folder, tmp_path, monkeypatch):
    tensmith.compile(wave(3)).save(tmp_path / "other.tsm")
    kept = tmp_path / "kept"
    monkeypatch.setenv("TENSMITH_KEEP_CODE", str(kept))
    assert tensmith.load(folder / "model.so")(X) and not kept.exists()

    # These two have the same code.
    first, _ = load_and_call(lambda: tensmith.load(folder / "model.tsm"))
    load_and_call(lambda: tensmith.load(tmp_path / "other.tsm"), scale=3)
    np.testing.assert_allclose(first(X)[0], 2 * np.sin(X), atol=1e-5)

    model, listed = load_and_call(lambda: tensmith.compile(folder / "model.onnx"))
    path = Path(listed).resolve()
    assert path.parent == kept.resolve() and str(path) in Path("/proc/self/maps").read_text()
    del model
    assert KERNEL.encode() in path.read_bytes()


def test_an_archive_keeps_the_names_and_unwind_tables(folder):
    listing = subprocess.check_output(["readelf", "-W", "-s", "-S", folder / "model.a"], text=True)
    assert re.search(rf"FUNC +LOCAL .* {KERNEL}$", listing, re.MULTILINE)
    assert ".eh_frame" in listing


def test_a_folder_that_cannot_be_made_is_an_error(cli, folder, tmp_path):
    env = os.environ | {"TENSMITH_KEEP_CODE": str(tmp_path / "no" / "such")}
    error = cli("bench", folder / "model.tsm", "--runs", 1, status=1, env=env).stderr
    assert f"TENSMITH_KEEP_CODE in '{tmp_path}/no/such': No such file" in error
    assert not any(tmp_path.iterdir())


# The tools themselves. Each program makes as many calls as its last argument says.

C_PROGRAM = f"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(int argc, char** argv) {{
  static float x[{X.size}];
  const int64_t sizes[] = {{{X.size}}};
  TensmithInstance* instance;
  if (tensmith_instance_create(tensmith_model(), &instance, NULL)) return 1;
  for (long i = 0; i < atol(argv[argc - 1]); ++i) {{
    TensmithTensor input = {{x, TENSMITH_F32, 1, sizes}}, output = {{0}};
    if (tensmith_call(instance, 0, &input, 1, &output, 1, NULL, NULL)) return 1;
    if (i == 0) puts("calling"), fflush(stdout);
  }}
}}
"""
CPP_PROGRAM = f"""
#include <tensmith/tensmith.h>
#include <iostream>
int main(int argc, char** argv) {{
  const auto function = tensmith::jit([](const tensmith::Tensor& x) {{ return x.sin(); }});
  const tensmith::Tensor x = tensmith::tensor(std::vector({X.size}, 1.F));
  for (long i = 0; i < std::stol(argv[argc - 1]); ++i) {{
    function(x);
    if (i == 0) std::cout << "calling" << std::endl;
  }}
}}
"""
PYTHON_PROGRAM = """
import sys, numpy, tensmith
x = numpy.load("x.npy")
{}
for i in range(int(sys.argv[-1])):
    model(x)
    if i == 0:
        print("calling", flush=True)
"""
TORCH = "import torch; x = torch.tensor(x); model = torch.compile(torch.sin, backend='tensmith')"
FROM_FILES = ["c:model.so", "c:model.a", "bench:model.so", "load:model.so"]
FROM_MEMORY = ["c:model.tsm", "bench:model.tsm", "load:model.tsm", "compile:model.onnx"]
FROM_MEMORY += ["torch:", "jit:"]


@dataclass
class Program:
    command: list
    kernel: str = KERNEL
    is_in_memory: bool = False
    says_when_calling: bool = True


@pytest.fixture(scope="module", params=FROM_FILES + FROM_MEMORY)
def program(request, folder, cli_path, repository):
    way, name = request.param.split(":")
    include, lib = tensmith.get_include(), Path(tensmith.get_include()).with_name("lib")
    built = folder / f"{way}-{name}.out"
    program = Program([built], is_in_memory=request.param in FROM_MEMORY)
    if way == "c":
        (folder / "main.c").write_text(C_PROGRAM)
        opener = repository / "tests/python/processors/model_of_package.c"
        files = [opener, lib / "libtensmith_loader.a"] if program.is_in_memory else [folder / name]
        command = ["cc", f"-I{include}", f"-I{folder}", "main.c", *files, "-lm", "-o", built]
        subprocess.run(command, cwd=folder, check=True)
    elif way == "jit":
        (folder / "main.cpp").write_text(CPP_PROGRAM)
        link = [lib / "libtensmith.so", f"-Wl,-rpath,{lib}", "-o", built]
        subprocess.run(
            ["g++", "-std=c++20", f"-I{include}", "main.cpp", *link], cwd=folder, check=True
        )
    elif way == "bench":
        program.command, program.says_when_calling = [cli_path, "bench", name, "--runs"], False
    else:
        setup = TORCH if way == "torch" else f"model = tensmith.{way}('{name}')"
        (folder / f"call_{way}_{name}.py").write_text(PYTHON_PROGRAM.format(setup))
        program.command = [sys.executable, f"call_{way}_{name}.py"]
    if way in ("torch", "jit"):
        program.kernel = "k0_sin"
    return program


def environment(**more):
    """With one thread, since the backtrace of a worker ends in its pool."""
    threads = {"TENSMITH_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return os.environ | threads | {"PACKAGE": "model.tsm", **more}


def run(command, folder, **variables):
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def gdb(folder, *steps):
    """A file of commands ends at the first that fails."""
    (folder / "steps.gdb").write_text("\n".join(steps))
    return ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", "-x", "steps.gdb"]


def stop_at_start(folder, kernel):
    return gdb(folder, "set breakpoint pending on", f"break {kernel}", "run", "stepi 20", "bt")


def check_backtrace(output, kernel):
    """From within the kernel, where only its unwind table leads on, to the program's start."""
    frames = re.findall(r"^#\d+ +(?:0x\w+ in )?(.*?) \(", output, re.MULTILINE)
    assert frames[0] == kernel, output
    entry = next(i for i, frame in enumerate(frames) if frame.startswith("entry"))
    assert "run_tasks" in frames[1] and frames[entry - 1] == "tensmith_host_launch", output
    assert frames[-1] in ("main", "_start"), output


@pytest.mark.slow
def test_gdb_stops_in_a_kernel(program, folder):
    steps = stop_at_start(folder, program.kernel)
    check_backtrace(run([*steps, "--args", *program.command, "1"], folder), program.kernel)


@pytest.mark.slow
def test_gdb_stops_in_a_kernel_under_the_command_run(folder, cli_path, tmp_path):
    command = [cli_path, "run", "model.tsm", "--input", "x=x.npy", "--output", tmp_path]
    steps = stop_at_start(folder, KERNEL)
    check_backtrace(run([*steps, "--args", *command], folder), KERNEL)


def attach(command, steps, folder, is_calling, **variables):
    test, prctl = os.getpid(), ctypes.CDLL(None).prctl
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: prctl(0x59616D61, test, 0, 0, 0),  # PR_SET_PTRACER: our gdb may attach
    ) as process:
        try:
            while not is_calling(process):
                assert process.poll() is None
            return run([*steps, "-p", str(process.pid)], folder)
        finally:
            process.kill()


def has_said_so(process):
    return process.stdout.readline() == "calling\n"


def has_mapped_its_code(process):
    """And is past the end of `dlopen`, before which gdb would not know of it."""
    maps = Path(f"/proc/{process.pid}/maps").read_text()
    time.sleep(0.5)
    return re.search(r"r-xp.*(model|/kept/.*)\.so", maps)


def keeping(program, tmp_path):
    return {"TENSMITH_KEEP_CODE": str(tmp_path / "kept")} if program.is_in_memory else {}


@pytest.mark.slow
def test_gdb_attaches(program, folder, tmp_path):
    steps = gdb(folder, f"break {program.kernel}", "continue", "stepi 20", "bt")
    is_calling = has_said_so if program.says_when_calling else has_mapped_its_code
    command = [*program.command, "1000000"]
    output = attach(command, steps, folder, is_calling, **keeping(program, tmp_path))
    check_backtrace(output, program.kernel)


@pytest.mark.slow
def test_gdb_attaches_though_pipes_have_taken_the_descriptors(folder):
    setup = "model = tensmith.compile('model.onnx'); import os; [os.pipe() for _ in range(16)]"
    command = [sys.executable, "-c", PYTHON_PROGRAM.format(setup), "1000000"]
    assert "#0 " in attach(command, gdb(folder, "bt"), folder, has_said_so)


@pytest.mark.slow
def test_perf_names_the_kernel(program, folder, tmp_path):
    data = tmp_path / "perf.data"
    record = ["perf", "record", "--event=cpu-clock:u", "--freq=999", "--no-buildid", "-o", data]
    run([*record, *program.command, "5000"], folder, **keeping(program, tmp_path))
    report = run(["perf", "report", "--stdio", "--sort=symbol", "-n", "-i", data], folder)
    samples = re.search(rf"% +(\d+) +\[\.\] {program.kernel}\s", report, re.MULTILINE)
    assert samples and int(samples[1]) > 20, report
