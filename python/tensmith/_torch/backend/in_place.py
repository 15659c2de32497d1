"""Keeps the strides and the offset of a tensor through an in-place operator.

AOTAutograd replaces the tensor by the pure operator's result, in whatever layout that comes. Only
`copy_` keeps the layout, so the operator runs on a clone that is copied back. Neither copy is left
in the compiled code.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tensmith._torch import layouts
from tensmith._torch.sizes import typical

aten = torch.ops.aten

_ASSIGNMENTS = {operator.iadd, operator.isub, operator.imul, operator.itruediv}
_KEEP_STRIDES = {"copy_", "fill_", "zero_", "requires_grad_", "detach_"}


def keep_layouts_in_place(module: GraphModule) -> None:
    """Takes Dynamo's graph."""
    graph = module.graph
    sees_offsets = any("as_strided" in str(node.target) for node in graph.nodes)
    for node in [node for node in graph.nodes if _loses_layout(node, sees_offsets)]:
        tensor = node.args[0]
        with graph.inserting_before(node):
            arguments = (graph.call_method("clone", (tensor,)), *node.args[1:])
            result = graph.create_node(node.op, node.target, arguments, node.kwargs)
        result.meta["stack_trace"] = node.meta.get("stack_trace")
        node.op, node.target, node.args, node.kwargs = "call_method", "copy_", (tensor, result), {}
        module.recompile()


def _loses_layout(node: Node, sees_offsets: bool) -> bool:
    if node.op == "call_method" and node.target.endswith("_") and node.target not in _KEEP_STRIDES:
        packet = getattr(aten, node.target, None)
        tags = [tag for name in packet or () for tag in getattr(packet, name).tags]
        if packet is None or torch.Tag.inplace_view in tags:
            return False
        keeps_strides = torch.Tag.pointwise in tags and node.target != "masked_fill_"
    elif node.op == "call_function" and node.target in _ASSIGNMENTS:
        keeps_strides = True
    else:
        return False
    value: Any = getattr(node.args[0], "meta", {}).get("example_value")
    if type(value) is not torch._subclasses.FakeTensor or value.layout != torch.strided:
        return False
    if 0 in map(typical, value.stride()):
        return False  # copy_ would refuse it
    if sees_offsets and typical(value.storage_offset()) != 0:
        return True
    return not keeps_strides and layouts.memory_order(value) != list(range(value.dim()))
