"""Converts between callers' tensors and the plain NumPy arrays that the native module takes."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import _native
from tensmith._native import Error

Array = NDArray[Any]

_PLAIN_DTYPES = {
    np.dtype(name) for name in _native.dtype_names.values() if name not in _native.carriers
}
# A type that NumPy lacks is carried by a structured dtype, whose one field has the type's name.
_CARRIED_NAMES = {carrier: name for name, carrier in _native.carriers.items()}
_DLPACK_GPUS = (2, 13)  # CUDA's own and its managed memory


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def gpu_of(value: Any) -> int | None:
    """The number of the CUDA device that holds a tensor, if one does."""
    if is_torch(value):
        return value.get_device() if value.is_cuda else None
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return int(index) if kind in _DLPACK_GPUS else None


def dtype_name(array: Array) -> str:
    return _CARRIED_NAMES.get(array.dtype) or array.dtype.name


def native_dtype(name: str) -> np.dtype[Any]:
    return _native.carriers[name] if name in _native.carriers else np.dtype(name)


def to_native(value: Any, label: str, dtype: str, mutated: bool = False) -> Array:
    """Views `value` as an array, or copies it where that is impossible and it is not `mutated`.

    Only a Python number takes on `dtype`; the runtime checks the dtype of anything else.
    """
    if is_torch(value):
        array = _view_torch(value, label, mutated)
    elif isinstance(value, np.ndarray):
        array = np.asarray(value)
    elif isinstance(value, np.generic | int | float | complex):
        if mutated:
            raise Error(f"{label} is updated in place, so it must be an array, not a number")
        array = np.asarray(value) if isinstance(value, np.generic) else _number(value, label, dtype)
    else:
        array = _view_foreign(value, label)

    if not (array.dtype.isnative and _is_aligned(array)):
        if mutated:
            raise Error(f"{label} is updated in place, but is unaligned or byte-swapped")
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype in _PLAIN_DTYPES:
        return array
    if (name := _CARRIED_NAMES.get(array.dtype, array.dtype.name)) in _native.carriers:
        return array.view(_native.carriers[name])
    raise Error(f"{label} has the wrong dtype: expected {dtype}, got {array.dtype}")


def view_plain_torch(values: tuple[Any, ...]) -> tuple[Array, ...] | None:
    """A short cut past `to_native`. None unless all values are torch's and need no conversion."""
    torch = sys.modules.get("torch")
    arrays = []
    for value in values:
        if torch is None or type(value) is not torch.Tensor or value.is_cuda:
            return None
        try:
            arrays.append(value.numpy())
        except (RuntimeError, TypeError):
            return None
    return tuple(arrays)


def to_numpy(array: Array) -> Array:
    name = _CARRIED_NAMES.get(array.dtype)
    return array if name is None else array.view(_ml_dtype(name))


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    name = _CARRIED_NAMES.get(array.dtype)
    if name is None:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(torch_dtype(name))


def torch_dtype(name: str) -> Any:
    if name in _native.carriers and "float8" not in name and name != "bfloat16":
        raise Error(f"torch has no usable dtype for an output of {name}; pass NumPy arrays")
    return getattr(sys.modules["torch"], name)


def plain_torch(tensor: Any, label: str, mutated: bool) -> Any:
    """The tensor, outside autograd and with its values in memory."""
    if tensor.requires_grad:
        if mutated and sys.modules["torch"].is_grad_enabled():
            raise Error(f"{label} is updated in place, but requires grad; use torch.no_grad()")
        tensor = tensor.detach()
    if not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    if mutated:
        raise Error(
            f"cannot use {label}: it is updated in place, but is a conjugated or negated view"
        )
    return tensor.resolve_conj().resolve_neg()


def _is_aligned(array: Array) -> bool:
    """Unlike NumPy, the runtime steps through a complex array only by whole elements."""
    steps = (step for step, size in zip(array.strides, array.shape, strict=True) if size > 1)
    has_half_steps = array.dtype.kind == "c" and any(step % array.itemsize for step in steps)
    return array.flags.aligned and not has_half_steps


def _view_torch(tensor: Any, label: str, mutated: bool) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise Error(f"{label} must be on the CPU, but is on {tensor.device}")
    tensor = plain_torch(tensor, label, mutated)
    carrier = _native.carriers.get(str(tensor.dtype).removeprefix("torch."))
    try:
        if carrier is not None:
            tensor = tensor.view(torch.int16 if carrier.itemsize == 2 else torch.int8)
        array: Array = tensor.numpy()
    except (RuntimeError, TypeError) as error:
        raise Error(f"cannot use {label}: {error}") from error
    return array if carrier is None else array.view(carrier)


def _view_foreign(value: Any, label: str) -> Array:
    array: Array
    try:
        has_dlpack = hasattr(value, "__dlpack__")
        array = np.from_dlpack(value) if has_dlpack else np.asarray(memoryview(value))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(
            f"{label} must be a NumPy array, a torch tensor, or another CPU tensor with DLPack or "
            f"the buffer protocol; got a {type(value).__name__}"
        ) from error
    return array


def _number(value: int | float | complex, label: str, dtype: str) -> Array:
    wanted = _ml_dtype(dtype) if dtype in _native.carriers else np.dtype(dtype)
    if dtype == "bool" or "int" in dtype:
        fits = isinstance(value, int) and value == _wrapped(value, wanted)
    else:
        fits = wanted.kind == "c" or not isinstance(value, complex)
    if not fits:
        raise Error(f"{label} has dtype {dtype}, which cannot hold {value!r}")
    return np.asarray(value, wanted)


def _wrapped(value: int, dtype: np.dtype[Any]) -> int:
    return int(np.asarray(value % 2**64, np.uint64).astype(dtype))


def _ml_dtype(name: str) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (AttributeError, ImportError) as error:
        raise Error(f"NumPy needs the package ml_dtypes for {name}; install it") from error
    return dtype
