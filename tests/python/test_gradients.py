"""`vjp=` and `--vjp` against PyTorch's autograd, through compiled code."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import tensmith
from onnx_models import build
from torch_models import assert_relative_error, compile_program, export, randn

FAMILIES = []
KINKS = torch.tensor([0, -0.0, 1, -1, 3, -3, 6, 0.5, -2.5, 100, -100])
TIES = torch.tensor([[2.0, 2, 1, 2], [0, 0, 0, 0], [-1, 3, 3, -1]])


def family(*inputs, also=None):
    """Each output gets a copy of the inputs, so that a wrong gradient is told by its line."""

    def register(function):
        FAMILIES.append(pytest.param(function, inputs, also, id=function.__name__))
        return function

    return register


def autograd(function, inputs, subjects=None):
    """Random cotangents, and what a model with `vjp` must give for them."""
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = tree_leaves(function(*inputs))
    floats = [y for y in outputs if y.is_floating_point()]
    seeds = [randn(*y.shape, seed=i).to(y.dtype) for i, y in enumerate(floats)]
    total = sum((y * seed).sum() for y, seed in zip(floats, seeds, strict=True))
    subjects = [x for x in inputs if x.requires_grad] + list(subjects or [])
    gradients = torch.autograd.grad(total, subjects, allow_unused=True, materialize_grads=True)
    return seeds, [y.detach() for y in (*outputs, *gradients)]


@family(KINKS)
def activations(x):
    yield from (F.relu, F.relu6, F.hardtanh, F.leaky_relu, F.elu, F.selu, F.hardsigmoid)
    yield from (F.hardswish, torch.sigmoid, F.logsigmoid, F.silu, F.mish, F.softplus, F.gelu)
    yield from (torch.tanh, torch.abs, torch.erf, F.softsign, torch.frac, torch.square)
    yield lambda x: F.gelu(x, approximate="tanh")
    yield lambda x: F.threshold(x, 1, 2)
    yield lambda x: x.clamp(0, 1) + 2 * x.clamp(min=-1) + 4 * x.clamp_max(3)
    yield lambda x: x**0 + x**1 + x**3 + x.abs() ** 1.5 + x.div(2, rounding_mode="floor") + x % 2


@family(KINKS[:5, None], KINKS[:5])
def ties(x, y):
    yield from (torch.maximum, torch.minimum, torch.clamp_min)
    yield lambda x, y: x.clamp(y, y + 2)
    yield lambda x, y: x.clamp(y, y)
    yield lambda x, y: (x * x) ** (y * y)
    yield lambda x, y: torch.where(x > y, x, y.expand(5, 5))


@family(TIES, also=(randn(2, 5),))
def reductions(x):
    yield from (torch.max, torch.min, torch.prod)
    yield lambda x: (x.amax(1), x.amin(0), x.prod(1), x.cumsum(1))
    yield lambda x: (*x.max(1), *x.min(0, keepdim=True))
    yield lambda x: (x.std(1), x.var(0), x.mean(1), (x * 50).logsumexp(1))
    yield lambda x: [torch.linalg.vector_norm(x, p, 1) for p in (0.5, 1, 2, 3, math.inf)]
    yield lambda x: ((x * 50).softmax(1), (x * 50).log_softmax(0), F.normalize(x + 1))


@family(torch.tensor([[1, math.nan, 2, math.nan], [1, math.inf, 3, 2]]))
def not_finite(x):
    yield from (torch.max, F.relu, F.relu6)
    yield lambda x: (x.amax(1), x.prod(1))


@family(randn(2, 3, 9, 8).round(), also=(randn(3, 3, 6, 11).round(),))
def pools(x):
    yield lambda x: F.max_pool2d(x, 3, 2, 1)
    yield lambda x: F.max_pool2d(x, 2, (1, 3), dilation=(2, 1), return_indices=True)
    yield lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    yield lambda x: F.avg_pool2d(x, (5, 2), (1, 2))
    yield lambda x: F.pad(x, (2, 1, 1, 0), mode="reflect")


@family(randn(2, 3, 7, 5).round())
def resampling(x):
    yield lambda x: F.adaptive_max_pool2d(x, (3, 2))
    yield lambda x: F.adaptive_max_pool2d(x, 1)
    yield lambda x: F.max_pool2d(x, 2, ceil_mode=True)
    yield lambda x: F.interpolate(x, scale_factor=2)
    yield lambda x: F.interpolate(x, size=(4, 9), mode="bilinear")
    yield lambda x: F.unfold(x, 2)


@family(randn(2, 8, 9, 7), randn(8, 8, 3, 3), also=(randn(3, 8, 6, 10), randn(8, 8, 3, 3)))
def convolutions(x, w):
    yield lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], padding=1)
    yield lambda x, w: F.conv2d(x, w, stride=2, padding=1)
    yield lambda x, w: F.conv2d(x[:, :3], w[:, :3], stride=2, padding=1)
    yield lambda x, w: F.conv2d(x, w[:, :, :1, :1], stride=2)
    yield lambda x, w: F.conv2d(x, w[:, :4], dilation=2, padding=3, groups=2)
    yield lambda x, w: F.conv2d(x, w, stride=(2, 3), dilation=(3, 2), padding=3)
    yield lambda x, w: F.conv2d(x, w[:, :1], stride=2, padding=1, groups=8)
    yield lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1)


@family(randn(3, 4, 6), randn(4), also=(randn(2, 4, 5), randn(4)))
def normalizations(x, w):
    yield lambda x, w: F.layer_norm(x.mT, (4,), w, w * w)
    yield lambda x, w: F.rms_norm(x.mT, (4,), w)
    yield lambda x, w: F.group_norm(x, 2, w, w)
    yield lambda x, w: F.instance_norm(x, weight=w)
    yield lambda x, w: F.batch_norm(x, None, None, w, -w, training=True)


@family(randn(6, 4), torch.tensor([[1, 5, 1], [0, 1, 2]]))
def indexing(x, i):
    yield lambda x, i: F.embedding(i, x, padding_idx=2)
    yield lambda x, i: F.embedding(i, x, scale_grad_by_freq=True)
    yield lambda x, i: (x[i], x.gather(0, i), x.index_add(0, i[0], x[:3]), x[1::2].unbind())
    yield lambda x, i: x.index_put((i[1],), x[3:] * 2)
    yield lambda x, i: x[x > 0].sin()


@family(randn(3, 4))
def stopped(x):
    def without_grad(x):
        with torch.no_grad():
            scale, view = x.exp(), x.t()
        return x * scale * view.t().detach()

    def written_without_grad(x):
        y = x + 1
        with torch.no_grad():
            y[1:].mul_(3)
        y.detach()[0] += 1
        return y * y

    def written(x):
        y = x.clone()
        y[1] = x[0] * x[2]
        return y.mul_(2)

    yield from (without_grad, written_without_grad, written)
    yield lambda x: x * x.detach()
    yield lambda x: x * x.sum().item()


@pytest.mark.parametrize(("function", "inputs", "also"), FAMILIES)
def test_family_matches_autograd(function, inputs, also):
    members = list(function(*inputs))
    width = len(inputs)

    def together(*x):
        return tree_leaves([f(*x[i * width : (i + 1) * width]) for i, f in enumerate(members)])

    dynamic = also and [
        {axis: Dim.DYNAMIC for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]}
        for a, b in zip(inputs, also, strict=True)
    ]
    every = inputs * len(members)
    names = [f"inputs_{i}" for i, x in enumerate(every) if x.is_floating_point()]
    model = compile_program(together, *every, dynamic=dynamic and dynamic * len(members), vjp=names)
    labels = [info.name for info in model.outputs]
    for tensors in filter(None, [inputs, also]):
        seeds, expected = autograd(together, tensors * len(members))
        got = model(*tensors * len(members), *seeds)
        for label, a, b in zip(labels, got, expected, strict=True):
            torch.testing.assert_close(
                a, b, rtol=1e-4, atol=1e-4, equal_nan=True, msg=f"{label}: {a} != {b}"
            )


@pytest.mark.parametrize("dynamic", [None, [{2: Dim("length")}] * 3 + [{0: Dim("length")}]])
def test_attention_by_blocks_and_with_fully_masked_rows(dynamic):
    def attend(q, k, v, bias):
        rows = bias[:, None] > 0
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, rows & (bias < 1)),
            F.scaled_dot_product_attention(q, k, v, torch.where(rows, bias, -math.inf)),
        )

    def inputs(length):
        return *(randn(1, 2, length, 16, seed=i) for i in range(3)), randn(length)

    names = [f"inputs_{i}" for i in range(4)]
    model = compile_program(attend, *inputs(300), dynamic=dynamic, vjp=names)
    for length in (300, 128, 7) if dynamic else (300,):
        seeds, expected = autograd(attend, inputs(length))
        for got, want in zip(model(*inputs(length), *seeds), expected, strict=True):
            assert_relative_error(got, want)


def test_peaked_attention_in_bfloat16():
    q, k, v = (4 * randn(2, 6, 8, seed=i).bfloat16() for i in range(3))
    model = compile_program(F.scaled_dot_product_attention, q, k, v, vjp=["inputs_0"])
    seed = randn(2, 6, 8).bfloat16()
    wide = q.float().requires_grad_()
    F.scaled_dot_product_attention(wide, k.float(), v.float()).backward(seed.float())
    torch.testing.assert_close(model(q, k, v, seed)[1].float(), wide.grad, rtol=1e-2, atol=1e-3)


def test_the_memory_of_attention_is_linear_in_the_length():
    def workspace(length):
        x = torch.zeros(1, 2, length, 16)
        attend = lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)  # noqa: E731
        return compile_program(attend, x, vjp=["inputs_0"]).report["entries"][0]["workspace_bytes"]

    assert 0 < workspace(4096) <= 4.1 * workspace(1024)


def test_cond_and_scan():
    def control(x, w):
        chosen = torch.cond(x.sum() > 0, lambda x, w: x.sin() @ w, lambda x, w: x * 2, (x, w))
        return scan(lambda h, row: (torch.tanh(h @ w + row), h * row), x[0].cos(), chosen)

    def loop(x, w):
        h, rows = x[0].cos(), []
        for row in x.sin() @ w if x.sum() > 0 else x * 2:
            rows.append(h * row)
            h = torch.tanh(h @ w + row)
        return h, torch.stack(rows)

    x, w = randn(5, 4), randn(4, 4)
    model = compile_program(control, x, w, vjp=["inputs_0", "inputs_1"])
    for signed in (x, -x):
        seeds, expected = autograd(loop, (signed, w))
        for got, want in zip(model(signed, w, *seeds), expected, strict=True):
            assert_relative_error(got, want)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.ReLU6(), nn.MaxPool2d(2), nn.Flatten(2)
        )
        self.norm = nn.LayerNorm(16)
        self.recurrent = nn.LSTM(16, 5)
        self.head = nn.Linear(5, 1)

    def forward(self, x):
        y = self.head(self.recurrent(self.norm(self.image(x)).transpose(0, 1))[0])
        return y.argmax(0), y


@pytest.mark.parametrize("form", ["pt2", "onnx"])
def test_a_network_from_the_command_line(form, cli, tmp_path):
    torch.manual_seed(0)
    network, x, source = Network().eval(), randn(2, 3, 8, 8), tmp_path / f"model.{form}"
    parameters = dict(network.named_parameters())
    if form == "pt2":
        torch.export.save(export(network, x), source)
    else:
        torch.onnx.export(
            network, x, source, input_names=["x"], dynamo=False, do_constant_folding=False
        )
    cli("compile", source, "-o", tmp_path / "m.so", "--vjp", "x", "--vjp", ",".join(parameters))
    model = tensmith.load(tmp_path / "m.so")
    assert [info.name for info in model.inputs] == ["x", f"{model.outputs[1].name}.cotangent"]
    assert [info.name for info in model.outputs[2:]] == [f"{n}.grad" for n in ("x", *parameters)]
    seeds, expected = autograd(network, [x], parameters.values())
    for got, want in zip(model(x, *seeds), expected, strict=True):
        assert_relative_error(got, want)


def test_sizes_of_zero_and_one():
    def function(x, w):
        image = F.max_pool1d(F.conv1d(x, w, stride=2, padding=1), 2, 1)
        tokens = F.layer_norm(image, image.shape[-1:]).transpose(0, 1)[None]
        return F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)

    w, dynamic = randn(4, 3, 3), [{0: Dim.DYNAMIC}, {}]
    program = export(function, randn(5, 3, 9), w, dynamic=dynamic)
    model = tensmith.compile(program, vjp="inputs_0,inputs_1")
    for x in (randn(0, 3, 9), randn(1, 3, 9)):
        seeds, expected = autograd(function, (x, w))
        for got, want in zip(model(x, w, *seeds), expected, strict=True):
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def test_a_mutated_input_is_updated_and_takes_no_cotangent():
    model = compile_program(lambda x, n: x * n.add_(1), randn(3), randn(3), vjp="inputs_0")
    count = torch.ones(3)
    _, gradient = model(randn(3), count, torch.ones(3))
    assert count.tolist() == gradient.tolist() == [2, 2, 2]


LOOP = """y = Loop(trips, yes, x) <body = step (int64 i, bool more, float v)
    => (bool again, float next) { next = Mul(v, x)  again = %s }>"""


def test_an_onnx_loop_has_a_gradient_unless_it_can_end_early():
    x = np.asarray(2, np.float32)
    counted = build("float x, int64 trips", LOOP % "Identity(more)", yes=True)
    model = tensmith.compile(counted, vjp=["x"])
    assert [model(x, trips, 1.0)[1] for trips in (0, 3)] == [1, 32]
    early = build("float x, int64 trips", LOOP % "Less(next, x)", yes=True)
    with pytest.raises(tensmith.Error, match=r"(?s)through a while loop.*node 'y'"):
        tensmith.compile(early, vjp=["x"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["v"], r"(?s)gradient of 'v'.*inputs are 'x', 'i'.*parameters are 'w'"),
        (["i"], r"gradient of 'i': it is i64\[2\]"),
        (["w", "x", "w"], "'w' is asked for twice"),
        ([1], "vjp must be a list of names"),
        ({"x"}, "vjp must be a list of names"),
    ],
)
def test_bad_names_are_refused(names, message):
    model = build("float[2] x, int64[2] i", "y = Mul(x, w)", w=np.ones(2, np.float32))
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(model, vjp=names)


def test_a_cotangent_of_a_size_that_depends_on_data_is_checked():
    x = torch.tensor([1.0, -1, 2])
    model = compile_program(lambda x: x[x > 0], x, vjp=["inputs_0"])
    assert model(x, torch.tensor([3.0, 4]))[1].tolist() == [3, 0, 4]
    with pytest.raises(tensmith.Error, match="cotangent of output 0"):
        model(x, torch.ones(3))
