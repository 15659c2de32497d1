"""Calls a CUDA model on tensors that lie on a GPU, and leaves its outputs there."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensmith import _native
from tensmith._gpu.memory import DTYPE_NAMES, DriverMemory, GpuMemory, TorchMemory, wait_for
from tensmith._native import Error
from tensmith._tensors import dtype_name, gpu_of, is_torch, plain_torch, to_native, torch_dtype

if TYPE_CHECKING:
    from tensmith._library import TensorInfo

_DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}
_DEFAULT_STREAM = 1  # DLPack's name for the stream 0

_Description = tuple[int, bool, int, Sequence[int], Sequence[int]]
"""As `LoadedModel.call_on_gpu` takes a tensor."""


def common_gpu(tensors: Sequence[Any], infos: Sequence[TensorInfo]) -> int | None:
    """None if all are in host memory."""
    found, first = None, ""
    for tensor, info in zip(tensors, infos, strict=True):
        if (gpu := gpu_of(tensor)) is None or gpu == found:
            continue
        if found is not None:
            raise Error(
                f"input '{first}' is on cuda:{found}, but input '{info.name}' is on cuda:{gpu}; "
                "move them to one GPU"
            )
        found, first = gpu, info.name
    return found


def call_on_gpu(
    model: _native.LoadedModel,
    entry: int,
    gpu: int,
    inputs: Sequence[tuple[Any, TensorInfo] | None],
    outputs: Sequence[TensorInfo],
) -> tuple[Any, ...]:
    """None stands for an optional input that is left out."""
    values = [pair[0] for pair in inputs if pair]
    has_torch = any(is_torch(value) and value.is_cuda for value in values)
    memory = TorchMemory(gpu) if has_torch else DriverMemory(gpu)
    held: list[object] = []
    given = [pair and _describe(*pair, memory, held) for pair in inputs]
    try:
        if isinstance(memory, TorchMemory):
            return _call_for_torch(model, entry, given, outputs, memory)
        return tuple(model.call_on_gpu(entry, given, [None] * len(outputs), memory))
    finally:
        # DLPack cannot tell a producer when its array has been read or written.
        if any(not is_torch(value) and gpu_of(value) is not None for value in values):
            wait_for(memory)


def _call_for_torch(
    model: _native.LoadedModel,
    entry: int,
    given: list[Any],
    infos: Sequence[TensorInfo],
    memory: TorchMemory,
) -> tuple[Any, ...]:
    """Outputs of known sizes are made first, so that the call need not take the GIL back."""
    try:
        made = [_allocate(info, memory) for info in infos]
        described = [None if tensor is None else _describe_torch(tensor) for tensor in made]
        provided = iter(model.call_on_gpu(entry, given, described, memory))
    except sys.modules["torch"].OutOfMemoryError as error:
        raise Error(f"cannot allocate an output: {error}") from error
    return tuple(next(provided) if tensor is None else tensor for tensor in made)


def _allocate(info: TensorInfo, memory: TorchMemory) -> Any:
    dtype = torch_dtype(info.dtype)
    sizes = [size for size in info.shape if isinstance(size, int)]
    return memory.empty(sizes, dtype) if len(sizes) == len(info.shape) else None


def _describe(value: Any, info: TensorInfo, memory: GpuMemory, held: list[object]) -> _Description:
    """Adds to `held` what must live until the call has returned."""
    label = f"input '{info.name}'"
    if is_torch(value) and value.is_cuda:
        held.append(tensor := plain_torch(value, label, info.mutated))
        if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
            raise Error(f"{label} must be a dense tensor")
        if type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise Error(f"{label} is a {type(tensor).__name__}, which holds no data of its own")
        description = _describe_torch(tensor)
    elif gpu_of(value) is not None:
        owner, address, dtype, sizes, strides = _view_foreign(value, label, info.mutated, memory)
        held.append(owner)
        description = address, True, dtype, sizes, strides
    else:
        held.append(array := to_native(value, label, info.dtype, info.mutated))
        if info.mutated and not array.flags.writeable:
            raise Error(f"{label} is updated in place, but the array is read-only; pass a copy")
        strides = [stride // array.itemsize for stride in array.strides]
        return array.ctypes.data, False, _DTYPE_CODES[dtype_name(array)], array.shape, strides
    if not description[2]:
        got = getattr(value, "dtype", "another")
        raise Error(
            f"{label} has the wrong dtype: expected {info.dtype}, got {got}; "
            f"convert it to {info.dtype}"
        )
    return description


def _describe_torch(tensor: Any) -> _Description:
    return tensor.data_ptr(), True, _torch_code(tensor.dtype), tensor.shape, tensor.stride()


@functools.cache
def _torch_code(dtype: Any) -> int:
    return _DTYPE_CODES.get(str(dtype).removeprefix("torch."), 0)


def _view_foreign(
    value: Any, label: str, mutated: bool, memory: GpuMemory
) -> tuple[object, int, int, list[int], list[int]]:
    """The producer makes our stream wait for its work on the array."""
    stream = memory.stream or _DEFAULT_STREAM
    try:
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # a producer from before DLPack 1.0
            capsule = value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"cannot use {label}: {error}") from error
    if (view := _native.view_capsule(capsule, mutated)) is not None:
        return view
    if mutated and _native.view_capsule(capsule, False) is not None:
        raise Error(f"{label} is updated in place, but the array is read-only; pass a copy")
    raise Error(f"cannot use {label}: its __dlpack__ gave no DLPack capsule")
