"""`tensmith.grad`, `vjp`, `jvp` and `vmap` against torch.func and autograd."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.testing import assert_close

import tensmith
from tensmith import jit

pytestmark = pytest.mark.usefixtures("seeded")


def loss(weights, x, scale=1.0):
    return ((x @ weights["w"] + weights["b"]).tanh() * scale).square().sum()


def cubic(x):
    return (x.sin() * x**3).sum()


def stopped(x):
    y = x * x
    with torch.no_grad():
        constant = x.exp()
        y.add_(x)
    return (y * constant * x.detach() * x.data).sum()


def overwritten(x):
    y = x.clone()
    y[0] = y[1] * 3
    return y.square().sum()


def inner_under_no_grad(t, x):
    with torch.no_grad():
        slope = t.grad(cubic)(x)
    return (slope * x).sum()


def jacobian(t, x):
    return t.vmap(t.vjp(lambda y: y.cumsum(0).sin(), x)[1])(torch.eye(len(x)))


# Each takes the namespace of the transforms, weights and a matrix.
CASES = {
    "argnums": lambda t, w, x: t.grad(loss, argnums=(1, 0))(w, x, scale=2.0),
    "aux": lambda t, w, x: t.grad(lambda y: (cubic(y), {"y": y * 2}), has_aux=True)(x),
    "unused": lambda t, w, x: t.grad(lambda v: v["b"].sum())(w),
    "per_example": lambda t, w, x: t.vmap(t.grad(loss), in_dims=(None, 0))(w, x),
    "third_order": lambda t, w, x: t.grad(t.grad(t.grad(cubic)))(x[0, 0]),
    "hessian_product": lambda t, w, x: t.jvp(t.grad(cubic), (x,), (x.cos(),)),
    "closure": lambda t, w, x: t.grad(lambda a: t.grad(lambda b: cubic(a * b * x))(a).sum())(x),
    "grad_of_vmap": lambda t, w, x: t.grad(lambda v: t.vmap(lambda r: loss(v, r))(x).mean())(w),
    "stopped": lambda t, w, x: t.grad(stopped)(x),
    "no_grad_outside": lambda t, w, x: t.grad(lambda y: inner_under_no_grad(t, y))(x),
    "jvp_ignores_no_grad": lambda t, w, x: t.jvp(torch.no_grad()(cubic), (x,), (x,)),
    "overwritten": lambda t, w, x: t.grad(overwritten)(x),
    "literal": lambda t, w, x: t.grad(lambda y: cubic(y * torch.tensor([1.0, 2, 3])))(x),
    "masked": lambda t, w, x: t.grad(lambda y: cubic(y[y > 0]))(x),
    "complex": lambda t, w, x: t.grad(lambda z: (z * z.conj() * z).real.sum())(x + 1j),
    "jvp_aux": lambda t, w, x: t.jvp(lambda v: ([loss(v, x)], x + 1), (w,), (w,), has_aux=True),
    "pullback": lambda t, w, x: t.vjp(lambda a, b: {"p": a * b, "q": a.exp()}, x, x)[1](
        {"p": x, "q": x.cos()}
    ),
    "jacobian": lambda t, w, x: jacobian(t, x[0]),
    "axes": lambda t, w, x: t.vmap(
        lambda v, r, k: (v["w"] * r.sum() * k, {"b": v["b"] + 1}),
        in_dims=({"w": 0, "b": None}, -1, None),
        out_dims=(-1, None),
    )(w, x, 2),
    "nested_vmap": lambda t, w, x: t.vmap(lambda a: t.vmap(lambda b: a @ b)(x))(x),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_torch_func(name):
    case = CASES[name]
    weights, x = {"w": torch.randn(3, 2), "b": torch.randn(2)}, torch.randn(4, 3)
    expected = case(func, weights, x)
    assert_close(case(tensmith, weights, x), expected, atol=1e-4, rtol=1e-5)
    assert_close(jit(lambda *a: case(tensmith, *a))(weights, x), expected, atol=1e-4, rtol=1e-5)


def test_value_and_grad_of_a_jitted_function_in_numpy():
    x = np.array([1.0, 2.0])
    function = jit(lambda y: (y.square().sum(), "note"))
    (value, aux), gradient = tensmith.value_and_grad(function, has_aux=True)(x)
    assert (value, aux, gradient.tolist()) == (5, "note", [2, 4]) and type(gradient) is np.ndarray


def test_dynamic_sizes():
    traces = []

    def function(t, w, x):
        traces.append(t)
        return t.vmap(t.grad(lambda v, r: loss(v, r) / x.shape[0]), in_dims=(None, 0))(w, x)

    fast = jit(lambda w, x: function(tensmith, w, x), dynamic=True)
    weights = {"w": torch.randn(3, 2), "b": torch.randn(2)}
    for x in (torch.randn(4, 3), torch.randn(7, 3)):
        assert_close(fast(weights, x), function(func, weights, x))
    assert traces.count(tensmith) == 1


def test_a_training_step_updates_parameters_and_buffers():
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU(), nn.Linear(6, 3))
    twin = copy.deepcopy(model)
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)

    @jit
    def step(x, labels):
        parameters = dict(model.named_parameters())
        value, gradients = tensmith.value_and_grad(
            lambda p: F.cross_entropy(func.functional_call(model, p, (x,)), labels)
        )(parameters)
        with torch.no_grad():
            for name, parameter in parameters.items():
                parameter -= 0.1 * gradients[name]
        return value

    for _ in range(3):
        x, labels = torch.randn(8, 4), torch.randint(3, (8,))
        optimizer.zero_grad()
        expected = F.cross_entropy(twin(x), labels)
        expected.backward()
        optimizer.step()
        assert_close(step(x, labels), expected)
        assert_close(model.state_dict(), twin.state_dict())


def test_gradients_of_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x, target = torch.randn(2, 2, 5, 8)

    def function(parameters):
        return F.mse_loss(func.functional_call(layer, parameters, (x,)), target)

    parameters = dict(layer.named_parameters())
    assert_close(tensmith.grad(function)(parameters), func.grad(function)(parameters))


def test_a_pullback_keeps_the_inputs_and_draws_of_its_call():
    x, weight, calls = torch.ones(64), torch.full((64,), 3.0), torch.zeros(())

    def function(y):
        calls.add_(1)
        return F.dropout(y * y * weight)

    output, pullback = tensmith.vjp(function, x)
    x.zero_(), weight.zero_()
    for _ in range(2):
        assert_close(pullback(torch.ones(64)), (2 * output,))
    assert calls == 1 and set(output.tolist()) == {0, 6}


def test_randomness_under_vmap():
    x = torch.zeros(2, 16)
    same, different = (
        tensmith.vmap(torch.rand_like, randomness=kind)(x) for kind in ("same", "different")
    )
    assert torch.equal(*same) and not torch.equal(*different)
    with pytest.raises(tensmith.Error, match="randomness"):
        tensmith.vmap(torch.rand_like)(x)


def test_vmap_writes_to_its_arguments():
    x = torch.ones(2, 3)
    tensmith.vmap(lambda column, k: column.mul_(k), in_dims=(1, 0))(x, torch.arange(3))
    assert x.tolist() == [[0, 1, 2]] * 2


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x)
    backward = staticmethod(lambda _, gradient: -gradient)


class Unfaithful(torch.autograd.Function):
    """Its rule is not the derivative, and uses an input, a result and a number."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, shift, factor):
        return (x + shift).exp(), x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], output[0])
        ctx.factor = inputs[2]

    @staticmethod
    def backward(ctx, gradient, _):
        x, y = ctx.saved_tensors
        return gradient * y * x * ctx.factor, gradient, None


