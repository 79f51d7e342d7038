"""Pixels in, results out: one photo at a time, or many through the library's pipeline."""

import atexit
import importlib
import json
import logging
import os
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Container, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from . import _native
from ._arrays import CUDA, HOST
from ._errors import Error, InputError
from ._frames import Frame, describe_frame
from ._kept_results import Allocator, to_kept_result
from ._results import to_result

Settings = tuple[str | None, int, int, bool, float, int, float | None, float | None, str | None]
_POLL_MILLISECONDS = 100  # between chances for Ctrl-C


def to_settings(
    size: tuple[int, int] | None,
    stretch: bool,
    fov_x: float | None,
    recipe: str | Mapping[str, Any] | None,
    batch: int,
    score: float | None,
    iou: float | None,
    results: str | Iterable[str] | None,
) -> Settings:
    width, height = size or (0, 0)
    text = json.dumps(recipe) if recipe else None
    names = results if results is None or isinstance(results, str) else ", ".join(results)
    return text, width, height, stretch, fov_x or 0, batch, score, iou, names


def _is_path(photo: Any) -> bool:
    return isinstance(photo, str | os.PathLike)


def _are_on_gpu(photos: bytes | tuple[Frame, ...]) -> bool:
    return not isinstance(photos, bytes) and any(frame[4] == CUDA for frame in photos)


def _find_torch_device(name: str) -> Any:
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError as error:
        raise InputError("keep_on_device gives PyTorch's tensors, so install torch") from error
    if name != "cpu":
        torch.cuda.init()
    return torch.device(name)


class Predictor:
    """For one thread, like its context."""

    def __init__(self, handle: object, device: str) -> None:
        self._handle, self._device = handle, device
        self.kind, self._frame_count, self._takes_pairs, self.batch = _native.describe_predictor(
            handle
        )
        self._ordinal = -1 if device == "cpu" else int(device.removeprefix("cuda:"))
        self._torch_device: Any = None
        self.was_captured = False  # into a CUDA graph, which needs it for as long as it runs

    def __call__(self, photo: Any, format: str, keep_on_device: bool) -> Any:
        if _is_path(photo) and not self._takes_pairs:
            return self.run(os.fsencode(photo), keep_on_device)[0]
        frames, _owners = self.describe_frames(photo, format)
        return self.run(frames, keep_on_device)[0]

    def run(self, photos: bytes | tuple[Frame, ...], keep_on_device: bool) -> list[Any]:
        """The results of a file, or of each photo whose frames these are."""
        on_gpu, stream, allocator = self._ordinal >= 0, 0, None
        if keep_on_device:
            self._torch_device = self._torch_device or _find_torch_device(self._device)
            allocator = Allocator(self._torch_device)
        torch = sys.modules.get("torch")
        if torch and on_gpu and (keep_on_device or _are_on_gpu(photos)):
            # torch.cuda.current_stream takes longer than all the rest of a call.
            stream = torch._C._cuda_getCurrentRawStream(self._ordinal)
            self.was_captured |= bool(stream) and torch.cuda.is_current_stream_capturing()
        made = _native.predict(self._handle, photos, on_gpu, stream, allocator)
        if allocator:
            return [to_kept_result(self.kind, tensors, each, allocator) for tensors, each in made]
        return [to_result(self.kind, results) for results in made]

    def raise_for_status(self) -> None:
        _native.raise_for_predictor(self._handle)

    def is_pair_of_paths(self, photo: Any) -> bool:
        is_pair = self._takes_pairs and isinstance(photo, tuple | list) and len(photo) == 2
        return is_pair and all(map(_is_path, photo))

    def describe_frames(
        self, photo: Any, format: str, copies: Container[int] = ()
    ) -> tuple[tuple[Frame, ...], tuple[Any, ...]]:
        """The frames of one prediction, and the objects that own their memory."""
        picked = self._pick(photo, format)
        frames = [describe_frame(each, format, self._device, copies) for each in picked]
        return tuple([frame for frame, _ in frames]), tuple([owner for _, owner in frames])

    def _pick(self, photo: Any, format: str) -> list[Any]:
        """Frames that are as many as the model takes have been picked already."""
        if self._frame_count == 1:
            return [photo]
        if self._takes_pairs:
            if _is_path(photo) or not hasattr(photo, "__len__") or len(photo) != 2:
                raise InputError("the model takes a pair: two paths, or two images or arrays")
            return list(photo)
        rank = 3 if format == "nv12" else 4
        if not hasattr(photo, "__len__") or not len(photo) or getattr(photo, "ndim", rank) != rank:
            raise InputError("the model takes a video: a path, or uint8 frames [T,H,W,3]")
        places = range(self._frame_count)
        if len(photo) == self._frame_count:
            return [photo[place] for place in places]
        return [photo[_native.pick_frame(self._handle, place, len(photo))] for place in places]


