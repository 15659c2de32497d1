"""The Python interface: sources, options, tensors in and out, saving, threads and errors."""

import array
import gc
import os
import platform
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch

import tensmith
from onnx_models import build, normal

WEIGHT = normal(3, 4)
TABLE = normal(5, 2)


def affine_source():
    return build(
        "float[n, 3] x, float[n, 4] b", "p = MatMul(x, w) y = Add(p, b) z = Neg(x)", w=WEIGHT
    )


def check_affine(outputs, x, b):
    assert type(outputs) is tuple
    y, z = outputs
    np.testing.assert_allclose(y, np.asarray(x) @ WEIGHT + np.asarray(b), rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(z, -np.asarray(x))


@pytest.fixture(scope="module")
def affine():
    return tensmith.compile(affine_source())


def from_function(function, *inputs):
    module = type("Function", (torch.nn.Module,), {"forward": staticmethod(function)})()
    return tensmith.compile(torch.export.export(module, inputs))


def run_python(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# Sources and options


def test_paths_are_told_apart_by_content(tmp_path):
    onnx.save(affine_source(), tmp_path / "onnx.pt2", format="protobuf")
    inputs = normal(2, 3), normal(2, 4)
    check_affine(tensmith.compile(str(tmp_path / "onnx.pt2"))(*inputs), *inputs)

    module, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "model.pt2")
    path = (tmp_path / "model.pt2").rename(tmp_path / "pt2.onnx")
    model = tensmith.compile(path)
    path.unlink()
    torch.testing.assert_close(model(x), (module(x),))


def test_signature(affine):
    assert affine.inputs == (
        tensmith.TensorInfo("x", "float32", ("n", 3)),
        tensmith.TensorInfo("b", "float32", ("n", 4)),
    )
    assert [str(info) for info in affine.outputs] == ["y: float32[n, 4]", "z: float32[n, 3]"]
    assert "x: float32[n, 3]" in repr(affine)
    assert affine.report["source"] == "onnx"


def test_dim_and_shape():
    assert tensmith.compile(affine_source(), dim={"n": 2}).outputs[0].shape == (2, 4)
    assert tensmith.compile(affine_source(), shape={"x": (5, 3)}).inputs[1].shape == (5, 4)
    bounded = tensmith.compile(affine_source(), dim={"n": (2, 3)})
    check_affine(bounded(normal(3, 3), normal(3, 4)), normal(3, 3), normal(3, 4))
    with pytest.raises(tensmith.Error, match=r"'x'.*4"):
        bounded(normal(4, 3), normal(4, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "z80"}, "z80"),
        ({"target": 3}, "target must be a string"),
        ({"dim": ["n=1"]}, "dim must be a dict"),
        ({"dim": {"m": 1}}, "no size named 'm'"),
        ({"dim": {"n": (3, 1)}}, "MIN..MAX"),
        ({"shape": {"x": (1, 2, 3)}}, "rank 3"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(affine_source(), **options)


def test_bad_sources(tmp_path):
    with pytest.raises(tensmith.Error, match=r"missing\.onnx.*no such file"):
        tensmith.compile(tmp_path / "missing.onnx")
    with pytest.raises(tensmith.Error, match=r"cannot compile a ReLU.*torch\.export"):
        tensmith.compile(torch.nn.ReLU())


def test_another_thread_can_interrupt_a_compilation(tmp_path):
    # The compiler waits at the first stage's dump, a pipe, until the other thread opens it.
    os.mkfifo(tmp_path / "01-read.txt")

    def interrupt():
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)
        return os.open(tmp_path / "01-read.txt", os.O_RDONLY | os.O_NONBLOCK)

    source = affine_source()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        reader = pool.submit(interrupt)
        tensmith.compile(source, dump=tmp_path)
    os.close(reader.result())
    signal.signal(signal.SIGINT, previous)
    assert not list(tmp_path.glob("*.ir"))


# Calls


def test_inputs_by_position_and_name(affine):
    x, b = normal(2, 3), normal(2, 4)
    for outputs in (affine(x, b), affine(x, b=b), affine(b=b, x=x)):
        assert all(type(output) is np.ndarray for output in outputs)
        check_affine(outputs, x, b)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        memoryview,
    ],
)
def test_any_layout(affine, arrange):
    x, b = arrange(normal(5, 3)), normal(5, 4)
    check_affine(affine(x, b), x, b)


