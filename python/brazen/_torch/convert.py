"""From an exported program to a source graph."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from .._errors import UnsupportedError
from .graph import Refusal, Value
from .ops import LOWERINGS, Builder
from .ops.complex_numbers import Complex, complex_constant, lower_complex
from .sizes import plain
from .trace import assumptions, user_inputs

_SHOWN_PATHS = 4
_IDLE_CHECKS = ("aten._assert_tensor_metadata", "aten.sym_constrain_range")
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


def _typed(value: Any, example: torch.Tensor) -> Any:
    if isinstance(value, Complex):
        return Complex(*(_typed(part, example) for part in value))
    return Value(value.handle, example.dtype.to_real(), tuple(map(plain, example.shape)))


def weights_of(program: ExportedProgram) -> dict[Node, tuple[str, torch.Tensor]]:
    """The name and the tensor behind each placeholder that is no argument."""
    tensors = {**program.state_dict, **program.constants}
    specs, nodes = program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder")
    return {
        node: (spec.target, weight)
        for node, spec in zip(nodes, specs, strict=True)
        if spec.target and isinstance(weight := tensors.get(spec.target), torch.Tensor)
    }


def declare_inputs(
    graph: Builder, program: ExportedProgram, names: Sequence[str]
) -> dict[str, Any]:
    """Takes a name for each leaf of the arguments. Tensors become the graph's inputs."""
    leaves = {}
    for name, node in zip(names, user_inputs(program), strict=True):
        leaves[name] = x = plain(node.meta.get("val"))
        if isinstance(x, torch.Tensor):
            try:
                leaves[name] = graph.input(name, x.dtype, tuple(map(plain, x.shape)))
            except Refusal as refusal:
                raise UnsupportedError(f"Brazen takes no {refusal}, as '{name}' is") from None
    return leaves


class Converter:
    def __init__(self, program: ExportedProgram, graph: Builder) -> None:
        self.program, self.graph = program, graph
        self.values: dict[Node, Any] = {}
        self.refusals: defaultdict[str, dict[str, None]] = defaultdict(dict)  # each one's modules
        self.refused: set[Node] = set()

    def convert(self, leaves: Mapping[str, Any], conditions: Sequence[Any] = ()) -> list[Any]:
        """Gives each leaf of the results, for sizes that meet `conditions` too."""
        self.lower(leaves, conditions)
        self._raise_refusals()
        self.refuse_state()
        specs, returned = (
            self.program.graph_signature.output_specs,
            self.program.graph.output_node(),
        )
        results = [
            self._read(leaf)
            for spec, leaf in zip(specs, returned.args[0], strict=True)
            if spec.kind == OutputKind.USER_OUTPUT
        ]
        if any(isinstance(result, Complex) for result in results):
            raise UnsupportedError("a result is complex; return torch.view_as_real of it")
        return self.graph.checked(results)

    def lower(self, leaves: Mapping[str, Any], conditions: Sequence[Any] = ()) -> None:
        """Goes on after an op that is refused, so that all are reported together."""
        nodes = list(self.program.graph.nodes)
        try:
            self._add_inputs(leaves, conditions)
        except Refusal as refusal:
            raise UnsupportedError(f"Brazen cannot compile {refusal}") from None
        names = _module_outputs(nodes)
        named = {value.handle for value in self.values.values() if isinstance(value, Value)}
        for node in nodes:
            if node.op == "call_function":
                value = self.values[node] = self._try_node(node)
                if node in names and isinstance(value, Value) and value.handle not in named:
                    named.add(self.graph.name(value, names[node]).handle)
        self.graph.module = ""

    def _add_inputs(self, leaves: Mapping[str, Any], conditions: Sequence[Any]) -> None:
        g = self.graph
        for node, (name, weight) in weights_of(self.program).items():
            if node.users:
                is_complex = weight.is_complex()
                self.values[node] = (
                    complex_constant(g, weight) if is_complex else g.constant(weight, name)
                )
        for node, (name, leaf) in zip(user_inputs(self.program), leaves.items(), strict=True):
            self.values[node] = leaf
            if isinstance(leaf, Value):
                self.values[node] = _typed(leaf, node.meta["val"])
                g.bind(name, self.values[node])
        g.require([*conditions, *assumptions(self.program)])

    def _read(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._read(part) for part in argument]
        return self.values.get(argument) if isinstance(argument, Node) else argument

    def _stand_in(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self._stand_in(part) for part in example]
        if not isinstance(example, torch.Tensor):
            return plain(example)
        zero = self.graph.integer(0)
        return Complex(zero, zero) if example.is_complex() else zero

    def _try_node(self, node: Node) -> Any:
        self.graph.module = next(reversed(_module_calls(node).values()), "")
        example = node.meta.get("val")
        try:
            made = self._lower(node, example)
        except Refusal as refusal:
            source = node.args[0] if node.target is operator.getitem else node
            what = f"{getattr(source, 'target', '')} {refusal}".strip()
            self.refusals[what][self.graph.module or "the top level"] = None
            self.refused.add(node)
            made = self._stand_in(example)
        if isinstance(example, torch.Tensor) and isinstance(made := _typed(made, example), Value):
            self.graph.bind_counts(made)
        return made

    def _lower(self, node: Node, example: Any) -> Any:
        name, g = str(node.target), self.graph
        if name.startswith(_READS_DATA):
            raise Refusal("(.item() and its like: a Python number that depends on the data)")
        if name.startswith(_IDLE_CHECKS):
            return None
        if name.startswith("aten._assert_scalar"):
            g.assume(self._read(node.args[0]))
            return None
        if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
            return plain(example)
        if node.target is operator.getitem:
            results, index = self._read(node.args)
            if results[index] is None and node.users:
                raise Refusal(f"with its result {index} in use")
            return results[index] or self._stand_in(example)
        if not isinstance(node.target, torch._ops.OpOverload):
            raise Refusal("")
        first = example[0] if isinstance(example, list | tuple) else example
        if isinstance(first, torch.Tensor):
            g.expect(first)
        parameters = node.target._schema.arguments[len(node.args) :]
        rest = [node.kwargs.get(each.name, each.default_value) for each in parameters]
        arguments = self._read([*node.args, *rest])
        near = [first, *(each.meta.get("val") for each in node.all_input_nodes)]
        if any(isinstance(x, torch.Tensor) and x.is_complex() for x in near):
            return lower_complex(name, g, arguments)
        if name not in LOWERINGS:
            raise Refusal("")
        return LOWERINGS[name](g, *arguments)

    def _raise_refusals(self) -> None:
        lines = []
        for what, modules in self.refusals.items():
            more = len(modules) - _SHOWN_PATHS
            places = ", ".join(list(modules)[:_SHOWN_PATHS])
            lines.append(f"  {what}: in {places}" + (f" and {more} more" if more > 0 else ""))
        if lines:
            raise UnsupportedError(
                "Brazen cannot compile these ops:\n" + "\n".join(lines) + "\n\n"
                'torch.compile(module, backend="brazen") leaves just them to PyTorch.'
            )

    def refuse_state(self) -> None:
        for spec in self.program.graph_signature.output_specs:
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
                changed = f"'{spec.target}'" if spec.target else "something outside itself"
                raise UnsupportedError(
                    f"the module changes {changed} as it runs, and an engine has no state; "
                    "call .eval() on it first, or make that tensor an input and an output"
                )
