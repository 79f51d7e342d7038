"""Dynamic sizes of 1.

torch.export assumes that a dynamic size is 2 or more, and keeps no record of the branches and
squeezes that this decided. So the module is traced again with such sizes fixed at 1. Nearly always
that gives the same ops, and the one graph serves. Otherwise the new trace is a branch of its own.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from .._errors import UnsupportedError
from .sizes import plain
from .trace import Example, assumptions, decomposed, dynamic_sizes

# Whether these are recorded depends on strides, which a size of 1 changes.
_COPIES = ("aten.contiguous.default", "aten.clone.default", "aten.alias.default")


class Traces(NamedTuple):
    general: ExportedProgram
    conditions: list[Any]  # under which the general trace holds, besides its own assumptions
    special: list[tuple[Any, ExportedProgram]]  # each with the condition that selects it


def trace_all_sizes(example: Example) -> Traces:
    exported = example.export()
    general = decomposed(exported)
    sizes = {where: plain(size) for where, size in dynamic_sizes(general).items()}
    symbols = sorted({symbol for size in sizes.values() for symbol in size.free_symbols}, key=str)
    assumed = assumptions(general)
    served: list[Sequence[Any]] = []
    conditions, special = [], []
    for ones in _sets_of_ones(sizes, example.given_shapes):
        at_one = dict.fromkeys(ones, sympy.S.One)
        fixed = {where: size.xreplace(at_one) for where, size in sizes.items()}
        selects = sympy.And(*(sympy.Eq(s, 1) if s in ones else sympy.Ge(s, 2) for s in symbols))
        try:
            narrow = {where: int(size) for where, size in fixed.items() if size.is_Integer}
            other = example.narrowed(narrow).export()
            holds = all(each.xreplace(at_one) is not sympy.false for each in assumed)
            if holds and _computation(other, {}) == _computation(exported, at_one):
                served.append(ones)
                extra = [each for each in assumptions(other) if each not in assumed]
                conditions += [sympy.Or(sympy.Not(selects), each) for each in extra]
            elif _results(other) == _results(exported) and not _is_excluded(ones, assumed):
                special.append((selects, decomposed(other)))
        except UnsupportedError:
            continue  # the module does not take these sizes, so they are refused
    free = [symbol for symbol in symbols if any(symbol in ones for ones in served)]
    conditions += [sympy.Ge(symbol, 2) for symbol in symbols if symbol not in free]
    cases = (
        sympy.And(*(sympy.Eq(s, 1) if s in ones else sympy.Ge(s, 2) for s in free))
        for ones in [(), *served]
    )
    return Traces(general, [*conditions, sympy.Or(*cases)], special)


def _sets_of_ones(
    sizes: Mapping[tuple[int, int], Any], shapes: Sequence[Sequence[int]]
) -> list[tuple[Any, ...]]:
    """Each size alone, all together, and the example's. An image's sides are not worth a trace."""
    likely, given = set(), set()
    for (place, axis), size in sizes.items():
        rank = len(shapes[place])
        if shapes[place][axis] == 1:
            given |= size.free_symbols
        if rank < 4 or axis < rank - 2:
            likely |= size.free_symbols
    sets = [*({symbol} for symbol in sorted(likely, key=str)), likely | given, given]
    return list(dict.fromkeys(tuple(sorted(ones, key=str)) for ones in sets if ones))


def _is_excluded(ones: Collection[Any], assumed: Sequence[Any]) -> bool:
    """By a lower limit, such as Dim's `min`."""
    return any(isinstance(each, sympy.GreaterThan) and each.lhs in ones for each in assumed)


def _results(program: ExportedProgram) -> object:
    """Their structure and types, which the branches of an engine share."""
    leaves = tree_leaves(program.graph.output_node().args)
    kinds = [getattr(x.meta.get("val"), "dtype", x) if isinstance(x, Node) else x for x in leaves]
    return program.call_spec.out_spec, kinds


def _computation(program: ExportedProgram, sizes: Mapping[Any, Any]) -> list[Hashable]:
    """The graph as a list that is equal for two traces that compute the same, at these `sizes`."""
    steps: list[Hashable] = []
    meanings: dict[Node, Hashable] = {}

    def describe(x: Any) -> Hashable:
        if isinstance(x, Node):
            return meanings[x]
        if isinstance(x, torch.Tensor):
            return x.dtype, describe(x.shape)
        if isinstance(x, Mapping | list | tuple):
            return tuple(map(describe, x.items() if isinstance(x, Mapping) else x))
        number = plain(x)
        return repr(plain(number.xreplace(sizes)) if isinstance(number, sympy.Basic) else number)

    specs = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    for node in program.graph.nodes:
        value, name = node.meta.get("val"), str(node.target)
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            meanings[node] = describe(value)
        elif name in _COPIES:
            meanings[node] = describe(node.args[0])
        elif node.op == "get_attr":  # an inner graph, such as that of a `with torch.no_grad()`
            meanings[node] = name
            steps.append(getattr(program.graph_module, name).code)
        elif not name.startswith(("aten._assert_scalar", "aten._assert_tensor_metadata")):
            meanings[node] = len(steps)
            # A tensor that forward() makes from Python's numbers is a constant of the trace.
            constant = program.constants.get(specs.get(node.name) or "")
            data = hash(tuple(constant.flatten().tolist())) if torch.is_tensor(constant) else None
            steps.append((name, describe([node.args, node.kwargs, value]), data))
    return steps
