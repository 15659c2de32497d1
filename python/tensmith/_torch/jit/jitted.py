"""The callable that `tensmith.jit` gives: it finds or makes the trace for each call."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch

from tensmith._torch.jit import refusals, trees
from tensmith._torch.jit.arguments import Arguments, to_numpy
from tensmith._torch.jit.compiled import Compiled
from tensmith._torch.jit.trace import Trace, kind_of, layout_of, tracing_lock
from tensmith._torch.jit.tracer import active

MAX_TRACES = 64  # of one function
MAX_TRACES_PER_KEY = 8  # which differ in their guards or surroundings, and are tried in turn


class Jitted:
    __slots__ = ("__dict__", "__weakref__", "_dynamic", "_frozen", "_traces")
    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], dynamic: bool | tuple[int, ...], frozen: bool
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._dynamic = dynamic
        self._frozen = frozen
        # Oldest first. A change makes a new list, so calls read them without the lock.
        self._traces: dict[Hashable, list[Compiled]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _call_past_dynamo(self, args, kwargs)
        if active.tracer is not None:
            return self.__wrapped__(*args, **kwargs)
        refusals.check_transforms()
        arguments = Arguments(args, kwargs)
        compiled, inputs = self._choose(arguments, bool(self._dynamic))
        if compiled.trace.is_dynamic and compiled.overlaps(inputs):
            compiled, inputs = self._choose(arguments, False)
        arguments.require_writable(compiled.trace.written)
        leaves = compiled.trace.results(inputs, compiled(inputs))
        return trees.unflatten(
            compiled.trace.structure, to_numpy(leaves) if arguments.is_numpy else leaves
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_method = instance is not None and not isinstance(self.__wrapped__, torch.nn.Module)
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken the function's name, by which alone pickle knows a function.
        name = vars(self).get("__qualname__", "")
        try:
            if operator.attrgetter(name)(sys.modules.get(self.__module__)) is self:
                return str(name)
        except AttributeError:
            pass
        return Jitted, (self.__wrapped__, self._dynamic, self._frozen)

    def __repr__(self) -> str:
        return f"tensmith.jit({self.__wrapped__!r})"

    def _dynamic_axes(self, tensor: Any) -> Collection[int]:
        if type(tensor) is torch.nn.Parameter or self._dynamic is False:
            return ()
        rank = tensor.ndim
        if self._dynamic is True:
            return range(rank)
        return {axis % rank for axis in self._dynamic if -rank <= axis < rank}

    def _dynamic_layout(self, tensor: Any) -> tuple[Any, ...]:
        """The trace's guards see to the rest. PyTorch always traces the sizes 0 and 1 apart."""
        axes = self._dynamic_axes(tensor)
        if not axes:
            return layout_of(tensor)
        sizes = [-1 if i in axes and size > 1 else size for i, size in enumerate(tensor.shape)]
        return kind_of(tensor), tensor.is_contiguous(), *sizes

    def _choose(self, arguments: Arguments, is_dynamic: bool) -> tuple[Compiled, list[Any]]:
        try:
            layouts = tuple(
                map(self._dynamic_layout if is_dynamic else layout_of, arguments.tensors)
            )
        except RuntimeError:  # a tensor without strides
            for tensor in arguments.tensors:
                refusals.check_tensor(tensor, "an argument")
            raise
        key = (
            arguments.structure,
            tuple(arguments.pattern),
            tuple(map(type, arguments.tensors)),
            layouts,
            torch.is_grad_enabled(),
            torch._C._is_any_autocast_enabled() and _autocast_dtypes(),
            torch.get_default_dtype(),
        )
        if found := self._find(key, arguments, walks=False):
            return found
        with tracing_lock:
            return self._find(key, arguments, walks=True) or self._add(key, arguments, is_dynamic)

    def _find(
        self, key: Hashable, arguments: Arguments, walks: bool
    ) -> tuple[Compiled, list[Any]] | None:
        for compiled in self._traces.get(key, ()):
            trace = compiled.trace
            if trace.accepts(arguments.tensors) and (captured := trace.captured(walks)) is not None:
                return compiled, arguments.tensors + captured
        return None

    def _add(
        self, key: Hashable, arguments: Arguments, is_dynamic: bool
    ) -> tuple[Compiled, list[Any]]:
        axes = self._dynamic_axes if is_dynamic else lambda _: ()
        trace = Trace(self.__wrapped__, arguments.leaves, arguments.structure, axes)
        inputs = arguments.tensors + trace.last_captured
        frozen = [
            i
            for i in range(len(arguments.tensors), len(inputs))
            if self._frozen and type(inputs[i]) is torch.nn.Parameter
        ]
        compiled = Compiled(trace, frozen)
        self._traces[key] = [compiled, *self._traces.pop(key, ())][:MAX_TRACES_PER_KEY]
        while sum(map(len, self._traces.values())) > MAX_TRACES:
            del self._traces[next(iter(self._traces))]
        return compiled, inputs


def _autocast_dtypes() -> tuple[Any, ...]:
    return tuple(
        torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in ("cpu", "cuda")
    )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_past_dynamo(function: Jitted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
