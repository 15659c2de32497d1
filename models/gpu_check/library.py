"""Calls a compiled library through its C interface (runtime/tensmith_model.h)."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    byref,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

INDEX_OUT_OF_RANGE = 2
DTYPE_NUMBERS = {torch.int64: 9, torch.half: 10, torch.bfloat16: 11, torch.float32: 12}
# Places in `TensmithApi`, which has 8 bytes for each field.
MODEL_DERIVE, MODEL_RELEASE, INSTANCE_CREATE, INSTANCE_DESTROY, CALL = range(9, 14)


class View(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("dtype", c_int32), ("rank", c_int32)),
        *(("sizes", POINTER(c_int64)), ("strides", POINTER(c_int64))),
        *(("device", c_int32), ("device_index", c_int32), ("flags", c_uint64)),
    )


class Context(ctypes.Structure):
    _fields_ = (
        *(("size", c_size_t), ("pool", c_void_p), ("allocator", c_void_p)),
        *(("workspace", c_void_p), ("workspace_bytes", c_size_t), ("stream", c_void_p)),
    )


class LibraryError(Exception):
    def __init__(self, status: int, message: str):
        super().__init__(f"status {status}: {message}")
        self.status = status


def views(tensors: Sequence[Tensor]) -> Any:
    def view(x: Tensor) -> View:
        sizes, strides = ((c_int64 * x.ndim)(*numbers) for numbers in (x.shape, x.stride()))
        dtype = DTYPE_NUMBERS[x.dtype]
        return View(x.data_ptr(), dtype, x.ndim, sizes, strides, x.is_cuda, x.device.index or 0)

    return (View * len(tensors))(*map(view, tensors))


class Library:
    """One instance of a library's model, with these values for its parameters."""

    def __init__(self, path: Path, parameters: Mapping[str, Tensor]):
        entry = ctypes.CDLL(str(path)).tensmith_model
        entry.restype = c_void_p
        self._model, self._instance = c_void_p(entry()), c_void_p()
        self._table = ctypes.cast(self._model, POINTER(POINTER(c_void_p)))[0]
        self._error = ctypes.create_string_buffer(1024)
        if parameters:
            names = (c_char_p * len(parameters))(*map(str.encode, parameters))
            values, derived = views(list(parameters.values())), c_void_p()
            count = c_int64(len(parameters))
            self._bind(MODEL_DERIVE, self._model, names, values, count, None, byref(derived))()
            self._model = derived
        self._bind(INSTANCE_CREATE, self._model, byref(self._instance))()

    def close(self) -> None:
        CFUNCTYPE(None)(self._table[INSTANCE_DESTROY])(self._instance)
        CFUNCTYPE(None)(self._table[MODEL_RELEASE])(self._model)

    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[[], None]:
        """Gives a call on the stream that is now current. The caller keeps the tensors alive."""
        context = Context(ctypes.sizeof(Context))
        if any(x.is_cuda for x in outputs):
            context.stream = torch.cuda.current_stream().cuda_stream
        tensors = views(inputs), c_int64(len(inputs)), views(outputs), c_int64(len(outputs))
        return self._bind(CALL, self._instance, c_int64(0), *tensors, byref(context))

    def _bind(self, place: int, *arguments: Any) -> Callable[[], None]:
        function = CFUNCTYPE(c_int32)(self._table[place])

        def call() -> None:
            if status := function(*arguments, self._error):
                raise LibraryError(status, self._error.value.decode(errors="replace"))

        return call
