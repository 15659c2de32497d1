"""Mixed precision: which operands are rounded, on a CPU and on a GPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tensmith
from onnx_models import build
from torch_models import assert_relative_error, compile_program, export, randn

pytestmark = pytest.mark.usefixtures("seeded")

FORMATS = {"bf16": torch.bfloat16, "fp16": torch.float16}
EACH_FORMAT = pytest.mark.parametrize("precision", FORMATS)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.convolution = nn.Linear(200, 300), nn.Conv2d(16, 24, 3, stride=2)
        self.frequencies = nn.Parameter(torch.rand(1, 32))

    def forward(self, x, image, positions):
        return self.linear(x), self.convolution(image), positions @ self.frequencies, x.mT @ x

    def rounding(self, weights, others):
        def forward(x, image, positions):
            linear, convolution, x = self.linear, self.convolution, others(x)
            return (
                F.linear(x, weights(linear.weight), linear.bias),
                F.conv2d(others(image), weights(convolution.weight), convolution.bias, stride=2),
                positions @ self.frequencies,
                x.mT @ x,
            )

        return forward


def inputs(rows=20):
    return randn(rows, 200), randn(2, 16, 9, 9), torch.arange(5001.0, 5041.0)[:, None]


def rounded_to(precision):
    return lambda x: x.to(FORMATS[precision]).float()


def assert_like(model, oracle, arguments):
    for got, want in zip(model(*arguments), oracle(*arguments), strict=True):
        assert_relative_error(got, want, 5e-6)


@EACH_FORMAT
def test_a_cpu_rounds_only_the_weights_of_layers(precision):
    layers = Layers()
    program = export(layers, *inputs(), dynamic=[{0: Dim.AUTO}, None, None])
    plain = tensmith.compile(program).report  # its target has no bf16 instructions
    model = tensmith.compile(program, precision=precision, target=plain["target"])
    for rows in 1, 20:
        assert_like(model, layers.rounding(rounded_to(precision), lambda x: x), inputs(rows))
    assert model.report["precision"] == precision
    assert model.report["weight_bytes"] < 0.6 * plain["weight_bytes"]

    layers.linear.weight.data = randn(300, 200)
    replaced = model.with_parameters({"linear.weight": layers.linear.weight.data})
    assert_like(replaced, layers.rounding(rounded_to(precision), lambda x: x), inputs())


@EACH_FORMAT
def test_a_gpu_rounds_both_operands_for_its_tensor_cores(gpu, precision):
    layers = Layers()
    with gpu.faultless(), gpu.settings(counts=1), gpu.counting() as work:
        model = compile_program(layers, *inputs(), target="cuda:sm_80", precision=precision)
        assert_like(model, layers.rounding(*[rounded_to(precision)] * 2), inputs())
    assert work.tensor_instructions > 0


@pytest.mark.parametrize("target", ["native", "cuda:sm_80"])
def test_integer_products_stay_exact(gpu, target):
    random = np.random.default_rng(0)
    x, weight = (random.integers(0, 256, shape, np.uint8) for shape in [(20, 600), (600, 40)])
    body = "y = MatMulInteger(x, weight, zero)"
    program = build("uint8[20, 600] x", body, 21, weight=weight, zero=np.array(255, np.uint8))
    with gpu.faultless():
        (got,) = tensmith.compile(program, target=target, precision="bf16")(x)
    np.testing.assert_array_equal(got, (x.astype(np.int32) - 255) @ weight.astype(np.int32))


def test_winograd_weights_stay_in_float32():
    layer, image = nn.Conv2d(64, 64, 3, padding=1), randn(1, 64, 32, 32)
    model = compile_program(layer, image, precision="fp16")
    assert model.report["entries"][0]["launches"] > 2
    assert_relative_error(model(image)[0], layer(image), 2e-5)


def test_a_transformer_layer_on_a_gpu_takes_one_more_launch(gpu):
    layer = nn.TransformerEncoderLayer(128, 8, 256, batch_first=True).eval()
    x = randn(2, 40, 128)
    program = export(layer, x)
    plain, mixed = (
        tensmith.compile(program, target="cuda:sm_90", precision=each) for each in ("fp32", "fp16")
    )
    with gpu.faultless():
        assert_relative_error(mixed(x)[0], layer(x), 2e-3)
    assert mixed.report["entries"][0]["launches"] <= plain.report["entries"][0]["launches"] + 1
