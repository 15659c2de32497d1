"""Dropout and the other random operators: their distributions, independence and repeatability."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import tensmith
from onnx_models import build, normal
from torch_models import compile_program, export, randn


def assert_rate(events, probability):
    """Within five standard deviations."""
    spread = math.sqrt(probability * (1 - probability) / events.numel())
    assert abs(events.double().mean() - probability) < 5 * spread


def assert_independent(*masks):
    """Each is true for half of its elements."""
    for index, mask in enumerate(masks):
        assert_rate(mask, 0.5)
        for other in masks[:index]:
            assert_rate(mask == other, 0.5)


@pytest.fixture(scope="module")
def twice():
    def function(x):
        return F.dropout(x, 0.5) != 0, F.dropout(x, 0.5) != 0

    return compile_program(function, torch.ones(4, 300), dynamic=[{0: Dim("rows")}])


def test_draws_calls_seeds_and_neighbours_are_independent(twice):
    x = torch.ones(200, 300)
    twice.seed(0)
    masks = [*twice(x), *twice(x)]
    twice.seed(1)
    masks += twice(x)
    twice.seed(2**64 - 1, 1)
    masks += twice(x)
    assert_independent(*masks, masks[0].roll(1, 0), masks[0].roll(1, 1))


def test_a_seed_and_a_counter_repeat_a_draw(twice, cli, tmp_path):
    x = torch.ones(200, 300)
    twice.seed(7)
    first, second = twice(x)[0], twice(x)[0]
    twice.reset_state()
    assert twice(x)[0].equal(first)
    twice.seed(7, 1)
    assert twice(x)[0].equal(second)
    with pytest.raises(tensmith.Error, match="a seed and a counter are integers"):
        twice.seed(-1)

    twice.save(tmp_path / "model.so")
    np.save(tmp_path / "x.npy", x)
    for threads in (1, 3):
        flags = ["--seed", 7, "--threads", threads, "-i", "inputs_0=x.npy", "-o", "out"]
        cli("run", "model.so", *flags, cwd=tmp_path)
        assert np.array_equal(np.load(tmp_path / "out" / f"{twice.outputs[0].name}.npy"), first)
    for seed in (-1, 2**64):
        assert "expected 0 to" in cli("run", "model.so", "-o", "o", "--seed", seed, status=2).stderr


def test_each_iteration_of_a_loop_draws_anew():
    def function(rows):
        def step(carry, row):
            return carry + 1, F.dropout(row, 0.5)

        def shift_in(count, bits):
            return count + 1, 2 * bits + (torch.rand_like(bits) < 0.5)

        start = torch.tensor(0), torch.zeros_like(rows[0])
        bits = while_loop(lambda count, _: count < 3, shift_in, start)[1]
        return scan(step, torch.zeros(1), rows)[1], bits.long()

    x = torch.ones(3, 20000)
    rows, bits = compile_program(function, x)(x)
    assert_independent(*(rows != 0), *(bits & bit != 0 for bit in (1, 2, 4)))


@pytest.mark.parametrize(
    "is_core", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["aten", "core_aten"]
)
def test_kinds_of_dropout(is_core):
    def function(x):
        return (
            *(F.dropout(x, p) for p in (0.3, 0, 1)),
            F.dropout(x.clone(), 0.3, inplace=True),
            F.dropout2d(x, 0.3),
            F.alpha_dropout(x, 0.3, training=True),
            F.feature_alpha_dropout(x, 0.3, training=True),
        )

    x = randn(60, 70, 3, 4)
    program = export(function, x)
    model = tensmith.compile(program.run_decompositions() if is_core else program)
    some, none, every, in_place, channels, alpha, alpha_channels = model(x)
    assert none.equal(x) and not every.any()
    for y in (some, in_place, channels):
        torch.testing.assert_close(y, torch.where(y == 0, 0, x / 0.7))
    *_, wanted, _ = function(x)
    limit = wanted.flatten().mode().values
    for y in (alpha, alpha_channels):
        both = ~y.isclose(limit) & (wanted != limit)
        torch.testing.assert_close(y[both], wanted[both])
    for dropped in (some == 0, in_place == 0, alpha.isclose(limit)):
        assert_rate(dropped, 0.3)
    for dropped in (channels == 0, alpha_channels.isclose(limit)):
        assert dropped.all((2, 3)).equal(dropped.any((2, 3)))
        assert_rate(dropped[..., 0, 0], 0.3)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_the_backward_pass_sees_the_same_mask(in_a_loop):
    def function(x):
        if not in_a_loop:
            return F.dropout(x, 0.4)
        return scan(lambda carry, row: (carry + 1, F.dropout(row, 0.4)), torch.zeros(1), x)[1]

    x = torch.ones(50, 40)
    y, gradient = compile_program(function, x, vjp=["inputs_0"])(x, x)
    assert_rate(y == 0, 0.4)
    assert gradient.equal(y)


def test_attention_drops_weights():
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.25, is_causal=True)

    q, k, v = randn(2, 3, 40, 8), randn(2, 3, 40, 8, seed=1), torch.eye(40).repeat(2, 3, 1, 1)
    model = compile_program(function, q, k, v, vjp=["inputs_0"])
    cotangent = randn(*v.shape)
    got, gradient = model(q, k, v, cotangent)
    weights = F.scaled_dot_product_attention(q.requires_grad_(), k, v, is_causal=True)
    assert_rate(got[weights > 0] == 0, 0.25)
    want = weights * (got != 0) / 0.75
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(gradient, torch.autograd.grad(want, q, cotangent)[0])


def test_recurrent_layers_drop_between_layers():
    module = nn.RNN(30, 30, 2, nonlinearity="relu", bias=False, dropout=0.25)
    for name, weight in module.state_dict().items():
        weight.copy_(torch.eye(30) * ("_ih_" in name))
    x = torch.ones(20, 10, 30)
    y, last = tensmith.compile(torch.export.export(module, (x,)))(x)
    assert_rate(y == 0, 0.25)
    torch.testing.assert_close(y, (y != 0) / 0.75)
    assert last[0].equal(x[0])


def test_onnx_dropout():
    source = build("float[100, 90] x, float p, bool on", "y, mask = Dropout(x, p, on)")
    model, x = tensmith.compile(source), normal(100, 90)
    y, mask = model(x, 0.2, True)
    assert_rate(torch.tensor(mask), 0.8)
    np.testing.assert_allclose(y, x * mask / 0.8, rtol=1e-6)
    np.testing.assert_equal(model(x, 0.2, False), (x, np.ones_like(mask)))
    with pytest.raises(tensmith.Error, match=r"ratio of a dropout must be in \[0, 1\)"):
        model(x, 1.5, True)


def test_distributions():
    def function(x, weights):
        types = torch.float32, torch.float64, torch.bfloat16
        return (
            *(torch.rand(x.shape, dtype=dtype) for dtype in types),
            *(torch.randn_like(x, dtype=dtype) for dtype in types[:2]),
            torch.randint(-2, 3, x.shape),
            torch.bernoulli(x),
            torch.multinomial(weights, len(x), replacement=True),
        )

    x, weights = torch.full((50000,), 0.2), torch.tensor([1.0, 0, 3, 4])
    model = compile_program(function, x, weights)
    *floats, integers, coins, samples = model(x, weights)
    for uniform in floats[:3]:
        assert uniform.min() >= 0 and uniform.max() < 1
        for limit in (1 / 64, 0.5, 0.875):
            assert_rate(uniform < limit, limit)
    for gaussian in floats[3:]:
        for limit in (-2.5, -1, 0, 0.5, 2):
            assert_rate(gaussian < limit, (1 + math.erf(limit / math.sqrt(2))) / 2)
    assert integers.unique().tolist() == [-2, -1, 0, 1, 2]
    assert_rate(integers == 2, 0.2)
    assert_rate(coins, 0.2)
    assert samples.unique().tolist() == [0, 2, 3]
    assert_rate(samples == 2, 3 / 8)
    with pytest.raises(tensmith.Error, match="negative, not finite, or all zero"):
        model(x, -weights)
