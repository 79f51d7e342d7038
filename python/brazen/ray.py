"""Runs a folder of photos through Ray Data: python -m brazen.ray MODEL FOLDER.

Each worker has one engine. Every node must see the photos and the results at the same paths.
"""

import argparse
import itertools
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from . import _native
from ._arrays import Outputs
from ._engine import Engine, build, load
from ._errors import Error, InputError
from ._results import Boxes, Classes, Segments

_EXTENSIONS = (
    ".jpg .jpeg .jpe .jfif .png .webp .heic .heif .avif .tif .tiff .gif .bmp .ppm .pgm .npy"
)
_FEWEST_IN_A_TASK, _MOST_IN_A_TASK = 8, 1024  # photos
_MOST_FRUITLESS_TRIES = 3


def _findings(result: Any) -> dict[str, Any]:
    if isinstance(result, Classes):
        return {"top": [each._asdict() for each in result.top]}
    if isinstance(result, Boxes):
        key, columns = "boxes", {"score": result.scores, "box": result.boxes}
    elif isinstance(result, Segments):
        key, columns = "classes", {"share": result.shares}
    else:
        return {}
    rows = [
        {"index": int(result.classes[i]), "label": label}
        | {name: column[i].tolist() for name, column in columns.items()}
        for i, label in enumerate(result.labels)
    ]
    return {key: rows}


def _contents(result: Any) -> tuple[str, Any]:
    """The extension of a result's file, which is empty if it has none, and its array or arrays."""
    if isinstance(result, Classes):
        return "", None
    if isinstance(result, Boxes | Segments):
        return ".npz", {k: v for k, v in vars(result).items() if isinstance(v, np.ndarray)}
    return (".npz", dict(result.items())) if isinstance(result, Outputs) else (".npy", result)


class _Worker:
    def __init__(self, engine: Any, device: str, threads: int, folder: Path, output: Path) -> None:
        import ray

        self.engine = load(ray.get(engine), device, threads)
        self.folder, self.output = folder, output
        self.provenance = _native.open_provenance(os.fsencode(output))
        self.node = ray.get_runtime_context().get_node_id()

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        """Rows hold JSON, which can spell any file name and needs no common schema."""
        names = [json.loads(name) for name in batch["name"]]
        paths = [self.folder / name for name in names]
        results = self.engine.predict_many(paths, return_errors=True)
        reports = [
            {"input": str(paths[place]), "node": self.node} | self._report(names[place], frames)
            for place, frames in itertools.groupby(results, lambda _: results.position)
        ]
        return {"name": list(batch["name"]), "report": [json.dumps(each) for each in reports]}

    def _report(self, name: str, frames: Iterator[Any]) -> dict[str, Any]:
        result = next(frames)
        if isinstance(result, Error) and not isinstance(result, InputError):
            raise result
        if isinstance(result, InputError):
            return {"error": str(result)}
        if next(frames, None) is not None:
            return {"error": "it has several frames or pages; give it to `brazen run`"}
        extension, arrays = _contents(result)
        if not extension:
            return _findings(result)
        path = self.output / (name + extension)
        path.parent.mkdir(parents=True, exist_ok=True)
        # A worker may die at any moment, so a file takes its name only once it is whole.
        partial = path.with_name(f".{path.name}.partial")
        with open(partial, "wb") as file:
            np.savez(file, **arrays) if extension == ".npz" else np.save(file, arrays)
        partial.replace(path)
        _native.record_result(
            self.provenance, os.fsencode(name + extension), os.fsencode(self.folder / name)
        )
        return _findings(result) | {"file": str(path)}


def _list_photos(folder: Path, output: Path) -> list[str]:
    if folder.is_relative_to(output):
        raise InputError(f"the results need a folder that does not hold the photos, '{folder}'")
    names = [
        path.relative_to(folder)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _EXTENSIONS.split()
        and not (path.is_dir() or path.is_relative_to(output))
    ]
    visible = [str(name) for name in names if not any(part[0] == "." for part in name.parts)]
    if not visible:
        raise InputError(f"found no photos in the folder '{folder}'")
    return visible


def _check_results(engine: Engine, folder: Path, output: Path, names: list[str]) -> None:
    """Only a prediction shows which file a photo gets, so one is made where that matters."""
    provenance = _native.open_provenance(os.fsencode(output))
    for name, extension in itertools.product(names, (".npy", ".npz")):
        path, origin = output / (name + extension), os.fsencode(folder / name)
        if not os.path.lexists(path) or _native.is_own_result(
            provenance, os.fsencode(name + extension), origin
        ):
            continue
        result = next(engine.predict_many([folder / name], return_errors=True))
        if not isinstance(result, Error) and _contents(result)[0] == extension:
            raise InputError(
                f"a result would replace '{path}', which Brazen did not make from '{name}' here; "
                "choose another folder, or give --overwrite (overwrite=True)"
            )


