"""Turns the quantization arguments of `compile` into the compiler's options."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from tensmith import _native
from tensmith._native import Error
from tensmith._tensors import Array, is_torch, to_native


def choose_quantization(
    options: _native.CompileOptions, quantize: str | None, calibrate: Any, observer: str | None
) -> None:
    options.quantize = _as_name("quantize", quantize, "'int8', 'int8-weights' or 'int4-weights'")
    options.observer = _as_name("observer", observer, "'minmax' or 'histogram'")
    if calibrate is None:
        return
    count = 0
    for count, sample in enumerate(_samples(calibrate), 1):
        if isinstance(sample, str | os.PathLike):
            options.add_calibration_path(sample)
        else:
            name = f"calibrate[{count - 1}]"
            options.add_calibration_bytes(name, _as_npz(sample, name))
    if count == 0:
        raise Error("calibrate has no samples")


def _as_name(option: str, name: object, choices: str) -> str:
    if name is not None and (not isinstance(name, str) or not name):
        raise Error(f"{option} must be {choices}, not {name!r}")
    return name or ""


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def _samples(calibrate: Any) -> Iterable[Any]:
    """A tuple with a tensor in it is the arguments of one call."""
    is_arguments = isinstance(calibrate, tuple) and any(map(_is_tensor, calibrate))
    if is_arguments or _is_tensor(calibrate) or isinstance(calibrate, str | os.PathLike | Mapping):
        return [calibrate]
    try:
        return iter(cast("Iterable[Any]", calibrate))
    except TypeError as error:
        raise Error(
            "calibrate must be a path, a tensor, a tuple or a dict of tensors, or an iterable of "
            f"those; got a {type(calibrate).__name__}"
        ) from error


def _leaves(value: Any) -> Iterator[Any]:
    """In the order in which an exported model takes nested arguments."""
    if isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _as_npz(sample: Any, name: str) -> bytes:
    if not isinstance(sample, Mapping):
        sample = {f"arr_{position}": leaf for position, leaf in enumerate(_leaves(sample))}
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for key, value in sample.items():
            # As in a file, there may be more than the inputs, such as the text that they came from.
            if _is_tensor(value) or isinstance(value, int | float | complex):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                    np.save(file, _as_array(value, f"'{key}' of {name}"))
    return contents.getvalue()


def _as_array(value: Any, label: str) -> Array:
    if is_torch(value):
        value = value.cpu()
    elif isinstance(value, int | float | complex):
        value = np.asarray(value)
    array = to_native(value, label, "numbers")
    # A file holds a type that NumPy lacks as plain bytes.
    return array.view(f"V{array.itemsize}") if array.dtype.names else array
