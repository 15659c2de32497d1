"""`jit` and the transforms, for functions of torch tensors. They import torch on first use."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

from tensmith._native import Error
from tensmith._suggestions import did_you_mean, suggests_options

_P = ParamSpec("_P")
_R = TypeVar("_R")


@overload
def jit(
    function: Callable[_P, _R], *, dynamic: bool | Sequence[int] = False, frozen: bool = False
) -> Callable[_P, _R]: ...
@overload
def jit(
    *, dynamic: bool | Sequence[int] = False, frozen: bool = False
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
@suggests_options
def jit(
    function: Callable[..., Any] | None = None,
    *,
    dynamic: bool | Sequence[int] = False,
    frozen: bool = False,
) -> Callable[..., Any]:
    """Compiles a function or a module, which it traces on the first call with each signature.

    `dynamic` lets one trace serve all sizes of the tensor arguments, or of those of their axes.
    `frozen` packs the parameters that the function uses once, for inference.
    """
    if not isinstance(dynamic, bool):
        if not _are_integers(dynamic):
            raise Error(f"dynamic must be True, False or a sequence of axes, but is {dynamic!r}")
        dynamic = tuple(dynamic)
    if function is None:
        return functools.partial(jit, dynamic=dynamic, frozen=frozen)
    _require_callable(function)
    jitted: Callable[..., Any] = _module("jitted").Jitted(function, dynamic, frozen)
    return jitted


@suggests_options
def grad(
    function: Callable[_P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[_P, Any]:
    """The gradient of a function that gives a scalar, nested as the arguments at `argnums` are.

    With `has_aux`, the function gives (scalar, aux), and this one (gradients, aux).
    """
    return _transformed("grad", function, _positions(argnums), has_aux)


@suggests_options
def value_and_grad(
    function: Callable[_P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[_P, tuple[Any, Any]]:
    """Like `grad`, but gives (value, gradients), or with `has_aux` ((value, aux), gradients)."""
    return _transformed("value_and_grad", function, _positions(argnums), has_aux)


@suggests_options
def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Gives (output, pullback), or with `has_aux` (output, pullback, aux).

    The pullback takes cotangents that are nested as the output is, and gives a tuple with the
    gradient of each primal.
    """
    _require_callable(function)
    results: tuple[Any, ...] = _module("pullback").vjp(function, has_aux, primals)
    return results


@suggests_options
def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """Gives (output, its tangents), or with `has_aux` (output, its tangents, aux)."""
    results: tuple[Any, ...] = _transformed("jvp", function, has_aux)(primals, tangents)
    return results


@suggests_options
def vmap(
    function: Callable[..., _R],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: Literal["error", "same", "different"] = "error",
) -> Callable[..., _R]:
    """Maps a function over an axis of its positional arguments. An axis of None is not mapped."""
    if randomness not in (choices := ("error", "same", "different")):
        raise Error(
            f"randomness must be 'error', 'same' or 'different', but is {randomness!r}"
            + did_you_mean(randomness, choices)
        )
    return _transformed("vmap", function, in_dims, out_dims, randomness)


def _transformed(name: str, function: Callable[..., Any], *options: Any) -> Callable[..., Any]:
    _require_callable(function)
    return jit(functools.partial(getattr(_module("transforms"), name), function, *options))


def _positions(argnums: int | Sequence[int]) -> int | tuple[int, ...]:
    if isinstance(argnums, int):
        return argnums
    if not (_are_integers(argnums) and argnums):
        raise Error(f"argnums must be an integer or a sequence of them, but is {argnums!r}")
    return tuple(argnums)


def _are_integers(values: object) -> bool:
    return isinstance(values, Sequence) and all(type(value) is int for value in values)


def _require_callable(function: object) -> None:
    if not callable(function):
        raise Error(f"expected a function or a module, but got a {type(function).__name__}")


def _module(name: str) -> Any:
    try:
        importlib.import_module("torch")
    except ImportError as error:
        raise Error("tensmith.jit and its transforms need the package torch; install it") from error
    return importlib.import_module(f"tensmith._torch.jit.{name}")
