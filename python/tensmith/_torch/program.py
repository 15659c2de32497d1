"""Cuts an ATen graph into compiled parts, and leaves the rest to PyTorch, in the graph's order.

The compiler's outputs never share memory. So where a view outlives its part, the part gives the
view's root, and PyTorch takes the view again, which moves no data.
"""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import GraphModule, Node

from tensmith import _native
from tensmith._torch import devices, layouts
from tensmith._torch.graph_text import PartText, Refusal, is_literal, lacks, target_name
from tensmith._torch.part import Interface, Part, compile_part
from tensmith._torch.plan import Plan, Program
from tensmith._torch.python_code import PythonCode
from tensmith._torch.sizes import NUMBERS, dtype_of_number
from tensmith._torch.specialize import fix_numbers

aten = torch.ops.aten

# These are no arithmetic on tensors, so PyTorch may run them without a word.
_SERVICES = {"_c10d_functional", "c10d", "profiler"}
_REPORTS = (aten._linalg_check_errors.default, aten._print.default)
_ABOUT_SIZES = {
    aten.sym_size.int,
    aten.sym_numel.default,
    aten.sym_stride.int,
    aten.sym_storage_offset.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
    aten._assert_scalar.default,
}
_PLACE = re.compile(r"\n  in node '([\w/.]+)'")


@dataclass(frozen=True)
class Options:
    strict: bool
    frozen: Sequence[int] = ()
    """The positions of the inputs that are packed once, and again only if they change."""
    functional: bool = False
    """Whether the graph writes only to its inputs, at its end."""
    dump: str | None = None
    may_guard: bool = False
    """Whether the caller checks what is assumed about symbols here."""
    may_copy: bool = False
    """Whether PyTorch may copy tensors between devices without a word."""


def compile_program(module: GraphModule, *, strict: bool, frozen: Sequence[int] = ()) -> Program:
    """Each node of the graph has its fake value in `meta["val"]`."""
    return make_plan(module, Options(strict, frozen, may_copy=True)).load()


def make_plan(module: GraphModule, options: Options) -> Plan:
    missing = {
        node.name: _obstacles(node)
        for node in module.graph.nodes
        if node.op == "call_function" and node.target is not operator.getitem
    }
    compiled: list[Part] = []  # a later attempt finds these loaded
    while True:
        left = {
            name: reason
            for node in module.graph.nodes
            if missing.get(node.name) and not _is_free(node, options)
            for name, reason in missing[node.name].items()
        }
        if left and options.strict:
            listed = "".join(f"\n  {name}: {reason}" for name, reason in left.items())
            raise _native.Error(f"cannot compile these operators:{listed}")
        cutter = _Cutter(module, options, {name for name in missing if missing[name]})
        try:
            return Plan(cutter.run(), cutter.parts, cutter.code.constants, left)
        except Refusal as refusal:
            compiled += cutter.parts
            nodes = [node for node in module.graph.nodes if node.name == refusal.name]
            if not nodes or missing.get(refusal.name) != {}:
                raise _native.Error(refusal.reason) from refusal
            if not (options.may_guard and fix_numbers(nodes[0], refusal.reason)):
                missing[refusal.name] = {target_name(nodes[0].target): refusal.reason}


def _obstacles(node: Node) -> dict[str, str]:
    found = dict(lacks(node))
    if not found and (reason := devices.crossing(node)):
        return {target_name(node.target): reason}
    return found