def test_empty_batch(affine):
    assert [output.shape for output in affine(normal(0, 3), normal(0, 4))] == [(0, 4), (0, 3)]


def test_torch_in_gives_torch_out(affine):
    x, b = torch.randn(3, 5).T, torch.randn(6, 4, requires_grad=True)[1:]
    for outputs in (affine(x, b), affine(x.numpy(), b)):
        assert all(type(output) is torch.Tensor for output in outputs)
        check_affine(outputs, x, b.detach())


def test_a_lazily_negated_torch_tensor(affine):
    x, b = torch.randn(2, 3, dtype=torch.complex64).conj().imag, torch.randn(2, 4)
    assert x.is_neg()
    check_affine(affine(x, b), x.resolve_neg(), b)


def test_dlpack_buffers_and_numbers():
    class Foreign:
        def __dlpack__(self, **options):
            return np.float32([1, 2]).__dlpack__(**options)

    model = tensmith.compile(build("float[2] x, int8 k", "c = Cast<to = 1>(k) y = Mul(x, c)"))
    assert model(Foreign(), 3)[0].tolist() == [3, 6]
    assert model(array.array("f", [1, 2]), np.int8(-1))[0].tolist() == [-1, -2]
    for number in (128, 1.5):
        with pytest.raises(tensmith.Error, match=f"input 'k' has dtype int8.* hold {number}"):
            model(Foreign(), number)


def test_every_dtype_crosses():
    names = {"float": "float32", "double": "float64", "bfloat16": ml_dtypes.bfloat16}
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    kinds = [*names, "float16", "bool", *integers]
    inputs = ", ".join(f"{kind}[2, 3] x_{kind}" for kind in kinds)
    body = " ".join(f"y_{kind} = Transpose(x_{kind})" for kind in kinds)
    model = tensmith.compile(build(inputs, body))
    arrays = [np.arange(6).reshape(2, 3).astype(names.get(kind, kind)) for kind in kinds]
    for got, given in zip(model(*arrays), arrays, strict=True):
        np.testing.assert_array_equal(got, given.T, strict=True)
    tensors = [torch.arange(6).reshape(2, 3).to(getattr(torch, x.dtype.name)) for x in arrays]
    for got, given in zip(model(*tensors), tensors, strict=True):
        assert (got.dtype, got.tolist()) == (given.dtype, given.T.tolist())


def test_outputs_are_fresh_and_outlive_the_model():
    model = tensmith.compile(build("float[n] x", "y = Identity(x)"))
    for size in (3, 1 << 16, 1 << 20):
        x = normal(size)
        (first,), (second,) = model(x), model(-x)
        assert not np.shares_memory(first, x)
        first += 1
        np.testing.assert_array_equal(second, -x)
    del model
    gc.collect()
    np.testing.assert_array_equal(first, x + 1)


def test_a_model_without_inputs_returns_its_sources_kind():
    (from_onnx,) = tensmith.compile(build("", "y = Neg(w)", w=WEIGHT))()
    assert type(from_onnx) is np.ndarray
    np.testing.assert_array_equal(from_onnx, -WEIGHT)
    torch.testing.assert_close(from_function(lambda: torch.arange(3))(), (torch.arange(3),))


