"""How each engine prepares an exported model, and how it is called."""

import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .exports import LEARNING_RATE, Export


@dataclass(frozen=True)
class Prepared:
    call: Callable[[], Sequence[Any]]
    compile_seconds: float | None


def prepare_tensmith(export: Export, source: Path, threads: int, scratch: Path) -> Prepared:
    os.environ["TENSMITH_NUM_THREADS"] = str(threads)
    import tensmith

    inputs = export.inputs()
    start = time.perf_counter()
    tensmith.compile(source).save(scratch / "model.so")
    model = tensmith.load(scratch / "model.so")
    return Prepared(lambda: model(*inputs), time.perf_counter() - start)


def open_onnxruntime(path: Path, threads: int, exact: bool = False) -> Any:
    """Without VNNI, its sums of pairs of 8-bit products saturate unless it is `exact`."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def prepare_onnxruntime(export: Export, threads: int, scratch: Path) -> Prepared:
    importlib.import_module("onnxruntime")  # which is no part of the time

    start = time.perf_counter()
    session = open_onnxruntime(export.onnx, threads)
    seconds = time.perf_counter() - start
    names = [argument.name for argument in session.get_inputs()]
    inputs = dict(zip(names, export.inputs(), strict=True))
    return Prepared(lambda: session.run(None, inputs), seconds)


def prepare_openvino(export: Export, threads: int, scratch: Path) -> Prepared:
    # Importing openvino sends a usage event, unless it cannot import this package.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # otherwise bfloat16, where the processor has it
    }
    inputs = export.inputs()
    start = time.perf_counter()
    request = openvino.Core().compile_model(export.onnx, "CPU", settings).create_infer_request()
    return Prepared(
        lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple(),
        time.perf_counter() - start,
    )


def prepare_eager(export: Export, threads: int, scratch: Path) -> Prepared:
    import torch

    from . import zoo

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    network, inputs = zoo.build(export.name)
    return Prepared(lambda: (network(*inputs),), None)


def prepare_aotinductor(export: Export, threads: int, scratch: Path) -> Prepared:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch)  # empty, so nothing is precompiled
    import torch
    from torch import _inductor

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    inputs = [torch.from_numpy(array) for array in export.inputs()]
    start = time.perf_counter()
    package = _inductor.aoti_compile_and_package(
        torch.export.load(export.pt2),
        package_path=str(scratch / "package.pt2"),
        inductor_configs={"freezing": True},
    )
    runner = _inductor.aoti_load_package(package).loader
    return Prepared(lambda: runner.run(inputs), time.perf_counter() - start)


def prepare_tensmith_step(export: Export, threads: int, scratch: Path) -> Prepared:
    os.environ["TENSMITH_NUM_THREADS"] = str(threads)
    import tensmith

    inputs = [*export.inputs(), np.array(LEARNING_RATE, np.float32)]
    start = time.perf_counter()
    step = tensmith.compile(export.pt2, train="adamw")
    return Prepared(lambda: step(*inputs), time.perf_counter() - start)


def prepare_eager_step(export: Export, threads: int, scratch: Path) -> Prepared:
    import torch

    from . import training

    torch.set_num_threads(threads)
    return Prepared(training.pytorch_step(export.name), None)


def prepare_compiled_step(backend: str, export: Export, threads: int, scratch: Path) -> Prepared:
    # The folder is empty, so nothing is precompiled.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TENSMITH_CACHE_DIR"] = str(scratch)
    import torch

    from . import training

    torch.set_num_threads(threads)
    torch.compiler.reset()  # else the next model would count as this one with dynamic sizes
    first_step = training.pytorch_step(export.name, backend)
    start = time.perf_counter()
    first_step()
    seconds = time.perf_counter() - start
    return Prepared(training.pytorch_step(export.name, backend), seconds)


@dataclass(frozen=True)
class Engine:
    title: str
    package: str
    prepare: Callable[[Export, int, Path], Prepared]
    trains: bool = False


ENGINES = {
    "tensmith-pt2": Engine(
        "tensmith, .pt2",
        "tensmith",
        lambda export, threads, scratch: prepare_tensmith(export, export.pt2, threads, scratch),
    ),
    "tensmith-onnx": Engine(
        "tensmith, ONNX",
        "tensmith",
        lambda export, threads, scratch: prepare_tensmith(export, export.onnx, threads, scratch),
    ),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", prepare_onnxruntime),
    "openvino": Engine("OpenVINO", "openvino", prepare_openvino),
    "eager": Engine("eager PyTorch", "torch", prepare_eager),
    "aotinductor": Engine("AOTInductor", "torch", prepare_aotinductor),
    "tensmith-step": Engine("tensmith, --train", "tensmith", prepare_tensmith_step, trains=True),
    "backend-step": Engine(
        "tensmith, torch.compile", "tensmith", partial(prepare_compiled_step, "tensmith"), True
    ),
    "eager-step": Engine("eager PyTorch", "torch", prepare_eager_step, trains=True),
    "inductor-step": Engine("Inductor", "torch", partial(prepare_compiled_step, "inductor"), True),
}
