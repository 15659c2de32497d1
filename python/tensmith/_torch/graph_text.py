"""Writes a run of ATen calls as the JSON that frontend/pt2/traced.h describes."""

from __future__ import annotations

import functools
import json
import math
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from tensmith import _native
from tensmith._torch.devices import tensors_in
from tensmith._torch.layouts import inverse
from tensmith._torch.sizes import (
    SYMBOLIC,
    KnownSizes,
    PartSizes,
    dtype_of_number,
    finite_range,
    formula_text,
)

Json = dict[str, Any]

# The numbers of torch.export's schema.
_DTYPES = {
    torch.uint8: 1, torch.int8: 2, torch.int16: 3, torch.int32: 4, torch.int64: 5,
    torch.float16: 6, torch.float32: 7, torch.float64: 8, torch.complex64: 10,
    torch.complex128: 11, torch.bool: 12, torch.bfloat16: 13, torch.uint16: 28, torch.uint32: 34,
    torch.uint64: 35,
}  # fmt: skip
_FORMATS = [
    torch.contiguous_format,
    torch.channels_last,
    torch.channels_last_3d,
    torch.preserve_format,
]
_STRIDED = 7
_POSITIONAL, _KEYWORD = 1, 2

_FRAME = re.compile(r'File "[^"]*", line \d+,')


class Refusal(Exception):
    """The compiler cannot take this node."""

    def __init__(self, name: str, reason: str):
        super().__init__(name, reason)
        self.name, self.reason = name.partition("/")[0], reason


def target_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def attribute_of(node: Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def lacks(node: Node) -> Iterator[tuple[str, str]]:
    """The operators of a call, nested ones too, that cannot be compiled, each with the reason."""
    name = target_name(node.target)
    if node.target is not operator.getitem and not _is_supported(node):
        inner = [str(x) for x in node.args[:2] if isinstance(x, torch._ops.OpOverload)]
        yield (inner or [name])[0], "tensmith does not have it"
        return
    for source in (node, *node.all_input_nodes):
        if source.op == "get_attr" and isinstance(module := attribute_of(source), GraphModule):
            for inner_node in module.graph.nodes:
                if inner_node.op == "call_function":
                    yield from lacks(inner_node)
        value = source.meta.get("val")
        for tensor in tensors_in(value):
            if kind := _foreign_kind(tensor):
                yield name, f"tensmith has no code for {kind}"
                return


def _is_supported(node: Node) -> bool:
    # Whether an `out=` form exists shows only from its arguments.
    is_out = isinstance(node.target, torch._ops.OpOverload) and any(
        parameter.is_out for parameter in node.kwargs and node.target._schema.arguments
    )
    name = target_name(node.target)
    return (is_out and name.startswith("aten.")) or _native.supports_operator(name)


def _foreign_kind(tensor: Any) -> str | None:
    if not (tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)):
        return f"a tensor on {tensor.device.type}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a sparse or nested tensor"
    return None if tensor.dtype in _DTYPES else f"a tensor of {tensor.dtype}"


@functools.lru_cache(maxsize=1024)
def _user_frame(trace: str) -> str:
    frames = [frame for frame in _FRAME.findall(trace) if "/torch/" not in frame]
    return re.sub(r'".*/', '"', frames[-1]) if frames else ""