def test_mutated_inputs():
    def accumulate(total, x):
        total.add_(x)
        return total * 2

    model = from_function(accumulate, torch.zeros(3), torch.ones(3))
    assert [info.mutated for info in model.inputs] == [True, False]
    x = np.float32([1, 2, 3])
    for total in (np.zeros(6, np.float32), torch.zeros(6)):
        assert model(total[::2], x)[0].tolist() == [2, 4, 6]
        assert total.tolist() == [1, 0, 2, 0, 3, 0]

    for total, message in [
        (np.frombuffer(bytes(12), np.float32), "read-only"),
        (np.zeros(3, ">f4"), "byte-swapped"),
        (torch.zeros(3, requires_grad=True), "requires grad"),
        (torch.zeros(1).expand(3), "overlap itself"),
        (x, "overlap input 'x'"),
    ]:
        with pytest.raises(tensmith.Error, match=f"input 'total' is updated in place.*{message}"):
            model(total, x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 3)), r"'x' has the wrong dtype: expected f32\[n, 3\], got f64\[2, 3\]"),
        (torch.zeros(2, 3, dtype=torch.int64), "'x' has the wrong dtype"),
        (np.zeros((2, 3), np.clongdouble), "'x' has the wrong dtype.*complex256"),
        (torch.zeros(2, 3, dtype=torch.complex64), "'x' has the wrong dtype.*c64"),
        (np.full((2, 3), "text"), "'x' has the wrong dtype"),
        (normal(6), r"'x' has the wrong rank: expected f32\[n, 3\], got f32\[6\]"),
        (normal(2, 5), "'x' has the wrong size"),
        (normal(7, 3), "'b'.*7"),
        ([[1.0, 2.0, 3.0]] * 2, "'x' must be a NumPy array.*got a list"),
        (None, "'x' must be a NumPy array"),
        (torch.zeros(2, 3, device="meta"), "'x' must be on the CPU"),
        (torch.zeros(2, 3).to_sparse(), "cannot use input 'x'"),
    ],
)
def test_bad_tensors(affine, x, message):
    with pytest.raises(tensmith.Error, match=message):
        affine(x, normal(2, 4))
    check_affine(affine(normal(2, 3), normal(2, 4)), normal(2, 3), normal(2, 4))


@pytest.mark.parametrize(
    ("count", "names", "message"),
    [
        (1, [], "missing input 'b'"),
        (0, ["b"], "missing input 'x'"),
        (3, [], "too many inputs"),
        (1, ["x"], "'x' is given twice"),
        (1, ["bias"], "no input is named 'bias'"),
    ],
)
def test_bad_arguments(affine, count, names, message):
    with pytest.raises(tensmith.Error, match=f"{message}.*the model takes"):
        affine(*[normal(2, 3)] * count, **dict.fromkeys(names, normal(2, 4)))


def test_index_out_of_range():
    model = tensmith.compile(build("int64[n] i", "y = Gather(table, i)", table=TABLE))
    for index in (5, -6, 2**40):
        with pytest.raises(tensmith.Error, match="out of range for size 5"):
            model(np.int64([0, index]))
    np.testing.assert_array_equal(model(np.int64([4, -5]))[0], TABLE[[4, 0]])


# State and parameters


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([1.0, 2.0]))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.total += x
        self.calls += 1
        return self.total * self.calls


def test_state():
    x = torch.ones(2)
    model = tensmith.compile(torch.export.export(Counter(), (x,)))
    assert [model(x)[0].tolist() for _ in range(2)] == [[2, 3], [6, 8]]
    saved = model.read_state()
    assert (saved["total"].tolist(), saved["calls"].tolist()) == ([3, 4], 2)
    model.reset_state()
    assert model(x)[0].tolist() == [2, 3]
    model.write_state(saved)
    assert model(x)[0].tolist() == [12, 15]

    for bad in ({"other": x}, {"total": torch.ones(3)}, {"total": np.ones(2)}):
        with pytest.raises(tensmith.Error, match=f"state.* '{next(iter(bad))}'"):
            model.write_state({"calls": 100} | bad)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model, [x] * 200))
    assert model.read_state()["calls"] == 203


def test_with_parameters(affine, tmp_path):
    assert [info.name for info in affine.parameters] == ["w"]
    x, b = normal(2, 3), normal(2, 4)
    weight = 2 * WEIGHT
    derived = affine.with_parameters({"w": weight})
    weight[:] = 0
    derived.save(tmp_path / "derived.so")
    for model in (derived, tensmith.load(tmp_path / "derived.so")):
        np.testing.assert_allclose(model(x, b)[0], x @ (2 * WEIGHT) + b, rtol=1e-5, atol=1e-5)
    check_affine(affine(x, b), x, b)
    with pytest.raises(tensmith.Error, match="no parameter named 'v'"):
        affine.with_parameters({"v": weight})
    with pytest.raises(tensmith.Error, match="'w' has the wrong size"):
        affine.with_parameters({"w": weight.T})


