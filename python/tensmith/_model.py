"""A compiled model."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tensmith import _gpu_call, _native, _nvidia
from tensmith._lock import ProcessLock
from tensmith._native import Error
from tensmith._tensors import (
    Array,
    gpu_of,
    is_torch,
    native_dtype,
    to_native,
    to_numpy,
    to_torch,
    view_plain_torch,
)

_RANDOM_STATE = "tensmith.random"


@dataclass(frozen=True)
class TensorInfo:
    """An input, output, state or parameter."""

    name: str
    dtype: str
    """As NumPy and PyTorch name it: "float32"."""
    shape: tuple[int | str, ...]
    """A size that is known only at run time is text: "batch"."""
    mutated: bool = False
    """Whether a call updates this input in place."""

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


def _infos(tensors: list[dict[str, Any]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(
            tensor["name"],
            _native.dtype_names[tensor["dtype"]],
            tuple(tensor["shape"]),
            tensor.get("mutated", False),
        )
        for tensor in tensors
    )


def _convert_named(
    role: str, known: tuple[TensorInfo, ...], values: Mapping[str, Any]
) -> tuple[Array, ...]:
    dtypes = {info.name: info.dtype for info in known}
    for name in values:
        if name not in dtypes:
            raise Error(f"the model has no {role} named {name!r}")
    return tuple(
        to_native(
            v.detach().cpu() if is_torch(v) and v.is_cuda else v, f"{role} '{name}'", dtypes[name]
        )
        for name, v in values.items()
    )


def _count_writes(tensors: Iterable[Any]) -> None:
    """Autograd must learn that a tensor it may have saved has changed."""
    for tensor in filter(is_torch, tensors):
        sys.modules["torch"].autograd.graph.increment_version(tensor)


class Model:
    """Native code with its weights, made by `tensmith.compile` or `tensmith.load`.

    Threads may share a model. Calls run side by side, unless the model has state. A pickle or a
    deep copy has the model's parameters and its present state.
    """

    def __init__(self, artifact: _native.Artifact, derived: _native.LoadedModel | None = None):
        self._artifact = artifact
        self._derived = derived is not None
        # Loading can wait for the first call, so that a model for another machine can be saved.
        self._loaded = derived
        self._loading = ProcessLock()
        self._listed: dict[str, tuple[TensorInfo, ...]] = {}
        try:
            self._report = json.loads(artifact.report)
            entry = self._report["entries"][0]
            self.inputs = _infos(entry["inputs"])
            self.outputs = _infos(entry["outputs"])
            self.optional_inputs = _infos(self._report.get("optional_inputs", []))
            self._is_cuda = self._report["target"].startswith("cuda")
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise Error(f"the library's report is damaged: {error}") from error
        self._optional = {info.name: position for position, info in enumerate(self.optional_inputs)}
        self._mutated = [position for position, info in enumerate(self.inputs) if info.mutated]
        self._has_carried_output = any(info.dtype in _native.carriers for info in self.outputs)

    @property
    def parameters(self) -> tuple[TensorInfo, ...]:
        """What `with_parameters` can replace."""
        return self._list("parameters")

    @property
    def state(self) -> tuple[TensorInfo, ...]:
        """The buffers that keep their values from call to call."""
        return self._list("state")

    @property
    def report(self) -> dict[str, Any]:
        """Target, signature, kernels and memory, as `tensmith inspect --json` gives them."""
        report: dict[str, Any] = json.loads(self._artifact.report)
        return report

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, infos)) for infos in (self.inputs, self.outputs))
        return f"<tensmith.Model ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        thread_limit = self._loaded.thread_limit if self._loaded else 0
        return _unpickle, (self._contents(), self._used_state(), thread_limit)

    def __copy__(self) -> Model:
        shallow = object.__new__(type(self))
        vars(shallow).update(vars(self))
        return shallow

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        # Code and weights never change, so only the state is copied.
        copy = self.__copy__()
        if copy._loaded and self.state:
            copy._loaded = copy._loaded.with_fresh_state()
            copy._restore(self._used_state())
        return copy

    def __call__(self, /, *tensors: Any, **by_name: Any) -> tuple[Any, ...]:
        """Runs the model, and returns new tensors: torch's if an input is one, else NumPy's.

        If an input is on a GPU, so are the outputs.
        """
        if by_name or len(tensors) != len(self.inputs):
            if self._optional and not self._optional.keys().isdisjoint(by_name):
                return self._call_with_optional(tensors, by_name)
            tensors = self._bind(tensors, by_name)
        outputs = (self._loaded or self._load()).call(tensors)
        if outputs is None:
            return self._call_converted(tensors)
        if not tensors and self._came_from_torch():
            return tuple(map(to_torch, outputs))
        return tuple(map(to_numpy, outputs)) if self._has_carried_output else outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the library, and its C header beside it. State is saved as it was compiled."""
        if self._derived:
            _native.Artifact.from_bytes(self._contents()).save(path)
        else:
            self._artifact.save(path)

    def with_parameters(self, values: Mapping[str, Any]) -> Model:
        """Returns a model with copies of these parameters, without compiling again.

        It shares the other weights, and starts with fresh state. Large parameters that the compiler
        merged must be replaced together; the error names the missing ones.
        """
        arrays = _convert_named("parameter", self.parameters, values)
        derived = self._load().derive(list(values), arrays)
        return Model(self._artifact, derived)

    def read_state(self) -> dict[str, Array]:
        """Returns NumPy copies of the state."""
        return {name: to_numpy(array) for name, array in self._native_state().items()}

    def write_state(self, values: Mapping[str, Any]) -> None:
        """Sets the named state. After an error, none of it has changed."""
        arrays = dict(zip(values, _convert_named("state", self.state, values), strict=True))
        for info in self.state:
            array = arrays.get(info.name)
            if array is None or (array.dtype, array.shape) == (
                native_dtype(info.dtype),
                info.shape,
            ):
                continue
            raise Error(
                f"state '{info.name}' must be {info.dtype}{list(info.shape)}, but got "
                f"{array.dtype}{list(array.shape)}"
            )
        if arrays:
            self._load().write_state(list(arrays), tuple(arrays.values()))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes all state to a safetensors file, which appears whole or not at all."""
        self._load().save_state(path)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Reads all state from a safetensors file. After an error, none of it has changed."""
        self._load().load_state(path)

    def reset_state(self) -> None:
        """Gives all state the values that it was compiled with. The random seed stays."""
        self._load().reset_state()

    def seed(self, seed: int, counter: int = 0) -> None:
        """Sets what random operators draw from. Each call adds 1 to the counter."""
        if not all(isinstance(x, Integral) and 0 <= int(x) < 2**64 for x in (seed, counter)):
            raise Error(f"a seed and a counter are integers in [0, 2**64), not {(seed, counter)}")
        if any(info.name == _RANDOM_STATE for info in self.state):
            self.write_state({_RANDOM_STATE: np.array([seed, counter], np.uint64).view(np.int64)})

    def _list(self, section: str) -> tuple[TensorInfo, ...]:
        # functools.cached_property has a lock, which a fork could leave shut.
        if section not in self._listed:
            self._listed[section] = _infos(self._report[section])
        return self._listed[section]

    def _contents(self) -> bytes:
        """The library's file, with this model's parameters."""
        contents = self._artifact.contents()
        if not self._derived:
            return contents
        pieces: list[bytes | memoryview] = []
        end = 0
        for offset, weights in sorted(self._load().replaced_weights()):
            pieces += [memoryview(contents)[end:offset], weights]
            end = offset + len(weights)
        return b"".join([*pieces, memoryview(contents)[end:]])

    def _native_state(self) -> dict[str, Array]:
        arrays = {
            info.name: np.empty([int(size) for size in info.shape], native_dtype(info.dtype))
            for info in self.state
        }
        if arrays:
            self._load().read_state(list(arrays), tuple(arrays.values()))
        return arrays

    def _used_state(self) -> list[bytes]:
        """Nothing while the state is as it was compiled."""
        if self._loaded is None or not self._loaded.has_used_state:
            return []
        return [array.tobytes() for array in self._native_state().values()]

    def _restore(self, state: list[bytes]) -> None:
        if state:
            arrays = tuple(
                np.frombuffer(data, native_dtype(info.dtype)).reshape([*map(int, info.shape)])
                for data, info in zip(state, self.state, strict=True)
            )
            self._load().write_state([info.name for info in self.state], arrays)

    def _load(self) -> _native.LoadedModel:
        with self._loading.here():
            if self._loaded is None:
                if self._report["architecture"] != platform.machine():
                    raise Error(
                        f"the model was compiled for {self._report['target']} and cannot run on "
                        f"this {platform.machine()} machine"
                    )
                if self._is_cuda:
                    _nvidia.preload_for(self._artifact.report)
                self._loaded = _native.LoadedModel(self._artifact.path)
                self._artifact = self._artifact.without_descriptor()
            return self._loaded

    def _bind(self, tensors: tuple[Any, ...], by_name: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.inputs[len(tensors) :]
        if len(tensors) + len(by_name) == len(self.inputs):
            found = tuple(by_name[info.name] for info in rest if info.name in by_name)
            if len(found) == len(by_name):
                return tensors + found

        names = [info.name for info in self.inputs]
        for name, reason in self._report.get("constant_inputs", {}).items():
            if name in by_name:
                raise Error(f"input {name!r} was compiled as a constant: {reason}")
        if len(tensors) > len(names):
            problem = f"too many inputs: got {len(tensors)}"
        elif unknown := [name for name in by_name if name not in names]:
            problem = f"no input is named {unknown[0]!r}"
        elif twice := [name for name in names[: len(tensors)] if name in by_name]:
            problem = f"input {twice[0]!r} is given twice"
        else:
            problem = "missing input " + ", ".join(
                repr(info.name) for info in rest if info.name not in by_name
            )
        raise Error(f"{problem}; the model takes ({', '.join(map(str, self.inputs))})")

    def _call_with_optional(
        self, tensors: tuple[Any, ...], by_name: dict[str, Any]
    ) -> tuple[Any, ...]:
        fed = {name: by_name.pop(name) for name in list(by_name) if name in self._optional}
        positions = [self._optional[name] for name in fed]
        tensors = (*self._bind(tensors, by_name), *fed.values())
        infos = (*self.inputs, *(self.optional_inputs[position] for position in positions))
        if (gpu := _gpu_call.common_gpu(tensors, infos)) is not None:
            pairs = {info.name: (tensor, info) for tensor, info in zip(tensors, infos, strict=True)}
            everything = (*self.inputs, *self.optional_inputs)
            return self._call_on_gpu(gpu, [pairs.get(info.name) for info in everything])
        arrays = tuple(
            to_native(tensor, f"input '{info.name}'", info.dtype)
            for tensor, info in zip(tensors, infos, strict=True)
        )
        outputs = (self._loaded or self._load()).call_with_optional(positions, arrays)
        if outputs is None:
            raise _native.InternalError("an input reached the runtime without being converted")
        return tuple(map(to_torch if any(map(is_torch, tensors)) else to_numpy, outputs))

    def _call_converted(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        loaded = self._loaded or self._load()
        views = view_plain_torch(tensors)
        outputs = None if views is None else loaded.call(views)
        if outputs is None:
            if (gpu := _gpu_call.common_gpu(tensors, self.inputs)) is not None:
                return self._call_on_gpu(gpu, list(zip(tensors, self.inputs, strict=True)))
            arrays = [
                to_native(tensor, f"input '{info.name}'", info.dtype, info.mutated)
                for tensor, info in zip(tensors, self.inputs, strict=True)
            ]
            outputs = loaded.call(tuple(arrays))
            if outputs is None:
                raise _native.InternalError("an input reached the runtime without being converted")
            if not any(map(is_torch, tensors)):
                return tuple(map(to_numpy, outputs))
        if self._mutated:
            _count_writes(tensors[position] for position in self._mutated)
        return tuple(map(to_torch, outputs))

    def _call_on_gpu(
        self, gpu: int, inputs: Sequence[tuple[Any, TensorInfo] | None]
    ) -> tuple[Any, ...]:
        given = [pair for pair in inputs if pair]
        if not self._is_cuda:
            name = next(info.name for tensor, info in given if gpu_of(tensor) is not None)
            raise Error(
                f"input '{name}' is on cuda:{gpu}, but the model was compiled for the CPU "
                f"({self._report['target']}); move the input to the CPU, or compile the model with "
                "target='cuda:sm_80'"
            )
        outputs = _gpu_call.call_on_gpu(self._loaded or self._load(), gpu, inputs, self.outputs)
        _count_writes(tensor for tensor, info in given if info.mutated)
        return outputs

    def _came_from_torch(self) -> bool:
        if self._report["source"] != "pt2" or importlib.util.find_spec("torch") is None:
            return False
        importlib.import_module("torch")
        return True


def from_memory(artifact: _native.Artifact) -> Model:
    """Loads the model at once if it can, which frees its file descriptor."""
    model = Model(artifact)
    with contextlib.suppress(Error):  # a call reports it
        model._load()
    return model


# Pickles hold this function's name and arguments.
def _unpickle(library: bytes, state: list[bytes], thread_limit: int) -> Model:
    model = from_memory(_native.Artifact.from_bytes(library))
    model._restore(state)
    if model._loaded:
        model._loaded.thread_limit = thread_limit
    return model
