"""Pixels in, results out."""

import os
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Outputs, describe, is_torch, numpy_type
from ._errors import InputError
from ._pil import shown_pixels

_CLASSES = 2  # a brazen_result_kind


class Class(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str | None
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class Classes:
    """A classifier's result. `top` has the five likeliest classes."""

    top: tuple[Class, ...]
    logits: NDArray[np.float32]
    probabilities: NDArray[np.float32]

    def __repr__(self) -> str:
        return "\n".join(
            f"{share:6.1%}  " + (f"{label} ({index})" if label else f"class {index}")
            for index, label, share in self.top
        )


class Predictor:
    """For one thread, like its context."""

    def __init__(self, context: object, device: str, *settings: Any) -> None:
        self._handle, self._kind, self._frame_count = _native.create_predictor(context, *settings)
        self._device = device

    def __call__(self, photo: Any) -> Any:
        if isinstance(photo, str | os.PathLike):
            results = _native.predict_file(self._handle, os.fsencode(photo))
        else:
            frames = [describe("photo", shown_pixels(f), self._device) for f in self._pick(photo)]
            if is_torch(frame := frames[-1][1]) and frame.is_cuda:
                # A predictor works on the default stream, and PyTorch's may be another.
                sys.modules["torch"].cuda.current_stream(frame.device).synchronize()
            results = _native.predict(self._handle, tuple(tensor for tensor, _ in frames))
        arrays = {
            tensor[0]: np.frombuffer(data, numpy_type(tensor)).reshape(tensor[2])
            for tensor, data in results
        }
        if self._kind == _CLASSES:
            return self._classes(arrays["logits"], arrays["probabilities"])
        return arrays.popitem()[1] if len(arrays) == 1 else Outputs(arrays.values(), arrays)

    def _pick(self, photo: Any) -> list[Any]:
        """Frames that are as many as the model takes have been picked already."""
        if self._frame_count == 1:
            return [photo]
        if not hasattr(photo, "__len__") or not len(photo) or getattr(photo, "ndim", 4) != 4:
            raise InputError("the model takes a video: a path, or uint8 frames [T,H,W,3]")
        places = range(self._frame_count)
        if len(photo) == self._frame_count:
            return [photo[place] for place in places]
        return [photo[_native.pick_frame(self._handle, place, len(photo))] for place in places]

    def _classes(self, logits: NDArray[np.float32], shares: NDArray[np.float32]) -> Classes:
        order = _native.top_classes(self._handle)
        top = (Class(i, _native.label(self._handle, i), float(shares[i])) for i in order)
        return Classes(tuple(top), logits, shares)