# Saving and loading


def test_loading_a_replaced_file_gives_the_new_model(affine, tmp_path):
    path = tmp_path / "model.so"
    affine.save(path)
    assert sorted(os.listdir(tmp_path)) == ["model.h", "model.so"]
    x, b = normal(2, 3), normal(2, 4)
    first, not_yet_called = tensmith.load(path), tensmith.load(str(path))
    check_affine(first(x, b), x, b)
    tensmith.compile(build("float[2, 3] x", "y = Abs(x)")).save(path)
    np.testing.assert_array_equal(tensmith.load(path)(x)[0], abs(x))
    for model in (first, not_yet_called):
        check_affine(model(x, b), x, b)


def test_dropped_models_leave_no_files_open_or_mapped(affine, tmp_path):
    affine.save(tmp_path / "dropped.so")
    x, b = normal(2, 3), normal(2, 4)
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    model = tensmith.load(tmp_path / "dropped.so")
    check_affine(model(x, b), x, b)
    assert "dropped.so" in Path("/proc/self/maps").read_text()
    del model
    assert "dropped.so" not in Path("/proc/self/maps").read_text()
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_bad_library_paths(affine, tmp_path):
    for name, message in [("model.dll", r"must end in \.so"), ("no/model.so", "does not exist")]:
        with pytest.raises(tensmith.Error, match=message):
            affine.save(tmp_path / name)
    assert os.listdir(tmp_path) == []
    path = tmp_path / "model.so"
    with pytest.raises(tensmith.Error, match="No such file"):
        tensmith.load(path)
    affine.save(path)
    whole = path.read_bytes()
    for contents, message in [
        (b"", "is empty"),
        (whole[: len(whole) // 2], "is truncated"),
        (affine_source().SerializeToString(), "is not a library compiled by tensmith"),
        (whole.replace(b'"entries":', b'"entries";'), "is damaged"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(tensmith.Error, match=message):
            tensmith.load(path)


def test_a_model_for_another_machine_saves_but_does_not_run(tmp_path):
    target = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    tensmith.compile(affine_source(), target=target).save(tmp_path / "model.so")
    with pytest.raises(tensmith.Error, match=f"compiled for {target} and cannot run"):
        tensmith.load(tmp_path / "model.so")(normal(2, 3), normal(2, 4))


# Threads and processes


def test_threads_share_a_model(affine):
    def call(rows):
        x, b = normal(rows, 3), normal(rows, 4)
        check_affine(affine(x, b), x, b)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(1, 6000, 30)))


def test_a_process_can_end_while_daemon_threads_call(affine, tmp_path):
    affine.save(tmp_path / "model.so")
    script = """
import sys, threading
import numpy as np
import tensmith

model = tensmith.load(sys.argv[1])
called = threading.Semaphore(0)

def serve(rows):
    x, b = np.ones((rows, 3), np.float32), np.ones((rows, 4), np.float32)
    while True:
        model(x, b)
        called.release()

for rows in (1, 1000, 100000):
    threading.Thread(target=serve, args=[rows], daemon=True).start()
for _ in range(100):
    called.acquire()
print("done")
"""
    assert run_python(script, tmp_path / "model.so") == "done\n"


def test_models_share_one_pool_that_survives_a_fork_and_need_only_numpy(tmp_path):
    onnx.save(build("float[n] x", "y = Exp(x)"), tmp_path / "model.onnx")
    script = """
import os, sys
sys.modules.update(torch=None, onnx=None, ml_dtypes=None)
import numpy as np
import tensmith

def count_threads():
    return len(os.listdir("/proc/self/task"))

def call_all():
    before = count_threads()
    for model in models:
        assert (model(np.zeros(1 << 20, np.float32))[0] == 1).all()
    print(count_threads() - before, flush=True)

models = [tensmith.compile(sys.argv[1]) for _ in range(3)]
call_all()
if os.fork() == 0:
    call_all()
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert run_python(script, tmp_path / "model.onnx", TENSMITH_NUM_THREADS="3") == "2\n2\n"
