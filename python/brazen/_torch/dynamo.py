"""torch.compile(module, backend="brazen", options={"precision": "fp16"})."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import UnsupportedError
from .._options import BuildOptions
from .compile import compile

_KEPT_ENGINES = 16


class _WithConstants(torch.nn.Module):
    """A captured graph, with all but the arguments at the places `free` filled in."""

    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any], free: list[int]):
        super().__init__()
        self.graph, self.free = graph, free
        self.arguments = [
            None if place in free else x.detach() if isinstance(x, torch.Tensor) else x
            for place, x in enumerate(arguments)
        ]

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = dict(zip(self.free, inputs, strict=True))
        return self.graph(*(given.get(place, x) for place, x in enumerate(self.arguments)))


def _is_weight(node: torch.fx.Node, example: object) -> bool:
    marks = node.meta.get("tensor_dict", {})
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in marks


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _refuse_writes(graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> None:
    """The caller would expect to see them, and an engine never writes to its inputs."""
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fakes = [mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in arguments]
        tensors = [x for x in fakes if isinstance(x, torch.Tensor)]
        before = list(map(_version, tensors))
        graph(*fakes)
    if before != list(map(_version, tensors)):
        raise UnsupportedError(
            "the compiled code changes an input or a buffer in place; call .eval() on the module "
            "first, or use brazen.compile, which leaves inputs as they are"
        )


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: BuildOptions | None = None
) -> Callable[..., Any]:
    """TorchDynamo passes weights as arguments, and uses one graph for all modules of a class.

    So an engine is for certain weights and sizes, and another is built when either changes.
    """
    placeholders = graph.graph.find_nodes(op="placeholder")
    free = [
        place
        for place, (node, example) in enumerate(zip(placeholders, examples, strict=True))
        if isinstance(example, torch.Tensor) and not _is_weight(node, example)
    ]
    weights = [p for p, x in enumerate(examples) if isinstance(x, torch.Tensor) and p not in free]
    numbers = [place for place in range(len(examples)) if place not in free + weights]
    engines: dict[object, tuple[torch.nn.Module, object]] = {}

    def run(*arguments: Any) -> Any:
        inputs = tuple(arguments[place] for place in free)
        key = (
            *(x.shape for x in inputs),
            *(arguments[place] for place in numbers),
            *((arguments[place].data_ptr(), _version(arguments[place])) for place in weights),
        )
        if key not in engines:
            if len(engines) == _KEPT_ENGINES:
                del engines[next(iter(engines))]
            with torch.no_grad():
                _refuse_writes(graph, arguments)
            # It is kept for its weights, whose addresses must not come to mean others.
            source = _WithConstants(graph, arguments, free)
            engines[key] = compile(source, inputs, **(options or {})), source
        return engines[key][0](*inputs)

    return run
