"""Compiled training steps against eager PyTorch with torch.optim."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tensmith
from onnx_models import build, normal
from torch_models import assert_relative_error, compile_program, randn

pytestmark = pytest.mark.usefixtures("seeded")

STEPS = 20


class Transformer(nn.Module):
    """Predicts the next token. The embedding is tied to the head."""

    def __init__(self, vocabulary=23, width=16, length=8):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.1 * torch.randn(length, width))
        self.block = nn.TransformerEncoderLayer(
            width, 2, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.head = nn.Linear(width, vocabulary)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.3)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, text):
        x = self.block(self.tokens(text[:, :-1]) + self.positions, self.mask, is_causal=True)
        return F.cross_entropy(self.head(x).transpose(1, 2), text[:, 1:])


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
            nn.MaxPool2d(2),
            *(nn.Conv2d(8, 12, 3, stride=2, bias=False), nn.BatchNorm2d(12), nn.SiLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 4)),
        )

    def forward(self, images, labels):
        logits = self.layers(images)
        return F.cross_entropy(logits, labels), logits


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(5, 7), nn.Linear(7, 1)

    def forward(self, x, y):
        return F.mse_loss(self.second(self.first(x).tanh()), y)


def points(count=6):
    return [(randn(count, 5, seed=step), randn(count, 1, seed=step)) for step in range(STEPS)]


def follow(model, batches, name, lr, hyper=None, program=None, **options):
    """Trains both ways at a falling rate, and compares the losses. Gives the compiled step."""
    hyper = hyper or {}
    program = program or torch.export.export(copy.deepcopy(model), batches[0])
    step = tensmith.compile(program, train=name, hyper=hyper, **options)
    kind = next(kind for key, kind in vars(torch.optim).items() if key.lower() == name)
    theirs = {key: value for key, value in hyper.items() if not key.startswith("clip_")}
    optimizer = kind(model.parameters(), lr, **theirs)
    got, want = [], []
    for number, batch in enumerate(batches):
        rate = optimizer.param_groups[0]["lr"] = lr * 0.97**number
        got.append(step(*batch, lr=rate)[0].item())
        optimizer.zero_grad()
        outputs = model(*batch)
        loss = outputs[0] if isinstance(outputs, tuple) else outputs
        loss.backward()
        if "clip_value" in hyper:
            nn.utils.clip_grad_value_(model.parameters(), hyper["clip_value"])
        if "clip_norm" in hyper:
            nn.utils.clip_grad_norm_(model.parameters(), hyper["clip_norm"])
        optimizer.step()
        want.append(loss.item())
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-3)
    return step, want


def assert_same_state(step, model, tolerance=1e-5):
    state = step.read_state()
    names = {name for name in state if not name.startswith("optimizer.")}
    assert names
    for name in names:
        np.testing.assert_allclose(
            state[name], model.state_dict()[name], 0, tolerance, err_msg=name
        )
    return names


@pytest.fixture(scope="module")
def transformer():
    torch.manual_seed(0)
    model, batches = Transformer(), [(torch.randint(23, (4, 9)),) for _ in range(2)] * (STEPS // 2)
    return model, batches, torch.export.export(model, batches[0])


@pytest.mark.parametrize(
    ("name", "lr", "hyper"),
    [
        ("sgd", 0.1, {"momentum": 0.9}),
        ("adam", 0.01, {}),
        ("adamw", 0.01, {"weight_decay": 0.5, "clip_norm": 0.5}),
        ("rmsprop", 0.003, {}),
        ("adagrad", 0.03, {}),
        ("adadelta", 2.0, {}),
        ("adamax", 0.01, {}),
        ("rprop", 0.002, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_transformer_follows_pytorch(transformer, name, lr, hyper):
    model, batches, program = transformer
    step, losses = follow(copy.deepcopy(model), batches, name, lr, hyper, program)
    assert losses[-2] < losses[0] - 0.5
    names = {info.name for info in step.state}
    assert len(names & {"tokens.weight", "head.weight"}) == 1 and "mask" not in names


@pytest.mark.parametrize(
    ("name", "lr", "hyper", "is_core"),
    [
        ("sgd", 0.1, {"momentum": 0.9}, False),
        pytest.param("adamw", 0.01, {}, True, marks=pytest.mark.slow),
    ],
    ids=["sgd", "adamw_core_aten"],
)
def test_a_cnn_with_batch_norm_follows_pytorch(name, lr, hyper, is_core):
    model = Convolutional()
    batches = [(randn(n, 3, 12, 12), torch.randint(4, (n,))) for n in (6, 9)] * (STEPS // 2)
    batch = {0: Dim("batch", min=2, max=64)}
    program = torch.export.export(copy.deepcopy(model), batches[0], dynamic_shapes=(batch, batch))
    program = program.run_decompositions() if is_core else program
    step, losses = follow(model, batches, name, lr, hyper, program)
    assert losses[-2] < losses[0] - 0.3
    assert assert_same_state(step, model, 1e-3) == set(model.state_dict())
    assert step(*batches[1], 0.0)[1].shape == (9, 4)


@pytest.mark.parametrize(
    ("name", "hyper"),
    [
        ("sgd", {"clip_value": 0.05}),
        ("sgd", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
        ("sgd", {"momentum": 0.8, "nesterov": True, "clip_value": 0.1, "clip_norm": 0.3}),
        ("adam", {"betas": (0.7, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
        ("adamw", {}),
        ("rmsprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
        ("adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2, "weight_decay": 0.1}),
        ("adadelta", {"rho": 0.7, "eps": 0.01, "weight_decay": 0.1}),
        ("adamax", {"betas": (0.7, 0.8), "eps": 0.01, "weight_decay": 0.1}),
        ("rprop", {"etas": (0.3, 1.5), "step_sizes": (0.004, 0.02)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_options_have_the_meaning_of_torch_optim(name, hyper):
    model = Regression()
    step, _ = follow(model, points(), name, 0.01, hyper)
    assert assert_same_state(step, model) == set(model.state_dict())


@pytest.mark.parametrize(
    ("sizes", "padding"), [((8, 96, 13, 10), (0, 2)), ((64, 192, 2, 2), 1)], ids=["4x4", "2x2"]
)
def test_winograd_with_changing_weights_and_its_gradients(sizes, padding, tmp_path):
    def convolve(x, weight):
        return F.conv2d(x, weight, padding=padding)

    x, weight = randn(*sizes), randn(sizes[1] + 9, sizes[1], 3, 3)
    batch = [{0: Dim("batch", min=sizes[0])}, None]
    names = ["inputs_0", "inputs_1"]
    model = compile_program(convolve, x, weight, dynamic=batch, vjp=names, dump=tmp_path)
    assert next(tmp_path.glob("*winograd.ir")).read_text().count("tile_transform") == 8
    inputs = randn(sizes[0] + 1, *sizes[1:]).requires_grad_(), weight.requires_grad_()
    y = convolve(*inputs)
    cotangent = randn(*y.shape)
    wanted = y, *torch.autograd.grad(y, inputs, cotangent)
    for got, want in zip(model(*inputs, cotangent), wanted, strict=True):
        assert_relative_error(got, want, 2e-5)


def test_frozen_and_unreached_parameters_do_not_change():
    class Partly(Regression):
        def __init__(self):
            super().__init__()
            self.scale, self.aside = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(5))
            self.second.bias.requires_grad_(False)

        def forward(self, x, y):
            return super().forward(x, y * self.scale.detach()), x * self.aside

    model, batches = Partly(), points()
    program = torch.export.export(copy.deepcopy(model), batches[0])
    model.first.requires_grad_(False)
    step, _ = follow(model, batches, "adamw", 0.1, {}, program, freeze=["first.*"])
    assert assert_same_state(step, model) == {"second.weight", "scale", "aside"}
    assert {info.name for info in step.parameters} == {"first.weight", "first.bias", "second.bias"}


def test_an_onnx_model_trains_and_keeps_its_statistics():
    norm, linear = nn.BatchNorm1d(5, momentum=0.25), nn.Linear(5, 3)
    weights = {f"{k}_": v.numpy().copy() for k, v in norm.state_dict().items() if v.ndim}
    weights |= {k: v.numpy().copy() for k, v in linear.state_dict().items()}
    body = """
        normal, mean, variance = BatchNormalization<training_mode = 1, momentum = 0.75>(
            x, weight_, bias_, running_mean_, running_var_)
        scores = Gemm<transB = 1>(normal, weight, bias)
        scaled = Mul(scores, gain)
        loss = SoftmaxCrossEntropyLoss(scaled, labels)"""
    inputs, outputs = "float[n, 5] x, int64[n] labels", ["scaled", "loss"]
    source = build(inputs, body, outputs=outputs, gain=np.float32([2]), **weights)
    step = tensmith.compile(source, train="sgd")
    gain = torch.tensor([2.0], requires_grad=True)
    optimizer = torch.optim.SGD([*norm.parameters(), *linear.parameters(), gain], 0.1)
    running_var = np.ones(5)
    for count in range(4, 12):
        x, labels = normal(count, 5) + 1, np.arange(count) % 3
        optimizer.zero_grad()
        loss = F.cross_entropy(linear(norm(torch.tensor(x))) * gain, torch.tensor(labels))
        loss.backward()
        optimizer.step()
        running_var = 0.75 * running_var + 0.25 * x.var(0)  # ONNX's is biased
        assert step(x, labels, 0.1)[1] == pytest.approx(loss.item(), abs=1e-5)
    state = step.read_state()
    np.testing.assert_allclose(state["running_mean_"], norm.running_mean, atol=1e-5)
    np.testing.assert_allclose(state["running_var_"], running_var, atol=1e-5)
    np.testing.assert_allclose(state["gain"], gain.detach(), atol=1e-5)


def test_a_failed_step_changes_nothing(transformer):
    _, batches, program = transformer
    step = tensmith.compile(program, train="sgd", hyper={"momentum": 0.9})
    step(*batches[0], 0.1)
    before = step.read_state()
    text = batches[0][0].clone()
    text[-1, -1] = 23  # only a target
    with pytest.raises(tensmith.Error, match="index 23 is out of range"):
        step(text, 0.1)
    np.testing.assert_equal(step.read_state(), before)


def test_updates_need_no_second_copy_of_the_state():
    source = build("float[1, 512] x", "y = MatMul(x, w) loss = ReduceMean(y)", w=normal(512, 512))
    report = tensmith.compile(source, train="adamw").report
    gradient_bytes = 512 * 512 * 4
    assert report["entries"][0]["workspace_bytes"] < 1.1 * gradient_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "lion"}, "unknown optimizer 'lion'; the optimizers are sgd, adam, "),
        ({"train": True}, "must name an optimizer"),
        ({"hyper": {"betas": 0.9}}, "'betas' must be two numbers"),
        ({"hyper": {"betas": (0.9, 1)}}, "'betas' must be below 1"),
        ({"hyper": {"eps": float("nan")}}, "'eps' must be finite"),
        ({"hyper": {"eps": "small"}}, "cannot take 'eps=small'"),
        ({"hyper": {"amsgrad": 2}}, "must be true or false"),
        ({"hyper": {"momentum": 0.9}}, "adam has no option 'momentum'; its options are amsgrad, "),
        ({"hyper": {"lr": 0.1}}, "it is an input of each step"),
        ({"hyper": {"clip_norm": 0}}, "'clip_norm' must be one positive number"),
        ({"train": "sgd", "hyper": {"nesterov": True}}, "needs a momentum"),
        ({"train": None, "hyper": {"eps": 1}}, "need --train"),
        ({"vjp": ["x"]}, "cannot be combined"),
        ({"freeze": ["v*"]}, "cannot freeze 'v\\*'"),
        ({"freeze": ["w"]}, "has no parameter to train"),
        ({"outputs": ["y", "total"]}, r"the output 'y', which is f32\[2, 3\]"),
        ({"outputs": ["own", "y"]}, "'own' depends on no parameter"),
        ({"x": "lr"}, "needs the name 'lr'"),
    ],
)
def test_refusals_name_their_cause(options, message):
    options = {"train": "adam"} | options
    x, outputs = options.pop("x", "x"), options.pop("outputs", ["total"])
    body = f"y = MatMul({x}, w) total = ReduceSum(y) own = ReduceSum({x})"
    source = build(f"float[2, 4] {x}", body, outputs=outputs, w=normal(4, 3))
    with pytest.raises(tensmith.Error, match=message):
        tensmith.compile(source, **options)
