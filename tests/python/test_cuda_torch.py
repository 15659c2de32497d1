"""Runs cuda_torch_checks.py, in a process whose PyTorch finds two stand-in GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_cuda_tensors(gpu, marks):
    preloaded = [os.environ.get("LD_PRELOAD"), str(gpu.DRIVER.with_name("libstand_in_cudart.so"))]
    environment = {
        **os.environ,
        "LD_PRELOAD": ":".join(filter(None, preloaded)),
        "STAND_IN_DEVICES": "2",
    }
    checks = Path(__file__).with_name("cuda_torch_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", marks, checks]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
