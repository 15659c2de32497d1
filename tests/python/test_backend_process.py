"""How torch.compile's back end shares a process and a disk: records, threads, forks and memory."""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from backend_checks import assert_as_eager, compiled
from tensmith._torch.backend import handoff
from torch_models import randn

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.fixture
def traces(monkeypatch):
    """One entry for each graph that goes through AOTAutograd."""
    graphs, trace = [], handoff.compile_with_autograd
    monkeypatch.setattr(
        handoff, "compile_with_autograd", lambda *given: graphs.append(None) or trace(*given)
    )
    return graphs


def forget_all():
    torch.compiler.reset()
    gc.collect()


def layer(x, weight, total):
    total.add_(x.sum(0))
    y = nn.functional.gelu(x @ weight)
    return y, y[1:].t(), x[0]


def layer_inputs(rows=3):
    return randn(rows, 4), randn(4, 6), randn(4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_recorded_graph_is_neither_traced_nor_compiled_again(compilations, traces, dynamic):
    def function(x, weight, total):
        return layer(x, weight, total)[::2]

    for _ in range(2):
        forget_all()
        with torch.no_grad():  # else AOTAutograd has to show the view of an input to autograd
            assert_as_eager(compiled(function, dynamic=dynamic), function, layer_inputs)
    assert (len(traces), len(compilations)) == (1, 1)


def test_a_record_holds_only_for_its_constants_layouts_and_modes(compilations):
    def scaled(factor):
        return lambda x: torch.ones(3) / (x @ x * factor)

    x = randn(3, 3).abs()
    for factor, tensor in [(0.0, x), (-0.0, x), (2, x), (2, x.t()), (2, x.double())]:
        forget_all()
        assert_as_eager(compiled(scaled(factor)), scaled(factor), lambda tensor=tensor: [tensor])
    with torch.autocast("cpu"):
        assert_as_eager(compiled(scaled(2)), scaled(2), lambda: [x], rtol=0.02, atol=0)
    assert len(compilations) == 6


def test_a_record_brings_the_guards_that_tracing_added(compilations, traces):
    def function(x):
        return torch.ops.aten.slice(x, 0, 0, 5) * 2

    for _ in range(2):
        forget_all()
        fast = compiled(function, dynamic=True)
        for size in (9, 3, 12):
            assert_as_eager(fast, function, lambda size=size: [randn(size)])


def test_a_changed_function_of_the_user_is_traced_again(compilations):
    factors = [2]

    @torch.compiler.allow_in_graph
    def opaque(x):
        return x * factors[0]

    for factors[0] in (2, 3):
        forget_all()
        assert_as_eager(compiled(lambda x: opaque(x)), opaque, lambda: [randn(3)])


def test_training_graphs_come_from_the_cache(compilations):
    for _ in range(2):
        forget_all()
        x = randn(4).requires_grad_()
        compiled(lambda x: x.sin().sum())(x).backward()
        torch.testing.assert_close(x.grad, x.cos())
    assert len(compilations) == 2


def test_damaged_entries_are_rebuilt(compilations):
    for damaged in range(3):
        forget_all()
        assert_as_eager(compiled(torch.sin), torch.sin, lambda: [randn(4)])
        files = Path(os.environ["TENSMITH_CACHE_DIR"]).glob("entries/????????????????*")
        entries = sorted(files, key=lambda path: path.stat().st_size)
        assert len(entries) == 2  # the record, and the library
        contents = entries[damaged % 2].read_bytes()
        entries[damaged % 2].write_bytes(contents[:-9] + b"different")
    assert len(compilations) == 2


def heavy(x):
    for _ in range(4):
        x = (x @ x).tanh()
    return x


def others_share_of_cpu(work):
    """Of the process's CPU time, what other threads than this one took."""
    whole, own = time.process_time(), time.thread_time()
    work()
    return 1 - (time.thread_time() - own) / (time.process_time() - whole)


def test_calls_use_as_many_of_torchs_threads_as_are_set():
    fast, x, before = compiled(heavy), randn(512, 512) / 20, torch.get_num_threads()
    shares = {}
    try:
        for threads in (2, 1):
            torch.set_num_threads(threads)
            want = heavy(x)
            torch.testing.assert_close(fast(x), want)
            time.sleep(0.3)  # idle threads stop spinning
            started = len(os.listdir("/proc/self/task"))
            shares[threads] = others_share_of_cpu(lambda: [fast(x) for _ in range(10)])
            assert len(os.listdir("/proc/self/task")) <= started
    finally:
        torch.set_num_threads(before)
    assert shares[1] < 0.05 < shares[2]


def test_threads_may_share_a_compiled_function():
    fast = compiled(heavy, dynamic=True)
    inputs = [randn(size, size) / 10 for size in range(40, 200, 4)]
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fast, inputs))
    torch.testing.assert_close(together, list(map(fast, inputs)), rtol=0, atol=0)


def test_a_long_call_releases_the_gil_and_yields_to_ctrl_c():
    def count(limit):
        return torch.while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))[0]

    fast = compiled(count)
    assert fast(torch.tensor(3)) == 3
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        fast(torch.tensor(2 * 10**9))
    assert time.monotonic() - started < 5
    assert fast(torch.tensor(4)) == 4


FORKING = """
import os, signal, sys, torch

def function(x):
    return (x @ x).tanh()

torch.set_num_threads(2)
x = torch.randn(400, 400) / 20
want, fast = function(x).numpy(), torch.compile(function, backend="tensmith")
assert "tensmith" in sys.modules
fast(x)
torch.compile(torch.cos, backend="tensmith")(torch.ones(3, requires_grad=True))
assert torch.ops.aten.upsample_nearest1d.default in torch.export.default_decompositions()
if (child := os.fork()) == 0:
    signal.alarm(100)
    small = torch.compile(torch.sin, backend="tensmith")(torch.zeros(3))
    os._exit(0 if abs(fast(x).numpy() - want).max() < 1e-5 and small.tolist() == [0] * 3 else 1)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_it_needs_no_import_or_compiler_leaves_export_intact_and_survives_a_fork():
    environment = {**os.environ, "PATH": ""}
    subprocess.run([sys.executable, "-c", FORKING], env=environment, check=True, timeout=300)


def test_a_compiled_module_pickles():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), randn(2, 4)
    fast = compiled(model)
    fast(x)
    torch.testing.assert_close(pickle.loads(pickle.dumps(fast))(x), model(x))


def footprint():
    forget_all()
    return (
        len(os.listdir("/proc/self/fd")),
        Path("/proc/self/maps").read_text().count("memfd"),
        int(Path("/proc/self/statm").read_text().split()[1]) * 4096,
    )


@pytest.mark.parametrize("compiles", [15, pytest.param(1000, marks=pytest.mark.slow)])
def test_libraries_and_memory_are_given_back(compiles, monkeypatch):
    # pytest would keep every record of PyTorch's trace log, some 30 for each compile.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "disabled", True)

    def work(first):
        for number in range(first, first + compiles):
            torch.compiler.reset()
            fast, x = compiled(lambda x, n=number: x.exp() + n), randn(100, 100)
            for _ in range(200):
                fast(x)

    work(0)
    descriptors, mappings, resident = footprint()
    work(compiles)
    after = footprint()
    assert after[0] <= descriptors
    assert after[1] <= mappings
    # PyTorch itself keeps some 50 KB for each compile.
    assert after[2] - resident < 4e6 + 1e5 * compiles
