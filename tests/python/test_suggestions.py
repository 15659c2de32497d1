"""The command line's suggestions for mistyped names."""

import numpy as np
import onnx
import pytest

from onnx_models import build, normal


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("suggestions")
    inputs = "float[batch_size, 3] pixel_values, float[batch_size, 3] past"
    body = "present = Add(pixel_values, past) y = Mul(present, weight)"
    onnx.save(build(inputs, body, outputs=["y", "present"], weight=normal(3)), path / "m.onnx")
    cli("compile", "m.onnx", "-o", "m.so", cwd=path)
    np.savez(path / "inputs.npz", pixel_value=normal(1, 3), past=normal(1, 3))
    return path


COMPILE = "compile m.onnx -o out.so"


@pytest.mark.parametrize(
    ("line", "status", "meant"),
    [
        ("compiel m.onnx", 2, "compile"),
        ("--verison", 2, "--version"),
        ("compile m.onnx --ouput out.so", 2, "--output"),
        ("compile --taget aarch64 m.onnx -o out.so", 2, "--target"),
        (f"{COMPILE} --keep_float=y", 2, "--keep-float"),
        (f"{COMPILE} --quant int8", 2, "--quantize"),
        (f"{COMPILE} --target x86_64-v3", 2, "x86-64-v3"),
        (f"{COMPILE} --target x86-64-v4+vni", 2, "+vnni"),
        (f"{COMPILE} --train AdamW", 2, "adamw"),
        (f"{COMPILE} --train sgd --hyper momentun=0.9", 1, "momentum"),
        (f"{COMPILE} --precision f16", 1, "fp16"),
        (f"{COMPILE} --quantize int4", 1, "int4-weights"),
        (f"{COMPILE} --dim batch=1", 1, "batch_size"),
        (f"{COMPILE} --dim psat.0=1", 1, "past.0"),
        (f"{COMPILE} --entry next=m.onnx --dim batchsize=1", 1, "batch_size"),
        (f"{COMPILE} --shape pixel_value=1x3", 1, "pixel_values"),
        (f"{COMPILE} --vjp wieght", 1, "weight"),
        (f"{COMPILE} --state pats=present", 1, "past"),
        (f"{COMPILE} --dim batch_size=1 --state past=presnt", 1, "present"),
        ("opt m.onnx --passes simplfy", 2, "simplify"),
        ("run m.so -o out --input pixelvalues=x.npy", 1, "pixel_values"),
        ("run m.so -o out --input pixel_values=inputs.npz", 1, "pixel_value"),
        ("run m.so -o out --entry mian", 1, "main"),
        ("bench m.so --dim Batch_Size=1", 1, "batch_size"),
        ("bench m.so --shape pixels_values=1x3", 1, "pixel_values"),
        ("completion zhs", 2, "zsh"),
    ],
)
def test_a_close_name_is_suggested(cli, folder, line, status, meant):
    assert f"(did you mean '{meant}'?)" in cli(*line.split(), status=status, cwd=folder).stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("explode", 2, "unknown subcommand 'explode'; the subcommands are compile, run"),
        ("bench m.so -x", 2, "unknown flag '-x'\n"),
        ("run m.so --seconds 1", 2, "unknown flag '--seconds'; it belongs to bench, profile"),
        ("bench m.so --dim n=1", 1, "no size is named 'n'; the model takes"),
        ("run m.so -o out --input labels=x.npy", 1, "no input is named 'labels'; the model"),
    ],
)
def test_a_far_name_is_not(cli, folder, line, status, message):
    assert message in cli(*line.split(), status=status, cwd=folder).stderr
