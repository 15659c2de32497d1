"""Common architectures with small sizes and random weights, exported with dynamic sizes."""

import pytest
import timm
import torch
import transformers
from torch import nn
from torch.export import Dim

from torch_models import assert_relative_error, compile_program, randn

pytestmark = pytest.mark.slow

TINY_VIT = {"img_size": 64, "depth": 2}
IMAGE_MODELS = {
    "convnext_atto": {},
    "convnextv2_atto": {},
    "deit_tiny_distilled_patch16_224": TINY_VIT,
    "densenet121": {"growth_rate": 8, "block_config": (2, 3, 2, 2)},
    "efficientnet_b0": {},
    "ghostnet_050": {},
    "mixer_s16_224": {"img_size": 64},
    "mobilenetv3_small_050": {},
    "mobilevit_xxs": {},
    "regnety_002": {},
    "resnest14d": {},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "window_size": 4, "depths": (2, 2, 1, 1)},
    "tf_efficientnet_lite0": {},
    "vit_tiny_patch16_224": TINY_VIT,
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_model(name):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=10, **IMAGE_MODELS[name])
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(randn(8, 3, 64, 64))  # real statistics keep the activations' scale
        model = compile_program(module, randn(2, 3, 64, 64), dynamic=[{0: Dim.AUTO}])
        for images in (randn(1, 3, 64, 64), randn(3, 3, 64, 64)):
            assert_relative_error(model(images)[0], module(images))


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask):
        decoder = {"decoder_input_ids": tokens} if self.model.config.is_encoder_decoder else {}
        return self.model(tokens, attention_mask=mask, **decoder)[0]


SMALL = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
TEXT_MODELS = {
    "albert": {"intermediate_size": 48},
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 4},
    "bert": {"intermediate_size": 48},
    "bloom": {},
    "deberta-v2": {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["c2p"]},
    "distilbert": {"hidden_dim": 48},
    "gemma2": GROUPED,
    "gpt_neox": {"intermediate_size": 48},
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 6},
    "modernbert": {"intermediate_size": 48},
    "mpnet": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "phi": {"intermediate_size": 48},
    "qwen3": GROUPED,
    "roberta": {"intermediate_size": 48},
    "t5": {"d_ff": 48, "num_decoder_layers": 1},
}


def padded_text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return torch.randint(3, SMALL["vocab_size"], (batch, length)), mask


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_text_model(name):
    torch.manual_seed(0)
    settings = SMALL | TEXT_MODELS[name] | {"use_cache": False, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(name, **settings)
    module = FirstOutput(transformers.AutoModel.from_config(config))
    sizes = [{0: Dim.AUTO, 1: Dim.AUTO}] * 2
    model = compile_program(module, *padded_text(2, 9), dynamic=sizes)
    for inputs in (padded_text(1, 7), padded_text(3, 21)):
        with torch.no_grad():
            assert_relative_error(model(*inputs)[0], module(*inputs))
