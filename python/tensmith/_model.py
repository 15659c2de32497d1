"""A compiled model."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from tensmith import _native
from tensmith._entry import Entry
from tensmith._library import Library, TensorInfo, unpickle
from tensmith._lock import ProcessLock
from tensmith._native import Error
from tensmith._suggestions import did_you_mean, suggests_options
from tensmith._tensors import Array, is_torch, native_dtype, to_native, to_numpy
from tensmith._weight_files import Paths, derive_from_files

__all__ = ["Model", "TensorInfo", "from_memory"]

_RANDOM_STATE = "tensmith.random"
# Each replacement builds on the weights that the last one left.
_replacing = ProcessLock()


def _convert_named(
    role: str, known: tuple[TensorInfo, ...], values: Mapping[str, Any]
) -> tuple[Array, ...]:
    dtypes = {info.name: info.dtype for info in known}
    for name in values:
        if name not in dtypes:
            raise Error(f"the model has no {role} named {name!r}{did_you_mean(name, dtypes)}")
    return tuple(
        to_native(
            v.detach().cpu() if is_torch(v) and v.is_cuda else v, f"{role} '{name}'", dtypes[name]
        )
        for name, v in values.items()
    )


class _Entries(dict[str, Entry]):
    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(
            f"no entry point is named {name!r}{did_you_mean(name, self)}; "
            f"the model has {', '.join(self)}"
        )


class Model(Entry):
    """Native code with its weights, made by `tensmith.compile` or `tensmith.load`.

    Calling it calls its first entry point. Threads may share a model. Calls run side by side,
    unless the model has state. A pickle or a deep copy has the model's parameters and its present
    state.
    """

    def __init__(self, artifact: _native.Artifact, derived: _native.LoadedModel | None = None):
        self.__setstate__(Library(artifact, derived))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self._library

    def __copy__(self) -> Model:
        shallow = object.__new__(type(self))
        vars(shallow).update(vars(self))
        return shallow

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        copy = self.__copy__()
        copy.__setstate__(deepcopy(self._library, memo))
        return copy

    def __setstate__(self, library: Library) -> None:
        super().__init__(library, 0)
        # The other entry points of a model with optional inputs are forms of the first.
        count = 1 if self.optional_inputs else len(library.report["entries"])
        entries = (Entry(library, number) for number in range(count))
        self._entries = MappingProxyType(_Entries((entry.name, entry) for entry in entries))

    @property
    def entries(self) -> Mapping[str, Entry]:
        """The entry points by name, in their order."""
        return self._entries

    @property
    def parameters(self) -> tuple[TensorInfo, ...]:
        """What `with_parameters` and `load_weights` can replace."""
        return self._library.tensors("parameters")

    @property
    def state(self) -> tuple[TensorInfo, ...]:
        """The buffers that keep their values from call to call."""
        return self._library.tensors("state")

    @property
    def targets(self) -> tuple[str, ...]:
        """What the model has code for, the best first. `report` names the one in use."""
        library = self._library
        packaged = () if library.is_derived else library.artifact.package_targets
        return tuple(packaged or [library.report["target"]])

    @property
    def report(self) -> dict[str, Any]:
        """Target, signature, kernels and memory, as `tensmith inspect --json` gives them."""
        report: dict[str, Any] = json.loads(self._library.artifact.report)
        return report

    def __repr__(self) -> str:
        if len(self.entries) == 1:
            return f"<tensmith.Model {self._signature()}>"
        entries = (entry.name + entry._signature() for entry in self.entries.values())
        return f"<tensmith.Model {'; '.join(entries)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a package (.tsm), or a library (.so or .a) and its C header beside it.

        State is saved as it was compiled. With replaced weights, only the running target is saved.
        """
        artifact = self._library.present_artifact()
        artifact.save(path)
        if self._library.is_derived and len(self._library.artifact.package_targets) > 1:
            warnings.warn(
                f"'{path}' holds only the target {self.targets[0]}, for which the new weights were "
                "prepared; for all targets, compile the model again",
                stacklevel=2,
            )

    def with_parameters(self, values: Mapping[str, Any]) -> Model:
        """Returns a model with copies of these parameters, without compiling again.

        It shares the other weights, and starts with fresh state. Large parameters that the compiler
        merged must be replaced together; the error names the missing ones.
        """
        self._refuse_renamed(values)
        arrays = _convert_named("parameter", self.parameters, values)
        derived = self._load().derive(list(values), arrays)
        return Model(self._library.artifact, derived)

    @suggests_options
    def with_weights(
        self,
        paths: Paths,
        *,
        rename: Mapping[str, str | None] | None = None,
        allow_missing: bool = False,
        allow_unknown: bool = False,
    ) -> Model:
        """As `with_parameters`, from a safetensors file, a list of shards or a checkpoint's folder.

        `rename` maps prefixes of the files' names to the model's, or to None to pass those tensors
        over. A parameter that the files lack, or a tensor that the model lacks, is an error unless
        it is allowed.
        """
        derived = derive_from_files(self._load(), paths, rename, allow_missing, allow_unknown)
        return Model(self._library.artifact, derived)

    @suggests_options
    def load_weights(
        self,
        paths: Paths,
        *,
        rename: Mapping[str, str | None] | None = None,
        allow_missing: bool = False,
        allow_unknown: bool = False,
    ) -> None:
        """As `with_weights`, but changes this model, and keeps its state.

        Other threads may call the model meanwhile: each call has either the old weights or the new.
        After an error, nothing has changed.
        """
        with _replacing.here():
            loaded = self._load()
            derived = derive_from_files(loaded, paths, rename, allow_missing, allow_unknown)
            self._library.is_derived = True
            self._library.loaded = loaded.switch_to(derived)

    def read_state(self) -> dict[str, Array]:
        """Returns NumPy copies of the state."""
        return {name: to_numpy(array) for name, array in self._library.native_state().items()}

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

    def _refuse_renamed(self, values: Mapping[str, Any]) -> None:
        unknown = values.keys() - {info.name for info in self.parameters}
        for entry in self._library.report["entries"]:
            for name, shared in entry.get("renamed_parameters", {}).items():
                if name in unknown:
                    raise Error(
                        f"parameter {name!r} of the entry point {entry['name']!r} equalled "
                        f"{shared!r}, so the two are one tensor with that name"
                    )


def from_memory(artifact: _native.Artifact) -> Model:
    model = Model(artifact)
    model._library.load_if_possible()
    return model


# Pickles of earlier versions hold this function's name and arguments.
def _unpickle(library: bytes, state: list[bytes], thread_limit: int) -> Model:
    model = object.__new__(Model)
    model.__setstate__(unpickle(library, state, thread_limit))
    return model
