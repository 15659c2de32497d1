"""Exports and compiles small PyTorch programs, and compares them with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

import tensmith


class Function(torch.nn.Module):
    """A function of tensors as a module. Its inputs are named inputs_0, inputs_1 and so on."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def clones(inputs):
    return tuple(x.clone() if torch.is_tensor(x) else x for x in inputs)


def export(program, *example, dynamic=None):
    """`dynamic` has, for each input, its dynamic axes as torch.export takes them."""
    if not isinstance(program, torch.nn.Module):
        program, dynamic = Function(program), dynamic and (tuple(dynamic),)
    return torch.export.export(program.eval(), clones(example), dynamic_shapes=dynamic)


def compile_program(program, *example, dynamic=None, **options):
    return tensmith.compile(export(program, *example, dynamic=dynamic), **options)


def assert_close(got, want, label):
    close = {"rtol": 2e-5, "atol": 2e-5} if want.dtype == torch.float32 else {}
    torch.testing.assert_close(
        got, want, equal_nan=True, msg=lambda message: f"{label}: {message}", **close
    )


def assert_matches(model, program, *inputs):
    """Compares the outputs, and what becomes of the inputs."""
    ours, theirs = clones(inputs), clones(inputs)
    got = model(*ours)
    with torch.no_grad():
        want = tree_leaves(program(*theirs))
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert_close(a, torch.as_tensor(b), f"output {index}")
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        assert_close(torch.as_tensor(a), torch.as_tensor(b), f"input {index}")


def assert_relative_error(got, want, limit=1e-4):
    assert got.shape == want.shape
    assert (got - want).abs().max() <= limit * want.abs().max()
