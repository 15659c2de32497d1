"""Whole torchvision and pretrained models, from `.pt2` files with a dynamic batch."""

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.export import Dim

import tensmith
from torch_models import assert_relative_error, export, randn

pytestmark = pytest.mark.slow

VISION = {
    "alexnet": {},
    "deeplabv3_resnet50": {"weights_backbone": None},
    "densenet121": {},
    "inception_v3": {"init_weights": False, "aux_logits": False},
    "mobilenet_v3_large": {},
    "squeezenet1_1": {},
    "swin_t": {},
    "vgg16_bn": {},
}


def tokens(batch, length):
    return torch.randint(30000, (batch, length), generator=torch.Generator().manual_seed(batch))


PRETRAINED = {
    "google-t5/t5-small": (
        "T5ForConditionalGeneration",
        lambda n: {"input_ids": tokens(n, 16), "decoder_input_ids": tokens(n, 7)},
    ),
    "openai/whisper-tiny": (
        "WhisperForConditionalGeneration",
        lambda n: {"input_features": randn(n, 80, 3000), "decoder_input_ids": tokens(n, 7)},
    ),
    "facebook/detr-resnet-50": (
        "DetrForObjectDetection",
        lambda n: {"pixel_values": randn(n, 3, 256, 320)},
    ),
    "facebook/wav2vec2-base-960h": ("Wav2Vec2ForCTC", lambda n: {"input_values": randn(n, 16000)}),
    "google/vit-base-patch16-224": (
        "ViTForImageClassification",
        lambda n: {"pixel_values": randn(n, 3, 224, 224)},
    ),
}


class TensorsOnly(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        settings = {"use_cache": False} if "decoder_input_ids" in self.names else {}
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)), **settings)
        values = outputs.values() if isinstance(outputs, dict) else [outputs]
        return [y for y in values if torch.is_tensor(y)]


def check_batches(model, make_inputs, path):
    example = make_inputs(2)
    module = TensorsOnly(model, list(example))
    sizes = [({0: Dim.DYNAMIC},) * len(example)]
    torch.export.save(export(module, *example.values(), dynamic=sizes), path)
    compiled = tensmith.compile(path)
    path.unlink()
    for batch in 1, 3:
        inputs = make_inputs(batch).values()
        with torch.no_grad():
            wanted = module(*inputs)
        for got, want in zip(compiled(*inputs), wanted, strict=True):
            assert_relative_error(got, want, 1e-3)
    # Outputs that hardly depend on the input would prove nothing.
    assert (wanted[0][0] - wanted[0][1]).abs().max() > 0.01 * wanted[0].abs().max()


@pytest.mark.parametrize("name", VISION)
def test_torchvision_model(name, tmp_path):
    def images(batch):
        side = 299 if name == "inception_v3" else 224
        return {"x": randn(batch, 3, side, side) * torch.arange(1, batch + 1).view(-1, 1, 1, 1)}

    torch.manual_seed(0)
    model = torchvision.models.get_model(name, **VISION[name])
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(**images(4))  # real statistics keep the activations' scale
    check_batches(model, images, tmp_path / "model.pt2")


@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_model(name, tmp_path):
    kind, make_inputs = PRETRAINED[name]
    model = getattr(transformers, kind).from_pretrained(name)
    check_batches(model, make_inputs, tmp_path / "model.pt2")
