"""Runtime, engines and execution contexts, on raw pointers and streams."""

import functools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._arrays import CUDA, HOST, SHAPE_SUFFIX, TYPE_NAMES, TYPE_WORDS, Tensor
from .._engine import Engine
from .._errors import Error, InputError, UnsupportedError
from . import _cuda
from ._types import (
    DataType,
    Dims,
    IHostMemory,
    ILogger,
    Interface,
    Logger,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    data_type,
)

# For each input its shape, or its value where that decides shapes (a shape tensor).
Sizes = Mapping[str, Sequence[int]]
LIMITS = ("min", "opt", "max")


def input_tensor(port: Mapping[str, Any], sizes: Sequence[int], owners: list[object]) -> Tensor:
    """It has no type or address, unless the port has a `value`. `sizes` are then its data."""
    if "value" not in port:
        return port["name"], 0, tuple(sizes), 0, HOST
    code = TYPE_WORDS.index(port["dtype"])
    value = np.array(sizes, TYPE_NAMES[code]).reshape(port["shape"])
    owners.append(value)
    return port["name"], code, value.shape, value.ctypes.data, HOST


def _sizes_of(port: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(port.get("value", port["shape"]))


def _common_shape(shapes: Sequence[Sequence[int]]) -> Dims:
    return Dims(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=False))


def choose_device(logger: ILogger) -> str:
    if (device := _cuda.current_device()) == "cpu":
        logger.log(logger.WARNING, "there is no GPU: the CPU is used, and addresses are the host's")
    return device


class Runtime(Interface):
    logger: ILogger
    max_threads = 1
    engine_host_code_allowed = False

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    def deserialize_cuda_engine(self, serialized_engine: Any) -> "ICudaEngine | None":
        try:
            return open_engine(serialized_engine, self.logger)
        except Error as error:
            self.logger.log(self.logger.ERROR, str(error))
            return None


def open_engine(data: Any, logger: ILogger) -> "ICudaEngine":
    handle = _native.load_engine(data if isinstance(data, bytes) else bytes(data))
    return ICudaEngine(handle, choose_device(logger), 0, logger)


