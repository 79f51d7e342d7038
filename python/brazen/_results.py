"""What a prediction gives. A field that `results` has left out is None."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import Outputs, Tensor, numpy_type

CLASSES, BOXES, SEGMENTS = 2, 5, 6  # of brazen_result_kind
TOP = 5
NativeResults = tuple[tuple[tuple[Tensor, object], ...], tuple[tuple[int, str | None], ...]]


class Class(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str | None
    probability: float


def _name(index: int, label: str | None) -> str:
    return f"{label} ({index})" if label else f"class {index}"


@dataclass(frozen=True, eq=False, repr=False)
class Classes:
    """A classifier's result. `top` has the five likeliest classes."""

    top: tuple[Class, ...]
    logits: NDArray[np.float32]
    probabilities: NDArray[np.float32]

    def __repr__(self) -> str:
        return "\n".join(f"{share:6.1%}  {_name(index, label)}" for index, label, share in self.top)


@dataclass(frozen=True, eq=False, repr=False)
class Boxes:
    """A detector's result, best first. A box is x0, y0, x1, y1 in the photo's pixels."""

    labels: list[str | None]
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    classes: NDArray[np.int32]
    masks: NDArray[np.bool_] | None = None  # [n,H,W]
    keypoints: NDArray[np.float32] | None = None  # [n,points,3]: x, y and a score
    oriented: NDArray[np.float32] | None = None  # [n,5]: centre, size, and an angle in radians

    def __len__(self) -> int:
        lists = (self.boxes, self.scores, self.classes, self.masks, self.keypoints, self.oriented)
        return next(len(field) for field in lists if field is not None)

    def __repr__(self) -> str:
        if any(field is None for field in (self.boxes, self.scores, self.classes)):
            return f"{len(self)} boxes"
        rows = zip(self.scores, self.classes, self.labels, self.boxes, strict=True)
        lines = (
            f"{score:6.1%}  {_name(index, label)} from {x0:.0f},{y0:.0f} to {x1:.0f},{y1:.0f}"
            for score, index, label, (x0, y0, x1, y1) in rows
        )
        return "\n".join(lines) or "nothing found"


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """Each pixel's class, and the classes that are there by their share, largest first."""

    labels: list[str | None]
    segments: NDArray[np.uint8 | np.uint16]
    classes: NDArray[np.int32]
    shares: NDArray[np.float32]

    def __repr__(self) -> str:
        if any(field is None for field in (self.classes, self.shares)):
            return "segments"
        rows = zip(self.shares, self.classes, self.labels, strict=True)
        return "\n".join(f"{share:6.1%}  {_name(index, label)}" for share, index, label in rows)


class _Memory:
    """The library's memory as NumPy's, for as long as an array has it as its base."""

    def __init__(self, tensor: Tensor, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": numpy_type(tensor).str,
            "shape": tensor[2],
            "data": (tensor[3], False),
        }


def to_result(kind: int, results: NativeResults) -> Any:
    arrays: Any = {tensor[0]: np.asarray(_Memory(tensor, owner)) for tensor, owner in results[0]}
    classes = results[1]
    if kind == CLASSES:
        logits, shares = arrays.get("logits"), arrays.get("probabilities")
        top = [] if shares is None else [Class(i, name, float(shares[i])) for i, name in classes]
        return Classes(tuple(top), logits, shares)
    if kind in (BOXES, SEGMENTS):
        made = Boxes if kind == BOXES else Segments
        members = (arrays.get(field.name) for field in fields(made)[1:])
        return made([label for _, label in classes], *members)
    return arrays.popitem()[1] if len(arrays) == 1 else Outputs(arrays.values(), arrays)
