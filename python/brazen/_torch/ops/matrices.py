"""Inverses and solutions of small matrices, such as cameras' and homographies."""

import torch

from ..graph import Refusal, Value
from ..sizes import is_fixed
from .table import Builder, lowers

_LARGEST_ORDER = 16  # each column costs kernels of its own


def _eliminate(g: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """Gauss-Jordan with partial pivoting, for a and b with the same batch axes.

    Gives the solution, and LAPACK's `info`: the number of the first pivot that is zero, or 0.
    """
    order = a.shape[-1]
    if not is_fixed(order) or not 0 < order <= _LARGEST_ORDER:
        raise Refusal(f"of an order that is dynamic or over {_LARGEST_ORDER}")
    rows = g.op("Concat", a, b, axis=-1)
    numbers = g.reshape(g.count_to(order), [order, 1])
    info = g.integer(0)
    for k in range(order):
        candidates = g.op("Abs", g.slice(g.slice(rows, -1, k, k + 1), -2, k, order))
        best = g.op("Add", g.op("ArgMax", candidates, axis=-2), g.integer(k))
        is_best, is_kth = g.op("Equal", numbers, best), g.op("Equal", numbers, g.integer(k))
        chosen = g.op("ReduceSum", g.op("Where", is_best, rows, g.number(0)), g.ints([-2]))
        rows = g.op("Where", is_best, g.slice(rows, -2, k, k + 1), rows)
        pivot = g.slice(chosen, -1, k, k + 1)
        unit = g.op("Div", chosen, pivot)
        reduced = g.op("Sub", rows, g.op("Mul", g.slice(rows, -1, k, k + 1), unit))
        rows = g.op("Where", is_kth, unit, reduced)
        is_first_zero = g.op("And", g.op("Equal", pivot, g.number(0)), g.op("Not", info))
        info = g.op("Where", is_first_zero, g.integer(k + 1), info)
    return g.slice(rows, -1, order, 2**62), info


def _unless_singular(g: Builder, solution: Value, info: Value) -> Value:
    return g.op("Assert", solution, g.op("Not", info), message="the matrix is singular")


@lowers("linalg_inv_ex")
def invert_and_report(g: Builder, a: Value, checks: bool) -> list[Value]:
    numbers = g.count_to(a.shape[-1])
    identity = g.cast(g.op("Equal", g.reshape(numbers, [-1, 1]), numbers), g.dtype)
    inverse, info = _eliminate(g, a, g.expand(identity, a.shape))
    inverse = _unless_singular(g, inverse, info) if checks else inverse
    return [inverse, g.cast(g.reshape(info, a.shape[:-2]), torch.int32)]


@lowers("linalg_inv")
def invert(g: Builder, a: Value) -> Value:
    return invert_and_report(g, a, True)[0]


@lowers("linalg_solve")
def solve(g: Builder, a: Value, b: Value, is_left: bool) -> Value:
    if not is_left:
        raise Refusal("with left=False")
    is_vector = b.rank == 1 or b.shape == a.shape[:-1]
    batch = g.shape[: -1 if is_vector else -2]
    columns = g.reshape(g.expand(b, g.shape), (*g.shape, 1) if is_vector else g.shape)
    shape = (*batch, *a.shape[-2:])
    solution, info = _eliminate(g, Value(g.expand(a, shape).handle, a.dtype, shape), columns)
    return g.reshape(_unless_singular(g, solution, info), g.shape)


@lowers("linalg_det")
def determinant(g: Builder, a: Value) -> Value:
    return g.op("Det", a)