class ICudaEngine(Interface, Engine):
    """It is a brazen.Engine too, so it can also be called on arrays."""

    device: str
    inputs: Any
    name = ""
    has_implicit_batch_dimension = refittable = False
    max_batch_size = 1

    def __init__(
        self, handle: object, device: Any = None, threads: int = 0, logger: ILogger | None = None
    ) -> None:
        super().__init__(handle, device, threads)
        self._logger = logger or Logger()
        description = self.describe()
        plans = [plan for plan in description["plans"] if not plan.get("cut")]
        usual = plans[0] if plans else json.loads(_native.engine_ports(handle, ()))
        self._inputs = {port["name"]: port for port in usual["inputs"]}
        self._outputs = {port["name"]: port for port in usual["outputs"]}
        self._ports = [*self._inputs, *self._outputs]
        self._known_outputs: dict[object, dict[str, Sequence[int]]] = {}  # by the inputs' sizes
        for plan in reversed(plans):
            self._note_outputs(tuple(map(_sizes_of, plan["inputs"])), plan)
        stored = description.get("annotations", {}).get("profiles")
        self._has_limits = bool(stored)
        self._profiles = [
            [self._fill(profile.get(limit, {})) for limit in LIMITS] for profile in stored or [{}]
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return as_cuda_engine, (Engine(self._handle, self.device, self._threads),)

    def _fill(self, sizes: Sizes) -> dict[str, tuple[int, ...]]:
        """What a profile leaves out is as in the first plan."""
        return {
            name: tuple(sizes.get(name, sizes.get("*", _sizes_of(port))))
            for name, port in self._inputs.items()
        }

    def _output_shapes(self, sizes: Sizes) -> dict[str, Sequence[int]]:
        """A script asks at the largest size to make its buffers, which is not worth a plan."""
        key = tuple(tuple(sizes[name]) for name in self._inputs)
        if key not in self._known_outputs:
            owners: list[object] = []
            given = tuple(input_tensor(p, sizes[name], owners) for name, p in self._inputs.items())
            self._note_outputs(key, json.loads(_native.engine_ports(self._handle, given)))
        return self._known_outputs[key]

    def _note_outputs(self, key: object, ports: Mapping[str, Any]) -> None:
        self._known_outputs[key] = {port["name"]: port["shape"] for port in ports["outputs"]}

    @functools.cached_property
    def _shapes(self) -> dict[str, Dims]:
        """With -1 for the sizes that the profiles let vary."""
        corners = [sizes for profile in self._profiles for sizes in profile]
        shapes = {
            name: Dims(port["shape"])
            if "value" in port
            else _common_shape([c[name] for c in corners])
            for name, port in self._inputs.items()
        }
        try:
            seen = [self._output_shapes(corner) for corner in corners]
        except Error:  # the model does not take one of the limits
            seen = [{name: [-1] * len(port["shape"]) for name, port in self._outputs.items()}]
        return shapes | {name: _common_shape([s[name] for s in seen]) for name in self._outputs}

    def _port(self, name: str) -> Mapping[str, Any]:
        if name not in self._ports:
            raise InputError(f"the engine has no tensor {name!r}; it has {', '.join(self._ports)}")
        port: Mapping[str, Any] = self._inputs.get(name) or self._outputs[name]
        return port

    def serialize(self) -> IHostMemory:
        return IHostMemory(self.to_bytes())

    def create_execution_context(self) -> "IExecutionContext":
        return IExecutionContext(self)

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    # ---- Named tensors ----

    @property
    def num_io_tensors(self) -> int:
        return len(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __getitem__(self, key: int | str) -> int | str:
        return self.get_binding_index(key) if isinstance(key, str) else self._ports[key]

    def get_tensor_name(self, index: int) -> str:
        return str(self._ports[index])

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if name in self._inputs:
            return TensorIOMode.INPUT
        return TensorIOMode.OUTPUT if name in self._outputs else TensorIOMode.NONE

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._shapes[self._port(name)["name"]])

    def get_tensor_dtype(self, name: str) -> DataType:
        return data_type(name, self._port(name)["dtype"])

    def is_shape_inference_io(self, name: str) -> bool:
        return "value" in self._port(name)

    def get_tensor_location(self, name: str) -> TensorLocation:
        on_host = self.device == "cpu" or self.is_shape_inference_io(name)
        return TensorLocation.HOST if on_host else TensorLocation.DEVICE

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat.LINEAR

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        if self.is_shape_inference_io(name) or name in self._outputs:
            return [self.get_tensor_shape(name) for _ in LIMITS]
        return [Dims(sizes[name]) for sizes in self._profiles[profile_index]]

    def get_tensor_profile_values(self, name: str, profile_index: int) -> list[list[int]]:
        return [list(sizes[name]) for sizes in self._profiles[profile_index]]

    # ---- Bindings, of which each profile has a set ----

    @property
    def num_bindings(self) -> int:
        return len(self._ports) * len(self._profiles)

    def _bound(self, binding: int | str) -> str:
        if isinstance(binding, str):
            return binding
        return self.get_tensor_name(range(self.num_bindings)[binding] % len(self._ports))

    def get_binding_index(self, name: str) -> int:
        return self._ports.index(name) if name in self._ports else -1

    def get_binding_name(self, index: int) -> str:
        return self._bound(index)

    def binding_is_input(self, binding: int | str) -> bool:
        return self._bound(binding) in self._inputs

    def get_binding_shape(self, binding: int | str) -> Dims:
        return self.get_tensor_shape(self._bound(binding))

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self.get_tensor_dtype(self._bound(binding))

    def get_location(self, binding: int | str) -> TensorLocation:
        return self.get_tensor_location(self._bound(binding))

    def is_shape_binding(self, binding: int | str) -> bool:
        return self.is_shape_inference_io(self._bound(binding))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(self._bound(binding), profile_index)


def as_cuda_engine(engine: Engine) -> ICudaEngine:
    if isinstance(engine, ICudaEngine):
        return engine
    return ICudaEngine(engine._handle, engine.device, engine._threads)


class IExecutionContext(Interface):
    """As in TensorRT, a call that is wrong logs why and gives False.

    A run that fails raises brazen.Error, since few scripts look at what it gives.
    """

    engine: ICudaEngine
    name = ""
    debug_sync = False
    nvtx_verbosity = None

    def __init__(self, engine: ICudaEngine) -> None:
        self.engine, self._context = engine, engine._new_context()
        self._addresses: dict[str, int] = {}
        self._has_warned = False
        self.active_optimization_profile = 0
        if padded := [name for name in engine._outputs if name + SHAPE_SUFFIX in engine._outputs]:
            engine._logger.log(
                ILogger.WARNING,
                f"the size of {', '.join(padded)} depends on the data. Each is padded with "
                f"zeros to its largest, and the output NAME{SHAPE_SUFFIX} has its true shape",
            )

    def _refuse(self, problem: object) -> bool:
        self.engine._logger.log(ILogger.ERROR, str(problem))
        return False

    # ---- Shapes ----

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, index: int) -> None:
        least, _, most = self.engine._profiles[index]
        self._profile = index
        self._sizes = {
            name: least[name]
            for name, port in self.engine._inputs.items()
            if least[name] == most[name] and "value" not in port
        }

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        if not 0 <= profile_index < self.engine.num_optimization_profiles:
            return self._refuse(f"the engine has no profile {profile_index}")
        if profile_index != self._profile:
            self.active_optimization_profile = profile_index
        return True

    def _check_limits(self, name: str, sizes: Sequence[int]) -> None:
        """A script's buffers are no larger than its profile says."""
        engine = self.engine
        limits: list[Any] = [limit[name] for limit in engine._profiles[self._profile]]
        if not engine._has_limits:
            if engine.is_shape_inference_io(name):
                return
            declared = next(port.shape for port in engine.inputs if port.name == name)
            limits = [
                [free if size is None else size for size in declared] for free in (0, math.inf)
            ]
        least, most = tuple(limits[0]), tuple(limits[-1])
        bounds = zip(least, sizes, most, strict=False)
        if len(sizes) != len(least) or not all(low <= size <= high for low, size, high in bounds):
            raise InputError(f"'{name}' is {tuple(sizes)}, but the engine takes {least} to {most}")

    def _set_sizes(self, name: str, sizes: Sequence[int]) -> bool:
        self._sizes.pop(name, None)  # so that no run goes ahead with the earlier ones
        try:
            if name not in self.engine._inputs:
                raise InputError(
                    f"the engine has no input {name!r}; it has {[*self.engine._inputs]}"
                )
            self._check_limits(name, sizes)
        except InputError as error:
            return self._refuse(error)
        self._sizes[name] = tuple(map(int, sizes))
        return True

    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        if "value" in self.engine._inputs.get(name, ()):
            return self.engine.get_tensor_shape(name) == tuple(shape)
        return self._set_sizes(name, shape)

    def set_binding_shape(self, binding: int, shape: Sequence[int]) -> bool:
        return self.set_input_shape(self.engine._bound(binding), shape)

    def set_shape_input(self, binding: int, shape: Sequence[int]) -> bool:
        return self._set_sizes(self.engine._bound(binding), shape)

    def infer_shapes(self) -> list[str]:
        """The inputs that still need a shape, or a value."""
        return [
            name
            for name, port in self.engine._inputs.items()
            if name not in self._sizes and not ("value" in port and self._addresses.get(name))
        ]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return all(map(self.engine.is_shape_inference_io, self.infer_shapes()))

    @property
    def all_shape_inputs_specified(self) -> bool:
        return not any(map(self.engine.is_shape_inference_io, self.infer_shapes()))

    def _resolve(self) -> tuple[Sizes, dict[str, Sequence[int]]]:
        """The sizes of all inputs, and the shapes of the outputs."""
        if unset := self.infer_shapes():
            raise InputError(f"'{unset[0]}' has no shape yet; call set_input_shape")
        sizes = dict(self._sizes)
        for name in self.engine._inputs.keys() - sizes.keys():
            port = self.engine._inputs[name]
            value = np.empty(math.prod(port["shape"]), TYPE_NAMES[TYPE_WORDS.index(port["dtype"])])
            _cuda.read(self._addresses[name], value)
            sizes[name] = tuple(value.tolist())
            self._check_limits(name, sizes[name])
        return sizes, self.engine._output_shapes(sizes)

    def get_tensor_shape(self, name: str) -> Dims:
        if name in self._sizes and not self.engine.is_shape_inference_io(name):
            return Dims(self._sizes[name])
        if name not in self.engine._outputs or self.infer_shapes():
            return self.engine.get_tensor_shape(name)
        return Dims(self._resolve()[1][name])

    def get_binding_shape(self, binding: int) -> Dims:
        return self.get_tensor_shape(self.engine._bound(binding))

    # ---- Running ----

    def set_tensor_address(self, name: str, memory: int) -> bool:
        if name not in self.engine._ports:
            return self._refuse(f"the engine has no tensor {name!r}; it has {self.engine._ports}")
        self._addresses[name] = int(memory or 0)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    def _tensors(self, owners: list[object]) -> tuple[list[Tensor], list[Tensor]]:
        engine, (sizes, output_shapes) = self.engine, self._resolve()
        memory = HOST if engine.device == "cpu" else CUDA

        def placed(port: Mapping[str, Any], shape: Sequence[int]) -> Tensor:
            name, address = port["name"], self._addresses.get(port["name"], 0)
            if "value" in port:
                return input_tensor(port, shape, owners)
            if not address and 0 not in shape:
                raise InputError(f"'{name}' has no address; call set_tensor_address")
            return name, TYPE_WORDS.index(port["dtype"]), tuple(shape), address, memory

        return (
            [placed(port, sizes[name]) for name, port in engine._inputs.items()],
            [placed(port, output_shapes[name]) for name, port in engine._outputs.items()],
        )

    def _execute(self, stream: int, waits: bool) -> bool:
        owners: list[object] = []
        try:
            inputs, outputs = self._tensors(owners)
        except InputError as error:
            return self._refuse(error)
        if self.engine.device != "cpu" and _cuda.is_in_own_context():
            self._execute_through_host(inputs, outputs, stream)
        else:
            _native.run(self._context, tuple(inputs), tuple(outputs), stream, waits)
        return True

    def _execute_through_host(
        self, inputs: list[Tensor], outputs: list[Tensor], stream: int
    ) -> None:
        """One CUDA context can use neither the memory nor the streams of another."""
        if not self._has_warned:
            self._has_warned = True
            self.engine._logger.log(
                ILogger.WARNING,
                "the script has a CUDA context of its own, so each run is copied through the host. "
                "To save that, import pycuda.autoprimaryctx in place of pycuda.autoinit",
            )
        tensors, count = inputs + outputs, len(inputs)
        sizes = (math.prod(t[2]) * data_type(t[0], TYPE_WORDS[t[1]]).itemsize for t in tensors)
        copies = [np.empty(int(size), np.uint8) for size in sizes]
        _cuda.synchronize(stream)
        for tensor, copy in zip(inputs, copies, strict=False):
            _cuda.read(tensor[3], copy)
        staged = [(*t[:3], copy.ctypes.data, HOST) for t, copy in zip(tensors, copies, strict=True)]
        _native.run(self._context, tuple(staged[:count]), tuple(staged[count:]), 0, True)
        for tensor, copy in zip(outputs, copies[count:], strict=True):
            _cuda.write(tensor[3], copy)

    def _bind(self, bindings: Sequence[int]) -> bool:
        names = self.engine._ports
        first = len(names) * self._profile if len(bindings) > len(names) else 0
        if len(bindings) < first + len(names):
            return self._refuse(f"{len(bindings)} bindings were given, expected those of {names}")
        return all(map(self.set_tensor_address, names, bindings[first:]))

    def execute_async_v3(self, stream_handle: int) -> bool:
        return self._execute(int(stream_handle), waits=False)

    def execute_v2(self, bindings: Sequence[int]) -> bool:
        return self._bind(bindings) and self._execute(0, waits=True)

    def execute_async_v2(
        self, bindings: Sequence[int], stream_handle: int, input_consumed: Any = None
    ) -> bool:
        if input_consumed is not None:
            raise UnsupportedError(
                "input_consumed is never signalled; record an event after the run"
            )
        return self._bind(bindings) and self.execute_async_v3(stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        """The batch is an axis of the inputs, so `batch_size` means nothing, as in TensorRT."""
        return self.execute_v2(bindings)

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: int = 0
    ) -> bool:
        return self.execute_async_v2(bindings, stream_handle)

    def raise_for_status(self) -> None:
        """Not TensorRT's. Waits for the queued runs, and raises the fault of any."""
        _native.raise_for_status(self._context)