class Pipelines:
    """An engine's. The last one that has finished rests here, for another call like its own."""

    def __init__(self, device: str, threads: int) -> None:
        self.device, self._threads = device, threads
        self._resting: dict[Settings, object] = {}

    def start(self, engine: object, settings: Settings) -> object:
        if (pipeline := self._resting.pop(settings, None)) is not None:
            with suppress(InputError):  # in a forked child
                _native.restart_pipeline(pipeline)
                return pipeline
        self._resting = {}
        return _native.create_pipeline(engine, self.device, self._threads, settings)

    def rest(self, pipeline: object, settings: Settings) -> None:
        with suppress(InputError):
            _native.rest_pipeline(pipeline)
            self._resting = {settings: pipeline}


class Predictions(Iterator[Any]):
    """The results of `predict_many`. After a bad photo's error, it goes on with the next photo.

    `position` is the place, among the photos, of the one that the last result or error came from.
    """

    _pipeline: object | None = None

    def __init__(
        self,
        pipelines: Pipelines,
        engine: object,
        settings: Settings,
        photos: Iterable[Any],
        format: str,
        return_errors: bool,
    ) -> None:
        pipeline, device = pipelines.start(engine, settings), pipelines.device
        self._pipelines, self._settings, self._pipeline = pipelines, settings, pipeline
        self._predictor: Predictor | None = Predictor(_native.pipeline_predictor(pipeline), device)
        self._photos: Iterator[Any] | None = iter(photos)
        self._device, self._format, self._return_errors = device, format, return_errors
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
            self._stop()
            self._photos = None
            self._pending.clear()

    def _stop(self) -> None:
        pipeline, self._pipeline, self._predictor = self._pipeline, None, None
        if pipeline is not None:
            self._pipelines.rest(pipeline, self._settings)

    def __del__(self) -> None:
        self._stop()  # before the GPU memory that it may be reading goes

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
                frames, kept = self._predictor.describe_frames(photo, self._format, [CUDA])
                owners = kept if _are_on_gpu(frames) else None
                if owners and (torch := sys.modules.get("torch")):
                    # The pipeline waits only for the default stream, and PyTorch's may be another.
                    torch.cuda.current_stream(self._device).synchronize()
                _native.add_photo(self._pipeline, frames)
        except ValueError as error:
            self._pending.append((InputError(f"{name}: {error}"), None))
        else:
            self._pending.append((name, owners))


class KeptPredictions(Iterator[Any]):
    """The same for results that stay on the device. The caller's thread queues each batch."""

    def __init__(
        self, predictor: Predictor, photos: Iterable[Any], format: str, return_errors: bool
    ) -> None:
        self._results = _predict_in_batches(predictor, photos, format)
        self._return_errors, self.position = return_errors, -1

    def close(self) -> None:
        self._results.close()

    def __next__(self) -> Any:
        result = next(self._results)
        self.position += 1
        if isinstance(result, Error) and not self._return_errors:
            raise result
        return result


def _predict_in_batches(
    predictor: Predictor, photos: Iterable[Any], format: str
) -> Generator[Any, None, None]:
    waiting: list[tuple[int, tuple[Frame, ...], object]] = []

    def run_waiting() -> list[Any]:
        batch, waiting[:] = waiting[:], []
        try:
            return predictor.run(tuple(frame for _, own, _ in batch for frame in own), True)
        except InputError:  # one at a time, a bad photo fails alone
            return [run_alone(place, frames) for place, frames, _ in batch]

    def run_alone(place: int, photo: bytes | tuple[Frame, ...]) -> Any:
        try:
            return predictor.run(photo, True)[0]
        except InputError as error:
            return error if isinstance(photo, bytes) else InputError(f"photo {place}: {error}")

    try:
        for place, photo in enumerate(photos):
            if _is_path(photo):
                yield from run_waiting()
                yield run_alone(place, os.fsencode(photo))
                continue
            try:
                # The iterable may fill the same memory again before the batch is full.
                copies = (HOST, CUDA) if predictor.batch > 1 else ()
                waiting.append((place, *predictor.describe_frames(photo, format, copies)))
            except InputError as error:
                yield from run_waiting()
                yield InputError(f"photo {place}: {error}")
            if len(waiting) == predictor.batch:
                yield from run_waiting()
    except Exception:  # the iterable's own follows the results
        yield from run_waiting()
        raise
    yield from run_waiting()


_unfinished: weakref.WeakSet[Predictions] = weakref.WeakSet()


@atexit.register
def _stop_threads() -> None:
    """They cannot log once the interpreter is ending. One that a thread is reading is its own."""
    for predictions in list(_unfinished):
        if predictions._lock.acquire(timeout=1):
            predictions.close()
