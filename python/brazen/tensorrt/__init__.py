"""`import brazen.tensorrt as trt`: the calls that scripts for TensorRT's Python API make.

It builds and runs Brazen's engines, which are not TensorRT's plans.
"""

from typing import Any

from ._building import (
    Builder,
    IBuilderConfig,
    INetworkDefinition,
    IOptimizationProfile,
    ITensor,
    ITimingCache,
    OnnxParser,
    ParserError,
)
from ._running import ICudaEngine, IExecutionContext, Runtime
from ._types import (
    BuilderFlag,
    DataType,
    DeviceType,
    Dims,
    ErrorCode,
    HardwareCompatibilityLevel,
    IHostMemory,
    ILogger,
    Logger,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    ProfilingVerbosity,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    missing,
    nptype,
    volume,
)

# fmt: off
__all__ = [
    "Builder", "BuilderFlag", "DataType", "DeviceType", "Dims", "ErrorCode",
    "HardwareCompatibilityLevel", "IBuilderConfig", "ICudaEngine", "IExecutionContext",
    "IHostMemory", "ILogger", "INetworkDefinition", "IOptimizationProfile", "ITensor",
    "ITimingCache", "Logger", "MemoryPoolType", "NetworkDefinitionCreationFlag", "OnnxParser",
    "OnnxParserFlag", "ParserError", "ProfilingVerbosity", "Runtime", "TacticSource",
    "TensorFormat", "TensorIOMode", "TensorLocation", "nptype", "volume",
]
# fmt: on

__version__ = "10.7.0"  # of the interface, by which scripts choose their calls

float32, float16, bfloat16 = DataType.FLOAT, DataType.HALF, DataType.BF16
int8, int32, int64, uint8 = DataType.INT8, DataType.INT32, DataType.INT64, DataType.UINT8
bool = DataType.BOOL


class IInt8Calibrator:
    """Of a subclass, only `get_batch` is called. Scales live in the engine, and not in a cache."""


IInt8EntropyCalibrator = IInt8EntropyCalibrator2 = IInt8MinMaxCalibrator = IInt8Calibrator


def init_libnvinfer_plugins(logger: ILogger | None = None, namespace: str = "") -> Any:
    """There is nothing to load. The parser names any op that Brazen lacks."""
    return True


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
