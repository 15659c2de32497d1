"""The stand-in driver finds what is wrong in shipped kernels that were spoiled, and in calls."""

import ctypes
import re
from ctypes import byref, c_uint64, c_void_p

import numpy as np
import pytest
import torch

import tensmith
from torch_models import compile_program, randn

# Adds 1 to an element for each thread.
INCREMENT = b"""
.version 8.0
.target sm_80
.address_size 64
.visible .entry increment(.param .u64 data) .maxntid 128, 1, 1
{
  .reg .b32 %r<3>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd1, [data];
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd2, %r1, 4;
  add.s64 %rd3, %rd1, %rd2;
  ld.global.u32 %r2, [%rd3];
  add.s32 %r2, %r2, 1;
  st.global.u32 [%rd3], %r2;
  ret;
}
"""
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def substitution(pattern, replacement):
    """An edit of PTX, whose `count` tells how often it applied."""

    def edit(ptx):
        edited, count = re.subn(pattern, replacement, ptx)
        edit.count += count
        return edited

    edit.count = 0
    return edit


def check_twins(gpu, function, inputs, edit, message, folder):
    """The library is right as it is, and stopped once it is edited."""
    model = compile_program(function, *inputs, target="cuda:sm_80")
    model.save(folder / "twin.so")
    with gpu.faultless():
        torch.testing.assert_close(model(*inputs)[0], function(*inputs))
    with gpu.editing_ptx(edit):
        with pytest.raises(tensmith.Error, match=r"CUDA_ERROR_(LAUNCH_FAILED|ILLEGAL_ADDRESS)"):
            tensmith.load(folder / "twin.so")(*inputs)
        assert edit.count > 0
        assert re.search(message, gpu.last_message())


def test_a_removed_barrier_is_caught(gpu, tmp_path):
    edit = substitution(r"\b(bar|barrier)\.sync[^;]*;", "")
    check_twins(gpu, lambda x: x.T.contiguous(), [randn(96, 128)], edit, "barrier", tmp_path)


def test_a_removed_wait_for_copies_is_caught(gpu, tmp_path):
    edit = substitution(r"cp\.async\.wait_(group|all)[^;]*;", "")
    factors = [torch.randint(-3, 4, shape).half() for shape in [(64, 128), (128, 64)]]
    check_twins(gpu, torch.matmul, factors, edit, "cp.async", tmp_path)


def test_an_overrun_is_caught(gpu, tmp_path):
    edit = substitution(r"(st\.global[^\[]*\[%rd\d+)\]", r"\1+16]")
    check_twins(gpu, torch.neg, [randn(4096)], edit, "allocation", tmp_path)


