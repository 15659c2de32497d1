"""Which values of an ATen graph share memory, and how each lies in it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from tensmith._torch.sizes import typical

PREFERRED_ORDER = "tensmith_order"
"""In a node's `meta`: the order of a contiguous value's axes in memory, which no user sees."""

HIDDEN_WRITES = "tensmith_writes"
"""In a node's `meta`: the arguments that it may write to, where no schema says so."""

_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}


def written_by(node: Node) -> Node | None:
    """The argument that an in-place or `out=` call returns."""
    argument, is_write = _aliased_argument(node)
    return argument if is_write else None


def parent_of(node: Node) -> Node | None:
    """What the node is a view of, or the same tensor as. A list of views is a view too."""
    if node.target is operator.getitem and _aliased_argument(node.args[0])[0] is not None:
        return node.args[0]
    return _aliased_argument(node)[0]


def root_of(node: Node) -> Node:
    while (parent := parent_of(node)) is not None:
        node = parent
    return node


def writes_of(node: Node) -> list[Node]:
    """The roots of the tensors that a call changes."""
    if not isinstance(node.target, torch._ops.OpOverload) or not node.target._schema.is_mutable:
        return [root_of(tensor) for tensor in node.meta.get(HIDDEN_WRITES, ())]
    written: list[Node] = []
    for position, parameter in enumerate(node.target._schema.arguments):
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            torch.fx.map_arg(_argument(node, position), written.append)
    return [root_of(tensor) for tensor in written]


def memory_order(tensor: Any) -> list[int]:
    """The axes from the outermost to the innermost. Those without a say keep their places."""
    strides = [typical(stride) for stride in tensor.stride()]
    order = list(range(tensor.dim()))
    movable = [axis for axis in order if typical(tensor.shape[axis]) > 1 and strides[axis] > 0]
    for place, axis in zip(movable, sorted(movable, key=lambda a: -strides[a]), strict=True):
        order[place] = axis
    return order


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def fills(view: Any, root: Any) -> bool:
    """Whether a view shows each element of its root once, as it is stored."""
    if not isinstance(view, torch.Tensor) or view.dtype != root.dtype:
        return False
    count = 1
    for axis in reversed(memory_order(view)):
        size = typical(view.shape[axis])
        if size > 1 and typical(view.stride(axis)) != count:
            return False
        count *= size
    is_plain = not view.is_conj() and not view.is_neg() and typical(view.storage_offset()) == 0
    return is_plain and count == math.prod(map(typical, root.shape))


def _argument(node: Node, position: int) -> Any:
    if position < len(node.args):
        return node.args[position]
    return node.kwargs.get(node.target._schema.arguments[position].name)


def _aliased_argument(node: Node) -> tuple[Node | None, bool]:
    """Also tells whether the call writes to it."""
    call, result = node.args if node.target is operator.getitem else (node, None)
    if not isinstance(call, Node) or not isinstance(call.target, torch._ops.OpOverload):
        return None, False
    aliases, may_copy = _aliases(call.target)
    if (result is None) != (len(aliases) == 1) or aliases[result or 0] is None:
        return None, False
    position, is_write = aliases[result or 0]
    argument = _argument(call, position)
    if not isinstance(argument, Node):
        return None, False
    if may_copy and not is_write and not _shares_storage(node.meta["val"], argument.meta["val"]):
        return None, False
    return argument, is_write


@functools.cache
def _aliases(target: Any) -> tuple[list[Any], bool]:
    """For each result, None or its argument and whether that is written; and if it may copy."""
    schema = target._schema
    found: list[Any] = [None] * len(schema.returns)
    if target.namespace == "aten" and target._opname in _UNMARKED_VIEWS:
        return [(0, False)], False
    if torch.Tag.inplace_view in target.tags:
        return found, False
    for index, result in enumerate(schema.returns):
        if result.alias_info is None:
            continue
        names = result.alias_info.before_set
        for position, parameter in enumerate(schema.arguments):
            # The mark of a list lies on its elements, so it has no name here.
            if parameter.alias_info and (not names or names == parameter.alias_info.before_set):
                found[index] = (position, result.alias_info.is_write)
                break
    return found, target._can_decompose()


def _shares_storage(results: Any, tensor: Any) -> bool:
    first = results[:1] if isinstance(results, list | tuple) else [results]
    return all(one.untyped_storage()._cdata == tensor.untyped_storage()._cdata for one in first)
