"""CUDA models in Python without PyTorch: options, NVIDIA's packages and DLPack."""

import ctypes
import gc
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import stand_in
import tensmith

pytestmark = pytest.mark.usefixtures("gpu")

SOURCE = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    scaled (float[n, 3] x, float[3] scale) => (float[n, 3] y, bool[n, 3] above)
    <float[3] scale = {1, 2, 3}> {
        y = Mul(x, scale)
        above = Greater(x, scale)
    }""")
SCALE = np.array([1, 2, 3], np.float32)


@pytest.fixture(scope="module")
def model(gpu):
    return tensmith.compile(SOURCE, target="cuda:sm_80")


@pytest.fixture(autouse=True)
def faultless():
    with stand_in.faultless():
        yield


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
    )


def contents_of(capsule):
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return DLTensor.from_address(address)


class Producer:
    """An array of another framework. Its upload is still pending, on a stream of its own."""

    def __init__(self, array, gpu=0):
        self.array, self.gpu = array, gpu
        self.stream = stand_in.create_stream(device=gpu)
        self.address = stand_in.allocate(array.nbytes, gpu)
        stand_in.write(self.address, array.ravel("K"), self.stream, gpu)

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream):
        with stand_in.current(self.gpu):
            event = stand_in.make("cuEventCreate", 0)
            stand_in.call("cuEventRecord", event, self.stream)
            stand_in.call("cuStreamWaitEvent", stream, event, 0)
            stand_in.call("cuEventDestroy_v2", event)
        capsule = self.array.__dlpack__()
        tensor = contents_of(capsule)
        tensor.data, tensor.device[:] = self.address, self.__dlpack_device__()
        return capsule


def consume(array, dtype):
    """Reads it on a stream that waits for no other."""
    gpu = array.__dlpack_device__()[1]
    stream = stand_in.create_stream(device=gpu)
    capsule = array.__dlpack__(stream=stream)
    tensor = contents_of(capsule)
    assert (tensor.device[0], tensor.dtype[1]) == (2, 8 * np.dtype(dtype).itemsize)
    return stand_in.read(tensor.data, tensor.sizes[: tensor.rank], dtype, stream, gpu)


def test_dlpack_arrays_stay_on_their_gpu(model):
    x = np.asfortranarray(np.arange(12, dtype=np.float32).reshape(4, 3))
    with stand_in.settings(devices=2):
        model(Producer(x, 1))
        given = Producer(x, 1)
        with stand_in.counting() as change:
            y, above = model(given)
        assert change.bytes_up == change.bytes_down == 0
        assert y.__dlpack_device__() == (2, 1)
        np.testing.assert_array_equal(consume(y, np.float32), x * SCALE)
        np.testing.assert_array_equal(consume(above, np.bool_), x > SCALE)
        gc.collect()  # what earlier tests left
        with stand_in.counting() as change:
            del y, above
            gc.collect()
        assert change.live_allocations == -2


def test_optional_inputs_may_lie_on_the_gpu(model):
    x = np.ones((2, 3), np.float32)
    y, _ = model(x, scale=Producer(-SCALE))
    np.testing.assert_array_equal(consume(y, np.float32), -x * SCALE)
    np.testing.assert_array_equal(model(x)[0], x * SCALE)


def test_errors_name_their_cause(model):
    x = np.ones((2, 3), np.float32)
    with pytest.raises(tensmith.Error, match="'x' has the wrong dtype"):
        model(Producer(x.astype(np.int32)))
    given = Producer(x)
    model(given)
    with stand_in.settings(memory_bytes=0), pytest.raises(tensmith.Error, match="out of memory"):
        model(given)
    with pytest.raises(tensmith.Error, match=r"'x' is on cuda:0, but.* compiled for the CPU"):
        tensmith.compile(SOURCE)(given)
    for precision in "fp8", 32:
        with pytest.raises(tensmith.Error, match=r"precision.*tf32"):
            tensmith.compile(SOURCE, target="cuda:sm_80", precision=precision)


def test_nvidias_libraries_from_pip_need_no_setting(tmp_path):
    product = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        product (float[4096, 4096] x) => (float[4096, 4096] y) { y = MatMul(x, x) }""")
    onnx.save(product, tmp_path / "model.onnx")
    unset = ("TENSMITH_NVRTC", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    script = """if True:
        import sys, tensmith
        tensmith.compile("model.onnx", target="cuda:sm_90").save("first.so")
        assert "torch" not in sys.modules
        print(open("/proc/self/maps").read())"""
    del environment["TENSMITH_CUBLAS"]
    options = {"cwd": tmp_path, "env": environment, "check": True, "text": True}
    loaded = subprocess.run(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, **options
    ).stdout
    assert all(f"/nvidia/cu13/lib/lib{name}.so" in loaded for name in ("nvrtc", "cublas"))
    command = ["compile", "model.onnx", "--target", "cuda:sm_90", "-o", "second.so"]
    subprocess.run([sys.executable, "-m", "tensmith", *command], **options)
    for name in "first.so", "second.so":
        assert tensmith.load(tmp_path / name).report["target"] == "cuda:sm_90"
