"""Complex numbers: operators and gradients against eager, views, and each way in and out."""

import json
import math

import numpy as np
import pytest
import torch
from torch.export import Dim

import tensmith
from families import Families
from torch_models import assert_matches, compile_program, export, randn

family = Families()
FUNCTIONS = (
    "abs angle sgn sqrt rsqrt exp exp2 expm1 log log2 log10 log1p reciprocal square sigmoid "
    "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
)
DELICATE = "sqrt log exp sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"


def crandn(*shape, seed=0, dtype=torch.complex64):
    return torch.view_as_complex(randn(*shape, 2, seed=seed)).to(dtype)


def grid(*parts, dtype=torch.float32):
    return torch.view_as_complex(torch.cartesian_prod(*[torch.tensor(parts, dtype=dtype)] * 2))


def close(got, want, label):
    limit = 1e-12 if want.dtype in (torch.complex128, torch.float64) else 2e-5
    torch.testing.assert_close(
        got, want, rtol=limit, atol=limit, equal_nan=True, msg=lambda text: f"{label}: {text}"
    )


@family(2 * crandn(4, dtype=torch.complex128), gradients=True)
def functions(z):
    yield [getattr(torch, name)(z) for name in FUNCTIONS.split()]


@family(crandn(3, 4), crandn(4, seed=1), randn(3, 1), gradients=True)
def arithmetic(a, b, x):
    yield a + b, a - x, a * b, a / b, x / a, -a, a * (1 - 2j), 2j / a, x + 1j, a.add(b, alpha=1j)
    yield a**b, a**3, a**0.3, a ** (1 + 1j), 2**a, x**1j, a.lerp(b, 0.2 + 0.7j), a.addcdiv(a, b)
    yield a == b, a != a, a.isreal(), a.bool(), a.isclose(b, atol=1), torch.where(x > 0, a, 1j)
    yield a.real, a.imag, a.conj(), a.conj().imag, a.mH, a.H, a.conj_physical().resolve_conj()
    yield torch.polar(x.abs(), b.real), torch.complex(x, b.imag), x.cfloat(), a.cdouble().cfloat()
    yield torch.view_as_complex(torch.view_as_real(a) * 2), x.angle(), x.conj()


@family(crandn(2, 3, 4), crandn(4, 5), also=(crandn(3, 2, 4), crandn(4, 2)), gradients=True)
def sums_and_movement(a, b):
    yield a @ b, a.sum(1), a.mean(), a.prod(1), a.cumsum(0), a.cumprod(0)
    yield a.flip(0), torch.cat([a, a.real]), torch.nn.functional.pad(a, (1, 2)), a.permute(2, 0, 1)
    yield (
        b[torch.tensor([3, 0, 3])],
        b.index_add(0, torch.tensor([1, 1]), b[:2]),
        b.tril(),
        b[:, 0].prod(),
    )
    yield torch.nn.functional.conv1d(a.mT[..., :1], b.T[..., None], padding=1)


@family(torch.zeros(2, dtype=torch.complex64), gradients=True)
def kinks(z):
    yield z.abs(), z.angle(), z.sgn(), torch.polar(z.real, z.imag + 1)


@family(grid(0, 1, math.inf, -math.inf, math.nan))
def predicates(z):
    yield z.isnan(), z.isinf(), z.isfinite(), z.isreal(), z.logical_not(), z.nan_to_num(1, 2, 3)
    yield z.abs(), z.angle(), z.isclose(z), z.isclose(z, equal_nan=True)


@family(randn(3).double(), torch.tensor(1j), torch.arange(3), crandn(3), torch.tensor(2.0).double())
def promotion(wide, single, whole, z, real):
    yield wide * single, whole * single, whole + 1j, z * wide, z * real, whole * (real * 1j)
    yield z.float_power(2), whole.float_power(z)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.compare = close
    case.check()


