"""torch.linalg, products, norms and distances, against eager PyTorch."""

import math
import os
import platform
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import linalg
from torch.export import Dim
from torch.utils._pytree import tree_leaves, tree_map

import tensmith
from families import Families, integers, is_inexact
from torch_models import assert_close, compile_program, export, randn

aten = torch.ops.aten
family = Families()
EXACT = {"rtol": 1e-9, "atol": 1e-9}


def real(*shape, seed=0):
    return randn(*shape, seed=seed).double()


def pairs(*shape, seed=0):
    return torch.complex(real(*shape, seed=seed), real(*shape, seed=seed + 100))


def precisely(got, want, label):
    torch.testing.assert_close(
        got, want, equal_nan=True, msg=lambda message: f"{label}: {message}", **EXACT
    )


def in_both_fields(*shapes, also=None, gradients=True):
    """A family for float64, with dynamic sizes, and one for complex128."""

    def tensors(make, sizes):
        return tuple(make(*shape, seed=seed) for seed, shape in enumerate(sizes))

    def register(function):
        options = {"gradients": gradients, "compare": precisely}
        family(
            *tensors(real, shapes), also=also and tensors(real, also), slow=bool(also), **options
        )(function)
        return family(*tensors(pairs, shapes), name="-complex", **options)(function)

    return register


def identity(a):
    return torch.eye(a.shape[-1], dtype=a.dtype)


def positive_definite(a):
    return a @ a.mH + identity(a)


@in_both_fields((2, 4, 4), (2, 4, 3), also=((3, 20, 20), (3, 20, 1)))
def systems(a, b):
    yield linalg.solve(a, b), linalg.solve(a, b.mH, left=False), linalg.solve(a, b[..., 0])
    yield linalg.solve(a[0], b), linalg.inv_ex(a)
    yield linalg.det(a) / 100, linalg.slogdet(a), torch.logdet(positive_definite(a))


@in_both_fields((2, 4, 4), (4, 3), also=((1, 7, 7), (7, 2)))
def triangles(a, b):
    heavy = a + 8 * identity(a)
    yield linalg.solve_triangular(heavy, b, upper=True)
    yield linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True)
    yield torch.triangular_solve(b, heavy, upper=False, transpose=True)
    factor = linalg.cholesky(positive_definite(a), upper=True)
    yield factor, torch.cholesky_solve(b, factor, upper=True), torch.cholesky_inverse(factor.mH)
    yield linalg.cholesky(a + 30 * identity(a)), linalg.cholesky(a + 30 * identity(a), upper=True)


@in_both_fields((2, 5, 3), (2, 3, 2), also=((3, 18, 4), (3, 4, 5)))
def eliminations(a, b):
    yield linalg.lu(a), linalg.lu_factor_ex(a.mT)
    factors = linalg.lu_factor(a.mT @ a)
    yield torch.lu_unpack(*factors), linalg.lu_solve(*factors, b, adjoint=True)


@in_both_fields((2, 6, 6), (6, 2), also=((3, 11, 11), (11, 3)), gradients=False)
def indefinite(a, b):
    for hermitian in (False, True):
        factors = linalg.ldl_factor(a.tril(-1), hermitian=hermitian)
        yield factors, linalg.ldl_solve(*factors, b, hermitian=hermitian)


@in_both_fields((2, 5, 3), (2, 3), also=((3, 6, 4), (3, 4)))
def reflections(a, tau):
    yield linalg.qr(a), linalg.qr(a.mT, mode="complete")
    yield linalg.householder_product(a, tau[:, 1:]), torch.ormqr(a, tau, a, transpose=True)
    yield torch.ormqr(a, tau, a.mT, left=False)


# Vectors are unique only up to a factor, so these compare what does not depend on it.
@in_both_fields((2, 4, 4), also=((3, 6, 6),))
def eigensystems(a):
    values, vectors = linalg.eigh(a, "U")
    yield values, vectors.abs(), (vectors * values.sin()[:, None]) @ vectors.mH
    yield linalg.eigvalsh(a), linalg.matrix_sqrth(positive_definite(a))
    values, vectors = linalg.eig(a)
    yield (vectors * values.sin()[:, None]) @ vectors.inverse(), vectors @ vectors.mH
    yield linalg.eigvals(a).exp().sum(-1)


