"""What is checked: each family of kernels, and whole models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn

from .networks import Classifier, DecoderStep, Encoder, Formula, resnet

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.half, "bf16": torch.bfloat16}

Size = Callable[[int, int], int]
"""Chooses between a real size and a small one."""


@dataclass
class Program:
    module: nn.Module
    draw: Callable[[], Sequence[Tensor]]
    """Gives random inputs."""
    dynamic: Sequence[Sequence[int]] = ()
    """The axes of each input whose sizes vary."""
    spoil: Callable[[list[Tensor]], Any] | None = None
    """Puts an index out of range."""
    recorded: dict[str, Any] | None = None
    """Options with which the CPU target gives the expected results, where PyTorch cannot."""


@dataclass(frozen=True)
class Case:
    name: str
    format: str
    make: Callable[[Size], Program] = field(repr=False)

    def program(self, small: bool) -> Program:
        torch.manual_seed(0)
        program = self.make(lambda real, little: little if small else real)
        program.module.train(bool(program.recorded)).to(DTYPES[self.format])
        return program

    def inputs(self, program: Program, seed: int) -> list[Tensor]:
        torch.manual_seed(seed)
        return [x.to(DTYPES[self.format]) if x.is_floating_point() else x for x in program.draw()]


CASES: dict[str, Case] = {}


def case(*formats: str) -> Callable[[Callable[[Size], Program]], None]:
    def add(make: Callable[[Size], Program]) -> None:
        for format in formats:
            name = f"{make.__name__}_{format}"
            CASES[name] = Case(name, format, make)

    return add


def formula(function: Callable[..., Any], *shapes: Sequence[int]) -> Program:
    return Program(Formula(function), lambda: [randn(shape) for shape in shapes])


def weight(*shape: int) -> Tensor:
    values = randn(shape)
    return values / values[0].numel() ** 0.5


@case("f32", "bf16")
def resnet50(n: Size) -> Program:
    network = resnet([n(3, 1), n(4, 2), n(6, 0), n(3, 0)], n(64, 8), n(1000, 10))
    return Program(network, lambda: [randn(n(16, 1), 3, n(224, 24), n(224, 24))])


@case("f32", "bf16")
def bert(n: Size) -> Program:
    batch, length, words = n(8, 2), n(384, 24), n(30522, 50)
    network = Encoder(n(12, 1), n(768, 64), n(12, 2), words, length)
    return Program(
        network, lambda: [randint(words, (batch, length)), randint(length // 2, length, (batch,))]
    )


@case("f32", "bf16")
def decoder_step(n: Size) -> Program:
    layers, heads, length, words = n(12, 1), n(12, 1), n(1024, 24), n(50257, 50)

    def draw() -> list[Tensor]:
        caches = [randn(1, heads, length, 64) for _ in range(2 * layers)]
        return [randint(words, (1, 1)), randint(length // 2, length, (1,)), *caches]

    return Program(DecoderStep(layers, 64 * heads, heads, words, length), draw)


@case("f32", "bf16")
def pointwise(n: Size) -> Program:
    shape = n(8192, 9), n(4096, 72)
    return formula(lambda x, y, bias: F.gelu(x * y + bias) + y.tanh(), shape, shape, shape[1:])


@case("f32", "bf16")
def transposes(n: Size) -> Program:
    def turn(x: Tensor, y: Tensor, images: Tensor) -> Any:
        return x.T + y, images.permute(0, 2, 3, 1).contiguous()

    rows, columns = n(4099, 35), n(4096, 40)
    return formula(turn, (rows, columns), (columns, rows), (n(32, 2), 64, n(56, 5), n(56, 5)))


@case("f32", "bf16")
def row_reduction(n: Size) -> Program:
    return formula(lambda x: (x.sum(1), x.amax(1), x.argmax(1)), (n(8192, 9), n(4096, 300)))


@case("f32", "bf16")
def column_reduction(n: Size) -> Program:
    return formula(lambda x: (x.sum(0), x.amin(0)), (n(8192, 300), n(4096, 40)))


@case("f32")
def split_reduction(n: Size) -> Program:
    return formula(lambda x: (x.square().mean(), x.amax(1)), (3, n(10_000_019, 40_009)))


@case("f32", "bf16")
def softmax(n: Size) -> Program:
    def both(x: Tensor, wide: Tensor) -> Any:
        return x.softmax(1), wide.log_softmax(1)

    return formula(both, (n(16384, 9), n(1024, 40)), (n(256, 2), n(50257, 1031)))


@case("f32", "bf16")
def norms(n: Size) -> Program:
    def both(x: Tensor, scale: Tensor, images: Tensor) -> Any:
        return F.layer_norm(x, scale.shape, scale), F.group_norm(images, 8)

    width = n(1024, 96)
    return formula(both, (n(16384, 9), width), (width,), (n(32, 2), n(128, 16), n(56, 5), 56))


@case("f32")
def scan(n: Size) -> Program:
    def sums(x: Tensor, long: Tensor) -> Any:
        return x.cumsum(1), x.cumsum(0), (long > 0).cumsum(0)

    return formula(sums, (n(4096, 9), n(2048, 70)), (n(4_000_037, 5003),))


@case("f32")
def sort(n: Size) -> Program:
    def ordered(x: Tensor, long: Tensor) -> Any:
        return *x.sort(dim=1, stable=True), *long.sort(stable=True), x.topk(5).values

    return formula(ordered, (n(1024, 3), n(1000, 50)), (n(1_000_003, 2100),))


@case("f32")
def gather(n: Size) -> Program:
    rows = n(50_000, 20)
    return Program(
        Formula(lambda table, indices: F.embedding(indices, table) * 2),
        lambda: [randn(rows, n(768, 24)), randint(rows, (n(32768, 50),))],
        spoil=lambda inputs: inputs[1][-3].fill_(rows),
    )


@case("f32")
def scatter(n: Size) -> Program:
    rows, count, width = n(4096, 20), n(32768, 50), n(256, 24)
    return Program(
        Formula(lambda table, indices, values: table.index_add(0, indices, values)),
        lambda: [randn(rows, width), randint(rows, (count,)), randn(count, width)],
        spoil=lambda inputs: inputs[1][7].fill_(1 << 40),
    )


@case("f32", "tf32", "f16", "bf16")
def product(n: Size) -> Program:
    return formula(torch.matmul, (n(4096, 64), n(4096, 48)), (n(4096, 48), n(4096, 72)))


@case("f32", "tf32", "bf16")
def linear(n: Size) -> Program:
    depth, width = n(768, 40), n(3072, 72)
    layer = Formula(lambda *tensors: F.gelu(F.linear(*tensors)), weight(width, depth), randn(width))
    return Program(layer, lambda: [randn(n(4096, 40), depth)])


@case("f32", "f16")
def ragged_products(n: Size) -> Program:
    def products(x: Tensor, y: Tensor, vector: Tensor) -> Any:
        return x @ y.mT, x.mT @ x, y @ vector

    depth = n(1001, 37)
    return formula(products, (3, n(517, 21), depth), (3, n(259, 19), depth), (depth,))


@case("f32", "tf32", "f16", "bf16")
def convolution(n: Size) -> Program:
    def layers(x: Tensor, dense: Tensor, depthwise: Tensor, strided: Tensor) -> Tensor:
        x = F.conv2d(x, dense, padding=1).relu()
        return F.conv2d(F.conv2d(x, depthwise, padding=1, groups=len(dense)), strided, stride=2)

    width, side = n(128, 16), n(56, 7)
    filters = weight(width, width, 3, 3), weight(width, 1, 3, 3), weight(2 * width, width, 1, 1)
    return Program(Formula(layers, *filters), lambda: [randn(n(32, 2), width, side, side)])


@case("f32", "f16", "bf16")
def causal_attention(n: Size) -> Program:
    shape = n(4, 1), n(16, 2), n(2048, 70), 64
    return formula(partial(F.scaled_dot_product_attention, is_causal=True), shape, shape, shape)


@case("bf16")
def biased_attention(n: Size) -> Program:
    heads, queries, keys = n(32, 1), n(1000, 20), n(1500, 70)
    shapes = [(1, heads, length, 128) for length in (queries, keys, keys)]
    return formula(F.scaled_dot_product_attention, *shapes, (queries, keys))


@case("f32")
def host_step(n: Size) -> Program:
    def solve(a: Tensor, b: Tensor) -> Tensor:
        identity = torch.eye(len(a), dtype=a.dtype, device=a.device)
        return torch.linalg.solve(a @ a.T / len(a) + identity, b).tanh()

    return formula(solve, (n(64, 9), n(64, 9)), (n(64, 9), 3))


@case("f32", "bf16")
def dynamic_sizes(n: Size) -> Program:
    def layers(x: Tensor, matrix: Tensor) -> Any:
        y = F.linear(F.layer_norm(x, x.shape[2:]), matrix)
        return y.softmax(1), y.mean((0, 1)), (x[..., 0] > 0).nonzero()

    def draw() -> list[Tensor]:
        return [randn(int(randint(2, n(17, 4), ())), int(randint(2, n(513, 30), ())), width)]

    width = n(768, 24)
    return Program(Formula(layers, weight(width, width)), draw, dynamic=[(0, 1)])


@case("f32")
def random_numbers(n: Size) -> Program:
    def draws(x: Tensor) -> Any:
        return F.dropout(x, 0.3), torch.randn_like(x), randint(1000, x.shape)

    return Program(Formula(draws), lambda: [randn(n(67, 7), 61)], recorded={})


@case("f32")
def training_step(n: Size) -> Program:
    return Program(
        Classifier(),
        lambda: [randn(n(32, 4), 3, 8, 8), randint(4, (n(32, 4),))],
        recorded={"train": "sgd", "hyper": {"momentum": 0.9}},
    )