def _real(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def _size(size: Any) -> Json:
    if isinstance(size, int):
        return {"as_int": size}
    # What is no integer arithmetic is a symbol of its own, by its text.
    text = formula_text(size.node.expr, lambda part: f"Symbol('{part}')")
    return {"as_expr": {"expr_str": text}}


def _meta(
    dtype: Any, sizes: list[Json], strides: list[Json], offset: Any = 0, device: str = "cpu"
) -> Json:
    return {
        "dtype": _DTYPES[dtype],
        "sizes": sizes,
        "strides": strides,
        "storage_offset": _size(offset),
        "device": {"type": device},
        "layout": _STRIDED,
    }


def _layout(tensor: Any, order: Sequence[int] | None = None) -> Json:
    sizes, strides = ([_size(x) for x in numbers] for numbers in (tensor.shape, tensor.stride()))
    if order is not None:
        sizes, strides = ([numbers[axis] for axis in order] for numbers in (sizes, strides))
    return _meta(tensor.dtype, sizes, strides, tensor.storage_offset(), tensor.device.type)


class _Block:
    """A graph in the schema of torch.export. The names of nested calls start with their owner's."""

    def __init__(self, ranges: Json, prefix: str = ""):
        self._ranges, self._prefix = ranges, prefix
        self._values: dict[Node, Any] = {}  # a name, a constant, or a list of those
        self.json: Json = {
            "inputs": [], "nodes": [], "outputs": [], "tensor_values": {}, "sym_int_values": {}
        }  # fmt: skip

    def add_call(self, node: Node) -> None:
        if node.target is operator.getitem:
            self._values[node] = self._values[node.args[0]][node.args[1]]
            return
        inputs = [{"kind": _POSITIONAL, "arg": self._argument(x, node)} for x in node.args]
        for name, given in node.kwargs.items():
            inputs.append({"kind": _KEYWORD, "name": name, "arg": self._argument(given, node)})
        value = node.meta.get("val")
        if (default := torch.get_default_dtype()) != torch.float32:
            self._state_default_dtype(node, inputs, default)
        if isinstance(value, list | tuple):
            outputs = [self._define(f"{node.name}.{i}", x) for i, x in enumerate(value)]
            self._values[node] = outputs
        else:
            self._values[node] = self._define(node.name, value)
            outputs = [] if value is None else [self._values[node]]
        frame = _user_frame(node.meta.get("stack_trace") or "")
        self._emit(target_name(node.target), inputs, outputs, node.name, frame)

    def _state_default_dtype(self, node: Node, inputs: list[Json], default: Any) -> None:
        """The compiler's default is float32, so a call that relies on another must say so."""
        result, given = node.meta.get("val"), [*node.args, *node.kwargs.values()]
        operands = [x.meta.get("val") if isinstance(x, Node) else x for x in given]
        is_operator = isinstance(node.target, torch._ops.OpOverload)
        if not (is_operator and isinstance(result, torch.Tensor)) or any(
            isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())
            for x in operands
        ):
            return
        keyword = {"kind": _KEYWORD, "name": "dtype", "arg": _constant(result.dtype)}
        if any(x.name == "dtype" and x.kwarg_only for x in node.target._schema.arguments):
            inputs.append(keyword)  # the last of a name counts
        elif torch.Tag.pointwise in node.target.tags and (
            result.dtype == default or any(isinstance(x, float | torch.SymFloat) for x in operands)
        ):
            for position, operand in enumerate(operands):
                if isinstance(operand, torch.Tensor):
                    cast = [inputs[position]["arg"], {"as_scalar_type": _DTYPES[default]}]
                    name = f"{node.name}.operand_{position}"
                    inputs[position]["arg"] = self._emit_plain(
                        "prims.convert_element_type.default", cast, name
                    )

    def _define(self, name: str, value: Any) -> Json:
        if value is None:
            return {"as_none": True}
        if isinstance(value, torch.Tensor):
            self.json["tensor_values"][name] = _layout(value)
        elif isinstance(value, torch.SymInt) and value.node._expr.is_Symbol:
            symbol = f"{value.node._expr}.read"
            low, high = finite_range(value)
            self._ranges[symbol] = {"min_val": low, "max_val": high}
            self.json["sym_int_values"][name] = {"as_expr": {"expr_str": f"Symbol('{symbol}')"}}
        return {"as_name": name}

    def _emit(
        self, target: str, inputs: list[Json], outputs: list[Json], name: str, frame: str = ""
    ) -> None:
        self.json["nodes"].append(
            {
                "target": target,
                "name": self._prefix + name,
                "inputs": inputs,
                "outputs": outputs,
                "metadata": {"stack_trace": frame},
            }
        )

    def _emit_plain(self, target: str, arguments: list[Json], name: str) -> Json:
        inputs = [{"kind": _POSITIONAL, "arg": argument} for argument in arguments]
        self._emit(target, inputs, [{"as_name": name}], name)
        return {"as_name": name}

    def _argument(self, value: Any, user: Node) -> Json:
        if isinstance(value, Node):
            if value not in self._values:
                return self._attribute(value, user)
            known = self._values[value]
            return {"as_sym_ints": known} if isinstance(known, list) else dict(known)
        if isinstance(value, list | tuple):
            items = [self._argument(item, user) for item in value]
            if not any("as_sym_ints" in item for item in items):
                return {"as_sym_ints": items}  # a list of anything
        elif (constant := _constant(value)) is not None:
            return constant
        raise Refusal(self._prefix + user.name, f"it has the argument {value!r}")

    def _attribute(self, node: Node, user: Node) -> Json:
        value = attribute_of(node)
        if isinstance(value, GraphModule):
            inner = _Block(self._ranges, f"{self._prefix}{user.name}/")
            return {"as_graph": {"graph": inner.write(value)}}
        if not is_literal(node) or value.numel() != 1:
            raise Refusal(self._prefix + user.name, "its body holds a constant tensor")
        with _disable_current_modes():
            arguments = [self._argument(x, user) for x in (list(value.shape), value.item())]
        inputs = [{"kind": _POSITIONAL, "arg": argument} for argument in arguments]
        inputs.append({"kind": _KEYWORD, "name": "dtype", "arg": _constant(value.dtype)})
        self._values[node] = self._define(node.name, value)
        self._emit("aten.full.default", inputs, [self._values[node]], node.name)
        return dict(self._values[node])

    def write(self, module: GraphModule) -> Json:
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._values[node] = {"as_name": node.name}
                if isinstance(value := node.meta.get("val"), torch.Tensor):
                    self._define(node.name, value)
                self.json["inputs"].append(self._values[node])
            elif node.op == "call_function":
                self.add_call(node)
            elif node.op == "output":
                results = node.args[0] if isinstance(node.args[0], list | tuple) else node.args[:1]
                self.json["outputs"] = [self._argument(result, node) for result in results]
        return self.json


