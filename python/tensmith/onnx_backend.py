"""The interface of `onnx.backend`. Pass this module wherever a backend is expected.

outputs = tensmith.onnx_backend.prepare(model).run(inputs)
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tensmith._compile import serialize
from tensmith._native import Error
from tensmith._session import InferenceSession, describe

_Source = onnx.ModelProto | str | os.PathLike[str] | bytes


def _path_or_bytes(model: _Source) -> str | bytes:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else serialize(model)


class TensmithRep(BackendRep):
    """A compiled model."""

    def __init__(self, session: InferenceSession):
        self._session = session
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [value.name for value in inputs]
        self._outputs = namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list or one array. The outputs can be indexed by position or by name.

        In a list, the inputs that have a default come last and may be left out.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._input_names):
                raise Error(f"got {len(values)} inputs; the model takes {self._input_names}")
            inputs = dict(zip(self._input_names, values, strict=False))
        return self._outputs(*self._session.run(None, inputs))


class TensmithBackend(Backend):
    """Unknown keyword arguments, such as a test's tolerances, are ignored."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model's operators, inputs and outputs are supported. Nothing is compiled."""
        try:
            described = describe(_path_or_bytes(model))
        except Error:
            return False
        types = {value["type"] for value in described["outputs"]}
        is_numeric = types.isdisjoint({"other", "tensor(string)"})
        return cls.supports_device(device) and is_numeric and not described["unsupported"]

    @classmethod
    def prepare(cls, model: _Source, device: str = "CPU", **kwargs: Any) -> TensmithRep:
        if not cls.supports_device(device):
            raise Error(f"the device must be 'CPU', not {device!r}")
        return TensmithRep(InferenceSession(_path_or_bytes(model)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one operator, of the newest opset unless `opset_version` names another."""
        feed = _feed_of(node, inputs)
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        is_standard = node.domain in ("", "ai.onnx")
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version() if is_standard else 1)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device).run(feed)


def _feed_of(node: onnx.NodeProto, inputs: Any) -> dict[str, Any]:
    """A list has a value for each input that the node names, or for each different name."""
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        values = [value for value in values if value is not None]
        names = [name for name in node.input if name]
        if len(values) != len(names):
            names = list(dict.fromkeys(names))
        if len(values) != len(names):
            raise Error(f"got {len(values)} inputs; the node takes {names}")
        inputs = dict(zip(names, values, strict=True))
    return {name: np.asarray(value) for name, value in inputs.items()}


is_compatible = TensmithBackend.is_compatible
prepare = TensmithBackend.prepare
run_model = TensmithBackend.run_model
run_node = TensmithBackend.run_node
supports_device = TensmithBackend.supports_device
