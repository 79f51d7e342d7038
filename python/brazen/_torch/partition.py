"""Sharing a function between engines and PyTorch, which gets the ops that Brazen cannot take."""

import operator
import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

from .._errors import MismatchError, ModelError, UnsupportedError
from .._options import BuildOptions
from .compile import compile, compile_traced
from .convert import Converter, declare_inputs, weights_of
from .module import CompiledModule
from .ops import Builder
from .size_one import Traces
from .trace import Example, decomposed, user_inputs


class Settings(NamedTuple):
    options: BuildOptions
    waits: bool  # for a run on a GPU, so that a fault is mended or raised at once
    note: Callable[[str], None]  # takes what is left to PyTorch


_NOT_FOR_BRAZEN = (UnsupportedError, MismatchError, ModelError)
# Without one of these, FP16 would gain little, and the numbers are often box corners.
_PRODUCTS = ("conv", "linear", "mm", "matmul", "attention")
_tracing = threading.RLock()  # torch.export changes global state


def _renew_lock() -> None:
    """A forked child lacks the thread that may have held it."""
    global _tracing
    _tracing = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def accelerate(
    module: torch.nn.Module, inputs: Sequence[torch.Tensor], settings: Settings
) -> Callable[..., Any] | None:
    """A faster stand-in for `module`, which gives a flat tuple, or None if there is none."""
    if not any(x.numel() for x in inputs):
        return None
    try:
        with _tracing:
            program = decomposed(Example.of(module, tuple(inputs), {}).export())
            device = next((x.device for x in inputs if not x.is_cpu), torch.device("cpu"))
            left = _left_to_pytorch(program, device, settings)
            nodes = list(program.graph.nodes)
            if left:
                return _split(program, left, settings)
            if not _is_worth_an_engine(nodes):
                return None
            options = _suited(settings.options, nodes)
            fast = compile_traced(module, Traces(program, [], []), tuple(inputs), {}, options)
            return _runner(fast, settings)
    except _NOT_FOR_BRAZEN as error:
        settings.note(f"a whole graph, since {_first_paragraph(error)}")
        return None


def _runner(fast: CompiledModule, settings: Settings) -> Callable[..., Any]:
    waits = settings.waits
    return lambda *inputs: fast._call(inputs, {}, waits)


def _first_paragraph(error: Exception) -> str:
    return " ".join(str(error).split("\n\n")[0].split())


def _tensors(node: Node) -> list[torch.Tensor]:
    return [x for x in tree_leaves(node.meta.get("val")) if torch.is_tensor(x)]


def _varies_with_data(node: Node) -> bool:
    kinds = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    leaves = tree_leaves(node.meta.get("val"))
    return any(isinstance(x, kinds) and has_free_symbols(x) for x in leaves)


def _left_to_pytorch(
    program: ExportedProgram, device: torch.device, settings: Settings
) -> set[Node]:
    converter = Converter(program, Builder())
    names = [node.name for node in user_inputs(program)]
    converter.lower(declare_inputs(converter.graph, program, names))
    converter.refuse_state()
    causes, left = dict.fromkeys(converter.refusals), set(converter.refused)
    for node in program.graph.nodes:
        if node.op != "call_function":
            continue
        if "as_strided" in str(node.target):
            raise UnsupportedError(f"{node.target} depends on how PyTorch lays out memory")
        near = [node, *node.all_input_nodes]
        is_elsewhere = any(x.device != device for each in near for x in _tensors(each))
        if is_elsewhere or any(map(_varies_with_data, near)):
            left.add(node)
        if _tensors(node) and _varies_with_data(node) and not any(map(_varies_with_data, near[1:])):
            causes[str(node.target)] = None
    if causes:
        settings.note(", ".join(causes))
    # The results of one op stay together.
    left |= {node.args[0] for node in left if node.target is operator.getitem}  # type: ignore[misc]
    return left | {user for node in left for user in node.users if user.target is operator.getitem}


def _is_worth_an_engine(nodes: Collection[Node]) -> bool:
    """Views cost PyTorch nothing."""
    ops = [node for node in nodes if isinstance(node.target, torch._ops.OpOverload)]
    return any(not op.target.is_view and any(x.numel() for x in _tensors(op)) for op in ops)  # type: ignore[union-attr]


def _suited(options: BuildOptions, nodes: Collection[Node]) -> BuildOptions:
    ops = {str(node.target) for node in nodes if node.op == "call_function"}
    has_product = any(word in op for op in ops for word in _PRODUCTS)
    has_doubles = any(x.dtype == torch.float64 for node in nodes for x in _tensors(node))
    return options if has_product or has_doubles else {"precision": "fp32", **options}


