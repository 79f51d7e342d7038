"""How each ATen op is said in source ops. Importing a file here fills the table."""

from . import (
    arithmetic,
    indexing,
    layers,
    layout,
    matrices,
    quantization,
    reductions,
    sampling,
    selection,
)
from .table import LOWERINGS, Builder

__all__ = [
    "LOWERINGS",
    "Builder",
    "arithmetic",
    "indexing",
    "layers",
    "layout",
    "matrices",
    "quantization",
    "reductions",
    "sampling",
    "selection",
]
