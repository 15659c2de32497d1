"""The named distributions, by their distribution functions and their moments."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import distributions
from torch.export import Dim

import tensmith
from torch_models import compile_program, export, randn

COUNT = 20000
aten = torch.ops.aten


def assert_follows(samples, cdf):
    """Kolmogorov's test, which a true distribution fails once in a million times."""
    values, counts = samples.double().unique(return_counts=True)
    gap = (counts.cumsum(0) / samples.numel() - cdf(values)).abs().max()
    assert gap < 2.7 / math.sqrt(samples.numel())


def normal_cdf(mean, deviation):
    return distributions.Normal(mean, deviation).cdf


@pytest.mark.parametrize(
    "is_core", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["aten", "core_aten"]
)
def test_distributions_with_a_formula(is_core):
    cases = [
        (lambda x: x.uniform_(-1, 3), distributions.Uniform(-1, 3).cdf),
        (lambda x: x.normal_(), normal_cdf(0, 1)),
        (lambda x: x.double().normal_(2, 3), normal_cdf(2, 3)),
        (lambda x: torch.normal(x, 2), normal_cdf(0.25, 2)),
        (lambda x: torch.normal(1, x), normal_cdf(1, 0.25)),
        (lambda x: torch.normal(x, 2 * x), normal_cdf(0.25, 0.5)),
        (lambda x: torch.normal(1, 2, x.shape), normal_cdf(1, 2)),
        (lambda x: x.log_normal_(), distributions.LogNormal(1, 2).cdf),
        (lambda x: x.exponential_(3), distributions.Exponential(3).cdf),
        (lambda x: x.cauchy_(1, 2), distributions.Cauchy(1, 2).cdf),
        (lambda x: x.long().geometric_(0.2), lambda k: 1 - 0.8**k),
        (lambda x: x.bernoulli_(), lambda k: 0.5 + 0.5 * k),
        (lambda x: x.bernoulli_(0.9), lambda k: 0.1 + 0.9 * k),
        (lambda x: x.bool().bernoulli_(x[:1]), lambda k: 0.75 + 0.25 * k),
        (lambda x: x.byte().random_(), lambda k: (k + 1) / 256),
        (lambda x: x.long().random_(), lambda k: k / 2**63),
        (lambda x: x.random_(7), lambda k: (k + 1) / 7),
        (lambda x: torch.randint_like(x, 5), lambda k: (k + 1) / 5),
        (lambda x: torch.rand_like(x, dtype=torch.cfloat).imag, lambda x: x),
        (lambda x: torch.randn_like(x, dtype=torch.cfloat).real, normal_cdf(0, 0.5**0.5)),
        (lambda x: F.rrelu(-x, 0.2, 0.6, training=True), distributions.Uniform(-0.15, -0.05).cdf),
    ]
    x = torch.full((COUNT,), 0.25)
    program = export(lambda x: [draw(x.clone()) for draw, _ in cases], x)
    results = tensmith.compile(program.run_decompositions() if is_core else program)(x)
    for got, (draw, cdf) in zip(results, cases, strict=True):
        assert got.dtype == draw(x.clone()).dtype
        assert_follows(got, cdf)


@pytest.fixture(scope="module")
def looping():
    def function(x, p):
        return torch.poisson(x), torch.binomial(x, p), torch._standard_gamma(x)

    # PyTorch cannot export binomial by itself.
    torch.library.register_fake("aten::binomial", lambda x, *_: torch.empty_like(x))
    return compile_program(function, torch.ones(5), torch.ones(5), dynamic=[{0: Dim("size")}] * 2)


@pytest.mark.parametrize(("size", "p"), [(1, 0.3), (9, 0.9), (12, 0.5), (40, 0.3), (5000, 0.99)])
def test_distributions_with_a_loop(looping, size, p):
    x = torch.full((COUNT,), float(size))
    events, successes, waits = looping(x, torch.full_like(x, p))
    size = x[0].double()
    assert_follows(events, lambda k: torch.igammac(k + 1, size))
    chances = distributions.Binomial(size, size.new_tensor(p)).log_prob(torch.arange(size + 1))
    assert_follows(successes, lambda k: chances.exp().cumsum(0)[k.long()])
    assert_follows(waits, lambda x: torch.igamma(size, x))


