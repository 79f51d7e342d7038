"""torch.compile(module, backend="brazen", options={"precision": "fp16"})."""

import warnings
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


def _unwrap_floats(graph: torch.fx.GraphModule) -> set[int]:
    """A float that may change comes as a tensor, read by .item(). Gives the places of those."""
    places = set()
    for place, node in enumerate(graph.graph.find_nodes(op="placeholder")):
        argument = node.meta.get("grapharg")
        is_float = argument is not None and argument.pass_arg_as_tensor
        if is_float and all(user.target == "item" for user in node.users):
            places.add(place)
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.graph.erase_node(user)
    graph.recompile()
    return places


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
    floats = _unwrap_floats(graph)

    def unwrap(arguments: Sequence[Any]) -> list[Any]:
        return [x.item() if place in floats else x for place, x in enumerate(arguments)]

    examples = unwrap(examples)
    placeholders = graph.graph.find_nodes(op="placeholder")
    free = [
        place
        for place, (node, example) in enumerate(zip(placeholders, examples, strict=True))
        if isinstance(example, torch.Tensor) and not _is_weight(node, example)
    ]
    weights = [p for p, x in enumerate(examples) if isinstance(x, torch.Tensor) and p not in free]
    numbers = [place for place in range(len(examples)) if place not in free + weights]
    if any(examples[place].is_inference() for place in weights):
        warnings.warn(
            "weights that were made under torch.inference_mode() do not show when they change, so "
            "Brazen keeps using their present values; make the module outside that mode",
            stacklevel=2,
        )
    engines: dict[object, tuple[torch.nn.Module, object]] = {}

    def run(*wrapped: Any) -> Any:
        arguments = unwrap(wrapped)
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
        fast = engines[key][0]
        if torch.is_grad_enabled():
            learning = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
            if learning:
                return _WithoutGradients.apply(lambda: fast(*inputs), *learning)  # type: ignore[no-untyped-call]
        return fast(*inputs)

    return run
