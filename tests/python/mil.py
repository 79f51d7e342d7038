"""Loads a Core ML package with coremltools, and computes its program with PyTorch.

Each operation works in FP32 and rounds its result to the declared type, as a device does at best.
"""

from pathlib import Path

import coremltools
import numpy as np
import torch
from coremltools.converters.mil.frontend.milproto.load import load as load_program
from coremltools.converters.mil.mil import types
from torch.nn import functional

TYPES = {
    types.fp32: torch.float32,
    types.fp16: torch.float16,
    types.int32: torch.int32,
    types.int8: torch.int8,
    types.bool: torch.bool,
}


def load(package):
    """The specification and the main function, once every operation's types and ranks hold."""
    spec = coremltools.utils.load_spec(str(package))
    weights = Path(package) / "Data/com.apple.CoreML/weights"
    program = load_program(spec, spec.specificationVersion, str(weights))
    program._check_invalid_tensor_rank()
    return spec, program.functions["main"]


def stored_operations(spec):
    """As they are in the file: the loader fills in the parameters that were left out."""
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    return block.operations


def sides(pad_type, pad):
    assert pad_type in ("valid", "custom")
    return [0, 0, 0, 0] if pad_type == "valid" else pad.tolist()


def padded(x, pad_type, pad, fill=0.0):
    top, bottom, left, right = sides(pad_type, pad)
    return functional.pad(x, (left, right, top, bottom), value=fill)


def conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    x = padded(x, pad_type, pad)
    return functional.conv2d(x, weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups))


def conv_transpose(x, weight, strides, pad_type, pad, dilations, groups, output_shape, bias=None):
    y = functional.conv_transpose2d(
        x, weight, bias, strides.tolist(), 0, 0, int(groups), dilations.tolist()
    )
    top, bottom, left, right = sides(pad_type, pad)
    y = y[..., top : y.shape[2] - bottom, left : y.shape[3] - right]
    assert list(y.shape) == output_shape.tolist()
    return y


def max_pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode):
    assert not ceil_mode
    x = padded(x, pad_type, pad, -torch.inf)
    return functional.max_pool2d(x, kernel_sizes.tolist(), strides.tolist())


def avg_pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average):
    def mean(y):
        y = padded(y, pad_type, pad)
        return functional.avg_pool2d(y, kernel_sizes.tolist(), strides.tolist())

    assert not ceil_mode
    return mean(x) / mean(torch.ones_like(x)) if exclude_padding_from_average else mean(x)


def pad(x, pad, mode, constant_val):
    pairs = pad.reshape(-1, 2).tolist()
    pairs = [[0, 0]] * (x.ndim - len(pairs)) + pairs
    assert mode == "constant" or not np.any(pairs[:-2]), "only the last two axes can repeat"
    options = {"constant_values": float(constant_val)} if mode == "constant" else {}
    return torch.from_numpy(np.pad(x.numpy(), pairs, mode.replace("replicate", "edge"), **options))


def normalized(x, axes, epsilon):
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) / (variance + epsilon).sqrt()


def layer_norm(x, axes, gamma, beta, epsilon):
    axes = [axis % x.ndim for axis in axes.tolist()]
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return normalized(x, axes, epsilon) * gamma.reshape(shape) + beta.reshape(shape)


def instance_norm(x, gamma, beta, epsilon):
    shape = [-1] + [1] * (x.ndim - 2)
    y = normalized(x, list(range(2, x.ndim)), epsilon)
    return y * gamma.reshape(shape) + beta.reshape(shape)


def slice_by_index(x, begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None):
    def parts(axis):
        if squeeze_mask is not None and squeeze_mask[axis]:
            return int(begin[axis])
        first = None if begin_mask is not None and begin_mask[axis] else int(begin[axis])
        last = None if end_mask is not None and end_mask[axis] else int(end[axis])
        return slice(first, last, 1 if stride is None else int(stride[axis]))

    return torch.from_numpy(x.numpy()[tuple(map(parts, range(x.ndim)))].copy())


def resize_bilinear(x, target_size_height, target_size_width, sampling_mode):
    corners = {"STRICT_ALIGN_CORNERS": True, "UNALIGN_CORNERS": False}[sampling_mode]
    size = int(target_size_height), int(target_size_width)
    return functional.interpolate(x, size, mode="bilinear", align_corners=corners)


def upsample(x, scale_factor_height, scale_factor_width, align_corners=None, **_):
    scales = float(scale_factor_height), float(scale_factor_width)
    if align_corners is None:
        return functional.interpolate(x, scale_factor=scales)
    return functional.interpolate(x, None, scales, "bilinear", bool(align_corners))