class _Piece(torch.nn.Module):
    """Compiled at its first call, whose inputs are real ones to check it on."""

    def __init__(self, source: GraphModule, settings: Settings) -> None:
        super().__init__()
        self.source, self.settings = source, settings
        self.fast: Callable[..., Any] | None = None

    def forward(self, *inputs: torch.Tensor) -> Any:
        if self.fast is None:
            try:
                with _tracing:
                    fast = compile(self.source, inputs, **self.settings.options)
                self.fast = _runner(fast, self.settings)
            except _NOT_FOR_BRAZEN as error:
                self.settings.note(f"a part of a graph, since {_first_paragraph(error)}")
                self.fast = self.source.forward
        return self.fast(*inputs)


class _Copier:
    """Copies nodes to a new graph. What follows from weights alone is copied wherever it is read,
    so that each engine has it as a constant."""

    def __init__(self, constants: Collection[Node]) -> None:
        self.graph, self.constants = Graph(), constants
        self.copies: dict[Node, Node] = {}
        self.inputs: list[Node] = []

    def read(self, node: Node) -> Node:
        if node in self.copies:
            return self.copies[node]
        if node not in self.constants:
            first_op = next((each for each in self.graph.nodes if each.op != "placeholder"), None)
            with self.graph.inserting_before(first_op or self.graph._root):
                self.copies[node] = self.graph.placeholder(f"input_{len(self.inputs)}")
            self.inputs.append(node)
        elif node.op == "placeholder":
            self.copies[node] = self.graph.get_attr(node.name)
        else:
            self.copy(node)
        return self.copies[node]

    def copy(self, node: Node) -> None:
        self.copies[node] = copy = self.graph.node_copy(node, self.read)
        if copy.target is torch.ops.aten.view.default:  # an engine's results have other strides
            copy.target = torch.ops.aten.reshape.default


def _stages(nodes: Sequence[Node], left: set[Node], constants: set[Node]) -> list[list[Node]]:
    """Even stages are Brazen's and odd ones PyTorch's, which keep their order for the sake of
    random numbers. Each node goes in the first that it can, which makes the fewest engines."""
    stage_of: dict[Node, int] = {}
    stages: list[list[Node]] = []
    last_of_pytorch = 1
    for node in nodes:
        if node.op != "call_function" or node in constants:
            continue
        stage = max((stage_of.get(each, 0) for each in node.all_input_nodes), default=0)
        if node in left:
            stage = last_of_pytorch = max(stage | 1, last_of_pytorch)
        else:
            stage += stage % 2
        stages += [[] for _ in range(stage + 1 - len(stages))]
        stages[stage].append(node)
        stage_of[node] = stage
    return stages


def _split(program: ExportedProgram, left: set[Node], settings: Settings) -> GraphModule | None:
    nodes, weights = list(program.graph.nodes), weights_of(program)
    parts: dict[str, Any] = {node.name: weight for node, (_, weight) in weights.items()}
    constants = set(weights)
    for node in nodes:
        if node.op == "get_attr":  # a branch of torch.cond, or the like
            parts[node.target] = getattr(program.graph_module, node.target)
        is_pure = node.op in ("call_function", "get_attr") and node not in left
        if is_pure and node.users and constants.issuperset(node.all_input_nodes):
            constants.add(node)
    whole = _Copier(constants)
    for node in nodes:
        if node.op == "placeholder" and node not in constants:
            whole.read(node)
    has_engine = False
    for number, members in enumerate(_stages(nodes, left, constants)):
        inside = set(members)
        results = [node for node in members if not inside.issuperset(node.users)]
        is_brazens = number % 2 == 0 and results and _is_worth_an_engine(members)
        piece = _Copier(constants) if is_brazens else whole
        for node in members:
            piece.copy(node)
        if piece is whole:
            continue
        has_engine = True
        piece.graph.output(tuple(piece.copies[node] for node in results))
        source = GraphModule(parts, piece.graph)
        options = _suited(settings.options, members)
        parts[f"piece_{number}"] = _Piece(source, settings._replace(options=options))
        call = whole.graph.call_module(f"piece_{number}", tuple(map(whole.read, piece.inputs)))
        for place, node in enumerate(results):
            whole.copies[node] = whole.graph.call_function(operator.getitem, (call, place))
    whole.copy(nodes[-1])
    return GraphModule(parts, whole.graph) if has_engine else None
