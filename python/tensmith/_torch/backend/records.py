"""Records the plan of an inference graph under Dynamo's graph, so that a later process needs no
AOTAutograd, whose tracing takes longer than the compiler does.

Only graphs of PyTorch's own functions on plain tensors are recorded, since no key could tell what
other code does.
"""

from __future__ import annotations

import dataclasses
import json
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tensmith import _cache
from tensmith._torch import devices
from tensmith._torch.backend.settings import Compiled, Settings
from tensmith._torch.part import Interface, find_part
from tensmith._torch.plan import Plan

_NATIVE_MODULES = {"torch", "torch._C", "_operator", "math", "builtins"}
_PYTHON_MODULES = {"torch", "torch.functional", "torch.nn.functional", "torch.amp.autocast_mode"}
_CONSTANTS = (
    *(bool, int, float, complex, str, type(None), type(...), torch.dtype, torch.device),
    *(torch.layout, torch.memory_format, torch.Size, Node),
)


class _Unrecordable(Exception):
    pass


def find_or_make(
    module: GraphModule,
    inputs: Sequence[Any],
    settings: Settings,
    trace: Callable[[Sequence[Any]], Compiled],
) -> Compiled:
    try:
        key = _key(module, inputs, settings)
    except _Unrecordable:
        return trace(inputs)
    environment = torch._guards.TracingContext.get().fake_mode.shape_env
    symbols = [x for x in inputs if isinstance(x, torch.SymInt) and x.node.has_hint()]
    if (found := _find(key, environment, symbols)) is not None:
        return found
    compiled = trace(inputs)
    plan = compiled.plan
    if plan is None or plan.constants or plan.left_to_torch:
        return compiled
    guards = environment.get_pruned_guards(symbols)
    record = {
        "source": plan.source,
        "parts": [(part.key, dataclasses.asdict(part.interface)) for part in plan.parts],
        "mutated": compiled.mutated,
        "dynamic_axes": compiled.dynamic_axes,
        "guards": environment.produce_guards_expression(symbols, guards=guards),
    }
    _cache.write(key, json.dumps(record).encode())
    return _from_plan(plan, record)


def _find(key: str, environment: Any, symbols: list[Any]) -> Compiled | None:
    if (contents := _cache.read(key)) is None:
        return None
    record = json.loads(contents)
    guards, sizes = record["guards"], [symbol.node.hint for symbol in symbols]
    if guards and not environment.evaluate_guards_expression(guards, sizes):
        return None
    found = [find_part(name, Interface(**interface)) for name, interface in record["parts"]]
    if len(parts := [part for part in found if part is not None]) < len(found):
        return None
    if guards:
        # On the symbols themselves, this has Dynamo check what tracing had assumed.
        environment.evaluate_guards_expression(guards, symbols)
    return _from_plan(Plan(record["source"], parts), record)


def _from_plan(plan: Plan, record: dict[str, Any]) -> Compiled:
    """What remains of AOTAutograd's wrapper for such a graph."""
    program, mutated, dynamic_axes = plan.load(), record["mutated"], record["dynamic_axes"]

    def run(*inputs: Any) -> list[Any]:
        if mutated:
            torch.autograd.graph.increment_version([inputs[position] for position in mutated])
        was_enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)
        try:
            outputs = program(list(inputs))
        finally:
            torch._C._set_grad_enabled(was_enabled)
        for position, axes in dynamic_axes:
            # The graph after a break then takes these axes as dynamic from the start.
            outputs[position]._dynamo_propagated_dynamic_indices = set(axes)
        return outputs

    return Compiled(run, mutated)


def _key(module: GraphModule, inputs: Sequence[Any], settings: Settings) -> str:
    context = torch._guards.TracingContext.try_get()
    placeholders = module.graph.find_nodes(op="placeholder")
    if settings.dump or context is None or context.fake_mode is None:
        raise _Unrecordable
    if (environment := context.fake_mode.shape_env) is None or len(placeholders) != len(inputs):
        raise _Unrecordable
    sharers: dict[int, int] = {}
    facts = [
        (torch.__version__, torch.version.git_version, settings.freezing),
        _global_state(),
        _gpu_state(module),
        [_describe_input(node, x, sharers) for node, x in zip(placeholders, inputs, strict=True)],
        [_describe_call(node) for node in module.graph.nodes],
        # Tracing takes these as given.
        [guard.expr for guard in environment.guards],
        environment.var_to_range,
    ]
    return _cache.key_of("record", repr(facts))


def _global_state() -> tuple[Any, ...]:
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        raise _Unrecordable
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_autocast_dtype("cpu"),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.mkldnn.enabled,
        torch.backends.cuda.flash_sdp_enabled(),  # these two rule the CPU's attention too
        torch.backends.cuda.math_sdp_enabled(),
    )


def _gpu_state(module: GraphModule) -> tuple[Any, ...]:
    gpus = devices.gpus_of_dynamo(module)
    if not gpus:
        return ()
    if torch.version.hip:
        raise _Unrecordable
    return (
        [
            (gpu, torch.cuda.get_device_capability(gpu), devices.compilation_for(gpu))
            for gpu in gpus
        ],
        torch.cuda.current_device(),
        torch.is_autocast_enabled("cuda"),
        torch.get_autocast_dtype("cuda"),
        # These decide the strides of results.
        torch.backends.cudnn.enabled,
        torch.backends.cuda.mem_efficient_sdp_enabled(),
        torch.backends.cuda.cudnn_sdp_enabled(),
        torch._C._get_sdp_priority_order(),
    )


def _describe_input(node: Node, value: Any, sharers: dict[int, int]) -> Any:
    if isinstance(value, torch.SymInt):
        return value
    fake = node.meta.get("example_value")
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or fake is None:
        raise _Unrecordable
    if value.layout != torch.strided or value.is_nested or not (value.is_cpu or value.is_cuda):
        raise _Unrecordable
    # Tracing may make a constant of a Python float, which arrives as a tensor and is read here.
    if any(user.target == "item" for user in node.users):
        raise _Unrecordable
    # Inputs that share memory are traced for their exact places.
    storage = value.untyped_storage()._cdata
    sharer = sharers.setdefault(storage, len(sharers))
    return (
        *(
            type(value),
            value.device,
            value.dtype,
            value.requires_grad,
            value.is_conj(),
            value.is_neg(),
        ),
        *(fake.shape, fake.stride(), fake.storage_offset(), sharer, value.is_inference()),
        node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"),
    )


def _describe_call(node: Node) -> Any:
    def check(value: Any) -> None:
        if type(value) not in _CONSTANTS:
            raise _Unrecordable

    torch.fx.node.map_aggregate((node.args, node.kwargs), check)
    if node.op in ("get_attr", "call_module"):
        raise _Unrecordable
    target = node.target if isinstance(node.target, str) else _own_function(node.target)
    return (node.op, node.name, target, node.args, node.kwargs)


def _own_function(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if str(target).startswith("aten."):
            return str(target)
    elif isinstance(target, types.BuiltinFunctionType):
        module = target.__module__ or ""
        if module in _NATIVE_MODULES or module.startswith("torch._C."):
            return f"{module}.{target.__qualname__}"
    elif isinstance(target, types.FunctionType):
        # A patched function may have copied the names, but its code comes from elsewhere.
        is_own = target.__code__.co_filename.startswith(torch.__path__[0] + "/")
        if is_own and target.__module__ in _PYTHON_MODULES:
            return f"{target.__module__}.{target.__name__}"
    raise _Unrecordable
