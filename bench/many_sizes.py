"""Prints what many input sizes cost one engine: memory, the time of a call, and of a new size.

Each figure comes from a fresh process that calls with NumPy arrays. Memory is the growth of the
GPU's, and of the process's resident set, since the engine was opened. The exit status is 1 if the
device's memory passes 1.5 times that of the largest size alone.
"""

import argparse
import ctypes
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "build" / "python"))
import brazen

Size = tuple[int, int]
# The side of the smallest size, and the step from one to the next.
SIDES = {"resnet-18": (224, 8), "depth-s": (252, 14)}


def sizes_of(smallest: int, step: int, count: int) -> list[Size]:
    """The height and the width grow in turn, and the largest comes last."""
    return [(smallest + (i + 1) // 2 * step, smallest + i // 2 * step) for i in range(count)]


def write_engine(model: str, folder: Path, device: str) -> Path:
    import checkpoints
    import transformers

    if model == "depth-s":
        checkpoint = checkpoints.depth_anything(folder, "s")
    else:
        widths = [64, 128, 256, 512]
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=widths, num_labels=1000
        )
        kind = transformers.ResNetForImageClassification
        checkpoint = checkpoints.save_pretrained(kind, config, folder / model)
    family = "depth-anything-v2" if model == "depth-s" else None
    brazen.build(checkpoint, family=family, device=device).save(folder / "engine.brz")
    return folder / "engine.brz"


def used_megabytes(device: str) -> np.ndarray:
    """On the host and on the GPU."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if device != "cpu":
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxSetCurrent(context)
        if driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) != 0:
            raise RuntimeError("the driver does not say how much memory is free")
    return np.array([resident, total.value - free.value]) / 1e6


def seconds_of_call(engine: brazen.Engine, size: Size, numbers: np.ndarray) -> float:
    x = numbers[: 3 * size[0] * size[1]].reshape(1, 3, *size)
    started = time.perf_counter()
    engine(x)
    return time.perf_counter() - started


def measure(path: Path, device: str, sizes: list[Size], rounds: int) -> dict[str, Any]:
    numbers = np.random.default_rng(0).random(3 * sizes[-1][0] * sizes[-1][1], np.float32)
    engine = brazen.load(path, device)
    before = used_megabytes(device)
    first = [seconds_of_call(engine, size, numbers) for size in sizes]
    memory = used_megabytes(device) - before
    steady = [[seconds_of_call(engine, size, numbers) for _ in range(rounds)] for size in sizes]
    turns = [[seconds_of_call(engine, size, numbers) for size in sizes] for _ in range(rounds)]
    return {
        "memory": memory,
        "first": statistics.median(first[1:] or first),  # the very first uploads the weights
        "steady": np.median(steady, 1).mean() if rounds else 0,
        "rotating": np.median(turns, 0).mean() if rounds else 0,
    }


def compile_kernels(path: Path, device: str, sizes: list[Size]) -> None:
    """An engine makes one plan at a time, so several of them do this."""
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda size: measure(path, device, [size], 0), sizes))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """It finds the kernels of earlier ones in the cache, but not their plans."""
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"]) / "brazen" / "plans", ignore_errors=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SIDES, nargs="?", default="resnet-18")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--count", type=int, default=50, help="of sizes")
    parser.add_argument("--smallest", type=int, help="side")
    parser.add_argument("--rounds", type=int, default=9, help="of calls at each size, to time")
    options = parser.parse_args()
    smallest, step = SIDES[options.model]
    sizes, device = sizes_of(options.smallest or smallest, step, options.count), options.device
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        path = in_new_process(write_engine, options.model, Path(scratch), device)
        if device != "cpu":
            cold = in_new_process(measure, path, device, sizes[-4:], 0)
            print(f"a new size, compiling its kernels: {cold['first']:.2f} s")
            in_new_process(compile_kernels, path, device, sizes)
        one = in_new_process(measure, path, device, sizes[-1:], 0)
        many = in_new_process(measure, path, device, sizes, options.rounds)
    print(f"a new size, with nothing to compile: {many['first']:.2f} s")
    ratios = many["memory"] / np.maximum(one["memory"], 1)
    for i, place in enumerate(["host"] if device == "cpu" else ["host", "GPU"]):
        print(
            f"{place} memory: {one['memory'][i]:.0f} MB for {sizes[-1]} alone,"
            f" {many['memory'][i]:.0f} MB for {len(sizes)} sizes from {sizes[0]}: {ratios[i]:.2f}"
        )
    if options.rounds:
        print(
            f"a call: {many['steady'] * 1e3:.3f} ms steady, {many['rotating'] * 1e3:.3f} ms"
            f" rotating: {many['rotating'] / many['steady']:.2f}"
        )
    return int(ratios[int(device != "cpu")] > 1.5)


if __name__ == "__main__":
    sys.exit(main())
