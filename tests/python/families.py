"""Compares many operators with eager PyTorch through one model. A family is a generator of outputs.

family = Families()

@family(randn(3, 4), also=(randn(5, 2),), gradients=True)
def waves(x):
    yield x.sin(), x.cos()

@pytest.mark.parametrize("case", family, ids=str)  # after the last family
def test_family_matches_eager(case):
    case.check()
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import tensmith
from torch_models import assert_close, clones, export

SPECIAL = torch.tensor([0, -0.0, 1, -1, 0.5, -2.5, 3.5, 40, -40, math.inf, -math.inf, math.nan])


def integers(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


@dataclass
class Case:
    function: Callable
    inputs: tuple
    also: tuple | None
    name: str
    gradients: bool
    compare: Callable

    def __str__(self):
        return self.function.__name__ + self.name

    def check(self):
        dynamic = self.also and [
            {axis: Dim.DYNAMIC for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]}
            for a, b in zip(self.inputs, self.also, strict=True)
        ]
        program = export(
            lambda *x: tree_leaves(list(self.function(*x))), *self.inputs, dynamic=dynamic
        )
        names = program.graph_signature.user_inputs
        varied = [i for i, x in enumerate(self.inputs) if self.gradients and is_inexact(x)]
        model = tensmith.compile(program, vjp=[names[i] for i in varied])
        for tensors in filter(None, [self.inputs, self.also]):
            wanted, cotangents = self.run_eagerly(tensors, varied)
            for got, (label, want) in zip(model(*tensors, *cotangents), wanted, strict=True):
                self.compare(got, want.detach().resolve_conj(), label)

    def run_eagerly(self, tensors, varied):
        tensors = clones(tensors)
        leaves = [tensors[i].requires_grad_() for i in varied]
        generator = self.function(*tensors)
        wanted = [
            (f"result {index} of line {generator.gi_frame.f_lineno}", torch.as_tensor(tensor))
            for results in generator
            for index, tensor in enumerate(tree_leaves(results))
        ]
        if not varied:
            return wanted, []
        seeded = torch.Generator().manual_seed(2)
        outputs = [y for _, y in wanted if is_inexact(y)]
        cotangents = [
            torch.randn(y.shape, dtype=y.dtype, generator=seeded) * y.requires_grad for y in outputs
        ]
        live = [(y, c) for y, c in zip(outputs, cotangents, strict=True) if y.requires_grad]
        found = torch.autograd.grad(
            [y for y, _ in live], leaves, [c for _, c in live], materialize_grads=True
        )
        wanted += [(f"gradient of input {i}", g) for i, g in zip(varied, found, strict=True)]
        return wanted, cotangents


class Families(list):
    def __call__(
        self, *inputs, also=None, name="", gradients=False, compare=assert_close, slow=False
    ):
        """With `also`, the axes in which those inputs differ are dynamic, and both sets are run."""

        def register(function):
            case = Case(function, inputs, also, name, gradients, compare)
            self.append(pytest.param(case, marks=[pytest.mark.slow] if slow else []))
            return function

        return register