class Increment:
    def __init__(self, gpu):
        self.gpu = gpu
        self.module = gpu.make("cuModuleLoadData", INCREMENT)
        self.function = gpu.make("cuModuleGetFunction", self.module, b"increment")
        self.data = gpu.upload(np.zeros(128, np.int32))

    def launch(self, blocks=1, threads=128, shared=0, stream=0):
        address = c_uint64(self.data)
        parameters = (c_void_p * 1)(ctypes.addressof(address))
        shape = blocks, 1, 1, threads, 1, 1, shared
        self.gpu.call("cuLaunchKernel", self.function, *shape, stream, parameters, None)

    def allow_shared(self, size):
        self.gpu.call("cuFuncSetAttribute", self.function, MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def value(self, stream=0):
        return self.gpu.read(self.data, 1, np.int32, stream)[0]


@pytest.fixture
def kernel(gpu):
    with gpu.current():
        yield Increment(gpu)
    gpu.recover()


@pytest.mark.parametrize(
    "shape",
    [{"blocks": 0}, {"blocks": 2**31}, {"threads": 0}, {"threads": 129}, {"shared": 49153}],
    ids=str,
)
def test_a_launch_beyond_the_limits_is_refused(gpu, kernel, shape):
    with pytest.raises(gpu.DriverError, match="INVALID_VALUE"):
        kernel.launch(**shape)
    kernel.launch(shared=49152)
    assert kernel.value() == 1


def test_more_shared_memory_takes_asking_and_ends_at_the_cards_size(gpu, kernel):
    with pytest.raises(gpu.DriverError, match="INVALID_VALUE"):
        kernel.allow_shared(163 * 1024 + 1)
    kernel.allow_shared(163 * 1024)
    kernel.launch(shared=163 * 1024)
    assert kernel.value() == 1


def test_work_shows_only_to_those_who_wait_for_it(gpu, kernel):
    first, second, blocking = gpu.create_stream(), gpu.create_stream(), gpu.create_stream(True)
    kernel.launch(stream=first)
    assert kernel.value(second) == kernel.value(0) == 0
    event = gpu.make("cuEventCreate", 0)
    gpu.call("cuEventRecord", event, first)
    gpu.call("cuStreamWaitEvent", second, event, 0)
    assert kernel.value(second) == 1
    kernel.launch(stream=blocking)
    assert kernel.value(second) == 1
    assert kernel.value(0) == 2


def test_pinned_memory_is_read_late_and_pageable_memory_at_once(gpu, kernel):
    pinned, pageable = (
        ctypes.c_int32.from_address(gpu.make("cuMemAllocHost_v2", 4)),
        ctypes.c_int32(),
    )
    for source, arrives in (pinned, 2), (pageable, 1):
        source.value = 1
        gpu.call("cuMemcpyHtoDAsync_v2", kernel.data, byref(source), 4, 0)
        source.value = 2
        assert kernel.value() == arrives


def test_a_use_after_free_fails_the_context(gpu, kernel):
    gpu.free(kernel.data)
    kernel.launch()
    for call in gpu.synchronize, lambda: gpu.allocate(1):
        with pytest.raises(gpu.DriverError, match="ILLEGAL_ADDRESS"):
            call()


def test_calls_that_break_the_rules_are_refused(gpu, kernel):
    with pytest.raises(gpu.DriverError, match=r"INVALID_VALUE.*one allocation"):
        gpu.read(kernel.data + 4, 128)
    with pytest.raises(gpu.DriverError, match="INVALID_PTX"):
        gpu.make("cuModuleLoadData", INCREMENT.replace(b"sm_80", b"sm_100"))
    gpu.call("cuModuleUnload", kernel.module)
    with pytest.raises(gpu.DriverError, match="INVALID_HANDLE"):
        kernel.launch()


def test_a_call_needs_a_current_context(gpu):
    gpu.call("cuInit", 0)
    with pytest.raises(gpu.DriverError, match="INVALID_CONTEXT"):
        gpu.make("cuMemAlloc_v2", 1)


def test_cublas_takes_columns_and_checks_their_length(gpu):
    blas, handle = ctypes.CDLL(str(gpu.CUBLAS)), c_void_p()
    left, right = randn(3, 4).numpy(), randn(4, 5).numpy()
    a, b, c = (c_uint64(gpu.upload(x)) for x in (left.T, right, np.full(15, np.nan, np.float32)))
    one, zero, no_stride = byref(ctypes.c_float(1)), byref(ctypes.c_float(0)), c_uint64(0)
    plain, transposed, f32, sums_in_f32, invalid_value = 0, 1, 0, 68, 7

    def multiply(leading):
        operands = a, f32, leading, no_stride, b, f32, 5, no_stride
        result = c, f32, 3, no_stride
        return blas.cublasGemmStridedBatchedEx(
            handle, plain, transposed, 3, 5, 4, one, *operands, zero, *result, 1, sums_in_f32, -1
        )

    with gpu.current():
        assert blas.cublasCreate_v2(byref(handle)) == 0
        assert (multiply(2), multiply(3)) == (invalid_value, 0)
        assert blas.cublasDestroy_v2(handle) == 0
    np.testing.assert_allclose(gpu.read(c.value, (5, 3)).T, left @ right, atol=1e-5)


def test_a_load_that_nvrtc_widens_is_no_overrun(gpu):
    """The last 3 of 27 weights are read as 4."""
    gpu.check_on_gpu(torch.nn.functional.conv3d, randn(1, 1, 7, 7, 7), randn(1, 1, 3, 3, 3))
