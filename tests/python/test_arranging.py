"""Stacking, splitting, copies of views, strides and tensors made from sizes, against PyTorch."""

import pytest
import torch

import tensmith
from families import Families, integers
from torch_models import assert_matches, compile_program, randn

aten = torch.ops.aten
family = Families()


@family(randn(4, 6, 2), randn(5), also=(randn(4, 6, 2), randn(3)), gradients=True)
def stacking_and_splitting(x, v):
    yield torch.atleast_1d(v[0]), torch.atleast_2d(v, x), torch.atleast_3d(v, x[0], v[0])
    yield torch.hstack([v, v]), torch.hstack([x, x]), torch.vstack([v, v]), torch.dstack([v, v])
    yield torch.column_stack([v, v[:, None]]), torch.block_diag(x[0], v, v[0])
    yield x.hsplit(3), x.vsplit([1, 3]), x.dsplit(2), v.hsplit([1]), x.tensor_split([2, -1], 1)
    yield x.fliplr(), x.flipud(), x.rot90(), x.rot90(2, (2, 0)), x.rot90(-1, (1, 2))
    yield v.diag(1), x[0].diag(-1), x.diag_embed(-2, 0, 2), x[0].diagflat(1)
    yield torch.cartesian_prod(v, x[0, 0]), x.sum_to_size(1, 2), x.clone()[0].fill_diagonal_(3)
    yield aten._chunk_cat([x.detach(), x.detach()[:, 0]], 0, 3), torch.linalg.diagonal(x)


@family(randn(3, 5), torch.tensor([1, 4]))
def sizes_from_fractions_and_data(x, cuts):
    yield x.tensor_split(cuts, 1), torch.arange(0.5, 5.2, 1.5, dtype=torch.int64)


@family(randn(3, 4), randn(4), gradients=True)
def copies_of_views(x, v):
    yield torch.expand_copy(v, (2, 4)), torch.permute_copy(x, (1, 0)), torch.t_copy(x)
    yield torch.narrow_copy(x, 1, 1, 2), torch.unbind_copy(x), torch.split_copy(x, 3, 1)
    yield torch.unfold_copy(x, 1, 2, 1), torch.diagonal_copy(x, 1), torch.view_copy(x, (2, 6))
    yield torch.as_strided_copy(x, (2, 2), (5, 1), 1), torch.combinations(v, 3)
    yield torch.as_strided_scatter(x.detach(), v.view(2, 2), (2, 2), (1, 4), 2)
    yield torch.combinations(v, 2, with_replacement=True), x.t().clone().fill_diagonal_(0, True)


@family(randn(2, 4), integers(-99, 99, 3, 8, dtype=torch.int8))
def other_types_of_the_same_bytes(x, small):
    yield x.view(torch.int32), x.view(torch.int16), x.view(torch.uint8), x.view(torch.int64)
    yield small.view(torch.int64), small.view(torch.uint8), (small > 0).view(torch.int16)
    yield x.bfloat16().view(torch.int16), x.view(torch.complex64), x.double().view(torch.int32)


@family(randn(2))
def made_from_sizes(ends):
    yield torch.logspace(-1, 2, 7), torch.logspace(0, 5, 6, 2, dtype=torch.int64)
    yield torch.linspace(ends[0], 3, 5), torch.logspace(ends[0], ends[1], 4)
    for rows, columns in (4, 4), (2, 7), (7, 2), (0, 3):
        for offset in -8, -2, 0, 1, 3:
            yield (
                torch.tril_indices(rows, columns, offset),
                torch.triu_indices(rows, columns, offset),
            )


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def test_overwritten_elements_of_as_strided_scatter_get_no_gradient():
    """Eager PyTorch gives the gradient to just those, and fails its own gradcheck."""

    def function(x, source):
        return torch.as_strided_scatter(x, source, (2,), (2,), 1)

    model = compile_program(function, randn(5), randn(2), vjp=["inputs_0"])
    assert model(randn(5), randn(2), torch.arange(1.0, 6))[1].tolist() == [1, 0, 3, 0, 5]


def write_to_a_copy(x):
    torch.alias_copy(x).add_(1)
    torch.as_strided_copy(x, (2,), (3,)).add_(1)
    return x * 2


def write_to_unsafe_chunks(x):
    x.unsafe_chunk(2)[1].add_(1)
    return torch.atleast_3d(x).mul_(2)


def write_to_the_bits(x):
    x.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    return x + 1


def shrink(x):
    y = x + 1
    y.view(-1).resize_(2, 2).zero_()
    return y


def grow(x):
    return (x + 1).resize_(5, 4).flatten()[:12]


def fill_diagonals(x):
    rows = x[1:]
    x.fill_diagonal_(3).mul_(2)
    torch.cartesian_prod(x[0]).add_(1)
    return rows + 0


def over_lists_that_overlap(x):
    torch._foreach_add_([x[0], x[1]], [x[1], x[0]])
    torch._foreach_mul_([x, x], 2.0)
    return x + 0


def several_outs(x):
    low, high, factors = x[0].clone(), x[1].clone(), x[:3].clone()
    pivots, info = torch.zeros(3, dtype=torch.int32), torch.zeros((), dtype=torch.int32)
    torch.aminmax(x, dim=0, out=(low, high))
    torch.linalg.lu_factor_ex(x[:3], out=(factors, pivots, info))
    torch.clamp(x[2], max=high - 1, out=x[3])
    return low, high, factors, pivots, info


@pytest.mark.parametrize(
    "function",
    [
        fill_diagonals,
        over_lists_that_overlap,
        several_outs,
        write_to_a_copy,
        write_to_unsafe_chunks,
        write_to_the_bits,
        shrink,
        grow,
    ],
)
def test_what_shares_memory(function):
    assert_matches(compile_program(function, randn(4, 3)), function, randn(4, 3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.view(torch.uint8).zero_(), "cannot write through this view of f32"),
        (lambda x: torch.add(x[:1], 1, out=x.clone()), "a result for out="),
        (lambda x: aten.resize(x.t(), [7]), "supports only a contiguous one"),
        (
            lambda x: aten.select_backward(x.long(), [2, 4, 3], 0, 1),
            "cannot pass back a gradient of",
        ),
        (lambda x: torch.vmap(lambda row: row[:2])(x + 1).add_(1), "a view that vmap gives"),
        (
            lambda x: torch.vmap(lambda r, w: (r * w[0], w * 2), (0, None), (0, None))(x, x),
            "out_dims=None",
        ),
    ],
)
def test_what_would_differ_from_eager_is_refused(function, message):
    with pytest.raises(tensmith.Error, match=message):
        compile_program(function, randn(4, 3))
