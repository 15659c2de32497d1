"""Runs a function on tracers, which are tensors without data, and records its ATen operators.

It listens below autocast, so casts are operators like any other. Autograd is off, so composites
such as `linear` and attention arrive whole. A real tensor that the function uses becomes one more
input. All its state is the thread's own, so other threads may run models meanwhile.
"""

from __future__ import annotations

import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
import torch._dynamo  # PyTorch would import it in the middle of a trace
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch._subclasses.fake_impls import fast_detach
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tensmith._native import Error
from tensmith._torch import graph_text, layouts
from tensmith._torch.cuda_operators import sample_grid
from tensmith._torch.jit import operators, refusals
from tensmith._torch.jit.blocks import Block, aten
from tensmith._torch.sizes import SYMBOLIC


class _Active(threading.local):
    tracer: Tracer | None = None


active = _Active()


def current() -> Tracer:
    if active.tracer is None:
        raise Error("a pullback has escaped from the traced function that made it")
    return active.tracer


class Escaped(fake_tensor.FakeTensor):  # type: ignore[misc]
    """What a tracer turns into when its trace ends."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise refusals.located(Error(refusals.ESCAPED), sys._getframe())

    def __repr__(self) -> str:
        return "<a tracer of tensmith.jit>"


class Tracer:
    def __init__(self, control_flow: dict[Any, Callable[..., Any]]) -> None:
        self.shapes = ShapeEnv(duck_shape=False, should_record_events=False)
        self.root = self.block = Block()
        self.inputs: list[Any] = []  # tracers
        self.captured: list[Any] = []  # the real tensors that the last inputs stand for
        self.written: set[StorageWeakRef] = set()
        self.uses_offsets = False
        self.tapes = 0
        self._control_flow = control_flow
        self._fakes = fake_tensor.FakeTensorMode(
            shape_env=self.shapes, allow_fallback_kernels=False
        )
        self._dispatch = _Listener(self._on_operator)
        self._places: dict[int, tuple[Any, Block, fx.Node]] = {}  # by the id of a tracer
        self._unplaced: dict[int, Any] = {}
        self._stand_ins: dict[int, Any] = {}  # by the id of a real tensor
        self._originals: dict[int, Any] = {}  # by the id of its stand-in
        self._asserted: set[Any] = set()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        grad_enabled = torch.is_grad_enabled()
        autocast_cache = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        active.tracer = self
        try:
            with (
                torch.inference_mode(False),
                torch.set_grad_enabled(grad_enabled),
                torch._C._AutoDispatchBelowADInplaceOrView(),
                _FunctionListener(self._on_function),
                self._dispatch,
            ):
                yield
        except Exception as error:
            refusals.explain(error)
        finally:
            active.tracer = None
            torch.set_autocast_cache_enabled(autocast_cache)
            for tracer, _, _ in self._places.values():
                tracer.__class__ = Escaped

    @contextlib.contextmanager
    def _unrecorded(self) -> Iterator[None]:
        """Here operators only find the sizes and strides of their results."""
        with (
            torch._C.DisableTorchFunction(),
            _disable_current_modes(),
            torch._C._DisableAutocast(),
            torch.inference_mode(False),
            torch.no_grad(),
            enable_python_dispatcher(),
            self._fakes,
        ):
            yield

    def new(
        self, like: Any, sizes: Sequence[Any] | None = None, strides: Sequence[Any] | None = None
    ) -> Any:
        """A tracer that no node gives yet, with the dtype and device of a tensor, and by default
        its sizes."""
        with torch._C.DisableTorchFunction():
            kind = {"dtype": like.dtype, "device": like.device}
            sizes = like.shape if sizes is None else sizes
        with self._unrecorded():
            if strides is None:
                tracer = torch.empty(sizes, **kind)
            else:
                tracer = torch.empty_strided(sizes, strides, **kind)
        self._unplaced[id(tracer)] = tracer
        return tracer

    def add_input(self, tensor: Any, sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
        tracer = self.new(tensor, sizes, strides)
        with torch._C.DisableTorchFunction():
            tracer.requires_grad_(tensor.requires_grad)
        self.inputs.append(tracer)
        self._places[id(tracer)] = (tracer, self.root, self.root.argument(self._value(tracer)))
        return tracer

    def tracer_for(self, value: Any) -> Any:
        """Gives anything but a real tensor back as it is."""
        if not isinstance(value, torch.Tensor):
            return value
        if isinstance(value, fake_tensor.FakeTensor):
            place = self._places.get(id(value))
            if not (place[1].is_open if place else id(value) in self._unplaced):
                raise Error(refusals.ESCAPED)
            return value
        if id(value) not in self._stand_ins:
            with torch._C.DisableTorchFunction():
                refusals.check_tensor(value, "a tensor that the function uses")
                tracer = self.add_input(value, value.shape, value.stride())
            self.captured.append(value)
            self._stand_ins[id(value)] = tracer
            self._originals[id(tracer)] = value
        return self._stand_ins[id(value)]

    def node_for(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.block.reach(self._places[id(self.tracer_for(value))][2])
        if isinstance(value, SYMBOLIC):
            return self.block.number(value.node.expr)
        return value

    def can_compute(self, number: Any) -> bool:
        return all(map(self.block.knows, number.node.expr.free_symbols))

    def stops_gradients(self) -> bool:
        return "vjp" in self.block.transforms and not torch.is_grad_enabled()

    @contextlib.contextmanager
    def nested(self, transform: str, arguments: Sequence[Any]) -> Iterator[Block]:
        """Records into an inner block, whose first arguments are these new tracers."""
        self._assert_assumptions()
        outer = self.block
        block = self.block = Block(outer, transform)
        try:
            for tracer in arguments:
                self._places[id(tracer)] = (tracer, block, block.argument(self._value(tracer)))
            yield block
        finally:
            block.is_open = False
            outer.draws = outer.draws or block.draws
            self.block = outer

    def give(self, results: Sequence[Any]) -> None:
        """Ends the current block."""
        self._assert_assumptions()
        self.block.graph.output(tuple(self.node_for(result) for result in results))

    def emit(self, target: Any, args: Sequence[Any], results: list[Any]) -> list[Any]:
        """Records a higher-order call, which gives these new tracers."""
        self.block.origin = refusals.user_line(sys._getframe())
        self._mark_writes(self._record(target, _map(self.node_for, args), {}, tuple(results)))
        return [result.detach() for result in results] if self.stops_gradients() else results

    def _mark_writes(self, node: fx.Node) -> None:
        node.meta[layouts.HIDDEN_WRITES] = [
            source
            for source in node.all_input_nodes
            if isinstance(value := source.meta["val"], torch.Tensor)
            and memory_of(value) in self.written
        ]

    def _value(self, result: Any) -> Any:
        """A copy for the graph, which later changes of the tracer's strides leave alone."""
        if isinstance(result, tuple | list):
            return tuple(self._value(part) for part in result)
        if not isinstance(result, torch.Tensor):
            return result
        with self._unrecorded(), _disable_current_modes():
            return fast_detach(self._fakes, result)

    def _record(self, target: Any, args: Any, kwargs: dict[str, Any], result: Any) -> fx.Node:
        node = self.block.call(target, args, kwargs, self._value(result))
        self._define(result, node)
        return node

    def _define(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, tuple | list):
            for position, part in enumerate(result):
                value = node.meta["val"][position]
                self._define(part, self.block.call(operator.getitem, (node, position), {}, value))
        elif isinstance(result, torch.Tensor):
            self._places.setdefault(id(result), (result, self.block, node))

    def _assert_assumptions(self) -> None:
        """What PyTorch has assumed about numbers that depend on data, each call must check."""
        for group in self.shapes.deferred_runtime_asserts.values():
            for condition in (assertion.expr for assertion in group):
                if condition in self._asserted or not all(
                    map(self.block.knows, condition.free_symbols)
                ):
                    continue
                self._asserted.add(condition)
                args = (self.block.number(condition), f"the function assumes that {condition}")
                self.block.call(aten._assert_scalar.default, args, {}, None)

    def _on_function(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in self._control_flow:
            with _FunctionListener(self._on_function):
                return self._control_flow[function](*args, **kwargs)
        refusals.check_function(function)
        args, kwargs = _map(self.tracer_for, (args, kwargs))
        if function is torch.Tensor.tolist:
            return args[0].tolist()
        if function is torch.Tensor.__deepcopy__:
            return args[0].detach().clone()
        result = function(*args, **kwargs)
        # `self.count += 1` must store the tensor that was there.
        return self._originals.get(id(result), result)

    def _on_operator(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self._literal(args[0])
        refusals.check_operator(op, kwargs, self.block.is_differentiated)
        args, kwargs = _map(self.tracer_for, (args, kwargs))
        # PyTorch would ask cuDNN for the sizes of this one's result.
        samples_on_gpu = op is aten.grid_sampler.default and args[0].is_cuda
        if samples_on_gpu or operators.must_expand(op):
            with self._dispatch, torch.overrides.enable_reentrant_dispatch():
                return (sample_grid if samples_on_gpu else op.decompose)(*args, **kwargs)

        written = operators.written(op, args, kwargs)
        restrides = torch.Tag.inplace_view in op.tags
        empty = [tensor for tensor in written if statically_known_true(tensor.numel() == 0)]
        with self._unrecorded():
            result = op(*args, **kwargs)
        if op._schema.returns and not op._schema.is_mutable and self._is_known(result):
            return result
        self.block.origin = refusals.user_line(sys._getframe())
        if operators.draws(op, args, kwargs):
            self.block.draws = str(op)
        self.written.update(map(memory_of, written))
        self.uses_offsets |= operators.takes_offset(op, args, kwargs)
        operand = self._detached if self.stops_gradients() and not restrides else self.node_for
        args, kwargs = _map(operand, (args, kwargs))
        resized = [tensor for tensor in empty if not statically_known_true(tensor.numel() == 0)]
        for tensor in [result] if restrides else resized:
            # From here on, this call's node stands for the tensor.
            _, block, old = self._places.pop(id(tensor))
            if block is not self.block or (resized and old.op == "placeholder"):
                raise Error(f"{op} changes the shape of a tensor that the function did not make")
        node = self._record(op, args, kwargs, result)
        with torch._C.DisableTorchFunction():
            if lack := next(graph_text.lacks(node), None):
                raise Error("cannot compile the operator {}: {}".format(*lack))
        if written:
            self._mark_writes(node)
        return result

    def _is_known(self, result: Any) -> bool:
        if isinstance(result, torch.Tensor):
            return id(result) in self._places
        if isinstance(result, SYMBOLIC):
            return self.can_compute(result)
        return isinstance(result, bool | int | float | complex | torch.dtype)

    def _detached(self, value: Any) -> Any:
        node = self.node_for(value)
        if not isinstance(value, torch.Tensor):
            return node
        return self.block.call(aten.detach.default, (node,), {}, node.meta["val"])

    def _literal(self, tensor: Any) -> Any:
        """Of `torch.tensor` and its like, which may share the memory of a NumPy array."""
        if isinstance(tensor, fake_tensor.FakeTensor):
            return tensor
        with torch._C.DisableTorchFunction():
            # Fake tensors follow in-place operators on a small constant, so each has its own.
            copy, constant = (tensor.clone(memory_format=torch.contiguous_format) for _ in range(2))
        with self._unrecorded():
            tracer = aten.lift_fresh.default(constant)
        held = self.root.attribute(copy, self._value(self.new(copy)))
        self._record(aten.lift_fresh_copy.default, (self.block.reach(held),), {}, tracer)
        return tracer


def memory_of(tracer: Any) -> StorageWeakRef:
    """Equal for tracers that are views of one another."""
    with torch._C.DisableTorchFunction():
        return StorageWeakRef(tracer.untyped_storage())


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([_map(function, part) for part in value])
    if kind is dict:
        return {name: _map(function, part) for name, part in value.items()}
    return function(value)


class _Listener(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, handler: Callable[..., Any]) -> None:
        super().__init__()
        self._handler = handler

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(op, args, kwargs or {})


class _FunctionListener(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, handler: Callable[..., Any]) -> None:
        super().__init__()
        self._handler = handler

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(function, args, kwargs or {})
