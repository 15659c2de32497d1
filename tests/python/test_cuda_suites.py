"""PyTorch's operator database and ONNX's test data, as CUDA code on the stand-in driver."""

import pytest

from test_onnx_conformance import cases, check_test_data
from test_operator_database import FORMS, check_entries, database

# Every so-manyth case is in the quick tests.
OPERATOR_STRIDE = 31
ONNX_STRIDE = 71


def check_operators(gpu, pairs, folder, target):
    with gpu.faultless() as work:
        check_entries(pairs, folder / "m.pt2", after_each=gpu.recover, target=target)
    assert work.kernels_run > len(pairs) / 2


def test_a_slice_of_the_database(gpu, tmp_path):
    pairs = [(op, FORMS[i % len(FORMS)]) for i, op in enumerate(database()[::OPERATOR_STRIDE])]
    check_operators(gpu, pairs, tmp_path, "cuda:sm_80")


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_whole_database(gpu, form, tmp_path):
    target = gpu.TARGETS[FORMS.index(form) % 2]
    check_operators(gpu, [(op, form) for op in database()], tmp_path, target)


@pytest.mark.parametrize("path", list(cases(ONNX_STRIDE)))
def test_onnx_test_data(gpu, path):
    with gpu.faultless():
        check_test_data(path, target="cuda:sm_90")
