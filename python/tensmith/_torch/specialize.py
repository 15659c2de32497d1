"""Fixes the symbolic numbers of a call that compiles only with constants, such as a stride.

That adds a guard, so Dynamo compiles the graph again for other values.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tensmith._torch import layouts
from tensmith._torch.sizes import SYMBOLIC, is_formula


def fix_numbers(call: Node, reason: str) -> bool:
    """Tells whether it fixed any of those that the compiler's reason for refusing is about."""
    if "cannot tell the stride or offset" in reason:
        offset = layouts.root_of(call.args[0]).meta["val"].storage_offset()
        if not _can_fix(offset) or not offset.node.expr.is_Symbol:
            return False
        guard_scalar(offset)
        return bool(offset.node.expr.is_number)
    schema = getattr(call.target, "_schema", None)
    names = [parameter.name for parameter in schema.arguments] if schema else []
    given = [*zip(names, call.args, strict=False), *call.kwargs.items()]
    for position, (name, argument) in enumerate(given):
        if f"as the argument '{name}'" in reason and _fix(call, position, name, argument):
            return True
    if "run-time size" not in reason:
        return False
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
    return guard_scalar(node.meta["val"]) if _can_fix(node.meta.get("val")) else node


def _can_fix(value: Any) -> bool:
    is_known = isinstance(value, SYMBOLIC) and is_formula(value) and value.node.has_hint()
    return is_known and not value.node.shape_env.frozen
