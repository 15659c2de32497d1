"""Entry points share state by name, so one buffer must have one name in all their programs."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

from tensmith._native import Error
from tensmith._tensors import is_torch


def check_state_names(programs: Mapping[str, Any], state: Set[str]) -> None:
    seen: dict[object, tuple[str, str]] = {}
    for entry, program in programs.items():
        for memory, name in _used_tensors(program).items():
            first_entry, first_name = seen.setdefault(memory, (entry, name))
            if first_name != name and not state.isdisjoint((first_name, name)):
                raise Error(
                    f"'{first_name}' of the entry point '{first_entry}' and '{name}' of '{entry}' "
                    "are one tensor, which is updated; entry points share state by name, so export "
                    "them from modules that reach it by the same attributes"
                )


def _used_tensors(program: Any) -> dict[object, str]:
    """By their memory. Of tied tensors, the compiler keeps the first name."""
    tensors = {**program.state_dict, **program.constants}
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    names: dict[object, str] = {}
    used = set()
    for spec in program.graph_signature.input_specs:
        tensor = tensors.get(spec.target)
        if tensor is None or not is_torch(tensor) or tensor.numel() == 0:
            continue
        memory = (tensor.device, tensor.data_ptr())
        names.setdefault(memory, spec.target)
        if nodes[spec.arg.name].users:
            used.add(memory)
    return {memory: name for memory, name in names.items() if memory in used}
