"""Models with over 4 GB of weights, whose offsets and element counts do not fit 32 bits."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import tensmith
from onnx_models import build, normal

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def save_with_holes(model, folder, tensors):
    """Gives each tensor, a dtype and a shape, as zeros in one file that the caller can fill."""
    arrays, offset = {}, 0
    for name, (dtype, shape) in tensors.items():
        mode = "r+" if arrays else "w+"
        arrays[name] = np.memmap(folder / "weights.bin", dtype, mode, offset, shape)
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        tensor = model.graph.initializer.add(name=name, data_type=code, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights.bin")
        tensor.external_data.add(key="offset", value=str(offset))
        offset += arrays[name].nbytes
    onnx.save(model, folder / "model.onnx")
    return arrays


def test_gather_from_a_table_of_over_four_billion_elements(cli, folder):
    rows, width = 2**22 + 9, 1024
    model = build("int64[n] ids", "y = Gather(table, ids) z = Gather(after, ids)")
    arrays = save_with_holes(
        model, folder, {"table": ("u1", (rows, width)), "after": ("u1", (rows,))}
    )
    ids = np.int64([0, 2**21 - 1, 2**21 + 1, 2**22 + 1, -1])
    random = np.random.default_rng(0)
    for array in arrays.values():
        array[ids] = random.integers(1, 256, array[ids].shape)
    cli("compile", folder / "model.onnx", "-o", folder / "model.so")
    for got, array in zip(tensmith.load(folder / "model.so")(ids), arrays.values(), strict=True):
        np.testing.assert_array_equal(got, array[ids])


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_product_with_one_tensor_of_over_4_gb(folder, dtype):
    depth, width = 2**17 // np.dtype(dtype).itemsize + 8, 2**15 + 8
    model = build(f"{'float' if dtype == 'f4' else 'float16'}[n,{depth}] x", "y = MatMul(x, w)")
    (weight,) = save_with_holes(model, folder, {"w": (dtype, (depth, width))}).values()
    used = [0, depth // 2 + 1, depth - 1]
    weight[used] = normal(3, width)
    x = normal(2, depth).astype(dtype)
    (y,) = tensmith.compile(folder / "model.onnx")(x)
    expected = x[:, used].astype(float) @ weight[used]
    np.testing.assert_allclose(y, expected, rtol=10 * np.finfo(dtype).eps, atol=1e-5)


def test_many_layers(cli, folder):
    layers, width = 66, 4096
    body = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    model = build(f"float[n,{width}] x0", body)
    arrays = save_with_holes(
        model, folder, {f"w{i}": ("f4", (width, width)) for i in range(layers)}
    )
    expected = x = normal(2, width)
    # Few rows are written, since a file with many holes is slow to delete.
    used = np.array([0, 1, 2, width - 3, width - 2, width - 1])
    for i, weight in enumerate(arrays.values()):
        weight[np.random.default_rng(i).permutation(used), used] = -1
        expected = expected[:, used] @ weight[used]
    cli("compile", folder / "model.onnx", "-o", folder / "model.so")
    np.testing.assert_array_equal(tensmith.load(folder / "model.so")(x)[0], expected)
