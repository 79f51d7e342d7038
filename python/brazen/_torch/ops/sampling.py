"""Pooling, resizing and warping."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._prims_common import suggest_memory_format

from ..graph import Refusal, Size, Value
from ..sizes import is_fixed
from .layers import per_axis
from .table import Builder, lowers


def _pool(
    g: Builder, op: str, x: Value, count: int, window: Sequence[Any], **attributes: Any
) -> list[Value]:
    """`window` is the size, the strides and the padding. The batch axis may be missing."""
    size, strides, padding = window
    has_batch = x.rank == count + 2
    results = g.ops(
        *(op, 2 if op == "MaxPool" else 1, x if has_batch else g.reshape(x, (1, *x.shape))),
        kernel_shape=per_axis(size, count),
        strides=per_axis(strides or size, count),
        pads=per_axis(padding, count) * 2,
        **attributes,
    )
    return results if has_batch else [g.reshape(result, g.shape) for result in results]


def max_pool(count: int, g: Builder, x: Value, *arguments: Any) -> list[Value]:
    *window, dilations, rounds_up = arguments
    dilations = per_axis(dilations, count)
    y, places = _pool(g, "MaxPool", x, count, window, dilations=dilations, ceil_mode=int(rounds_up))
    return [y, g.op("Mod", places, g.integer(math.prod(x.shape[-count:])))]


def average_pool(count: int, g: Builder, x: Value, *arguments: Any) -> Value:
    *window, rounds_up, counts_padding, divisor = arguments
    if divisor and rounds_up:
        raise Refusal("with both divisor_override and ceil_mode")
    counts_padding = int(counts_padding or bool(divisor))
    attributes = {"ceil_mode": int(rounds_up), "count_include_pad": counts_padding}
    (y,) = _pool(g, "AveragePool", x, count, window, **attributes)
    return g.apply("Mul", y, math.prod(per_axis(window[0], count)) / divisor) if divisor else y


def adaptive_average_pool(count: int, g: Builder, x: Value, *_: object) -> Value:
    sizes, wanted = x.shape[-count:], g.shape[-count:]
    if all(size == 1 for size in wanted):
        return g.op("ReduceMean", x, g.ints(range(-count, 0)))
    pairs = list(zip(sizes, wanted, strict=True))
    if is_fixed(*sizes, *wanted) and all(size % bins == 0 for size, bins in pairs):
        window = [size // bins for size, bins in pairs]
        return _pool(g, "AveragePool", x, count, (window, window, 0))[0]
    axes = range(x.rank - count, x.rank)
    return g.op("Resize", x, None, None, g.ints(wanted), axes=axes, mode="area")


@lowers("adaptive_max_pool2d")
def adaptive_max_pool(g: Builder, x: Value, wanted: Sequence[int]) -> list[Value | None]:
    if all(size == 1 for size in wanted):
        return [g.op("ReduceMax", x, g.ints([-2, -1])), None]
    pairs = list(zip(x.shape[-2:], g.shape[-2:], strict=True))
    if not is_fixed(*x.shape[-2:]) or any(size % bins for size, bins in pairs):
        raise Refusal("to a size that does not divide a fixed input size")
    window = [size // bins for size, bins in pairs]
    return [*max_pool(2, g, x, window, window, 0, 1, False)]


def _factor_in_use(g: Builder, x: Value, axis: int, factor: float, method: dict[str, Any]) -> Value:
    """PyTorch's kernels ignore the factor on some axes whose size stays the same, or doubles."""
    size, new_size = x.shape[axis], g.shape[axis]
    is_kept, is_doubled = sympy.Eq(size, new_size), sympy.false
    if not g.example.is_cpu:
        is_kept = sympy.And(*map(sympy.Eq, x.shape, g.shape))
    elif method["mode"] == "nearest":
        # Only the kernel for channels-last tensors does, which also takes small images.
        layout = torch.channels_last if x.rank == 4 else torch.channels_last_3d
        by_channels = x.rank > 3 and suggest_memory_format(g.example) == layout
        has_shortcuts = sympy.And(
            method["coordinate_transformation_mode"] == "asymmetric",
            sympy.Or(
                sympy.And(by_channels, sympy.Gt(x.shape[1], 3)),
                sympy.And(x.rank == 4, sympy.Le(sum(g.shape[2:]), 128)),
            ),
        )
        is_kept, is_doubled = is_kept & has_shortcuts, sympy.Eq(2 * size, new_size) & has_shortcuts
    elif method["mode"] == "cubic" and not method["antialias"]:
        is_kept = sympy.false
    given, one, two = (
        g.constant(torch.tensor([number], dtype=torch.float64)) for number in (factor, 1, 2)
    )
    return g.op("Where", g.integer(is_kept), one, g.op("Where", g.integer(is_doubled), two, given))


