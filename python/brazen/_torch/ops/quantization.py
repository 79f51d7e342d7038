"""Fake quantisation, as quantisation-aware training leaves it in a module."""

import torch

from ..graph import Value
from .table import Builder, Operand, lowers


@lowers("fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams")
def per_tensor(g: Builder, x: Value, scale: Operand, zero: Operand, least: int, most: int) -> Value:
    """PyTorch multiplies by the reciprocal, which can round another way than dividing."""
    scale, zero = g.operand(scale, torch.float32), g.operand(zero, torch.float32)
    levels = g.op("Round", g.op("Mul", x, g.op("Reciprocal", scale)))
    levels = g.op("Clip", g.op("Add", levels, zero), g.number(least), g.number(most))
    return g.reshape(g.op("Mul", g.op("Sub", levels, zero), scale), g.shape)


@lowers("fake_quantize_per_channel_affine")
def per_channel(
    g: Builder, x: Value, scale: Value, zero: Value, axis: int, least: int, most: int
) -> Value:
    shape = [-1] + [1] * (x.rank - 1 - axis % x.rank)
    scale, zero = (g.reshape(g.operand(each, torch.float32), shape) for each in (scale, zero))
    return per_tensor(g, x, scale, zero, least, most)
