"""PyTorch's `*_backward` operators, against their eager kernels."""

import pytest
import torch
import torch.nn.functional as F

import tensmith
from families import Families, integers
from torch_models import assert_close, export, randn

aten = torch.ops.aten
family = Families()
ALL = [True] * 3


@family(randn(4, 6), randn(4, 6, seed=1) * 2)
def activations(g, x):
    yield aten.gelu_backward(g, x), aten.gelu_backward(g, x, approximate="tanh")
    yield aten.silu_backward(g, x), aten.mish_backward(g, x), aten.softplus_backward(g, x, 2, 3)
    yield aten.hardsigmoid_backward(g, x), aten.hardswish_backward(g, x)
    yield aten.hardtanh_backward(g, x, -1, 2), aten.glu_backward(g[:, :3], x, 1)
    yield aten.hardshrink_backward(g, x, 0.5), aten.softshrink_backward(g, x, 0.5)
    yield (
        aten.logit_backward(g, x.sigmoid(), 0.1),
        aten.infinitely_differentiable_gelu_backward(g, x),
    )
    yield aten.log_sigmoid_backward(g, x, aten.log_sigmoid_forward(x)[1])
    yield aten.sigmoid_backward(g, x), aten.tanh_backward(g, x), aten.threshold_backward(g, x, 1)
    yield aten.elu_backward(g, 2, 3, 0.5, False, x), aten.elu_backward(g, 2, 3, 0.5, True, x)
    yield aten.leaky_relu_backward(g, x, 0.1, True), aten._prelu_kernel_backward(g, x, x.flip(0))
    yield aten.rrelu_with_noise_backward(g, x, x, 0.1, 0.3, True, False)
    yield aten._softmax_backward_data(g, x, 1, x.dtype), aten.native_dropout_backward(g, x > 0, 2)
    yield aten._log_softmax_backward_data(g, x, 0, x.dtype)


@family(randn(5, 4), randn(5, 4, seed=1), integers(0, 4, 5))
def losses(x, y, labels):
    for reduction, g in (0, y.cos()), (1, y.sum()), (2, y.sum()):
        yield aten.mse_loss_backward(g, x, y, reduction)
        yield aten.huber_loss_backward(g, x, y, reduction, 0.7)
        yield aten.smooth_l1_loss_backward(g, x, y, reduction, 0.7)
        yield aten.soft_margin_loss_backward(g, x, y.sign(), reduction)
        yield aten.binary_cross_entropy_backward(g, x.sigmoid(), y.sigmoid(), y.abs(), reduction)
        weight, g = y[0].abs(), g if reduction else g[:, 0]
        total = aten.nll_loss_forward(x, labels, weight, reduction, 2)[1]
        yield aten.nll_loss_backward(g, x, labels, weight, reduction, 2, total)


@family(randn(2, 4, 6, 5), randn(6, 2, 3, 3))
def images(x, weight):
    def seed(y):
        return y.sin()

    size, geometry = x.shape, ([2, 1], [1, 1], [1, 1], False, [0, 0], 2)
    g = seed(aten.convolution(x, weight, None, *geometry))
    yield aten.convolution_backward(g, x, weight, [6], *geometry, ALL)
    yield aten.convolution_backward(g, x, weight, None, *geometry, [False, True, False])[1]
    window = [3, 3], [2, 2], [1, 1]
    yield aten.avg_pool2d_backward(seed(F.avg_pool2d(x, *window)), x, *window, False, True, None)
    pooled, at = F.max_pool2d_with_indices(x, *window)
    yield aten.max_pool2d_with_indices_backward(seed(pooled), x, *window, [1, 1], False, at)
    yield aten._adaptive_avg_pool2d_backward(x[..., :4, :3].cos(), x)
    large = seed(F.pad(x, [1, 2, 2, 1], "reflect"))
    yield aten.reflection_pad2d_backward(large, x, [1, 2, 2, 1])
    yield aten.replication_pad2d_backward(large, x, [1, 2, 2, 1])
    yield aten.upsample_bilinear2d_backward(large, [9, 8], size, False)
    yield aten.upsample_nearest2d_backward(large, [9, 8], size)
    yield aten.grid_sampler_2d_backward(
        x[..., :4, :].cos(), x, x[..., :5, :2].sin(), 0, 1, False, ALL[:2]
    )
    yield aten.affine_grid_generator_backward(x[..., :2], [size[0], 1, 4, 6], True)


@family(randn(3, 4, 5), randn(3, 4, 5, seed=1), randn(4), randn(5))
def normalizations(g, x, channels, features):
    saved = aten.native_layer_norm(x, [5], features, features, 0.1)[1:]
    yield aten.native_layer_norm_backward(g, x, [5], *saved, features, features, ALL)
    saved = aten.native_group_norm(x, channels, channels, 3, 4, 5, 2, 0.1)[1:]
    yield aten.native_group_norm_backward(g, x, *saved, channels, 3, 4, 5, 2, ALL)
    saved = aten.native_batch_norm(x, channels, None, None, None, True, 0.1, 0.1)[1:]
    for training in True, False:
        running = channels, channels.abs()
        yield aten.native_batch_norm_backward(g, x, channels, *running, *saved, training, 0.1, ALL)
    scale = channels[:3, None, None]
    norms = aten._weight_norm_interface(x, scale, 0)[1]
    yield aten._weight_norm_interface_backward(g, x, scale, norms, 0)
    query, g = x[None], g[None]
    out, sums = aten._scaled_dot_product_flash_attention_for_cpu(query, g, query, 0.0, True)
    yield aten._scaled_dot_product_flash_attention_for_cpu_backward(
        g, query, g, query, out, sums, 0.0, True
    )


@family(randn(3, 4), integers(0, 3, 3, 4))
def movements(g, at):
    yield aten.select_backward(g, [3, 2, 4], 1, -1), aten.slice_backward(g, [3, 9], 1, 1, 9, 2)
    yield aten.diagonal_backward(g, [3, 4, 5], 1, 1, 2), aten.unfold_backward(g, [8], 0, 4, 2)
    yield aten.trace_backward(g.sum(), [3, 5]), aten.gather_backward(g, g, 0, at, False)
    yield aten.index_select_backward(g, [3, 6], 1, at[0]), aten.cummaxmin_backward(g, g, at, 0)
    yield aten.embedding_dense_backward(g, at[:, 0], 5, 1, False)
    yield aten.value_selecting_reduction_backward(g, 1, at, [3, 3, 4], False)
    yield aten.cumprod_backward(g, g.cos(), 1, g.cos().cumprod(1))


@pytest.mark.parametrize("case", family, ids=str)
def test_family_matches_eager(case):
    case.check()


def test_the_gradient_of_packing():
    """torch.export cannot trace this operator, so it replaces one of the same result."""
    g, counts = randn(3, 4), torch.tensor([2, 1])
    program = export(lambda g, _: g.new_ones(2, 3, 4), g, counts)
    *inputs, node, _ = program.graph.nodes
    node.target, node.kwargs = aten._pack_padded_sequence_backward.default, {}
    node.args = (inputs[0], [2, 3, 4], inputs[1], True)
    (got,) = tensmith.compile(program)(g, counts)
    assert_close(got, node.target(g, [2, 3, 4], counts, True), "the gradient")
