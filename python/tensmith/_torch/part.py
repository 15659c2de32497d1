"""One compiled library: made, or taken from the cache, and called on PyTorch's tensors."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tensmith import _cache, _native
from tensmith._tensors import to_torch

_native.load_torch(torch.Tensor, torch._C.__file__)

_INDEX_OUT_OF_RANGE = 2


class CallError(_native.Error, RuntimeError):
    """A call failed where eager PyTorch would raise a RuntimeError."""


class CallIndexError(CallError, IndexError):
    """An index was out of range. Eager PyTorch raises either kind, depending on the operator."""


@dataclass(frozen=True)
class Interface:
    """How to call a library, beyond what it says itself."""

    orders: list[list[int]]
    """The axes in memory of each input and then each output; empty for the tensor's own order."""
    parameters: list[str]
    reads_before_writing: bool
    """Whether the graph writes to its inputs only at its end, and copies of them would serve."""


class Part:
    def __init__(self, key: str, artifact: _native.Artifact, interface: Interface):
        self.key, self.interface = key, interface
        self._library = _native.TorchLibrary(artifact.path, interface.orders)
        self._draws = self._library.draws
        self._packed: dict[tuple[int, ...], _Packed] = {}

    def __call__(self, values: tuple[Any, ...], parameters: tuple[Any, ...] = ()) -> Any:
        """`values` has the inputs and then the outputs. Gives the outputs that were None."""
        library = self._packed_for(parameters) if parameters else self._library
        seed = (
            torch.empty((), dtype=torch.int64, device="cpu").random_().item() if self._draws else 0
        )
        status, result = library.call(values, torch.get_num_threads(), seed)
        if status and self.interface.reads_before_writing:
            mutated = library.mutated
            if _native.any_overlap(values, mutated):
                copies = tuple(x.clone() if i in mutated else x for i, x in enumerate(values))
                status, result = library.call(copies, torch.get_num_threads(), seed)
                for position in () if status else mutated:
                    values[position].copy_(copies[position])
        if status:
            error = CallIndexError if status == _INDEX_OUT_OF_RANGE else CallError
            raise error(result.decode(errors="replace"))
        # Only memory from PyTorch's allocator can be resized.
        return result and [to_torch(array).clone() for array in result]

    def _packed_for(self, parameters: tuple[Any, ...]) -> _native.TorchLibrary:
        """Modules of one class share a graph, so each set of tensors is packed for itself."""
        identities = tuple(map(id, parameters))
        # PyTorch counts no version for a fused optimizer's update, or for a batch norm's.
        stamps = [x._version for x in parameters if not x.is_inference()]
        stamps.append(_native.fingerprint(parameters))
        packed = self._packed.get(identities)
        if packed is None or packed.stamps != stamps:
            self._packed.pop(identities, None)
            named = dict(zip(self.interface.parameters, parameters, strict=True))
            owner = weakref.ref(self)

            def forget(_: object) -> None:
                if (part := owner()) is not None:
                    part._packed.pop(identities, None)

            packed = self._packed[identities] = _Packed(
                self._library.with_parameters(named, torch.get_num_threads()),
                stamps,
                [weakref.ref(tensor.untyped_storage(), forget) for tensor in parameters],
            )
        return packed.library


@dataclass(frozen=True)
class _Packed:
    library: _native.TorchLibrary
    stamps: list[int]
    watches: Sequence[object]
    """Drop this when a weight's memory is freed, since another tensor may get its address."""


_loaded: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()


def find_part(key: str, interface: Interface) -> Part | None:
    """From this process, or from the cache."""
    part = _loaded.get(key)
    if part is None and (contents := _cache.read(key)) is not None:
        part = _loaded[key] = Part(key, _native.Artifact.from_bytes(contents), interface)
    return part


def compile_part(text: str, interface: Interface, dump: str | None = None) -> Part:
    key = _cache.key_of("library", text, repr(interface))
    if dump is None and (part := find_part(key, interface)) is not None:
        return part
    options = _native.CompileOptions()
    if dump is not None:
        folders = (Path(dump, str(number)) for number in itertools.count())
        options.dump = next(folder for folder in folders if not folder.exists())
        Path(options.dump).mkdir(parents=True)
    artifact = _native.compile_traced(text, options)
    if dump is not None and not interface.parameters:
        artifact.save(Path(options.dump, "model.so"))
    _cache.write(key, artifact.contents())
    part = _loaded[key] = Part(key, artifact, interface)
    return part
