"""Fake quantisation, as quantisation-aware training leaves it in a module, and PT2E's pairs."""

from typing import Any

import torch

from ..graph import Value
from .table import Builder, Operand, lowers


def level_type(least: int, most: int) -> torch.dtype | None:
    """The 8-bit type that holds the range."""
    types = (torch.uint8, torch.int8)
    return next(
        (t for t in types if torch.iinfo(t).min <= least <= most <= torch.iinfo(t).max), None
    )


def scalar(g: Builder, number: Operand, dtype: torch.dtype) -> Value:
    return g.reshape(g.operand(number, dtype), [])


def along(g: Builder, x: Value, numbers: Value, axis: int) -> Value:
    shape = [-1] + [1] * (x.rank - 1 - axis % x.rank)
    return g.reshape(g.operand(numbers, torch.float32), shape)


def float_levels(g: Builder, x: Value, scale: Value, zero: Value, least: int, most: int) -> Value:
    """PyTorch multiplies by the reciprocal, which can round another way than dividing."""
    levels = g.op("Add", g.op("Round", g.op("Mul", x, g.op("Reciprocal", scale))), zero)
    return g.op("Clip", levels, g.number(least), g.number(most))


@lowers(
    "quantized_decomposed.quantize_per_tensor.default",
    "quantized_decomposed.quantize_per_tensor.tensor",
)
def quantize(
    g: Builder, x: Value, scale: Operand, zero: Operand, least: int, most: int, dtype: torch.dtype
) -> Value:
    scale, shift = scalar(g, scale, torch.float32), scalar(g, zero, torch.float32)
    if dtype not in (torch.uint8, torch.int8):
        return g.cast(float_levels(g, x, scale, shift, least, most), dtype)
    scaled = g.op("Mul", x, g.op("Reciprocal", scale))
    if most - least < 255:
        scaled = g.op("Clip", scaled, *(g.op("Sub", g.number(end), shift) for end in (least, most)))
    return g.op("QuantizeLinear", scaled, g.number(1.0), scalar(g, zero, dtype))


@lowers(
    "quantized_decomposed.dequantize_per_tensor.default",
    "quantized_decomposed.dequantize_per_tensor.tensor",
)
def dequantize(
    g: Builder,
    x: Value,
    scale: Operand,
    zero: Operand,
    _: int,
    __: int,
    dtype: torch.dtype,
    *___: Any,
) -> Value:
    return g.op("DequantizeLinear", x, scalar(g, scale, torch.float32), scalar(g, zero, dtype))


@lowers("quantized_decomposed.quantize_per_channel.default")
def quantize_channels(
    g: Builder, x: Value, scale: Value, zero: Value, axis: int, least: int, most: int, _: Any
) -> Value:
    levels = float_levels(g, x, along(g, x, scale, axis), along(g, x, zero, axis), least, most)
    return g.cast(levels, g.dtype)


@lowers("quantized_decomposed.dequantize_per_channel.default")
def dequantize_channels(
    g: Builder, x: Value, scale: Value, zero: Value | None, axis: int, *_: Any
) -> Value:
    levels = g.operand(x, torch.float32)
    levels = g.op("Sub", levels, along(g, x, zero, axis)) if zero else levels
    return g.op("Mul", levels, along(g, x, scale, axis))


@lowers("fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams")
def per_tensor(g: Builder, x: Value, scale: Operand, zero: Operand, least: int, most: int) -> Value:
    dtype = level_type(least, most)
    if dtype and not (isinstance(zero, Value) and zero.dtype and zero.dtype.is_floating_point):
        levels = quantize(g, x, scale, zero, least, most, dtype)
        return dequantize(g, levels, scale, zero, least, most, dtype)
    scale, zero = scalar(g, scale, torch.float32), scalar(g, zero, torch.float32)
    return g.op("Mul", g.op("Sub", float_levels(g, x, scale, zero, least, most), zero), scale)


@lowers("fake_quantize_per_channel_affine")
def per_channel(
    g: Builder, x: Value, scale: Value, zero: Value, axis: int, least: int, most: int
) -> Value:
    """These are weights, whose levels a pass finds again."""
    scale, zero = along(g, x, scale, axis), along(g, x, zero, axis)
    return g.op("Mul", g.op("Sub", float_levels(g, x, scale, zero, least, most), zero), scale)
