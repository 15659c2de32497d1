"""Compiles PyTorch and ONNX models to native code.

model = tensmith.compile("model.onnx")
outputs = model(x)
model.save("model.so")
"""

from tensmith._compile import compile, load
from tensmith._model import Model, TensorInfo
from tensmith._native import Error, InternalError
from tensmith._native import version as __version__

__all__ = ["Error", "InternalError", "Model", "TensorInfo", "__version__", "compile", "load"]
