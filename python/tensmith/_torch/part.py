"""One compiled library: made, or taken from the cache, and called on PyTorch's tensors."""

from __future__ import annotations

import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensmith import _cache, _native
from tensmith._gpu import nvidia
from tensmith._gpu.memory import TorchMemory
from tensmith._lock import ProcessLock
from tensmith._tensors import to_torch
from tensmith._torch import devices

_native.load_torch(torch.Tensor, torch._C.__file__)

_INDEX_OUT_OF_RANGE = 2
_OUT_OF_MEMORY = 4
_OFFSET_STEP = 4  # a CUDA generator's offset is a multiple of this
_drawing = ProcessLock()


class CallError(_native.Error, RuntimeError):
    """A call failed where eager PyTorch would raise a RuntimeError."""


class CallIndexError(CallError, IndexError):
    """An index was out of range. Eager PyTorch raises either kind, depending on the operator."""


class GpuMemoryError(CallError, torch.OutOfMemoryError):  # type: ignore[misc]
    """Programs catch PyTorch's kind to try a smaller batch."""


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
        nvidia.preload_for(artifact.report)
        self._library = _native.TorchLibrary(artifact, interface.orders)
        self._draws = self._library.draws
        self._packed: dict[tuple[int, ...], _Packed] = {}

    def __call__(self, values: tuple[Any, ...], parameters: tuple[Any, ...] = ()) -> Any:
        """`values` has the inputs and then the outputs. Gives the outputs that were None."""
        library = self._packed_for(parameters) if parameters else self._library
        seed = (
            torch.empty((), dtype=torch.int64, device="cpu").random_().item() if self._draws else 0
        )
        status, result = library.call(values, torch.get_num_threads(), seed)
        if status:
            result = self._recover(status, result, values, library.call, seed)
        # Only memory from PyTorch's allocator can be resized.
        return result and [to_torch(array).clone() for array in result]

    def on_gpu(self, gpu: int, values: tuple[Any, ...], parameters: tuple[Any, ...] = ()) -> Any:
        """The same for a CUDA library. Its work goes on that GPU's current stream."""
        library = self._packed_for(parameters) if parameters else self._library
        seed = _draw_seed(gpu) if self._draws else 0
        memory = TorchMemory(gpu)
        status, result = library.call_on_gpu(values, torch.get_num_threads(), seed, memory)
        if status == _OUT_OF_MEMORY:
            # Kernels and dense copies get their memory from the driver, which PyTorch has drained.
            memory = TorchMemory(gpu)
            torch.cuda.empty_cache()
            status, result = library.call_on_gpu(values, torch.get_num_threads(), seed, memory)
        if status == _OUT_OF_MEMORY:
            raise GpuMemoryError(result.decode(errors="replace"))
        if status:
            return self._recover(status, result, values, library.call_on_gpu, seed, memory)
        return result

    def _recover(
        self,
        status: int,
        result: Any,
        values: tuple[Any, ...],
        call: Callable[..., tuple[int, Any]],
        *arguments: Any,
    ) -> Any:
        """A call fails if an input that it writes to overlaps another, where a copy may serve."""
        mutated = self._library.mutated
        if self.interface.reads_before_writing and _native.any_overlap(values, mutated):
            copies = tuple(x.clone() if i in mutated else x for i, x in enumerate(values))
            status, result = call(copies, torch.get_num_threads(), *arguments)
            for position in () if status else mutated:
                values[position].copy_(copies[position])
        if status:
            error = CallIndexError if status == _INDEX_OUT_OF_RANGE else CallError
            raise error(result.decode(errors="replace"))
        return result

    def _packed_for(self, parameters: tuple[Any, ...]) -> _native.TorchLibrary:
        """Modules of one class share a graph, so each set of tensors is packed for itself."""
        identities = tuple(map(id, parameters))
        # PyTorch counts no version for a fused optimizer's update, or for a batch norm's.
        stamps = [x._version for x in parameters if not x.is_inference()]
        stamps.append(_native.fingerprint(parameters))
        packed = self._packed.get(identities)
        if packed is None or packed.stamps != stamps:
            self._packed.pop(identities, None)
            if any(tensor.is_cuda for tensor in parameters):
                _count_fused_updates()
            on_host = (tensor.detach().cpu() for tensor in parameters)
            named = dict(zip(self.interface.parameters, on_host, strict=True))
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


def _draw_seed(gpu: int) -> int:
    """Advances the GPU's generator, whose state is on the host."""
    generator = torch.cuda.default_generators[gpu]
    with _drawing.here():
        offset = generator.get_offset()
        generator.set_offset(offset + _OFFSET_STEP)
    state = f"{generator.initial_seed()} {offset}".encode()
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest())


@functools.cache
def _count_fused_updates() -> None:
    """To sample a GPU's elements would wait for it, so a version has to tell of those updates."""

    def count(optimizer: Any, *_: Any) -> None:
        for group in () if torch.compiler.is_compiling() else optimizer.param_groups:
            if group.get("fused"):
                torch.autograd.graph.increment_version([x for x in group["params"] if x.is_cuda])

    register_optimizer_step_post_hook(count)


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


def compile_part(
    text: str, interface: Interface, dump: str | None = None, gpu: int | None = None
) -> Part:
    compilation = () if gpu is None else devices.compilation_for(gpu)
    key = _cache.key_of("library", text, repr(interface), *compilation)
    if dump is None and (part := find_part(key, interface)) is not None:
        return part
    options = _native.CompileOptions()
    if compilation:
        options.target, options.precision, _ = compilation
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
