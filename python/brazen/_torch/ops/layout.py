"""Ops that make tensors, or move their elements about."""

from collections.abc import Sequence

import sympy
import torch

from ..graph import Refusal, Size, Value
from ..sizes import is_fixed, is_whole
from .table import Builder, Operand, lowers

_END = 2**62


@lowers("alias", "clone", "detach", "lift_fresh_copy")
def same(g: Builder, x: Value, *_: object) -> Value:
    return x


@lowers("view", "_unsafe_view", "unsqueeze")
def reshape(g: Builder, x: Value, *_: object) -> Value:
    return x if x.shape == g.shape else g.reshape(x, g.shape)


@lowers("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(g: Builder, x: Value, axes: Sequence[int] | int | None = None) -> Value:
    """The trace took a size that depends on the data not to be 1."""
    for axis in range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes:
        g.assume(x.rank and sympy.Ne(x.shape[axis], 1))
    return reshape(g, x)


@lowers("permute")
def permute(g: Builder, x: Value, order: Sequence[int]) -> Value:
    return g.op("Transpose", x, perm=[axis % x.rank for axis in order]) if x.rank else x


@lowers("expand")
def expand(g: Builder, x: Value, *_: object) -> Value:
    return x if x.shape == g.shape else g.expand(x, g.shape)


@lowers("copy")
def copy(g: Builder, target: Value, source: Value, *_: object) -> Value:
    return g.expand(g.operand(source), g.shape)


@lowers("repeat")
def repeat(g: Builder, x: Value, counts: Sequence[Size]) -> Value:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    return g.op("Tile", g.reshape(x, shape), g.ints(counts))


@lowers("slice.Tensor")
def cut(g: Builder, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    return g.slice(x, axis, 0 if start is None else start, _END if end is None else end, step)


@lowers("select.int")
def select(g: Builder, x: Value, axis: int, index: Size) -> Value:
    return g.reshape(g.slice(x, axis, index, _END if index == -1 else index + 1), g.shape)


@lowers("split_with_sizes")
def split(g: Builder, x: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    return g.ops("Split", len(sizes), x, g.ints(sizes), axis=axis)


@lowers("cat")
def concatenate(g: Builder, parts: Sequence[Value], axis: int) -> Value:
    # An empty vector may stand among tensors of any rank.
    kept = [part for part in parts if part.rank == len(g.shape)]
    return g.op("Concat", *map(g.operand, kept), axis=axis)


@lowers("flip")
def flip(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = g.slice(x, axis, -1, -_END, -1)
    return x


@lowers("roll")
def roll(g: Builder, x: Value, shifts: Sequence[Size], axes: Sequence[int]) -> Value:
    if 0 in x.shape:
        return x
    y = x if axes else g.reshape(x, [-1])
    for shift, axis in zip(shifts, axes or [0], strict=True):
        size = g.op("Gather", g.op("Shape", y), g.ints([axis]))
        seam, along = g.op("Mod", g.ints([-shift]), size), g.ints([axis])
        tail, head = g.op("Slice", y, seam, size, along), g.op("Slice", y, g.ints([0]), seam, along)
        y = g.op("Concat", tail, head, axis=axis)
    return y if axes else g.reshape(y, x.shape)


@lowers("pad")
def pad(g: Builder, x: Value, sizes: Sequence[Size], mode: str, fill: Operand) -> Value:
    word = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    axes = g.ints([x.rank - 1 - i for i in range(len(sizes) // 2)])
    amounts = g.ints([*sizes[0::2], *sizes[1::2]])
    if mode in ("reflect", "replicate") and not (is_fixed(*sizes) and min(sizes) >= 0):
        # Negative amounts crop. ONNX does that first, and PyTorch last.
        x = g.op("Pad", x, g.op("Max", amounts, g.integer(0)), None, axes, mode=word)
        amounts, word = g.op("Min", amounts, g.integer(0)), "constant"
    return g.op("Pad", x, amounts, g.operand(fill or 0), axes, mode=word)


@lowers("constant_pad_nd")
def pad_with_constant(g: Builder, x: Value, sizes: Sequence[Size], fill: Operand) -> Value:
    return pad(g, x, sizes, "constant", fill)


@lowers("full", "full_like", "fill.Scalar")
def full(g: Builder, like: object, number: Operand, *_: object) -> Value:
    return g.filled(number, g.shape)


@lowers("empty.memory_format", "empty_strided", "empty_permuted")
def empty(g: Builder, *_: object) -> Value:
    return g.filled(0, g.shape)


@lowers("scalar_tensor")
def scalar(g: Builder, number: Operand, *_: object) -> Value:
    return g.operand(number)


@lowers("arange.start_step")
def count(g: Builder, start: Operand, end: Operand, step: Operand, *_: object) -> Value:
    """The length is PyTorch's. So is the arithmetic, which it does in doubles or in integers."""
    wide = torch.float64 if g.dtype.is_floating_point else torch.int64
    steps = g.op("Mul", g.cast(g.count_to(g.shape[0]), wide), g.number(step, wide))
    return g.cast(g.op("Add", steps, g.number(start, wide)), g.dtype)


@lowers("linspace")
def linspace(g: Builder, start: Operand, end: Operand, steps: Size, *_: object) -> Value:
    """PyTorch counts from both ends, and its roundings decide which frames a cast picks."""
    if not g.dtype.is_floating_point and not (is_whole(start) and is_whole(end)):
        raise Refusal("of integers, between ends that are not")
    dtype = (
        torch.float32 if g.dtype.is_floating_point and g.dtype != torch.float64 else torch.float64
    )
    first, last, gaps = (g.number(number, dtype) for number in (start, end, steps - 1))
    step = g.op("Div", g.op("Sub", last, first), g.op("Max", gaps, g.number(1, dtype)))
    # It multiplies and adds with one rounding.
    first, last, gaps, step = (g.cast(x, torch.float64) for x in (first, last, gaps, step))
    places = g.cast(g.count_to(steps), torch.float64)
    rising = g.op("Add", first, g.op("Mul", step, places))
    falling = g.op("Sub", last, g.op("Mul", step, g.op("Sub", gaps, places)))
    half = g.op("Max", g.integer(steps // 2), g.integer(1))
    return g.cast(g.op("Where", g.op("Less", g.count_to(steps), half), rising, falling), g.dtype)
