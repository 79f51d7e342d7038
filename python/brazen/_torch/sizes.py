"""Dynamic sizes: SymPy expressions as nodes, which fold to constants in each plan."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch

from .graph import Graph, Refusal, Size, Value

# By the name of the expression's class.
_CHAINED = {
    **{"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "And": "And", "Or": "Or"},
    **{"Mod": "Mod", "PythonMod": "Mod", "Pow": "Pow", "PowByNatural": "Pow"},
}
_COMPARISONS = {
    **{"==": "Equal", "!=": "Equal", "<": "Less", "<=": "LessOrEqual"},
    **{">": "Greater", ">=": "GreaterOrEqual"},
}
_ROUNDINGS = {
    **{"FloorToInt": "Floor", "floor": "Floor", "CeilToInt": "Ceil", "ceiling": "Ceil"},
    **{"RoundToInt": "Round", "TruncToInt": "Identity"},  # casting truncates
}
_OF_FLOATS = {
    **{"Add": "Add", "Mul": "Mul", "Pow": "Pow", "FloatPow": "Pow", "Max": "Max", "Min": "Min"},
    **{"FloatTrueDiv": "Div", "IntTrueDiv": "Div", "OpaqueUnaryFn_sqrt": "Sqrt"},
}


def plain(number: Any) -> Any:
    """A SymInt, SymFloat or SymBool as its expression, or as a number where it is fixed."""
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        number = number.node.expr
    if isinstance(number, sympy.Integer):
        return int(number)
    return float(number) if isinstance(number, sympy.Float) else number


def is_fixed(*sizes: Size) -> bool:
    return all(isinstance(plain(size), int) for size in sizes)


def is_whole(number: Any) -> bool:
    """Whether a Python number or an expression is an integer or a truth value."""
    if not isinstance(number, sympy.Basic):
        return isinstance(number, int)
    return bool(number.is_integer or number.is_Relational or number.is_Boolean)


class SizedGraph(Graph):
    def __init__(self, parent: Graph | None = None) -> None:
        super().__init__(parent)
        self._integers: dict[Any, Value] = {}
        self._spellings: dict[Any, Any] = {}  # of symbols, for messages
        self._counts: set[Any] = set()
        self._conditions: list[Any] = []
        self._sizes_hold: Value | None = None
        self._assertions: list[tuple[Value, str]] = []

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

    def bind_counts(self, value: Value) -> None:
        """A symbol that first shows in a result's shape is a size that depends on the data."""
        for axis, size in enumerate(value.shape):
            if isinstance(size, sympy.Symbol) and size not in self._integers:
                self._integers[size] = self.op(
                    "Gather", self.op("Shape", value), self.integer(axis)
                )
                self._counts.add(size)

    def assume(self, condition: Any) -> None:
        """For what a trace assumed of such sizes, which only a run can check."""
        if self._counts & getattr(condition, "free_symbols", set()):
            message = f"the module was traced only for results whose sizes have {condition}"
            self.assert_all(self.integer(condition), message)

    def require(self, conditions: Iterable[Any]) -> None:
        """No plan can be made unless the sizes meet the conditions, once results are `checked`.

        A trace holds only where the module would have taken the same branches.
        """
        for condition in dict.fromkeys([*self._conditions, *conditions]):
            if condition is sympy.true or not condition.free_symbols <= self._integers.keys():
                continue
            message = f"the module was traced only for sizes where {self._spell(condition)}"
            so_far = self._sizes_hold or self.integer(sympy.true)
            self._sizes_hold = self.op("Assert", so_far, self.integer(condition), message=message)
        self._conditions.clear()

    def assert_all(self, condition: Value, message: str) -> None:
        """A run fails unless every element is true, once results are `checked`."""
        self._assertions.append((condition, message))

    def checked(self, results: Sequence[Any]) -> list[Any]:
        """Makes the results depend on the checks, since a node that nothing needs is dropped."""
        results = list(results)
        places = [place for place, result in enumerate(results) if isinstance(result, Value)]
        checks = [(place, self._sizes_hold, "") for place in places if self._sizes_hold]
        for place in [place for place in places if 0 not in results[place].shape][:1]:
            checks += [(place, *assertion) for assertion in self._assertions]
        for place, condition, message in checks:
            x = results[place]
            passed = self.op("Assert", x, condition, message=message or None)
            results[place] = Value(passed.handle, x.dtype, x.shape)
        return results

    def _spell(self, condition: Any) -> str:
        """As Python would, with the inputs' own sizes."""
        if isinstance(condition, sympy.And | sympy.Or):
            word = " and " if isinstance(condition, sympy.And) else " or "
            return f"({word.join(map(self._spell, condition.args))})"
        sides = condition.args if condition.is_Relational else [condition]
        with sympy.evaluate(False):
            spelled = [str(side.xreplace(self._spellings)) for side in sides]
        return f" {getattr(condition, 'rel_op', '')} ".join(spelled)

    def ints(self, sizes: Sequence[Size]) -> Value:
        if is_fixed(*sizes):
            return self.constant(torch.tensor([plain(size) for size in sizes], dtype=torch.int64))
        return self.op("Concat", *(self._listed(self.integer(size)) for size in sizes), axis=0)

    def number(self, number: Any, dtype: torch.dtype = torch.float32) -> Value:
        """A 16-bit float is FP32, as arithmetic on it is."""
        number = plain(number)
        dtype = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
        if not isinstance(number, sympy.Basic):
            exact = torch.float64 if isinstance(number, float) else None
            return self.constant(torch.tensor(number, dtype=exact).to(dtype))
        return self.cast(self.integer(number) if is_whole(number) else self._real(number), dtype)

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
        if size.is_Relational:
            fits = all(is_whole(x) and not (x.is_Integer and abs(x) >= 2**63) for x in parts)
            sides = map(self.integer if fits else self._real, parts)
            answer = self.op(_COMPARISONS[size.rel_op], *sides)
            return self.op("Not", answer) if size.rel_op == "!=" else answer
        if kind in ("Not", "Abs"):
            return self.op(kind, self.integer(parts[0]))
        if kind in _ROUNDINGS:
            return self.cast(self.op(_ROUNDINGS[kind], self._real(parts[0])), torch.int64)
        if kind in _CHAINED and not (kind == "Pow" and not parts[1].is_nonnegative):
            return self._chain(_CHAINED[kind], map(self.integer, parts))
        if size.is_Symbol:
            raise Refusal("a size that depends on the data")
        raise Refusal(f"the dynamic size {size}; make the sizes in it fixed")

    def _real(self, number: Any) -> Value:
        """In FP64, so that it rounds as Python's floats do."""
        kind = type(number).__name__
        if number.is_Number:
            return self.number(float(number), torch.float64)
        if number.is_integer:
            return self.cast(self.integer(number), torch.float64)
        if kind == "ToFloat":
            return self._real(number.args[0])
        if kind not in _OF_FLOATS:
            raise Refusal(f"the dynamic number {number}; make the sizes in it fixed")
        parts = [self._real(part) for part in number.args]
        op = _OF_FLOATS[kind]
        return self.op(op, *parts) if len(parts) == 1 else self._chain(op, parts)
