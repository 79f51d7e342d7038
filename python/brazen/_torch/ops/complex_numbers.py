"""Complex tensors, as pairs of real ones, and Fourier transforms."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..graph import Refusal, Size, Value
from .table import LOWERINGS, Builder, Operand, full_name, lowers

# Ops that treat the two parts alike. Every tensor of floats that they take is one such operand.
_LINEAR = {
    full_name(name)
    for names in (
        "alias clone detach lift_fresh_copy view _unsafe_view unsqueeze squeeze squeeze.dim",
        "squeeze.dims permute expand repeat slice.Tensor select.int split_with_sizes cat flip roll",
        "index.Tensor index_select slice_scatter select_scatter copy where.self neg",
        "sum sum.dim_IntList mean mean.dim",
    )
    for name in names.split()
}
_OWN: dict[str, Callable[..., Any]] = {}
_lowers = functools.partial(lowers, table=_OWN)


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    def __iter__(self) -> Iterator[Value]:
        return iter((self.real, self.imag))


def complex_constant(g: Builder, x: torch.Tensor) -> Complex:
    return Complex(g.constant(x.real), g.constant(x.imag))


def lower_complex(name: str, g: Builder, arguments: list[Any]) -> Any:
    """For an op with a complex operand or result. `g.dtype` is the type of the parts."""
    if name in _OWN:
        return _OWN[name](g, *arguments)
    if name not in _LINEAR:
        raise Refusal("on complex numbers")

    def part(x: Any, index: int) -> Any:
        if isinstance(x, list):
            return [part(each, index) for each in x]
        if isinstance(x, Value) and not x.dtype.is_floating_point and name.startswith("aten.index"):
            return x
        is_condition = name == "aten.where.self" and x is arguments[0]
        return [*_parts(g, x)][index] if isinstance(x, Value | Complex) and not is_condition else x

    real, imag = (LOWERINGS[name](g, *part(arguments, index)) for index in (0, 1))
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


def _parts(g: Builder, x: Operand) -> Complex:
    if isinstance(x, Complex):
        return x
    if isinstance(x, Value):
        return Complex(x, Value(g.filled(0, x.shape).handle, g.dtype, x.shape))
    real, imag = (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    return Complex(g.operand(real), g.operand(imag))


@_lowers("view_as_real")
def _stacked(g: Builder, z: Complex) -> Value:
    return g.op("Concat", *(g.op("Unsqueeze", part, g.ints([-1])) for part in z), axis=-1)


@_lowers("view_as_complex")
def _unstacked(g: Builder, x: Value) -> Complex:
    return Complex(*(g.op("Gather", x, g.integer(index), axis=-1) for index in (0, 1)))


@_lowers("complex")
def _join(g: Builder, real: Value, imag: Value) -> Complex:
    return Complex(g.expand(real, g.shape), g.expand(imag, g.shape))


@_lowers("polar")
def _polar(g: Builder, size: Value, angle: Value) -> Complex:
    return Complex(*(g.op("Mul", size, g.op(wave, angle)) for wave in ("Cos", "Sin")))


@_lowers("_to_copy")
def _convert(g: Builder, x: Operand, *_: object) -> Any:
    if g.dtype == torch.bool:
        raise Refusal("from complex numbers to booleans")
    z = Complex(*(g.cast(part, g.dtype) for part in _parts(g, x)))
    return z if g.example.is_complex() else z.real


@_lowers("full", "full_like")
def _full(g: Builder, like: object, number: Operand, *_: object) -> Any:
    z = Complex(*(g.expand(part, g.shape) for part in _parts(g, number)))
    return z if g.example.is_complex() else z.real


@_lowers("constant_pad_nd")
def _pad(g: Builder, z: Complex, sizes: Sequence[Size], fill: Operand) -> Complex:
    pad = LOWERINGS["aten.constant_pad_nd.default"]
    return Complex(pad(g, z.real, sizes, fill.real), pad(g, z.imag, sizes, fill.imag))


@_lowers("_conj", "_conj_physical", "conj_physical")
def _conjugate(g: Builder, z: Complex) -> Complex:
    return Complex(z.real, g.op("Neg", z.imag))


@_lowers("abs")
def _size(g: Builder, z: Complex) -> Value:
    return g.op("ReduceL2", _stacked(g, z), g.ints([-1]), keepdims=0)


@_lowers("mul.Tensor", "mul.Scalar")
def _multiply(g: Builder, x: Operand, y: Operand) -> Complex:
    if not isinstance(x, Complex | complex):
        x, y = y, x
    a, b = _parts(g, x)
    if not isinstance(y, Complex | complex):
        return Complex(g.apply("Mul", a, y), g.apply("Mul", b, y))
    c, d = _parts(g, y)
    real = g.op("Sub", g.apply("Mul", a, c), g.apply("Mul", b, d))
    return Complex(real, g.op("Add", g.apply("Mul", a, d), g.apply("Mul", b, c)))


@_lowers("div.Tensor", "div.Scalar")
def _divide(g: Builder, x: Operand, y: Operand) -> Complex:
    if isinstance(y, Complex | complex):
        raise Refusal("by a complex number")
    return Complex(*(g.apply("Div", part, y) for part in x))


@_lowers("add.Tensor", "add.Scalar")
def _add(g: Builder, x: Operand, y: Operand, alpha: Operand, op: str = "Add") -> Complex:
    y = _parts(g, y) if alpha == 1 else _multiply(g, _parts(g, y), alpha)
    return Complex(*(g.apply(op, a, b) for a, b in zip(_parts(g, x), y, strict=True)))


@_lowers("sub.Tensor", "sub.Scalar")
def _subtract(g: Builder, x: Operand, y: Operand, alpha: Operand) -> Complex:
    return _add(g, x, y, alpha, "Sub")


def _transform(g: Builder, x: Value, axis: int, length: Size, inverse: bool, half: bool) -> Value:
    """`x` has a last axis for its parts."""
    operands = (x, g.integer(length), g.integer(axis))
    return g.op("DFT", *operands, inverse=int(inverse), onesided=int(half))


def _normalised(g: Builder, x: Value, count: Size, norm: int, inverse: bool) -> Value:
    """PyTorch divides by the count to the power `norm` / 2. An inverse DFT has divided by it."""
    power = inverse - norm / 2
    return g.op("Mul", x, g.apply("Pow", count, power)) if power else x


@_lowers("_fft_r2c")
def _real_fft(g: Builder, x: Value, axes: Sequence[int], norm: int, half: bool) -> Complex:
    y = g.op("Unsqueeze", x, g.ints([-1]))
    for axis in reversed(axes):
        y = _transform(g, y, axis, x.shape[axis], False, half and axis == axes[-1])
    count = math.prod(x.shape[axis] for axis in axes)
    return _unstacked(g, _normalised(g, y, count, norm, False))


@_lowers("_fft_c2c")
def _fft(g: Builder, z: Complex, axes: Sequence[int], norm: int, forward: bool) -> Complex:
    y = _stacked(g, z)
    for axis in axes:
        y = _transform(g, y, axis, g.shape[axis], not forward, False)
    count = math.prod(g.shape[axis] for axis in axes)
    return _unstacked(g, _normalised(g, y, count, norm, not forward))


@_lowers("_fft_c2r")
def _inverse_real_fft(g: Builder, z: Complex, axes: Sequence[int], norm: int, _: Size) -> Value:
    y = _stacked(g, z)
    for axis in axes:
        y = _transform(g, y, axis, g.shape[axis], True, axis == axes[-1])
    count = math.prod(g.shape[axis] for axis in axes)
    return g.reshape(_normalised(g, y, count, norm, True), g.shape)
