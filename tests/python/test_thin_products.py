"""Attention of a few queries over the filled part of a cache, whose products are streamed."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import tensmith
from torch_models import assert_relative_error, randn

CAPACITY = 330
# Heads of keys and values, query heads for each, queries, features, and the dtype.
COMMON = [
    (3, 3, 1, 64, torch.float32),
    (8, 1, 1, 64, torch.float32),
    (1, 7, 1, 20, torch.float32),
    (2, 2, 2, 128, torch.bfloat16),
]
RARE = [
    (heads, group, queries, features, torch.float32)
    for heads, group, queries in [(1, 1, 1), (2, 1, 3), (2, 4, 1), (8, 4, 2), (2, 8, 1), (2, 12, 1)]
    for features in (2, 8, 80, 256)
]


class OverCaches(nn.Module):
    def forward(self, length, cases):
        end = length.item()
        torch._check(end >= 1)
        torch._check(end <= CAPACITY)
        return [
            scaled_dot_product_attention(q, k[:, :, :end], v[:, :, :end], enable_gqa=True)
            for q, k, v in cases
        ]


def check(shapes, **options):
    torch.manual_seed(0)
    cases = [
        [
            randn(1, *sizes, features).to(dtype)
            for sizes in [(heads * group, queries), (heads, CAPACITY), (heads, CAPACITY)]
        ]
        for heads, group, queries, features, dtype in shapes
    ]
    model = tensmith.compile(torch.export.export(OverCaches(), (torch.tensor(1), cases)), **options)
    for length in (CAPACITY, 256, 65, 64, 63, 9, 1):
        for _, keys, values in cases:
            keys[:, :, length:] = values[:, :, length:] = torch.nan
        inputs = [tensor for case in cases for tensor in case]
        expected = OverCaches()(torch.tensor(length), [[x.double() for x in c] for c in cases])
        for got, want in zip(model(length, *inputs), expected, strict=True):
            limit = 1e-5 if got.dtype == torch.float32 else 2**-8
            assert_relative_error(got.double(), want, limit=limit)
    return model


def test_attention_reads_only_the_filled_part_and_makes_no_panels():
    model = check(COMMON)
    assert "product" not in {kernel["kind"] for kernel in model.report["kernels"]}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["native", "x86-64-v2"])
def test_other_groups_and_widths(target):
    check(RARE, target=target)
