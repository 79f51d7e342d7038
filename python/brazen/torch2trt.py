"""torch2trt's interface, so that a script written for it changes one import."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from ._engine import build
from ._errors import InputError, MismatchError, UnsupportedError
from ._options import BuildOptions
from ._torch.compare import compare
from ._torch.compile import compile, with_defaults
from ._torch.module import CompiledModule
from ._torch.signature import leaves, tensors_among

__all__ = ["TRTModule", "torch2trt"]

# These steer TensorRT's builder, and change neither the results nor how they are asked for.
_WITHOUT_EFFECT = (
    *("int8_calib_dataset", "int8_calib_algorithm", "int8_calib_batch_size", "dla_core"),
    *("default_device_type", "gpu_fallback", "device_types", "avg_timing_iterations"),
)


class TRTModule(CompiledModule):
    """`TRTModule().load_state_dict(torch.load(path))` restores what `torch2trt` gave."""


def torch2trt(
    module: torch.nn.Module,
    inputs: Sequence[Any],
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    log_level: object = None,
    fp16_mode: bool = False,
    max_workspace_size: int = 0,
    strict_type_constraints: bool = False,
    keep_network: bool = True,
    int8_mode: bool = False,
    *,
    use_onnx: bool = False,
    min_shapes: Sequence[Sequence[int]] | None = None,
    max_shapes: Sequence[Sequence[int]] | None = None,
    opt_shapes: Sequence[Sequence[int]] | None = None,
    onnx_opset: int | None = None,
    max_batch_size: int | None = None,
    **others: Any,
) -> TRTModule:
    """Compiles `module` for `inputs`, in FP32 unless `fp16_mode` is set."""
    if int8_mode:
        raise UnsupportedError("Brazen has no INT8 engines; use fp16_mode=True for int8_mode")
    if unknown := sorted(others.keys() - set(_WITHOUT_EFFECT)):
        warnings.warn(f"torch2trt ignores {', '.join(unknown)}", stacklevel=2)
    args = tuple(inputs)
    tensors = list(tensors_among(leaves(args)).values())
    axes = _varying_axes(tensors, [min_shapes, max_shapes, opt_shapes], max_batch_size)
    options: BuildOptions = {"precision": "fp16" if fp16_mode else "fp32"}
    if use_onnx:
        return _through_onnx(module, args, axes, input_names, output_names, onnx_opset, options)
    dynamic = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for x, varying in zip(tensors, axes, strict=True):
        dynamic[x] = dict.fromkeys(varying, torch.export.Dim.AUTO)
    shapes = dynamic.dynamic_shapes(module, args) if any(axes) else None  # type: ignore[no-untyped-call]
    fast = compile(module, args, dynamic_shapes=shapes, **options)
    return TRTModule(fast.engine, fast._result_spec)


def _varying_axes(
    tensors: list[torch.Tensor], profiles: list[Any], max_batch_size: int | None
) -> list[list[int]]:
    given = [profile for profile in profiles if profile is not None]
    if any([len(shape) for shape in profile] != [x.ndim for x in tensors] for profile in given):
        raise InputError("min_shapes, max_shapes and opt_shapes need a whole shape for each input")
    return [
        [
            axis
            for axis, size in enumerate(x.shape)
            if any(profile[place][axis] != size for profile in given)
            or (axis == 0 and max_batch_size is not None and max(max_batch_size, size) > 1)
        ]
        for place, x in enumerate(tensors)
    ]


def _through_onnx(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    axes: list[list[int]],
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    opset: int | None,
    options: BuildOptions,
) -> TRTModule:
    if not all(isinstance(x, torch.Tensor) for x in args):
        raise UnsupportedError("use_onnx=True takes plain tensors; leave it out for other inputs")
    names = input_names or [f"input_{place}" for place in range(len(args))]
    tensors = dict(zip(names, args, strict=True))
    with tempfile.TemporaryDirectory(prefix="brazen-") as folder:
        path = os.path.join(folder, "model.onnx")
        torch.onnx.export(
            *(module, args, path),
            input_names=names,
            output_names=output_names,
            dynamic_axes={
                name: {axis: f"{name}_{axis}" for axis in varying}
                for name, varying in zip(names, axes, strict=True)
            },
            opset_version=opset,
            dynamo=False,
        )
        fast = TRTModule(build(path, **with_defaults(options, tensors)))
    if not (comparison := compare(module, fast, args)).passed:
        raise MismatchError(
            f"the ONNX export is not the module; try without use_onnx\n{comparison}"
        )
    return fast
