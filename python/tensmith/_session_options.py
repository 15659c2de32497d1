"""ONNX Runtime's options, as far as scripts that are written for it need them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tensmith._native import Error

_PROVIDER = "CPUExecutionProvider"

# The configuration entries that only tune ONNX Runtime's own threads, memory and rewrites.
_TUNING_ENTRIES = (
    "mlas.",
    "optimization.",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)


class GraphOptimizationLevel(IntEnum):
    """Has no effect: tensmith always optimizes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Only the thread count and the fixed sizes have an effect. Profiles and files are refused."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    fixed_sizes: dict[str, int] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.fixed_sizes[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        if not key.startswith(_TUNING_ENTRIES):
            raise Error(f"the configuration entry {key!r} is not supported")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"the options have no configuration entry {key!r}")
        return self._entries[key]


@dataclass(slots=True)
class RunOptions:
    """Has no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: tensmith logs nothing."""


def check_options(options: SessionOptions) -> None:
    """The options may also be ONNX Runtime's own."""
    if options.enable_profiling:
        raise Error("enable_profiling is not supported; use the command `tensmith profile`")
    if options.optimized_model_filepath:
        raise Error("optimized_model_filepath is not supported; use tensmith.compile(model).save")


def check_providers(providers: Sequence[str | tuple[str, Any]] | None) -> None:
    """Like ONNX Runtime, falls back to the CPU with a warning."""
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != _PROVIDER:
            warnings.warn(f"{name} is not available; the model runs on the CPU", stacklevel=3)
