"""Fixes the symbolic numbers of a call that compiles only with constants, such as a stride.

That adds a guard, so Dynamo compiles the graph again for other values.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tensmith._torch.sizes import SYMBOLIC, is_formula


def fix_numbers(call: Node, reason: str) -> bool:
    """Tells whether an argument changed: the one that the reason names, or else all."""
    schema = getattr(call.target, "_schema", None)
    names = [parameter.name for parameter in schema.arguments] if schema else []
    given = [*zip(names, call.args, strict=False), *call.kwargs.items()]
    for position, (name, argument) in enumerate(given):
        if f"as the argument '{name}'" in reason and _fix(call, position, name, argument):
            return True
    changes = [_fix(call, position, *each) for position, each in enumerate(given)]
    return any(changes)


def _fix(call: Node, position: int, name: str, argument: Any) -> bool:
    fixed = torch.fx.map_arg(argument, _value_if_known)
    if position < len(call.args):
        call.update_arg(position, fixed)
    else:
        call.update_kwarg(name, fixed)
    return bool(fixed != argument)


def _value_if_known(node: Node) -> Any:
    value = node.meta.get("val")
    if not isinstance(value, SYMBOLIC) or not is_formula(value) or not value.node.has_hint():
        return node
    return node if value.node.shape_env.frozen else guard_scalar(value)
