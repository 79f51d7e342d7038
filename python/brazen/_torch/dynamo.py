"""torch.compile(module, backend="brazen", options={"precision": "fp16"}).

TorchDynamo passes weights as arguments, and uses one graph for all modules of a class. An engine
is for certain weights and sizes, so this file keeps engines by those, and sees when they change.
"""

import logging
import re
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, cast

import torch

from .._errors import UnsupportedError
from .._options import BuildOptions
from .fingerprint import Fingerprint
from .fragment import Fragment, rehearse
from .partition import Settings

_KEPT_CASES = 16
# Sizes or weights that are new in every call would cost a build in every call. So after a graph's
# first few builds, a case runs in PyTorch until it has come up often enough.
_BUILDS_AT_FIRST_SIGHT = 4
_CALLS_BEFORE_A_BUILD = 2

_notes_given: set[tuple[str | None, str]] = set()


class _WithoutGradients(torch.autograd.Function):
    """Takes eager code's place in the autograd graph, so that training cannot go on unaware."""

    @staticmethod
    def forward(_: Any, run: Callable[[], Sequence[Any]], *__: torch.Tensor) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(*_: Any) -> None:
        raise UnsupportedError(
            'torch.compile(backend="brazen") is for inference: it has no gradients'
        )


class _Recent(OrderedDict[Hashable, Any]):
    def keep(self, key: Hashable, value: Any) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _KEPT_CASES:
            self.popitem(last=False)


class _Instance:
    """What has been built from one module's weights. It is forgotten when one of them goes."""

    def __init__(self, weights: Sequence[torch.Tensor], forget: Callable[[Any], Any]) -> None:
        self.references = [weakref.ref(weight, forget) for weight in weights]
        self.fingerprint = Fingerprint()
        self.last_fingerprint: object = None
        self.fragments, self.calls = _Recent(), _Recent()  # by the inputs' sizes and the numbers

    def drop_if_stale(self, weights: Sequence[torch.Tensor]) -> None:
        if (now := self.fingerprint(weights)) != self.last_fingerprint:
            self.fragments, self.calls, self.last_fingerprint = _Recent(), _Recent(), now


def _unwrap_floats(graph: torch.fx.GraphModule) -> list[int]:
    """A float that may change comes as a tensor, read by .item(). Gives the places of those."""
    places = []
    for place, node in enumerate(graph.graph.find_nodes(op="placeholder")):
        argument = node.meta.get("grapharg")
        is_float = argument is not None and argument.pass_arg_as_tensor
        if is_float and all(user.target == "item" for user in node.users):
            places.append(place)
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.graph.erase_node(user)
    graph.recompile()
    return places


def _is_weight(node: torch.fx.Node, example: object) -> bool:
    marks = node.meta.get("tensor_dict", {})
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in marks


class _CompiledGraph:
    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        building = dict(options)
        self.is_frozen = building.pop("freeze_weights", False)
        self.graph = graph
        self.settings = Settings(cast(BuildOptions, building), not self.is_frozen, self._note)
        # The places of the arguments of each kind.
        self.floats = _unwrap_floats(graph)
        nodes = graph.graph.find_nodes(op="placeholder")
        tensors = [p for p, x in enumerate(examples) if torch.is_tensor(x) and p not in self.floats]
        self.numbers = [place for place in range(len(examples)) if place not in tensors]
        self.weights = [place for place in tensors if _is_weight(nodes[place], examples[place])]
        self.inputs = [place for place in tensors if place not in self.weights]
        self.written: list[int] | None = None  # known after the first call

        self.own_weights = [*graph.parameters(), *graph.buffers()]
        self.instances: dict[tuple[int, ...], _Instance] = {}
        self.builds = 0

    def __call__(self, *given: Any) -> Any:
        arguments = list(given)
        for place in self.floats:
            arguments[place] = arguments[place].item()
        if self.written is None:
            self._find_writes(arguments)
        learning = []
        if torch.is_grad_enabled():
            learning = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
        # Autograd has to see a write for itself.
        fragment = None if learning and self.written else self._fragment(arguments)
        if fragment is None or not fragment.takes(arguments):
            return self.graph(*arguments)
        if learning:
            return _WithoutGradients.apply(lambda: fragment(arguments), *learning)  # type: ignore[no-untyped-call]
        return fragment(arguments)

    def _find_writes(self, arguments: Sequence[Any]) -> None:
        """A buffer that the graph itself changes is an input like any other."""
        rehearsal = rehearse(self.graph, arguments)
        self.written = rehearsal.written if rehearsal else []
        self.weights = [place for place in self.weights if place not in self.written]
        self.inputs = sorted({*self.inputs, *self.written})

    def _instance(self, arguments: Sequence[Any]) -> _Instance:
        weights = [arguments[place] for place in self.weights] + self.own_weights
        identity, instances = tuple(map(id, weights)), self.instances
        if (instance := instances.get(identity)) is None:
            instance = _Instance(weights, lambda _: instances.pop(identity, None))
            instances[identity] = instance
        if not self.is_frozen:
            instance.drop_if_stale(weights)
        return instance

    def _fragment(self, arguments: Sequence[Any]) -> Fragment | None:
        instance = self._instance(arguments)
        fragments, calls = instance.fragments, instance.calls
        case = (
            *[(arguments[place].shape, arguments[place].stride()) for place in self.inputs],
            *[arguments[place] for place in self.numbers],
        )
        if (fragment := fragments.get(case)) is None:
            calls.keep(case, calls.get(case, 0) + 1)
            if self.builds >= _BUILDS_AT_FIRST_SIGHT and calls[case] <= _CALLS_BEFORE_A_BUILD:
                return None
            self.builds += 1
            calls.pop(case)
            fragment = Fragment(self.graph, arguments, self.inputs, self.settings)
        fragments.keep(case, fragment)
        return cast(Fragment, fragment)

    def _note(self, cause: str) -> None:
        nodes = self.graph.graph.nodes
        _note(cause, next(filter(None, (node.stack_trace for node in nodes)), None))


def _note(cause: str, place: str | None = None) -> None:
    """Once for each place in the user's code, however many graphs are captured there."""
    if (place, cause) not in _notes_given:
        _notes_given.add((place, cause))
        logging.getLogger("brazen").warning("brazen: this runs in PyTorch: %s", cause)


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of building, and `freeze_weights`."""
    # TorchDynamo ends a graph before an op whose result's size depends on the data.
    ending = getattr(getattr(graph, "compile_subgraph_reason", None), "reason", "")
    if op := re.search(r"[Oo]perator:? `?(\w+\.[\w.]+)", ending):
        _note(op[1])
    return _CompiledGraph(graph, examples, options or {}).__call__


backend.reset = _notes_given.clear  # type: ignore[attr-defined]  # torch.compiler.reset calls it
