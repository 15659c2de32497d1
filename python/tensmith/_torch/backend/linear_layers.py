"""Carries linear layers without a gradient through AOTAutograd as one operator.

It would trace each as four, which is a quarter of its time on a transformer.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node

from tensmith._torch import layouts


def _result_of(x: Any, weight: Any, bias: Any = None) -> Any:
    return x.new_empty((*x.shape[:-1], *weight.shape[:-1]))


_library = torch.library.Library("tensmith", "FRAGMENT")
_library.define("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor")
_library.impl("linear", torch.nn.functional.linear, "CPU")
_library.impl("linear", torch.nn.functional.linear, "CUDA")
_library.impl("linear", _result_of, "Meta")
_STAND_IN = torch.ops.tensmith.linear.default


def hide_linear_layers(module: GraphModule) -> None:
    """Takes Dynamo's graph."""
    for node in module.graph.nodes:
        if node.target is torch.nn.functional.linear and _is_plain(node):
            node.target = _STAND_IN
    module.recompile()


def restore_linear_layers(module: GraphModule) -> None:
    """Takes an ATen graph."""
    for node in module.graph.nodes:
        if node.target is _STAND_IN:
            node.target = torch.ops.aten.linear.default


def _is_plain(node: Node) -> bool:
    """Autocast, autograd, the transforms and tensor subclasses know nothing of the stand-in."""
    result, *operands = (x.meta.get("example_value") for x in (node, *node.all_input_nodes))
    is_dense = all(
        type(x) is torch._subclasses.FakeTensor
        and (x.is_cpu or x.is_cuda)
        and x.layout == torch.strided
        for x in (result, *operands)
    )
    return (
        is_dense
        and not result.requires_grad
        and all(x.dtype == result.dtype for x in operands)
        and layouts.memory_order(result) == list(range(result.dim()))
    )
