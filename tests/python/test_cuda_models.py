"""Small whole models as CUDA code on the stand-in driver, against the CPU target."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from models.gpu_check import __main__ as gpu_check
from models.gpu_check.networks import Classifier, resnet
from torch.export import Dim

import tensmith
from torch_models import assert_relative_error, export, randn

pytestmark = pytest.mark.usefixtures("seeded")

# The targets sum in different orders, and one bf16 rounding that falls the other way is 2**-8.
LIMITS = {torch.float32: 2e-5, torch.bfloat16: 3e-2}
EACH_FORMAT = pytest.mark.parametrize(
    ("dtype", "target"), [(torch.float32, "cuda:sm_80"), (torch.bfloat16, "cuda:sm_90")], ids=str
)


def run_on_both(gpu, program, target, calls, **options):
    on_cpu = tensmith.compile(program, **options)
    on_gpu = tensmith.compile(program, target=target, **options)
    for inputs in calls:
        with gpu.faultless() as work:
            results = on_gpu(*inputs)
        assert work.kernels_run > 5
        for got, want in zip(results, on_cpu(*inputs), strict=True):
            assert_relative_error(got.double(), want.double(), LIMITS[want.dtype])
    return on_gpu, on_cpu


@EACH_FORMAT
def test_a_resnet(gpu, dtype, target):
    images = [(randn(2, 3, 32, 32, seed=seed).to(dtype),) for seed in range(2)]
    run_on_both(gpu, export(resnet([1, 2], 8, 10).to(dtype), *images[0]), target, images)


@EACH_FORMAT
def test_a_bert_of_any_length(gpu, dtype, target):
    import transformers
    from models.benchmark.zoo import Field

    def text(length):
        mask = torch.ones(2, length, dtype=torch.int64)
        mask[1, length // 2 :] = 0
        return torch.randint(50, (2, length)), mask

    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=96,
        initializer_range=0.1,
    )
    bert = Field(transformers.BertModel(config), "last_hidden_state").to(dtype)
    sizes = ({1: Dim("length", max=512)},) * 2
    program = export(bert, *text(9), dynamic=(sizes,))
    run_on_both(gpu, program, target, [text(length) for length in (2, 67, 16)])


@EACH_FORMAT
def test_training_steps_with_dropout(gpu, dtype, target):
    def batch(seed):
        return randn(6, 3, 8, 8, seed=seed).to(dtype), torch.randint(4, (6,)), 0.05

    program = torch.export.export(Classifier().to(dtype), batch(0)[:2])
    options = {"train": "sgd", "hyper": {"momentum": 0.9}}
    on_gpu, on_cpu = run_on_both(gpu, program, target, map(batch, range(3)), **options)
    got, want = on_gpu.read_state(), on_cpu.read_state()
    assert got.keys() == want.keys() and "tensmith.random" in want
    for name, values in want.items():
        limit = 0 if values.dtype.kind in "iu" else 2 * LIMITS[dtype] * np.abs(values).max()
        np.testing.assert_allclose(
            got[name].astype(float), values.astype(float), 0, float(limit), err_msg=name
        )


def run_gpu_check(folder, *options):
    """Gives the exit status and the results. The script cannot import tensmith."""
    command = [sys.executable, "-I", folder / "check.py", "--host", "--json", folder / "r.json"]
    done = subprocess.run([*command, *options], capture_output=True, text=True, timeout=3600)
    assert "checks passed" in done.stdout, done.stdout + done.stderr
    return done.returncode, json.loads((folder / "r.json").read_text())["cases"]


def test_the_gpu_check_tells_right_from_wrong(gpu, tmp_path):
    folder = tmp_path / "gpu-check"
    gpu_check.build(folder, "gather_f32|linear_bf16|random", True, ["sm_80"])
    record = torch.load(folder / "random_numbers_f32.pt")
    record[-1][1][1][0, 0] += 0.01
    torch.save(record, folder / "random_numbers_f32.pt")
    status, cases = run_gpu_check(folder)
    assert status == 1
    assert "tensor 1 errs by" in cases.pop("random_numbers_f32")["error"]
    assert {"gather_f32", "linear_bf16"} <= cases.keys()
    assert all(row.get("share_of_limit", 2) <= 1 for row in cases.values()), cases


@pytest.mark.slow
@pytest.mark.parametrize("architecture", gpu_check.ARCHITECTURES)
def test_the_whole_gpu_check(gpu, architecture, tmp_path):
    gpu_check.build(tmp_path / "gpu-check", "", True, [architecture])
    status, cases = run_gpu_check(tmp_path / "gpu-check", "--architecture", architecture)
    assert status == 0, cases
