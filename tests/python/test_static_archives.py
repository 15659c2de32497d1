"""Static archives, and several models that are linked into one program."""

import re
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import tensmith
from onnx_models import build, normal
from processors import ARM_COMPILER, arm_emulator
from torch_models import export

# Prints the result of each model of `MODELS`, for the rows 0, 1, 2... of 64 numbers.
PROGRAM = r"""
#include <stdio.h>
int main(void) {
  const TensmithModel* models[] = {MODELS};
  static float x[200][64];
  const int64_t sizes[] = {200, 64};
  for (int i = 0; i < 200 * 64; ++i) x[i / 64][i % 64] = (float)(i % 7) - 3;
  for (size_t m = 0; m < sizeof models / sizeof *models; ++m) {
    TensmithTensor input = {x, TENSMITH_F32, 2, sizes}, output = {0};
    TensmithInstance* instance;
    if (tensmith_instance_create(models[m], &instance, NULL) ||
        tensmith_call(instance, 0, &input, 1, &output, 1, NULL, NULL)) return 1;
    fwrite(output.data, sizeof(float), 200 * 64, stdout);
    tensmith_instance_destroy(instance);
  }
}
"""
X = (np.arange(200 * 64, dtype=np.float32) % 7 - 3).reshape(200, 64)


def link_and_run(folder, files, functions, compiler=("cc",), runner=()):
    headers = "".join(f'#include "{name.split(".")[0]}.h"\n' for name in files)
    models = ", ".join(f"{function}()" for function in functions)
    (folder / "main.c").write_text(headers + PROGRAM.replace("MODELS", models))
    paths = [f"./{name}" for name in files]
    command = [
        *compiler,
        "-Wall",
        "-Werror",
        "-Wl,--fatal-warnings",
        "main.c",
        *paths,
        "-o",
        "main",
    ]
    subprocess.run([*command, *([] if runner else ["-lm"])], cwd=folder, check=True)
    output = subprocess.check_output([*runner, "./main"], cwd=folder, timeout=60)
    return np.frombuffer(output, np.float32).reshape(-1, 200, 64)


def layer(weight):
    return build("float[rows, 64] x", "y = MatMul (x, w)", w=weight)


class Solver(nn.Module):
    """Its library holds Eigen's templates, which two models must not share."""

    def __init__(self):
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(64) * 9 + torch.randn(64, 64) / 4)

    def forward(self, x):
        return torch.linalg.solve(self.matrix + x[:64] / 100, x, left=False)


@pytest.mark.parametrize("compiler", [("cc",), ("clang-22", "-fuse-ld=lld-22", "-static")])
def test_one_archive_takes_the_place_of_a_library(compiler, tmp_path):
    weight = normal(64, 64)
    model = tensmith.compile(layer(normal(64, 64))).with_parameters({"w": weight})
    model.save(tmp_path / "model.a")
    (got,) = link_and_run(tmp_path, ["model.a"], ["tensmith_model"], compiler)
    np.testing.assert_allclose(got, X @ weight, atol=1e-4)


@pytest.mark.parametrize("suffixes", [("a", "a"), ("so", "so"), ("so", "a")])
def test_models_with_the_same_code_link_together(suffixes, tmp_path):
    weights = {"first": normal(64, 64), "second": normal(64, 64) + 1}
    files = [f"{name}.{suffix}" for name, suffix in zip(weights, suffixes, strict=True)]
    for (name, weight), file in zip(weights.items(), files, strict=True):
        tensmith.compile(layer(weight), name=name).save(tmp_path / file)
    got = link_and_run(tmp_path, files, [f"tensmith_{name}_model" for name in weights])
    np.testing.assert_allclose(got, [X @ weight for weight in weights.values()], atol=1e-4)


def test_models_with_routines_link_together(tmp_path):
    solvers, x = {"one": Solver(), "two": Solver()}, torch.from_numpy(X)
    for name, solver in solvers.items():
        tensmith.compile(export(solver, x), name=name).save(tmp_path / f"{name}.a")
    got = link_and_run(tmp_path, ["one.a", "two.a"], ["tensmith_one_model", "tensmith_two_model"])
    np.testing.assert_allclose(got, [each(x).detach() for each in solvers.values()], atol=1e-5)
    symbols = subprocess.check_output(["nm", "-g", "--defined-only", tmp_path / "one.a"], text=True)
    assert re.findall(r"(?m)^\w+ \w (.*)$", symbols) == ["tensmith_one_model"]


def test_an_archive_for_aarch64(tmp_path):
    runner, weight = arm_emulator(), normal(64, 64)
    tensmith.compile(layer(weight), target="aarch64").save(tmp_path / "model.a")
    (got,) = link_and_run(tmp_path, ["model.a"], ["tensmith_model"], ARM_COMPILER, runner)
    np.testing.assert_allclose(got, X @ weight, atol=1e-4)


def test_the_command_line(cli_path, tmp_path):
    source = tmp_path / "layer.onnx"
    source.write_bytes(layer(normal(64, 64)).SerializeToString())

    def run(*arguments):
        return subprocess.run([cli_path, *arguments], cwd=tmp_path, capture_output=True, text=True)

    for output in "one.a", "two.a":
        done = run("compile", source, "-o", output, "--name", "encoder", "--json")
        assert '"function": "tensmith_encoder_model"' in done.stdout, done.stderr
    assert (tmp_path / "one.a").read_bytes() == (tmp_path / "two.a").read_bytes()
    assert "only be linked into a program" in run("bench", "one.a").stderr
    done = run("compile", source, "-o", "bad.a", "--name", "a-b")
    assert done.returncode == 1
    assert "the name 'a-b' may have only letters" in done.stderr
    assert not list(tmp_path.glob("bad*"))


def test_a_loaded_library_cannot_become_an_archive(tmp_path):
    tensmith.compile(layer(normal(64, 64))).save(tmp_path / "model.so")
    with pytest.raises(tensmith.Error, match="cannot be made from a finished library"):
        tensmith.load(tmp_path / "model.so").save(tmp_path / "other.a")
    assert not list(tmp_path.glob("other*"))
