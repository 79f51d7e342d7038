"""Engines: building, loading and calling them."""

import json
import os
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import (
    CUDA,
    HOST,
    SHAPE_SUFFIX,
    TYPE_NAMES,
    Outputs,
    describe,
    device_name,
    is_torch,
    numpy_type,
    torch_types,
    without_padding,
)
from ._errors import InputError, UnsupportedError
from ._frames import Format, check_format
from ._options import BuildOptions, OptionsWithRecipe, Path, for_native
from ._predictor import KeptPredictions, Pipelines, Predictions, Predictor, Settings, to_settings

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Port(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...]  # None is a size that may vary


@contextmanager
def temporary_engine_file() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="brazen-") as folder:
        yield os.path.join(folder, "engine.brz")


class Engine:
    """A model, ready to run on one device. Any number of threads may call it at once."""

    def __init__(self, handle: object, device: Any = None, threads: int = 0) -> None:
        self._handle, self._threads = handle, threads
        context, self.device = _native.create_context(handle, device_name(device), threads)
        self.inputs = tuple(
            Port(name, TYPE_NAMES[code], tuple(None if size < 0 else size for size in shape))
            for name, code, shape, _, _ in _native.engine_inputs(handle)
        )
        self._names = tuple(port.name for port in self.inputs)
        # A context's queued work may still be running, so it is reused only on the same stream.
        self._idle: defaultdict[int, list[object]] = defaultdict(list, {0: [context]})
        self._this_thread, self._pipelines = threading.local(), Pipelines(self.device, threads)
        self._by_recipe: dict[str | None, object] = {None: handle}

    def __call__(self, *arrays: Any, out: Any = None, **named: Any) -> Any:
        """Runs the model on arrays given by position or by name.

        Gives the one output, or else `Outputs`. They are new tensors on the inputs' device if
        those are PyTorch's, and otherwise new NumPy arrays, unless `out` has an array for each.
        """
        if len(arrays) > len(self._names):
            raise InputError(f"{len(arrays)} inputs were given, expected {', '.join(self._names)}")
        inputs = dict(zip(self._names, arrays, strict=False))
        if twice := named and inputs.keys() & named.keys():
            raise InputError(f"input '{min(twice)}' is given twice")
        names, results = self._run(inputs | named, out)
        return results[0] if len(results) == 1 else Outputs(results, names)

    def _run(
        self, inputs: Mapping[str, Any], out: Any = None, waits: bool = False
    ) -> tuple[list[str], list[Any]]:
        described = [describe(name, array, self.device) for name, array in inputs.items()]
        tensors = tuple([tensor for tensor, _ in described])
        like, stream = None, 0
        for tensor, array in described:
            if is_torch(array) and (like is None or tensor[4] == CUDA):
                like = array
        if like is not None and like.is_cuda:
            # torch.cuda.current_stream takes longer than all the rest of a call.
            stream = sys.modules["torch"]._C._cuda_getCurrentRawStream(like.get_device())
        context = self._borrow(stream)
        try:
            ports = _native.prepare(context, tensors)
            names = [port[0] for port in ports]
            if out is not None:
                results = _given_outputs(out, names)
                written = [
                    describe(name, array, self.device, written=True)
                    for name, array in zip(names, results, strict=True)
                ]
                outputs = [tensor for tensor, _ in written]
            elif like is None:
                results = [np.empty(port[2], numpy_type(port)) for port in ports]
                outputs = [
                    (*p[:3], r.ctypes.data, HOST) for p, r in zip(ports, results, strict=True)
                ]
            else:
                types, memory = torch_types(), CUDA if like.is_cuda else HOST
                results = [like.new_empty(port[2], dtype=types[port[1]]) for port in ports]
                outputs = [
                    (*p[:3], r.data_ptr(), memory) for p, r in zip(ports, results, strict=True)
                ]
            trims = out is None and names[-1].endswith(SHAPE_SUFFIX)
            _native.run(context, tensors, tuple(outputs), stream, waits or trims)
        finally:
            self._idle[stream].append(context)
        return without_padding(names, results) if trims else (names, results)

    def raise_for_status(self) -> None:
        """Waits for the calls that were only queued on a GPU, and raises the fault of any.

        Such a call's float results are NaN and the others 0. Unless this is called first, the next
        call on the same stream raises its fault. Of predictions, only this thread's count.
        """
        for predictor in getattr(self._this_thread, "predictors", {}).values():
            predictor.raise_for_status()
        for contexts in list(self._idle.values()):
            borrowed = []
            try:
                with suppress(IndexError):  # another thread may take the last one
                    while True:
                        borrowed.append(contexts.pop())
                for context in borrowed:
                    _native.raise_for_status(context)
            finally:
                contexts.extend(reversed(borrowed))

    def _new_context(self) -> object:
        return _native.create_context(self._handle, self.device, self._threads)[0]

    def _borrow(self, stream: int) -> object:
        try:
            return self._idle[stream].pop()
        except IndexError:
            return self._new_context()

    def _handle_for(self, recipe: str | None) -> object:
        """The engine whose precision was checked on pixels as this recipe scales them."""
        if recipe is not None and recipe not in self._by_recipe:
            checked = _native.engine_for_recipe(self._handle, self.device, self._threads, recipe)
            self._by_recipe.setdefault(recipe, checked or self._handle)
        return self._by_recipe[recipe]

    def predict(
        self,
        photo: Any,
        *,
        size: tuple[int, int] | None = None,
        stretch: bool = False,
        fov_x: float | None = None,
        recipe: str | Mapping[str, Any] | None = None,
        score: float | None = None,
        iou: float | None = None,
        format: Format = "rgb",
        results: str | Iterable[str] | None = None,
        keep_on_device: bool = False,
    ) -> Any:
        """Prepares a photo or a clip as the model's authors do, runs it and finishes the result.

        `photo` is a path, a PIL image or a uint8 array [H,W,3] on the host or the GPU; a video
        model takes a path or frames [T,H,W,3], and a model of two photos a pair of them. With a
        `format`, an array is [H,W,4] for "rgba" and "bgra", and [H*3/2,W] for "nv12"; see `NV12`.

        It gives `Classes`, `Boxes` or `Segments`; an array for depth, a
        picture or an embedding; and otherwise the one result or `Outputs`. `recipe` is a name,
        such as "imagenet", or a recipe. `score` and `iou` are a detector's thresholds.

        `results` names the only ones to make. With `keep_on_device` they are PyTorch's tensors, and
        on a GPU the work is only queued on the current stream.
        """
        check_format(format)
        settings = to_settings(size, stretch, fov_x, recipe, 1, score, iou, results)
        predictor = self._predictor_for(settings)
        if predictor.is_pair_of_paths(photo):  # which only a pipeline reads
            if keep_on_device:
                raise InputError("keep_on_device takes a pair as images or arrays, not as paths")
            return next(self._start_pipeline(settings, [photo], format, return_errors=False))
        return predictor(photo, format, keep_on_device)

    def _predictor_for(self, settings: Settings) -> Predictor:
        """This thread's. It keeps a few, since replacing one waits for what it has queued."""
        mine = vars(self._this_thread)
        predictors: dict[Settings, Predictor] = mine.setdefault("predictors", {})
        predictor = predictors.pop(settings, None)
        if predictor is None:
            for old in [key for key in predictors if not predictors[key].was_captured][:-2]:
                predictors.pop(old).raise_for_status()
            handle, contexts = self._handle_for(settings[0]), mine.setdefault("contexts", {})
            if handle not in contexts:
                contexts[handle] = _native.create_context(handle, self.device, self._threads)[0]
            predictor = Predictor(_native.create_predictor(contexts[handle], settings), self.device)
        predictors[settings] = predictor
        return predictor

    def _start_pipeline(
        self, settings: Settings, photos: Iterable[Any], format: str, return_errors: bool
    ) -> Predictions:
        handle = self._handle_for(settings[0])
        return Predictions(self._pipelines, handle, settings, photos, format, return_errors)

    def predict_many(
        self,
        photos: Iterable[Any],
        *,
        size: tuple[int, int] | None = None,
        stretch: bool = False,
        fov_x: float | None = None,
        recipe: str | Mapping[str, Any] | None = None,
        score: float | None = None,
        iou: float | None = None,
        format: Format = "rgb",
        results: str | Iterable[str] | None = None,
        keep_on_device: bool = False,
        batch: int | None = None,
        return_errors: bool = False,
    ) -> Predictions | KeptPredictions:
        """`predict` for each photo in turn, with decoding and batches running ahead on threads.

        A video's path, a camera or a stream's URL gives a result for each frame. A bad photo raises
        its error in its place, or with `return_errors` gives it; either way the rest can be had.
        With `keep_on_device` nothing runs ahead, and a path is that of one prediction.
        """
        if isinstance(photos, str | os.PathLike):
            photos = [photos]
        check_format(format)
        settings = to_settings(size, stretch, fov_x, recipe, batch or 0, score, iou, results)
        if keep_on_device:
            return KeptPredictions(self._predictor_for(settings), photos, format, return_errors)
        return self._start_pipeline(settings, photos, format, return_errors)

    def describe(self) -> dict[str, Any]:
        """What `brazen inspect --json` shows: the model, its plans and their steps."""
        description: dict[str, Any] = json.loads(_native.describe_engine(self._handle))
        return description

    def save(self, path: Path) -> None:
        _native.save_engine(self._handle, os.fsencode(path))

    def export(
        self,
        path: Path,
        *,
        opset: int | None = None,
        ios: int | None = None,
        quantize: str | None = None,
        **options: "Unpack[BuildOptions]",
    ) -> dict[str, Any]:
        """Writes an .onnx file or an .mlpackage, and gives what `brazen export --json` prints.

        The shapes and the outputs are those of the engine's first plan, unless others are given.
        """
        first = self.describe()["plans"][:1]
        usual: BuildOptions = {}
        if first and not options.keys() & {"size", "batch"}:
            usual["shapes"] = {port["name"]: port["shape"] for port in first[0]["inputs"]}
        owners: list[object] = []
        settings = (for_native(usual | options, owners), opset or 0, ios or 0, quantize)
        with temporary_engine_file() as source:
            self.save(source)
            text = _native.export_model(os.fsencode(source), *settings, os.fsencode(path))
        report: dict[str, Any] = json.loads(text)
        return report

    def to_bytes(self) -> bytes:
        """The contents of the engine's file, which `load` also takes."""
        with temporary_engine_file() as path:
            self.save(path)
            with open(path, "rb") as file:
                return file.read()

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(), self.device, self._threads)

    def __repr__(self) -> str:
        inputs = ", ".join(
            f"{name}: {dtype}[{','.join('?' if size is None else str(size) for size in shape)}]"
            for name, dtype, shape in self.inputs
        )
        return f"<brazen.Engine on {self.device} ({inputs})>"


