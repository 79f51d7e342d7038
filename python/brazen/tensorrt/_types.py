"""Enums, shapes and loggers, and what is said of the calls that are missing."""

import enum
import inspect
import math
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import UnsupportedError

if TYPE_CHECKING:
    from typing_extensions import Self

# By a pattern in the name that was asked for. The first that matches is given.
_ADVICE = {
    "[Pp]lugin": "write a custom op, and load it with brazen.load_plugin",
    "[Rr]efit": "build the engine again from the new weights",
    "Profiler|profiler|[Ii]nspector": "`brazen bench ENGINE --layers` times each kernel, and "
    "engine.describe() lists them",
    "[Cc]alibrat|dynamic_range|[Qq]uantiz": "use BuilderFlag.FP16",
    "DLA": "Brazen runs on a GPU or a CPU",
    "[Aa]llocator|device_memory": "a context owns its working memory; give each output a buffer "
    "of the size that context.get_tensor_shape gives",
    "mark_output": "brazen.build(model, outputs=[...]) chooses outputs, inner values among them",
    "[Ll]ayer|^add_|Weights|Operation": "networks come from ONNX files, or from modules by "
    "brazen.compile. Each build finds the layers that need FP32, and brazen.build(model, "
    "keep_fp32=[...]) names more",
    "Caffe|Uff": "export the model to ONNX, and use OnnxParser",
    "": "brazen.build, brazen.load and calling the engine on arrays do what these calls do",
}


def missing(owner: str, name: str) -> AttributeError:
    advice = next(text for pattern, text in _ADVICE.items() if re.search(pattern, name))
    return AttributeError(f"{owner} has no '{name}' in Brazen: {advice}")


class Interface:
    """Has only the attributes that its class declares, so that no setting is lost in silence."""

    def __getattr__(self, name: str) -> Any:
        raise missing(type(self).__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        declared = (inspect.get_annotations(kind) for kind in type(self).__mro__)
        if not (name[0] == "_" or hasattr(type(self), name) or any(name in d for d in declared)):
            raise missing(type(self).__name__, name)
        super().__setattr__(name, value)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        """Objects are freed when nothing refers to them."""


class _Enum(enum.IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __bool__(self) -> bool:
        return True


class DataType(_Enum):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4 = range(10)

    @property
    def itemsize(self) -> float:
        sizes = {DataType.FP8: 1, DataType.BF16: 2, DataType.INT4: 0.5}
        return sizes.get(self) or np.dtype(nptype(self)).itemsize


# By Brazen's word for each.
DATA_TYPES = {
    **{"f32": DataType.FLOAT, "f16": DataType.HALF, "bf16": DataType.BF16, "bool": DataType.BOOL},
    **{"i8": DataType.INT8, "u8": DataType.UINT8, "i32": DataType.INT32, "i64": DataType.INT64},
}
_NUMPY_TYPES = {
    **{DataType.FLOAT: np.float32, DataType.HALF: np.float16, DataType.BOOL: np.bool_},
    **{DataType.INT8: np.int8, DataType.UINT8: np.uint8},
    **{DataType.INT32: np.int32, DataType.INT64: np.int64},
}


def data_type(name: str, word: str) -> DataType:
    if word not in DATA_TYPES:
        raise UnsupportedError(
            f"'{name}' is {word}, which TensorRT's interface lacks; use brazen.build and call that"
        )
    return DATA_TYPES[word]


def nptype(trt_type: DataType) -> Any:
    if trt_type not in _NUMPY_TYPES:
        raise TypeError(f"NumPy has no type for {trt_type}")
    return _NUMPY_TYPES[trt_type]


class BuilderFlag(_Enum):
    FP16, INT8, DEBUG, GPU_FALLBACK, REFIT, DISABLE_TIMING_CACHE, TF32, SPARSE_WEIGHTS = range(8)
    SAFETY_SCOPE, OBEY_PRECISION_CONSTRAINTS, PREFER_PRECISION_CONSTRAINTS = range(8, 11)
    DIRECT_IO, REJECT_EMPTY_ALGORITHMS, VERSION_COMPATIBLE, EXCLUDE_LEAN_RUNTIME = range(11, 15)
    FP8, ERROR_ON_TIMING_CACHE_MISS, BF16, DISABLE_COMPILATION_CACHE, STRIP_PLAN = range(15, 20)
    REFIT_IDENTICAL, WEIGHT_STREAMING, INT4, REFIT_INDIVIDUAL, STRICT_NANS = range(20, 25)
    STRICT_TYPES = 31  # of releases before 10


class NetworkDefinitionCreationFlag(_Enum):
    EXPLICIT_BATCH, STRONGLY_TYPED = range(2)


class MemoryPoolType(_Enum):
    WORKSPACE, DLA_MANAGED_SRAM, DLA_LOCAL_DRAM, DLA_GLOBAL_DRAM, TACTIC_DRAM = range(5)
    TACTIC_SHARED_MEMORY = 5


class DeviceType(_Enum):
    GPU, DLA = range(2)


class ProfilingVerbosity(_Enum):
    LAYER_NAMES_ONLY, NONE, DETAILED = range(3)


class HardwareCompatibilityLevel(_Enum):
    NONE, AMPERE_PLUS, SAME_COMPUTE_CAPABILITY = range(3)


class TacticSource(_Enum):
    CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS = range(5)


class OnnxParserFlag(_Enum):
    NATIVE_INSTANCENORM = 0


class ErrorCode(_Enum):
    SUCCESS, INTERNAL_ERROR, MEM_ALLOC_FAILED, MODEL_DESERIALIZE_FAILED, INVALID_VALUE = range(5)
    INVALID_GRAPH, INVALID_NODE, UNSUPPORTED_GRAPH, UNSUPPORTED_NODE = range(5, 9)


class TensorIOMode(_Enum):
    NONE, INPUT, OUTPUT = range(3)


class TensorLocation(_Enum):
    DEVICE, HOST = range(2)


class TensorFormat(_Enum):
    LINEAR = 0  # row-major, the only one


class Dims(list[int]):
    """It can be changed like a list, and otherwise acts as a tuple."""

    def __getitem__(self, key: Any) -> Any:
        return tuple(self)[key]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class IHostMemory(Interface, bytes):
    @property
    def nbytes(self) -> int:
        return len(self)


class ILogger(Interface):
    class Severity(_Enum):
        INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = range(5)

    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity
    __setattr__ = object.__setattr__  # type: ignore[assignment]  # scripts derive their own

    def __init__(self, min_severity: Severity = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Severity, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    def log(self, severity: ILogger.Severity, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[Brazen] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)
