"""Operators that take a function or lists of tensors, and the regions that change a mode."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import associative_scan
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim

import tensmith
from torch_models import assert_matches, compile_program, export, randn


def mapped(x, w):
    return map_rows(lambda row, w: ((row @ w).tanh(), row.sum()), x, w)


def linear_recurrence(x, w):
    def combine(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    return associative_scan(combine, (x.sigmoid(), x @ w), 0, reverse=True, combine_mode="generic")


def branches_of_different_sizes(x, w):
    return torch.cond(x.sum() > 0, lambda x, w: x @ w, lambda x, w: torch.cat([x, w]), (x, w)) * 2


@torch.compiler.nested_compile_region
def layer(x, w):
    return (x @ w).sin()


def nested_regions(x, w):
    return layer(layer(x, w), w)


def vectorized(x, w):
    products = torch.vmap(torch.dot, (0, None))(x, w[0])
    return products, torch.vmap(torch.vmap(torch.sin), 1, 1)(x)


def pointwise_scan(x, w):
    return associative_scan(torch.maximum, x @ w, 0, combine_mode="pointwise")


def over_lists(x, w):
    sums = torch._foreach_add([x, w], [x, w], alpha=2)
    torch._foreach_mul_(sums, [0.5, 3.0])
    torch._foreach_addcdiv_(sums, [x, w], torch._foreach_exp([x, w]), 0.1)
    return sums, torch._foreach_norm([x, w]), torch._foreach_maximum([x, w], 0.5)


@pytest.mark.parametrize(
    "function",
    [
        mapped,
        linear_recurrence,
        branches_of_different_sizes,
        nested_regions,
        vectorized,
        pointwise_scan,
        over_lists,
    ],
)
def test_matches_eager(function):
    weight = randn(4, 4)
    model = compile_program(function, randn(5, 4), weight, dynamic=[{0: Dim.AUTO}, {}])
    # The generic associative scan fixes its length.
    for x in randn(5, 4).abs(), -randn(5 if function is linear_recurrence else 7, 4).abs():
        assert_matches(model, function, x, weight)


def test_autocast_lowers_products_and_widens_losses():
    def function(x, w):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            with torch.autocast("cuda", enabled=False):
                y = F.linear(x, w, w[0]).relu()
            with torch.autocast("cpu", enabled=False):
                exact = x @ w
            return y, y + x, exact, F.mse_loss(y, y.flip(0)), torch.einsum("ij,kj", y, w)

    x, w = randn(5, 4), randn(4, 4)
    assert_matches(compile_program(function, x, w), function, x, w)


def test_a_sparse_tensor_is_refused_by_name():
    with pytest.raises(tensmith.Error, match="sparse"):
        tensmith.compile(export(lambda x: x.to_sparse().to_dense(), randn(3, 3)))
