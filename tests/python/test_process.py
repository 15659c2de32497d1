"""Good manners in a process: signals, forks, growth, pickles, the disk, and type stubs."""

import ast
import copy
import json
import multiprocessing
import os
import pickle
import platform
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
import torch

import tensmith
from onnx_models import build, normal
from tensmith import _native

FOREVER = 2**62


def run_python(script, *arguments, timeout=120):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Looping(torch.nn.Module):
    """Counts to `limit`, and then updates its input and its state in several kernels."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor([2.0, 3.0]))
        self.register_buffer("small", torch.zeros(2))
        self.register_buffer("large", torch.zeros(1 << 16))
        self.register_buffer("halves", torch.zeros(3, dtype=torch.float16))

    def forward(self, limit, x):
        (count,) = torch.while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))
        for tensor in (x, self.small, self.large, self.halves):
            tensor += count
        return self.small * self.scale


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("looping") / "model.so"
    with torch.no_grad():
        program = torch.export.export(Looping(), (torch.tensor(1), torch.zeros(4)))
    tensmith.compile(program).save(path)
    return path


@pytest.fixture
def looping(library):
    return tensmith.load(library)


def step(model, limit=1):
    return model(limit, np.zeros(4, np.float32))[0].tolist()


def values_of_state(model):
    return {float(value) for array in model.read_state().values() for value in np.unique(array)}


# Signals


@contextmanager
def signal_soon(handler=signal.default_int_handler):
    """Sends SIGINT after 50 ms, and requires the block to end well before anyone would give up."""
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    start = time.monotonic()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - start < 3


def test_ctrl_c_stops_an_endless_call_that_then_has_changed_nothing(looping):
    x = np.zeros(4, np.float32)
    with signal_soon(), pytest.raises(KeyboardInterrupt):
        looping(FOREVER, x)
    assert not x.any() and values_of_state(looping) == {0}
    assert step(looping, 5) == [10, 15]


def test_ctrl_c_stops_a_run_of_kernels():
    body = " ".join(f"x{i + 1} = MatMul(x{i}, x0)" for i in range(200))
    model = tensmith.compile(build("float[n, n] x0", body))
    x = np.eye(1500, dtype=np.float32)  # 1.3 Tflop
    with signal_soon(), pytest.raises(KeyboardInterrupt):
        model(x)
    np.testing.assert_array_equal(model(x[:9, :9])[0], x[:9, :9])


def test_ctrl_c_stops_a_loop_without_kernels():
    def spin(go):
        return torch.while_loop(lambda go: go.clone(), lambda go: (go.clone(),), (go,))

    module = type("Spin", (torch.nn.Module,), {"forward": staticmethod(spin)})()
    model = tensmith.compile(torch.export.export(module, (torch.tensor(False),)))
    with signal_soon(), pytest.raises(KeyboardInterrupt):
        model(True)


def test_ctrl_c_stops_a_long_compilation():
    body = " ".join(f"y{n} = Softmax(x{n})" for n in range(2, 1500))
    source = build(", ".join(f"float[3, {n}] x{n}" for n in range(2, 1500)), body)
    with signal_soon(), pytest.raises(KeyboardInterrupt):
        tensmith.compile(source)


def test_a_compilation_leaves_signals_to_their_handlers():
    def caught():
        with open("/proc/self/status") as status:
            mask = int(status.read().split("SigCgt:")[1].split()[0], 16)
        return [mask >> (number - 1) & 1 for number in (signal.SIGHUP, signal.SIGUSR1)]

    source, before = build("float[n] x", "y = Neg(x)"), caught()
    with ThreadPoolExecutor(1) as pool:
        compiles = pool.submit(lambda: [tensmith.compile(source) for _ in range(5)])
        while not compiles.done():
            assert caught() == before
        compiles.result()


def test_a_handler_can_save_the_state_but_not_change_it(looping, tmp_path):
    def handler(*_):
        looping.save_state(tmp_path / "state.safetensors")
        assert values_of_state(pickle.loads(pickle.dumps(looping))) == {7}
        looping.reset_state()

    step(looping, 7)
    with signal_soon(handler), pytest.raises(tensmith.Error, match="a signal handler can read"):
        step(looping, FOREVER)
    looping.reset_state()
    looping.load_state(tmp_path / "state.safetensors")
    assert values_of_state(looping) == {7}


def test_a_call_goes_on_after_a_handler_that_returns(looping):
    def handler(*_):
        during.append(values_of_state(looping))

    # Ever longer calls, until the handler runs within one and so sees the earlier state.
    for limit in (2**power for power in range(20, 30)):
        during = []
        looping.reset_state()
        with signal_soon(handler):
            assert step(looping, limit) == [2 * limit, 3 * limit]
        if during == [{0}]:
            return
    pytest.fail("no handler ran during a call")


def test_a_call_stops_whole_or_not_at_all(run_c, tmp_path):
    class Updating(torch.nn.Module):
        def forward(self, x, y, z):
            step = x.cos().mean()
            for tensor in (x, y, z):
                tensor.add_(step).sin_()
            return step

    # Kernels this large run one by one, and a question falls due before each.
    inputs = tuple(torch.zeros((1 << 22) + extra) for extra in range(3))
    tensmith.compile(torch.export.export(Updating(), inputs)).save(tmp_path / "model.so")
    (tmp_path / "stop.c").write_text("""