def _resize(g: Builder, x: Value, factors: Sequence[float] | None, **method: Any) -> Value:
    """Given factors, PyTorch places pixels by them and not by the sizes that they round to."""
    axes = range(2, x.rank)
    if factors is not None and not all(isinstance(factor, int | float) for factor in factors):
        raise Refusal("with a scale_factor that depends on a dynamic size; give it a size")
    if factors is None or all(factor == int(factor) for factor in factors):
        return g.op("Resize", x, None, None, g.ints(g.shape[2:]), axes=axes, **method)
    scales = (_factor_in_use(g, x, *pair, method) for pair in zip(axes, factors, strict=True))
    return g.op("Resize", x, None, g.op("Concat", *scales, axis=0), axes=axes, **method)


def nearest(mapping: str, g: Builder, x: Value, _: object, factors: Sequence[float]) -> Value:
    return _resize(
        g,
        x,
        factors,
        mode="nearest",
        nearest_mode="pytorch_floor",
        coordinate_transformation_mode=mapping,
    )


def interpolate(
    mode: str,
    antialias: bool,
    g: Builder,
    x: Value,
    _: object,
    aligns_corners: bool,
    factors: Sequence[float] | None,
) -> Value:
    if not x.dtype.is_floating_point:
        raise Refusal("on integers")
    if antialias and aligns_corners:
        raise Refusal("with both antialias and align_corners")
    return _resize(
        *(g, x, None if aligns_corners else factors),
        mode=mode,
        coordinate_transformation_mode="align_corners" if aligns_corners else "half_pixel",
        antialias=int(antialias),
        exclude_outside=int(antialias),
        cubic_coeff_a=-0.5 if antialias else -0.75,
    )


for _count in (2, 3):
    lowers(f"max_pool{_count}d_with_indices")(functools.partial(max_pool, _count))
    lowers(f"avg_pool{_count}d")(functools.partial(average_pool, _count))
    lowers(f"adaptive_avg_pool{_count}d")(functools.partial(adaptive_average_pool, _count))
for _count in (1, 2, 3):
    lowers(f"upsample_nearest{_count}d.vec")(functools.partial(nearest, "asymmetric"))
    lowers(f"_upsample_nearest_exact{_count}d.vec")(
        functools.partial(nearest, "tf_half_pixel_for_nn")
    )
lowers("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")(
    functools.partial(interpolate, "linear", False)
)
lowers("upsample_bicubic2d.vec")(functools.partial(interpolate, "cubic", False))
lowers("_upsample_bilinear2d_aa.vec")(functools.partial(interpolate, "linear", True))
lowers("_upsample_bicubic2d_aa.vec")(functools.partial(interpolate, "cubic", True))


@lowers("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(g: Builder, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> Value:
    return g.op(
        *("GridSample", x, grid),
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(aligns),
    )


@lowers("torchvision.roi_align.default")
def roi_align(
    g: Builder,
    x: Value,
    regions: Value,
    scale: float,
    height: int,
    width: int,
    ratio: int,
    aligned: bool,
) -> Value:
    """A region is an image's number and a box."""
    images = g.cast(g.op("Gather", regions, g.integer(0), axis=1), torch.int64)
    return g.op(
        *("RoiAlign", x, g.slice(regions, 1, 1, 5), images),
        spatial_scale=float(scale),
        output_height=height,
        output_width=width,
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@lowers("affine_grid_generator")
def affine_grid(g: Builder, theta: Value, shape: Sequence[Size], aligns: bool) -> Value:
    return g.op("AffineGrid", theta, g.ints(shape), align_corners=int(aligns))
