"""What a prediction gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import Outputs, Tensor, numpy_type

_CLASSES = 2  # a brazen_result_kind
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
    arrays = {tensor[0]: np.asarray(_Memory(tensor, owner)) for tensor, owner in results[0]}
    classes = results[1]
    if kind == _CLASSES:
        shares = arrays["probabilities"]
        top = tuple(Class(index, label, float(shares[index])) for index, label in classes)
        return Classes(top, arrays["logits"], shares)
    return arrays.popitem()[1] if len(arrays) == 1 else Outputs(arrays.values(), arrays)
