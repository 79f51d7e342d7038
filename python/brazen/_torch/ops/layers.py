"""Products, convolutions, attention and normalisation."""

import math
from collections.abc import Sequence

import torch

from ..graph import Refusal, Size, Value
from .arithmetic import scaled
from .table import Builder, lowers


def per_axis(numbers: Sequence[int] | int, count: int) -> list[int]:
    """One number stands for all axes."""
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * count if len(listed) == 1 else listed


@lowers("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    y = g.op("MatMul", x, g.op("Transpose", weight))
    return g.op("Add", y, bias) if bias else y


@lowers("matmul", "mm", "bmm")
def multiply(g: Builder, a: Value, b: Value) -> Value:
    return g.op("MatMul", a, b)


@lowers("addmm", "baddbmm")
def multiply_add(g: Builder, c: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    product = scaled(g, g.op("MatMul", a, b), alpha)
    return g.op("Add", product, scaled(g, c, beta)) if beta else product


@lowers("convolution")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    count = weight.rank - 2
    return g.op(
        "ConvTranspose" if is_transposed else "Conv",
        *(x, weight, bias),
        strides=per_axis(strides, count),
        pads=per_axis(padding, count) * 2,
        dilations=per_axis(dilations, count),
        output_padding=per_axis(output_padding, count) if is_transposed else None,
        group=groups,
    )


@lowers("torchvision.deform_conv2d.default")
def deformable_convolution(
    g: Builder, x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *numbers: int
) -> Value:
    *window, groups, offset_groups, uses_mask = numbers
    return g.op(
        "DeformConv",
        *(x, weight, offsets, bias, mask if uses_mask else None),
        strides=window[0:2],
        pads=window[2:4] * 2,
        dilations=window[4:6],
        group=groups,
        offset_group=offset_groups,
    )


@lowers("scaled_dot_product_attention")
def attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    groups_heads: bool,
) -> Value:
    """Any axes before the heads become one batch."""
    if dropout:
        raise Refusal("with dropout; call .eval() on the module first")
    *batch, heads, _, _ = (1,) * (4 - len(g.shape)) + g.shape

    def batched(x: Value, own_heads: bool) -> Value:
        last = ((1,) * 3 + x.shape)[-3:]
        last = (last[0] if own_heads else heads, *last[1:])
        if x.shape == (*batch, *last) and len(batch) == 1:
            return x
        return g.reshape(g.expand(x, (*batch, *last)), (math.prod(batch), *last))

    operands = [batched(query, False), batched(key, groups_heads), batched(value, groups_heads)]
    if mask:
        # ONNX pads a mask that is shorter than the keys, where PyTorch broadcasts it.
        shape = (*mask.shape[:-1], key.shape[-2])
        mask = (
            mask if mask.shape == shape else Value(g.expand(mask, shape).handle, mask.dtype, shape)
        )
        operands.append(mask if mask.rank <= 3 or len(batch) == 1 else batched(mask, True))
    y = g.op("Attention", *operands, is_causal=int(is_causal), scale=scale)
    return y if len(g.shape) == 4 else g.reshape(y, g.shape)


def _affine(
    g: Builder, weight: Value | None, bias: Value | None, shape: Sequence[Size]
) -> tuple[Value, Value]:
    return weight or g.filled(1, shape), bias or g.filled(0, shape)


@lowers("native_layer_norm")
def layer_norm(
    g: Builder,
    x: Value,
    shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    weight = weight or g.filled(1, shape)
    return g.ops("LayerNormalization", 3, x, weight, bias, axis=-len(shape), epsilon=eps)


@lowers("rms_norm")
def rms_norm(
    g: Builder, x: Value, shape: Sequence[Size], weight: Value | None, eps: float | None
) -> Value:
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    weight = weight or g.filled(1, shape)
    return g.op("RMSNormalization", x, weight, axis=-len(shape), epsilon=eps)


@lowers("group_norm")
def group_norm(
    g: Builder, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float, _: bool
) -> Value:
    affine = _affine(g, weight, bias, x.shape[1:2])
    return g.op("GroupNormalization", x, *affine, num_groups=groups, epsilon=eps)


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value | None]:
    affine = _affine(g, weight, bias, x.shape[1:2])
    return [g.op("BatchNormalization", x, *affine, mean, variance, epsilon=eps), None, None]


@lowers("_native_batch_norm_legit.no_stats")
def norm_by_own_statistics(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> list[Value | None]:
    """An instance norm arrives as this, with a batch of 1."""
    affine = _affine(g, weight, bias, x.shape[1:2])
    if x.shape[0] == 1:
        return [g.op("InstanceNormalization", x, *affine, epsilon=eps), None, None]
    unread = _affine(g, None, None, x.shape[1:2])
    y = g.op("BatchNormalization", x, *affine, *unread, epsilon=eps, training_mode=1)
    return [y, None, None]


@lowers("_native_batch_norm_legit_functional")
def learning_batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool,
    momentum: float,
    eps: float,
) -> list[Value | None]:
    if is_training:
        raise Refusal("in training mode; call .eval() on the module first")
    return [*batch_norm(g, x, weight, bias, mean, variance, momentum, eps), mean, variance]
