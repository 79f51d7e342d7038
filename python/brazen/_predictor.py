"""Pixels in, results out: one photo at a time, or many through the library's pipeline."""

import atexit
import json
import logging
import os
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _native
from ._arrays import CUDA, Tensor, describe, is_torch
from ._errors import Error, InputError
from ._pil import shown_pixels
from ._results import to_result

Settings = tuple[str | None, int, int, bool, float, int, float | None, float | None]
_POLL_MILLISECONDS = 100  # between chances for Ctrl-C


def to_settings(
    size: tuple[int, int] | None,
    stretch: bool,
    fov_x: float | None,
    recipe: str | Mapping[str, Any] | None,
    batch: int,
    score: float | None,
    iou: float | None,
) -> Settings:
    width, height = size or (0, 0)
    text = json.dumps(recipe) if recipe else None
    return text, width, height, stretch, fov_x or 0, batch, score, iou


def _is_path(photo: Any) -> bool:
    return isinstance(photo, str | os.PathLike)


class Predictor:
    """For one thread, like its context."""

    def __init__(self, handle: object, device: str) -> None:
        self._handle, self._device = handle, device
        self.kind, self._frame_count, self._takes_pairs = _native.describe_predictor(handle)

    def __call__(self, photo: Any) -> Any:
        if _is_path(photo) and not self._takes_pairs:
            return to_result(self.kind, _native.predict_file(self._handle, os.fsencode(photo)))
        tensors, _owners = self.describe_frames(photo)
        return to_result(self.kind, _native.predict(self._handle, tensors))

    def is_pair_of_paths(self, photo: Any) -> bool:
        is_pair = self._takes_pairs and isinstance(photo, tuple | list) and len(photo) == 2
        return is_pair and all(map(_is_path, photo))

    def describe_frames(
        self, photo: Any, copies_gpu_memory: bool = False
    ) -> tuple[tuple[Tensor, ...], tuple[Any, ...]]:
        """The frames of one prediction, and the objects that own their memory."""
        picked = [shown_pixels(frame) for frame in self._pick(photo)]
        if copies_gpu_memory:
            picked = [f.clone() if is_torch(f) and f.is_cuda else f for f in picked]
        frames = [describe("photo", frame, self._device) for frame in picked]
        if is_torch(frame := frames[-1][1]) and frame.is_cuda:
            # A predictor waits only for the default stream, and PyTorch's may be another.
            sys.modules["torch"].cuda.current_stream(frame.device).synchronize()
        return tuple(tensor for tensor, _ in frames), tuple(owner for _, owner in frames)

    def _pick(self, photo: Any) -> list[Any]:
        """Frames that are as many as the model takes have been picked already."""
        if self._frame_count == 1:
            return [photo]
        if self._takes_pairs:
            if _is_path(photo) or not hasattr(photo, "__len__") or len(photo) != 2:
                raise InputError("the model takes a pair: two paths, or two images or arrays")
            return list(photo)
        if not hasattr(photo, "__len__") or not len(photo) or getattr(photo, "ndim", 4) != 4:
            raise InputError("the model takes a video: a path, or uint8 frames [T,H,W,3]")
        places = range(self._frame_count)
        if len(photo) == self._frame_count:
            return [photo[place] for place in places]
        return [photo[_native.pick_frame(self._handle, place, len(photo))] for place in places]


class Predictions(Iterator[Any]):
    """The results of `predict_many`. After a bad photo's error, it goes on with the next photo.

    `position` is the place, among the photos, of the one that the last result or error came from.
    """

    def __init__(
        self, pipeline: object, device: str, photos: Iterable[Any], return_errors: bool
    ) -> None:
        self._pipeline: object | None = pipeline
        self._predictor: Predictor | None = Predictor(_native.pipeline_predictor(pipeline), device)
        self._photos: Iterator[Any] | None = iter(photos)
        self._return_errors = return_errors
        # For each photo that is under way, what names it and what owns its memory. In place of the
        # name, an exception stands for a photo that never got into the pipeline.
        self._pending: deque[tuple[str | Error, object]] = deque()
        self._count, self.position = 0, -1
        self._late_error: Exception | None = None  # the iterable's own, which follows the results
        self._lock = threading.RLock()
        _unfinished.add(self)

    def close(self) -> None:
        """Stops the work and frees its threads, as dropping or finishing the iterator does."""
        with self._lock:
            self._predictor = self._pipeline = self._photos = None
            self._pending.clear()

    def __del__(self) -> None:
        self._predictor = self._pipeline = None  # before the GPU memory that it may be reading

    def __next__(self) -> Any:
        with self._lock:
            while self._pending or self._photos is not None:
                position, result = self._count - len(self._pending), self._step()
                if result is not None:
                    self.position = position
                if isinstance(result, Error) and not self._return_errors:
                    raise result
                if result is not None:
                    return result
            self.close()
            error, self._late_error = self._late_error, None
            raise error or StopIteration

    def _step(self) -> Any:
        """A result or an error if one is ready, so that a slow iterable does not hold it back."""
        if self._pending and isinstance(self._pending[0][0], Error):
            return self._pending.popleft()[0]
        is_hungry = self._photos is not None and _native.wants_input(self._pipeline)
        item = _native.take_item(self._pipeline, 0 if is_hungry else _POLL_MILLISECONDS)
        if item is None:
            if is_hungry:
                self._add_next()
            return None
        results, error, is_last, dropped = item
        name = self._pending.popleft()[0] if is_last else None
        if is_last and dropped:
            logging.getLogger("brazen").warning("brazen: %s: dropped %d late frames", name, dropped)
        if error:
            return type(error)(f"{name}: {error}")
        assert self._predictor
        return results and to_result(self._predictor.kind, results)

    def _add_next(self) -> None:
        assert self._photos is not None and self._predictor
        try:
            photo = next(self._photos)
        except Exception as error:
            self._late_error = None if isinstance(error, StopIteration) else error
            self._photos = None
            _native.close_pipeline(self._pipeline)
            return
        name, owners = f"photo {self._count}", None
        self._count += 1
        try:
            if _is_path(photo):
                name = "'" + re.sub(r"(?<=://)[^/]*@", "", os.fsdecode(photo)) + "'"
                _native.add_photo(self._pipeline, os.fsencode(photo))
            elif self._predictor.is_pair_of_paths(photo):
                name = f"'{os.fsdecode(photo[0])}'"
                _native.add_photo(self._pipeline, os.fsencode(photo[0]), os.fsencode(photo[1]))
            else:
                # The iterable may fill the same memory again. The library copies the host's.
                frames, kept = self._predictor.describe_frames(photo, copies_gpu_memory=True)
                owners = kept if frames[0][4] == CUDA else None
                _native.add_photo(self._pipeline, frames)
        except ValueError as error:
            self._pending.append((InputError(f"{name}: {error}"), None))
        else:
            self._pending.append((name, owners))


_unfinished: weakref.WeakSet[Predictions] = weakref.WeakSet()


@atexit.register
def _stop_threads() -> None:
    """They cannot log once the interpreter is ending. One that a thread is reading is its own."""
    for predictions in list(_unfinished):
        if predictions._lock.acquire(timeout=1):
            predictions.close()
