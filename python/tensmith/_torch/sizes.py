"""Symbolic sizes, as Python for the code between compiled parts, and as text for the compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.printers import PythonPrinter

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
NUMBERS = (*SYMBOLIC, int, float)

_INTEGER_FUNCTIONS = {"Add", "Mul", "Max", "Min", "FloorDiv", "CleanDiv", "Mod", "PythonMod"}
_LARGEST_EXPONENT = 16


def is_formula(value: Any) -> bool:
    """Whether a number follows from the sizes of the inputs alone.

    PyTorch rewrites a number that comes from data as if the assertions about it held, so such a
    number has to be computed as the graph says.
    """
    return not isinstance(value, SYMBOLIC) or not free_unbacked_symbols(value.node._expr)


def dtype_of_number(number: Any) -> torch.dtype:
    if isinstance(number, torch.SymBool | bool):
        return torch.bool
    return torch.float64 if isinstance(number, torch.SymFloat | float) else torch.int64


def typical(size: Any) -> int:
    """A likely value, which adds no guard."""
    if isinstance(size, int):
        return size
    if size.node.has_hint():
        return int(size.node.hint)
    expr = size.node.expr
    return int(expr.xreplace(dict.fromkeys(expr.free_symbols, sympy.Integer(64))))


class KnownSizes:
    """The sizes that the Python code so far has given a variable."""

    def __init__(self) -> None:
        self._variables: dict[sympy.Expr, str] = {}
        self._printer = PythonPrinter()

    def learn(self, number: Any) -> str | None:
        """Gives the variable to assign a number to, unless it follows from what is known."""
        if not isinstance(number, SYMBOLIC) or self.python(number) is not None:
            return None
        expr = number.node.expr
        name = expr.name if expr.is_Symbol else f"n{len(self._variables)}"
        return self._variables.setdefault(expr, name)

    def python(self, number: Any) -> str | None:
        expr = number.node.expr if isinstance(number, SYMBOLIC) else number
        if not isinstance(expr, sympy.Basic):
            return repr(expr) if expr == expr and abs(expr) != float("inf") else f"float('{expr}')"
        if expr in self._variables:
            return self._variables[expr]
        if not expr.free_symbols <= self._variables.keys():
            return None
        return str(self._printer.doprint(expr))


@dataclass(frozen=True)
class SizeArgument:
    """A symbol of a compiled part, whose value Python computes."""

    python: str
    low: int | None
    high: int | None


class PartSizes:
    """Writes sizes in SymPy's notation, and collects the symbols that they need."""

    def __init__(self, known: KnownSizes):
        self._known = known
        self._names: dict[tuple[str, bool], str] = {}
        self.arguments: dict[str, SizeArgument] = {}

    def text(self, number: Any, *, is_extent: bool = False) -> str:
        """The extent of an input may hold no symbol that can be negative."""
        expr, environment = number.node.expr, number.node.shape_env
        is_usable = expr.free_symbols and all(
            self._known.python(symbol) and (not is_extent or _range(environment, symbol)[0] >= 0)
            for symbol in expr.free_symbols
        )
        if is_usable or expr.is_Integer:
            return formula_text(expr, lambda part: self._argument(part, environment, False))
        return self._argument(expr, environment, is_extent)

    def _argument(self, expr: sympy.Expr, environment: Any, is_extent: bool) -> str:
        python = self._known.python(expr)
        assert python is not None, f"nothing gives the size {expr}"
        low, high = _range(environment, expr)
        is_narrowed = is_extent and low < 0
        own_name = expr.name if expr.is_Symbol and not is_narrowed else f"t{len(self._names)}"
        name = self._names.setdefault((python, is_narrowed), own_name)
        self.arguments[name] = SizeArgument(python, *_finite(0 if is_narrowed else low, high))
        return f"Symbol('{name}')"


def formula_text(expr: sympy.Expr, other: Any) -> str:
    """`other` writes a symbol, or a part that is no integer arithmetic."""
    kind, operands = type(expr).__name__, expr.args
    if expr.is_Integer:
        return f"Integer({expr})"
    if kind in ("CeilToInt", "FloorToInt") and type(operands[0]).__name__ == "IntTrueDiv":
        dividend, divisor = operands[0].args
        if divisor.is_Integer and divisor > 0:
            function = "CeilDiv" if kind == "CeilToInt" else "FloorDiv"
            return f"{function}({formula_text(dividend, other)}, Integer({divisor}))"
    is_power = kind == "Pow" and operands[1].is_Integer and 0 < operands[1] <= _LARGEST_EXPONENT
    if (is_power or kind in _INTEGER_FUNCTIONS) and all(part.is_integer for part in operands):
        return f"{kind}({', '.join(formula_text(part, other) for part in operands)})"
    return str(other(expr))


def finite_range(number: Any) -> tuple[int | None, int | None]:
    """The bounds of a number as the graph computes it, before any assertion equates it."""
    return _finite(*_range(number.node.shape_env, number.node._expr))


def _range(environment: Any, expr: sympy.Expr) -> tuple[Any, Any]:
    bounds = environment.bound_sympy(expr)
    return bounds.lower, bounds.upper


def _finite(low: Any, high: Any) -> tuple[int | None, int | None]:
    return (int(low) if low > -(2**62) else None, int(high) if high < 2**62 else None)
