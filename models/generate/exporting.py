"""Exports a transformers model as `prefill` and `decode`, which share a key-value cache."""

import sys

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import DynamicLayer

DEFAULT_CAPACITY = 2048
SMALLEST_CAPACITY = 4  # below it, PyTorch fixes the length of a prompt


class FilledPart(DynamicLayer):
    """One layer's cache during a call. It holds `start` tokens, and the call adds the next ones."""

    def __init__(self, keys: Tensor, values: Tensor, start: int):
        super().__init__()
        self.keys, self.values, self.start = keys, values, start

    def update(
        self, keys: Tensor, values: Tensor, *_: object, **__: object
    ) -> tuple[Tensor, Tensor]:
        end = self.start + keys.shape[2]
        positions = torch.arange(self.start, end)
        self.keys.index_copy_(2, positions, keys)
        self.values.index_copy_(2, positions, values)
        return self.keys[:, :, :end], self.values[:, :, :end]

    def get_seq_length(self) -> int:
        return self.start


class Step(torch.nn.Module):
    """Gives the logits of what follows `tokens`, which themselves follow `start` cached tokens."""

    def __init__(self, model: transformers.PreTrainedModel, capacity: int):
        super().__init__()
        self.model, self.capacity = model, capacity
        self.cache = torch.nn.ModuleList()
        # One ordinary call shows what each layer caches.
        for layer in model(torch.zeros(1, 1, dtype=torch.int64), use_cache=True).cache.layers:
            if not isinstance(layer, DynamicLayer):
                raise ValueError(f"a {type(layer).__name__} is not a cache of keys and values")
            buffers = torch.nn.Module()
            for name, sample in ("keys", layer.keys), ("values", layer.values):
                _, heads, _, features = sample.shape
                buffers.register_buffer(name, torch.zeros(1, heads, capacity, features))
            self.cache.append(buffers)

    def forward(self, tokens: Tensor, start: Tensor) -> Tensor:
        filled = start.item()
        torch._check(filled >= 0)
        torch._check(filled + tokens.shape[0] <= self.capacity)
        cache = transformers.Cache([FilledPart(c.keys, c.values, filled) for c in self.cache])
        return self.model(tokens[None], cache=cache, use_cache=True, logits_to_keep=1).logits[0, -1]


def load(name: str) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@torch.no_grad()  # type: ignore[untyped-decorator]
def export(
    model: transformers.PreTrainedModel, capacity: int | None = None
) -> dict[str, torch.export.ExportedProgram]:
    positions = getattr(model.config, "max_position_embeddings", None) or sys.maxsize
    if capacity is None:
        capacity = min(DEFAULT_CAPACITY, positions)
    if not SMALLEST_CAPACITY <= capacity <= positions:
        raise ValueError(
            f"the capacity must be from {SMALLEST_CAPACITY} to the model's {positions} positions, "
            f"not {capacity}"
        )
    step = Step(model.eval(), capacity)
    start = torch.tensor(0)
    two_tokens = torch.zeros(2, dtype=torch.int64)
    any_length = [{0: torch.export.Dim("length", max=capacity)}, None]
    return {
        "prefill": torch.export.export(step, (two_tokens, start), dynamic_shapes=any_length),
        "decode": torch.export.export(step, (two_tokens[:1].clone(), start)),
    }
