"""Initializers that are listed as inputs: defaults that a call may replace."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tensmith
from onnx_models import build, normal

DEFAULTS = {
    "layout": np.int64([1, -1]),
    "weight": normal(3, 4),
    "bias": normal(4),
    "scale": np.float32(2),
}


def layer():
    return build(
        "float[n,3] x, int64[2] layout, float[3,m] weight, float[m] bias, float scale",
        "p = MatMul(x, weight) b = Reshape(bias, layout) s = Add(p, b) y = Mul(s, scale)",
        **DEFAULTS,
    )


def expected(x, **fed):
    layout, weight, bias, scale = (DEFAULTS | fed).values()
    return (x @ weight + bias.reshape(layout)) * scale


def check_call(model, x, **fed):
    np.testing.assert_allclose(model(x, **fed)[0], expected(x, **fed), rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("optional") / "layer.so"
    tensmith.compile(layer()).save(path)
    return path


def test_fed_values_replace_their_defaults_for_one_call(library):
    model = tensmith.load(library)
    assert [info.name for info in model.inputs] == ["x"]
    assert [info.name for info in model.optional_inputs] == ["weight", "bias", "scale", "layout"]
    calls = [
        {},
        {"weight": normal(4, 3).T},
        {"scale": 0.5},
        {"bias": normal(7), "weight": normal(3, 7)},
        {"layout": np.int64([-1, 4]), "scale": 3},
    ]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda fed: check_call(model, normal(1, 3), **fed), calls * 20))
    # The layout stays a constant, and so still broadcasts, while only a weight is fed.
    check_call(model, normal(5, 3), weight=normal(4, 3).T)


def test_a_fed_shape():
    model = build("float[6] x, int64[2] shape", "y = Reshape(x, shape)", shape=[2, 3])
    compiled, x = tensmith.compile(model), normal(6)
    assert compiled.outputs[0].shape == (2, 3)
    np.testing.assert_array_equal(compiled(x, shape=np.int64([-1, 1]))[0], x.reshape(6, 1))
    np.testing.assert_array_equal(compiled(x)[0], x.reshape(2, 3))


def test_bad_values(library):
    model, x = tensmith.load(library), normal(2, 3)
    with pytest.raises(tensmith.Error, match="input 'bias' has the wrong dtype"):
        model(x, bias=np.zeros(4))
    with pytest.raises(tensmith.Error, match="bias"):
        model(x, weight=normal(3, 7))
    with pytest.raises(tensmith.Error, match="missing input 'x'"):
        model(scale=1)


def test_a_replaced_parameter_is_the_new_default(library):
    model, x = tensmith.load(library), normal(2, 3)
    assert {info.name for info in model.parameters} == {"weight", "bias"}
    weight = normal(4, 3).T
    (y,) = model.with_parameters({"weight": weight})(x, scale=3)
    np.testing.assert_allclose(y, expected(x, weight=weight, scale=3), rtol=1e-5, atol=1e-5)


def test_the_main_entry_point_is_that_of_constants(library):
    old = layer()
    old.ir_version = 3
    constants = [tensmith.compile(old), tensmith.compile(layer(), constant_defaults=True)]
    for model in constants:
        assert model.optional_inputs == ()
        assert model.report["entries"] == tensmith.load(library).report["entries"][:1]
    with pytest.raises(tensmith.Error, match="no input is named 'bias'"):
        constants[0](normal(2, 3), bias=normal(4))
    with pytest.raises(tensmith.Error, match="'bias' was compiled as a constant"):
        constants[1](normal(2, 3), bias=normal(4))


def test_other_weights_are_held_once():
    weight = normal(256, 256)
    body = "p = MatMul(x, weight) y = Mul(p, scale)"
    model = build("float[8,256] x, float scale", body, weight=weight, scale=np.float32(2))
    compiled, x = tensmith.compile(model), normal(8, 256)
    assert compiled.report["weight_bytes"] < 1.2 * weight.nbytes
    np.testing.assert_allclose(compiled(x, scale=3)[0], 3 * x @ weight, rtol=1e-4, atol=1e-4)


def test_an_input_that_must_be_a_constant():
    body = "s = Add(x, bias) y = Reshape(s, shape)"
    model = build("float[6] x, int64[k] shape, float[6] bias", body, shape=[2, 3], bias=normal(6))
    compiled, x = tensmith.compile(model), normal(6)
    np.testing.assert_array_equal(compiled(x, bias=x)[0], 2 * x.reshape(2, 3))
    with pytest.raises(tensmith.Error, match=r"(?s)'shape' was compiled as a constant.*node 'y'"):
        compiled(x, shape=np.int64([6]))


def test_the_command_line(cli, library, tmp_path):
    x, bias = normal(2, 3), normal(2, 2).ravel()
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "bias.npy", bias)
    files = [f"{name}={tmp_path}/{name}.npy" for name in ["bias", "x"]]
    cli("run", library, "-o", tmp_path, "-i", *files)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected(x, bias=bias), atol=1e-5)
    assert (
        json.loads(cli("bench", library, "--runs", 1, "--json", "-i", *files).stdout)["runs"] == 1
    )
    assert "optional inputs\n  weight" in cli("inspect", library).stdout

    onnx.save(layer(), tmp_path / "layer.onnx")
    cli("compile", tmp_path / "layer.onnx", "-o", tmp_path / "fixed.so", "--constant-defaults")
    refused = cli("run", tmp_path / "fixed.so", "-o", tmp_path, "-i", *files, status=1)
    assert "'bias' was compiled as a constant" in refused.stderr


PROGRAM = r"""
#include <stdio.h>
#include "layer.h"

int main(void) {
  enum { ALL = LAYER_INPUT_COUNT + LAYER_OPTIONAL_INPUT_COUNT };
  float x[] = {1, 2, 3}, scale = 10;
  int64_t sizes[] = {1, 3}, counts[] = {LAYER_INPUT_COUNT, ALL, ALL + 1};
  TensmithTensor inputs[ALL + 1] = {{0}};
  TensmithInstance* instance;
  TensmithError error;
  if (tensmith_instance_create(tensmith_model(), &instance, &error)) return 1;
  inputs[LAYER_INPUT_X] = (TensmithTensor){x, TENSMITH_F32, 2, sizes};
  inputs[LAYER_OPTIONAL_INPUT_SCALE] = (TensmithTensor){&scale, TENSMITH_F32};
  for (int i = 0; i < 3; ++i) {
    TensmithTensor y = {0};
    if (tensmith_call(instance, 0, inputs, counts[i], &y, 1, NULL, &error)) puts(error.message);
    else printf("%f\n", *(float*)y.data);
  }
  puts(tensmith_optional_input(tensmith_model(), 0)->name);
  tensmith_instance_destroy(instance);
  return tensmith_optional_input(tensmith_model(), LAYER_OPTIONAL_INPUT_COUNT) != NULL;
}
"""


def test_c(run_c, library, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    default, fed, message, name = run_c(tmp_path / "main.c", library).splitlines()
    first = expected(np.float32([[1, 2, 3]]))[0, 0]
    np.testing.assert_allclose([float(default), float(fed)], [first, 5 * first], rtol=1e-5)
    assert (message, name) == ("wrong number of inputs: expected 1 to 5, got 6", "weight")
