"""Reading and writing elements by index."""

import math
from collections.abc import Sequence

import torch

from ..graph import Refusal, Size, Value
from .arithmetic import scaled
from .layout import cut
from .table import Builder, Operand, lowers


def within(g: Builder, indices: Value, least: Size, end: Size) -> Value:
    """The indices, which fail the run unless they are in [least, end).

    ONNX's ops fail outside [-size, size), but most of PyTorch's take no negative index.
    """
    indices = g.operand(indices, torch.int64)
    above = g.op("GreaterOrEqual", indices, g.integer(least))
    inside = g.op("And", above, g.op("Less", indices, g.integer(end)))
    return g.op("Assert", indices, inside, fault="index", message="an index is out of range")


@lowers("embedding")
def embedding(g: Builder, table: Value, indices: Value, *_: object) -> Value:
    return g.op("Gather", table, within(g, indices, 0, table.shape[0]), axis=0)


@lowers("one_hot")
def one_hot(g: Builder, indices: Value, count: Size) -> Value:
    if count == -1:
        raise Refusal("without num_classes, so that its size depends on the data")
    column = g.op("Unsqueeze", within(g, indices, 0, count), g.ints([-1]))
    return g.operand(g.op("Equal", column, g.count_to(count)))


@lowers("index_select")
def index_select(g: Builder, x: Value, axis: int, indices: Value) -> Value:
    listed = g.reshape(within(g, indices, 0, x.shape[axis]), [-1])
    return g.op("Gather", x, listed, axis=axis)


