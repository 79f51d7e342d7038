"""Elementwise ops, with PyTorch's promotion of types."""

import functools
import math

import torch

from ..graph import Refusal, Value
from ..sizes import is_whole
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
    "Mod": "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
    "Mul": "mul.Tensor mul.Scalar",
    "Neg": "neg _neg_view",
    "Not": "logical_not",
    "Pow": "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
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


def common_type(*operands: Operand) -> torch.dtype:
    """PyTorch's promotion, in which numbers and tensors of no axes count for less."""
    a, b = (
        torch.empty((1,) * min(x.rank, 1), dtype=x.dtype)
        if isinstance(x, Value)
        else (x if isinstance(x, bool) else 1 if is_whole(x) else 1.0)
        for x in operands
    )
    return torch.result_type(a, b)


def compare(name: str, g: Builder, a: Value, b: Operand) -> Value:
    dtype = common_type(a, b)
    if isinstance(b, float):
        b = torch.tensor(b, dtype=dtype).item()  # so that a half of 0.1 equals 0.1
    a, b = g.operand(a, dtype), g.operand(b, dtype)
    if dtype in (torch.float16, torch.bfloat16):  # a cast rounds where it is widened again
        a, b = g.cast(a, torch.float32), g.cast(b, torch.float32)
    answer = g.op(_COMPARISONS[name], a, b)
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
    quotient = g.op("Div", a, b)
    if rounding != "floor":
        return truncate(g, quotient) if rounding else quotient
    # As Python does it, from the remainder, which is exact where the quotient is rounded.
    rest, zero = g.op("Mod", a, b, fmod=1), g.operand(0)
    signs_differ = g.op("Xor", g.op("Less", rest, zero), g.op("Less", b, zero))
    is_over = g.op("And", signs_differ, g.op("Not", g.op("Equal", rest, zero)))
    if not g.dtype.is_floating_point:
        return g.op("Sub", quotient, g.operand(is_over))
    whole = g.op("Round", g.op("Div", g.op("Sub", a, rest), b))
    return g.op("Where", g.op("Equal", b, zero), quotient, g.op("Sub", whole, g.operand(is_over)))


@lowers("sign")
def sign(g: Builder, x: Value) -> Value:
    """Of NaN it is 0."""
    above, below = (g.op(side, x, g.operand(0)) for side in ("Greater", "Less"))
    return g.op("Sub", g.operand(above), g.operand(below))


@lowers("atan2")
def angle(g: Builder, y: Value, x: Value) -> Value:
    y, x, zero = g.operand(y), g.operand(x), g.number(0)

    def is_negative(z: Value) -> Value:  # -0 is
        return g.op("Or", g.op("Less", z, zero), g.op("Less", g.op("Reciprocal", z), zero))

    rise, run = g.op("Abs", y), g.op("Abs", x)
    on_diagonal = g.op("Sign", rise)  # where dividing would give NaN for zeros and infinities
    slope = g.op("Where", g.op("Equal", rise, run), on_diagonal, g.op("Div", rise, run))
    turn = g.op("Atan", slope)
    turn = g.op("Where", is_negative(x), g.op("Sub", g.number(math.pi), turn), turn)
    return g.op("Where", is_negative(y), g.op("Neg", turn), turn)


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
    return g.op("IsNaN", x if x.dtype.is_floating_point else g.cast(x, torch.float32))


@lowers("isinf")
def is_infinite(g: Builder, x: Value) -> Value:
    return g.op("IsInf", x if x.dtype.is_floating_point else g.cast(x, torch.float32))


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
    if input_scale == 1:
        return scaled(g, g.op("Elu", x, alpha=float(alpha)), scale)
    below = scaled(g, expm1(g, scaled(g, x, input_scale)), alpha)
    return scaled(g, g.op("Where", g.op("Greater", x, g.number(0)), x, below), scale)


@lowers("softplus")
def softplus(g: Builder, x: Value, beta: float, threshold: float) -> Value:
    stretched = scaled(g, x, beta)
    smooth = scaled(g, g.op("Softplus", stretched), 1 / beta)
    return g.op("Where", g.op("Greater", stretched, g.number(threshold)), x, smooth)


@lowers("_assert_async", "_assert_async.msg")
def assert_true(g: Builder, x: Value, message: str = "torch._assert_async failed") -> None:
    g.assert_all(g.operand(x, torch.bool), message)


@lowers("native_dropout")
def dropout(g: Builder, x: Value, share: float, is_training: bool | None) -> list[Value | None]:
    if share and is_training is not False:
        raise Refusal("in training mode; call .eval() on the module first")
    return [x, None]
