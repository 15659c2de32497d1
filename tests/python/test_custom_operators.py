"""Operators that a user defines: by a decomposition, or by a C function."""

import os
import subprocess

import numpy as np
import pytest
import torch
from torch.export import Dim

import tensmith
from torch_models import assert_close, assert_matches, export, randn

SOURCE = """
#include "tensmith_model.h"

TensmithOperatorFunction scale;

int32_t scale(const TensmithTensor* in, int64_t in_count, const TensmithTensor* out,
              int64_t count) {
  const double factor = *(const double*)in[1].data;
  const int64_t* shifts = in[2].data;
  if (in_count != 3 || count != 2 || in[0].dtype != TENSMITH_F32 || in[2].sizes[0] != 2) return 1;
  const float* x = in[0].data;
  float *scaled = out[0].data, *firsts = out[1].data;
  for (int64_t i = 0; i < in[0].sizes[0] * in[0].sizes[1]; ++i) {
    if (x[i] != x[i]) return 1;
    scaled[i] = x[i] * factor + shifts[1];
  }
  for (int64_t row = 0; row < out[1].sizes[0]; ++row) firsts[row] = x[row * in[0].sizes[1]];
  return 0;
}
"""


def formula(x, factor, shifts):
    return x * factor + shifts[1], x[:, 0].clone()


SCHEMA = "(Tensor x, float factor, int[] shifts) -> (Tensor, Tensor)"
scale = torch.library.custom_op("tested::scale", formula, mutates_args=(), schema=SCHEMA)
scale.register_fake(formula)


def network(x):
    scaled, firsts = scale(x.t().sin(), 2.5, [0, 3])
    return scaled + firsts[:, None]


@pytest.fixture(scope="module")
def program():
    return export(network, randn(3, 4), dynamic=[{1: Dim("rows")}])


@pytest.fixture(scope="module")
def library(tmp_path_factory, repository):
    folder = tmp_path_factory.mktemp("operators")
    (folder / "scale.c").write_text(SOURCE)
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", f"-I{repository / 'runtime'}"]
    subprocess.run([*command, "scale.c", "-o", "libscale.so"], cwd=folder, check=True)
    return folder / "libscale.so"


def test_a_decomposition_also_gives_the_gradient(program):
    model = tensmith.compile(program, operators={"tested::scale": formula}, vjp=["inputs_0"])
    x = randn(3, 6).requires_grad_()
    _, gradient = model(x.detach(), torch.ones(6, 3))
    assert_close(gradient, x.detach().cos() * torch.tensor([[5.5], [2.5], [2.5]]), "gradient")


def test_a_c_function_is_called_with_each_size(program, library):
    model = tensmith.compile(program, operators={"tested::scale": f"{library}:scale"})
    for rows in 4, 9, 0:
        assert_matches(model, network, randn(3, rows))
    with pytest.raises(tensmith.Error, match=r"the function 'scale' of .* reported a failure"):
        model(torch.full((3, 2), torch.nan))


def test_the_command_line_finds_the_library_on_the_search_path(cli, program, library, tmp_path):
    torch.export.save(program, tmp_path / "m.pt2")
    flag = "tested::scale=libscale.so:scale"
    cli("compile", tmp_path / "m.pt2", "-o", tmp_path / "m.so", "--operator", flag)
    x = randn(3, 5)
    np.save(tmp_path / "x.npy", x.numpy())
    run = "run", tmp_path / "m.so", "-i", f"inputs_0={tmp_path / 'x.npy'}", "-o", tmp_path / "out"
    assert "cannot open 'libscale.so'" in cli(*run, status=1).stderr
    cli(*run, env=os.environ | {"LD_LIBRARY_PATH": str(library.parent)})
    assert_close(torch.from_numpy(np.load(tmp_path / "out" / "output_0.npy")), network(x), "output")


def test_mistakes_are_named(program, library):
    def run(operators, **options):
        tensmith.compile(program, operators=operators, **options)(randn(3, 4))

    for operators, message in [
        ({}, r"unsupported operator:\s+tested.scale.default"),
        ({"tested::other": "a.so:f"}, "does not call the PyTorch operator tested.other.default"),
        ({"tested::other": formula}, "PyTorch has no operator tested::other"),
        ({"aten::relu_": "a.so:f"}, "writes to an argument"),
        ({"tested::scale": "a.so"}, "expected OPERATOR=LIBRARY:FUNCTION"),
        ({"tested::scale": f"{library}:shrink"}, "lacks the function 'shrink'"),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            run(operators)
    with pytest.raises(tensmith.Error, match="has no derivative"):
        run({"tested::scale": f"{library}:scale"}, vjp=["inputs_0"])
