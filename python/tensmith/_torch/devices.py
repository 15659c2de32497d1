"""Which device computes each call of an ATen graph, and how code is compiled for a GPU."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tensmith import _native
from tensmith._gpu import nvidia

_COPIES = {"_to_copy", "copy_", "to", "type_as"}


def tensors_in(value: Any) -> Iterator[Any]:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, torch.Tensor):
            yield item


def gpus_in(values: Iterable[Any]) -> list[int]:
    return sorted({x.device.index for value in values for x in tensors_in(value) if x.is_cuda})


def gpus_of_dynamo(module: GraphModule) -> list[int]:
    return gpus_in(node.meta.get("example_value") for node in module.graph.nodes)


def gpu_of(call: Node) -> int | None:
    """None for the CPU."""
    gpus = gpus_in(_values_of(call))
    return gpus[0] if gpus else None


def crossing(call: Node) -> str | None:
    """Why no one device can compute a call. A CPU tensor of rank 0 is at home on any."""
    tensors = [x for value in _values_of(call) for x in tensors_in(value)]
    if all(x.is_cpu for x in tensors):
        return None
    homes = sorted({str(x.device) for x in tensors if x.dim() > 0 or not x.is_cpu})
    return f"it has tensors on {' and '.join(homes)}" if len(homes) > 1 else None


def is_copy(call: Node) -> bool:
    return getattr(call.target, "_opname", None) in _COPIES


def precision() -> str:
    """One setting covers products and convolutions, so both must allow tf32."""
    backends = torch.backends
    allows = backends.cuda.matmul.fp32_precision == backends.cudnn.conv.fp32_precision == "tf32"
    return "tf32" if allows else "fp32"


def compilation_for(gpu: int) -> tuple[str, str, str]:
    """The target, the precision and NVRTC's version: all that decides the code, but the graph."""
    return nvidia.target_of(gpu), precision(), _nvrtc_version()


@functools.cache
def _nvrtc_version() -> str:
    nvidia.preload_nvrtc()
    return _native.nvrtc_version()


def _values_of(call: Node) -> list[Any]:
    return [node.meta.get("val") for node in (call, *call.all_input_nodes)]
