"""Reductions and ranking."""

import functools
import math
from collections.abc import Sequence

import torch

from ..graph import Size, Value
from .table import Builder, lowers

Axes = Sequence[int] | int | None


def _listed(x: Value, axes: Axes) -> list[int]:
    given = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return list(given) if x.rank else []


def _reduce(g: Builder, op: str, x: Value, axes: list[int], keeps: bool) -> Value:
    return g.op(op, x, g.ints(axes), keepdims=int(keeps))


def reduce(op: str, g: Builder, x: Value, axes: Axes, keeps: bool, *_: object) -> Value:
    return _reduce(g, op, g.operand(x), _listed(x, axes), keeps)


def reduce_all(op: str, g: Builder, x: Value, *_: object) -> Value:
    return reduce(op, g, x, None, False)


def place_of_best(op: str, g: Builder, x: Value, axis: int | None, keeps: bool) -> Value:
    flat = g.reshape(x, [-1]) if axis is None or not x.rank else x
    return g.reshape(g.op(op, flat, axis=axis or 0), g.shape)


def best_and_place(kind: str, g: Builder, x: Value, axis: int, keeps: bool) -> list[Value]:
    place = place_of_best(f"Arg{kind}", g, x, axis, keeps)
    return [reduce(f"Reduce{kind}", g, x, axis, keeps), place]


for _op, _along, _whole in [
    ("ReduceSum", "sum.dim_IntList", "sum"),
    ("ReduceMean", "mean.dim", "mean"),
    ("ReduceProd", "prod.dim_int", "prod"),
    ("ReduceMax", "amax", "max"),
    ("ReduceMin", "amin", "min"),
    ("ReduceLogSumExp", "logsumexp", ""),
]:
    lowers(*_along.split())(functools.partial(reduce, _op))
    lowers(*_whole.split())(functools.partial(reduce_all, _op))
for _kind in ("Max", "Min"):
    lowers(f"arg{_kind.lower()}")(functools.partial(place_of_best, f"Arg{_kind}"))
    lowers(f"{_kind.lower()}.dim")(functools.partial(best_and_place, _kind))


@lowers("any", "any.dim", "any.dims")
def any_true(g: Builder, x: Value, axes: Axes = None, keeps: bool = False) -> Value:
    """Here alone an empty list means no axes. Of uint8, the answer is a uint8."""
    truths = g.operand(x, torch.bool)
    return g.operand(
        truths if axes == [] else _reduce(g, "ReduceMax", truths, _listed(x, axes), keeps)
    )


@lowers("var_mean.correction")
def moments(g: Builder, x: Value, axes: Axes, correction: float | None, keeps: bool) -> list[Value]:
    along = _listed(x, axes)
    mean = _reduce(g, "ReduceMean", x, along, True)
    centred = g.op("Sub", x, mean)
    variance = _reduce(g, "ReduceMean", g.op("Mul", centred, centred), along, keeps)
    if correction != 0:
        count = g.number(math.prod(x.shape[axis] for axis in along))
        freedom = g.op("Sub", count, g.number(1 if correction is None else correction))
        variance = g.op("Mul", variance, g.op("Div", count, g.op("Relu", freedom)))
    return [variance, g.reshape(mean, g.shape)]


@lowers("var.correction")
def variance(g: Builder, x: Value, axes: Axes, correction: float | None, keeps: bool) -> Value:
    return moments(g, x, axes, correction, keeps)[0]


@lowers("linalg_vector_norm")
def norm(g: Builder, x: Value, order: float, axes: Axes, keeps: bool, *_: object) -> Value:
    x, along = g.operand(x), _listed(x, axes)
    if order in (1, 2):
        return _reduce(g, f"ReduceL{int(order)}", x, along, keeps)
    sizes = g.op("Abs", x)
    if math.isinf(order):
        return _reduce(g, "ReduceMax" if order > 0 else "ReduceMin", sizes, along, keeps)
    powers = g.apply("Pow", sizes, order) if order else g.operand(g.cast(x, torch.bool))
    total = _reduce(g, "ReduceSum", powers, along, keeps)
    return g.apply("Pow", total, 1 / order) if order else total


@lowers("cumsum")
def running_sum(g: Builder, x: Value, axis: int, *_: object) -> Value:
    return g.op("CumSum", g.operand(x), g.integer(axis))


@lowers("cumprod")
def running_product(g: Builder, x: Value, axis: int, *_: object) -> Value:
    return g.op("CumProd", g.operand(x), g.integer(axis))


@lowers("topk")
def top(
    g: Builder, x: Value, count: Size, axis: int, largest: bool, in_order: bool = True
) -> list[Value]:
    attributes = {"axis": axis, "largest": int(largest), "sorted": int(in_order)}
    return g.ops("TopK", 2, x, g.ints([count]), **attributes)


@lowers("sort")
def sort(g: Builder, x: Value, axis: int, descending: bool) -> list[Value]:
    return top(g, x, x.shape[axis], axis, descending)


@lowers("sort.stable")
def stable_sort(g: Builder, x: Value, stable: bool, axis: int, descending: bool) -> list[Value]:
    return sort(g, x, axis, descending)


@lowers("_softmax")
def softmax(g: Builder, x: Value, axis: int, *_: object) -> Value:
    return g.op("Softmax", g.operand(x), axis=axis)


@lowers("_log_softmax")
def log_softmax(g: Builder, x: Value, axis: int, *_: object) -> Value:
    return g.op("LogSoftmax", g.operand(x), axis=axis)
