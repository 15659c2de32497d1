"""Whole models in plain PyTorch, with weights that keep the activations at one scale."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Formula(nn.Module):
    """A function of the inputs, and then of the weights."""

    def __init__(self, function: Callable[..., Any], *weights: Tensor):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs, *self.weights)


def normalized(before: int, after: int, size: int, stride: int = 1, gain: float = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    norm = nn.BatchNorm2d(after)
    nn.init.kaiming_normal_(convolution.weight)
    nn.init.normal_(norm.weight, gain, gain / 10)
    nn.init.normal_(norm.running_mean, 0, 0.1)
    nn.init.uniform_(norm.running_var, 0.8, 1.2)
    return nn.Sequential(convolution, norm)


class Bottleneck(nn.Module):
    def __init__(self, before: int, width: int, stride: int):
        super().__init__()
        self.branch = nn.Sequential(
            *(normalized(before, width, 1), nn.ReLU()),
            *(normalized(width, width, 3, stride), nn.ReLU()),
            normalized(width, 4 * width, 1, gain=0.2),
        )
        keeps_shape = before == 4 * width and stride == 1
        self.bypass = nn.Identity() if keeps_shape else normalized(before, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.branch(x) + self.bypass(x))


def resnet(depths: Sequence[int], width: int, classes: int) -> nn.Module:
    layers = [normalized(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    before = width
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(before, width << stage, 2 if stage and not block else 1))
            before = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, classes))


class Layer(nn.Module):
    """The weights of a transformer's layer."""

    def __init__(self, width: int, heads: int):
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def project(self, x: Tensor) -> list[Tensor]:
        return [part(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.projections]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        heads = F.scaled_dot_product_attention(query, key, value, visible)
        return self.mix(heads.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, vocabulary: int, length: int):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)


class Encoder(Transformer):
    """Like BERT. Each text has its own length, and padding after that."""

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        visible = places < lengths[:, None, None, None]
        x = self.norm(self.tokens(tokens) + self.positions(places))
        for layer in self.layers:
            x = layer.first_norm(x + layer.attend(*layer.project(x), visible))
            x = layer.second_norm(x + layer.feed(x))
        return x


class DecoderStep(Transformer):
    """One token of a model like GPT-2. It writes to its caches: keys and values for each layer."""

    def forward(self, token: Tensor, place: Tensor, *caches: Tensor) -> Tensor:
        visible = torch.arange(caches[0].shape[2], device=token.device) <= place[:, None]
        x = self.tokens(token) + self.positions(place)
        for layer, keys, values in zip(self.layers, caches[::2], caches[1::2], strict=True):
            query, key, value = layer.project(layer.first_norm(x))
            keys.index_copy_(2, place, key)
            values.index_copy_(2, place, value)
            x = x + layer.attend(query, keys, values, visible)
            x = x + layer.feed(layer.second_norm(x))
        return F.linear(self.norm(x), self.tokens.weight)


class Classifier(nn.Module):
    """Gives a loss to train on."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(normalized(3, 8, 3), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten()),
            *(nn.Dropout(0.25), nn.Linear(8 * 4 * 4, 16), nn.LayerNorm(16), nn.Linear(16, 4)),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.layers(images), labels)