@lowers("gather")
def gather(g: Builder, x: Value, axis: int, indices: Value, *_: object) -> Value:
    return g.op("GatherElements", x, within(g, indices, 0, x.shape[axis]), axis=axis)


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(g: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    """The indexed axes become one, which goes first unless they are neighbours."""
    given = {axis: each for axis, each in enumerate(indices) if each}
    first = min(given)
    if any(each.dtype in (torch.bool, torch.uint8) for each in given.values()):
        if len(given) > 1:
            raise Refusal("with a mask beside other indices")
        mask = given[first]
        truths = g.operand(mask, torch.bool)
        if mask.rank != 1:
            before, after = x.shape[:first], x.shape[first + mask.rank :]
            x = g.reshape(x, (*before, math.prod(mask.shape), *after))
            truths = g.reshape(truths, [-1])
        return g.op("Compress", x, truths, axis=first)
    if len(given) == 1:
        return g.op("Gather", x, given[first], axis=first)
    others = [axis for axis in range(x.rank) if axis not in given]
    place = first if max(given) - first < len(given) else 0
    moved = g.op("Transpose", x, perm=[*others[:place], *given, *others[place:]])
    shape = [x.shape[axis] for axis in others]
    shape.insert(place, math.prod(x.shape[axis] for axis in given))
    offset = g.integer(0)
    for axis, each in given.items():
        size = g.integer(x.shape[axis])
        wrapped = g.op("Mod", within(g, each, -x.shape[axis], x.shape[axis]), size)
        offset = g.op("Add", g.op("Mul", offset, size), wrapped)
    return g.op("Gather", g.reshape(moved, shape), offset, axis=place)


@lowers("unfold")
def unfold(g: Builder, x: Value, axis: int, size: int, step: int) -> Value:
    axis %= x.rank
    starts = g.op("Mul", g.reshape(g.count_to(g.shape[axis]), [-1, 1]), g.integer(step))
    windows = g.op("Gather", x, g.op("Add", starts, g.count_to(size)), axis=axis)
    return g.move_axis(windows, x.rank + 1, axis + 1, -1)


@lowers("diagonal")
def diagonal(g: Builder, x: Value, offset: int, row_axis: int, column_axis: int) -> Value:
    axes = [row_axis % x.rank, column_axis % x.rank]
    order = [axis for axis in range(x.rank) if axis not in axes] + axes
    height, width = (x.shape[axis] for axis in axes)
    flat = g.reshape(g.op("Transpose", x, perm=order), [*g.shape[:-1], height * width])
    start = offset if offset >= 0 else -offset * width
    return g.slice(flat, -1, start, start + g.shape[-1] * (width + 1), width + 1)


def _positions(g: Builder, x: Value) -> Value:
    """Each element's place in `x`. Indexing this as the op does finds what the op writes."""
    return Value(g.reshape(g.count_to(math.prod(x.shape)), x.shape).handle, torch.int64, x.shape)


def _write(g: Builder, x: Value, positions: Value, values: Value, reduction: str) -> Value:
    values = g.op("Expand", g.operand(values), g.op("Shape", positions))
    flat = (g.reshape(each, [-1]) for each in (x, positions, values))
    return g.reshape(g.op("ScatterElements", *flat, reduction=reduction), x.shape)


@lowers("index_put")
def index_put(
    g: Builder, x: Value, indices: Sequence[Value | None], values: Value, accumulates: bool
) -> Value:
    mask = indices[-1]
    is_one_number = all(size == 1 for size in values.shape) and not accumulates
    if mask and mask.dtype == torch.bool and not any(indices[:-1]) and is_one_number:
        after = x.rank - mask.rank - (len(indices) - 1)
        mask = g.reshape(mask, mask.shape + (1,) * after)
        return g.op("Where", mask, g.reshape(g.operand(values), []), x)
    if any(each and each.dtype in (torch.bool, torch.uint8) for each in indices):
        raise Refusal("with a mask, and more than one number to write")
    positions = index(g, _positions(g, x), indices)
    return _write(g, x, positions, values, "add" if accumulates else "none")


@lowers("index_add")
def index_add(
    g: Builder, x: Value, axis: int, indices: Value, values: Value, alpha: Operand
) -> Value:
    positions = index_select(g, _positions(g, x), axis, indices)
    return _write(g, x, positions, scaled(g, values, alpha), "add")


@lowers("index_copy")
def index_copy(g: Builder, x: Value, axis: int, indices: Value, values: Value) -> Value:
    return _write(g, x, index_select(g, _positions(g, x), axis, indices), values, "none")


@lowers("slice_scatter")
def write_slice(
    g: Builder, x: Value, part: Value, axis: int, start: Size, end: Size, step: Size
) -> Value:
    if step != 1:
        return _write(g, x, cut(g, _positions(g, x), axis, start, end, step), part, "none")
    if part.shape[axis] == 0:
        return x
    before = cut(g, x, axis, 0, 0 if start is None else start, 1)
    after = cut(g, x, axis, x.shape[axis] if end is None else end, None, 1)
    return g.op("Concat", before, g.operand(part), after, axis=axis)


@lowers("select_scatter")
def write_selection(g: Builder, x: Value, part: Value, axis: int, at: Size) -> Value:
    shape = (*x.shape[: axis % x.rank], 1, *x.shape[axis % x.rank + 1 :])
    part = Value(g.reshape(part, shape).handle, part.dtype, shape)
    return write_slice(g, x, part, axis, at, None if at == -1 else at + 1, 1)


@lowers("scatter.src", "scatter.value")
def scatter(
    g: Builder, x: Value, axis: int, indices: Value, values: Operand, reduction: str = "none"
) -> Value:
    if isinstance(values, Value):
        corner = g.ints([0] * indices.rank)
        values = g.op("Slice", values, corner, g.ints(indices.shape))
    else:
        values = g.filled(values, indices.shape)
    places = within(g, indices, 0, x.shape[axis])
    return g.op("ScatterElements", x, places, values, axis=axis, reduction=reduction)


@lowers("scatter_add")
def scatter_add(g: Builder, x: Value, axis: int, indices: Value, values: Value) -> Value:
    return scatter(g, x, axis, indices, values, "add")
