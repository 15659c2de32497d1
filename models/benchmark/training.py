"""The models whose training step is timed. Each takes a batch and its labels, and gives a loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .exports import LEARNING_RATE
from .zoo import Example, Field


class Classifier(nn.Module):
    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, batch: Tensor, labels: Tensor) -> Tensor:
        logits = self.network(batch)
        return nn.functional.cross_entropy(logits.reshape(-1, logits.size(-1)), labels.reshape(-1))


def small_gpt() -> Example:
    import transformers

    config = transformers.GPT2Config(
        vocab_size=2048, n_embd=256, n_layer=4, n_head=4, bos_token_id=None, eos_token_id=None
    )
    config.use_cache = False
    # The engines draw different random numbers, and their losses are to be compared.
    config.embd_pdrop = config.attn_pdrop = config.resid_pdrop = 0.0
    text = torch.randint(config.vocab_size, (4, 129))
    network = Field(transformers.GPT2LMHeadModel(config), "logits")
    return network, (text[:, :-1].clone(), text[:, 1:].clone())


def resnet18() -> Example:
    import torchvision

    return torchvision.models.resnet18(), (torch.randn(16, 3, 64, 64), torch.randint(1000, (16,)))


def mlp() -> Example:
    layers = nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    return nn.Sequential(*layers), (torch.randn(64, 784), torch.randint(10, (64,)))


MODELS: dict[str, Callable[[], Example]] = {
    "small_gpt": small_gpt,
    "resnet18": resnet18,
    "mlp": mlp,
}


def build(name: str) -> Example:
    """Gives the same model and inputs in every process."""
    torch.manual_seed(0)
    network, inputs = MODELS[name]()
    return Classifier(network).train(), inputs


def pytorch_step(name: str, backend: str | None = None) -> Callable[[], tuple[Tensor]]:
    """Forward, backward and PyTorch's fused AdamW, on a new model."""
    model, inputs = build(name)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    forward = torch.compile(model, backend=backend, fullgraph=True) if backend else model

    def step() -> tuple[Tensor]:
        optimizer.zero_grad()
        loss = forward(*inputs)
        loss.backward()
        optimizer.step()
        return (loss.detach(),)

    return step
