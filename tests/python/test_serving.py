"""A model under load, or short of memory or threads. tests/runtime/serving has the programs."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch

import tensmith
from torch_models import export

# As in answers.h.
VERSIONS, ROWS, DEPTH, HIDDEN, COLUMNS = 3, 4096, 64, 160, 8
# More threads than a small machine has cores, so that they are descheduled at awkward times.
ENVIRONMENT = {"TENSMITH_NUM_THREADS": "4"}


def integers(seed, *shape):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(seed)).float()


class Picker(torch.nn.Module):
    def __init__(self, version):
        super().__init__()
        self.wide = torch.nn.Parameter(integers(3 * version, HIDDEN, DEPTH))
        self.bias = torch.nn.Parameter(integers(3 * version + 1, HIDDEN))
        self.narrow = torch.nn.Parameter(integers(3 * version + 2, HIDDEN, COLUMNS))
        self.register_buffer("calls", torch.tensor(0), persistent=False)

    def layers(self, x):
        hidden = torch.nn.functional.linear(x, self.wide, self.bias).relu()
        return hidden, hidden.sum(1) > 1000

    def forward(self, x):
        hidden, is_picked = self.layers(x)
        return hidden[is_picked] @ self.narrow, hidden.sum(0), self.calls.add_(1).clone()


@torch.no_grad()
def write_model(folder, **options):
    rows = integers(100, ROWS, DEPTH)
    answers = [rows]
    for version in range(VERSIONS):
        module = Picker(version)
        hidden, is_picked = module.layers(rows)
        assert 0.2 < is_picked.float().mean() < 0.8
        answers += [torch.zeros(HIDDEN), hidden.cumsum(0), is_picked, hidden @ module.narrow]
        safetensors.torch.save_file(module.state_dict(), folder / f"{version}.safetensors")
    torch.cat([answer.flatten() for answer in answers]).numpy().tofile(folder / "answers")
    program = export(Picker(0), rows[:9], dynamic=({0: torch.export.Dim("rows")},))
    tensmith.compile(program, **options).save(folder / "model.so")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, repository):
    folder = tmp_path_factory.mktemp("serving")
    write_model(folder)
    for copy in range(2):
        shutil.copy(folder / "model.so", folder / f"{copy}.so")
    for name in "crowd", "hardship":
        source = repository / "tests" / "runtime" / "serving" / f"{name}.c"
        flags = ["-std=c99", "-O1", "-Wall", "-Wextra", "-Werror", "-I.", "-pthread"]
        subprocess.run(["cc", *flags, source, "./model.so", "-o", name], cwd=folder, check=True)
    return folder


def attempt(folder, program, *arguments, **environment):
    return subprocess.run(
        [folder / program, *map(str, arguments)],
        cwd=folder,
        env=os.environ | ENVIRONMENT | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )


def run(folder, *command, **environment):
    done = attempt(folder, *command, **environment)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    return done.stdout


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_eight_threads_get_right_answers_from_changing_weights_in_flat_memory(folder):
    *usage, counts = records(run(folder, "crowd", 100_000))
    assert counts["switches"] == 1000 and counts["calls_during_switches"] > 0
    first, last = usage[1], usage[-1]
    assert last["threads"] == 4  # so the pool has served
    assert last["descriptors"] == first["descriptors"]
    assert last["heap"] - first["heap"] < 128 << 10  # a switch that leaked would add 45 KB
    assert last["resident"] - first["resident"] < 4 << 20
    assert last["mappings"] - first["mappings"] < 10


def test_a_child_calls_whatever_other_threads_were_doing(folder):
    assert records(run(folder, "crowd", 2000, "fork"))[-1]["forks_during_calls"] > 0


def test_each_allocation_can_fail(folder):
    assert int(run(folder, "hardship", "allocations")) > 40


def test_a_call_fails_while_the_address_space_is_short_and_then_works(folder):
    assert int(run(folder, "hardship", "address-space")) > 3


@pytest.mark.parametrize("allowed", [0, 1])
def test_the_threads_that_can_be_made_do_all_the_work(folder, allowed):
    assert int(run(folder, "hardship", "threads", allowed)) == 1 + allowed


def test_unloading_leaves_nothing(folder):
    _, first, *_, last = records(run(folder, "hardship", "unload"))
    assert last["resident"] - first["resident"] < 1 << 20 and last["heap"] - first["heap"] < 4096
    assert last["mappings"] == first["mappings"] and last["descriptors"] == first["descriptors"]
    assert last["threads"] <= 4  # the kernel may still list the workers that have just ended


def test_an_idle_model_uses_no_time(folder):
    threads, microseconds = map(int, run(folder, "hardship", "idle").split())
    assert threads == 4 and microseconds < 3000


# From Python

PRELUDE = """
import gc, json, os, resource, sys
import numpy as np
import tensmith

def bytes_of_process(field):
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[field]) * os.sysconf("SC_PAGE_SIZE")

rows = np.fromfile("answers", np.float32, 4096 * 64).reshape(-1, 64)
"""


def run_script(folder, script):
    return run(folder, sys.executable, "-c", PRELUDE + script, OPENBLAS_NUM_THREADS="1")


def test_python_survives_a_lack_of_memory(folder):
    script = """
model, many = tensmith.load("model.so"), np.tile(rows, (64, 1))
small, _, _ = model(rows[:9])
limits = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (bytes_of_process(0) + (32 << 20), limits[1]))
try:
    model(many)
except tensmith.Error as error:
    print(error)