#include <stdio.h>
#include "model.h"

static int32_t tire(void* patience) { return (*(int*)patience)-- == 0; }

int main(void) {
  static float data[3][(1 << 22) + 2];
  const int64_t sizes[] = {1 << 22, (1 << 22) + 1, (1 << 22) + 2};
  TensmithTensor inputs[3], output = {0};
  for (int i = 0; i < 3; ++i) inputs[i] = (TensmithTensor){data[i], TENSMITH_F32, 1, sizes + i};
  TensmithInstance* instance = NULL;
  tensmith_instance_create(tensmith_model(), &instance, NULL);
  TensmithStatus status = TENSMITH_INTERRUPTED;
  for (int answers = 0; status == TENSMITH_INTERRUPTED; ++answers) {
    int patience = answers;
    TensmithPoll poll = {sizeof poll, &patience, tire};
    TensmithContext context = {.size = sizeof context, .poll = &poll};
    status = tensmith_call(instance, 0, inputs, 3, &output, 1, &context, NULL);
    printf("%d:%d\\n", status, (data[0][0] != 0) + (data[1][0] != 0) + (data[2][0] != 0));
  }
  return 0;
}""")
    *stopped, finished = run_c(tmp_path / "stop.c", tmp_path / "model.so").split()
    assert (set(stopped), finished) == ({"7:0"}, "0:3")


# Forks

FORKING = """
import os, signal, sys, threading, time
import numpy as np
import tensmith

def in_thread(work):
    def repeat():
        while True:
            work()
    threading.Thread(target=repeat, daemon=True).start()

def in_child(work):
    if os.fork() == 0:
        signal.alarm(30)
        work()
        os._exit(0)
    assert os.wait()[1] == 0

def step(model, limit=1):
    return model(limit, np.zeros(4, np.float32))[0]
"""


def test_a_child_compiles_and_calls_whatever_other_threads_were_doing(library, tmp_path):
    onnx.save(build("float[n, m] x", "y = Abs(x) z = Softmax(x)"), tmp_path / "model.onnx")
    script = """
def compile_and_call():
    assert tensmith.compile(sys.argv[2])(-np.ones((500, 500), np.float32))[0].min() == 1

def check():
    values = [np.unique(array) for array in busy.read_state().values()]
    assert values[0].tolist() == values[1].tolist() and len(values[1]) == 1, values
    assert step(busy)[0] == 2 * (values[0] + 1)
    compile_and_call()

busy = tensmith.load(sys.argv[1])
for work in (compile_and_call, compile_and_call, lambda: step(busy)):
    in_thread(work)
for number in range(8):
    time.sleep(number * 0.002)
    in_child(check)
