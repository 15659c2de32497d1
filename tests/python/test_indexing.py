"""Scatters, indexing, scans and reductions against eager PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F

import tensmith
from families import SPECIAL, Families, integers
from torch_models import compile_program, randn

family = Families()
aten = torch.ops.aten
SCATTERED = (randn(4, 3), integers(0, 3, 7, 3), randn(7, 3))
SCATTERED_TOO = (randn(6, 2), integers(0, 6, 9, 2), randn(9, 2))


def few_values(*shape):
    """Full of ties and zeros."""
    return integers(-1, 3, *shape).float()


@family(*SCATTERED, also=SCATTERED_TOO, gradients=True)
def repeated_writes(x, index, source):
    rows = index[:, 0]
    yield x.scatter(0, index, source), x.index_put((rows,), source), x.index_copy(0, rows, source)
    yield x.put(index - 2, source), x.put(index, source, accumulate=True)
    yield x.index_fill(0, rows, source[0, 0]), x.detach().index_fill(1, rows[:1] * 0 - 1, 2)


@family(randn(2, 4), torch.tensor([1, 1, 3]), gradients=True)
def mapped_writes(x, index):
    yield torch.vmap(lambda row: row.index_put((index,), row[:3].sin()))(x)


def reducing_scatters(x, index, source):
    for include_self in (True, False):
        for how in ("sum", "mean", "prod", "amax", "amin"):
            yield x.scatter_reduce(0, index, source, how, include_self=include_self)
        yield x.index_reduce(0, index[:, 0], source, "mean", include_self=include_self)
    yield x.detach().scatter(0, index, 2, reduce="multiply")


family(*SCATTERED, also=SCATTERED_TOO, gradients=True)(reducing_scatters)
family(few_values(4, 3), SCATTERED[1], few_values(7, 3).flip(0), name="-ties", gradients=True)(
    reducing_scatters
)
family(integers(-9, 9, 4, 3), SCATTERED[1], integers(-9, 9, 7, 3), name="-int64")(reducing_scatters)


@family(*SCATTERED, gradients=True)
def reads_and_masks(x, index, source):
    rows = index[:, 0]
    yield x.take(index - 3), x.take_along_dim(index - 1, 0), x.take_along_dim(index)
    yield x.masked_scatter(x > 0, source), x.masked_scatter(x[0] < 0, source)
    yield aten._unsafe_masked_index(x, index < 2, [rows * 3], 7)
    yield aten._unsafe_masked_index_put_accumulate(x, index < 2, [rows * 3], source)
    yield source.repeat_interleave(rows, 0), x.repeat_interleave(rows[0] + 1)


@family(integers(0, 3, 3, 4, 2), also=(integers(0, 3, 2, 0, 5),))
def data_dependent_sizes(n):
    yield n.nonzero_static(size=5), n.nonzero_static(size=30, fill_value=9), torch.where(n)
    yield n.argwhere(), torch.repeat_interleave(n.flatten())


@family(randn(7, 90), also=(randn(2, 32),))
def long_masks(x):
    yield (x > 1.5).nonzero(), x[x > -1], x[x < 9], x.masked_select(x > 9), x[:, x[0] > 0]


@family(few_values(2, 6, 2), torch.tensor([[0, 2, 4], [3, 0, 3]]), gradients=True)
def segments(x, lengths):
    offsets = F.pad(lengths.cumsum(1), (1, 0)).clamp(1, 5)
    distinct = x + torch.arange(6.0)[:, None] / 8
    for how in ("sum", "mean", "prod", "max", "min"):
        data = distinct if how in ("max", "min") else x
        yield torch.segment_reduce(data, how, lengths=lengths, axis=1)
        yield torch.segment_reduce(data, how, offsets=offsets, axis=1, initial=1.1)


@family(randn(3, 150), few_values(5, 6), also=(randn(70, 1), few_values(2, 9)), gradients=True)
def scans(x, tied):
    yield tied.cumprod(1), tied.cumprod(0), tied.cummax(1), tied.cummin(0)
    yield x.logcumsumexp(1), x.logcumsumexp(0), x[0, 0].logcumsumexp(0)


@family(SPECIAL, integers(-5, 5, 4, 5, dtype=torch.int8))
def scans_of_special_values(x, n):
    rows = torch.stack([x, x.flip(0), x.roll(2)])
    yield rows.cummax(1), rows.cummin(1), rows.logcumsumexp(1), rows.cumprod(1)
    yield (torch.arange(300.0) * 900).logcumsumexp(0), n.cumprod(0), n.cummin(1), (n > 0).cummax(0)
    yield torch.hash_tensor(x), n.hash_tensor(0), n.hash_tensor(1, keepdim=True)


@family(randn(4, 5), randn(5).exp(), gradients=True)
def calculus(y, steps):
    x = steps.cumsum(0)
    yield torch.trapezoid(y, x), torch.trapezoid(y, dx=2, dim=0), torch.trapz(y, y.exp())
    yield torch.cumulative_trapezoid(y, x), torch.cumulative_trapezoid(y.long(), dim=0)
    yield torch.gradient(y), torch.gradient(y, spacing=[2.0, 0.5], edge_order=2)
    yield [torch.gradient(y, spacing=[x], dim=1, edge_order=order) for order in (1, 2)]


@family(few_values(4, 5), also=(few_values(2, 7),), gradients=True)
def reductions(x):
    holes = torch.where(x == 2, math.nan, x)
    yield x.aminmax(), x.aminmax(dim=1, keepdim=True), holes.nansum(0), holes.nanmean(1)
    yield torch.special.logsumexp(x, 1)


@family(torch.complex(randn(3, 4), randn(3, 4, seed=1)), integers(0, 3, 5), gradients=True)
def complex_numbers(z, rows):
    yield z.mean(0), z.var(1), torch.std_mean(z), z.prod(0), z.cumsum(1), z.cumprod(0)
    yield z.logsumexp(1), z.logcumsumexp(1), z.count_nonzero(), z.all(), torch.gradient(z)
    yield z.index_add(0, rows, z[rows], alpha=2), z.index_put((rows,), z[0]), z.take(rows)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda n: torch.ones(3).take(n), [0, 3], "out of range"),
        (lambda n: torch.ones(3).index_fill(0, n, 2), [0, -4], "out of range"),
        (lambda n: torch.ones(2).repeat_interleave(n), [2, -1], "negative"),
        (lambda n: torch.ones(2).repeat_interleave(n, output_size=3), [1, 1], "output_size"),
        (lambda n: n.masked_scatter(n > 1, n[:1]), [2, 2], "fewer elements"),
        (lambda n: torch.segment_reduce(torch.ones(3), "sum", lengths=n), [1, 1], "add up to 3"),
    ],
    ids=["take", "index_fill", "repeats", "output_size", "masked_scatter", "segment_reduce"],
)
def test_invalid_data_fails_the_call(function, bad, message):
    good = torch.tensor([1, 2])
    model = compile_program(function, good)
    model(good)
    with pytest.raises(tensmith.Error, match=message):
        model(torch.tensor(bad))
