"""Where torch.compile's back end meets autograd's and PyTorch's rarer habits."""

import copy

import pytest
import torch
from torch import nn

from backend_checks import assert_as_eager, assert_gradients, compiled, gradients, leaf
from torch_models import randn

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def test_a_graph_that_only_takes_views_passes_gradients_on():
    def function(x):
        return x.t()[1:]

    def written(inner):
        return lambda x: inner(randn(3, 4)).mul_(x)

    assert_gradients(compiled(function), function, leaf(3, 4))
    assert_gradients(written(compiled(function)), written(function), leaf(3))


def test_the_backward_pass_sees_a_buffer_as_it_was_before_the_forward_write():
    def function(weight, buffer):
        result = (weight * (buffer * 2)).sin() * buffer.flip(0).clone()
        buffer.add_(1)
        return result

    got, want = (gradients(f, leaf(5), randn(5)) for f in (compiled(function), function))
    torch.testing.assert_close(got, want)


def test_a_result_that_views_a_saved_value_may_be_written_to():
    def function(x, w):
        product = x @ w
        return product.t(), (product * 2).sin()

    def written(inner):
        def outer(x, w):
            view, other = inner(x, w)
            return view.add_(1), other

        return outer

    assert_gradients(written(compiled(function)), written(function), leaf(3, 4), leaf(4, 2))


class Tagged(torch.Tensor):
    pass


def test_written_inputs_of_a_subclass_may_overlap():
    def function(a, b):
        return a.mul_(2) + b

    fast = compiled(function)
    for start in (4, 1, 2):
        ours, theirs = (randn(8).as_subclass(Tagged) for _ in range(2))
        got, want = fast(ours[:3], ours[start:][:3]), function(theirs[:3], theirs[start:][:3])
        torch.testing.assert_close((got, ours), (want, theirs))


def test_a_cotangent_may_be_zeros_without_memory():
    x = leaf(3)
    torch.cat([x, compiled(torch.sin)(x)]).sgn().sum().backward()
    assert x.grad.tolist() == [0] * 3


def test_compiled_autograd():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2))
    twin, x = copy.deepcopy(model), randn(2, 2, 4, 4)

    def step(network):
        network(x).sum().backward()

    with torch._dynamo.config.patch(compiled_autograd=True):
        compiled(step, fullgraph=False)(model)
    step(twin)
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, twin)))


@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        ("bilinear", 2),
        ("nearest", 1),
        pytest.param("linear", 1, marks=pytest.mark.slow),
        pytest.param("nearest-exact", 3, marks=pytest.mark.slow),
        pytest.param("bicubic", 2, marks=pytest.mark.slow),
        pytest.param("trilinear", 3, marks=pytest.mark.slow),
    ],
)
def test_resizing_trains_with_dynamic_sizes(compilations, mode, rank):
    def function(x):
        return nn.functional.interpolate(x, [2 * size + 1 for size in x.shape[2:]], mode=mode)

    fast = compiled(function, dynamic=True)
    for sizes in ([4, 5, 6], [7, 4, 5]):
        assert_gradients(fast, function, leaf(2, 3, *sizes[:rank]))
    assert len(compilations) == 2


@torch.library.custom_op("backend_edges::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    """Reads memory in order, as a native kernel would."""
    return x.as_strided([x.numel()], [1]).square().view(x.shape)


square.register_fake(torch.empty_like)
square.register_autograd(
    lambda ctx, gradient: 2 * gradient * square(ctx.saved_tensors[0]) / ctx.saved_tensors[0],
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_a_custom_operator_gets_eagers_strides_after_a_convolution(monkeypatch):
    def function(x, w):
        return square(nn.functional.conv2d(x, w).sigmoid()).flatten(1)

    monkeypatch.delenv("TENSMITH_STRICT")
    with pytest.warns(UserWarning, match="backend_edges.square"):
        assert_gradients(compiled(function), function, leaf(2, 3, 5, 6), leaf(4, 3, 2, 2))


@torch.inference_mode()
def test_a_cache_made_in_inference_mode_is_not_frozen():
    keys = torch.zeros(3, 4)
    torch._dynamo.mark_static_address(keys)

    def function(x):
        return x @ keys

    fast = compiled(function, options={"freezing": True})
    for _ in range(2):
        assert_as_eager(fast, function, lambda: [randn(2, 3)])
        keys.add_(1)


def test_another_default_dtype():
    def function(x, n):
        return x + torch.ones(3) / 3, n / 3, n.sin(), n * 0.1, n > 16777216.5, torch.arange(0.1, 1)

    torch.set_default_dtype(torch.float64)
    try:
        inputs = randn(3), torch.tensor([1, 16777217])
        assert_as_eager(compiled(function), function, lambda: inputs, rtol=1e-14, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_input_that_both_passes_read_and_write_is_refused():
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(context, x, total):
            context.total = total
            result = x * total
            total.mul_(2)
            return result

        @staticmethod
        def backward(context, gradient):
            result = gradient * context.total
            context.total.add_(1)
            return result, None

    with pytest.raises(Exception, match="writes to one input in both of its passes"):
        compiled(lambda x, total: Both.apply(x, total).sin())(leaf(3), randn(3))


@pytest.mark.parametrize("dynamic", [False, True])
def test_linear_layers_with_and_without_gradients(compilations, dynamic):
    def function(x, frozen, bias, trained):
        linear = nn.functional.linear
        hidden = linear(x.transpose(0, 1), frozen, bias).relu_()
        mapped = torch.vmap(linear, (0, None))(x, frozen)
        with torch.autocast("cpu"):
            rounded = linear(x.round(), frozen.round())
        rest = linear(x, frozen[0]).sum() + mapped.sum() + rounded.float().sum()
        return linear(hidden, trained) + rest

    inputs = randn(2, 3, 4), randn(5, 4), randn(5), leaf(6, 5)
    assert_gradients(compiled(function, dynamic=dynamic), function, *inputs)
    assert compilations[0].count("aten.linear.default") == 2
