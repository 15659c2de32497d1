"""Fused attention for a GPU, under the stand-in driver."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tensmith
from torch_models import Function, compile_program, export, randn

attend = F.scaled_dot_product_attention
# Of the largest result: a few roundings in the type.
LIMITS = {torch.float32: 4e-6, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}


def heads(queries, keys, depth, width=None, dtype=torch.float32, count=8):
    shapes = (queries, depth), (keys, depth), (keys, width or depth)
    return [randn(1, count, *shape, seed=i).to(dtype) for i, shape in enumerate(shapes)]


def fused_kernels(model):
    """Unfused attention is two product kernels."""
    return sum(
        kernel["launches"] for kernel in model.report["kernels"] if kernel["kind"] == "product"
    )


def compare(model, function, inputs, limit=None):
    exact = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    for index, (got, want) in enumerate(zip(model(*inputs), exact, strict=True)):
        scale = want.nan_to_num().abs().max().item() if want.numel() else 1
        torch.testing.assert_close(
            got.double(),
            want,
            rtol=0,
            atol=scale * (limit or LIMITS[got.dtype]),
            equal_nan=True,
            msg=lambda message, index=index: f"output {index}: {message}",
        )


def check(gpu, function, *inputs, dynamic=None, calls=(), limit=None, **options):
    with gpu.faultless():
        model = compile_program(function, *inputs, dynamic=dynamic, target="cuda:sm_80", **options)
        for arguments in inputs, *calls:
            compare(model, function, arguments, limit)
    return model


@pytest.mark.parametrize("dtype", LIMITS, ids=str)
def test_heads_of_awkward_sizes(gpu, dtype):
    def function(*x):
        return attend(*x[:3], is_causal=True), attend(*x[3:6]), attend(*x[6:])

    shapes = (130, 130, 64), (7, 67, 20, 13), (33, 64, 40, 128)
    inputs = [x for shape in shapes for x in heads(*shape, dtype=dtype)]
    assert fused_kernels(check(gpu, function, *inputs)) == 3


def test_hidden_rows_and_nans(gpu):
    def function(q, k, v, seen, bias):
        weights = (q @ k.mT / 4 + bias).softmax(-1)
        cleaned = (q @ k.mT).masked_fill(~seen, -math.inf).softmax(-1)
        return attend(q / 2, k, v, seen), weights @ v, torch.where(cleaned.isnan(), 0, cleaned) @ v

    q, k, v = heads(20, 70, 16)
    seen, bias = randn(20, 70) > 0, randn(20, 70)
    seen[3], bias[4] = False, -math.inf
    seen[5, :64], bias[6, :64] = False, -math.inf
    bias[7, 1:], bias[8, 9] = torch.finfo().min, math.inf
    q[0, 1, 2, 3] = math.nan
    check(gpu, function, q, k, v, seen, bias)


def test_dynamic_lengths_of_packed_heads(gpu):
    def function(x, memory, seen):
        def split(t):
            return t.unflatten(-1, (-1, 32)).transpose(1, 2)

        k, v = map(split, memory.chunk(2, -1))
        return (
            attend(split(x), k, v, seen[:, None, None], enable_gqa=True).transpose(1, 2).flatten(2),
        )

    def inputs(batch, queries, keys):
        x, memory = randn(batch, queries, 128).half(), randn(batch, keys, 128).half()
        return x, memory, randn(batch, keys) > -1

    sizes = dict.fromkeys((0, 1), Dim.AUTO)
    calls = [inputs(*each) for each in [(1, 1, 129), (2, 65, 1), (1, 64, 64), (1, 3, 0), (0, 3, 3)]]
    model = check(gpu, function, *inputs(2, 9, 5), dynamic=[sizes] * 3, calls=calls)
    assert fused_kernels(model) == 1


def test_a_band_skips_the_keys_outside_it(gpu):
    def banded(q, k, v):
        rows, columns = torch.arange(256)[:, None], torch.arange(256)
        scores = (q @ k.mT).masked_fill(columns > rows, -math.inf)
        return (scores.masked_fill(columns < rows - 40, -math.inf).softmax(-1) @ v,)

    def work(function):
        with gpu.settings(counts=1), gpu.counting() as counts:
            check(gpu, function, *heads(256, 256, 32, count=2))
        assert counts.bank_conflicts == 0
        return counts.tensor_instructions

    whole = work(lambda *x: (attend(*x),))
    assert work(lambda *x: (attend(*x, is_causal=True),)) == whole * 10 / 16
    assert work(banded) == whole * 7 / 16


def test_tf32_is_an_option(gpu):
    inputs = heads(16, 40, 32)
    model = check(gpu, lambda *x: (attend(*x),), *inputs, limit=2e-3, precision="tf32")
    assert (model(*inputs)[0] - attend(*inputs)).abs().max() > 1e-5


def test_dropout_draws_what_the_cpu_draws(gpu):
    inputs = heads(30, 50, 16)
    program = export(lambda *x: attend(*x, dropout_p=0.3), *inputs)
    with gpu.faultless():
        model = tensmith.compile(program, target="cuda:sm_90")
        torch.testing.assert_close(model(*inputs), tensmith.compile(program)(*inputs))
    assert fused_kernels(model) == 1


def test_what_is_no_softmax_is_not_fused(gpu):
    def function(q, k, v):
        weights = (q @ k.mT / 2).softmax(-1)
        return (q @ k.mT).relu() @ v, (weights * weights) @ v, (k @ q.mT).softmax(-1).flip(-1) @ v

    assert fused_kernels(check(gpu, function, *heads(24, 24, 16))) >= 5


@pytest.mark.slow
def test_scores_in_float64_keep_their_digits(gpu):
    def function(q, k, v):
        return (((q @ k.mT).double() + 1e9).softmax(-1).to(v.dtype) @ v,)

    check(gpu, function, *heads(130, 200, 16))


@pytest.mark.slow
def test_few_queries_share_long_keys_among_blocks(gpu):
    def products(count):
        inputs = heads(64, 2048, 16, dtype=torch.float16, count=count)
        return fused_kernels(compile_program(attend, *inputs, target="cuda:sm_80"))

    assert (products(8), products(64)) == (2, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gradients(gpu, dtype):
    inputs = heads(140, 140, 16, dtype=dtype, count=3)
    cotangent = randn(1, 3, 140, 16, seed=9).to(dtype)
    module = Function(lambda *x: attend(*x, is_causal=True))

    def with_gradients(*x):
        result, pull = torch.func.vjp(module, *x[:3])
        return result, *pull(x[3])

    with gpu.faultless():
        names = [f"inputs_{i}" for i in range(3)]
        model = compile_program(module, *inputs, target="cuda:sm_80", vjp=names)
        compare(model, with_gradients, [*inputs, cotangent])