def test_loops_end_at_the_edges_of_their_domains(looping):
    x, p = torch.tensor([0, 7, 7, 7, math.inf, 1e30]), torch.tensor([0.5, 0, 1, math.nan, 0.5, 0.5])
    events, successes, waits = looping(x, p)
    assert events[[0, 4]].tolist() == [0, math.inf]
    assert successes[:3].tolist() == [0, 0, 7] and successes[3].isnan()
    assert waits[0] == torch.finfo().tiny
    assert looping(x[:0], p[:0])[0].numel() == 0
    with pytest.raises(tensmith.Error, match="rate of a Poisson distribution"):
        looping(-x, p)


def test_loops_do_not_depend_on_threads(looping, cli, tmp_path):
    x = 30 * randn(COUNT).abs()
    looping.seed(3)
    wanted = looping(x, x / 200)
    looping.save(tmp_path / "model.so")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "p.npy", x / 200)
    for threads in (1, 3):
        flags = ["--seed", 3, "--threads", threads, "-i", "inputs_0=x.npy", "-i", "inputs_1=p.npy"]
        cli("run", "model.so", *flags, "-o", "out", cwd=tmp_path)
        for output, want in zip(looping.outputs, wanted, strict=True):
            assert np.array_equal(np.load(tmp_path / "out" / f"{output.name}.npy"), want)


@pytest.mark.slow
def test_gamma_samples_have_a_derivative():
    a = torch.tensor([0.1, 0.7, 3, 50]).double().repeat(COUNT // 4, 1)
    model = compile_program(
        lambda a: (torch._standard_gamma(a), torch._sample_dirichlet(a.detach())),
        a,
        vjp=["inputs_0"],
    )
    samples, shares, gradient = model(a, torch.ones_like(a), torch.zeros_like(a))
    assert_follows(samples[:, 0], lambda x: torch.igamma(a[0, 0], x))
    # PyTorch's own derivative is a fit of about three digits.
    torch.testing.assert_close(gradient, torch._standard_gamma_grad(a, samples), rtol=2e-3, atol=0)
    torch.testing.assert_close(shares.sum(1), torch.ones_like(a[:, 0]))
    torch.testing.assert_close(shares.mean(0), a[0] / a[0].sum(), rtol=0, atol=3e-3)


def test_permutations_and_samples_without_replacement():
    weights = torch.tensor([1.0, 0, 3, 4]).repeat(COUNT, 1)
    model = compile_program(lambda w: (torch.randperm(len(w)), torch.multinomial(w, 3)), weights)
    order, samples = model(weights)
    assert order.sort().values.equal(torch.arange(COUNT))
    assert_follows(order[: COUNT // 10], lambda k: k / COUNT)
    assert samples.sort().values.unique(dim=0).tolist() == [[0, 2, 3]]
    assert_follows(samples[:, 0], lambda k: (weights[0].cumsum(0) / 8)[k.long()])
    assert_follows(samples[samples[:, 0] == 3, 1], lambda k: 0.25 + 0.375 * k)


def test_rrelu_writes_its_slopes():
    def function(x, noise):
        return aten.rrelu_with_noise(x, noise, training=True), F.rrelu(x)

    x, noise = randn(200), torch.zeros(200)
    model = compile_program(function, x, noise, vjp=["inputs_0"])
    trained, evaluated, gradient = model(x, noise, torch.ones(200), torch.zeros(200))
    assert trained.equal(x * noise) and gradient.equal(noise)
    assert (noise == 1).equal(x > 0) and noise.min() >= 1 / 8 and noise[x < 0].max() <= 1 / 3
    torch.testing.assert_close(evaluated, F.rrelu(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.bernoulli, "probability must be between 0 and 1"),
        (lambda x: torch.normal(0, x), "deviation of a normal distribution"),
    ],
)
def test_an_invalid_parameter_is_an_error(function, message):
    with pytest.raises(tensmith.Error, match=message):
        compile_program(function, torch.ones(3))(-torch.ones(3))
