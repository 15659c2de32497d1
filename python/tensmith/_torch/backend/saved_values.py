"""Splits a joint graph into forward and backward, and chooses what is saved and how."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from tensmith import _native
from tensmith._torch import layouts

aten = torch.ops.aten

_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
_ATTENTION_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_RESULTS = (4, 5)  # the positions at which the one takes the results of the other
_RESULT_VALUES = "tensmith_attention_results"


def partition(joint: GraphModule, inputs: Any, **arguments: Any) -> tuple[GraphModule, GraphModule]:
    _save_draws(joint)
    _forget_attention_results(joint)
    with config.patch(recompute_views=True):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **arguments)
    _recompute_attention_results(backward)
    _copy_what_may_change(forward, backward, arguments["num_fwd_outputs"])
    _keep_channels_last(forward, backward, arguments["num_fwd_outputs"])
    return forward, backward


def _save_draws(joint: GraphModule) -> None:
    """A checkpoint cannot draw again: the numbers depend on an operator's place in its graph."""
    for node in joint.graph.nodes:
        draws = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if draws and must_recompute(node) and node.target is not _ATTENTION:
            for each in (node, *(user for user in node.users if user.target is operator.getitem)):
                each.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _forget_attention_results(joint: GraphModule) -> None:
    """The compiler's gradient reads neither, and the logsumexp would cost a second product."""
    for node in joint.graph.find_nodes(op="call_function", target=_ATTENTION_BACKWARD):
        node.meta[_RESULT_VALUES] = tuple(node.args[i].meta["val"] for i in _RESULTS)
        for position in _RESULTS:
            node.update_arg(position, node.args[1])


def _recompute_attention_results(backward: GraphModule) -> None:
    """This keeps the graph true, and is dead code to the compiler."""
    graph = backward.graph
    for node in graph.find_nodes(op="call_function", target=_ATTENTION_BACKWARD):
        with graph.inserting_before(node):
            again = graph.call_function(_ATTENTION, (*node.args[1:4], *node.args[6:]), node.kwargs)
            again.meta["val"] = node.meta[_RESULT_VALUES]
            for index, position in enumerate(_RESULTS):
                result = graph.call_function(operator.getitem, (again, index))
                result.meta["val"] = again.meta["val"][index]
                node.update_arg(position, result)
    backward.recompile()


def _copy_what_may_change(forward: GraphModule, backward: GraphModule, visible: int) -> None:
    """The partitioner may save memory that is then written to, with autograd none the wiser."""
    graph, end = forward.graph, forward.graph.output_node()
    outputs = list(end.args[0])
    results = {node for node in outputs[:visible] if isinstance(node, Node)}
    # A caller may write to a result. If only a view is given out, it gets a version of its own.
    hidden = {layouts.root_of(node) for node in results} - results
    deadlines = {root: end for root in hidden if root.op != "placeholder"}
    for copy in reversed(graph.find_nodes(op="call_function", target=aten.copy_.default)):
        deadlines[layouts.root_of(copy)] = copy
    # The backward pass needs the tensor itself, to write to it. It may read it as well.
    written = (root for node in backward.graph.nodes for root in layouts.writes_of(node))
    shared = {root.name: len(root.users) > 1 for root in written}
    for position, node in enumerate(outputs[visible:], visible):
        root = layouts.root_of(node)
        is_watched = node in results or root.name in shared
        if root in deadlines and shared.get(root.name):
            raise _native.Error(
                "a custom autograd function writes to one input in both of its passes, and "
                "AOTAutograd would read it too late; keep the function out of torch.compile"
            )
        if root in deadlines and node < deadlines[root] and not is_watched:
            with graph.inserting_before(deadlines[root]):
                outputs[position] = graph.call_function(aten.clone.default, (node,))
            outputs[position].meta["val"] = node.meta["val"].clone()
    end.args = (tuple(outputs),)
    forward.recompile()


def _keep_channels_last(forward: GraphModule, backward: GraphModule, visible: int) -> None:
    """Convolutions compute that way, so neither pass has to turn what only the two of them see."""
    images: set[Node] = set()
    for node in forward.graph.nodes:
        follows_image = images.intersection(node.all_input_nodes) and _keeps_axes(node)
        if follows_image or node.target is aten.convolution.default:
            images.add(node)
    outputs = forward.graph.output_node().args[0]
    private = set(outputs[visible:]) - set(outputs[:visible])
    saved = {node.name: node for node in private & images}
    for placeholder in backward.graph.find_nodes(op="placeholder"):
        node = saved.get(placeholder.name)
        # PyTorch could take no view of it as the graph states it.
        if node is None or not all(map(_keeps_axes, placeholder.users)):
            continue
        value = node.meta["val"]
        is_image = isinstance(value, torch.Tensor) and value.dim() > 2
        if is_image and layouts.memory_order(value) == list(range(value.dim())):
            order = [0, *range(2, value.dim()), 1]
            node.meta[layouts.PREFERRED_ORDER] = placeholder.meta[layouts.PREFERRED_ORDER] = order


def _keeps_axes(node: Node) -> bool:
    if node.target in (aten.alias.default, aten.detach.default):
        return all(map(_keeps_axes, node.users))
    return layouts.parent_of(node) is None and node.target is not aten.as_strided_scatter.default
