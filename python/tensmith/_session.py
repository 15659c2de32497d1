"""An ONNX model behind the interface of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith import _native
from tensmith._compile import compile
from tensmith._lock import ProcessLock
from tensmith._model import Model, TensorInfo
from tensmith._native import Error, InternalError
from tensmith._session_options import (
    RunOptions,
    SessionOptions,
    check_options,
    check_providers,
    get_available_providers,
)
from tensmith._suggestions import did_you_mean

_Shapes = tuple[tuple[int | None, ...], ...]


@dataclass
class NodeArg:
    """An input or output, as the file declares it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """A dynamic size is its name, or None."""


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe(source: str | bytes) -> dict[str, Any]:
    """What an ONNX file says of itself."""
    described: dict[str, Any] = json.loads(
        _native.describe_file(source) if isinstance(source, str) else _native.describe_bytes(source)
    )
    return described


def _onnx_type(dtype: str) -> str:
    name = {"float32": "float", "float64": "double", "float8_e8m0fnu": "float8e8m0"}.get(dtype)
    return f"tensor({name or dtype.replace('_e2m1fn', 'e2m1').replace('_', '')})"


class InferenceSession:
    """Compiles an ONNX model, from its path or its bytes. Threads may share a session."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        disabled_optimizers: Any = None,
        enable_fallback: Any = None,
    ):
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise Error(f"expected a model's path or bytes, not a {type(path_or_bytes).__name__}")
        self._options = sess_options or SessionOptions()
        check_options(self._options)
        check_providers(providers)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._description = describe(source)
        inputs = self._description["inputs"]
        named_sizes = {size for value in inputs for size in value["shape"] or ()}
        self._sizes = {
            name: size
            for name, size in getattr(self._options, "fixed_sizes", {}).items()
            if name in named_sizes
        }
        self._threads = self._options.intra_op_num_threads
        outputs = self._description["outputs"]
        self._positions = {value["name"]: position for position, value in enumerate(outputs)}

        self._unranked = [value["name"] for value in inputs if value["shape"] is None]
        self._models: dict[_Shapes, Model | None] = {}
        self._compiling = ProcessLock()
        self._model = None if self._unranked else self._compile(source, ())
        self._source: str | bytes = b""
        if self._unranked:
            self._source = (
                source if isinstance(source, bytes) else os.path.join(os.getcwd(), source)
            )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the named outputs, or all for None."""
        for name in output_names or ():
            if name not in self._positions:
                raise Error(
                    f"no output is named {name!r}{did_you_mean(name, self._positions)}; "
                    f"the model has {list(self._positions)}"
                )
        model = self._model or self._model_for(input_feed)
        if any(isinstance(value, list) for value in input_feed.values()):
            input_feed = _with_arrays_for_lists(input_feed, model.inputs + model.optional_inputs)
        outputs = model(**input_feed)
        if not output_names:
            return list(outputs)
        return [outputs[self._positions[name]] for name in output_names]

    def get_inputs(self) -> list[NodeArg]:
        return [self._node_arg(value) for value in self._description["inputs"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._node_arg(value) for value in self._description["optional_inputs"]]

    def get_outputs(self) -> list[NodeArg]:
        return [
            self._node_arg(value, self._model.outputs[position] if self._model else None)
            for position, value in enumerate(self._description["outputs"])
        ]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._description["metadata"])

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        check_providers(providers)

    def _node_arg(self, declared: dict[str, Any], compiled: TensorInfo | None = None) -> NodeArg:
        kind, shape = declared["type"], declared["shape"]
        if compiled:
            kind = _onnx_type(compiled.dtype)
            if shape is None or len(shape) != len(compiled.shape):
                shape = [None] * len(compiled.shape)
            # Annotations can be stale, so a size that the compiler knows counts for more.
            shape = [
                known if isinstance(known, int) else size
                for size, known in zip(shape, compiled.shape, strict=True)
            ]
        sizes = [self._sizes.get(size, size) for size in shape or ()]
        return NodeArg(declared["name"], kind or "", sizes)

    def _compile(self, source: str | bytes, shapes: _Shapes) -> Model:
        shape = dict(zip(self._unranked, shapes, strict=True))
        model = compile(source, dim=self._sizes, shape=shape)
        if self._threads > 0:
            model._load().thread_limit = self._threads
        return model

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        """Sizes stay dynamic if that compiles, except those of 1, which may have to broadcast."""
        if missing := [name for name in self._unranked if name not in feed]:
            known = [
                value.name for value in self.get_inputs() + self.get_overridable_initializers()
            ]
            for name in feed:
                if name not in known:
                    raise Error(f"no input is named {name!r}{did_you_mean(name, known)}")
            raise Error(f"missing input {', '.join(map(repr, missing))}")
        exact: _Shapes = tuple(tuple(np.shape(feed[name])) for name in self._unranked)
        general = tuple(tuple(1 if size == 1 else None for size in shape) for shape in exact)
        with self._compiling.here():
            if general not in self._models:
                try:
                    self._models[general] = self._compile(self._source, general)
                except InternalError:
                    raise
                except Error:
                    self._models[general] = None
            model = self._models[general] or self._models.get(exact)
            if model is None:
                model = self._models[exact] = self._compile(self._source, exact)
            return model


def _with_arrays_for_lists(feed: Mapping[str, Any], infos: Sequence[TensorInfo]) -> dict[str, Any]:
    converted = dict(feed)
    for info in infos:
        if isinstance(feed.get(info.name), list):
            try:
                converted[info.name] = np.asarray(feed[info.name], info.dtype)
            except (OverflowError, TypeError, ValueError) as error:
                raise Error(f"input {info.name!r} is no list of {info.dtype}: {error}") from error
    return converted
