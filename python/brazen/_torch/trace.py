"""From a module to a functional graph of the ATen ops that have lowerings."""

import inspect
import operator
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import sympy
import torch
from torch._library.fake_impl import FakeImplCtx
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from .._errors import UnsupportedError
from .decompositions import DECOMPOSITIONS, instance_norm
from .fake_quantizers import frozen_quantizers
from .ops import LOWERINGS
from .signature import copies

_OTHER_ROUTES = (
    'torch.compile(module, backend="brazen") needs no whole trace, and leaves to PyTorch what it '
    "cannot take. Or export the module to ONNX, and give the file to brazen.build."
)


def _assert_all(_: type, condition: torch.Tensor, message: Any = None) -> None:
    torch._assert_async(
        condition.all(), str(message()) if message else "a check of a tensor failed"
    )


@contextmanager
def _tracing() -> Iterator[None]:
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it is one opaque op
    kept = {*torch.fx.node._side_effectful_functions, torch.ops.aten._assert_async.default}
    try:
        with (
            torch.no_grad(),
            warnings.catch_warnings(),
            # Pooling's floor division branches on the remainder, which would tie the trace to it.
            mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True),
            # It would be dropped as dead code, unlike its overload with a message.
            mock.patch("torch.fx.node._side_effectful_functions", kept),
            # torchvision's nms would be taken to keep two boxes or more.
            mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
            mock.patch("torch.nn.functional.instance_norm", instance_norm),
            # PyTorch's own makes a Python bool of the tensor.
            mock.patch("torch._check_tensor_all_with", _assert_all),
        ):
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own insides
            yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip()
        raise UnsupportedError(
            f"torch.export cannot trace the module: {cause}\n\n{_OTHER_ROUTES}"
        ) from error
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


class Example:
    """Arguments to trace with, and the axes of their tensors that may vary."""

    def __init__(self, module: torch.nn.Module, arguments: Any, axes: list[dict[int, Any]]) -> None:
        self.module = module
        self.leaves, self._spec = pytree.tree_flatten(arguments)  # of (args, kwargs)
        self.given_shapes = [getattr(leaf, "shape", ()) for leaf in self.leaves]
        self.axes = axes  # for each leaf, torch.export's Dim of each such axis

    @classmethod
    def of(
        cls,
        module: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        dynamic_shapes: Any = None,
    ) -> "Example":
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection, or the like
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        # One tensor given for two arguments would be traced as one input.
        args, kwargs = copies((args, kwargs))
        found: dict[int, dict[int, Any]] = {}
        if dynamic_shapes:
            with _tracing():
                bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
                by_name = isinstance(dynamic_shapes, Mapping)
                _find_axes(bound if by_name else list(bound.values()), dynamic_shapes, found)
        axes = [found.get(id(leaf), {}) for leaf in pytree.tree_leaves((args, kwargs))]
        example = cls(module, (args, kwargs), axes)
        # torch.export takes a size of 1 to be fixed, so one that may vary is traced at 2.
        for place, varying in enumerate(axes):
            for axis in varying:
                if (x := example.leaves[place]).shape[axis] == 1:
                    example.leaves[place] = torch.cat([x, x], axis)
        return example

    def narrowed(self, sizes: Mapping[tuple[int, int], int]) -> "Example":
        """With smaller, fixed sizes on some axes, each named by (leaf, axis)."""
        leaves, axes = list(self.leaves), [dict(varying) for varying in self.axes]
        for (place, axis), size in sizes.items():
            leaves[place] = leaves[place].narrow(axis, 0, size).contiguous()
            del axes[place][axis]
        return Example(self.module, self._spec.unflatten(leaves), axes)

    def export(self) -> ExportedProgram:
        args, kwargs = self._spec.unflatten(self.leaves)
        sizes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for leaf, varying in zip(self.leaves, self.axes, strict=True):
            if varying:
                sizes[leaf] = varying
        with frozen_quantizers(self.module), _tracing():
            dynamic = sizes.dynamic_shapes(self.module, args, kwargs) if any(self.axes) else None  # type: ignore[no-untyped-call]
            return torch.export.export(
                self.module, args, kwargs, dynamic_shapes=dynamic, strict=False
            )


def _find_axes(tree: Any, dynamic: Any, found: dict[int, dict[int, Any]]) -> None:
    """Walks arguments and `dynamic_shapes` together, and notes each tensor's axes by its id."""
    if dynamic is None:
        return
    if not isinstance(dynamic, Mapping | tuple | list):
        raise ValueError(f"dynamic_shapes has {dynamic!r} where the sizes of a tensor belong")
    parts = dict(dynamic if isinstance(dynamic, Mapping) else enumerate(dynamic))
    if isinstance(tree, torch.Tensor):
        found[id(tree)] = {
            range(tree.ndim)[axis]: dim
            for axis, dim in parts.items()
            if not isinstance(dim, int | None) and dim != Dim.STATIC
        }
        return
    children = tree
    if not (isinstance(tree, Mapping) and isinstance(dynamic, Mapping)):
        children = dict(enumerate(pytree.tree_leaves(tree, lambda part: part is not tree)))
    if unknown := parts.keys() - children.keys():
        raise ValueError(f"dynamic_shapes has {unknown.pop()!r}, but the arguments {[*children]}")
    for key, part in parts.items():
        _find_axes(children[key], part, found)


def decomposed(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions().materialize()
    with _tracing():
        functional: ExportedProgram = program.run_decompositions(
            {op: rule for op, rule in table.items() if str(op) not in LOWERINGS} | DECOMPOSITIONS
        )
    return functional


def user_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    """A placeholder for each leaf of the arguments."""
    specs, nodes = program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder")
    kind = torch.export.graph_signature.InputKind.USER_INPUT
    return [node for node, spec in zip(nodes, specs, strict=True) if spec.kind == kind]


def dynamic_sizes(program: ExportedProgram) -> dict[tuple[int, int], torch.SymInt]:
    """Of the inputs, by (leaf, axis)."""
    return {
        (place, axis): size
        for place, node in enumerate(user_inputs(program))
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


def assumptions(program: ExportedProgram) -> list[Any]:
    """What the trace assumed of the dynamic sizes, besides that each is 2 or more."""
    sizes = list(dynamic_sizes(program).values())
    if not sizes:
        return []
    known = sizes[0].node.shape_env
    found = [guard.expr for guard in known.guards]
    found += [each.expr for checks in known.deferred_runtime_asserts.values() for each in checks]
    for symbol in sorted({s for size in sizes for s in size.node.expr.free_symbols}, key=str):
        least, most = known.var_to_range[symbol].lower, known.var_to_range[symbol].upper
        found += [sympy.Ge(symbol, least, evaluate=False)] if least > 2 else []
        found += [sympy.Le(symbol, most, evaluate=False)] if most.is_Integer else []
    return [known.replace(condition) for condition in found]
