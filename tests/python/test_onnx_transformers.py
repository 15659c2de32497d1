"""Whole transformers, as their exporters write them, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnxruntime.transformers import optimizer

import tensmith
from onnx_models import normal, reference_session

pytestmark = pytest.mark.filterwarnings("ignore")
slow = pytest.mark.slow


def compare(path, *calls):
    compiled = tensmith.compile(path)
    session = reference_session(path)
    names = [spec.name for spec in session.get_inputs()]
    for call in calls:
        expected = session.run(None, dict(zip(names, call, strict=True)))
        for got, want in zip(compiled(*call), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4 * abs(want).max())


def tokens(batch, length):
    return np.random.default_rng(length).integers(0, 100, (batch, length))


class Encoder(torch.nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, ids, mask, types):
        return self.bert(ids, attention_mask=mask, token_type_ids=types).to_tuple()


@pytest.mark.parametrize("pretrained", [False, pytest.param(True, marks=slow)])
def test_optimized_bert(pretrained, tmp_path):
    torch.manual_seed(0)
    if pretrained:
        bert = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
        config = transformers.BertConfig(
            vocab_size=100, num_hidden_layers=1, initializer_range=0.2, **sizes
        )
        bert = transformers.BertModel(config)
    bert.set_attn_implementation("eager")

    def call(batch, length):
        mask = np.arange(length) < length - np.arange(batch)[:, None]
        return [tokens(batch, length), mask.astype(np.int64), tokens(batch, length) % 2]

    path = str(tmp_path / "bert.onnx")
    names = ["input_ids", "attention_mask", "token_type_ids"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    example = tuple(map(torch.tensor, call(2, 8)))
    torch.onnx.export(
        Encoder(bert).eval(),
        example,
        path,
        input_names=names,
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )
    heads, width = bert.config.num_attention_heads, bert.config.hidden_size
    optimizer.optimize_model(path, "bert", heads, width, opt_level=0).save_model_to_file(path)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert {
        "Attention",
        "BiasGelu",
        "EmbedLayerNormalization",
        "SkipLayerNormalization",
    } <= operators
    compare(path, call(1, 1), call(3, 90))


class Decoder(torch.nn.Module):
    def __init__(self, gpt):
        super().__init__()
        self.gpt = gpt

    def forward(self, ids, mask, positions, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.gpt(ids, cache, attention_mask=mask, position_ids=positions)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


@pytest.mark.parametrize(
    ("pretrained", "dynamo"),
    [
        (False, False),
        (False, True),
        pytest.param(True, False, marks=slow),
        pytest.param(True, True, marks=slow),
    ],
)
def test_gpt2_with_a_cache(pretrained, dynamo, tmp_path):
    torch.manual_seed(0)
    if pretrained:
        gpt = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    else:
        config = transformers.GPT2Config(
            vocab_size=100, n_embd=32, n_layer=1, n_head=2, initializer_range=0.2
        )
        gpt = transformers.GPT2LMHeadModel(config)
    count, heads = 2 * gpt.config.n_layer, gpt.config.n_head

    def call(batch, length, past):
        mask = np.arange(past + length) >= np.arange(batch)[:, None]  # padded on the left
        positions = np.tile(past + np.arange(length), (batch, 1))
        caches = normal(count, batch, heads, past, gpt.config.n_embd // heads)
        return [tokens(batch, length), mask.astype(np.int64), positions, *caches]

    path = str(tmp_path / "gpt2.onnx")
    names = ["ids", "mask", "positions", *(f"past.{i}" for i in range(count))]
    axes = [{0: "batch", 1: name} for name in ("length", "total", "length")]
    past_axes = [{0: "batch", 2: "past"}] * count
    sizes = (
        {"dynamic_shapes": (*axes, past_axes)}
        if dynamo
        else {"dynamic_axes": dict(zip(names, axes + past_axes, strict=True))}
    )
    example = list(map(torch.tensor, call(2, 3, 5)))
    arguments = (*example[:3], example[3:])
    torch.onnx.export(
        Decoder(gpt).eval(), arguments, path, input_names=names, dynamo=dynamo, **sizes
    )
    compare(path, call(2, 80, 0), call(1, 1, 200), call(3, 2, 7))