print("done", flush=True)
os._exit(0)
"""
    assert run_python(FORKING + script, library, tmp_path / "model.onnx") == "done\n"


def test_an_endless_call_holds_up_neither_a_fork_nor_the_child_nor_ctrl_c(library):
    script = """
model = tensmith.load(sys.argv[1])
in_thread(lambda: step(model, 2**62))
time.sleep(0.2)
in_child(lambda: print(step(model), flush=True))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    step(model)  # waits for its turn
except KeyboardInterrupt:
    print("interrupted")

lazy = tensmith.load(sys.argv[1])
in_thread(lambda: lazy._loading.here().acquire() and time.sleep(100))
time.sleep(0.1)
in_child(lambda: step(lazy))
"""
    assert run_python(FORKING + script, library) == "[2. 3.]\ninterrupted\n"


# Growth

GROWTH = """
import ctypes, gc, json, os, pickle, sys
import numpy as np
import tensmith

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]

mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Heap

def measure():
    gc.collect()
    sys._clear_type_cache()  # which holds up to 4096 names
    with open("/proc/self/maps") as maps, open("/proc/self/statm") as pages:
        return {
            "heap": mallinfo().used + mallinfo().mapped,
            "objects": sys.getallocatedblocks(),
            "resident": int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
            "mappings": len(maps.readlines()),
            "descriptors": len(os.listdir("/proc/self/fd")),
            "threads": len(os.listdir("/proc/self/task")),
        }

def compile_and_call(number):
    # Names and bounds that no earlier model had.
    size = f"{number:06}".replace("0", "z").rjust(7, "n")
    model = tensmith.compile(source.replace(b"nnnnnnn", size.encode()), dim={size: (1, 9 + number)})
    assert model(np.ones((2, 4), np.float32))[0].tolist() == [[4] * 4] * 2

def call(number):
    looping(1, np.zeros(4, np.float32))
    plain(np.ones((number % 50, 4), np.float32))
    try:
        plain(np.ones(4, np.float32))
    except tensmith.Error:
        pass
    if number % 100 == 0:
        derived = plain.with_parameters({"w": np.zeros((4, 4), np.float32)})
        pickle.loads(pickle.dumps(derived))(np.ones((1, 4), np.float32))

with open(sys.argv[1], "rb") as file:
    source = file.read()