def predict(
    engine: Engine,
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str] = "out",
    *,
    workers: int | None = None,
    threads: int = 1,
    overwrite: bool = False,
) -> Iterator[dict[str, Any]]:
    """Gives a report for each photo as it is done, on the cluster that `ray.init` has joined.

    A report has "input", and "error" or else the findings and, but for a classifier, "file".
    There is a worker for each GPU, or without GPUs for every `threads` cores. When one is lost,
    what is left is shared among those that remain.
    """
    import ray
    import ray.data

    if not ray.is_initialized():
        raise InputError("call ray.init first, to join or start a cluster")
    if threads < 1 or (workers is not None and workers < 1):
        raise InputError("there must be at least one worker and one thread")
    paths = Path(folder).resolve(), Path(output).resolve()
    names = _list_photos(*paths)
    if not overwrite:
        _check_results(engine, *paths, names)
    left = dict.fromkeys(map(json.dumps, names))
    shared, fruitless_tries = ray.put(engine.to_bytes()), 0
    while left:
        resources, count_before = ray.cluster_resources(), len(left)
        gpus = int(resources.get("GPU", 0))
        room = min(gpus or math.inf, resources.get("CPU", 0) // threads)
        if room < 1:
            raise Error(f"the cluster has no room for a worker with {threads} cores")
        # Tasks are long enough to fill a pipeline, and many enough to share out evenly.
        size = min(max(len(left) // (4 * int(room)), _FEWEST_IN_A_TASK), _MOST_IN_A_TASK)
        tasks = math.ceil(len(left) / size)
        photos = ray.data.from_items([{"name": name} for name in left], override_num_blocks=tasks)
        # Ray would wait for ever to restart a worker that the smaller cluster has no room for.
        reports = photos.map_batches(
            _Worker,
            batch_size=size,
            fn_constructor_args=(shared, "cuda" if gpus else "cpu", threads, *paths),
            compute=ray.data.ActorPoolStrategy(size=int(min(room, workers or room, tasks))),
            num_cpus=threads,
            num_gpus=min(gpus, 1),
            max_restarts=0,
        )
        try:
            for row in reports.iter_rows():
                if left.pop(row["name"], True) is None:
                    yield json.loads(row["report"])
        except ray.exceptions.RayError as error:
            fruitless_tries = fruitless_tries + 1 if len(left) == count_before else 0
            if fruitless_tries == _MOST_FRUITLESS_TRIES:
                raise Error(
                    f"{len(left)} photos are left, and Ray keeps failing: {error}"
                ) from error


@contextmanager
def on_loopback() -> Iterator[None]:
    """Keeps a Ray cluster that is started inside to this machine. Enter it before importing Ray.

    Ray's API server is left out, since it asks for cloud metadata even with usage reports off.
    """
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


def _run(options: argparse.Namespace) -> int:
    engine = build(options.model, on_demand=True)
    if options.address:
        import ray

        ray.init(options.address)
    else:
        with on_loopback():
            import ray

            ray.init("local", include_dashboard=False)
    results, failures = sys.stdout, 0
    settings = {
        "workers": options.workers,
        "threads": options.threads,
        "overwrite": options.overwrite,
    }
    with redirect_stdout(sys.stderr):  # Ray prints there too
        for report in predict(engine, options.folder, options.output, **settings):
            print(json.dumps(report), file=results, flush=True)
            failures += "error" in report
    if failures:
        raise InputError(f"{failures} of the photos failed")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser("python -m brazen.ray", description=__doc__)
    parser.add_argument("model", help="an engine, or anything that `brazen build` takes")
    parser.add_argument("folder")
    parser.add_argument("-o", "--output", default="out", help="the folder for the results")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that Brazen did not make"
    )
    parser.add_argument("--address", help="the cluster to join (default: start one here)")
    parser.add_argument("--workers", type=int, help="default: as many as there is room for")
    parser.add_argument("--threads", type=int, default=1, help="the cores of each worker")
    try:
        return _run(parser.parse_args())
    except Error as error:
        print(f"brazen: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3


if __name__ == "__main__":
    sys.exit(main())
