"""An entry point of a compiled model, and the ways from Python's tensors to its call."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tensmith import _native
from tensmith._gpu.call import call_on_gpu, common_gpu
from tensmith._library import Library, TensorInfo, infos_of, reading_report
from tensmith._native import Error
from tensmith._suggestions import did_you_mean
from tensmith._tensors import gpu_of, is_torch, to_native, to_numpy, to_torch, view_plain_torch


def _count_writes(tensors: Iterable[Any]) -> None:
    """Autograd must learn that a tensor it may have saved has changed."""
    for tensor in filter(is_torch, tensors):
        sys.modules["torch"].autograd.graph.increment_version(tensor)


class Entry:
    """One way to call a model. It shares the weights and the state with the model's other ones."""

    def __init__(self, library: Library, number: int):
        self._library = library
        self._number = number
        with reading_report():
            described = library.report | library.report["entries"][number]
            self.name: str = described["name"]
            self.inputs = infos_of(described["inputs"])
            self.outputs = infos_of(described["outputs"])
            self.optional_inputs = infos_of(described.get("optional_inputs", []))
            self._constant_inputs = described.get("constant_inputs", {})
            self._source = described["source"]
        self._optional = {info.name: position for position, info in enumerate(self.optional_inputs)}
        self._mutated = [position for position, info in enumerate(self.inputs) if info.mutated]
        self._has_carried_output = any(info.dtype in _native.carriers for info in self.outputs)

    def __repr__(self) -> str:
        return f"<tensmith.Entry {self.name}{self._signature()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self._library, self._number)

    def __call__(self, /, *tensors: Any, **by_name: Any) -> tuple[Any, ...]:
        """Runs it, and returns new tensors: torch's if an input is one, else NumPy's.

        If an input is on a GPU, so are the outputs.
        """
        if by_name or len(tensors) != len(self.inputs):
            if self._optional and not self._optional.keys().isdisjoint(by_name):
                return self._call_with_optional(tensors, by_name)
            tensors = self._bind(tensors, by_name)
        outputs = (self._library.loaded or self._load()).call(self._number, tensors)
        if outputs is None:
            return self._call_converted(tensors)
        if not tensors and self._came_from_torch():
            return tuple(map(to_torch, outputs))
        return tuple(map(to_numpy, outputs)) if self._has_carried_output else outputs

    def _signature(self) -> str:
        inputs, outputs = (", ".join(map(str, infos)) for infos in (self.inputs, self.outputs))
        return f"({inputs}) -> ({outputs})"

    def _load(self) -> _native.LoadedModel:
        return self._library.load()

    def _bind(self, tensors: tuple[Any, ...], by_name: dict[str, Any]) -> tuple[Any, ...]:
        rest = self.inputs[len(tensors) :]
        if len(tensors) + len(by_name) == len(self.inputs):
            found = tuple(by_name[info.name] for info in rest if info.name in by_name)
            if len(found) == len(by_name):
                return tensors + found

        names = [info.name for info in self.inputs]
        for name, reason in self._constant_inputs.items():
            if name in by_name:
                raise Error(f"input {name!r} was compiled as a constant: {reason}")
        if len(tensors) > len(names):
            problem = f"too many inputs: got {len(tensors)}"
        elif unknown := [name for name in by_name if name not in names]:
            suggestion = did_you_mean(unknown[0], [*names, *self._optional])
            problem = f"no input is named {unknown[0]!r}{suggestion}"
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
        if (gpu := common_gpu(tensors, infos)) is not None:
            pairs = {info.name: (tensor, info) for tensor, info in zip(tensors, infos, strict=True)}
            everything = (*self.inputs, *self.optional_inputs)
            return self._call_on_gpu(gpu, [pairs.get(info.name) for info in everything])
        arrays = tuple(
            to_native(tensor, f"input '{info.name}'", info.dtype)
            for tensor, info in zip(tensors, infos, strict=True)
        )
        outputs = (self._library.loaded or self._load()).call_with_optional(positions, arrays)
        if outputs is None:
            raise _native.InternalError("an input reached the runtime without being converted")
        return tuple(map(to_torch if any(map(is_torch, tensors)) else to_numpy, outputs))

    def _call_converted(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        loaded = self._library.loaded or self._load()
        views = view_plain_torch(tensors)
        outputs = None if views is None else loaded.call(self._number, views)
        if outputs is None:
            if (gpu := common_gpu(tensors, self.inputs)) is not None:
                return self._call_on_gpu(gpu, list(zip(tensors, self.inputs, strict=True)))
            arrays = [
                to_native(tensor, f"input '{info.name}'", info.dtype, info.mutated)
                for tensor, info in zip(tensors, self.inputs, strict=True)
            ]
            outputs = loaded.call(self._number, tuple(arrays))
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
        if not self._library.is_cuda:
            name = next(info.name for tensor, info in given if gpu_of(tensor) is not None)
            raise Error(
                f"input '{name}' is on cuda:{gpu}, but the model was compiled for the CPU "
                f"({self._library.report['target']}); move the input to the CPU, or compile the "
                "model with target='cuda:sm_80'"
            )
        outputs = call_on_gpu(
            self._library.loaded or self._load(), self._number, gpu, inputs, self.outputs
        )
        _count_writes(tensor for tensor, info in given if info.mutated)
        return outputs

    def _came_from_torch(self) -> bool:
        if self._source != "pt2" or importlib.util.find_spec("torch") is None:
            return False
        importlib.import_module("torch")
        return True
