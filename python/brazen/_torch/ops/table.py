"""The table of ops, and what their lowerings share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ..graph import Size, Value, type_code
from ..sizes import SizedGraph, plain

Operand = Any  # a Value, a Python number or an expression of sizes
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[str, Callable[..., Any]] = {}


def full_name(name: str) -> str:
    """Of OP.OVERLOAD, or OP for its default overload, with NAMESPACE. unless it is ATen's."""
    name = name if "." in name else f"{name}.default"
    return name if name.count(".") == 2 else f"aten.{name}"


def lowers(
    *names: str, table: dict[str, Callable[..., Any]] = LOWERINGS
) -> Callable[[Lowering], Lowering]:
    """The function gets the builder and then every argument of the op's schema, in order.

    It gives a value, or a sequence of them in which None marks one that it cannot make.
    """

    def register(function: Lowering) -> Lowering:
        table.update(dict.fromkeys(map(full_name, names), function))
        return function

    return register


class Builder(SizedGraph):
    # Of the (first) result of the op in hand.
    example: torch.Tensor
    dtype: torch.dtype = torch.float32
    shape: tuple[Size, ...]

    def expect(self, example: torch.Tensor) -> None:
        self.example, self.dtype = example, example.dtype.to_real()
        self.shape = tuple(map(plain, example.shape))
        type_code(self.dtype)

    def number(self, number: Any, dtype: torch.dtype | None = None) -> Value:
        """A float as wide as the op's arithmetic, unless a type is given."""
        return super().number(number, dtype or torch.promote_types(self.dtype, torch.float32))

    def operand(self, x: Operand, dtype: torch.dtype | None = None) -> Value:
        """`x` in the type that an op computes in, which is its result's unless one is given."""
        dtype = dtype or self.dtype
        if not isinstance(x, Value):
            return self.number(x, dtype)
        # Arithmetic on 16-bit floats is done in FP32.
        is_wide_enough = x.dtype == torch.float32 and dtype in (torch.float16, torch.bfloat16)
        return x if x.dtype == dtype or is_wide_enough else self.cast(x, dtype)

    def apply(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        return self.op(op, *map(self.operand, operands), **attributes)

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        return self.op("Reshape", x, self.ints(shape), allowzero=1)

    def expand(self, x: Value, shape: Sequence[Size]) -> Value:
        return self.op("Expand", x, self.ints(shape))

    def filled(self, number: Operand, shape: Sequence[Size]) -> Value:
        return self.expand(self.operand(number), shape)

    def slice(self, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
        return self.op("Slice", x, *(self.ints([number]) for number in (start, end, axis, step)))

    def move_axis(self, x: Value, rank: int, source: int, target: int) -> Value:
        order = [axis for axis in range(rank) if axis != source % rank]
        order.insert(target % rank, source % rank)
        return self.op("Transpose", x, perm=order)

    def count_to(self, count: Size) -> Value:
        return self.op("Range", *map(self.integer, (0, count, 1)))
