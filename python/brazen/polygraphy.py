"""The calls of `polygraphy.backend.trt` that conversion scripts make."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import tensorrt as trt
from ._errors import UnsupportedError
from .tensorrt._running import open_engine

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "CreateConfig",
    "Profile",
    "engine_from_network",
    "network_from_onnx_path",
    "save_engine",
]

_FLAGS = {"tf32": "TF32", "fp16": "FP16", "bf16": "BF16", "int8": "INT8", "fp8": "FP8"}
# These steer TensorRT's search or its packaging, and cannot change what Brazen computes.
_WITHOUT_EFFECT = (
    *("precision_constraints", "load_timing_cache", "algorithm_selector", "sparse_weights"),
    *("tactic_sources", "restricted", "allow_gpu_fallback", "profiling_verbosity"),
    *("memory_pool_limits", "refittable", "strip_plan", "preview_features", "direct_io"),
    *("builder_optimization_level", "hardware_compatibility_level", "max_aux_streams"),
    *("version_compatible", "exclude_lean_runtime", "error_on_timing_cache_miss"),
    *("disable_compilation_cache", "progress_monitor", "weight_streaming"),
    "tiling_optimization_level",
)


class ShapeTuple(NamedTuple):
    min: Sequence[int]
    opt: Sequence[int]
    max: Sequence[int]


class Profile(dict[str, ShapeTuple]):
    def add(self, name: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> "Self":
        self[name] = ShapeTuple(min, opt, max)
        return self

    def to_trt(
        self, builder: trt.Builder, network: trt.INetworkDefinition
    ) -> trt.IOptimizationProfile:
        """Dynamic sizes that it leaves out are 1."""
        profile, rest = builder.create_optimization_profile(), dict(self)
        for port in map(network.get_input, range(network.num_inputs)):
            ones = [1 if size == -1 else size for size in port.shape]
            if port.name not in rest and -1 in port.shape:
                builder.logger.log(
                    trt.Logger.WARNING, f"'{port.name}' has no profile: it is {ones}"
                )
            limits = rest.pop(port.name, ShapeTuple(ones, ones, ones))
            is_small = len(port.shape) < 2 and -1 not in port.shape
            are_values = is_small and any(port.shape != tuple(limit) for limit in limits)
            (profile.set_shape_input if are_values else profile.set_shape)(port.name, *limits)
        for name, limits in rest.items():  # building says that the network lacks these
            profile.set_shape(name, *limits)
        return profile


class CreateConfig:
    def __init__(
        self,
        tf32: bool | None = None,
        fp16: bool | None = None,
        int8: bool | None = None,
        profiles: Sequence[Profile] | None = None,
        **others: Any,
    ) -> None:
        given = {"tf32": tf32, "fp16": fp16, "int8": int8, **others}
        asked = {name for name, value in given.items() if value}
        if refused := sorted(asked - {*_FLAGS, *_WITHOUT_EFFECT}):
            raise UnsupportedError(
                f"CreateConfig has no {refused[0]} in Brazen; it takes fp16, bf16 and profiles"
            )
        self.flags = [trt.BuilderFlag[_FLAGS[name]] for name in asked & _FLAGS.keys()]
        self.profiles = profiles or [Profile()]

    def __call__(self, builder: trt.Builder, network: trt.INetworkDefinition) -> trt.IBuilderConfig:
        config = builder.create_builder_config()
        for flag in self.flags:
            config.set_flag(flag)
        for profile in self.profiles:
            config.add_optimization_profile(profile.to_trt(builder, network))
        return config


def network_from_onnx_path(
    path: str | os.PathLike[str],
    flags: Sequence[trt.OnnxParserFlag] | None = None,
    plugin_instancenorm: bool | None = None,
    strongly_typed: bool | None = None,
) -> tuple[trt.Builder, trt.INetworkDefinition, trt.OnnxParser]:
    builder = trt.Builder(trt.Logger())
    typing = int(bool(strongly_typed)) << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
    network = builder.create_network(typing)
    network._read(path)
    return builder, network, trt.OnnxParser(network, builder.logger)


def engine_from_network(
    network: Any, config: Any = None, save_timing_cache: Any = None, runtime: Any = None
) -> trt.ICudaEngine:
    """`network` is what network_from_onnx_path gives. Brazen keeps timings in its own cache."""
    builder, definition, *_ = network() if callable(network) else network
    config = config or CreateConfig()
    settings = config(builder, definition) if callable(config) else config
    return open_engine(builder._build(definition, settings), builder.logger)


def save_engine(engine: Any, path: Any) -> trt.ICudaEngine:
    """`path` may also be an open file."""
    built: trt.ICudaEngine = engine if isinstance(engine, trt.ICudaEngine) else engine()
    if hasattr(path, "write"):
        path.write(built.serialize())
    else:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        built.save(path)
    return built


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    # `from ... import` would drop the words of an AttributeError.
    raise ImportError(
        f"brazen.polygraphy has {', '.join(__all__)}, but no {name}. To run an engine, open it "
        "with brazen.load and call it on NumPy arrays; `brazen compare` checks it"
    )