def _constant(value: Any) -> Json | None:
    if value is None:
        return {"as_none": True}
    if isinstance(value, bool):
        return {"as_bool": value}
    if isinstance(value, int):
        return {"as_int": value} if -(2**63) <= value < 2**63 else None
    if isinstance(value, float):
        return {"as_float": _real(value)}
    if isinstance(value, complex):
        return {"as_complex": {"real": _real(value.real), "imag": _real(value.imag)}}
    if isinstance(value, str):
        return {"as_string": value}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": _DTYPES[value]} if value in _DTYPES else None
    if isinstance(value, torch.device):
        return {"as_device": {"type": value.type}}
    if isinstance(value, torch.layout):
        return {"as_layout": _STRIDED if value == torch.strided else 0}
    if isinstance(value, torch.memory_format):
        return {"as_memory_format": _FORMATS.index(value) + 1}
    return None


def is_literal(node: Node) -> bool:
    """Whether a node is a small tensor that the traced code made from Python numbers."""
    if node.op != "get_attr" or not isinstance(value := attribute_of(node), torch.Tensor):
        return False
    copies = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
    return copies and value.numel() <= 4096 and _foreign_kind(value) is None


class PartText(_Block):
    """One compiled part. Its inputs are the values that are added, and then its symbols."""

    def __init__(self, known: KnownSizes):
        super().__init__({})
        self._sizes = PartSizes(known)
        self._extents: set[str] = set()
        self._top: Json = {"integers": {}, "sizes": {}, "literals": {}, "parameters": []}

    def add_tensor(self, node: Node, value: Any, order: Sequence[int]) -> None:
        is_turned = list(order) != sorted(order)
        name = f"{node.name}.memory" if is_turned else node.name
        self._values[node] = self._define(node.name, value)
        meta = _layout(value, order)
        for place, axis in enumerate(order):
            if not isinstance(size := value.shape[axis], int):
                text = self._sizes.text(size, is_extent=True)
                meta["sizes"][place] = {"as_expr": {"expr_str": text}}
                self._extents.add(text)
        self._add_input(name, meta)
        if is_turned:
            axes = {"as_ints": inverse(order)}
            self._emit_plain("aten.permute.default", [{"as_name": name}, axes], node.name)

    def add_parameter(self, node: Node) -> None:
        self._values[node] = self._define(node.name, node.meta["val"])
        self._top["parameters"].append(node.name)

    def add_literal(self, node: Node) -> None:
        with _disable_current_modes():
            tensor = attribute_of(node)
            flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
            self._top["literals"][node.name] = bytes(
                flat.copy_(tensor.cpu().flatten()).view(torch.uint8).tolist()
            ).hex()
        self._values[node] = self._define(node.name, tensor)

    def add_number(self, node: Node) -> bool:
        """Tells whether it is an input. An integer is a formula of the symbols instead."""
        value = node.meta["val"]
        if not isinstance(value, SYMBOLIC):
            self._values[node] = self._argument(value, node)
            return False
        if isinstance(value, torch.SymInt):
            self._values[node] = {"as_name": node.name}
            self._top["sizes"][node.name] = self._sizes.text(value)
            return False
        name = f"{node.name}.memory"
        self._add_input(name, _meta(dtype_of_number(value), [], []))
        self._values[node] = self._emit_plain("aten.item.default", [{"as_name": name}], node.name)
        return True

    def add_output(self, node: Node, order: Sequence[int]) -> None:
        result = self._values[node]
        if list(order) != sorted(order):
            name = f"{node.name}.memory"
            self.json["tensor_values"][name] = _layout(node.meta["val"], order)
            result = self._emit_plain("aten.permute.default", [result, {"as_ints": order}], name)
        self.json["outputs"].append(result)

    def finish(self) -> tuple[str, list[str]]:
        """Gives the text, and the Python expressions of the inputs that it has appended."""
        expressions = []
        for name, argument in self._sizes.arguments.items():
            self._ranges[name] = {"min_val": argument.low, "max_val": argument.high}
            text = f"Symbol('{name}')"
            if text in self._extents:
                continue
            expressions.append(argument.python)
            # The size of an empty tensor is known before any memory is planned.
            if argument.low is not None and argument.low >= 0:
                sizes = [_size(0), {"as_expr": {"expr_str": text}}]
                self._add_input(f"{name}.size", _meta(torch.bool, sizes, [_size(1)] * 2))
            else:
                self._add_input(f"{name}.value", _meta(torch.int64, [], []))
                self._top["integers"][f"{name}.value"] = text
        whole = {"graph": self.json, "range_constraints": self._ranges, **self._top}
        return json.dumps(whole, separators=(",", ":"), check_circular=False), expressions

    def _add_input(self, name: str, meta: Json) -> None:
        self.json["inputs"].append({"as_name": name})
        self.json["tensor_values"][name] = meta