scores, _, calls = model(rows[:9])
assert np.array_equal(scores, small) and calls == 2
resource.setrlimit(resource.RLIMIT_AS, limits)
assert np.array_equal(model(many)[0], np.tile(model(rows)[0], (64, 1)))
"""
    assert run_script(folder, script).startswith("cannot allocate")


def test_python_loads_and_replaces_without_growth(folder):
    script = """
def usage():
    gc.collect()
    with open("/proc/self/maps") as maps:
        counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")]
        return [bytes_of_process(1), len(maps.readlines()), *counts]

kept = tensmith.load("1.so")
for turn in range(300):
    if turn == 60:
        before = usage()
    for model in kept, tensmith.load("model.so"):
        model(rows[: 500 - turn % 50])
        model.load_weights(f"{turn % 3}.safetensors")
print(json.dumps([now - then for now, then in zip(usage(), before)]))
"""
    resident, mappings, descriptors, threads = json.loads(run_script(folder, script))
    assert resident < 4 << 20 and mappings < 5 and descriptors == threads == 0


def test_python_threads_call_many_models(folder):
    x = integers(5, 300, DEPTH)
    modules = [Picker(number % VERSIONS) for number in range(12)]
    models = [
        tensmith.load(folder / f"{number % 2}.so").with_weights(
            folder / f"{number % 3}.safetensors"
        )
        for number in range(12)
    ]

    def call(turn):
        part, module = x[: turn * 37 % 300], modules[turn % 12]
        scores, _, _ = models[turn % 12](part)
        hidden, is_picked = module.layers(part)
        assert torch.equal(scores, hidden[is_picked] @ module.narrow)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(600)))
    assert [model.read_state()["calls"] for model in models] == [50] * 12


# Under ThreadSanitizer


class Sanitized:
    """Builds crowd.c, the runtime and the model's generated code, all with the sanitizer."""

    FLAGS = ("-fsanitize=thread", "-O1", "-g", "-fPIC", "-Wno-override-module")

    def __init__(self, folder, repository):
        self.folder, self.repository = folder, repository
        # The sanitizer sees no access of more than 16 bytes.
        target = "x86-64-v2" if platform.machine() == "x86_64" else "aarch64"
        write_model(folder, target=target, dump=folder / "dump")
        section = ["objcopy", "--dump-section", ".tensmith.weights=weights", "model.so", "copy.so"]
        subprocess.run(section, cwd=folder, check=True)
        sources = [self.prepare(path) for path in (folder / "dump").glob("*.ll")]
        sources += (repository / "runtime").glob("*.cpp")
        sources.append(repository / "tests" / "runtime" / "serving" / "crowd.c")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            names = [source.name for source in sources]
            self.objects = dict(zip(names, pool.map(self.compile, sources), strict=True))

    def prepare(self, path):
        """Asks for the instrumentation, and puts the weights in the place that is kept for them."""
        weights = (self.folder / "weights").read_bytes()
        array = f'[{len(weights)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in weights) + '"'
        text = re.sub(r'\[\d+ x i8\] c"placeholder\\00"', lambda _: array, path.read_text())
        path.write_text(re.sub(r"(?m)^(define .*\))", r"\1 sanitize_thread", text))
        return path

    def compile(self, source, *flags):
        output = self.folder / f"{source.name}{len(flags)}.o"
        if source.suffix == ".cpp":
            flags += ("-std=c++20", "-fno-exceptions", "-fno-rtti", f"-I{self.repository}")
        elif source.suffix == ".c":
            flags += (f"-I{self.folder}",)
        subprocess.run(["clang-22", *self.FLAGS, *flags, "-c", source, "-o", output], check=True)
        return output

    def attempt(self, calls, **replaced):
        objects = self.objects | {f"{name}.cpp": path for name, path in replaced.items()}
        command = ["clang-22", *self.FLAGS, *objects.values(), "-lm", "-o", self.folder / "crowd"]
        subprocess.run(command, check=True)
        return attempt(self.folder, "crowd", calls, TSAN_OPTIONS="halt_on_error=1")


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory, repository):
    return Sanitized(tmp_path_factory.mktemp("sanitized"), repository)


@pytest.mark.slow
def test_the_sanitizer_finds_no_race(sanitized):
    done = sanitized.attempt(5000)
    print(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    *usage, counts = records(done.stdout)
    assert usage[-1]["threads"] >= 4 and counts["calls_during_switches"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pool", "binding"])
def test_the_sanitizer_finds_a_planted_race(sanitized, name):
    orders = "ACQUIRE", "RELEASE", "ACQ_REL"
    relaxed = [f"-D__ATOMIC_{order}=__ATOMIC_RELAXED" for order in orders]
    source = sanitized.repository / "runtime" / f"{name}.cpp"
    done = sanitized.attempt(5000, **{name: sanitized.compile(source, "-w", *relaxed)})
    assert done.returncode != 0 and "ThreadSanitizer: data race" in done.stderr


@pytest.mark.slow
def test_the_sanitizer_sees_into_kernels(sanitized):
    # Neighbouring threads both run the task at their border.
    source = sanitized.folder / "planted.cpp"
    text = (sanitized.repository / "runtime" / "launch.cpp").read_text()
    planted = text.replace("arguments, first, last,", "arguments, first - (first > 0), last,")
    assert planted != text
    source.write_text(planted)
    done = sanitized.attempt(5000, launch=sanitized.compile(source))
    assert re.search(r"ThreadSanitizer: data race.*\n.*\n +#0 k\d+_", done.stderr), done.stderr
