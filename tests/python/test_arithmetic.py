"""The rarer arithmetic and logical operators, and those of the namespace prims, against eager."""

import pytest
import torch

import tensmith
from families import SPECIAL, Families, integers
from torch_models import export, randn

family = Families()
prims = torch.ops.prims


def identical(got, want, label):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True, msg=label)


@family(SPECIAL[:, None], SPECIAL, gradients=True)
def extremes(a, b):
    yield torch.fmax(a, b).detach(), torch.fmin(a, b).detach(), a.detach().heaviside(b.detach())
    yield torch.fmax(a.flatten(), b.roll(1)), torch.fmin(a.flatten(), b)
    yield a.isclose(b), a.isclose(b, 0.5, 0.1, True), a.isclose(b, 0, 0), a.isposinf(), a.isneginf()
    yield a.greater(b), a.less(1), a.greater_equal(1), a.less_equal(b), a.not_equal(b)


@family(100 * randn(50), compare=identical)
def decimals(x):
    yield x.round(decimals=2), x.round(decimals=-1), x.double().round(decimals=3)
    yield torch.special.round(x), x.half().round(decimals=1)


@family(
    integers(-90, 90, 20, 1),
    integers(-9, 70, 30),
    also=(integers(0, 2**62, 2, 1), integers(0, 2, 3)),
)
@family(integers(-9, 9, 9, 1, dtype=torch.int8), integers(0, 12, 7, dtype=torch.uint8), name="_8")
def whole_numbers(a, b):
    yield a.gcd(b), a.lcm(b), a << b, a >> b, a << 2, 3 >> b, torch.bitwise_and(6, a), a.isclose(a)
    yield a.divide(3, rounding_mode="floor"), a.multiply(2), a.subtract(1), a.float_power(2)


@family(randn(3, 1).tanh(), randn(3, 1, seed=1).exp() + 1, integers(-9, 9, 5))
def primitives(x, y, n):
    def each(names, *operands):
        return [getattr(prims, name)(*operands) for name in names.split()]

    yield each("abs acos asin asinh atan atanh ceil cos cosh erf exp floor neg round sin", x)
    yield (
        each("acosh log sinh sqrt tan tanh", y),
        each("add sub mul div pow eq ne lt le gt ge", y, x),
    )
    yield prims.div(n, torch.full_like(n, 4)), prims.where(x > 0, x, y), prims.reshape(x, [1, 3])
    yield prims.convert_element_type(y, torch.int32), prims.device_put(x, torch.device("cpu"))
    yield prims.squeeze(x, [1]), prims.transpose(x, [1, 0])
    yield prims.broadcast_in_dim(x, [3, 2, 4], [0, 2]), prims.resize(x + 1, [1, 2])
    yield prims.iota(4, start=3, step=-2, dtype=torch.int32, device="cpu", requires_grad=False)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def test_a_step_function_needs_one_type():
    program = export(torch.heaviside, randn(2), randn(2).double())
    with pytest.raises(tensmith.Error, match="convert them to one element type"):
        tensmith.compile(program)
