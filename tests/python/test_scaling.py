"""The limits on memory and time that docs/performance.md states. `pytest -rP` shows the figures."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

from onnx_models import build, normal

pytestmark = pytest.mark.slow

MB = 10**6
COMPILE = "import sys, tensmith; tensmith.compile(sys.argv[1]).save(sys.argv[2])"

LOAD = """
import ctypes, sys, time, tensmith
start = time.perf_counter()
model = tensmith.load(sys.argv[1])
library = ctypes.CDLL(sys.argv[1])
library.tensmith_model()
print(time.perf_counter() - start)
"""

RUN = """
import json, re, sys, numpy, tensmith
def resident(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = resident("VmRSS")
model = tensmith.load(sys.argv[1])
inputs = [numpy.ones(info.shape, info.dtype) for info in model.inputs]
for _ in range(3):
    output_bytes = sum(output.nbytes for output in model(*inputs))
growth, report = resident("VmHWM") - before, model.report
workspace = report["entries"][0]["workspace_bytes"]
print(json.dumps([growth, report["weight_bytes"], workspace, output_bytes]))
"""


def python(script, *arguments):
    return [sys.executable, "-c", script, *arguments]


def private_bytes(process):
    """Anonymous pages and in-memory files, mapped or not: what the kernel cannot evict."""
    folder = Path(f"/proc/{process.pid}")
    anonymous = re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())
    files = {}
    with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):  # it ended
        for link in (folder / "fd").iterdir():
            if os.readlink(link).startswith("/memfd:"):
                status = link.stat()
                files[status.st_ino] = 512 * status.st_blocks
    return (1024 * int(anonymous[1]) if anonymous else 0) + sum(files.values())


def peak_private_bytes(command):
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = max(peak, private_bytes(process))
            time.sleep(0.002)
    assert process.returncode == 0
    return peak


def load_seconds(library):
    return min(float(subprocess.check_output(python(LOAD, library))) for _ in range(5))


def running_bytes(library):
    """Gives the growth of the resident set, and the sizes of the weights, workspace and outputs."""
    return json.loads(subprocess.check_output(python(RUN, library)))


def residual_network(rows, width, hidden_widths):
    weights, nodes = {}, []
    for i, hidden in enumerate(hidden_widths):
        weights[f"scale{i}"] = normal(width) + i
        weights[f"up{i}"] = (normal(width, hidden) + i / 1000) / width
        weights[f"down{i}"] = (normal(hidden, width) - i / 1000) / hidden
        nodes.append(f"""
            n{i} = LayerNormalization(x{i}, scale{i})
            u{i} = MatMul(n{i}, up{i})
            t{i} = Tanh(u{i})
            d{i} = MatMul(t{i}, down{i})
            x{i + 1} = Add(x{i}, d{i})""")
    return build(f"float[{rows}, {width}] x0", "".join(nodes), **weights)


# Over 500 MB, so that a second copy of the weights breaks the limit.
WIDTH, HIDDEN, LAYERS = 1024, 4096, 18
WEIGHT_BYTES = 4 * 2 * WIDTH * HIDDEN * LAYERS


@pytest.fixture(scope="module")
def large(tmp_path_factory, cli):
    """A folder with large models in both formats, and the library of one."""
    import torch

    folder = tmp_path_factory.mktemp("large")
    model = residual_network(64, WIDTH, [HIDDEN] * LAYERS)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    sizes = [(WIDTH, HIDDEN), (HIDDEN, WIDTH)] * LAYERS
    network = torch.nn.Sequential(
        *(layer for size in sizes for layer in (torch.nn.Linear(*size), torch.nn.Tanh()))
    )
    torch.export.save(torch.export.export(network, (torch.ones(64, WIDTH),)), folder / "model.pt2")
    cli("compile", folder / "model.onnx", "-o", folder / "model.so")
    yield folder
    for file in folder.iterdir():
        file.unlink()


@pytest.mark.parametrize("file", ["model.onnx", "model.pt2"])
@pytest.mark.parametrize("interface", ["command line", "python"])
def test_compiling_holds_the_weights_at_most_once(large, cli_path, interface, file):
    if interface == "python":
        peak = peak_private_bytes(python(COMPILE, large / file, large / "out.so"))
    else:
        peak = peak_private_bytes([cli_path, "compile", large / file, "-o", large / "out.so"])
    print(f"{peak / MB:.0f} MB for {WEIGHT_BYTES / MB:.0f} MB of weights")
    assert 0 < peak < WEIGHT_BYTES + 500 * MB


# Equal layers share their kernels; layers that differ each need their own.
@pytest.mark.parametrize(("layers", "growth"), [(100, 0), (6, 8)], ids=["equal", "different"])
def test_compile_time_is_linear_in_the_layers(cli, tmp_path, layers, growth):
    def seconds(count):
        model = residual_network(16, 64, [128 + growth * i for i in range(count)])
        onnx.save(model, tmp_path / "model.onnx")
        times = []
        for _ in range(3):
            start = time.perf_counter()
            cli("compile", tmp_path / "model.onnx", "-o", tmp_path / "model.so")
            times.append(time.perf_counter() - start)
        return min(times)

    shallow, deep = seconds(layers), seconds(10 * layers)
    print(f"{layers} layers: {shallow:.2f} s; {10 * layers} layers: {deep:.2f} s")
    assert deep <= 12 * shallow


def test_loading_does_not_read_the_weights(large):
    seconds = load_seconds(large / "model.so")
    print(f"{1000 * seconds:.2f} ms")
    assert seconds < 0.010


def test_running_needs_little_beyond_the_plan(large):
    growth, weights, workspace, outputs = running_bytes(large / "model.so")
    beyond = growth - weights - workspace - outputs
    print(f"{growth / MB:.1f} MB, of which {beyond / MB:.1f} MB beyond the plan")
    # Packing pads each matrix's columns to whole panels.
    assert WEIGHT_BYTES <= weights < WEIGHT_BYTES * (1 + 64 / WIDTH)
    assert growth >= WEIGHT_BYTES
    assert beyond < 10 * MB
