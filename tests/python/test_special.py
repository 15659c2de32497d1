"""The inverse and special functions: against eager PyTorch, and to a few ulp against mpmath."""

import math

import mpmath as mp
import pytest
import torch
from torch import special

import tensmith
from families import SPECIAL, Families, integers
from torch_models import compile_program, randn

family = Families()


def between(low, high, count=40):
    generator = torch.Generator().manual_seed(count)
    return low + (high - low) * torch.rand(count, dtype=torch.float64, generator=generator)


def spread(low, high, count=40):
    return between(math.log(low), math.log(high), count).exp()


def assert_identical(got, want, label):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True, msg=label)
    assert (got.signbit() == want.signbit())[~want.isnan()].all(), label


@family(SPECIAL)
@family(integers(-3, 4, 9), name="_of_integers")
@family(SPECIAL.bfloat16(), name="_of_bfloat16", slow=True)
def inverses(x):
    yield x.asin(), x.arccos(), x.atan(), x.arcsinh(), x.acosh(), x.arctanh()
    yield x.atan2(x[:, None]), x.deg2rad(), x.rad2deg(), x.sinc(), x.logit(), x.logit(0.25)
    yield x.xlogy(x[:, None]), torch.xlogy(2, x), special.xlog1py(x, x[:, None]), special.entr(x)
    if x.is_floating_point():
        yield x.hypot(x[:, None]), x.logaddexp(x[:, None]), x.logaddexp2(x[:, None])


@family(SPECIAL, compare=assert_identical)
@family(torch.tensor([1e-45, -3e-39, 2e-38, 3.4e38, 0]), name="_at_ends", compare=assert_identical)
@family(SPECIAL.double() * 1e-310, name="_of_float64", compare=assert_identical)
@family(SPECIAL.half(), name="_of_float16", compare=assert_identical)
def bits(x):
    yield x.signbit(), x.copysign(x[:, None]), x.copysign(-0.0), x.nextafter(x[:, None])
    yield x.frexp(), (x > 1).signbit(), x.long().clamp(-2, 2)[:1].signbit()
    exponents = torch.tensor([-2000, -150, -25, -1, 0, 3, 130, 260, 1100])
    yield x.expand(9, -1).ldexp(exponents[:, None])


@family(SPECIAL)
def at_poles_and_limits(x):
    yield x.erfc(), special.erfcx(x), x.erfinv(), special.ndtr(x), special.ndtri(x)
    yield special.log_ndtr(x), x.lgamma(), x.digamma(), x.polygamma(2), x.abs().polygamma(1)
    yield x.i0(), special.i0e(x), special.i1(x), special.i1e(x), special.airy_ai(x)
    yield special.bessel_j0(x), special.bessel_j1(x), special.bessel_y0(x), special.bessel_y1(x)
    yield special.modified_bessel_k0(x), special.scaled_modified_bessel_k1(x)
    yield special.spherical_bessel_j0(x), x.igamma(x[:, None]), x.igammac(x[:, None])
    yield special.zeta(torch.tensor([[0.5], [1], [2], [3], [2.5]]), x[:-3])


@family(between(0.05, 0.95), between(-6, 6), gradients=True)
def slopes(p, x):
    yield p.asin(), p.acos(), x.atan(), x.asinh(), (p + 1).acosh(), p.atanh(), x.atan2(p - 0.5)
    yield x.hypot(p), p.copysign(x), x.frexp()[0], x.ldexp(p), x.ldexp(x.long()), x.nextafter(p)
    yield x.logaddexp(p), x.logaddexp2(p), x.xlogy(p), special.xlog1py(x, p), special.entr(p)
    yield p.logit(), p.logit(0.3), x.sinc(), x.erfc(), special.erfcx(x / 3), p.erfinv()
    yield special.ndtr(x), special.ndtri(p), special.log_ndtr(x)


@family(between(0.5, 9), between(-6, 6), gradients=True, slow=True)
def slopes_of_gamma_and_bessel(r, x):
    yield x.lgamma(), r.digamma(), r.polygamma(2), (r + 1).mvlgamma(3), special.zeta(2.5, r)
    yield x.detach().abs().igamma(r), x.detach().abs().igammac(r)
    yield x.i0(), special.i0e(x), special.i1(x), special.i1e(x), special.modified_bessel_k1(r)
    yield special.bessel_j0(x), special.bessel_y1(r), special.spherical_bessel_j0(x)


@family(torch.tensor([0.0, -0.0, 1e-10]), gradients=True)
def slopes_at_zero(x):
    yield x.sinc(), x[:2].atan2(x[:2]), x.copysign(-1), x[:2].xlogy(x[:2] + 1), x.logaddexp(x)
    yield special.i1(x), special.i1e(x), special.i0e(x), special.bessel_j1(x)


POINTS = torch.cat([between(-1.2, 1.2, 8), torch.tensor([-1, 0, 1, math.nan])])
DEGREES = torch.tensor([-2, -0.5, 0, 1, 2, 3.7, 8, 9, 20]).double()[:, None]


