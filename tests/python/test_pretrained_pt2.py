"""Pretrained models, exported once with dynamic sizes, against eager PyTorch."""

import pytest
import timm
import torch
from torch.export import Dim
from transformers import AutoModelForCausalLM

import tensmith
from torch_models import assert_relative_error, export, randn


def compile_through_files(module, folder, *example, dynamic):
    torch.export.save(export(module, *example, dynamic=dynamic), folder / "model.pt2")
    tensmith.compile(folder / "model.pt2").save(folder / "model.so")
    (folder / "model.pt2").unlink()
    return tensmith.load(folder / "model.so")


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    module = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    folder = tmp_path_factory.mktemp("resnet18")
    example = randn(2, 3, 224, 224)
    return compile_through_files(module, folder, example, dynamic=[{0: Dim("batch")}]), module


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_resnet18_serves_every_batch(resnet18, batch):
    model, module = resnet18
    images = randn(batch, 3, 224, 224)
    with torch.no_grad():
        assert_relative_error(model(images)[0], module(images))


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits


def padded_text(batch, length):
    generator = torch.Generator().manual_seed(batch * length)
    lengths = torch.randint(1, length + 1, (batch, 1), generator=generator)
    lengths[0] = length
    tokens = torch.randint(50257, (batch, length), generator=generator)
    return tokens, (torch.arange(length) < lengths).long()


@pytest.fixture(scope="module")
def distilgpt2(tmp_path_factory):
    module = Logits(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))
    folder = tmp_path_factory.mktemp("distilgpt2")
    sizes = [{0: Dim("batch"), 1: Dim("length", max=1024)}] * 2
    return compile_through_files(module, folder, *padded_text(2, 9), dynamic=sizes), module


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 1), (2, 9), (4, 17), (1, 130)])
def test_distilgpt2_serves_every_batch_and_length(distilgpt2, batch, length):
    model, module = distilgpt2
    inputs = padded_text(batch, length)
    with torch.no_grad():
        assert_relative_error(model(*inputs)[0], module(*inputs))
