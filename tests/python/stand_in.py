"""Steers and watches the stand-in for NVIDIA's driver, which runs PTX on the CPU (tests/cuda/).

Settings, each also read at the start from STAND_IN_ and its name in capitals:
    devices, capability, memory_bytes, driver_version: the machine; 1, 90, 8 GiB and 13020.
    seed: of the order of blocks, warps, streams and graph nodes.
    counts: 1 prints what each launch costs, and adds it to the counters named as in `Counts`.
    fail_call, fail_result: the nth call from now on gives that CUresult. STAND_IN_FAIL_FUNCTION
        names the only function whose calls count.

Counters that only grow: calls, mistakes (calls that break a rule), violations (kernels that do),
launches, kernels_run (those of graphs too), graph_launches, graph_instantiations, node_updates,
blas_calls, allocations, pinned_allocations, bytes_up, bytes_down, bytes_across, synchronizations
and module_loads. Those of the moment: live_allocations, live_bytes, live_objects, pending (work),
context_references, context_depth (of this thread), last_stream and cubin_architecture.
"""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np

BUILD = Path(os.environ.get("TENSMITH_BUILD_DIR", Path(__file__).parents[2] / "build-release"))
DRIVER = BUILD.resolve() / "tests" / "cuda" / "libstand_in_driver.so"
CUBLAS = DRIVER.with_name("libstand_in_cublas.so")
ENVIRONMENT = {"TENSMITH_CUDA_DRIVER": str(DRIVER), "TENSMITH_CUBLAS": str(CUBLAS)}
TARGETS = ["cuda:sm_80", "cuda:sm_90"]


class DriverError(Exception):
    """Its text starts with the CUresult's name."""


@functools.cache
def library():
    driver = ctypes.CDLL(str(DRIVER))
    for function in driver.stand_in_settings, driver.stand_in_counters:
        function.restype = c_char_p
    driver.stand_in_last_message.restype = c_char_p
    driver.stand_in_set.restype = ctypes.c_bool
    return driver


def call(function, *arguments):
    """Calls the driver. Python's integers are passed as 64 bits."""
    wide = [c_int64(x) if isinstance(x, int) else x for x in arguments]
    if result := getattr(library(), function)(*wide):
        name = c_char_p()
        library().cuGetErrorName(result, byref(name))
        raise DriverError(f"{(name.value or b'?').decode()} from {function}: {last_message()}")


def make(function, *arguments):
    """Calls a function whose first parameter receives a handle or an address."""
    made = c_uint64()
    call(function, byref(made), *arguments)
    return made.value


@functools.cache
def primary_context(device):
    """Retained from then on, as PyTorch does."""
    call("cuInit", 0)
    return make("cuDevicePrimaryCtxRetain", device)


@contextlib.contextmanager
def current(device=0):
    call("cuCtxPushCurrent_v2", primary_context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", None)


def allocate(size, device=0):
    with current(device):
        return make("cuMemAlloc_v2", size)


def free(address, device=0):
    with current(device):
        call("cuMemFree_v2", address)


def write(address, array, stream=0, device=0):
    """In the stream's order, and not waited for."""
    data = np.ascontiguousarray(array)
    with current(device):
        call("cuMemcpyHtoDAsync_v2", address, c_void_p(data.ctypes.data), data.nbytes, stream)


def upload(array, device=0):
    """Gives the address of a new copy, which is complete."""
    address = allocate(max(array.nbytes, 1), device)
    write(address, array, device=device)
    synchronize(0, device)
    return address


def read(address, shape, dtype=np.float32, stream=0, device=0):
    """Sees the work of that stream, and of those that it waits for."""
    array = np.empty(shape, dtype)
    with current(device):
        pointer, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        call("cuMemcpyDtoHAsync_v2", pointer, address, size, stream)
    return array


def create_stream(blocking=False, device=0):
    with current(device):
        return make("cuStreamCreate", c_int(not blocking))


def destroy_stream(stream, device=0):
    with current(device):
        call("cuStreamDestroy_v2", stream)


def synchronize(stream=None, device=0):
    """Waits for one stream, or for all."""
    with current(device):
        if stream is None:
            call("cuCtxSynchronize")
        else:
            call("cuStreamSynchronize", stream)


def _table(lines):
    return {name: int(value) for name, value in map(str.split, lines.decode().splitlines())}


def counters():
    return SimpleNamespace(**_table(library().stand_in_counters()))


@contextlib.contextmanager
def counting():
    """Gives an object that has, after the block, how much each counter changed in it."""
    before, change = vars(counters()), SimpleNamespace()
    try:
        yield change
    finally:
        vars(change).update({name: n - before[name] for name, n in vars(counters()).items()})


def last_message():
    """The text of the latest mistake or violation."""
    return library().stand_in_last_message().decode()


def recover():
    """Clears a failed context, which would otherwise fail every later call of the process."""
    library().stand_in_recover()


@contextlib.contextmanager
def settings(**values):
    before = _table(library().stand_in_settings())
    for name, value in values.items():
        assert library().stand_in_set(name.encode(), c_int64(value)), f"no setting {name}"
    try:
        yield
    finally:
        for name in values:
            library().stand_in_set(name.encode(), c_int64(before[name]))


@contextlib.contextmanager
def failing(nth=1, function="", result=999):
    """Fails the nth call, of any function or of one such as "cuMemAlloc_v2"."""
    library().stand_in_fail_only(function.encode())
    try:
        with settings(fail_call=nth, fail_result=result):
            yield
    finally:
        library().stand_in_fail_only(b"")


@contextlib.contextmanager
def editing_ptx(edit):
    """Modules that load in the block run `edit(ptx)`. Faults that follow are cleared at its end."""
    kept = []

    @ctypes.CFUNCTYPE(c_void_p, c_char_p)
    def callback(ptx):
        kept.append(ctypes.create_string_buffer(edit(ptx.decode()).encode()))
        return ctypes.addressof(kept[-1])

    library().stand_in_edit_ptx(callback)
    try:
        yield
    finally:
        library().stand_in_edit_ptx(None)
        recover()


@contextlib.contextmanager
def faultless():
    """Requires that no call and no kernel breaks a rule, and leaves the driver fit for more."""
    try:
        with counting() as change:
            yield change
        assert change.mistakes == change.violations == 0, last_message()
    except Exception as error:
        if change.mistakes or change.violations:
            error.add_note(f"stand-in driver: {last_message()}")
        raise
    finally:
        recover()


def check_on_gpu(program, *inputs, dynamic=None, target="cuda:sm_80", calls=(), **options):
    """Compiles a function or module for CUDA, compares it with eager PyTorch, and gives the model.

    `calls` has further tuples of inputs, such as those of other sizes. The options are those of
    `tensmith.compile`. For another tolerance, use `compile_program` and `faultless`.
    """
    from torch_models import assert_matches, compile_program

    with faultless():
        model = compile_program(program, *inputs, dynamic=dynamic, target=target, **options)
        for arguments in inputs, *calls:
            assert_matches(model, program, *arguments)
    return model
