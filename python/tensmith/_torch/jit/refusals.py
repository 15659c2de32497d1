"""What a traced function may not do, and errors that say so at the user's line."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from tensmith._native import Error

ESCAPED = (
    "a tracer has escaped: this tensor was made while tensmith traced a function, was stored "
    "outside it, and holds no data; return it, or copy_ it into a tensor that exists"
)
_DATA_DEPENDENT = (
    "the function's Python code depends on the data in a tensor, which a trace does not have; "
    "use torch.where, torch.cond or torch.while_loop, or pass the value as a Python constant"
)
_OWN_FOLDERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/")

_AUTOGRAD = "PyTorch's autograd does not run in a traced function; use tensmith.grad"
_NO_DATA = "a traced tensor holds no data; use torch operators on it"
_REFUSED = {
    torch.Tensor.backward: ("backward()", _AUTOGRAD),
    torch.autograd.backward: ("torch.autograd.backward", _AUTOGRAD),
    torch.autograd.grad: ("torch.autograd.grad", _AUTOGRAD),
    torch.Tensor.register_hook: ("register_hook", _AUTOGRAD),
    torch.Tensor.grad.__get__: (".grad", _AUTOGRAD),
    torch.Tensor.grad.__set__: (".grad", _AUTOGRAD),
    torch.Tensor.data.__set__: ("an assignment to .data", "update the tensor with copy_"),
    torch.Tensor.numpy: ("numpy()", _NO_DATA),
    torch.Tensor.__array__: ("NumPy on a tensor", _NO_DATA),
    torch.Tensor.__dlpack__: ("DLPack", _NO_DATA),
    torch.Tensor.data_ptr: ("data_ptr()", _NO_DATA),
    torch.Tensor.apply_: ("apply_", _NO_DATA),
}


def check_function(function: Any) -> None:
    if function in _REFUSED:
        raise Error("cannot trace {}: {}".format(*_REFUSED[function]))
    if isinstance(function, torch._ops.HigherOrderOperator):
        raise Error(f"cannot trace the higher-order operator {function.name()}")
    check_transforms()


def check_transforms() -> None:
    if torch._C._are_functorch_transforms_active():
        raise Error(
            "the transforms of torch.func do not mix with tensmith.jit; "
            "use tensmith.grad, vjp, jvp and vmap"
        )


def check_operator(op: Any, kwargs: dict[str, Any], is_differentiated: bool) -> None:
    if kwargs.get("generator") is not None:
        raise Error(f"{op} cannot use a generator; random numbers follow torch.manual_seed")
    # Nothing but PyTorch's own Function.apply and inference mode turns forward gradients off.
    if is_differentiated and not (
        torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
    ):
        raise Error(
            "cannot differentiate a torch.autograd.Function through an alias of its apply; "
            "call it as Name.apply(...)"
        )


def check_tensor(tensor: Any, label: str) -> None:
    if isinstance(tensor, fake_tensor.FakeTensor):
        raise Error(ESCAPED)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise Error(f"{label} is a {type(tensor).__name__}; tensor subclasses cannot be traced")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise Error(f"{label} must be on the CPU or a CUDA device, but is on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Error(f"{label} must be a dense tensor, and not quantized")


def explain(error: Exception) -> NoReturn:
    """Raises what a trace has failed with. The user's own exceptions stay as they are."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    if isinstance(error, GuardOnDataDependentSymNode | fake_tensor.DataDependentOutputException):
        raise _at(Error(_DATA_DEPENDENT), frames) from error
    if isinstance(
        error, fake_tensor.UnsupportedOperatorException | fake_tensor.DynamicOutputShapeException
    ):
        message = f"cannot trace {error.func}: PyTorch cannot tell the sizes of its results"
        raise _at(Error(message), frames) from error
    if isinstance(error, RuntimeError) and "data is not allocated" in str(error):
        raise _at(Error(f"{_NO_DATA}; torch.stack joins tensors"), frames) from error
    raise _at(error, frames) if isinstance(error, Error) else error


def located(error: Error, frame: FrameType) -> Error:
    return _at(error, traceback.walk_stack(frame))


def user_line(frame: FrameType) -> str:
    """In the form of a traceback, as FX keeps it."""
    found = _first_of_user(traceback.walk_stack(frame))
    return 'File "{}", line {}, in traced'.format(*found) if found else ""


def _first_of_user(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    for frame, line in frames:
        path = frame.f_code.co_filename
        if not path.startswith(_OWN_FOLDERS) and frame.f_globals.get("__name__") != "contextlib":
            return path, line
    return None


def _at(error: Error, frames: Iterable[tuple[FrameType, int]]) -> Error:
    found = _first_of_user(frames)
    if found and "\n  at " not in str(error):
        source = linecache.getline(*found).strip()
        error.args = (f"{error}\n  at {found[0]}:{found[1]}" + (f": {source}" if source else ""),)
    return error
