"""Writes the Python function of a plan, a statement at a time."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from tensmith._torch.graph_text import attribute_of
from tensmith._torch.layouts import parent_of, written_by
from tensmith._torch.sizes import NUMBERS, KnownSizes, is_formula

_VARIABLE = re.compile(r"\bv\d+\b")


class PythonCode:
    def __init__(self, placeholders: Sequence[Node]):
        self.sizes = KnownSizes()
        self.constants: list[Any] = []
        self._variables: dict[Node, str] = {}
        self._lines = [f"[{', '.join(map(self.declare, placeholders))}] = inputs", "inputs.clear()"]
        # Plain symbols come first, since the other sizes may follow from them.
        for only_symbols in (True, False):
            for node in placeholders:
                self.learn_sizes(node, only_symbols)

    def declare(self, node: Node) -> str:
        return self._variables.setdefault(node, f"v{len(self._variables)}")

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def learn_sizes(self, node: Node, only_symbols: bool = False) -> None:
        """Call it once the node's variable has its value."""
        value, variable = node.meta.get("val"), self._variables[node]
        numbers = [(value, variable)]
        if isinstance(value, torch.Tensor) and not value.is_nested:
            numbers = [(size, f"{variable}.size({axis})") for axis, size in enumerate(value.shape)]
        for number, source in numbers:
            if only_symbols and not (
                isinstance(number, torch.SymInt) and number.node.expr.is_Symbol
            ):
                continue
            if (name := self.sizes.learn(number)) is not None:
                self.emit(f"{name} = {source}")

    def formula(self, node: Node) -> str | None:
        """For a number that needs no computing but from known sizes."""
        value = node.meta.get("val")
        return (
            self.sizes.python(value) if isinstance(value, NUMBERS) and is_formula(value) else None
        )

    def holds(self, node: Node) -> bool:
        """Whether the value exists here, or is only a view or a formula of what does."""
        while node not in self._variables and node.op != "get_attr":
            if (parent := parent_of(node)) is None:
                return self.formula(node) is not None
            if written_by(node) is None and not all(
                self.holds(source) for source in node.all_input_nodes if source is not parent
            ):
                return False
            node = parent
        return True

    def value(self, argument: Any) -> str:
        """An expression for an argument of a call. It first takes the views that it needs."""
        if isinstance(argument, Node):
            return self._node(argument)
        if isinstance(argument, list | tuple):
            items = "".join(f"{self.value(item)}, " for item in argument)
            return f"[{items}]" if isinstance(argument, list) else f"({items})"
        if isinstance(argument, dict):
            return f"{{{', '.join(f'{key!r}: {self.value(x)}' for key, x in argument.items())}}}"
        if isinstance(argument, int | float):
            return str(self.sizes.python(argument))
        if isinstance(argument, str | torch.dtype | torch.layout | torch.memory_format | None):
            return repr(argument)
        if isinstance(argument, torch._ops.OpOverload) and argument.namespace == "aten":
            return f"torch.ops.{argument}"
        self.constants.append(argument)
        return f"constants[{len(self.constants) - 1}]"

    def call(self, node: Node) -> None:
        """Has PyTorch compute a node."""
        arguments = [self.value(argument) for argument in node.args]
        arguments += [f"{name}={self.value(argument)}" for name, argument in node.kwargs.items()]
        if node.target is operator.getitem:
            expression = "{}[{}]".format(*arguments)
        else:
            expression = f"{self.value(node.target)}({', '.join(arguments)})"
        self.emit(f"{self.declare(node)} = {expression}")
        self.learn_sizes(node)

    def finish(self, results: Any) -> str:
        """Each variable is deleted after its last use."""
        returned = self.value(list(results))
        lines = [*self._lines, f"return {returned}"]
        defined = set(self._variables.values())
        last_use = {name: i for i, line in enumerate(lines) for name in _VARIABLE.findall(line)}
        dead: dict[int, list[str]] = {}
        for name in sorted(defined & last_use.keys()):
            dead.setdefault(max(last_use[name], 1), []).append(name)
        for position in dead.keys() - {len(lines) - 1}:
            lines[position] += f"; del {', '.join(dead[position])}"
        return "def run(inputs):\n" + "".join(f"    {line}\n" for line in lines)

    def _node(self, node: Node) -> str:
        chain = []
        while node not in self._variables and (parent := parent_of(node)) is not None:
            chain.append(node)
            node = parent
        if node.op == "get_attr" and node not in self._variables:
            constant = self.value(attribute_of(node))
            self.emit(f"{self.declare(node)} = {constant}")
        text = self._variables.get(node) or self.formula(node)
        assert text is not None, f"nothing gives the value of {node}"
        for view in reversed(chain):
            if written_by(view) is None:
                self.call(view)
            else:
                self.emit(f"{self.declare(view)} = {text}")
            text = self._variables[view]
        return text
