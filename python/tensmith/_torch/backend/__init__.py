"""The entry point of `torch.compile(model, backend="tensmith")`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tensmith import _native
from tensmith._suggestions import did_you_mean
from tensmith._torch.backend import records
from tensmith._torch.backend.aliased_inputs import guard_against_aliasing
from tensmith._torch.backend.settings import Compiled, Settings

_OPTIONS = ("freezing", "dump")
_warned: set[str] = set()


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph of Dynamo's. `mode` and `name` are Inductor's, and change nothing."""
    settings = _settings(options or {})

    def trace(arguments: Sequence[Any], graph: Any = module) -> Compiled:
        # A recorded graph needs none of the modules of PyTorch that this imports.
        from tensmith._torch.backend import handoff

        return handoff.compile_with_autograd(graph, arguments, settings)

    # Compiled autograd passes its tensors as one list.
    if any(isinstance(value, list | tuple | dict) for value in inputs):
        function: Callable[..., Any] = torch._dynamo.utils.flatten_graph_inputs(
            module, inputs, lambda wrapper, flat: trace(flat, wrapper).function
        )
        return function
    return guard_against_aliasing(
        records.find_or_make(module, inputs, settings, trace), inputs, trace
    )


# `torch.compiler.reset` calls this.
compile_graph.reset = _warned.clear  # type: ignore[attr-defined]


def _settings(options: Mapping[str, Any]) -> Settings:
    # PyTorch passes its own option on.
    if unknown := options.keys() - {*_OPTIONS, "guard_filter_fn"}:
        name = min(unknown)
        raise _native.Error(
            f"the back end has no option {name!r}{did_you_mean(name, _OPTIONS)}; "
            f"it takes {' and '.join(map(repr, _OPTIONS))}"
        )
    return Settings(
        strict=os.environ.get("TENSMITH_STRICT", "") not in ("", "0"),
        freezing=bool(options.get("freezing", torch._inductor.config.freezing)),
        dump=os.fspath(options["dump"]) if options.get("dump") else None,
        report=_warn_once,
    )


def _warn_once(operator: str, reason: str) -> None:
    if operator not in _warned:
        warnings.warn(
            f"tensmith leaves {operator} to PyTorch, between compiled parts: {reason}. "
            "TENSMITH_STRICT=1 makes this an error.",
            stacklevel=1,
        )
        _warned.add(operator)
