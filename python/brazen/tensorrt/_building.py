"""From an ONNX file to a serialised engine."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from .. import _native
from .._engine import temporary_engine_file
from .._errors import Error, InputError, UnsupportedError
from .._options import BuildOptions, for_native
from .._samples import asks_for_eight_bits
from . import _cuda
from ._running import LIMITS, ICudaEngine, Sizes, choose_device, input_tensor, open_engine
from ._types import (
    BuilderFlag,
    DataType,
    DeviceType,
    Dims,
    ErrorCode,
    HardwareCompatibilityLevel,
    IHostMemory,
    ILogger,
    Interface,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    ProfilingVerbosity,
    data_type,
    nptype,
)

_IO_TYPES = {DataType.FLOAT: "fp32", DataType.HALF: "fp16", DataType.BF16: "bf16"}


class ITensor(Interface):
    """An input or an output of a network. Its type, and an input's dynamic sizes, may be set."""

    dtype: DataType | None  # None for an output whose file does not say
    shape: Sequence[int]

    def __init__(self, port: Mapping[str, Any]) -> None:
        self._port = port
        self._own_type = data_type(port["name"], port["dtype"]) if "dtype" in port else None
        self.dtype, self.shape = self._own_type, Dims(port.get("shape", ()))

    @property
    def name(self) -> str:
        return str(self._port["name"])

    @name.setter
    def name(self, name: str) -> None:
        raise UnsupportedError(f"'{self.name}' cannot be renamed here; name it as you export it")


class INetworkDefinition(Interface):
    name = ""
    has_implicit_batch_dimension = False

    def __init__(self, flags: int) -> None:
        self._flags = flags
        self._graph: object = None
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._folder = tempfile.TemporaryDirectory(prefix="brazen-")  # for a model given as bytes

    def _read(self, path: str | os.PathLike[str]) -> None:
        if self._graph:
            raise UnsupportedError("a network holds one model; create another network")
        if not os.path.isfile(path):
            raise InputError(f"there is no file '{path}'")
        graph = _native.open_graph(os.fsencode(os.path.abspath(path)))
        ports = json.loads(_native.graph_ports(graph))
        self._inputs, self._outputs = ([*map(ITensor, ports[k])] for k in ("inputs", "outputs"))
        self._graph = graph

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self._flags >> flag & 1)

    def _io_type(self) -> str | None:
        ports = self._inputs + self._outputs
        changed = [port for port in ports if port.dtype != port._own_type]
        if not changed:
            return None
        floats = [port for port in ports if port._own_type in (*_IO_TYPES, None)]
        types = {port.dtype for port in floats}
        if len(types) > 1 or not types <= _IO_TYPES.keys() or not set(changed) <= set(floats):
            raise UnsupportedError(
                f"the type of '{changed[0].name}' was set, but Brazen can only give all "
                "floating-point inputs and outputs one type; set them all, or none"
            )
        return _IO_TYPES[cast(DataType, types.pop())]


class ParserError:
    def __init__(self, error: Error) -> None:
        self._error = error

    def code(self) -> ErrorCode:
        if isinstance(self._error, UnsupportedError):
            return ErrorCode.UNSUPPORTED_NODE
        return ErrorCode.MODEL_DESERIALIZE_FAILED

    def desc(self) -> str:
        """It names the nodes."""
        return str(self._error)

    def node(self) -> int:
        return -1

    def __repr__(self) -> str:
        return f"{self.code().name}: {self.desc()}"


class OnnxParser(Interface):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network, self._logger = network, logger
        self._errors: list[ParserError] = []

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        try:
            self._network._read(model)
        except Error as error:
            self._errors.append(ParserError(error))
            self._logger.log(ILogger.ERROR, str(error))
            return False
        return True

    def parse(self, model: Any, path: str | os.PathLike[str] | None = None) -> bool:
        """Weights in other files are found only if `model` was read from `path`."""
        if not (path and os.path.isfile(path) and Path(path).read_bytes() == model):
            path = Path(tempfile.mkdtemp(dir=self._network._folder.name), "model.onnx")
            path.write_bytes(model)
        return self.parse_from_file(path)

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def set_flag(self, flag: OnnxParserFlag) -> None:
        """The one flag chooses between two of TensorRT's kernels."""

    clear_flag = set_flag


class IOptimizationProfile(Interface):
    extra_memory_target = 1.0

    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Any, opt: Any, max: Any) -> None:
        self._shapes[input] = _limits(input, min, opt, max)

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        self._values[input] = _limits(input, min, opt, max)

    def get_shape_input(self, input: str) -> list[Dims]:
        return self._values.get(input, [])

    def _complete(self, inputs: Sequence[ITensor]) -> dict[str, Sizes]:
        """For each of the limits, the sizes of every input."""
        names, given = [port.name for port in inputs], self._shapes | self._values
        if unknown := sorted(given.keys() - set(names)):
            raise InputError(f"a profile has '{unknown[0]}', but the inputs are {names}")
        for port in inputs:
            limits = given.setdefault(port.name, [Dims(port.shape)] * len(LIMITS))
            if -1 in limits[0]:
                raise InputError(
                    f"input '{port.name}' has the dynamic shape {port.shape}; give its sizes with "
                    "profile.set_shape and config.add_optimization_profile"
                )
            if port.name not in self._values and not all(_fits(s, port.shape) for s in limits):
                raise InputError(f"a profile has {limits} for '{port.name}', which is {port.shape}")
        return {key: {name: given[name][i] for name in names} for i, key in enumerate(LIMITS)}


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(fixed in (-1, size) for size, fixed in pairs)


