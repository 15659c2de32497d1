"""Compares a function under the torch.compile back end with eager mode."""

import torch
from torch.utils._pytree import tree_leaves

from tensmith._torch.backend import compile_graph


def compiled(function, is_dynamic):
    torch.compiler.reset()
    return torch.compile(function, backend=compile_graph, fullgraph=True, dynamic=is_dynamic)


def observe(results, inputs):
    """All that a caller can see of a call, with the gradients of its inputs."""
    outputs = [torch.as_tensor(x) for x in tree_leaves(results) if x is not None]
    tensors = [x for x in (*inputs, *outputs) if torch.is_tensor(x)]
    storages = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
    seen = {
        "values": [x.detach() for x in tensors],
        "sharing": [storages.index(storage) for storage in storages],
        "strides": [
            [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
            for x in outputs
            if x.numel()
        ],
    }
    if roots := [x for x in outputs if x.requires_grad]:
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(x.shape, dtype=x.dtype, generator=generator) for x in roots]
        leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
        seen["gradients"] = torch.autograd.grad(
            roots, leaves, seeds, retain_graph=True, materialize_grads=True
        )
    return seen


def difference(got, want, rtol=1e-4, atol=1e-5):
    """None if there is none. Integers must be equal."""
    try:
        assert got.keys() == want.keys()
        assert (got["sharing"], got["strides"]) == (want["sharing"], want["strides"])
        for key in want.keys() & {"values", "gradients"}:
            for a, b in zip(got[key], want[key], strict=True):
                is_inexact = b.is_floating_point() or b.is_complex()
                limits = {"rtol": rtol, "atol": atol} if is_inexact else {}
                torch.testing.assert_close(a, b, equal_nan=True, **limits)
    except AssertionError as error:
        return str(error) or "the sharing of memory, the strides or what has a gradient differ"
    return None
