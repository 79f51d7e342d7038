"""Brazen: PyTorch vision models as fast, checked engines."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import Outputs
from ._engine import Engine, Port, build, load, load_plugin
from ._errors import Error, InputError, MismatchError, UnsupportedError
from ._frames import NV12
from ._predictor import Predictions
from ._results import Boxes, Class, Classes, Segments

if TYPE_CHECKING:
    from ._torch.bench import Benchmark, bench
    from ._torch.compare import Comparison, compare
    from ._torch.compile import compile
    from ._torch.module import CompiledModule

__version__ = _native.version
__all__ = [
    "NV12",
    "Benchmark",
    "Boxes",
    "Class",
    "Classes",
    "Comparison",
    "CompiledModule",
    "Engine",
    "Error",
    "InputError",
    "MismatchError",
    "Outputs",
    "Port",
    "Predictions",
    "Segments",
    "UnsupportedError",
    "bench",
    "build",
    "compare",
    "compile",
    "load",
    "load_plugin",
]

_NEED_TORCH = {
    "Benchmark": "bench",
    "bench": "bench",
    "Comparison": "compare",
    "compare": "compare",
    "compile": "compile",
    "CompiledModule": "module",
}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'brazen' has no attribute {name!r}")
    return getattr(importlib.import_module(f"._torch.{_NEED_TORCH[name]}", __name__), name)