def _limits(name: str, *limits: Sequence[int]) -> list[Dims]:
    shapes = [Dims(map(int, limit)) for limit in limits]
    if len(set(map(len, shapes))) > 1 or any(
        not a <= b <= c for a, b, c in zip(*shapes, strict=True)
    ):
        raise InputError(f"min, opt and max of '{name}' are {shapes}, which do not rise")
    return shapes


class ITimingCache(Interface):
    """It comes back as it was given. Brazen keeps its own timings, in the user's cache."""

    def __init__(self, data: Any) -> None:
        self._data = bytes(data)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._data)

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True


class IBuilderConfig(Interface):
    # These steer TensorRT's search or its packaging, and cannot change what Brazen computes.
    max_workspace_size = max_aux_streams = 0
    avg_timing_iterations = min_timing_iterations = 1
    builder_optimization_level = 3
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    hardware_compatibility_level = HardwareCompatibilityLevel.NONE
    progress_monitor = None
    int8_calibrator: Any = None

    def __init__(self) -> None:
        self._flags = 1 << BuilderFlag.TF32  # which allows TF32, and does not ask for it
        self._asks_for_tf32 = False
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._pool_limits: dict[MemoryPoolType, int] = {}
        self._timing_cache, self._tactic_sources = ITimingCache(b""), 0

    @property
    def flags(self) -> int:
        return self._flags

    @flags.setter
    def flags(self, flags: int) -> None:
        if flags >> BuilderFlag.INT4 & 1:
            raise UnsupportedError("Brazen has no INT4 engines; use BuilderFlag.INT8")
        self._flags = flags

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= 1 << flag
        self._asks_for_tf32 |= flag == BuilderFlag.TF32

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags >> flag & 1)

    @property
    def default_device_type(self) -> DeviceType:
        return DeviceType.GPU

    @default_device_type.setter
    def default_device_type(self, kind: DeviceType) -> None:
        if kind != DeviceType.GPU:
            raise UnsupportedError("Brazen does not run on the DLA; use DeviceType.GPU")

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        """Any limit is met: the pools are scratch memory for kernels, and Brazen's need none."""
        self._pool_limits[pool] = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self._pool_limits.get(pool, 0)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def _calibration_batches(self, network: INetworkDefinition) -> list[dict[str, Any]]:
        """Copies of what the calibrator points to, at the calibration profile's `opt`."""
        profile = self._calibration_profile or (self._profiles or [IOptimizationProfile()])[0]
        shapes, ports = profile._complete(network._inputs)["opt"], network._inputs
        batches = []
        while addresses := self.int8_calibrator.get_batch([port.name for port in ports]):
            kinds = {p.name: nptype(p.dtype or DataType.FLOAT) for p in ports}
            batches.append({name: np.empty(shapes[name], kind) for name, kind in kinds.items()})
            for address, array in zip(addresses, batches[-1].values(), strict=True):
                _cuda.read(int(address), array)
        return batches

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache:
        return self._timing_cache

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def _precision(self, network: INetworkDefinition) -> str:
        flags = BuilderFlag.FP8, BuilderFlag.INT8, BuilderFlag.FP16, BuilderFlag.BF16
        asked = [flag for flag in flags if self.get_flag(flag)]
        is_typed = network.get_flag(NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        if asked and is_typed:
            raise InputError(f"a strongly typed network has its own precision; clear {asked[0]}")
        if asked:
            return asked[0].name.lower()
        wants_tf32 = self._asks_for_tf32 and self.get_flag(BuilderFlag.TF32) and not is_typed
        return "tf32" if wants_tf32 else "model"


class Builder(Interface):
    logger: ILogger
    platform_has_fast_fp16 = platform_has_fast_int8 = True
    platform_has_tf32 = True
    num_DLA_cores = 0
    max_threads = 1
    # The settings of build_cuda_engine. An ONNX file's batch is an axis of its inputs.
    fp16_mode = int8_mode = strict_type_constraints = False
    max_workspace_size, max_batch_size = 0, 1

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        """A plan is tuned for each profile's `opt`. Other sizes get theirs as they arrive."""
        if not network._graph:
            raise InputError("the network is empty; parse an ONNX model into it first")
        for flag, is_set in (BuilderFlag.FP16, self.fp16_mode), (BuilderFlag.INT8, self.int8_mode):
            if is_set:
                config.set_flag(flag)
        if reshaped := [p.name for p in network._outputs if p.shape != p._port.get("shape", ())]:
            raise UnsupportedError(f"the shape of output '{reshaped[0]}' follows from the inputs'")
        precision = config._precision(network)
        options: dict[str, Any] = {"precision": precision, "io_type": network._io_type()}
        if config.int8_calibrator and asks_for_eight_bits(precision):
            options["samples"] = config._calibration_batches(network)
        owners: list[object] = []
        native = for_native(
            cast(BuildOptions, {**options, "device": choose_device(self.logger)}), owners
        )
        profiles, plans = [], []
        for profile in config._profiles or [IOptimizationProfile()]:
            profiles.append(profile._complete(network._inputs))
            marked = (
                {**p._port, "value": ()} if p.name in profile._values else p._port
                for p in network._inputs
            )
            inputs = (
                input_tensor(port, profiles[-1]["opt"][port["name"]], owners) for port in marked
            )
            plans.append((tuple(inputs), 0, 0, 0))
        _native.annotate(network._graph, "profiles", json.dumps(profiles))
        with temporary_engine_file() as path:
            _native.build_graph(
                network._graph, native | {"shapes": tuple(plans)}, os.fsencode(path)
            )
            return IHostMemory(Path(path).read_bytes())

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        try:
            return self._build(network, config)
        except Error as error:
            self.logger.log(ILogger.ERROR, str(error))
            return None

    def build_engine(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        data = self.build_serialized_network(network, config)
        return open_engine(data, self.logger) if data else None

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        return self.build_engine(network, IBuilderConfig())
