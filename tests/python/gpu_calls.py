"""What the tests of the runtime for a GPU share."""

import contextlib
from ctypes import byref, c_uint64

import numpy as np
import pytest

import c_abi
import stand_in
import tensmith
from c_abi import CUDA, Failure, Library, view

LIVE = "live_allocations", "live_objects", "context_references", "context_depth"


def compiled(factory, source, target="cuda:sm_80"):
    path = factory.mktemp("library") / "model.so"
    tensmith.compile(source, target=target).save(path)
    return path


def leave_nothing(gpu):
    """No test breaks a rule of the driver, or leaves anything with it."""
    for device in 0, 1:
        with gpu.settings(devices=2):
            gpu.synchronize(device=device)
            gpu.synchronize(0, device)
    with gpu.faultless() as change:
        yield
    assert {name: getattr(change, name) for name in LIVE} == dict.fromkeys(LIVE, 0)


class Memory(contextlib.ExitStack):
    """The caller's own tensors and streams on the GPU."""

    def upload(self, array, device=0):
        address = stand_in.upload(array, device)
        self.callback(stand_in.free, address, device)
        return view(np.ascontiguousarray(array), address, CUDA, device)

    def part(self, base, select):
        """Uploads `base`, and gives it with the view of it that `select` makes."""
        whole, part = self.upload(base), select(base)
        return whole, view(part, whole.data + part.ctypes.data - base.ctypes.data, CUDA)

    def stream(self):
        stream = stand_in.create_stream()
        self.callback(stand_in.destroy_stream, stream)
        return stream


def own_memory(tidy):
    with Memory() as stack:
        yield stack


def download(tensor, stream=0):
    assert tensor.device == CUDA
    return stand_in.read(tensor.data, tensor.shape, tensor.numpy_dtype, stream, tensor.device_index)


@contextlib.contextmanager
def refused(status, message):
    with pytest.raises(Failure, match=message) as caught:
        yield
    assert caught.value.status == status


@contextlib.contextmanager
def instance_of(path):
    with Library(path) as library, library.instance() as instance:
        yield instance


def assert_all_close(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


@contextlib.contextmanager
def capturing(stream):
    """Gives a list that holds the executable graph after the block."""
    graph, made = c_uint64(), []
    with stand_in.current():
        stand_in.call("cuStreamBeginCapture_v2", stream, 0)
        try:
            yield made
        finally:
            stand_in.call("cuStreamEndCapture", stream, byref(graph))
            made.append(stand_in.make("cuGraphInstantiateWithFlags", graph, 0))
            stand_in.call("cuGraphDestroy", graph)


def replay_and_destroy(graph, stream):
    with stand_in.current():
        stand_in.call("cuGraphLaunch", graph, stream)
        stand_in.call("cuGraphExecDestroy", graph)
    stand_in.synchronize(stream)


def attempt_with_each_call_failing(gpu, work):
    with gpu.counting() as whole:
        work()
    reported = 0
    for nth in range(1, whole.calls + 1):
        try:
            with gpu.failing(nth):
                work()
        except Failure as failure:
            assert failure.status == c_abi.DEVICE_ERROR, (nth, failure)
            assert "failed with CUDA_ERROR_UNKNOWN" in str(failure) and str(failure)[:2] == "cu"
            reported += 1
        # Only popping the context can give it back.
        while gpu.counters().context_depth > 0:
            gpu.call("cuCtxPopCurrent_v2", None)
    return reported, whole.calls
