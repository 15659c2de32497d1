"""The ONNX project's own test data, read from the installed package."""

import functools
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import numpy_helper

import tensmith

DATA = Path(onnx.backend.test.__file__).parent / "data"
GROUPS = ("node", "simple", "pytorch-converted", "pytorch-operator")
# These expect the numbers of NumPy's generator, or decode a file.
UNMATCHABLE = re.compile("bernoulli|training_dropout(?!_zero)|image_decoder")
# Every so-manyth case is in the quick tests.
STRIDE = 5


def is_numeric(value):
    kind = value.type
    return kind.HasField("tensor_type") and kind.tensor_type.elem_type != onnx.TensorProto.STRING


def is_in_scope(path):
    graph = onnx.load(path).graph
    return (
        all(map(is_numeric, [*graph.input, *graph.output]))
        and all(node.domain in ("", "ai.onnx") for node in graph.node)
        and not UNMATCHABLE.search(path.parent.name)
    )


@functools.cache
def paths_in_scope():
    paths = [path for group in GROUPS for path in sorted((DATA / group).glob("*/model.onnx"))]
    assert paths, "this release of onnx ships no test data"
    return list(filter(is_in_scope, paths))


def cases(stride):
    for number, path in enumerate(paths_in_scope()):
        marks = [pytest.mark.slow] if number % stride else []
        yield pytest.param(path, id=f"{path.parts[-3]}-{path.parts[-2]}", marks=marks)


def arrays(folder, role):
    paths = sorted(folder.glob(f"{role}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def check_test_data(path, **options):
    model = tensmith.compile(path, **options)
    folders = sorted(path.parent.glob("test_data_set_*"))
    assert folders
    for folder in folders:
        results = model(*arrays(folder, "input"))
        for got, want in zip(results, arrays(folder, "output"), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
                continue
            rtol, atol = (1e-3, 1e-5) if want.dtype.itemsize > 2 else (2e-2, 2e-3)
            got, want = got.astype(float), want.astype(float)
            # Sums that cancel, as in a Fourier transform, err in proportion to their terms.
            atol = max(atol, min(1e-6 * np.abs(want[np.isfinite(want)]).max(initial=0), 1e-2))
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


@pytest.mark.parametrize("path", list(cases(STRIDE)))
def test_onnx_test_data(path):
    check_test_data(path)