@in_both_fields((2, 5, 3), also=((3, 7, 4),))
def singular_systems(a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    yield s, u.abs(), vh.abs(), (u * s.cos()[:, None]) @ vh
    yield linalg.svdvals(a.mT), linalg.polar(a), linalg.pinv(a.mT), linalg.pinv(a, rtol=0.5)
    yield linalg.cond(a), linalg.matrix_rank(a, rtol=0.5), linalg.matrix_norm(a, "nuc")


@in_both_fields((2, 4, 4), also=((3, 5, 5),))
def exponentials(a):
    yield linalg.matrix_exp(a * torch.arange(a.shape[0])[:, None, None] ** 2 / 2)
    yield linalg.vander(a[0], N=3)


@in_both_fields((2, 4, 4))
def powers(a):
    yield [linalg.matrix_power(a, n) for n in (0, 1, 5, -2)]
    yield torch.vander(a[0, 0].detach()), linalg.cond(a.detach(), 1), linalg.cond(a, "nuc")


@in_both_fields((3, 4), (4, 4))
def products(a, b):
    yield torch.addr(b[0], a[:, 0], b[1], beta=0.5, alpha=2), torch.vdot(a[0], b[0]), b.trace()
    yield torch.addbmm(b[0], torch.stack([a, a * a]), torch.stack([b, b.T]), alpha=3)
    yield linalg.vecdot(a, b[0]), torch.inner(a, b), torch.kron(a, b[0]), a[0].ger(b[0])
    yield torch.tensordot(a[..., None], b[None], ([1, 2], [2, 0])), linalg.matmul(a, b)
    yield linalg.multi_dot([a[:, 0], a, b, a.T])


@in_both_fields((3, 4, 5))
def norms(x):
    yield [linalg.vector_norm(x, p, (0, 2)) for p in (0.5, 1, 2, 3, -1, math.inf, -math.inf)]
    yield [linalg.matrix_norm(x, p, (2, 0), True) for p in ("fro", 1, -1, math.inf, -math.inf)]
    yield linalg.norm(x), linalg.norm(x[0], -2), torch.dist(x, x[0], 3), x.renorm(2, 1, 3.0)


@family(
    real(4, 3),
    real(5, 3),
    also=(real(9, 2), real(2, 2)),
    gradients=True,
    compare=precisely,
    slow=True,
)
def distances(a, b):
    yield [torch.cdist(a[None], b, p) for p in (0, 0.5, 1, 2, 3, math.inf)]
    yield F.pdist(a), F.pdist(a.round(), math.inf), F.pairwise_distance(a, b[0], keepdim=True)
    yield F.cosine_similarity(a[:, None], b, -1, eps=1.0)


@family(torch.zeros(3, 3), gradients=True)
def at_zero(x):
    yield [linalg.vector_norm(x, p, 1) for p in (0.5, 1, 2, 3.5, -2, math.inf)]
    yield [linalg.norm(x, p) for p in ("fro", "nuc", 1, 2, -2)]
    yield torch.cdist(x, x, compute_mode="use_mm_for_euclid_dist"), linalg.det(x), x.renorm(2, 0, 1)


@family(randn(2, 3, 6), randn(2, 3), randn(6), gradients=True)
def others_in_float32(a, b, bias):
    yield linalg.tensorsolve(a, b), linalg.tensorinv(a), linalg.cross(a, a.flip(0), dim=1)
    yield F.bilinear(b, a[:, 0], a, b[:, 0]), torch.chain_matmul(b.T, b, a[0])
    yield aten._addmm_activation(bias.detach(), b.detach(), a[0].detach(), use_gelu=True) * bias
    yield aten.norm_except_dim(a, 1, 1)


@family(randn(5, 3), torch.ones(3, 3))
def without_gradients(a, ones):
    yield torch.geqrf(a), linalg.qr(a, "r"), linalg.qr(a, "complete"), torch.svd(a, True, False)
    yield linalg.cholesky_ex(ones).info, linalg.solve_ex(ones, ones).info, linalg.slogdet(ones)
    yield linalg.cond(ones, "fro"), linalg.pinv(ones, hermitian=True), linalg.matrix_rank(ones)
    yield factorizations(ones[None, :2, :0])
    yield linalg.matrix_exp(ones * math.inf), aten._linalg_det(a[:3]), a.bfloat16().norm()


@family(integers(-9, 9, 3, 3, dtype=torch.int8))
def of_integers(a):
    yield torch._int_mm(a, a), a.trace(), torch.cross(a, a.T, 0), linalg.matrix_power(a, 3)
    yield torch.addr(a > 0, a[0] > 0, a[1] > 0), linalg.vander(a), a.kron(a)


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def factorizations(a):
    square = a.mT @ a + identity(a)
    u, s, vh = linalg.svd(a)
    values, vectors = linalg.eigh(square)
    k = s.shape[-1]
    return [
        *linalg.qr(a),
        *linalg.lu_factor_ex(a),
        s,
        (u.narrow(-1, 0, k) * s[:, None]) @ vh.narrow(-2, 0, k),
        u @ u.mT,
        vh @ vh.mT,
        values,
        (vectors * values[:, None]) @ vectors.mT,
        linalg.eigvals(square).real.sum(-1),
        linalg.cholesky(square),
        linalg.solve(square, a.mT),
        linalg.det(square / 100).log(),
        linalg.pinv(a),
    ]


# x86-64-v2 has its own copy of the routines.
OLDEST = "x86-64-v2" if platform.machine() == "x86_64" else "native"
TALL = [(2, 5, 4), (2, 130, 101), (1, 3, 2), (0, 4, 3)]
SQUARE = [(2, 4, 4), (3, 70, 70), (1, 2, 2)]


@pytest.mark.parametrize(
    ("target", "shapes"), [("native", TALL), pytest.param(OLDEST, SQUARE, marks=pytest.mark.slow)]
)
def test_one_library_factorizes_every_shape(target, shapes):
    dynamic = [dict.fromkeys(range(3), Dim.AUTO)]
    model = compile_program(factorizations, real(*shapes[0]), dynamic=dynamic, target=target)
    for shape in shapes:
        a = real(*shape)
        for index, (got, want) in enumerate(zip(model(a), factorizations(a), strict=True)):
            precisely(got, want, f"result {index} at {shape}")


def assert_matches_through_stand_in(operator, inputs, options, differentiated=1):
    """For an operator that torch.export refuses, since it reads its data while it is traced."""

    def call(function, first, *others):
        return function(first, **dict(zip(list(inputs)[1:], others, strict=True)), **options)

    def fake(x, *_, **__):
        return tree_map(lambda y: x.new_empty(y.shape, dtype=y.dtype), results)

    first, *others = inputs.values()
    leaf = first.clone().requires_grad_()
    results = call(operator, leaf, *others)
    with torch.library._scoped_library("stand_in", "DEF") as library:
        name = library.define(str(operator._schema).removeprefix("aten::"))
        torch.library.register_fake(f"stand_in::{name}", fake, lib=library)
        stand_in = getattr(torch.ops.stand_in, name).default
        program = export(lambda *x: tree_leaves(call(stand_in, *x)), first, *others)
        program.graph.find_nodes(op="call_function", target=stand_in)[0].target = operator
    want = tree_leaves(results)
    cotangents = [torch.randn_like(y) * y.requires_grad for y in want if is_inexact(y)]
    want += torch.autograd.grad(want[:differentiated], leaf, cotangents[:differentiated])
    got = tensmith.compile(program, vjp=["inputs_0"])(first, *others, *cotangents)
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        precisely(a, b.detach().resolve_conj(), f"result {index}")


@pytest.mark.parametrize("make", [real, pairs])
def test_covariances(make):
    x = make(3, 6)
    weights = {"fweights": integers(1, 4, 6), "aweights": real(6).abs()}
    assert_matches_through_stand_in(aten.cov.default, {"self": x, **weights}, {"correction": 2})
    assert_matches_through_stand_in(aten.cov.default, {"self": x[0]}, {})
    assert_matches_through_stand_in(aten.corrcoef.default, {"self": x}, {})


@pytest.mark.parametrize(
    ("driver", "a", "b", "differentiated"),
    [
        ("gels", real(2, 5, 3), real(2, 5), 2),
        ("gelsd", pairs(5, 3), pairs(5, 2), 2),
        ("gelss", real(2, 3, 5), real(1, 3, 2), 1),
        (None, real(5, 2) @ real(2, 4), real(5), 1),
    ],
)
def test_least_squares(driver, a, b, differentiated):
    assert_matches_through_stand_in(
        aten.linalg_lstsq.default, {"self": a, "b": b}, {"driver": driver}, differentiated
    )


def test_hard_spectra_are_reconstructed():
    def residuals(a):
        u, s, vh = linalg.svd(a)
        values, vectors = linalg.eig(a)
        lengths = linalg.vector_norm(vectors, dim=-2)
        return (u * s[:, None]) @ vh - a, a.cdouble() @ vectors - vectors * values[:, None], lengths

    x, eye = real(40, 40), torch.eye(40).double()
    hard = [x * 0, x * 0 + 1, eye.roll(1, 0), eye.roll(1, 1).triu(), x[:, :2] @ x[:2], x.tril()]
    a = torch.stack([*hard, x * torch.logspace(0, -30, 40), x * 1e200, x * 1e-200])
    *errors, lengths = compile_program(residuals, a)(a)
    for error in errors:
        assert (error.abs().amax((1, 2)) <= 1e-12 * a.abs().amax((1, 2))).all()
    precisely(lengths, torch.ones_like(lengths), "lengths")


SINGULAR = torch.ones(3, 3)
NOT_FINITE = torch.full((3, 3), math.nan)


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (linalg.cholesky, SINGULAR, "not positive-definite"),
        (linalg.cholesky, NOT_FINITE, "not positive-definite"),
        (linalg.inv, SINGULAR, "singular"),
        (linalg.svdvals, NOT_FINITE, "NaN or infinity"),
        (linalg.eigvalsh, NOT_FINITE, "NaN or infinity"),
        (lambda a: linalg.eigvals(a).real, NOT_FINITE, "NaN or infinity"),
        (lambda a: linalg.lu_solve(a, a.diag().int(), a), SINGULAR * 4, "pivots must be between"),
        (lambda a: linalg.ldl_solve(a, a.diag().int(), a), -SINGULAR, "pivots are not those"),
    ],
)
def test_bad_values_fail_the_call(function, bad, message):
    good = torch.eye(3)
    model = compile_program(lambda a: [function(a)], good)
    with pytest.raises(tensmith.Error, match=message):
        model(bad)
    assert_close(model(good)[0], function(good), "the next call")


