"""Where the outputs of one call on a GPU get their memory; python/gpu_call.h is the other side."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from tensmith import _native
from tensmith._native import Error
from tensmith._tensors import torch_dtype

DTYPE_NAMES = dict(enumerate(_native.dtype_names.values(), 1))
"""By the codes of the C interface."""

_OUT_OF_MEMORY = 2


class GpuMemory(Protocol):
    gpu: int
    stream: int

    def allocate(self, size: int) -> int:
        """Gives the address of memory that lasts as long as this object, unless it is adopted."""

    def adopt(self, address: int, dtype: int, sizes: Sequence[int]) -> Any:
        """Gives a dense array that owns that memory."""


class TorchMemory:
    """PyTorch's caching allocator, on its current stream."""

    __slots__ = ("_blocks", "gpu", "stream")

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu)
        self._blocks: dict[int, Any] = {}

    def empty(self, sizes: Sequence[int], dtype: Any) -> Any:
        return sys.modules["torch"].empty(sizes, dtype=dtype, device=_torch_device(self.gpu))

    def allocate(self, size: int) -> int:
        block = self.empty((size,), sys.modules["torch"].uint8)
        address: int = block.data_ptr()
        self._blocks[address] = block
        return address

    def adopt(self, address: int, dtype: int, sizes: Sequence[int]) -> Any:
        if 0 in sizes:
            return self.empty(sizes, torch_dtype(DTYPE_NAMES[dtype]))
        tensor = self.empty((0,), torch_dtype(DTYPE_NAMES[dtype]))
        return tensor.set_(self._blocks.pop(address).untyped_storage(), 0, sizes)


@functools.cache
def _torch_device(gpu: int) -> Any:
    return sys.modules["torch"].device("cuda", gpu)


class DriverMemory:
    """The driver's own memory, on the default stream, for frameworks that lend no allocator."""

    stream = 0

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self._blocks: dict[int, _Block] = {}

    def allocate(self, size: int) -> int:
        block = _Block(self.gpu, size)
        self._blocks[block.address] = block
        return block.address

    def adopt(self, address: int, dtype: int, sizes: Sequence[int]) -> Any:
        address = address or self.allocate(1)
        return _native.gpu_array(self._blocks.pop(address), address, dtype, sizes, self.gpu)


def wait_for(memory: GpuMemory) -> None:
    """Returns once the work on its stream is done."""
    with _current(memory.gpu):
        _call("cuStreamSynchronize", ctypes.c_void_p(memory.stream))


class _Block:
    def __init__(self, gpu: int, size: int) -> None:
        address = ctypes.c_uint64()
        with _current(gpu):
            _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        self.address = address.value
        weakref.finalize(self, _free, gpu, address).atexit = False


def _free(gpu: int, address: ctypes.c_uint64) -> None:
    # It fails in the child of a fork, and after a fault that an earlier call has reported.
    with contextlib.suppress(Error), _current(gpu):
        _call("cuCtxSynchronize")  # whoever took the array may still read it, on any stream
        _call("cuMemFree_v2", address)


@contextlib.contextmanager
def _current(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@functools.cache
def _primary_context(gpu: int) -> ctypes.c_void_p:
    """It is never released, since arrays may outlive their model."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(os.environ.get("TENSMITH_CUDA_DRIVER") or "libcuda.so.1")
    except OSError as error:
        raise Error(f"cannot load NVIDIA's driver: {error}") from error


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        problem = "the GPU is out of memory" if status == _OUT_OF_MEMORY else "the driver failed"
        raise Error(f"{problem}: {name} gave the status {status}")