plain, looping = tensmith.compile(source), tensmith.load(sys.argv[2])
work, count = globals()[sys.argv[3]], int(sys.argv[4])
for number in range(count // 2):
    work(number)
before = measure()
for number in range(count, 2 * count):
    work(number)
print(json.dumps({name: value - before[name] for name, value in measure().items()}))
"""


@pytest.mark.parametrize(
    ("work", "count"),
    [
        ("compile_and_call", 30),
        ("call", 10_000),
        pytest.param("compile_and_call", 2000, marks=pytest.mark.slow),
        pytest.param("call", 200_000, marks=pytest.mark.slow),
    ],
)
def test_nothing_grows(library, tmp_path, work, count):
    source = build("float[nnnnnnn, 4] x", "y = MatMul(x, w)", w=np.ones((4, 4), np.float32))
    onnx.save(source, tmp_path / "model.onnx")
    growth = json.loads(
        run_python(GROWTH, tmp_path / "model.onnx", library, work, count, timeout=900)
    )
    print(growth)
    assert growth["descriptors"] == growth["threads"] == 0 and growth["mappings"] < 10
    assert growth["objects"] < 100 and growth["heap"] < 100_000 and growth["resident"] < 8 << 20


def test_a_process_holds_more_models_than_descriptors(library):
    script = """
import pickle, resource, sys
import numpy as np
import tensmith

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
pickled = pickle.dumps(tensmith.load(sys.argv[1]))
models = [pickle.loads(pickled) for _ in range(100)]
for number in range(200):
    if number >= 100:
        models.append(tensmith.load(sys.argv[1]))
    assert models[number](number, np.zeros(4, np.float32))[0][0] == 2 * number
"""
    run_python(script, library)


# Pickles and copies


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_the_parameters_and_its_own_state(looping, clone, tmp_path):
    assert step(clone(looping)) == [2, 3]
    derived = looping.with_parameters({"scale": np.float32([10, 100])})
    assert step(clone(derived)) == [10, 100]
    step(derived, 4)
    copied = clone(derived)
    assert values_of_state(copied) == {4}
    assert (step(copied), step(clone(copied)), step(derived, 3)) == (
        [50, 500],
        [60, 600],
        [70, 700],
    )
    copied.save(tmp_path / "copy.so")
    copied.reset_state()
    assert step(copied) == step(tensmith.load(tmp_path / "copy.so")) == [10, 100]
    assert values_of_state(looping) == {0}


def test_state_of_a_dtype_that_numpy_lacks_pickles():
    class Total(torch.nn.Module):
        def forward(self, x):
            return self.total.add_(x) + 1

    module, x = Total(), torch.tensor(1.5, dtype=torch.bfloat16)
    module.register_buffer("total", torch.zeros_like(x))
    model = tensmith.compile(torch.export.export(module, (x,)))
    model(x)
    assert pickle.loads(pickle.dumps(model))(x)[0].item() == 4


def test_a_shallow_copy_shares_the_state(looping):
    step(looping)
    assert (step(copy.copy(looping)), step(looping)) == ([4, 6], [6, 9])


def test_a_copy_made_during_calls_has_the_state_between_two(looping):
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(lambda: [step(looping) for _ in range(3000)])
        while not calls.done():
            state = copy.deepcopy(looping).read_state()
            assert state["small"][0] == state["large"][-1]


def test_models_and_errors_cross_to_a_spawned_process(looping):
    step(looping, 4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(looping, 1, np.zeros(4, np.float32)).result()[0].tolist() == [10, 15]
        with pytest.raises(tensmith.Error, match="'x' has the wrong dtype"):
            pool.submit(looping, 1, np.zeros(4)).result()
    error = pickle.loads(pickle.dumps(tensmith.InternalError("why")))
    assert (type(error), error.args) == (tensmith.InternalError, ("why",))


def test_sessions_and_models_for_other_machines_pickle():
    source, x = build("float[n] x", "y = Neg(x)"), normal(3)
    options = tensmith.SessionOptions()
    options.intra_op_num_threads = 1
    session = tensmith.InferenceSession(source.SerializeToString(), options)
    session = pickle.loads(pickle.dumps(session))
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)
    assert session._model._load().thread_limit == 1
    target = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    foreign = pickle.loads(pickle.dumps(copy.deepcopy(tensmith.compile(source, target=target))))
    with pytest.raises(tensmith.Error, match=f"compiled for {target}"):
        foreign(x)


# The disk, and types


def test_an_exported_program_compiles_without_its_weights_on_disk():
    # `wchar` counts calls of `write`, and `write_bytes` the mapped pages of a disk too.
    def written():
        with open("/proc/self/io") as counts:
            return {name: int(count) for name, count in (line.split(": ") for line in counts)}

    layer, x = torch.nn.Linear(2048, 2048), torch.randn(2, 2048)  # 16 MiB
    program = torch.export.export(layer, (x,))
    before = written()
    model = tensmith.compile(program)
    after = written()
    assert all(after[name] - before[name] < 4 << 20 for name in ("wchar", "write_bytes"))
    torch.testing.assert_close(model(x)[0], layer(x))


def test_the_stub_agrees_with_the_module():
    def declared(body):
        for node in body:
            if isinstance(node, ast.AnnAssign):
                yield node.target.id
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name

    def public(names):
        return {name for name in names if not name.startswith("_")}

    with open(os.path.join(tensmith.__path__[0], "_native.pyi")) as stub:
        body = ast.parse(stub.read()).body
    assert public(declared(body)) == public(vars(_native))
    for node in body:
        if isinstance(node, ast.ClassDef):
            assert public(declared(node.body)) == public(vars(getattr(_native, node.name)))
