"""The gradients of whole architectures, with dynamic sizes, against PyTorch's autograd."""

import pytest
import timm
import torch
import transformers
from torch.export import Dim

from test_architectures import IMAGE_MODELS, SMALL, TEXT_MODELS, FirstOutput, padded_text
from torch_models import compile_program, randn

pytestmark = pytest.mark.slow


def check(module, example, dynamic, inputs):
    parameters = dict(module.named_parameters())
    model = compile_program(module, *example, dynamic=dynamic, vjp=list(parameters))
    output = module(*inputs)
    seed = randn(*output.shape)
    expected = torch.autograd.grad(
        output, list(parameters.values()), seed, allow_unused=True, materialize_grads=True
    )
    # Some gradients, such as that of the keys' bias, are nothing but rounding errors.
    floor = 1e-6 * max(want.abs().max() for want in expected)
    for name, got, want in zip(parameters, model(*inputs, seed)[1:], expected, strict=True):
        assert (got - want).abs().max() <= 1e-3 * want.abs().max() + floor, name


@pytest.mark.parametrize("name", ["convnextv2_atto", "densenet121", "swin_tiny_patch4_window7_224"])
def test_image_model(name):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=10, **IMAGE_MODELS[name])
    check(module, [randn(2, 3, 64, 64)], [{0: Dim.AUTO}], [randn(3, 3, 64, 64)])


@pytest.mark.parametrize("name", ["bert", "deberta-v2", "gemma2", "llama", "t5"])
def test_text_model(name):
    torch.manual_seed(0)
    settings = SMALL | TEXT_MODELS[name] | {"use_cache": False, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(name, **settings)
    module = FirstOutput(transformers.AutoModel.from_config(config))
    check(module, padded_text(2, 9), [{0: Dim.AUTO, 1: Dim.AUTO}] * 2, padded_text(3, 141))
