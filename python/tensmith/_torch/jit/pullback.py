"""`vjp` outside a trace. Its pullback computes the function again, from copies of the inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from tensmith._native import Error
from tensmith._torch.jit import refusals, transforms, trees
from tensmith._torch.jit.arguments import Arguments, to_numpy
from tensmith._torch.jit.compiled import Compiled
from tensmith._torch.jit.trace import Trace
from tensmith._torch.jit.tracer import active


def vjp(function: Callable[..., Any], has_aux: bool, primals: tuple[Any, ...]) -> tuple[Any, ...]:
    if active.tracer is not None:
        return transforms.vjp(function, has_aux, *primals)
    refusals.check_transforms()

    def forward(*given: Any) -> tuple[Any, ...]:
        output, _, *aux = transforms.vjp(function, has_aux, *given)
        return output, *aux

    def backward(given: tuple[Any, ...], cotangents: Any) -> Any:
        return transforms.vjp(function, has_aux, *given)[1](cotangents)

    arguments = Arguments(primals, {})
    trace = Trace(forward, arguments.leaves, arguments.structure)
    arguments.require_writable(trace.written)
    inputs = arguments.tensors + trace.last_captured
    copies = {id(tensor): tensor.detach().clone() for tensor in inputs}
    random_state = [(x, x.get_state()) for x in _generators(trace)]
    leaves = trace.results(inputs, Compiled(trace)(inputs))

    seeds = [leaf.new_empty(leaf.shape) for leaf in transforms.tensors_of(leaves)]
    example = trees.unflatten(trace.structure, transforms.replace_tensors(leaves, seeds))[0]
    primals = trees.unflatten(arguments.structure, arguments.leaves)[0]
    second = Trace(backward, *trees.flatten(((primals, example), {})))
    saved = [copies.get(id(tensor), tensor) for tensor in arguments.tensors + second.last_captured]
    pullback = Pullback(second, saved, len(arguments.tensors), example, random_state)
    output, *aux = trees.unflatten(
        trace.structure, to_numpy(leaves) if arguments.is_numpy else leaves
    )
    return output, pullback, *aux


def _generators(trace: Trace) -> list[Any]:
    on_gpus = [torch.cuda.default_generators[gpu] for gpu in trace.gpus]
    return [torch.default_generator, *on_gpus] if trace.draws else []


class Pullback:
    def __init__(
        self, trace: Trace, saved: list[Any], primal_count: int, example: Any, random_state: Any
    ) -> None:
        """The trace's inputs are the saved tensors, with the cotangents after the primals."""
        self._compiled = Compiled(trace)
        self._saved = saved
        self._primal_count = primal_count
        self._example = example
        self._random_state = random_state

    def __call__(self, cotangents: Any) -> Any:
        trace = self._compiled.trace
        arguments = Arguments((cotangents,), {})
        (cotangents,), _ = trees.unflatten(arguments.structure, arguments.leaves)
        seeds = transforms.conform(cotangents, self._example, "cotangent", "output")
        inputs = [*self._saved[: self._primal_count], *seeds, *self._saved[self._primal_count :]]
        for position in trace.written:
            inputs[position] = inputs[position].clone()
        if active.tracer is not None:
            if trace.draws:
                raise Error(
                    "the pullback of a function that draws random numbers cannot be traced apart "
                    "from it; call vjp inside the jitted function too"
                )
            return trees.unflatten(trace.structure, trace.results(inputs, trace.inline(inputs)))
        with contextlib.ExitStack() as stack:
            for generator, state in self._random_state:
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            leaves = trace.results(inputs, self._compiled(inputs))
        return trees.unflatten(trace.structure, to_numpy(leaves) if arguments.is_numpy else leaves)
