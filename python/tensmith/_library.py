"""What the entry points of a model share: its code, its weights and its state."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith import _native
from tensmith._gpu import nvidia
from tensmith._lock import ProcessLock
from tensmith._native import Error
from tensmith._tensors import Array, native_dtype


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


def infos_of(tensors: list[dict[str, Any]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(
            tensor["name"],
            _native.dtype_names[tensor["dtype"]],
            tuple(tensor["shape"]),
            tensor.get("mutated", False),
        )
        for tensor in tensors
    )


@contextlib.contextmanager
def reading_report() -> Iterator[None]:
    try:
        yield
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise Error(f"the library's report is damaged: {error}") from error


class Library:
    """A pickle or a deep copy has its parameters and its present state."""

    def __init__(self, artifact: _native.Artifact, derived: _native.LoadedModel | None = None):
        self.is_derived = derived is not None
        # Loading can wait for the first call, so that a model for another machine can be saved.
        self.loaded = derived
        self._loading = ProcessLock()
        self._listed: dict[str, tuple[TensorInfo, ...]] = {}
        self._asked_target = artifact.chosen_target
        self._describe(artifact)
        if artifact.package_targets:
            self.load_if_possible()  # which tells whose report is the model's

    def _describe(self, artifact: _native.Artifact) -> None:
        self.artifact = artifact
        with reading_report():
            self.report = json.loads(artifact.report)
            self.is_cuda = self.report["target"].startswith("cuda")

    def __reduce__(self) -> tuple[Any, ...]:
        thread_limit = self.loaded.thread_limit if self.loaded else 0
        contents = self.present_artifact().contents()
        return unpickle, (contents, self._used_state(), thread_limit, self._asked_target)

    def __deepcopy__(self, memo: dict[int, Any]) -> Library:
        # Code and weights never change, so only the state is copied.
        copy = object.__new__(Library)
        vars(copy).update(vars(self))
        if copy.loaded and self.tensors("state"):
            copy.loaded = copy.loaded.with_fresh_state()
            copy._restore(self._used_state())
        return copy

    def tensors(self, section: str) -> tuple[TensorInfo, ...]:
        # functools.cached_property has a lock, which a fork could leave shut.
        if section not in self._listed:
            self._listed[section] = infos_of(self.report[section])
        return self._listed[section]

    def present_artifact(self) -> _native.Artifact:
        """With this model's parameters. New ones were prepared for one target alone."""
        return self.artifact.with_weights(self.load()) if self.is_derived else self.artifact

    def native_state(self) -> dict[str, Array]:
        arrays = {
            info.name: np.empty([int(size) for size in info.shape], native_dtype(info.dtype))
            for info in self.tensors("state")
        }
        if arrays:
            self.load().read_state(list(arrays), tuple(arrays.values()))
        return arrays

    def _used_state(self) -> list[bytes]:
        """Nothing while the state is as it was compiled."""
        if self.loaded is None or not self.loaded.has_used_state:
            return []
        return [array.tobytes() for array in self.native_state().values()]

    def _restore(self, state: list[bytes]) -> None:
        if state:
            arrays = tuple(
                np.frombuffer(data, native_dtype(info.dtype)).reshape([*map(int, info.shape)])
                for data, info in zip(state, self.tensors("state"), strict=True)
            )
            self.load().write_state([info.name for info in self.tensors("state")], arrays)

    def load(self) -> _native.LoadedModel:
        with self._loading.here():
            if self.loaded is None:
                loaded, target = self.artifact.load()
                if self.artifact.package_targets:
                    self._describe(self.artifact.with_target(target))
                if self.is_cuda:
                    nvidia.preload_for(self.artifact.report)
                self.artifact = self.artifact.without_descriptor()
                self.loaded = loaded
            return self.loaded

    def load_if_possible(self) -> None:
        """That frees the file descriptor."""
        with contextlib.suppress(Error):  # a call reports it
            self.load()


# Pickles hold this function's name and arguments.
def unpickle(contents: bytes, state: list[bytes], thread_limit: int, target: str = "") -> Library:
    artifact = _native.Artifact.from_bytes(contents)
    library = Library(artifact.with_target(target) if target else artifact)
    library.load_if_possible()
    library._restore(state)
    if library.loaded:
        library.loaded.thread_limit = thread_limit
    return library
