"""Elementwise ops, with PyTorch's promotion of types."""

import functools
import math

import torch

from ..graph import Refusal, Value
from .table import Builder, Operand, lowers

_SAME_MEANING = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseAnd": "bitwise_and.Tensor bitwise_and.Scalar logical_and",
    "BitwiseOr": "bitwise_or.Tensor bitwise_or.Scalar logical_or",
    "BitwiseXor": "bitwise_xor.Tensor bitwise_xor.Scalar logical_xor",
    "Ceil": "ceil",
    "Clip": "hardtanh",
    "Cos": "cos",
    "Cosh": "cosh",
    "Div": "div.Tensor div.Scalar",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hardswish",
    "Log": "log",
    "Max": "maximum",
    "Min": "minimum",
    "Mish": "mish",
    "Mod": "remainder.Tensor remainder.Scalar",
    "Mul": "mul.Tensor mul.Scalar",
    "Neg": "neg",
    "Not": "logical_not",
    "Pow": "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Swish": "silu",
    "Tan": "tan",
    "Tanh": "tanh",
}
_COMPARISONS = {
    "eq": "Equal",
    "ne": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def same_meaning(op: str, g: Builder, *operands: Operand) -> Value:
    return g.apply(op, *operands)


def is_float(x: Operand) -> bool:
    if isinstance(x, Value):
        return bool(x.dtype.is_floating_point)
    return isinstance(x, float) or not (isinstance(x, int) or x.is_integer)


def compare(name: str, g: Builder, a: Operand, b: Operand) -> Value:
    dtype = torch.float32 if is_float(a) or is_float(b) else torch.int64
    answer = g.op(_COMPARISONS[name], g.operand(a, dtype), g.operand(b, dtype))
    return g.op("Not", answer) if name == "ne" else answer


for _op, _names in _SAME_MEANING.items():
    lowers(*_names.split())(functools.partial(same_meaning, _op))
for _name in _COMPARISONS:
    lowers(f"{_name}.Tensor", f"{_name}.Scalar")(functools.partial(compare, _name))


def scaled(g: Builder, x: Operand, factor: Operand) -> Value:
    return g.operand(x) if factor == 1 else g.apply("Mul", x, factor)


@lowers("add.Tensor", "add.Scalar")
def add(g: Builder, a: Operand, b: Operand, alpha: Operand) -> Value:
    return g.op("Or" if g.dtype == torch.bool else "Add", g.operand(a), scaled(g, b, alpha))


@lowers("sub.Tensor", "sub.Scalar")
def subtract(g: Builder, a: Operand, b: Operand, alpha: Operand) -> Value:
    return g.op("Sub", g.operand(a), scaled(g, b, alpha))


@lowers("div.Tensor_mode", "div.Scalar_mode")
def divide(g: Builder, a: Operand, b: Operand, rounding: str | None) -> Value:
    a, b = g.operand(a), g.operand(b)
    if rounding == "floor":
        whole = g.op("Div", g.op("Sub", a, g.op("Mod", a, b)), b)
        return g.op("Round", whole) if g.dtype.is_floating_point else whole
    quotient = g.op("Div", a, b)
    return truncate(g, quotient) if rounding else quotient


@lowers("trunc")
def truncate(g: Builder, x: Value) -> Value:
    if not g.dtype.is_floating_point:
        return x
    return g.op("Where", g.op("Less", x, g.number(0)), g.op("Ceil", x), g.op("Floor", x))


@lowers("fmod.Tensor", "fmod.Scalar")
def fmod(g: Builder, a: Operand, b: Operand) -> Value:
    return g.apply("Mod", a, b, fmod=1)


@lowers("bitwise_not")
def invert(g: Builder, x: Value) -> Value:
    return g.op("Not" if x.dtype == torch.bool else "BitwiseNot", x)


@lowers("rsqrt")
def rsqrt(g: Builder, x: Value) -> Value:
    return g.op("Reciprocal", g.apply("Sqrt", x))


@lowers("log2")
def log2(g: Builder, x: Value) -> Value:
    return g.op("Div", g.apply("Log", x), g.number(math.log(2)))


@lowers("log10")
def log10(g: Builder, x: Value) -> Value:
    return g.op("Div", g.apply("Log", x), g.number(math.log(10)))


@lowers("log1p")
def log1p(g: Builder, x: Value) -> Value:
    """Near zero, 1 + x would lose x's digits."""
    x = g.operand(x)
    near = g.op("Atanh", g.op("Div", x, g.op("Add", x, g.number(2))))
    is_near = g.op("Less", g.op("Abs", x), g.number(0.5))
    return g.op("Where", is_near, g.op("Add", near, near), g.op("Log", g.apply("Add", x, 1)))


@lowers("expm1")
def expm1(g: Builder, x: Value) -> Value:
    x = g.operand(x)
    return g.op("Mul", g.op("Tanh", g.apply("Mul", x, 0.5)), g.apply("Add", g.op("Exp", x), 1))


@lowers("isnan")
def is_nan(g: Builder, x: Value) -> Value:
    return g.op("IsNaN", g.operand(x, torch.float32))


@lowers("isinf")
def is_infinite(g: Builder, x: Value) -> Value:
    return g.op("IsInf", g.operand(x, torch.float32))


@lowers("clamp", "clamp.Tensor")
def clamp(g: Builder, x: Value, least: Operand, most: Operand) -> Value:
    x = g.operand(x) if least is None else g.apply("Max", x, least)
    return x if most is None else g.op("Min", x, g.operand(most))


@lowers("where.self")
def where(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    return g.op("Where", condition, g.operand(a), g.operand(b))


@lowers("_to_copy")
def to(g: Builder, x: Value, *_: object) -> Value:
    return x if x.dtype == g.dtype else g.cast(x, g.dtype)


@lowers("gelu")
def gelu(g: Builder, x: Value, approximate: str) -> Value:
    return g.op("Gelu", x, approximate=approximate)


@lowers("hardsigmoid")
def hard_sigmoid(g: Builder, x: Value) -> Value:
    return g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@lowers("leaky_relu")
def leaky_relu(g: Builder, x: Value, slope: float) -> Value:
    return g.op("LeakyRelu", x, alpha=float(slope))


@lowers("elu")
def elu(g: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    below = g.op("Elu", scaled(g, x, input_scale), alpha=float(alpha))
    y = below if input_scale == 1 else g.op("Where", g.op("Greater", x, g.number(0)), x, below)
    return scaled(g, y, scale)


@lowers("softplus")
def softplus(g: Builder, x: Value, beta: float, threshold: float) -> Value:
    stretched = scaled(g, x, beta)
    smooth = scaled(g, g.op("Softplus", stretched), 1 / beta)
    return g.op("Where", g.op("Greater", stretched, g.number(threshold)), x, smooth)


@lowers("native_dropout")
def dropout(g: Builder, x: Value, share: float, is_training: bool | None) -> list[Value | None]:
    if share and is_training is not False:
        raise Refusal("in training mode; call .eval() on the module first")
    return [x, None]
