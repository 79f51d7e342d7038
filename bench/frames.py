"""Prints the figures of the whole path: frames in, results out, against the network alone.

Each model is timed through C (frames.c), Python and the command, in ms for each frame.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUILD = Path(os.environ.get("BRAZEN_BUILD", Path(__file__).parents[1] / "build"))
sys.path.insert(0, str(BUILD / "python"))
import brazen  # noqa: E402

# Each model's workload in workloads.py, and the recipe that its checkpoint lacks. The last needs an
# engine of your own.
MODELS = {"resnet": "imagenet", "depth-s": None, "moge-s": None, "detr": None, "yolo": "yolo"}
ROUTES = ("c", "python", "torch", "tensors", "command")
DISTINCT_FRAMES = 8  # more bytes than a GPU's cache holds, at 1080p
Figures = dict[str, float]
Frame = NDArray[np.uint8]


def make_frames(size: str) -> list[Frame]:
    width, height = map(int, size.split("x"))
    generator = np.random.default_rng(0)
    return [
        generator.integers(0, 256, (height, width, 3), np.uint8) for _ in range(DISTINCT_FRAMES)
    ]


def median_ms(call: Callable[[], object], seconds: float, warm_up: int = 4) -> float:
    for _ in range(warm_up):
        call()
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def steady_ms(results: Any, seconds: float, warm_up: int) -> float:
    """The time from one result of an endless iterator to the next."""
    for _ in range(warm_up):
        next(results)
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        next(results)
        count += 1
    return (time.perf_counter() - started) / count * 1e3


def time_c(path: Path, recipe: str | None, size: str, seconds: float) -> Figures:
    words: list[str | Path] = [
        BUILD / "bench_frames",
        path,
        size,
        str(seconds),
        *filter(None, [recipe]),
    ]
    figures: Figures = json.loads(subprocess.check_output(words))
    return figures


def time_python(engine: Any, recipe: str | None, frames: list[Frame], seconds: float) -> Figures:
    endless = cycle(frames)
    single = median_ms(lambda: engine.predict(next(endless), recipe=recipe), seconds)
    results = engine.predict_many(endless, recipe=recipe)
    many = steady_ms(results, seconds, warm_up=200)
    results.close()
    # Whole calls, with their start and their end.
    clip = frames * 12
    short = median_ms(lambda: deque(engine.predict_many(clip, recipe=recipe), 0), seconds, 2)
    kept = median_ms(lambda: list(engine.predict_many(clip, recipe=recipe)), seconds, 1)
    return {
        "python_host_ms": single,
        "python_many_ms": many,
        "python_96_ms": short / len(clip),
        "python_96_listed_ms": kept / len(clip),
    }


def time_tensors(engine: Any, seconds: float) -> Figures:
    """The network on a tensor from the host. With two threads, copies overlap kernels."""
    (port,) = engine.describe()["plans"][0]["inputs"]
    x = np.random.default_rng(0).random(port["shape"], np.float32)
    with ThreadPoolExecutor(2) as threads:
        rates = threads.map(lambda _: 1 / median_ms(lambda: engine(x), seconds), range(2))
        together = 1 / sum(rates)
    return {"tensor_ms": median_ms(lambda: engine(x), seconds), "tensor_2_threads_ms": together}


def time_torch(engine: Any, recipe: str | None, frames: list[Frame], seconds: float) -> Figures:
    import torch

    endless = cycle([torch.from_numpy(frame).cuda() for frame in frames])

    def predict(count: int) -> None:
        for _ in range(count):
            engine.predict(next(endless), recipe=recipe, keep_on_device=True)
        torch.cuda.synchronize()

    return {
        "python_gpu_ms": median_ms(lambda: predict(1), seconds),
        "python_queued_ms": median_ms(lambda: predict(32), seconds, warm_up=1) / 32,
    }


def write_photos(folder: Path, sizes: list[str], count: int) -> Path:
    """Decoded photos. All but the first few are hard links, to spare the disk."""
    photos = folder / f"{count} of {' '.join(sizes)}"
    if not photos.exists():
        photos.mkdir()
        frames = [frame for size in sizes for frame in make_frames(size)]
        np.random.default_rng(0).shuffle(order := np.arange(len(frames)))
        for index in range(count):
            if index < len(frames):
                np.save(photos / f"{index:06}.npy", frames[order[index]])
            else:
                os.link(photos / f"{index % len(frames):06}.npy", photos / f"{index:06}.npy")
    return photos


def folder_ms(path: Path, photos: Path, *options: str) -> float:
    """For each photo, by when the lines appear. The first quarter is left out, with the start."""
    with tempfile.TemporaryDirectory() as results:
        words = [
            str(BUILD / "brazen"),
            "run",
            str(path),
            str(photos),
            "--json",
            "--quiet",
            *options,
        ]
        with subprocess.Popen(words, stdout=subprocess.PIPE, cwd=results) as run:
            times = [time.perf_counter() for _ in run.stdout or ()]
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, words)
    steady = times[len(times) // 4 :]
    return (steady[-1] - steady[0]) / (len(steady) - 1) * 1e3


def time_command(name: str, size: str, folder: Path, photo_count: int) -> Figures:
    path, recipe = find_engine(name, folder), MODELS.get(name)
    options = ["--recipe", recipe] if recipe else []
    options += [] if name == "resnet" else ["--save", "camera" if name == "moge-s" else "npy"]
    photos = write_photos(folder, [size], photo_count // (10 if name == "resnet" else 40))
    figures = {"command_ms": folder_ms(path, photos, *options)}
    if name == "resnet":
        others = [f"{500 - 9 * step}x{333 + 11 * step}" for step in range(16)]
        for key, sizes in ("500x375", ["500x375"]), ("mixed", others):
            photos = write_photos(folder, sizes, photo_count)
            figures[f"folder_{key}_per_second"] = 1e3 / folder_ms(path, photos, *options)
    return figures


def find_engine(name: str, folder: Path) -> Path:
    path = folder / f"{name}.brz"
    if not path.exists():
        from workloads import WORKLOADS

        checkpoint = WORKLOADS[name].write_checkpoint(folder)
        if name == "detr":
            settings = {"image_processor_type": "DetrImageProcessor"}
            (checkpoint / "preprocessor_config.json").write_text(json.dumps(settings))
        family = "depth-anything-v2" if name == "depth-s" else None
        brazen.build(checkpoint, family=family, device="cuda").save(path)
    return path


def time_model(name: str, size: str, options: argparse.Namespace, folder: Path) -> Figures:
    path, recipe = find_engine(name, folder), MODELS.get(name)
    figures: Figures = {}
    if "c" in options.routes:
        figures |= time_c(path, recipe, size, options.seconds)
    for route, timer in ("python", time_python), ("torch", time_torch):
        if route in options.routes:
            figures |= timer(brazen.load(path, "cuda"), recipe, make_frames(size), options.seconds)
    if "tensors" in options.routes and name == "depth-s":
        figures |= time_tensors(brazen.load(path, "cuda"), options.seconds)
    if "command" in options.routes:
        figures |= time_command(name, size, folder, options.photos)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS)[:-1], help=", ".join(MODELS))
    parser.add_argument("--engines", type=Path, help="keeps NAME.brz, and may hold your own")
    parser.add_argument("--sizes", nargs="+", default=["1920x1080", "640x360"])
    parser.add_argument("--routes", nargs="+", default=ROUTES, choices=ROUTES)
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    parser.add_argument("--photos", type=int, default=20_000, help="in the classifier's folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.models:
            for size in options.sizes:
                figures = time_model(name, size, options, options.engines or Path(temporary))
                rounded = {key: round(figure, 3) for key, figure in figures.items()}
                print(json.dumps({"model": name, "frame": size, **rounded}), flush=True)


if __name__ == "__main__":
    main()