def matmul(x, y, transpose_x, transpose_y):
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


def concat(values, axis, interleave):
    assert not interleave
    return torch.cat(values, int(axis))


def cumsum(x, axis, exclusive, reverse):
    assert not exclusive and not reverse
    return x.cumsum(int(axis))


def gather(x, indices, axis, batch_dims, validate_indices):
    assert batch_dims == 0 and indices.min() >= 0
    return torch.from_numpy(np.take(x.numpy(), indices.numpy(), int(axis)))


def scatter_along_axis(data, indices, updates, axis, mode, validate_indices):
    if mode == "update":
        return data.scatter(int(axis), indices.long(), updates)
    way = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[mode]
    return data.scatter_reduce(int(axis), indices.long(), updates, way)


def topk(x, k, axis, ascending, **_):
    ranked = x.sort(dim=int(axis), descending=not ascending, stable=True)
    return [part.narrow(int(axis), 0, int(k)) for part in ranked]


def dequantize(quantized_data, zero_point, scale, axis):
    shape = [-1 if i == axis else 1 for i in range(quantized_data.ndim)]
    return (quantized_data.float() - zero_point.reshape(shape)) * scale.reshape(shape)


def reduction(function):
    def run(x, axes, keep_dims):
        return torch.as_tensor(function(x.numpy(), tuple(axes.tolist()), keepdims=bool(keep_dims)))

    return run


def place_of(function):
    return lambda x, axis, keep_dims, output_dtype: function(x, int(axis), bool(keep_dims))


def by_position(function):
    return lambda x, y=None: function(x) if y is None else function(x, y)


SAME_NAME = """abs acos add asin atan atanh ceil cos cosh erf exp floor less less_equal logical_and
    logical_not logical_or logical_xor maximum minimum mul not_equal pow relu round sigmoid sin sinh
    sqrt sub tan tanh"""
OWN = [avg_pool, concat, conv, conv_transpose, cumsum, gather, instance_norm, layer_norm, matmul]
OWN += [max_pool, pad, resize_bilinear, scatter_along_axis, slice_by_index, topk]
OPERATIONS = {
    **{name: by_position(getattr(torch, name)) for name in SAME_NAME.split()},
    **{function.__name__: function for function in OWN},
    **{f"reduce_{n}": reduction(getattr(np, n)) for n in ("max", "mean", "min", "prod", "sum")},
    "cast": lambda x, dtype: x,
    "constexpr_affine_dequantize": dequantize,
    "equal": by_position(torch.eq),
    "gather_along_axis": lambda x, indices, axis, **_: x.gather(int(axis), indices.long()),
    "gelu": lambda x, mode: functional.gelu(
        x, approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[mode]
    ),
    "identity": lambda x: x,
    "linear": lambda x, weight, bias: functional.linear(x, weight, bias),
    "log": lambda x, epsilon: (x + epsilon).log(),
    "real_div": by_position(torch.div),
    "reduce_argmax": place_of(torch.argmax),
    "reduce_argmin": place_of(torch.argmin),
    "reshape": lambda x, shape: x.reshape(shape.tolist()),
    "scaled_dot_product_attention": functional.scaled_dot_product_attention,
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "softmax": lambda x, axis: x.softmax(int(axis)),
    "tile": lambda x, reps: x.repeat(reps.tolist()),
    "transpose": lambda x, perm: x.permute(perm.tolist()),
    "upsample_bilinear": upsample,
    "upsample_nearest_neighbor": upsample,
}


def run(function, inputs):
    """Takes and returns arrays by name. An image is [1,3,H,W], from 0 to 255."""

    def store(variable, value):
        if not isinstance(value, str):
            value = value if torch.is_tensor(value) else torch.from_numpy(np.array(value))
            assert value.shape == variable.shape, variable.name
            value = value.to(TYPES[variable.dtype])
            value = value.float() if value.is_floating_point() else value
        values[variable] = value

    def fetch(argument):
        is_list = isinstance(argument, list | tuple)
        return [values[item] for item in argument] if is_list else values[argument]

    values = {}
    assert inputs.keys() == function.inputs.keys()
    for name, variable in function.inputs.items():
        store(variable, inputs[name])
    for operation in function.operations:
        if operation.op_type == "const":
            results = operation.outputs[0].val
        else:
            arguments = {key: fetch(argument) for key, argument in operation.inputs.items()}
            results = OPERATIONS[operation.op_type](**arguments)
        results = results if len(operation.outputs) > 1 else [results]
        for variable, result in zip(operation.outputs, results, strict=True):
            store(variable, result)
    return {variable.name: values[variable].numpy() for variable in function.outputs}
