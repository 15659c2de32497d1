"""The models that are timed. Their weights and inputs are seeded random numbers."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

Example = tuple[nn.Module, tuple[Tensor, ...]]


class Field(nn.Module):
    """Gives one field of what a transformers model returns."""

    def __init__(self, network: nn.Module, field: str):
        super().__init__()
        self.network, self.field = network, field

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.network(*tensors)[self.field]


class SequenceLabeller(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(80, 320, num_layers=2, batch_first=True)
        self.labels = nn.Linear(320, 48)

    def forward(self, frames: Tensor) -> Tensor:
        states, _ = self.recurrent(frames)
        return self.labels(states).softmax(dim=-1)


class GatedNormalization(nn.Module):
    """What lies between the matrix products of a transformer, without the products."""

    def __init__(self, width: int):
        super().__init__()
        self.before, self.after = nn.RMSNorm(width, eps=1e-6), nn.LayerNorm(width)

    def forward(self, stream: Tensor, gate: Tensor) -> Tensor:
        stream = stream + nn.functional.silu(gate) * self.before(stream)
        return nn.functional.gelu(self.after(stream)).log_softmax(dim=-1)


def convolutional(architecture: str) -> Example:
    import torchvision

    network = torchvision.models.get_model(architecture).eval()
    # With the initial statistics, activations vanish or explode, and the check would see little.
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    network(torch.randn(2, 3, 224, 224))
    return network, (torch.randn(1, 3, 224, 224),)


def encoder(layers: int, width: int, length: int) -> Example:
    import transformers

    config = transformers.BertConfig(
        num_hidden_layers=layers, hidden_size=width, intermediate_size=4 * width
    )
    network = transformers.BertModel(config, add_pooling_layer=False)
    tokens = torch.randint(config.vocab_size, (1, length))
    unpadded = (torch.arange(length) < length * 7 // 8).long()[None]
    return Field(network, "last_hidden_state"), (tokens, unpadded)


def vision_transformer(width: int, heads: int) -> Example:
    import transformers

    config = transformers.ViTConfig(
        hidden_size=width, num_attention_heads=heads, intermediate_size=4 * width, num_labels=1000
    )
    network = transformers.ViTForImageClassification(config)
    return Field(network, "logits"), (torch.randn(1, 3, 224, 224),)


def perceptron() -> Example:
    layers = nn.Linear(32, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 8)
    return nn.Sequential(*layers), (torch.randn(1, 32),)


MODELS: dict[str, Callable[[], Example]] = {
    "resnet18": partial(convolutional, "resnet18"),
    "resnet50": partial(convolutional, "resnet50"),
    "mobilenet_v2": partial(convolutional, "mobilenet_v2"),
    "efficientnet_b0": partial(convolutional, "efficientnet_b0"),
    "minilm": partial(encoder, layers=6, width=384, length=64),
    "bert_base": partial(encoder, layers=12, width=768, length=128),
    "vit_tiny": partial(vision_transformer, width=192, heads=3),
    "lstm": lambda: (SequenceLabeller(), (torch.randn(1, 50, 80),)),
    "tiny_mlp": perceptron,
    "norm_chain": lambda: (GatedNormalization(768), tuple(torch.randn(1024, 768) for _ in "ab")),
}


def build(name: str) -> Example:
    """Gives the same model and inputs in every process."""
    torch.manual_seed(0)
    with torch.no_grad():
        network, inputs = MODELS[name]()
        # Biases start at 0 and scales at 1, where an engine could drop them unnoticed.
        for vector in network.parameters():
            if vector.ndim == 1:
                vector.add_(torch.empty_like(vector).uniform_(-0.1, 0.1))
    return network.eval().requires_grad_(False), inputs