def _given_outputs(out: Any, names: list[str]) -> list[Any]:
    if isinstance(out, Mapping):
        arrays = [out[name] for name in names if name in out]
    else:
        arrays = list(out) if isinstance(out, Sequence) else [out]
    if len(arrays) != len(names):
        raise InputError(f"`out` needs an array for each of {', '.join(names)}")
    return arrays


def load(engine: Path | bytes, device: Any = "auto", threads: int = 0) -> Engine:
    """Opens an engine file, or its contents."""
    if isinstance(engine, bytes):
        return Engine(_native.load_engine(engine), device, threads)
    return Engine(_native.open_engine(os.fsencode(engine)), device, threads)


def load_plugin(path: Path) -> None:
    """Makes a shared library's custom ops available to every model and engine in this process."""
    _native.load_plugin(os.fsencode(path))


def _compile_instead(model: Path, options: BuildOptions, refusal: Exception) -> Engine | None:
    """For a folder or a hub id that the library cannot read, as against cannot build."""
    if os.path.isfile(model):
        return None
    with suppress(UnsupportedError):
        _native.open_graph(os.fsencode(model))
        return None
    try:
        from ._torch import hub_models

        return hub_models.build(os.fspath(model), options)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"{refusal}. For that, install {error.name}") from error


def build(
    model: Path,
    *,
    family: str | None = None,
    weight_set: str | None = None,
    num_tokens: int | None = None,
    resolution_level: int | None = None,
    onnx_compatible: bool = False,
    **options: "Unpack[OptionsWithRecipe]",
) -> Engine:
    """An engine for an ONNX file, a checkpoint, a model folder or a Hugging Face id.

    It is cached, so only the first call builds it. A model that is not built in is compiled from
    transformers or timm, and is not cached.
    """
    if resolution_level is not None and not 0 <= resolution_level <= 9:
        raise InputError(f"resolution_level is {resolution_level}, expected 0 to 9")
    reading = {
        "family": family,
        "weight_set": weight_set,
        "num_tokens": num_tokens or 0,
        "resolution_level": 0 if resolution_level is None else resolution_level + 1,
        "onnx_compatible": onnx_compatible,
    }
    owners: list[object] = []
    try:
        handle = _native.open_model(os.fsencode(model), reading, for_native(options, owners))
    except UnsupportedError as refusal:
        if any(reading.values()) or not (engine := _compile_instead(model, options, refusal)):
            raise
        return engine
    return Engine(handle, options.get("device"), options.get("threads", 0))
