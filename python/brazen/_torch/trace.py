"""From a module to a functional graph of the ATen ops that have lowerings."""

import operator
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram

from .._errors import UnsupportedError
from .ops import LOWERINGS
from .signature import copies, parameter_names


@contextmanager
def _traceable() -> Iterator[None]:
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it is one opaque op
    # Pooling's own floor division branches on the remainder, which would tie the trace to it.
    division = mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True)
    try:
        with torch.no_grad(), division:
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def _widened(tree: Any, dynamic: Any) -> Any:
    """torch.export takes a size of 1 to be fixed, so one that may vary is traced at 2."""
    if not isinstance(dynamic, Mapping | tuple | list):
        return tree
    parts = dict(dynamic if isinstance(dynamic, Mapping) else enumerate(dynamic))
    if isinstance(tree, torch.Tensor):
        for axis, size in parts.items():
            varies = not isinstance(size, int | None) and size != torch.export.Dim.STATIC
            if varies and axis < tree.ndim and tree.shape[axis] == 1:
                tree = torch.cat([tree, tree], axis)
    elif type(tree) is dict:
        tree = {key: _widened(part, parts.get(key)) for key, part in tree.items()}
    elif type(tree) in (tuple, list):
        tree = type(tree)(_widened(part, parts.get(place)) for place, part in enumerate(tree))
    return tree


def trace(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> ExportedProgram:
    # One tensor given for two arguments would be traced as one input.
    args, kwargs = copies((args, kwargs))
    if isinstance(dynamic_shapes, tuple | list):
        count = len(args)
        args = _widened(args, dynamic_shapes[:count])
        kwargs = _widened(kwargs, dict(zip(kwargs, dynamic_shapes[count:], strict=False)))
    elif isinstance(dynamic_shapes, Mapping):
        names = parameter_names(module, len(args))
        args = _widened(args, [dynamic_shapes.get(name) for name in names])
        kwargs = _widened(kwargs, dynamic_shapes)
    table = torch.export.default_decompositions().materialize()
    table = {op: rule for op, rule in table.items() if str(op) not in LOWERINGS}
    with _traceable(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own insides
        try:
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        except Exception as error:
            raise UnsupportedError(f"torch.export cannot trace the module: {error}") from error
        functional: ExportedProgram = program.run_decompositions(table)
    return functional
