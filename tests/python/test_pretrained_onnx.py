"""A pretrained sentence encoder, from its published ONNX file, against ONNX Runtime."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import tensmith
from onnx_models import reference_session

REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
VOCABULARY_SIZE = 30522
SIZES = [(1, 1), (8, 1), (1, 2), (2, 7), (3, 16), (4, 17), (5, 33), (6, 64), (7, 47)]
SIZES += [(1, 129), (2, 255), (1, 256), (8, 256)]


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", revision=REVISION)
    library = tmp_path_factory.mktemp("minilm") / "minilm.so"
    tensmith.compile(path).save(library)
    return tensmith.load(library), reference_session(path)


@pytest.mark.parametrize(("batch", "length"), SIZES)
def test_one_library_serves_every_batch_and_length(minilm, batch, length):
    model, session = minilm
    random = np.random.default_rng([batch, length])
    lengths = random.integers(1, length + 1, (batch, 1))
    lengths[0] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    inputs = {
        "input_ids": random.integers(0, VOCABULARY_SIZE, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }
    (got,) = model(**inputs)
    (want,) = session.run(None, inputs)
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 1e-4 * np.abs(want).max()
