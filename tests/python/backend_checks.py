"""Runs functions under torch.compile's back end, and compares them with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

from torch_models import randn


def compiled(function, **options):
    return torch.compile(function, backend="tensmith", **{"fullgraph": True, **options})


def leaf(*shape):
    return randn(*shape).requires_grad_()


def places(values):
    """For each tensor its strides and offset, and the first one that shares its storage."""
    tensors = [x for x in values if torch.is_tensor(x) and x.numel()]
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [
        (
            [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1],
            x.storage_offset(),
            storages.index(storage),
        )
        for x, storage in zip(tensors, storages, strict=True)
    ]


def assert_as_eager(fast, function, make_inputs, **tolerance):
    """Compares results and what becomes of the inputs, with their strides and aliasing."""
    ours, theirs = make_inputs(), make_inputs()
    got, want = tree_leaves((ours, fast(*ours))), tree_leaves((theirs, function(*theirs)))
    torch.testing.assert_close(got, want, equal_nan=True, **tolerance)
    assert places(got) == places(want)


def gradients(function, *inputs, parameters=()):
    """The results, and the gradients for fixed cotangents."""
    results = tree_leaves(function(*inputs))
    sources = [x for x in (*inputs, *parameters) if torch.is_tensor(x) and x.requires_grad]
    seeds = [torch.arange(y.numel()).cos().view(y.shape).to(y.dtype) for y in results]
    return [*results, *torch.autograd.grad(results, sources, seeds)]


def assert_gradients(fast, function, *inputs, parameters=(), limit=1e-4):
    got, want = (gradients(f, *inputs, parameters=parameters) for f in (fast, function))
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert (a - b).abs().max() <= limit * (b.abs().max() + 0.1), index