def test_each_part_is_accurate_on_cuts_and_at_extremes():
    """The oracle is the C library in double precision, which tells the two zeros apart."""
    names = DELICATE.split()
    z = grid(0.0, -0.0, 1e-12, -1e-4, 0.5, 1, -1, 2, -2, 30, -88.5, 1e15, -1e30)
    model = compile_program(lambda z: [getattr(torch, name)(z) for name in names], z)
    for name, got in zip(names, model(z), strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(z.cdouble().numpy()).astype(np.complex64)
        for part in np.real, np.imag:
            np.testing.assert_allclose(part(got.numpy()), part(want), 1e-5, 1e-29, err_msg=name)


def test_division_overflows_only_if_its_result_does():
    a = torch.tensor([1e30 + 1e30j, 1e-30j, 1 - 1j, 0])
    b = torch.tensor([2e30 - 1e30j, 1e-30 + 3e-30j, 0, 0])
    assert_matches(compile_program(torch.div, a, b), torch.div, a, b)


def test_a_rotation_of_pairs_is_one_kernel():
    def rotate(x, turns):
        return torch.view_as_real(torch.view_as_complex(x) * turns.exp())

    rows = {0: Dim("n")}
    model = compile_program(rotate, randn(5, 2), crandn(5), dynamic=[rows, rows])
    assert len(model.report["kernels"]) == 1
    for size in 1, 16, 77:
        assert_matches(model, rotate, randn(size, 2), crandn(size))


def test_pairs_of_any_type_are_split_and_joined():
    def swap(x):
        typed = [x.to(dtype) for dtype in (torch.bool, torch.int8, torch.bfloat16, torch.float64)]
        return [torch.stack([y.clone()[1::2], y[::2]], -1) for y in typed]

    x = randn(150).round()
    assert_matches(compile_program(swap, x), swap, x)


def test_writes_through_views_reach_the_base():
    def program(z, x):
        z.real.mul_(2)
        z[0].imag.add_(1)
        z.conj()[1].mul_(1j)
        z.mH[0].add_(2j)
        z.conj().imag[2].fill_(5)
        torch.view_as_real(z)[1, :, 1].neg_()
        torch.view_as_complex(x)[1:].mul_(1 + 1j)
        z.resolve_conj()[2, 1].add_(3)
        z.conj().as_strided((2,), (3,)).add_(1j)
        copy = z.conj().resolve_conj().mul_(3)
        return copy, z.conj().imag.resolve_neg().add_(1), z + 0

    inputs = crandn(3, 4), randn(3, 2)
    assert_matches(compile_program(program, *inputs), program, *inputs)


def test_control_flow_carries_complex_values():
    def program(z):
        z = torch.cond(z.real.sum() > 0, lambda z: z * 1j, lambda z: z + 1, (z,))
        return torch.while_loop(lambda z: z.abs().sum() < 50, lambda z: (z * (1 + 1j),), (z,))

    model = compile_program(program, crandn(3))
    for z in crandn(3), -crandn(3):
        assert_matches(model, program, z)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_inputs_in_any_layout(dtype):
    z = crandn(3, 4).numpy().astype(dtype)
    model = compile_program(lambda z: z * 1j, torch.from_numpy(z), dynamic=[{0: Dim("n")}])
    assert [(t.dtype, t.shape[1:]) for t in model.inputs + model.outputs] == [(z.dtype, (4,))] * 2
    floats = np.zeros((3, 4, 3), z.real.dtype)
    half_steps = floats[..., 1:].view(dtype)[..., 0]
    half_steps[...] = z
    shifted = np.append(floats[0, 0, 0], z.view(floats.dtype))[1:].view(dtype).reshape(3, 4)
    lazy = torch.from_numpy(z.conj()).conj()
    for given in (
        z,
        np.asfortranarray(z),
        z.astype(z.dtype.newbyteorder()),
        half_steps,
        shifted,
        lazy,
    ):
        np.testing.assert_array_equal(model(given)[0], z * 1j)
    with pytest.raises(tensmith.Error, match=r"expected c\d+\[\w+, 4\], got f\d+\[3, 4, 2\]"):
        model(floats[..., :2])


def test_a_python_number_is_an_input_of_rank_zero():
    model = compile_program(torch.mul, torch.tensor(1j), torch.tensor(1.0))
    assert model(1 + 2j, 2)[0] == 2 + 4j
    with pytest.raises(tensmith.Error, match="float32, which cannot hold 1j"):
        model(1, 1j)


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(crandn(4, 4).T)
        self.register_buffer("total", crandn(4, seed=1))
        self.register_buffer("calls", torch.zeros((), dtype=torch.complex128))

    def forward(self, z):
        self.total += z.sum(0)
        self.calls += 1j
        return (z @ self.weight + self.total * torch.tensor([1j, 2, 3j, 4])).abs().mean()


def test_parameters_and_state_are_complex(tmp_path):
    eager, z = Filter(), crandn(2, 4)
    model = compile_program(Filter(), z)
    assert [(t.name, t.dtype, t.shape) for t in model.parameters] == [
        ("weight", "complex64", (4, 4))
    ]
    eager.weight.data = crandn(4, 4, seed=5)
    model = model.with_parameters({"weight": eager.weight})
    assert_matches(model, eager, z)
    model.save_state(tmp_path / "state")
    assert b'"total":{"dtype":"C64","shape":[4]' in (tmp_path / "state").read_bytes()
    model.reset_state()
    model.load_state(tmp_path / "state")
    assert_matches(model, eager, z)
    assert model.read_state()["calls"] == 2j


def test_training_takes_the_parts_as_two_floats():
    eager, z = Filter(), crandn(2, 4)
    step = compile_program(Filter(), z, train="adam", hyper={"clip_norm": 0.1})
    optimizer = torch.optim.Adam(eager.parameters(), lr=0.1)
    for _ in range(3):
        step(z, lr=0.1)
        optimizer.zero_grad()
        eager(z).backward()
        torch.nn.utils.clip_grad_norm_(eager.parameters(), 0.1)
        optimizer.step()
    close(torch.from_numpy(step.read_state()["weight"]), eager.weight.detach(), "weight")


def test_the_command_line_reads_and_writes_complex_files(cli, tmp_path):
    z, library = crandn(2, 3, dtype=torch.complex128), tmp_path / "model.so"
    compile_program(torch.conj_physical, z).save(library)
    (given,) = json.loads(cli("inspect", "--json", library).stdout)["entries"][0]["inputs"]
    assert (given["dtype"], given["shape"]) == ("c128", [2, 3])
    np.save(tmp_path / "z.npy", np.asfortranarray(z.numpy().astype(">c16")))
    cli("run", library, "--input", "inputs_0=z.npy", "--output", "out", cwd=tmp_path)
    (written,) = (tmp_path / "out").iterdir()
    np.testing.assert_array_equal(np.load(written), z.numpy().conj())


LAZY = crandn(4).conj()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda z: z.to(torch.complex32), "complex32"),
        (lambda z: z.real.half() * 1j, "complex32"),
        (lambda z: z * LAZY, "lazily conjugated"),
        (lambda z: z.scatter(0, z.real.long(), z, reduce="multiply"), "can only replace or add"),
        (lambda z: z.clamp(0, 1), "not defined for complex numbers"),
    ],
)
def test_refusals(program, message):
    exported = export(program, crandn(4))
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(exported)
