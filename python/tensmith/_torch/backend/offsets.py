"""Keeps `as_strided` right after a write to a tensor that starts inside its storage.

A `*_scatter` operator copies the whole storage, and the graph's offsets count from its start. But
the graph describes the result as starting at 0, and so it is compiled.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tensmith._torch import layouts
from tensmith._torch.sizes import is_formula, typical

aten = torch.ops.aten

_OFFSET_POSITIONS = {aten.as_strided.default: 3, aten.as_strided_scatter.default: 4}
_KEEP_STORAGE = {
    aten.as_strided_scatter.default,
    aten.copy.default,
    aten.diagonal_scatter.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
}


def count_offsets_as_stated(module: GraphModule) -> None:
    for node in module.graph.nodes:
        position = _OFFSET_POSITIONS.get(node.target, len(node.args))
        if position >= len(node.args) or node.args[position] is None:
            continue
        given = node.args[position]
        offset, lost = given.meta["val"] if isinstance(given, Node) else given, _lost(node.args[0])
        if is_formula(offset) and is_formula(lost) and guard_scalar(lost) != 0:
            node.update_arg(position, guard_scalar(offset - lost))


def _lost(node: Node) -> Any:
    """How many elements lie before the tensor's root, unknown to the graph."""
    lost = 0
    while (root := layouts.root_of(node)).target in _KEEP_STORAGE:
        node = root.args[0]
        # PyTorch itself writes between the elements of a tensor, and does keep the storage.
        if root.target is aten.as_strided_scatter.default and _has_gaps(node.meta["val"]):
            return 0
        lost += node.meta["val"].storage_offset() - root.meta["val"].storage_offset()
    return lost


def _has_gaps(tensor: Any) -> bool:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return typical(sum((size - 1) * stride for size, stride in steps) + 1 - tensor.numel()) != 0
