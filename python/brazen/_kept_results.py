"""Results that stay on the device, as PyTorch's tensors.

Making one waits for nothing. What has to be on the host, such as how many boxes there are, is
fetched when it is first read.
"""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from . import _native
from ._arrays import SHAPE_SUFFIX, Outputs, Tensor, torch_types, without_padding
from ._results import BOXES, CLASSES, SEGMENTS, TOP, Boxes, Class, Classes, Segments


class Allocator:
    """Makes a call's tensors for the library, and finds them again by their addresses."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._made: dict[int, Any] = {}

    def _new(self, code: int, shape: tuple[int, ...]) -> Any:
        return sys.modules["torch"].empty(shape, dtype=torch_types()[code], device=self._device)

    def __call__(self, code: int, shape: tuple[int, ...]) -> int:
        tensor = self._new(code, shape)
        address: int = tensor.data_ptr()
        self._made[address] = tensor
        return address

    def find(self, result: Tensor) -> Any:
        return self._new(*result[1:3]) if 0 in result[2] else self._made[result[3]]


class _Kept:
    def __init__(self, tensors: dict[str, Any], prediction: object) -> None:
        self.__dict__.update(_tensors=tensors, _prediction=prediction)

    _tensors: dict[str, Any]
    _prediction: object

    def _label(self, index: int) -> str | None:
        return _native.prediction_label(self._prediction, index)


def _lazily(find: Callable[[Any], Any]) -> Any:
    """Stands in for a field of the result's class."""
    return cached_property(find)


def _tensor(name: str) -> Any:
    return _lazily(lambda self: self._tensors.get(name))


def _rows(name: str) -> Any:
    return _lazily(lambda self: self.padded[name][: len(self)] if name in self.padded else None)


def _labels(self: Any) -> list[str | None]:
    return [] if self.classes is None else [self._label(index) for index in self.classes.tolist()]


class KeptClasses(_Kept, Classes):
    logits, probabilities = _tensor("logits"), _tensor("probabilities")

    @_lazily
    def top(self) -> tuple[Class, ...]:
        if self.probabilities is None:
            return ()
        scores: Any = self.probabilities if self.logits is None else self.logits
        order = (-scores).argsort(stable=True)[:TOP]
        pairs = zip(order.tolist(), self.probabilities[order].tolist(), strict=True)
        return tuple(Class(index, self._label(index), share) for index, share in pairs)


class KeptBoxes(_Kept, Boxes):
    boxes, scores, classes = _rows("boxes"), _rows("scores"), _rows("classes")
    masks, keypoints, oriented = _rows("masks"), _rows("keypoints"), _rows("oriented")
    labels = _lazily(_labels)
    _count = _lazily(lambda self: int(self.padded["count"]))

    @property
    def padded(self) -> dict[str, Any]:
        """The tensors at their full size, with zeros after the first `count` rows."""
        return self._tensors

    def __len__(self) -> int:
        count: int = self._count
        return count


class KeptSegments(_Kept, Segments):
    segments = _tensor("segments")
    labels = _lazily(_labels)
    classes = _lazily(lambda self: self._ranking.indices[: self._present].int())
    shares = _lazily(lambda self: self._ranking.values[: self._present] / self.segments.numel())
    _present = _lazily(lambda self: int(self._ranking.values.count_nonzero()))
    _ranking = _lazily(
        lambda self: self.segments.flatten().int().bincount().sort(descending=True, stable=True)
    )


_KINDS = {CLASSES: KeptClasses, BOXES: KeptBoxes, SEGMENTS: KeptSegments}


def to_kept_result(
    kind: int, results: tuple[Tensor, ...], prediction: object, allocator: Allocator
) -> Any:
    tensors = {result[0]: allocator.find(result) for result in results}
    if kind in _KINDS:
        return _KINDS[kind](tensors, prediction)
    names, values = list(tensors), list(tensors.values())
    if names[-1].endswith(SHAPE_SUFFIX):
        names, values = without_padding(names, values)
    return values[0] if len(values) == 1 else Outputs(values, names)
