"""Dynamic sizes: SymPy expressions as nodes, which fold to constants in each plan."""

import functools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import sympy
import torch

from .graph import Graph, Refusal, Size, Value

# By the name of the expression's class.
_CHAINED = {
    **{"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "And": "And", "Or": "Or"},
    **{"Mod": "Mod", "PythonMod": "Mod", "Pow": "Pow", "PowByNatural": "Pow", "Equality": "Equal"},
    **{"StrictLessThan": "Less", "LessThan": "LessOrEqual"},
    **{"StrictGreaterThan": "Greater", "GreaterThan": "GreaterOrEqual"},
}
_ROUNDINGS = ("TruncToInt", "FloorToInt", "floor", "CeilToInt", "ceiling")
_OF_FLOATS = {
    **{"Add": "Add", "Mul": "Mul", "Pow": "Pow", "FloatPow": "Pow"},
    **{"FloatTrueDiv": "Div", "IntTrueDiv": "Div", "OpaqueUnaryFn_sqrt": "Sqrt"},
}
_EXACT_DENOMINATOR = 1 << 16


def plain(number: Any) -> Any:
    """A SymInt, SymFloat or SymBool as its expression, or as a number where it is fixed."""
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        number = number.node.expr
    if isinstance(number, sympy.Integer):
        return int(number)
    return float(number) if isinstance(number, sympy.Float) else number


def is_fixed(*sizes: Size) -> bool:
    return all(isinstance(plain(size), int) for size in sizes)


class SizedGraph(Graph):
    def __init__(self) -> None:
        super().__init__()
        self._integers: dict[Any, Value] = {}
        self._spellings: dict[Any, Any] = {}  # of symbols, for messages
        self._conditions: list[Any] = []

    def bind(self, name: str, value: Value) -> None:
        """Gives the symbols in an input's shape their values. Each size is a * symbol + b."""
        for axis, size in enumerate(value.shape):
            if is_fixed(size):
                continue
            actual = sympy.Symbol(f"{name}.shape[{axis}]", integer=True)
            sizes = self.op("Shape", value)
            self._integers[actual] = self.op("Gather", sizes, self.integer(axis))
            for symbol in size.free_symbols - self._integers.keys():
                offset = size.subs(symbol, 0)
                step = size.subs(symbol, 1) - offset
                if not (offset.is_Integer and step.is_Integer and step > 0):
                    raise Refusal(f"the size {size} of input '{name}'")
                self._spellings[symbol] = (actual - offset) / step
                self._integers[symbol] = self._floor_divide(actual - offset, step)
            if size.xreplace(self._spellings) != actual or not size.is_Symbol:
                self._conditions.append(sympy.Eq(actual, size, evaluate=False))

    def guard(self, conditions: Iterable[Any]) -> Value | None:
        """A list [1], which no plan can be made for unless the sizes meet the conditions.

        A trace holds only where the module would have taken the same branches.
        """
        one = None
        for condition in dict.fromkeys([*self._conditions, *conditions]):
            if condition is sympy.true or not condition.free_symbols <= self._integers.keys():
                continue
            count = self.op("Where", self.integer(condition), self.ints([1]), self.ints([-1]))
            one = self.op("Tile", one or self.ints([1]), count)
            with sympy.evaluate(False):
                spelled = condition.xreplace(self._spellings)
            self.name(one, f"the module was traced only for sizes where {spelled}")
        return one

    def ints(self, sizes: Sequence[Size]) -> Value:
        if is_fixed(*sizes):
            return self.constant(torch.tensor([plain(size) for size in sizes], dtype=torch.int64))
        return self.op("Concat", *(self._listed(self.integer(size)) for size in sizes), axis=0)

    def number(self, number: Any, dtype: torch.dtype = torch.float32) -> Value:
        """Floats of any type are FP32, as arithmetic on them is."""
        number = plain(number)
        dtype = torch.float32 if dtype.is_floating_point else dtype
        if not isinstance(number, sympy.Basic):
            exact = torch.float64 if isinstance(number, float) else None
            return self.constant(torch.tensor(number, dtype=exact).to(dtype))
        is_whole = number.is_integer or number.is_Relational
        return self.cast(self.integer(number) if is_whole else self._real(number), dtype)

    def integer(self, size: Size) -> Value:
        size = sympy.sympify(size)
        if size not in self._integers:
            self._integers[size] = self._translate(size)
        return self._integers[size]

    def _listed(self, scalar: Value) -> Value:
        return self.op("Unsqueeze", scalar, self.ints([0]))

    def _chain(self, op: str, operands: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.op, op), operands)

    def _floor_divide(self, above: Size, below: Size) -> Value:
        a, b = self.integer(above), self.integer(below)
        return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)

    def _translate(self, size: Any) -> Value:
        kind, parts = type(size).__name__, size.args
        if size.is_Integer:
            return self.constant(torch.tensor(int(size)))
        if size in (sympy.true, sympy.false):
            return self.constant(torch.tensor(bool(size)))
        if kind in ("FloorDiv", "CleanDiv"):
            return self._floor_divide(*parts)
        if kind == "Unequality":
            return self.op("Not", self._chain("Equal", map(self.integer, parts)))
        if kind in ("Not", "Abs"):
            return self.op(kind, self.integer(parts[0]))
        if kind in _ROUNDINGS:
            return self._round(kind, parts[0])
        if kind in _CHAINED and not (kind == "Pow" and not parts[1].is_nonnegative):
            return self._chain(_CHAINED[kind], map(self.integer, parts))
        if size.is_Symbol:
            raise Refusal("a size that depends on the data")
        raise Refusal(f"the dynamic size {size}; make the sizes in it fixed")

    def _round(self, kind: str, number: Any) -> Value:
        """In integers, since FP32 would now and then round another way than Python's doubles."""
        rounds_up = kind in ("CeilToInt", "ceiling")
        if type(number).__name__ == "OpaqueUnaryFn_sqrt" and not rounds_up:
            square = self.integer(_whole(number.args[0]))
            root = self.op("Sqrt", self.cast(square, torch.float32))
            near = self.cast(self.op("Round", root), torch.int64)
            is_over = self.op("Greater", self.op("Mul", near, near), square)
            return self.op("Sub", near, self.cast(is_over, torch.int64))
        above, below = _as_fraction(number)
        if kind == "TruncToInt":
            return self.op("Div", self.integer(above), self.integer(below))
        if rounds_up:
            return self.op("Neg", self._floor_divide(-above, below))
        return self._floor_divide(above, below)

    def _real(self, number: Any) -> Value:
        kind = type(number).__name__
        if number.is_Number:
            return self.number(float(number))
        if number.is_integer or kind == "ToFloat":
            return self.cast(self.integer(_whole(number)), torch.float32)
        if kind not in _OF_FLOATS:
            raise Refusal(f"the dynamic number {number}; make the sizes in it fixed")
        parts = [self._real(part) for part in number.args]
        op = _OF_FLOATS[kind]
        return self.op(op, *parts) if len(parts) == 1 else self._chain(op, parts)


def _whole(number: Any) -> Any:
    number = number.args[0] if type(number).__name__ == "ToFloat" else number
    if not number.is_integer:
        raise Refusal(f"the dynamic size made from {number}; make the sizes in it fixed")
    return number


def _exact_fraction(number: Any) -> tuple[Any, Any]:
    """For sums and products that a double holds without rounding."""
    if number.is_Float and Fraction(float(number)).denominator <= _EXACT_DENOMINATOR:
        return float(number).as_integer_ratio()
    if not (number.is_Add or number.is_Mul):
        return _whole(number), 1
    parts = [_exact_fraction(part) for part in number.args]
    below = math.prod(part[1] for part in parts)
    if number.is_Mul:
        return math.prod(part[0] for part in parts), below
    return sum(top * (below // bottom) for top, bottom in parts), below


def _as_fraction(number: Any) -> tuple[Any, Any]:
    """One division at the end cannot round a quotient across a whole number."""
    if type(number).__name__ not in ("IntTrueDiv", "FloatTrueDiv"):
        return _exact_fraction(number)
    (a, b), (c, d) = map(_exact_fraction, number.args)
    return a * d, b * c
