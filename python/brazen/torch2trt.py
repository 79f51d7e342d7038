"""torch2trt's interface, so that a script written for it changes one import."""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._arrays import SHAPE_SUFFIX, Outputs
from ._engine import Engine, build, load
from ._errors import InputError, MismatchError, UnsupportedError
from ._options import BuildOptions
from ._torch.compare import compare
from ._torch.compile import compile_traced, with_defaults
from ._torch.module import CompiledModule
from ._torch.signature import copies, leaves, tensors_among
from ._torch.size_one import trace_all_sizes
from ._torch.trace import Example
from .tensorrt._running import ICudaEngine, IExecutionContext, as_cuda_engine

__all__ = ["TRTModule", "torch2trt"]

# These steer TensorRT's builder, and change neither the results nor how they are asked for.
_WITHOUT_EFFECT = (
    *("int8_calib_algorithm", "int8_calib_batch_size", "dla_core"),
    *("default_device_type", "gpu_fallback", "device_types", "avg_timing_iterations"),
)


class TRTModule(CompiledModule):
    """`TRTModule().load_state_dict(torch.load(path))` restores what `torch2trt` gave.

    `engine` is an engine, its file or its bytes. With names, the module takes those inputs in that
    order, and gives those outputs.
    """

    # A module that an earlier release pickled whole has none of these.
    _names: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None)
    _context: IExecutionContext | None = None
    input_flattener: Any = None
    output_flattener: Any = None

    def __init__(
        self,
        engine: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        input_flattener: Any = None,
        output_flattener: Any = None,
    ) -> None:
        if engine is not None and not isinstance(engine, Engine):
            engine = load(engine if isinstance(engine, str | os.PathLike) else bytes(engine))
        super().__init__(engine)
        self._names = (input_names, output_names)
        self.input_flattener, self.output_flattener = input_flattener, output_flattener

    def _adopt(self, engine: Engine) -> None:
        super()._adopt(as_cuda_engine(engine))
        self._context = None

    @property
    def engine(self) -> ICudaEngine:
        return as_cuda_engine(super().engine)

    @property
    def context(self) -> IExecutionContext:
        """For scripts that run the engine themselves. Calling the module does not use it."""
        self._context = self._context or self.engine.create_execution_context()
        return self._context

    @property
    def input_names(self) -> list[str]:
        return list(self._names[0] or self.engine._inputs)

    @input_names.setter
    def input_names(self, names: Sequence[str]) -> None:
        self._names = (names, self._names[1])

    @property
    def output_names(self) -> list[str]:
        own = (name for name in self.engine._outputs if not name.endswith(SHAPE_SUFFIX))
        return list(self._names[1] or own)

    @output_names.setter
    def output_names(self, names: Sequence[str]) -> None:
        self._names = (self._names[0], names)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not (any(self._names) or self.input_flattener or self.output_flattener):
            return super().forward(*args, **kwargs)
        inputs = self.input_flattener.flatten(args) if self.input_flattener else args
        if kwargs or len(inputs) != len(self.input_names):
            raise InputError(f"the module takes {', '.join(self.input_names)}, by position")
        names, results = self.engine._run(dict(zip(self.input_names, inputs, strict=True)))
        outputs = tuple(map(Outputs(results, names).__getitem__, self.output_names))
        if self.output_flattener:
            return self.output_flattener.unflatten(outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def enable_profiling(self) -> None:
        warnings.warn(
            "calls are not profiled: save the module, and run `brazen bench FILE --layers`",
            stacklevel=2,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_context": None}  # type: ignore[no-untyped-call]

    def get_extra_state(self) -> Any:
        engine = super().get_extra_state()
        names = [[*given] if given else None for given in self._names]
        return {"engine": engine, "names": names} if any(names) else engine

    def set_extra_state(self, state: Any) -> None:
        has_names = isinstance(state, dict)
        super().set_extra_state(state["engine"] if has_names else state)
        self._names = tuple(state["names"]) if has_names else (None, None)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        if f"{prefix}engine" in state:
            raise InputError(
                "torch2trt itself saved this state dict, which holds a TensorRT plan; convert the "
                "module again with brazen.torch2trt"
            )
        super()._load_from_state_dict(state, prefix, *rest)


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
    int8_calib_dataset: Any = None,
    *,
    use_onnx: bool = False,
    min_shapes: Sequence[Sequence[int]] | None = None,
    max_shapes: Sequence[Sequence[int]] | None = None,
    opt_shapes: Sequence[Sequence[int]] | None = None,
    onnx_opset: int | None = None,
    max_batch_size: int | None = None,
    **others: Any,
) -> TRTModule:
    """Compiles `module` for `inputs`, in FP32 unless `fp16_mode` or `int8_mode` is set.

    INT8 is calibrated on `int8_calib_dataset`, or else on the batch of `inputs`.
    """
    if unknown := sorted(others.keys() - set(_WITHOUT_EFFECT)):
        warnings.warn(f"torch2trt ignores {', '.join(unknown)}", stacklevel=2)
    args = tuple(inputs)
    tensors = list(tensors_among(leaves(args)).values())
    axes = _varying_axes(tensors, [min_shapes, max_shapes, opt_shapes], max_batch_size)
    options: BuildOptions = {"precision": "fp16" if fp16_mode else "fp32"}
    if int8_mode:
        samples = [tensors] if int8_calib_dataset is None else int8_calib_dataset
        options = {"precision": "int8", "samples": samples}

    def names(kind: str, own: Sequence[object]) -> list[str]:
        given = input_names if kind == "input" else output_names
        if given and len(given) != len(own):
            raise InputError(f"{kind}_names has {len(given)} names for {len(own)} tensors")
        return list(given or (f"{kind}_{place}" for place in range(len(own))))

    if use_onnx:
        return _through_onnx(module, args, axes, names, onnx_opset, options)
    dynamic = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for x, varying in zip(tensors, axes, strict=True):
        dynamic[x] = dict.fromkeys(varying, torch.export.Dim.AUTO)
    traces = trace_all_sizes(Example.of(module, args, {}, dynamic if any(axes) else None))
    fast = compile_traced(module, traces, args, {}, options, names)
    converted = TRTModule(fast.engine)
    converted._result_spec = fast._result_spec
    return converted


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
    name_ports: Callable[[str, Sequence[object]], list[str]],
    opset: int | None,
    options: BuildOptions,
) -> TRTModule:
    if not all(isinstance(x, torch.Tensor) for x in args):
        raise UnsupportedError("use_onnx=True takes plain tensors; leave it out for other inputs")
    names = name_ports("input", args)
    with torch.no_grad():
        output_names = name_ports("output", [*tensors_among(leaves(module(*copies(args))))])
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
        checked = fast
        if "samples" in options:  # the build has judged 8 bits, on better inputs than an example
            checked = TRTModule(build(path, **with_defaults({"precision": "fp32"}, tensors)))
    if not (comparison := compare(module, checked, args)).passed:
        raise MismatchError(
            f"the ONNX export is not the module; try without use_onnx\n{comparison}"
        )
    return fast
