"""Has AOTAutograd turn Dynamo's graph into forward and backward ATen graphs, and compiles them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._inductor import inductor_prims
from torch.fx import GraphModule

from tensmith import _native
from tensmith._torch import cuda_operators, devices
from tensmith._torch.backend.in_place import keep_layouts_in_place
from tensmith._torch.backend.linear_layers import hide_linear_layers, restore_linear_layers
from tensmith._torch.backend.offsets import count_offsets_as_stated
from tensmith._torch.backend.saved_values import partition
from tensmith._torch.backend.settings import Compiled, Settings
from tensmith._torch.backend.whole_operators import keep_operators_whole
from tensmith._torch.plan import Plan, Program
from tensmith._torch.program import Options, make_plan


def compile_with_autograd(
    module: GraphModule, inputs: Sequence[Any], settings: Settings
) -> Compiled:
    compilers = _Compilers(settings, [*module.parameters(), *module.buffers(), *inputs])

    def split(*graphs: Any, **arguments: Any) -> tuple[GraphModule, GraphModule]:
        end_tracing()  # the partitioner imports Inductor, whose tables must see PyTorch's kernels
        return partition(*graphs, **arguments)

    graph = module if isinstance(module, GraphModule) else module.gm  # wrapped, to flatten inputs
    for_gpus = cuda_operators.DECOMPOSITIONS if devices.gpus_of_dynamo(graph) else {}
    backend = aot_autograd(
        fw_compiler=compilers.forward,
        bw_compiler=lambda backward, _: compilers.plan(backward).load(),
        inference_compiler=compilers.inference,
        partition_fn=split,
        decompositions=_decompositions() | for_gpus,
        keep_inference_input_mutations=True,
        ignore_shape_env=torch._guards.TracingContext.get().fake_mode.static_shapes,
    )
    keep_layouts_in_place(graph)
    hide_linear_layers(graph)
    # No buffer is overwritten by the backward pass, so it may run twice.
    with config.patch(donated_buffer=False), keep_operators_whole(graph) as end_tracing:
        function = backend(module, inputs)
    facts = compilers.facts
    facts.bw_donated_idxs = []  # AOTAutograd leaves None, and takes that for some
    own = len([*module.parameters(), *module.buffers()])
    mutated = [i - own for i, info in enumerate(facts.input_info) if _is_mutated(info)]
    # AOTAutograd replaces inputs that overlap by their base, if one of them is written to.
    if len(facts.input_info) != own + len(inputs):
        return Compiled(function, list(range(len(inputs))), assumes_aliasing=bool(mutated))
    mutated = [position for position in mutated if position >= 0]
    if own or compilers.inference_plan is None or not _needs_no_wrapper(facts):
        return Compiled(function, mutated)
    outputs = enumerate(facts.output_info)
    dynamic = [(i, sorted(info.dynamic_dims)) for i, info in outputs if info.dynamic_dims]
    return Compiled(function, mutated, plan=compilers.inference_plan, dynamic_axes=dynamic)


class _Compilers:
    def __init__(self, settings: Settings, inputs: Sequence[Any]):
        self._settings = settings
        # Nothing tells when an inference tensor changes, as a cache of keys and values does, or
        # when a batch norm updates its statistics on a GPU.
        self._unwatched = {
            position
            for position, value in enumerate(inputs)
            if type(value) is torch.Tensor and (value.is_inference() or value.is_cuda)
        }
        self.facts: Any = None
        self.inference_plan: Plan | None = None

    def forward(self, module: GraphModule, _: object) -> Program:
        self.facts = torch._guards.TracingContext.get().fw_metadata
        return self.plan(module).load()

    def inference(self, module: GraphModule, _: object) -> Program:
        self.facts = torch._guards.TracingContext.get().fw_metadata
        # Tokens come before the inputs, and subclasses are several.
        is_aligned = len(module.graph.find_nodes(op="placeholder")) == len(self.facts.input_info)
        static = self.facts.static_input_indices if self._settings.freezing and is_aligned else ()
        frozen = [position for position in static if position not in self._unwatched]
        self.inference_plan = self.plan(module, frozen)
        return self.inference_plan.load()

    def plan(self, module: GraphModule, frozen: Sequence[int] = ()) -> Plan:
        restore_linear_layers(module)
        count_offsets_as_stated(module)
        options = Options(self._settings.strict, frozen, True, self._settings.dump, may_guard=True)
        plan = make_plan(module, options)
        for operator, reason in plan.left_to_torch.items():
            self._settings.report(operator, reason)
        return plan


def _is_mutated(info: Any) -> bool:
    return bool(info.mutates_data or info.mutates_metadata)


def _needs_no_wrapper(facts: Any) -> bool:
    tensors = (*facts.subclass_inp_meta, *facts.subclass_fw_graph_out_meta)
    # The graph gives a view of what it writes to an input, and the wrapper one of that input.
    viewed = [x.base_idx for x in facts.output_info if x.output_type.name == "alias_of_input"]
    return (
        # A graph that only takes views counts as inference: the wrapper shows them to autograd.
        not (viewed and torch.is_grad_enabled())
        and not any(info.requires_grad for info in facts.output_info)
        and not facts.mutated_inp_runtime_indices
        and not any(facts.input_info[position].mutates_data for position in viewed)
        and not any(info.mutates_storage_metadata for info in facts.input_info)
        and not facts.num_intermediate_bases
        and not facts.tokens
        and facts.grad_enabled_mutation is None
        and all(type(tensor).__name__ == "PlainTensorMeta" for tensor in tensors)
    )


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """For the operators that the compiler lacks. Dynamo writes some in-place sums with `fma`."""
    return {inductor_prims.fma: lambda a, b, addend: a * b + addend} | {
        operator: function
        for operator, function in decomposition_table.items()
        if isinstance(operator, torch._ops.OpOverload)
        and operator.namespace == "aten"
        and not operator._schema.is_mutable
        and not _native.supports_operator(str(operator))
    }
