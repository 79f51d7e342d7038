"""How a module's arguments and results map onto an engine's flat lists of tensors."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._errors import InputError

ANNOTATION = "python"


def as_arguments(inputs: Any, kwargs: Any = None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or a list holds positional arguments, a dict keyword ones; anything else is one."""
    if isinstance(inputs, Mapping):
        return (), {**inputs, **(kwargs or {})}
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), dict(kwargs or {})


def copies(tree: Any) -> Any:
    """A module may change its inputs."""
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)


def parameter_names(module: torch.nn.Module, count: int) -> list[str]:
    """Of all that can be given by position, of which there are at least `count`."""
    names: list[str] = []
    for name, parameter in inspect.signature(module.forward).parameters.items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{name}_{number}" for number in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(name)
    return names


def leaves(tree: Any, name: str = "") -> dict[str, Any]:
    """Everything in nested containers, under names such as "pair.0" and "batch.image"."""
    if isinstance(tree, torch.Tensor):
        return {name: tree}
    found: dict[str, Any] = {}
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        keys = (str(dataclasses.astuple(key)[0]) for key in path)  # type: ignore[call-overload]
        full = ".".join([name, *keys] if name else keys)
        while full in found:
            full += "_"
        found[full] = leaf
    return found


def named_outputs(outputs: Any) -> dict[str, Any]:
    has_names = isinstance(outputs, Mapping) or hasattr(outputs, "_fields")
    return leaves(outputs, "" if has_names else "output")


def tensors_among(named: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: leaf for name, leaf in named.items() if isinstance(leaf, torch.Tensor)}


def outline(spec: Any, flat: list[Any]) -> Any:
    """A pytree as JSON. This uses up `flat`, its leaves: names of tensors, or {"value": ...}."""
    if spec.is_leaf():
        return flat.pop(0)
    children = spec.children() if hasattr(spec, "children") else spec.children_specs  # before 2.10
    parts = [outline(child, flat) for child in children]
    if isinstance(spec.type, type) and issubclass(spec.type, Mapping):
        keys = spec.unflatten([0] * spec.num_leaves).keys()
        return {"dict": [[key, part] for key, part in zip(keys, parts, strict=True)]}
    return {"list" if spec.type is list else "tuple": parts}


def _fill(shape: Any, tensors: Mapping[str, Any]) -> Any:
    if isinstance(shape, str):
        return tensors[shape]
    ((kind, content),) = shape.items()
    if kind == "value":
        return content
    if kind == "dict":
        return {key: _fill(part, tensors) for key, part in content}
    parts = [_fill(part, tensors) for part in content]
    return parts if kind == "list" else tuple(parts)


@dataclasses.dataclass
class Signature:
    """It is kept in the engine, so all of it is JSON."""

    parameters: list[str]
    fixed: dict[str, str]  # the repr of each argument that is no tensor
    results: Any  # an outline
    flat_results: list[Any]  # its leaves
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)  # to the engine's inputs

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every leaf of the arguments, by name."""
        if len(args) > len(self.parameters):
            raise InputError(f"{len(args)} arguments were given, expected {self.parameters}")
        found: dict[str, Any] = {}
        for name, argument in zip(self.parameters, args, strict=False):
            if name in kwargs:
                raise InputError(f"the argument '{name}' is given twice")
            found |= leaves(argument, name)
        for name, argument in kwargs.items():
            found |= leaves(argument, name)
        return found

    def inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The tensors, once the other arguments are seen to be those that were compiled in."""
        found = self.bind(args, kwargs)
        for name, compiled in self.fixed.items():
            given = repr(found.pop(name)) if name in found else "left out"
            if given != compiled:
                raise InputError(
                    f"the module was compiled with {name}={compiled}, but here it is {given}"
                )
        return (
            {self.renamed.get(name, name): x for name, x in found.items()}
            if self.renamed
            else found
        )

    def rebuild(self, tensors: Mapping[str, Any], spec: Any) -> Any:
        """With the live module's pytree `spec` classes come back; without, plain containers."""
        if spec is None or isinstance(self.results, str):
            return _fill(self.results, tensors)
        return spec.unflatten([_fill(leaf, tensors) for leaf in self.flat_results])
