"""From an exported program to a source graph."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from .._errors import UnsupportedError
from .graph import Refusal, Value
from .ops import LOWERINGS, Builder
from .sizes import plain

_SHOWN_PATHS = 4
# They only check, and what they say of sizes is among the guards.
_CHECKS = ("aten._assert", "aten._functional_assert", "aten.sym_constrain_range")
_READS_DATA = ("aten._local_scalar_dense", "aten.item")


def _module_calls(node: Node) -> dict[str, str]:
    """The modules that a node is inside, outermost first. Later calls of one are PATH@1, ..."""
    return {
        path + "".join(key.partition("@")[1:]): path
        for key, (path, _) in node.meta.get("nn_module_stack", {}).items()
        if path
    }


def _module_outputs(nodes: Sequence[Node]) -> dict[Node, str]:
    """Where just one tensor leaves a module, that is its output. The innermost module names it."""
    leaving: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.op == "call_function" and isinstance(node.meta.get("val"), torch.Tensor):
            for call in _module_calls(node):
                if any(call not in _module_calls(user) for user in node.users):
                    leaving[call].append(node)
    calls = sorted((call for call in leaving if len(leaving[call]) == 1), key=len)
    return {leaving[call][0]: call for call in calls}


def _typed(value: Value, example: torch.Tensor) -> Value:
    return Value(value.handle, example.dtype, tuple(map(plain, example.shape)))


class Converter:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.graph = Builder()
        self.values: dict[Node, Any] = {}
        self.refusals: defaultdict[str, dict[str, None]] = defaultdict(dict)  # each one's modules

    def convert(self, input_names: Sequence[str]) -> list[Any]:
        """Takes a name for each leaf of the arguments, and gives each leaf of the results."""
        nodes = list(self.program.graph.nodes)
        try:
            self._add_inputs(iter(input_names))
        except Refusal as refusal:
            raise UnsupportedError(f"Brazen cannot compile {refusal}") from None
        names = _module_outputs(nodes)
        named = {value.handle for value in self.values.values() if isinstance(value, Value)}
        for node in nodes:
            if node.op == "call_function":
                value = self.values[node] = self._try_node(node)
                if node in names and value and value.handle not in named:
                    named.add(self.graph.name(value, names[node]).handle)
        self.graph.module = ""
        self._raise_refusals()
        results = zip(self.program.graph_signature.output_specs, nodes[-1].args[0], strict=True)
        return [self._read(leaf) for spec, leaf in results if spec.kind == OutputKind.USER_OUTPUT]

    def _add_inputs(self, names: Iterator[str]) -> None:
        g, program = self.graph, self.program
        weights = {**program.state_dict, **program.constants}
        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        inputs = []
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            example = node.meta.get("val")
            if spec.kind != InputKind.USER_INPUT:
                weight = weights.get(spec.target or "")
                if node.users and isinstance(weight, torch.Tensor):
                    self.values[node] = g.constant(weight, spec.target or "")
                continue
            name = next(names)
            self.values[node] = plain(example)
            if isinstance(example, torch.Tensor):
                self.values[node] = g.input(name, example.dtype, tuple(map(plain, example.shape)))
                g.bind(name, self.values[node])
                inputs.append(node)
        one = g.guard(_conditions([node.meta["val"] for node in inputs]))
        for node in inputs if one else ():
            x = self.values[node]
            guarded = g.op("Reshape", x, g.op("Mul", g.op("Shape", x), one), allowzero=1)
            self.values[node] = _typed(guarded, node.meta["val"])

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._read(part) for part in argument]
        return self.values.get(argument) if isinstance(argument, Node) else argument

    def _try_node(self, node: Node) -> Any:
        """After a refusal this goes on with a stand-in, so that all are reported together."""
        self.graph.module = next(reversed(_module_calls(node).values()), "")
        example = node.meta.get("val")
        try:
            made = self._lower(node, example)
        except Refusal as refusal:
            source = node.args[0] if node.target is operator.getitem else node
            what = f"{getattr(source, 'target', '')} {refusal}".strip()
            self.refusals[what][self.graph.module or "the top level"] = None
            stand_in = self.graph.integer(0)
            made = [stand_in] * len(example) if isinstance(example, list | tuple) else stand_in
        return _typed(made, example) if isinstance(example, torch.Tensor) else made

    def _lower(self, node: Node, example: Any) -> Any:
        name = str(node.target)
        if name.startswith(_READS_DATA):
            raise Refusal("(.item() and its like: a Python number that depends on the data)")
        if name.startswith(_CHECKS):
            return None
        if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
            return plain(example)
        if node.target is operator.getitem:
            results, index = self._read(node.args)
            if results[index] is None and node.users:
                raise Refusal(f"with its result {index} in use")
            return results[index] or self.graph.integer(0)
        if name not in LOWERINGS:
            raise Refusal("")
        first = example[0] if isinstance(example, list | tuple) else example
        self.graph.dtype, self.graph.shape = first.dtype, tuple(map(plain, first.shape))
        if first.is_complex():
            raise Refusal("on complex numbers")
        parameters = node.target._schema.arguments[len(node.args) :]  # type: ignore[union-attr]
        rest = [node.kwargs.get(each.name, each.default_value) for each in parameters]
        return LOWERINGS[name](self.graph, *self._read([*node.args, *rest]))

    def _raise_refusals(self) -> None:
        lines = []
        for what, modules in self.refusals.items():
            more = len(modules) - _SHOWN_PATHS
            places = ", ".join(list(modules)[:_SHOWN_PATHS])
            lines.append(f"  {what}: in {places}" + (f" and {more} more" if more > 0 else ""))
        if lines:
            raise UnsupportedError("Brazen cannot compile these ops:\n" + "\n".join(lines))
        for spec in self.program.graph_signature.output_specs:
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
                raise UnsupportedError(
                    f"the module changes '{spec.target}' as it runs, and an engine has no state; "
                    "call .eval() on it first, or make that tensor an input and an output"
                )


def _conditions(inputs: Sequence[Any]) -> list[Any]:
    """What the trace assumed of the dynamic sizes. As in PyTorch, "2 or more" also admits 1."""
    sizes = [size for x in inputs for size in x.shape if isinstance(size, torch.SymInt)]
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