def _is_about_numbers(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target in _ABOUT_SIZES
    values = (source.meta.get("val") for source in (node, *node.all_input_nodes))
    return all(isinstance(value, NUMBERS) for value in values)


def _is_free(node: Node, options: Options) -> bool:
    """Whether PyTorch would compute no element of a tensor for it."""
    if options.may_copy and devices.is_copy(node) and devices.crossing(node):
        return True
    is_view = layouts.parent_of(node) is not None and layouts.written_by(node) is None
    operators = (node.target, *node.args[:2])
    is_service = any(
        getattr(each, "namespace", "") in _SERVICES or each in _REPORTS for each in operators
    )
    return is_view or is_service or _is_about_numbers(node)


def _with_results(node: Node) -> list[Node]:
    """A call, and the nodes that pick its results."""
    picks = [user for user in node.users if user.target is operator.getitem]
    return [node, *(each for pick in picks for each in _with_results(pick))]


def _unless_plain(order: list[int]) -> list[int]:
    return [] if order == sorted(order) else order


class _GpuNodes:
    """The nodes of the next part for a GPU. It runs after the next part for the CPU, so that
    arithmetic on CPU scalars, which may stand between any two of them, does not cut it up."""

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.nodes: dict[Node, None] = {}
        self._read: set[Node] = set()
        self._written: set[Node] = set()

    def add(self, call: Node) -> None:
        self.nodes.update(dict.fromkeys(_with_results(call)))
        self._read.update(map(layouts.root_of, call.all_input_nodes))
        self._written.update(layouts.writes_of(call))

    def must_precede(self, call: Node) -> bool:
        return not self._read.isdisjoint(layouts.writes_of(call)) or any(
            source in self.nodes or layouts.root_of(source) in self._written
            for source in call.all_input_nodes
        )


class _Cutter:
    def __init__(self, module: GraphModule, options: Options, refused: set[str]):
        self._nodes, self._options, self._refused = list(module.graph.nodes), options, refused
        placeholders = module.graph.find_nodes(op="placeholder")
        self._written = {root for node in self._nodes for root in layouts.writes_of(node)}
        self._frozen = {placeholders[position] for position in options.frozen} - self._written
        self._open: dict[Node, None] = {}  # the nodes of the next part for the CPU, in order
        self._on_gpu: _GpuNodes | None = None
        self.code = PythonCode(placeholders)
        self.parts: list[Part] = []

    def run(self) -> str:
        for node in self._nodes:
            if node.op == "call_function" and node.target is not operator.getitem:
                self._place(node)
        self._close_parts()
        return self.code.finish(self._nodes[-1].args[0])

    def _place(self, node: Node) -> None:
        is_about_numbers = _is_about_numbers(node)
        if is_about_numbers and self.code.formula(node) is not None:
            return
        # What as_strided sees depends on where a caller's tensor lies in its memory.
        sees_memory = node.target is aten.as_strided.default and (
            layouts.root_of(node) not in self._written
        )
        can_go_first = is_about_numbers or sees_memory
        if not (can_go_first and all(map(self.code.holds, node.all_input_nodes))):
            if node.name not in self._refused:
                self._add_to_part(node)
                return
            self._close_parts()
        for source in node.all_input_nodes:
            self._lay_out_as_stated(source)
        for each in _with_results(node):
            self.code.call(each)

    def _add_to_part(self, node: Node) -> None:
        gpu = devices.gpu_of(node)
        if (started := self._on_gpu) is not None:
            if gpu is None and started.must_precede(node):
                if _is_about_numbers(node):
                    gpu = started.gpu
                else:
                    self._close_parts()
            elif gpu not in (None, started.gpu):
                self._close_parts()
        if gpu is None:
            self._open.update(dict.fromkeys(_with_results(node)))
        else:
            self._on_gpu = self._on_gpu or _GpuNodes(gpu)
            self._on_gpu.add(node)

    def _lay_out_as_stated(self, node: Node) -> None:
        """A custom kernel may rely on the graph's strides, and so do views of its results."""
        origin = node
        while origin.target in (aten.alias.default, aten.detach.default):
            origin = origin.args[0]
        if layouts.PREFERRED_ORDER in origin.meta:
            variable = self.code.value(node)
            self.code.emit(f"{variable} = {variable}.contiguous()")

    def _close_parts(self) -> None:
        self._close(self._open, None)
        if self._on_gpu is not None:
            self._close(self._on_gpu.nodes, self._on_gpu.gpu)
        self._open, self._on_gpu = {}, None

    def _close(self, nodes: dict[Node, None], gpu: int | None) -> None:
        outputs = self._outputs_of(nodes)
        if outputs or any(x.is_impure(impure_random=False) or layouts.writes_of(x) for x in nodes):
            self._add_part(nodes, outputs, gpu)

    def _outputs_of(self, nodes: dict[Node, None]) -> dict[Node, bool]:
        """Tells for each whether PyTorch will take views of it."""

        def is_outside(user: Node) -> bool:
            return user not in nodes and not (
                _is_about_numbers(user) and self.code.formula(user) is not None
            )

        wanted = [node for node in nodes if any(map(is_outside, node.users))]
        roots = Counter(layouts.root_of(node) for node in wanted)
        outputs: dict[Node, bool] = {}
        for node in wanted:
            root = layouts.root_of(node)
            if isinstance(node.meta.get("val"), list | tuple | None):
                continue
            is_alone = root in nodes and roots[root] == 1
            if is_alone and (node is root or layouts.fills(node.meta["val"], root.meta["val"])):
                outputs[node] = False
                continue
            while (parent := layouts.parent_of(node)) is not None and node in nodes:
                # The arguments of a view may be numbers that the part computes.
                if layouts.written_by(node) is None:
                    numbers = (x for x in node.all_input_nodes if x is not parent and x in nodes)
                    outputs.update(dict.fromkeys(numbers, False))
                node = parent
            if node in nodes:
                outputs[node] = True
        return outputs

    def _add_part(
        self, nodes: dict[Node, None], outputs: dict[Node, bool], gpu: int | None
    ) -> None:
        text, code = PartText(self.code.sizes), self.code
        arguments: list[str] = []
        orders: list[list[int]] = []
        parameters: list[Node] = []
        written = {root for node in nodes for root in layouts.writes_of(node)}
        sources = (source for node in nodes for source in node.all_input_nodes)
        for node in dict.fromkeys(source for source in sources if source not in nodes):
            value = node.meta.get("val")
            if is_literal(node):
                text.add_literal(node)
            elif node in self._frozen and _can_freeze(node):
                text.add_parameter(node)
                parameters.append(node)
            elif isinstance(value, torch.Tensor):
                order = node.meta.get(layouts.PREFERRED_ORDER) or layouts.memory_order(value)
                arguments.append(self._readable(node))
                if gpu is not None and value.is_cpu and layouts.root_of(node) not in written:
                    arguments[-1] = f"upload({arguments[-1]}, {gpu})"
                text.add_tensor(node, value, order)
                orders.append(_unless_plain(order))
            elif isinstance(value, NUMBERS) and text.add_number(node):
                arguments.append(code.value(node))
                if gpu is not None:
                    scalar = f"empty((), (), {dtype_of_number(value)}).fill_({arguments[-1]})"
                    arguments[-1] = f"upload({scalar}, {gpu})"
                orders.append([])
        for node in nodes:
            text.add_call(node)
        output_orders = {node: _output_order(node, outputs[node]) for node in outputs}
        for node, order in output_orders.items():
            text.add_output(node, order)
        whole, symbols = text.finish()
        orders += [[] for _ in symbols] + [_unless_plain(x) for x in output_orders.values()]
        names = [node.name for node in parameters]
        self._compile(whole, Interface(orders, names, self._options.functional), gpu)

        unsized = [node for node in outputs if not self._allocate(node, output_orders[node])]
        arguments += symbols + [
            "None" if node in unsized else code.declare(node) for node in outputs
        ]
        frozen = f", {code.value(tuple(parameters))}" if parameters else ""
        results = f"[{', '.join(map(code.declare, unsized))}] = " if unsized else ""
        values = "".join(f"{argument}, " for argument in arguments)
        call = "(" if gpu is None else f".on_gpu({gpu}, "
        code.emit(f"{results}parts[{len(self.parts) - 1}]{call}({values}){frozen})")
        for node, order in output_orders.items():
            variable = code.declare(node)
            if isinstance(node.meta["val"], NUMBERS):
                code.emit(f"{variable} = {variable}.item()")
            elif node in unsized and _unless_plain(order):
                code.emit(f"{variable} = {variable}.permute({layouts.inverse(order)})")
            code.learn_sizes(node)

    def _compile(self, text: str, interface: Interface, gpu: int | None) -> None:
        try:
            self.parts.append(compile_part(text, interface, self._options.dump, gpu))
        except _native.Error as error:
            if (place := _PLACE.search(str(error))) is None:
                raise
            raise Refusal(place[1], str(error).replace("\n ", "")) from error

    def _readable(self, node: Node) -> str:
        """The compiler reads memory, and PyTorch conjugates, negates and zeroes lazily."""
        value, expression = node.meta["val"], self.code.value(node)
        if (value.is_conj() or value.is_neg()) and node in self._written:
            writer = next(x for x in self._nodes if node in layouts.writes_of(x))
            if writer.name not in self._refused:
                raise Refusal(writer.name, "it writes to a conjugated or negated view")
        is_guarded = node.op == "placeholder" and not node.name.startswith("tangents")
        is_plain = is_guarded and not value.is_complex() and not value.is_neg()
        return expression if is_plain else f"in_memory({expression})"

    def _allocate(self, node: Node, order: list[int]) -> bool:
        """False where the sizes depend on data, and the library has to."""
        value, python = node.meta["val"], self.code.sizes.python
        if isinstance(value, NUMBERS):
            self.code.emit(f"{self.code.declare(node)} = empty((), (), {dtype_of_number(value)})")
            return True
        sizes, strides = [python(x) for x in value.shape], [python(x) for x in value.stride()]
        offset = python(value.storage_offset())
        if None in (*sizes, *strides, offset):
            return False
        if order != layouts.memory_order(value):
            for place, axis in enumerate(order):
                strides[axis] = " * ".join([f"({sizes[a]})" for a in order[place + 1 :]] or ["1"])
        layout = ", ".join(f"({''.join(f'{x}, ' for x in each)})" for each in (sizes, strides))
        name, gpu = ("empty_on", f", {value.device.index}") if value.is_cuda else ("empty", "")
        call = f"{name}({layout}" if offset == "0" else f"empty_at({layout}, {offset}"
        self.code.emit(f"{self.code.declare(node)} = {call}, {value.dtype}{gpu})")
        return True


def _can_freeze(node: Node) -> bool:
    """Of integers, only codes and zero points are weights; others are counters and positions."""
    value = node.meta["val"]
    is_weight = (
        value.is_floating_point()
        or value.dtype in (torch.int8, torch.uint8)
        or any(
            getattr(user.target, "namespace", "") == "quantized_decomposed" for user in node.users
        )
    )
    is_static = all(isinstance(size, int) for size in value.shape)
    return is_static and is_weight and not value.is_neg() and value.numel() > 0


def _output_order(node: Node, has_views: bool) -> list[int]:
    if not isinstance(value := node.meta["val"], torch.Tensor):
        return []
    preferred = None if has_views else node.meta.get(layouts.PREFERRED_ORDER)
    return list(preferred or layouts.memory_order(value))
