"""The wide benchmark on one GPU, in FP16: a row for each case, and its worst steps.

Cases are prepared side by side, and take turns on the GPU.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import brazen
import torch
from gpu import BUILD, Row, print_row
from torch_peer import WARM_UP_SECONDS
from wide import errors, floors, modules, peer, sources
from wide.catalogue import MODELS
from wide.turns import gpu_turn


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    route: str


def read_cases(word: str) -> list[Case]:
    rest, _, route = word.partition("@")
    name, _, batch = rest.partition(":")
    if name not in MODELS:
        sys.exit(f"there is no model '{name}': choose from {', '.join(MODELS)}")
    model = MODELS[name]
    batches = [int(batch)] if batch else [1, model.batch]
    return [Case(name, each, route or model.route) for each in batches]


def time_brazen(build: Path, source: Path, case: Case, options: argparse.Namespace) -> Row:
    def call(*words: object) -> bytes:
        command = [str(build / "brazen"), *map(str, words), "--quiet", "--device", "cuda"]
        return subprocess.check_output(command)

    shapes = MODELS[case.name].shapes(case.batch)
    sizes = ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())
    flags = ["--strip", "--io-type", "fp16", *(["--shapes", sizes] if case.route == "onnx" else [])]
    engine, started = source.with_suffix(".brz"), time.perf_counter()
    call("build", source, "-o", engine, *flags, *options.build_flags.split())
    seconds = time.perf_counter() - started
    timing = ["--warm-up", WARM_UP_SECONDS, "--iterations", peer.RUNS]
    with gpu_turn():
        report = call("bench", engine, "--json", *timing, *(["--layers"] if options.steps else []))
    return {"build_s": seconds, **json.loads(report)}


def measure(case: Case, options: argparse.Namespace) -> Row:
    torch.set_num_threads(1)
    model = MODELS[case.name]
    module = modules.make_module(model)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model")
        if options.cold:
            os.environ["XDG_CACHE_HOME"] = folder
        if case.route == "onnx":
            sources.write_onnx(model, module, source)
        else:
            sources.write_compiled(model, module, case.batch, source)
        row = vars(case) | time_brazen(BUILD, source, case, options)
        inputs = [x.half().cuda() for x in modules.make_inputs(model, case.batch)]
        expected = errors.expect(module, inputs)
        engine = brazen.load(source.with_suffix(".brz"))
        with gpu_turn():
            row["error"] = errors.worst_error(engine(*inputs), expected)
        del engine
        if options.versus:
            row["other_ms"] = time_brazen(options.versus, source, case, options)["median_ms"]
    if options.peer:
        row["other_ms"], results = peer.time_peer(module, inputs)
        row["peer_error"] = errors.worst_error(results, expected)
    return row


def measure_or_fail(case: Case, options: argparse.Namespace) -> Row:
    """PyTorch's compiler raises errors that cannot be sent between processes."""
    try:
        return measure(case, options)
    except Exception:
        raise RuntimeError(traceback.format_exc()) from None


def cells(row: Row, options: argparse.Namespace) -> dict[str, object]:
    ms = row["median_ms"]
    shown = {"Model": MODELS[row["name"]].title, "Route": row["route"], "Batch": row["batch"]}
    shown |= {"Brazen, ms": f"{ms:.3f}", "Kernels": row["kernels"]}
    if other := row.get("other_ms"):
        shown |= {"Other, ms": f"{other:.3f}", "Speed-up": f"{other / ms:.2f}x"}
    shown["Error"] = f"{row['error']:.1e}"
    if options.peer:
        shown["PyTorch's"] = f"{row['peer_error']:.1e}"
    if options.steps:
        shown["Times its steps' floors"] = f"{ms / sum(map(floors.floor_ms, row['steps'])):.1f}"
    if options.cold:
        shown["Cold build, s"] = f"{row['build_s']:.0f}"
    return shown


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=MODELS, metavar="NAME[:BATCH][@torch|@onnx]")
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--versus", type=Path, help="compare with the build in this folder")
    other.add_argument("--peer", action="store_true", help="compare with best PyTorch")
    parser.add_argument("--steps", type=int, default=5, help="how many of the worst to show")
    parser.add_argument("--jobs", type=int, default=4, help="cases that are prepared at once")
    parser.add_argument("--cold", action="store_true", help="time each build alone, with no cache")
    parser.add_argument("--build-flags", default="", help="more flags for `brazen build`")
    parser.add_argument("--json", type=Path, help="write every figure here, as it comes")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    cases = [case for word in options.cases for case in read_cases(word)]
    processes, rows = multiprocessing.get_context("forkserver"), []
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # CUDA must not start before a fork
    processes.set_forkserver_preload(
        ["torch._inductor.compile_fx", "timm", "transformers.modeling_utils"]
    )
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(
            1 if options.cold else options.jobs, processes, max_tasks_per_child=1
        ) as pool,
    ):
        os.environ["XDG_CACHE_HOME"] = cache
        jobs = {pool.submit(measure_or_fail, case, options): case for case in cases}
        for job in as_completed(jobs):
            if error := job.exception():
                print(f"{jobs[job]} failed: {error}", file=sys.stderr)
                continue
            rows.append(job.result())
            print_row(cells(rows[-1], options), len(rows) == 1)
            if options.json:
                options.json.write_text(json.dumps(rows))
    if gains := [row["other_ms"] / row["median_ms"] for row in rows if "other_ms" in row]:
        print(f"\nGeometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x")
    for row in rows if options.steps else []:
        print(f"\n{MODELS[row['name']].title}, batch {row['batch']}")
        print("\n".join(floors.worst_steps(row, options.steps)))
    return 0 if len(rows) == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
