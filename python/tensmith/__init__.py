"""Compiles PyTorch and ONNX models to native code.

model = tensmith.compile("model.onnx")
outputs = model(x)
model.save("model.so")
"""

import importlib
from types import ModuleType

from tensmith._compile import compile, load
from tensmith._entry import Entry
from tensmith._folders import get_cmake_dir, get_include
from tensmith._jit import grad, jit, jvp, value_and_grad, vjp, vmap
from tensmith._model import Model, TensorInfo
from tensmith._native import Error, InternalError
from tensmith._native import version as __version__
from tensmith._session import InferenceSession, ModelMetadata, NodeArg
from tensmith._session_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "Entry",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InternalError",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "TensorInfo",
    "__version__",
    "compile",
    "get_available_providers",
    "get_cmake_dir",
    "get_device",
    "get_include",
    "grad",
    "jit",
    "jvp",
    "load",
    "set_default_logger_severity",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> ModuleType:
    # It needs the package onnx, so it is imported on first use.
    if name == "onnx_backend":
        return importlib.import_module("tensmith.onnx_backend")
    raise AttributeError(f"module 'tensmith' has no attribute {name!r}")
