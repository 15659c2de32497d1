"""Sorting, searching, sets and histograms against eager PyTorch."""

import math

import pytest
import torch

import tensmith
from families import SPECIAL, Families, integers
from torch_models import compile_program, randn

family = Families()
aten = torch.ops.aten


def exactly(got, want, label):
    torch.testing.assert_close(
        got, want, rtol=0, atol=0, equal_nan=True, msg=lambda message: f"{label}: {message}"
    )


def specials(*shape):
    return SPECIAL[integers(0, len(SPECIAL), *shape)]


def stable_sorts(x):
    yield x.sort(stable=True), x.sort(dim=0, descending=True, stable=True)


family(specials(3, 700), also=(specials(40, 0),), name="-special", compare=exactly)(stable_sorts)
family(randn(2, 30000).double().exp(), name="-float64", compare=exactly)(stable_sorts)
family(randn(2, 900).bfloat16(), name="-bfloat16", compare=exactly)(stable_sorts)
family(integers(-(2**63), 2**63 - 1, 2, 5000), name="-int64")(stable_sorts)
family(2 ** integers(0, 63, 2, 5000), name="-powers")(stable_sorts)
family(integers(-128, 128, 2, 500, dtype=torch.int8), name="-int8")(stable_sorts)
family(integers(0, 2, 2, 500, dtype=torch.bool), name="-bool")(stable_sorts)


@family(randn(4, 900), also=(randn(3, 7),), gradients=True)
def selections(x):
    yield x.topk(5), x.topk(2, 0, largest=False), x.topk(0), x.msort(), x.argsort()
    yield x.kthvalue(3), x.median(), x.median(1), x.nanmedian(0, keepdim=True), x[0, 0].sort()


@family(torch.arange(5000.0))
def top_of_ordered_rows(x):
    yield x.topk(40), x.topk(40, largest=False), x.topk(4000), x.kthvalue(70)


@family(specials(6, 9), integers(0, 4, 5, 12), gradients=True)
def ties_and_nans(x, n):
    yield x.median(), x.nanmedian(), x.median(1), x.nanmedian(1)[0].detach(), x.topk(4)[0].detach()
    yield n.mode(), n.mode(0, keepdim=True), n.median(1), n.median(), x[:0].median()


@family(
    randn(3, 8), torch.tensor([0, 0.3, 0.5, 1]), also=(randn(2, 5), torch.rand(2)), gradients=True
)
def quantiles(x, q):
    yield x.quantile(q), x.quantile(q, 0, keepdim=True), x.quantile(0.4, keepdim=True)
    for how in ("lower", "higher", "midpoint", "nearest"):
        yield x.quantile(q, 1, interpolation=how)
    holes = x.masked_fill(x > 1, math.nan).detach()
    yield holes.quantile(q.detach(), 1), holes.nanquantile(0.7, 1)


@family(
    integers(0, 9, 3, 100),
    integers(-1, 10, 3, 7),
    also=(integers(0, 9, 2, 0), integers(0, 9, 2, 4)),
)
def searches(rows, x):
    ordered, sorter = rows.sort()
    yield torch.searchsorted(ordered, x), torch.searchsorted(rows, x + 0.5, sorter=sorter)
    yield torch.bucketize(x, ordered[0], right=True, out_int32=True)
    yield torch.searchsorted(ordered[0], 2.5), torch.searchsorted(ordered[0].char(), 300)
    yield torch.isin(x, rows * 2), torch.isin(rows, x, invert=True), torch.isin(3, x)


@family(specials(100), SPECIAL)
def searches_among_nans(row, x):
    yield torch.searchsorted(row.sort()[0], x), torch.searchsorted(row, x, right=True)
    yield torch.isin(x, row), torch.isin(x, row.clamp(max=3)), torch.isin(row, x)


@family(integers(0, 2, 30, 3), specials(9), also=(integers(0, 3, 1, 4), specials(0)))
def uniques(n, x):
    options = {"return_inverse": True, "return_counts": True}
    yield n.unique(**options), n.unique(dim=0, **options), n.unique(dim=-1), x.unique(**options)
    yield n.unique_consecutive(**options), n.unique_consecutive(dim=-1, **options)
    yield n[0, 0].unique(**options), aten._unique(n, return_inverse=True)


@family(randn(200, 2), integers(0, 6, 200), also=(randn(3, 2), integers(0, 2, 3)))
def histograms(x, n):
    weights = x[:, 0].abs()
    edges = torch.tensor([-1, 0, 0.25, 2])
    yield n.bincount(), n.bincount(weights, minlength=4), n.bincount(n)
    yield x.histc(7), x.histc(4, -1, 1), (x * 0).histc(3), n.float().histc(5, 0, 5)
    yield torch.histogram(x, 5), torch.histogram(x[:, 1], edges, weight=weights, density=True)
    yield torch.histogram(n / 10, 5, range=(0, 0.5)), torch.histogram(x[:0], 2)
    yield torch.histogramdd(x, [3, 2], weight=weights), torch.histogramdd(x, [edges, edges])


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def test_top_k_of_equal_elements_takes_the_first():
    x = integers(0, 3, 2, 3000)
    (got,) = compile_program(lambda x: x.topk(20)[1], x)(x)
    assert torch.equal(got, x.argsort(descending=True, stable=True)[:, :20])


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda q: torch.arange(3.0).quantile(q), [0.5], [1.5], r"must be in \[0, 1\]"),
        (torch.bincount, [1, 2], [1, -2], "negative"),
        (torch.histc, [1.0, 2], [1, math.inf], "not finite"),
        (lambda n: torch.arange(3).topk(n.item())[0], [2], [4], "must be in 0..3"),
    ],
    ids=["quantile", "bincount", "histc", "topk"],
)
def test_invalid_data_fails_the_call(function, good, bad, message):
    model = compile_program(function, torch.tensor(good))
    model(torch.tensor(good))
    with pytest.raises(tensmith.Error, match=message):
        model(torch.tensor(bad))