@family(POINTS, DEGREES, also=(POINTS[:1], DEGREES[:0]))
def polynomials(x, n):
    yield [getattr(special, f"chebyshev_polynomial_{kind}")(x, n) for kind in "tuvw"]
    yield [getattr(special, f"shifted_chebyshev_polynomial_{kind}")(x, 3) for kind in "tuvw"]
    yield special.hermite_polynomial_h(x, n), special.hermite_polynomial_he(0.5, n)
    yield special.laguerre_polynomial_l(x, n), special.legendre_polynomial_p(x, n)
    yield special.legendre_polynomial_p(x, 30), special.hermite_polynomial_h(x, 600)


@family(randn(3, 4))
def aliases(x):
    yield special.exp2(x), special.expm1(x), special.log1p(x), special.logsumexp(x, 1)
    yield special.softmax(x, 0), special.log_softmax(x, 1), special.psi(x.abs())
    yield x.abs().polygamma_(2)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def precise_ndtri(p):
    return mp.findroot(
        lambda x: mp.log(mp.ncdf(x) / p),
        special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item(),
    )


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def accuracy_cases(tiny):
    """(function, reference, arguments, size): errors are relative to the result plus that size."""
    unit = torch.cat([between(-1, 1), spread(tiny, 0.1), 1 - spread(1e-6, 0.1)])
    real = torch.cat([between(-9, 9), spread(tiny, 1), spread(1, 1 / tiny)])
    positive, moderate = real.abs(), torch.cat([between(0, 9), spread(1e-6, 80)])
    reach = math.sqrt(-math.log(tiny))
    bell, waves = between(-reach, reach, 90), torch.cat([between(0, 12), spread(4, 1e5)])
    a = spread(1e-3, 300, 90)
    near_a = (a + between(-4, 4, 90).flip(0) * a.sqrt()).abs()
    yield from [
        (torch.asin, mp.asin, [unit], 0),
        (torch.acos, mp.acos, [unit], 0),
        (torch.atan, mp.atan, [real], 0),
        (torch.asinh, mp.asinh, [real], 0),
        (torch.acosh, mp.acosh, [1 + positive], 0),
        (torch.atanh, mp.atanh, [unit], 0),
        (torch.hypot, mp.hypot, [real, real.roll(1)], 0),
        (torch.sinc, mp.sincpi, [real], 0),
        (torch.erfc, mp.erfc, [bell], 0),
        (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [torch.cat([bell, waves])], 0),
        (special.ndtr, mp.ncdf, [1.4 * bell], 0),
        (
            special.log_ndtr,
            lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
            [1.4 * bell],
            0,
        ),
        (torch.erfinv, mp.erfinv, [unit], 0),
        (special.ndtri, precise_ndtri, [unit.abs()], 0),
        (torch.lgamma, mp.loggamma, [positive], 0),
        (torch.lgamma, lambda x: mp.loggamma(x).real, [-moderate], 2),
        (torch.digamma, mp.digamma, [positive], 0),
        (torch.digamma, mp.digamma, [-moderate], 2),
        (lambda x: x.polygamma(1), lambda x: mp.psi(1, x), [torch.cat([moderate, bell])], 0),
        (special.zeta, mp.zeta, [1 + spread(1e-3, 9), between(0.1, 12).flip(0)], 0),
        (torch.igamma, lower_gamma, [a, near_a], 0),
        (torch.igammac, upper_gamma, [a, near_a], 0),
        (torch.i0, lambda x: mp.besseli(0, x), [moderate], 0),
        (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-x), [waves], 0),
        (special.modified_bessel_k0, lambda x: mp.besselk(0, x), [moderate], 0),
        (special.modified_bessel_k1, lambda x: mp.besselk(1, x), [moderate], 0),
        (special.bessel_j0, mp.j0, [waves], 0.3),
        (special.bessel_j1, mp.j1, [waves], 0.3),
        (special.bessel_y0, lambda x: mp.bessely(0, x), [waves], 0.3),
        (special.bessel_y1, lambda x: mp.bessely(1, x), [waves], 0.3),
        (special.airy_ai, mp.airyai, [between(-9, 9)], 0.3),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "tiny", "limit"), [(torch.float32, 1e-36, 5e-7), (torch.float64, 1e-300, 2e-14)]
)
def test_accuracy(dtype, tiny, limit):
    cases = list(accuracy_cases(tiny))
    inputs = [torch.stack(arguments).to(dtype) for _, _, arguments, _ in cases]

    def function(*inputs):
        return [case[0](*x) for case, x in zip(cases, inputs, strict=True)]

    results = compile_program(function, *inputs)(*inputs)
    with mp.workdps(40):
        for index, ((_, reference, _, size), x, got) in enumerate(
            zip(cases, inputs, results, strict=True)
        ):
            for point, value in zip(x.T.tolist(), got.tolist(), strict=True):
                want = reference(*map(mp.mpf, point))
                assert abs(value - want) <= limit * (abs(want) + size + tiny), (index, point)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.igamma(x), "with respect to its first argument"),
        (lambda x: special.zeta(x, 2), "with respect to its exponent"),
    ],
)
def test_a_missing_derivative_is_refused(function, message):
    with pytest.raises(tensmith.Error, match=message):
        compile_program(function, randn(3), vjp=["inputs_0"])
