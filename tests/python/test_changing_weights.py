"""Products and convolutions whose weights are inputs, at sizes that reach each way to read them."""

import platform

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tensmith
from torch_models import assert_relative_error, export, randn

# The oldest target has the narrowest vectors, and no masked loads.
TARGETS = ["native", "x86-64-v2"] if platform.machine() == "x86_64" else ["native"]


def check(function, *cases, dynamic=None, limit=1e-5):
    """Compiles for the first case, and compares all of them with float64."""
    program = export(function, *cases[0], dynamic=dynamic)
    for target in TARGETS:
        model = tensmith.compile(program, target=target)
        for inputs in cases:
            wanted = function(*(x.double() for x in inputs))
            for got, want in zip(model(*inputs), wanted, strict=True):
                assert_relative_error(got, want, limit)
    return model


def linear_and_gradients(x, weight, seed):
    return (x @ weight.T + seed).relu(), seed @ weight, seed.T @ x


def linear_inputs(rows, inputs, outputs):
    return randn(rows, inputs), randn(outputs, inputs, seed=1), randn(rows, outputs, seed=2)


@pytest.mark.parametrize(
    "sizes",
    [(1, 1024, 300), (5, 1091, 263), (16, 832, 517), (67, 512, 1024), (301, 259, 131)],
    ids=str,
)
def test_a_linear_layer(sizes):
    check(linear_and_gradients, linear_inputs(*sizes))


def test_a_linear_layer_of_any_size():
    sizes = [(70, 600, 130), (2, 1100, 65), (333, 17, 700), (0, 40, 9), (9, 0, 40)]
    program = export(
        linear_and_gradients,
        *linear_inputs(*sizes[0]),
        dynamic=[{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 3,
    )
    model = tensmith.compile(program)
    for inputs in (linear_inputs(*each) for each in sizes):
        for got, want in zip(model(*inputs), linear_and_gradients(*inputs), strict=True):
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-3)


def test_few_rows_of_a_bounded_count():
    cases = [(randn(rows, 523), randn(523, 700)) for rows in (5, 2, 12)]
    check(lambda x, w: (x @ w,), *cases, dynamic=[{0: Dim("rows", max=12)}, None])


def test_batched_products_with_rows_far_apart():
    def products(x, y):
        return (x.permute(1, 2, 0) @ y.transpose(0, 1),)

    check(products, (randn(203, 9, 70), randn(203, 9, 50)))


def convolution_and_gradients(stride, padding, groups):
    def function(x, weight, seed):
        gradients = torch.ops.aten.convolution_backward(
            *(seed, x, weight, None, [stride] * 2, [padding] * 2, [1, 1]),
            *(False, [0, 0], groups, [True, True, False]),
        )
        return F.conv2d(x, weight, None, stride, padding, 1, groups), *gradients[:2]

    return function


def convolution_inputs(image, filters, stride, padding, groups):
    x, weight = randn(*image), randn(*filters, seed=1)
    return x, weight, randn(*F.conv2d(x, weight, None, stride, padding, 1, groups).shape, seed=2)


@pytest.mark.parametrize(
    ("image", "filters", "stride", "padding", "groups"),
    [
        ((11, 144, 2, 2), (160, 144, 3, 3), 1, 1, 1),  # most taps meet padding
        ((13, 75, 5, 3), (83, 75, 3, 3), 2, 1, 1),  # phases, and partial vectors
        ((2, 40, 9, 11), (36, 20, 5, 4), 1, 2, 2),  # more taps than lanes
        ((3, 3, 21, 20), (24, 3, 7, 7), 2, 3, 1),  # few channels
        ((4, 72, 18, 17), (88, 72, 3, 3), 1, 1, 1),  # Winograd
    ],
    ids=str,
)
def test_a_convolution(image, filters, stride, padding, groups):
    inputs = convolution_inputs(image, filters, stride, padding, groups)
    check(convolution_and_gradients(stride, padding, groups), inputs)


def test_small_images_in_a_batch_of_any_size():
    cases = [convolution_inputs((n, 48, 3, 2), (70, 48, 3, 3), 1, 1, 1) for n in (9, 2, 31)]
    batch = {0: Dim.DYNAMIC}
    check(convolution_and_gradients(1, 1, 1), *cases, dynamic=[batch, None, batch])


def test_weights_that_are_stored_channels_last():
    def convolve(x, weight):
        return (F.conv2d(x, weight.permute(0, 3, 1, 2), stride=2, padding=1),)

    check(convolve, (randn(3, 37, 9, 8), randn(50, 3, 3, 37)))


def test_the_gradient_of_a_pool_stays_channels_last():
    def gradient(x, seed):
        x, seed = x.permute(0, 3, 1, 2), seed.permute(0, 3, 1, 2)
        window = [3, 3], [2, 2], [1, 1]
        _, indices = torch.ops.aten.max_pool2d_with_indices(x, *window)
        return (
            torch.ops.aten.max_pool2d_with_indices_backward(
                seed, x, *window, [1, 1], False, indices
            ),
        )

    check(gradient, (randn(3, 9, 12, 21), randn(3, 5, 6, 21)))
