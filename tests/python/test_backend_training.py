"""Training under torch.compile, against eager PyTorch."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from backend_checks import assert_gradients, compiled, leaf
from torch_models import randn

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def test_a_convolutional_network_trains_and_updates_its_statistics():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)),
    )
    twin = copy.deepcopy(model)
    for network in (compiled(model), twin):
        optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
        for step in range(4):
            optimizer.zero_grad()
            logits = network(randn(4, 3, 12, 12, seed=step))
            nn.functional.cross_entropy(logits, torch.arange(4)).backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_transformer_has_one_forward_and_one_backward_library_for_all_sizes(compilations):
    torch.manual_seed(0)
    embedding = nn.Embedding(30, 16)
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)

    def function(tokens):
        return layer(embedding(tokens))

    fast = compiled(function, dynamic=True)
    for shape in [(3, 7), (4, 150)]:
        tokens = torch.randint(30, shape)
        assert_gradients(fast, function, tokens, parameters=[embedding.weight, *layer.parameters()])
    assert len(compilations) == 2


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return (gradient * context.saved_tensors[0]).clamp(-0.5, 0.5)


def test_custom_functions_hooks_and_views():
    def function(x, y):
        z = Clipped.apply(x * 3) * y
        z.register_hook(lambda gradient: gradient * 2)
        w = z.sin()
        return w[1:], w.t(), x.t()

    assert_gradients(compiled(function, fullgraph=False), function, leaf(3, 4), leaf(4))


def test_an_input_with_a_gradient_may_be_written_to():
    def function(x, y):
        return x.mul_(y).sin()

    def outer(inner):
        return lambda x, y: (inner(scaled := x * 2, y), scaled)

    assert_gradients(outer(compiled(function)), outer(function), leaf(5), leaf(1))


def test_the_backward_pass_may_run_twice():
    x = leaf(8, 8)
    loss = compiled(lambda x: (x @ x).tanh().square().sum())(x)
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    loss.backward()
    torch.testing.assert_close(x.grad, once * 2)


def test_saved_tensors_may_come_back_with_other_strides():
    def function(x, w):
        return nn.functional.conv2d(nn.functional.conv2d(x, w).relu(), w)

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        assert_gradients(compiled(function), function, leaf(2, 3, 7, 8), leaf(3, 3, 3, 3))


@pytest.mark.parametrize("recomputes", [False, True])
def test_the_backward_pass_sees_the_forward_draws(recomputes):
    def block(x):
        return nn.functional.dropout(x.exp(), 0.5) * 2

    x = leaf(1000)
    y = compiled(lambda x: checkpoint(block, x, use_reentrant=False) if recomputes else block(x))(x)
    y.sum().backward()
    assert 400 < (y == 0).sum() < 600
    torch.testing.assert_close(x.grad, y.detach())


def test_autocast():
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4))

    def function(x):
        with torch.autocast("cpu"):
            return model(x)

    parameters = list(model.parameters())
    assert_gradients(compiled(function), function, leaf(8, 16), parameters=parameters, limit=0.02)


@torch.library.custom_op("backend_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, gradient: 3 * gradient * cube(ctx.saved_tensors[0]) / ctx.saved_tensors[0],
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_a_custom_operator_runs_in_both_passes(monkeypatch):
    def function(x, w):
        return cube(nn.functional.conv2d(x, w).sigmoid()).flatten(1).sin()

    monkeypatch.delenv("TENSMITH_STRICT")
    with pytest.warns(UserWarning, match="backend_test.cube"):
        assert_gradients(compiled(function), function, leaf(2, 3, 5, 6), leaf(4, 3, 2, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.AdamW(p, lr=torch.tensor(0.1)),
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        pytest.param(
            lambda p: torch.optim.Adam(p, lr=0.1, amsgrad=True, foreach=True),
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda p: torch.optim.RMSprop(p, centered=True), marks=pytest.mark.slow),
        pytest.param(torch.optim.Adagrad, marks=pytest.mark.slow),
        pytest.param(torch.optim.NAdam, marks=pytest.mark.slow),
        pytest.param(torch.optim.RAdam, marks=pytest.mark.slow),
    ],
)
def test_compiled_optimizers(compilations, make):
    results = []
    for is_compiled in (True, False):
        weights = [nn.Parameter(randn(5, 3).t()), nn.Parameter(randn(7))]
        optimizer = make(weights)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        step = compiled(optimizer.step, fullgraph=False) if is_compiled else optimizer.step
        for _ in range(7):
            for weight in weights:
                weight.grad = weight.detach().sin()
            step()
            schedule.step()
        results.append(weights)
    assert compilations
    torch.testing.assert_close(*results)


WORKER = """
import os, sys, torch
from torch import distributed, nn

class Network(nn.Sequential):
    def forward(self, x):  # under DistributedDataParallel, Dynamo skips PyTorch's own
        return self[3](self[2](self[1](self[0](x))))

torch.manual_seed(0)
model = Network(nn.Linear(512, 520), nn.GELU(), nn.Linear(520, 520), nn.Linear(520, 4))
x, y = torch.randn(5, 16, 512), torch.randint(4, (5, 16))
if "RANK" in os.environ:
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    x, y = x[:, rank::2], y[:, rank::2]
    # Small buckets make Dynamo split the graph, so that reductions overlap the backward pass.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    model = torch.compile(parallel, backend="tensmith")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for batch, labels in zip(x, y):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(batch), labels).backward()
    optimizer.step()
path = f"{sys.argv[1]}.{os.environ.get('RANK', 'alone')}"
torch.save([p.detach() for p in model.parameters()], path)
if "RANK" in os.environ:
    assert len(sys.modules["tensmith._torch.part"]._loaded) >= 4  # two pieces, in both directions
    distributed.destroy_process_group()
"""


def test_two_processes_under_torchrun_train_like_one(tmp_path, monkeypatch):
    script, weights = tmp_path / "train.py", tmp_path / "weights"
    script.write_text(WORKER)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, *loopback, script, weights], check=True, timeout=600)
    monkeypatch.setattr(sys, "argv", [script, weights])
    exec(WORKER, {})
    first, second, alone = (torch.load(f"{weights}.{name}") for name in (0, 1, "alone"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-4, atol=1e-5)
