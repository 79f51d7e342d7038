"""brazen.bench."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._engine import Engine
from .compare import as_module
from .module import CompiledModule
from .report import Report
from .signature import as_arguments, copies

_ROUNDS = 4  # the two take turns, so that a change in the machine's load meets both
_LEAST_RUNS = 2  # in each round


class Timing(NamedTuple):
    median_ms: float
    p99_ms: float
    runs: int


@dataclass(frozen=True, repr=False)
class Benchmark(Report):
    eager: Timing
    brazen: Timing
    device: str

    @property
    def speedup(self) -> float:
        return self.eager.median_ms / self.brazen.median_ms

    def _tables(self) -> list[list[list[str]]]:
        rows = [
            [name, f"{timing.median_ms:.3f}", f"{timing.p99_ms:.3f}", str(timing.runs)]
            for name, timing in (("PyTorch eager", self.eager), ("Brazen", self.brazen))
        ]
        return [[["", "median ms", "p99 ms", "runs"], *rows]]

    def _verdict(self) -> str:
        return f"speed-up: {self.speedup:.2f}x on {self.device}"


def _time_runs(run: Callable[[], object], device: str, seconds: float) -> list[float]:
    """Each run is timed from the call until its results are ready."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        if device != "cpu":
            torch.cuda.synchronize(device)
        times.append((time.perf_counter() - start) * 1000)
    return times


def _summary(times: list[float]) -> Timing:
    return Timing(statistics.median(times), sorted(times)[len(times) * 99 // 100], len(times))


def bench(
    module: torch.nn.Module,
    fast: CompiledModule | Engine,
    inputs: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    seconds: float = 1,
) -> Benchmark:
    """Times both on `inputs` for about `seconds` each, after warming them up."""
    args, keywords = copies(as_arguments(inputs, kwargs))
    compiled = as_module(fast)
    device = compiled.engine.device
    runs = (lambda: module(*args, **keywords), lambda: compiled(*args, **keywords))
    times: tuple[list[float], ...] = ([], [])
    with torch.inference_mode():
        for warming_up in (True, *[False] * _ROUNDS):
            for run, kept in zip(runs, times, strict=True):
                taken = _time_runs(run, device, seconds / _ROUNDS)
                kept += [] if warming_up else taken
    compiled.raise_for_status()
    return Benchmark(_summary(times[0]), _summary(times[1]), device)
