"""One trace of a function: its graph, and the conditions under which that is valid."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.source import LocalSource
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental import symbolic_shapes

from tensmith._native import Error
from tensmith._torch.devices import gpus_in
from tensmith._torch.jit import control_flow, custom_functions, refusals, trees
from tensmith._torch.jit.surroundings import Surroundings
from tensmith._torch.jit.tracer import Escaped, Tracer, current, memory_of
from tensmith._torch.jit.transforms import replace_tensors, tensors_of
from tensmith._torch.sizes import SYMBOLIC, dtype_of_number

# PyTorch's modes keep some flags for the whole process, and a function may swap a module's weights.
tracing_lock = threading.RLock()
os.register_at_fork(after_in_child=tracing_lock._at_fork_reinit)  # type: ignore[attr-defined]


def layout_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), kind_of(tensor)


def kind_of(tensor: Any) -> tuple[Any, ...]:
    return (
        tensor.dtype,
        tensor.requires_grad,
        tensor.is_cpu or tensor.device,
        tensor.is_conj() or tensor.is_neg(),
    )


class Trace:
    """The graph's inputs are the distinct tensors among the leaves, and then the captured ones."""

    def __init__(
        self,
        function: Callable[..., Any],
        leaves: list[Any],
        structure: trees.Structure,
        dynamic: Callable[[Any], Collection[int]] = lambda _: (),
    ) -> None:
        """`structure` is that of (args, kwargs). `dynamic` gives the axes of a tensor that vary."""
        objects = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
        with tracing_lock:
            before = Surroundings([function, *objects])
            captured = self._record(function, leaves, structure, dynamic)
            after = before.again()
            known = set(map(id, before.tensors))
            if any(type(item) is Escaped and id(item) not in known for item in after.tensors):
                # The function has stored a tracer. That is harmless unless its next call reads it.
                try:
                    captured = self._record(function, leaves, structure, dynamic)
                except Error:
                    before.restore()
                    raise
                after = before.again()
        surroundings = after.without_changes_since(before)
        positions = {id(tensor): i for i, tensor in enumerate(surroundings.tensors)}
        self._positions = [positions.get(id(tensor)) for tensor in captured]
        self._layouts = list(map(layout_of, captured))
        self._found = surroundings, captured

    @property
    def last_captured(self) -> list[Any]:
        return self._found[1]

    def captured(self, walks: bool = False) -> list[Any] | None:
        """The tensors that the function would now use, or None if it needs another trace.

        Unless it `walks`, it gives up as soon as any object around the function is another one.
        """
        surroundings, tensors = self._found
        if not surroundings.is_current():
            if not walks:
                return None
            with tracing_lock:
                now = surroundings.again()
            if now.description != surroundings.description:
                return None
            tensors = [
                tensor if position is None else now.tensors[position]
                for tensor, position in zip(tensors, self._positions, strict=True)
            ]
            for tensor in tensors:
                refusals.check_tensor(tensor, "a tensor that the function uses")
            self._found = now, tensors
        return tensors if list(map(layout_of, tensors)) == self._layouts else None

    def accepts(self, arguments: Sequence[Any]) -> bool:
        """Whether the dynamic sizes meet all that the trace has assumed about them."""
        if self._guards is None:
            return True
        numbers = [number for tensor in arguments for number in (*tensor.shape, *tensor.stride())]
        names = {"L": dict(zip(self._guard_names, numbers, strict=True))}
        return bool(eval(self._guards, symbolic_shapes.SYMPY_INTERP, names))

    def results(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The leaves of `self.structure`."""
        return [pick(inputs, outputs) for pick in self._picks]

    def inline(self, inputs: Sequence[Any]) -> list[Any]:
        """Records the graph, whose sizes must be static, in the active trace. Gives its outputs."""
        tracer = current()
        tracer.written.update(memory_of(tracer.tracer_for(inputs[i])) for i in self.written)
        values = [node.meta["val"] for node in self.module.graph.output_node().args[0]]
        module, literals = _without_literals(self.module)
        args = (tracer.block.attribute(module), [*literals, *inputs])
        outputs = [tracer.new(value) for value in values]
        return tracer.emit(torch.ops.higher_order.hints_wrapper, args, outputs)

    def _record(
        self,
        function: Callable[..., Any],
        leaves: list[Any],
        structure: trees.Structure,
        dynamic: Callable[[Any], Collection[int]],
    ) -> list[Any]:
        tracer = Tracer(control_flow.HANDLERS)
        distinct = {id(tensor): tensor for tensor in tensors_of(leaves)}
        for tensor in distinct.values():
            refusals.check_tensor(tensor, "an argument")
        layouts = [
            _symbolic_layout(tracer, tensor, dynamic(tensor)) for tensor in distinct.values()
        ]
        tracers = {
            key: tracer.add_input(tensor, *layout)
            for (key, tensor), layout in zip(distinct.items(), layouts, strict=True)
        }
        given = replace_tensors(leaves, [tracers[id(tensor)] for tensor in tensors_of(leaves)])
        args, kwargs = trees.unflatten(structure, given)
        with tracer.recording(), custom_functions.intercepted():
            results, self.structure = trees.flatten(function(*args, **kwargs))
            held = set(map(id, tensors_of(trees.flatten((args, kwargs))[0])))
            if not held <= set(map(id, tracers.values())):
                raise Error(
                    "the function stores a new tensor in a list, dict or dataclass that it was "
                    "given, which its caller would not see; return it, or use copy_"
                )
            self._give(tracer, results)
            self.written = [
                i for i, item in enumerate(tracer.inputs) if memory_of(item) in tracer.written
            ]
        inputs = [*distinct.values(), *tracer.captured]
        self.lazy = [i for i, tensor in enumerate(inputs) if tensor.is_conj() or tensor.is_neg()]
        if set(self.lazy) & set(self.written):
            raise Error("the function writes to a conjugated or negated view; resolve it first")
        self.module = tracer.root.module()
        self.gpus = gpus_in(node.meta.get("val") for node in self.module.graph.nodes)
        self.draws = bool(tracer.root.draws)
        self.uses_offsets = tracer.uses_offsets
        self.is_dynamic = any(map(dynamic, distinct.values()))
        numbers = [number for sizes, strides in layouts for number in (*sizes, *strides)]
        self._guard_names = [f"t{i}" for i in range(len(numbers))]
        text = self.is_dynamic and tracer.shapes.produce_guards_expression(
            numbers, ignore_static=False
        )
        self._guards = compile(text, "<guards>", "eval") if text else None
        return tracer.captured

    def _give(self, tracer: Tracer, results: list[Any]) -> None:
        results = [tracer.tracer_for(result) for result in results]
        inputs = {id(item): i for i, item in enumerate(tracer.inputs)}
        outputs: dict[int, tuple[int, Any]] = {}

        def output(tensor: Any) -> int:
            return outputs.setdefault(id(tensor), (len(outputs), tensor))[0]

        def pick(result: Any) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
            if id(result) in inputs:
                i = inputs[id(result)]
                return lambda given, _: given[i].detach() if given[i].requires_grad else given[i]
            if isinstance(result, torch.Tensor):
                i = output(result)
                return lambda _, made: made[i]
            if isinstance(result, SYMBOLIC):
                i = output(torch.scalar_tensor(result, dtype=dtype_of_number(result)))
                return lambda _, made: made[i].item()
            if trees.constant_key(result) is None:
                raise Error(
                    f"a jitted function cannot give a {type(result).__name__}; give tensors and "
                    "constants, nested in tuples, lists, dicts, dataclasses or registered pytrees"
                )
            return lambda _, __: result

        self._picks = [pick(result) for result in results]
        tracer.give([tensor for _, tensor in outputs.values()])


def _without_literals(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Any]]:
    """A copy that takes them as its first arguments, since an inner graph holds no tensor."""
    graph, copies, literals = fx.Graph(), {}, []
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(held := getattr(module, node.target), torch.Tensor):
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta
            literals.append(held)
    graph.output(graph.graph_copy(module.graph, copies))
    return _LazyGraphModule(module, graph), literals


def _symbolic_layout(tracer: Tracer, tensor: Any, axes: Collection[int]) -> tuple[Any, Any]:
    if not axes:
        return tensor.shape, tensor.stride()
    kinds = symbolic_shapes.DimDynamic
    context = symbolic_shapes.StatelessSymbolicContext(
        dynamic_sizes=[kinds.DYNAMIC if i in axes else kinds.STATIC for i in range(tensor.ndim)]
    )
    example = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
    source = LocalSource(f"input_{len(tracer.shapes.var_to_range)}")
    sizes, strides, _ = tracer.shapes.create_symbolic_sizes_strides_storage_offset(
        example, source, symbolic_context=context
    )
    return sizes, strides
