"""Times this build against another of Brazen on one GPU, which is the quick way to judge a change.

Both get the same seeded weights and input. The difference is between the builds' results.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gpu import BUILD, print_row
from workloads import HEADLINE, WORKLOADS

ROUNDS = 3


@dataclass(frozen=True)
class Side:
    command: Path
    folder: Path
    model: Path
    flags: tuple[str, ...]

    @property
    def engine(self) -> Path:
        return self.folder / "engine.brz"

    def call(self, *arguments: object) -> str:
        words = [str(self.command), *map(str, arguments), "--quiet", "--device", "cuda"]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    def build(self, timings: Path, *more: str) -> float:
        started = time.perf_counter()
        options = ["--strip", "--timing-cache", timings, *self.flags, *more]
        self.call("build", self.model, "-o", self.engine, *options)
        return time.perf_counter() - started

    def given(self) -> list[object]:
        return [self.engine, "--input", self.folder.parent / "input.npy"]

    def bench(self, *more: str) -> Any:
        timing = ["--json", "--iterations", "200", "--warm-up", "0.1", *more]
        return json.loads(self.call("bench", *self.given(), *timing))

    def results(self) -> list[Any]:
        self.call("run", *self.given(), "-o", self.folder / "out")
        return [np.load(path).astype(np.float64) for path in sorted(self.folder.glob("out/*.npy"))]


def write_case(word: str, folder: Path, commands: list[Path]) -> list[Side]:
    torch.set_num_threads(1)
    name, _, precision = word.partition(":")
    workload, precision = WORKLOADS[name], precision or "fp16"
    folder.mkdir()
    given = workload.make_input().numpy()
    np.save(folder / "input.npy", given if precision == "fp16" else given.astype(np.float32))
    flags = [*workload.build_flags(), "--precision", precision]
    flags += ["--io-type", "fp16"] if precision == "fp16" else []
    model = workload.write_checkpoint(folder)
    sides = [
        Side(command, folder / f"side{i}", model, tuple(flags))
        for i, command in enumerate(commands)
    ]
    for side in sides:
        side.folder.mkdir()
    return sides


def compare(word: str, before: Side, after: Side, kept: Path) -> dict[str, object]:
    before.build(kept / "other-timings.txt", "--no-check")
    seconds = after.build(kept / "timings.txt")
    turns = [[side.bench()["median_ms"] for side in (before, after)] for _ in range(ROUNDS)]
    old, new = np.median(turns, axis=0)
    pairs = zip(after.results(), before.results(), strict=True)
    difference = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    with (kept / "steps.jsonl").open("a") as file:
        print(json.dumps({"workload": word, **after.bench("--layers")}), file=file)
    checks = json.loads(
        subprocess.check_output([after.command, "inspect", after.engine, "--json"])
    )["checks"]
    return {
        "Workload": word,
        "Other, ms": f"{old:.4f}",
        "This, ms": f"{new:.4f}",
        "Speed-up": f"{old / new:.3f}",
        "Difference": f"{difference:.1e}",
        "Widened": sum(len(check["widened"]) for check in checks.values()),
        "Build, s": f"{seconds:.1f}",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build's folder")
    parser.add_argument("workloads", nargs="*", default=HEADLINE, metavar="NAME[:PRECISION]")
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder for each step's time, and for timings that spare the next run its tuning",
    )
    options = parser.parse_args()
    commands = [options.other / "brazen", BUILD / "brazen"]
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [(word, Path(scratch, str(i)), commands) for i, word in enumerate(options.workloads)]
        with multiprocessing.get_context("fork").Pool(len(jobs)) as processes:
            cases = processes.starmap(write_case, jobs)
        rows = []
        for word, (before, after) in zip(options.workloads, cases, strict=True):
            try:
                rows.append(compare(word, before, after, options.keep or Path(scratch)))
                print_row(rows[-1], len(rows) == 1)
            except subprocess.CalledProcessError as error:
                print(f"{word} failed: {error}", file=sys.stderr)
    return 0 if len(rows) == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
