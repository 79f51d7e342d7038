"""Ops whose result's size depends on the data."""

import torch

from ..graph import Value
from .table import Builder, lowers


@lowers("nonzero")
def nonzero(g: Builder, x: Value) -> Value:
    return g.op("Transpose", g.op("NonZero", g.operand(x, torch.bool)), perm=[1, 0])


@lowers("torchvision.nms.default")
def suppress(g: Builder, boxes: Value, scores: Value, most_overlap: float) -> Value:
    """As one class of one image. Each row of ONNX's result is (image, class, box)."""
    batched = g.op("Unsqueeze", boxes, g.ints([0])), g.op("Unsqueeze", scores, g.ints([0, 1]))
    rows = g.op("NonMaxSuppression", *batched, g.ints([2**62]), g.number(most_overlap))
    return g.op("Gather", rows, g.integer(2), axis=1)
