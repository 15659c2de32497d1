"""Helps with a name that a user has mistyped, as the compiler does."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from tensmith import _native

_Function = TypeVar("_Function", bound=Callable[..., Any])


def did_you_mean(given: object, names: Iterable[str]) -> str:
    """For a message, right after the unknown name: " (did you mean 'ids'?)", or nothing."""
    if not isinstance(given, str):
        return ""
    return _native.did_you_mean(_as_utf8(given), list(map(_as_utf8, names)))


def suggests_options(function: _Function) -> _Function:
    """Adds a suggestion to Python's TypeError for an unknown keyword argument."""
    names = tuple(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        for name in options:
            if name not in names:
                raise TypeError(
                    f"{function.__qualname__}() got an unexpected keyword argument {name!r}"
                    + did_you_mean(name, names)
                )
        return function(*arguments, **options)

    return cast("_Function", checked)


def _as_utf8(name: str) -> str:
    return name.encode(errors="replace").decode()