@pytest.mark.parametrize(
    ("function", "message"),
    [(torch.geqrf, "differentiate geqrf"), (lambda a: linalg.qr(a, "complete"), "complete QR")],
)
def test_missing_derivatives_are_refused(function, message):
    with pytest.raises(tensmith.Error, match=message):
        compile_program(lambda a: tuple(function(a)), randn(3, 2), vjp=["inputs_0"])


WITHOUT_MEMORY = """
import resource, sys, numpy, tensmith
model = tensmith.load(sys.argv[1])
large = numpy.full((3000, 3000), numpy.nan, numpy.float32)
for _ in range(2):  # the first call leaves the workspace allocated
    try:
        model(large)
    except tensmith.Error as error:
        print(str(error).splitlines()[0])
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**23, -1))
print(model(numpy.eye(2, dtype=numpy.float32))[0])
"""


def test_lack_of_memory_fails_the_call(tmp_path):
    dynamic = [{0: Dim.AUTO, 1: Dim.AUTO}]
    model = compile_program(lambda a: [linalg.svdvals(a)], torch.eye(3), dynamic=dynamic)
    model.save(tmp_path / "model.so")
    command = [sys.executable, "-c", WITHOUT_MEMORY, tmp_path / "model.so"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output(command, env=environment, text=True).splitlines() == [
        "cannot factorize a matrix (svd): it holds NaN or infinity",
        "cannot factorize a matrix (svd): out of memory",
        "[1. 1.]",
    ]