def test_custom_autograd_functions_keep_their_rule():
    def function(x):
        return Unfaithful.apply(x, x[0], 3)[0].square().sum()

    def derivatives(t, x):
        second = t.grad(lambda y: t.grad(function)(y).sum())
        return t.vmap(t.grad(function))(x), second(x[0])

    x = torch.rand(2, 3, dtype=torch.float64)
    assert_close(derivatives(tensmith, x), derivatives(func, x))
    assert_close(tensmith.grad(lambda y: Reversed.apply(y).sum())(x), -torch.ones_like(x))
    assert_close(tensmith.jvp(lambda y: Reversed.apply(y), (x,), (x,)), (x, -x))
    assert_close(jit(function)(x), function(x))


def leaks(x):
    kept = []
    tensmith.grad(lambda y: kept.append(y * 2) or y.sum())(x)
    return kept[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tensmith.grad(torch.sin)(x), r"rank 0, but got float32\[2, 3\]"),
        (lambda x: tensmith.grad(cubic)(x.long()), "floating-point"),
        (lambda x: tensmith.grad(cubic)(1.0), "floating-point"),
        (lambda x: tensmith.grad(cubic, argnums=1)(x), "argnums"),
        (lambda x: tensmith.grad(cubic, has_aux=True)(x), "has_aux"),
        (lambda x: tensmith.jvp(cubic, (x,), (x.t(),)), "tangent of"),
        (lambda x: tensmith.vjp(torch.sin, x)[1]((x, x)), "nested"),
        (lambda x: tensmith.vmap(torch.add)(x, x.t()), "one size"),
        (lambda x: tensmith.vmap(torch.sin, in_dims=2)(x), "no axis"),
        (lambda x: tensmith.vmap(torch.sin, in_dims=(0, 0))(x), "in_dims"),
        (lambda x: tensmith.vmap(torch.sin, out_dims=None)(x), "differs between"),
        (lambda x: tensmith.vmap(lambda r: x[0].add_(r))(x + 1), "not mapped"),
        (lambda x: jit(lambda y: tensmith.grad(lambda z: (y.add_(1) * z).sum())(y))(x), "clone"),
        (lambda x: tensmith.vjp(Reversed.apply, x), "Name.apply"),
        (jit(leaks), "escaped"),
    ],
)
def test_errors(call, message):
    with pytest.raises(tensmith.Error, match=message):
        call(torch.ones(2, 3))
