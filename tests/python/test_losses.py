"""Losses and training-mode normalization against eager PyTorch, with their gradients."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensmith
from onnx_models import build, check, normal
from torch_models import assert_close, compile_program, randn

REDUCTIONS = ("none", "mean", "sum")


def check_with_gradients(generator, inputs, differentiated):
    def function(*tensors):
        return list(generator(*tensors))

    model = compile_program(function, *inputs, vjp=[f"inputs_{i}" for i in range(differentiated)])
    leaves = [x.clone().requires_grad_() for x in inputs[:differentiated]]
    outputs = function(*leaves, *inputs[differentiated:])
    cotangents = [randn(*y.shape, seed=i) for i, y in enumerate(outputs)]
    wanted = [*outputs, *torch.autograd.grad(outputs, leaves, cotangents)]
    for index, (got, want) in enumerate(zip(model(*inputs, *cotangents), wanted, strict=True)):
        assert_close(got, want.detach(), f"result {index}")


def test_losses_over_classes():
    def losses(x, soft, labels, weight):
        for reduction in REDUCTIONS:
            options = {"weight": weight, "reduction": reduction}
            yield F.cross_entropy(x, labels, ignore_index=2, label_smoothing=0.2, **options)
            yield F.cross_entropy(x, soft, label_smoothing=0.1, **options)
            yield F.nll_loss(x, labels, ignore_index=1, **options)
        yield F.cross_entropy(x[..., 0], torch.where(labels == 3, -100, labels)[:, 0])
        yield F.cross_entropy(x[1, :, 0], labels[1, 0]) + F.nll_loss(
            x[..., None], labels[..., None]
        )

    x, labels = randn(6, 5, 3), torch.arange(18).reshape(6, 3) * 2 % 5
    x[0, :2] = torch.tensor([[100.0], [-100.0]])
    check_with_gradients(losses, (x, randn(6, 5, 3).softmax(1), labels, randn(5).abs()), 2)


def test_losses_over_elements():
    def losses(x, y, weight):
        for reduction in REDUCTIONS:
            yield F.mse_loss(x, y, reduction=reduction) / 100 + F.l1_loss(x, y, reduction=reduction)
            yield F.huber_loss(x, y, reduction, 0.5) + F.smooth_l1_loss(x, y, reduction=reduction)
            yield F.binary_cross_entropy_with_logits(x, y, weight, reduction=reduction)
        yield F.smooth_l1_loss(x, y, beta=0) + F.smooth_l1_loss(x, y, beta=0.3)
        yield F.binary_cross_entropy_with_logits(x, y, pos_weight=weight, reduction="none")

    x, y = randn(4, 5), randn(4, 5).sigmoid()
    x[0], y[0] = torch.tensor([0, 100, -100, 1, 1.5]), torch.tensor([0, 0, 1, 1, 1])
    check_with_gradients(losses, (x, y, randn(5).abs()), 2)


def test_binary_cross_entropy_is_bounded_at_the_ends():
    def losses(p, y, weight):
        yield from (F.binary_cross_entropy(p, y, weight, reduction=name) for name in REDUCTIONS)

    p, y = torch.tensor([0, 0, 1, 1, 0.3, 1e-20]), torch.tensor([0, 1, 0, 1, 0.6, 1])
    check_with_gradients(losses, (p, y, randn(6).abs()), 1)
    check_with_gradients(losses, (p.clamp(0.1, 0.9), y, randn(6).abs()), 2)


def test_a_class_out_of_range_is_an_error_unless_it_is_ignored():
    x = randn(2, 3)
    model = compile_program(F.cross_entropy, x, torch.tensor([0, 1]))
    for label in (3, -1):
        with pytest.raises(tensmith.Error, match=f"index {label} is out of range"):
            model(x, torch.tensor([0, label]))
    assert model(x, torch.tensor([-100, -100]))[0].isnan()


def test_onnx_losses():
    body = """
        plain = SoftmaxCrossEntropyLoss(x, labels)
        each, logs = SoftmaxCrossEntropyLoss<reduction = "none", ignore_index = 1>(x, labels, w)
        weighted = NegativeLogLikelihoodLoss<ignore_index = 2>(x, labels, w)
        total = NegativeLogLikelihoodLoss<reduction = "sum">(x, labels)"""
    model = build("float[n, 4, 3] x, int64[n, 3] labels", body, w=np.abs(normal(4)))
    check(model, [normal(5, 4, 3), np.arange(15).reshape(5, 3) % 4])


@pytest.mark.parametrize(
    "layer",
    [nn.BatchNorm1d(4, momentum=0.3), nn.InstanceNorm1d(4, track_running_stats=True)],
    ids=["batch", "instance"],
)
def test_running_statistics(layer):
    model = tensmith.compile(torch.export.export(copy.deepcopy(layer), (randn(3, 4, 5),)))
    for seed in range(3):
        x = 2 * randn(3, 4, 5, seed=seed) + 1
        assert_close(model(x)[0], layer(x).detach(), "output")
    state = model.read_state()
    assert {"running_mean", "running_var"} <= set(state)
    for name, value in state.items():
        assert_close(torch.tensor(value), layer.get_buffer(name), name)
