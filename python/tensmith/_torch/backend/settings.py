"""What goes into compiling one of Dynamo's graphs, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tensmith._torch.plan import Plan


@dataclass(frozen=True)
class Settings:
    strict: bool
    freezing: bool
    dump: str | None
    report: Callable[[str, str], None]
    """Is told of each operator that is left to PyTorch, and why."""


@dataclass(frozen=True)
class Compiled:
    function: Callable[..., Any]
    mutated: list[int]
    """The positions of the inputs that it may write to."""
    assumes_aliasing: bool = False
    """Whether it was traced for inputs that share memory, and holds only for ones like them."""
    plan: Plan | None = None
    """Present if the plan alone does the graph's work, without AOTAutograd's wrappers."""
    dynamic_axes: list[tuple[int, list[int]]] = field(default_factory=list)
    """The outputs that have symbolic sizes, each with those axes."""
