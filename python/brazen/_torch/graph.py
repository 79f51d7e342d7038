"""The builder API, with PyTorch's types and symbolic sizes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from .._arrays import HOST, TYPE_WORDS, describe, torch_codes

Size = Any  # an int, or a SymPy expression of the inputs' sizes


class Refusal(Exception):
    """Says what about an op cannot be converted."""


@dataclass(frozen=True)
class Value:
    """Its type and shape are known where it stands for one of PyTorch's tensors."""

    handle: int
    dtype: Any = None
    shape: tuple[Size, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape)


def type_code(dtype: torch.dtype) -> int:
    if dtype not in torch_codes():
        raise Refusal(f"tensors of {dtype}")
    return torch_codes()[dtype]


class Graph:
    def __init__(self, parent: "Graph | None" = None) -> None:
        """With a `parent`, whose values it may use, this is a branch for one If of that graph."""
        self.handle: object = (
            _native.create_subgraph(parent.handle) if parent else _native.create_graph()
        )
        self.module = ""  # that the next nodes come from

    def input(self, name: str, dtype: torch.dtype, shape: Sequence[Size]) -> Value:
        sizes = tuple(size if isinstance(size, int) else -1 for size in shape)
        port = (name, type_code(dtype), sizes, 0, HOST)
        return Value(_native.add_input(self.handle, port), dtype, tuple(shape))

    def output(self, name: str, value: Value) -> None:
        _native.add_output(self.handle, name, value.handle)

    def constant(self, tensor: torch.Tensor, name: str = "") -> Value:
        type_code(tensor.dtype)
        handle = _native.add_constant(self.handle, *describe(name, tensor.detach().cpu(), "cpu"))
        return Value(handle, tensor.dtype, tuple(tensor.shape))

    def name(self, value: Value, name: str) -> Value:
        _native.name_value(self.handle, value.handle, name)
        return value

    def annotate(self, key: str, value: object) -> None:
        _native.annotate(self.handle, key, json.dumps(value))

    def op(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def ops(self, op: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """A node with `count` outputs. Attributes that are None are left out."""
        handles = tuple(value.handle if value else 0 for value in inputs)
        pairs = tuple((k, _attribute(k, v)) for k, v in attributes.items() if v is not None)
        added = _native.add_node(self.handle, self.module, op, handles, pairs, count)
        return [Value(handle) for handle in added]

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        cast = self.op("Cast", value, to=TYPE_WORDS[type_code(dtype)])
        return Value(cast.handle, dtype, value.shape)


def _attribute(name: str, value: Any) -> object:
    if isinstance(value, str):
        return value
    if isinstance(value, Graph):
        return value.handle
    numbers = tuple(value) if isinstance(value, Sequence) else (value,)
    if not all(isinstance(number, int | float) for number in numbers):
        raise Refusal(f"'{name}' depends on a dynamic size")
    return numbers
