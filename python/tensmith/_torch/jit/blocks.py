"""The FX graphs that a trace builds: one for the function, and one inside it for each transform."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx._lazy_graph_module import _LazyGraphModule

from tensmith._native import Error
from tensmith._torch.sizes import SYMBOLIC

aten = torch.ops.aten

# By the name of the SymPy class. Those of two operands fold over more.
_NUMBER_FUNCTIONS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": torch.sym_not,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "Where": torch.sym_ite,
    "ToFloat": torch.sym_float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "OpaqueUnaryFn_sqrt": torch.sym_sqrt,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
}


def sizes_of(value: Any) -> Any:
    """Of a node's value, which is no tracer and must not reach the trace."""
    with torch._C.DisableTorchFunction():
        return value.shape


class Block:
    """A graph under construction. What it uses of the blocks around it becomes its arguments."""

    def __init__(self, parent: Block | None = None, transform: str = "") -> None:
        self.parent = parent
        self.transforms: tuple[str, ...] = (*parent.transforms, transform) if parent else ()
        self.is_differentiated = "vjp" in self.transforms or "jvp" in self.transforms
        self.graph = fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.is_open = True
        self.origin = ""  # the user's line, for the nodes to come
        self.draws = ""  # an operator that draws random numbers, here or in an inner block
        self.closure: dict[fx.Node, fx.Node] = {}  # from the parent's nodes to arguments
        self._arguments: list[fx.Node] = []
        self._numbers: dict[Any, fx.Node] = {}
        self._axes: dict[sympy.Symbol, tuple[fx.Node, int]] = {}

    def argument(self, value: Any) -> fx.Node:
        with self.graph.inserting_after(
            self._arguments[-1] if self._arguments else self.graph._root
        ):
            node = self.graph.placeholder(f"input_{len(self._arguments)}")
        self._arguments.append(node)
        return self._with_value(node, value)

    def call(self, target: Any, args: Any, kwargs: dict[str, Any], value: Any) -> fx.Node:
        node = self.graph.call_function(target, tuple(args), kwargs)
        node.meta["stack_trace"] = self.origin
        return self._with_value(node, value)

    def attribute(self, held: Any, value: Any = None) -> fx.Node:
        name = f"held_{len(self.attributes)}"
        self.attributes[name] = held
        return self._with_value(self.graph.create_node("get_attr", name), value)

    def reach(self, node: fx.Node) -> fx.Node:
        """The node of this graph that stands for one of this or an enclosing graph."""
        if node.graph is self.graph:
            return node
        assert self.parent is not None
        outer = self.parent.reach(node)
        if outer not in self.closure:
            self.closure[outer] = self.argument(outer.meta["val"])
        return self.closure[outer]

    def close_over(self, outer: Sequence[fx.Node]) -> None:
        """Makes these the last arguments, in this order, as blocks of one call must agree."""
        for node in outer:
            argument = self.reach(node)
            if argument is not self._arguments[-1]:
                self._arguments[-1].append(argument)
                self._arguments.remove(argument)
                self._arguments.append(argument)

    def module(self) -> fx.GraphModule:
        return _LazyGraphModule(
            self.attributes, self.graph
        )  # any other leaves its source in a cache

    def knows(self, symbol: sympy.Symbol) -> bool:
        is_here = symbol in self._numbers or symbol in self._axes
        return is_here or (self.parent is not None and self.parent.knows(symbol))

    def number(self, expression: Any) -> Any:
        """A Python number or a node for a SymPy expression."""
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._numbers:
            self._numbers[expression] = self._compute(expression)
        return self._numbers[expression]

    def _compute(self, expression: Any) -> Any:
        if expression in self._axes:
            tensor, axis = self._axes[expression]
            return self.call(
                aten.sym_size.int, (tensor, axis), {}, sizes_of(tensor.meta["val"])[axis]
            )
        if expression.is_Symbol:
            if self.parent is None:
                raise Error("a stride of a dynamic tensor, or a number of another trace, is used")
            return self.reach(self.parent.number(expression))
        if isinstance(expression, sympy.Piecewise):  # of a condition that is used as an integer
            (then, condition), (otherwise, _) = expression.args
            return self._apply(torch.sym_ite, *map(self.number, (condition, then, otherwise)))
        operands = [self.number(operand) for operand in expression.args]
        if isinstance(expression, sympy.Abs):
            return self._apply(torch.sym_max, *operands, self._apply(operator.neg, *operands))
        function = _NUMBER_FUNCTIONS.get(type(expression).__name__)
        if function is None:
            raise Error(f"cannot compute {expression} from Python numbers; use tensor operators")
        if len(operands) > 2 and function is not torch.sym_ite:
            return functools.reduce(functools.partial(self._apply, function), operands)
        return self._apply(function, *operands)

    def _apply(self, function: Any, *operands: Any) -> fx.Node:
        values = fx.map_arg(operands, lambda node: node.meta["val"])
        return self.call(function, operands, {}, function(*values))

    def _with_value(self, node: fx.Node, value: Any) -> fx.Node:
        node.meta["val"] = value
        if isinstance(value, SYMBOLIC) and value.node._expr.is_Symbol:
            self._numbers.setdefault(value.node._expr, node)
        elif isinstance(value, torch.Tensor):
            for axis, size in enumerate(sizes_of(value)):
                if isinstance(size, torch.SymInt) and size.node._expr.is_Symbol:
                    self._axes.setdefault(size.node._expr, (node, axis))
        return node
