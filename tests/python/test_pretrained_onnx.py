"""Pretrained models, from their published ONNX files, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

import tensmith
from onnx_models import reference_session

REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
VOCABULARY_SIZE = 30522
SIZES = [(1, 1), (8, 1), (1, 2), (2, 7), (3, 16), (4, 17), (5, 33), (6, 64), (7, 47)]
SIZES += [(1, 129), (2, 255), (1, 256), (8, 256)]


def download(name):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx", revision=REVISION)


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    path = download("model")
    library = tmp_path_factory.mktemp("minilm") / "minilm.so"
    tensmith.compile(path).save(library)
    return tensmith.load(library), reference_session(path)


def padded_batch(batch, length):
    random = np.random.default_rng([batch, length])
    lengths = random.integers(1, length + 1, (batch, 1))
    lengths[0] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {
        "input_ids": random.integers(0, VOCABULARY_SIZE, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


@pytest.mark.parametrize(("batch", "length"), SIZES)
def test_one_library_serves_every_batch_and_length(minilm, batch, length):
    model, session = minilm
    inputs = padded_batch(batch, length)
    (got,) = model(**inputs)
    (want,) = session.run(None, inputs)
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 1e-4 * np.abs(want).max()


def smaller_form(form, folder):
    """The published int8 file, or what ONNX Runtime's tools make of the float32 one."""
    if form == "int8":
        return download("model_quantized")
    model = onnx.load(download("model"))
    if "4" in form:
        tool = (
            MatMulBnb4Quantizer(model, MatMulBnb4Quantizer.NF4, block_size=64)
            if form == "bnb4"
            else MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
        )
        tool.process()
        model = tool.model.model
    if "16" in form:
        model = convert_float_to_float16(model, keep_io_types=True)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(
    "form",
    ["int8", "q4f16", *(pytest.param(f, marks=pytest.mark.slow) for f in ("fp16", "q4", "bnb4"))],
)
def test_smaller_forms(form, tmp_path):
    path = smaller_form(form, tmp_path)
    model, session = tensmith.compile(path), reference_session(path)
    for batch, length in [(1, 1), (3, 17), (2, 130)]:
        inputs = padded_batch(batch, length)
        (got,), (want,) = model(**inputs), session.run(None, inputs)
        if form == "int8":
            # Each layer rounds its input to 8 bits, which amplifies any difference: single tokens
            # vary as much between ONNX Runtime's optimization levels. So sentences are compared.
            mask = inputs["attention_mask"][..., None]
            got, want = (got * mask).sum(1), (want * mask).sum(1)
        lengths = np.linalg.norm(got, axis=-1) * np.linalg.norm(want, axis=-1)
        assert ((got * want).sum(-1) / lengths).min() > 0.99


@pytest.mark.slow
def test_a_voice_whose_length_depends_on_data():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hf_hub_download("rhasspy/piper-voices", voice)
    model, session = tensmith.compile(path), reference_session(path)
    for batch, length in [(1, 3), (1, 41), (2, 17)]:
        inputs = {
            "input": np.random.default_rng(length).integers(14, 70, (batch, length)),
            "input_lengths": length - 4 * np.arange(batch),
            "scales": np.float32([0, 1, 0]),  # no noise, and the natural pace
        }
        (got,), (want,) = model(**inputs), session.run(None, inputs)
        assert got.shape == want.shape
        assert np.abs(got - want).max() <= 1e-3 * np.abs(want).max()
