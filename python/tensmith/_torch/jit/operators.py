"""What the tracer must know about a call of an ATen operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensmith import _native

_KEYS = torch._C.DispatchKey
_AUTOCASTS = {"cpu": _KEYS.AutocastCPU, "cuda": _KEYS.AutocastCUDA}


def must_expand(op: Any) -> bool:
    """Whether to record the operators inside a composite: we lack it, or autocast acts on those."""
    if not op.has_kernel_for_dispatch_key(_KEYS.CompositeImplicitAutograd):
        return False
    if not _native.supports_operator(str(op)):
        return True
    if op.is_view:
        return False
    with torch.overrides.enable_reentrant_dispatch():
        return any(
            torch.is_autocast_enabled(device) and not op.has_kernel_for_dispatch_key(key)
            for device, key in _AUTOCASTS.items()
        )


def draws(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = _by_name(op, args, kwargs)
    return not _is_off(given, ("train", "training", "p", "dropout", "dropout_p"))


def written(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The schemas of the normalizations do not say that they write to their statistics."""
    if torch.Tag.inplace_view in op.tags or not (op._schema.is_mutable or "_norm" in op.__name__):
        return []
    given = _by_name(op, args, kwargs)
    updates = "no_training" not in op.__name__ and not _is_off(
        given, ("training", "use_input_stats")
    )
    tensors: list[Any] = []
    for parameter in op._schema.arguments:
        if parameter.is_write or (updates and parameter.name.startswith("running_")):
            value = given[parameter.name]
            tensors += value if isinstance(value, list | tuple) else [value]
    return [tensor for tensor in tensors if tensor is not None]


def takes_offset(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return "as_strided" in op.__name__ and _by_name(op, args, kwargs)["storage_offset"] is not None


def _by_name(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {
        parameter.name: args[i]
        if i < len(args)
        else kwargs.get(parameter.name, parameter.default_value)
        for i, parameter in enumerate(op._schema.arguments)
    }


def _is_off(given: dict[str, Any], names: Sequence[str]) -> bool:
    return any(isinstance(given.get(name), int | float) and not given[name] for name in names)
