"""Times Brazen, ONNX Runtime and OpenVINO in turn on the CPU, for docs/performance.md's table.

All get the same weights, input and threads, and work in FP32. A time is the least of all rounds.
Each is checked against PyTorch. The exit status is 1 if Brazen's error passes 1e-4.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cpu_peer import PEERS, serve

BENCH = Path(__file__).parent
BRAZEN = Path(os.environ.get("BRAZEN_BUILD", BENCH.parent / "build")) / "brazen"
NAMES = ["resnet", "dinov2", "depth-s", "moge-s", "timesformer", "convnext", "mobilenet"]
TOLERANCE = 1e-4
ROUND_SECONDS = 0.6
HEADER = (
    "| Workload | Input | ONNX Runtime, ms | OpenVINO, ms | Brazen, ms | Speed-up | Share of peak "
    "| Over one thread | Error (peers') | Memory, MB (ONNX Runtime's) | Build, s "
    "| First answer, s |"
)
# A child's peak memory starts from its parent's, so a small process starts the command.
LAUNCHER = """import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss)
sys.exit(status != 0)"""
PROCESSES = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Case:
    title: str
    folder: Path  # holds input.npy and the peers' model.onnx
    model: list[object]  # what Brazen reads, and its flags
    expected: dict[str, Any]


def prepare(name: str, folder: Path) -> Case:
    """Runs in a process of its own, so that PyTorch's threads and memory stay out of the way."""
    import torch
    from torch_peer import Request, export
    from workloads import WORKLOADS

    workload = WORKLOADS[name]
    folder.mkdir()
    with torch.no_grad():
        checkpoint = workload.write_checkpoint(folder)
        module, image = workload.load_peer(checkpoint).eval(), workload.make_input().float()
        expected = dict(zip(workload.outputs, (y.numpy() for y in module(image)), strict=True))
        exported = export(module, image, Request(name, folder, None, 17, "none", False))
    np.save(folder / "input.npy", image.numpy())
    model: list[object] = [exported] if workload.opset else [checkpoint, *workload.build_flags()]
    return Case(workload.title, folder, model, expected)


def brazen(threads: int, *arguments: object) -> tuple[str, float, int]:
    """Gives its output, its seconds and its peak bytes."""
    command = [BRAZEN, *arguments, "--quiet", "--device", "cpu", "--threads", threads]
    launch = [sys.executable, "-ISc", LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, stdout=subprocess.PIPE, text=True, check=True)
    *output, figures = done.stdout.splitlines()
    seconds, kilobytes = figures.split()
    return "\n".join(output), float(seconds), 1024 * int(kilobytes)


def bench(case: Case, engine: Path, threads: int) -> Any:
    timing = ["--duration", ROUND_SECONDS, "--iterations", 2, "--warm-up", 0.001, "--json"]
    return json.loads(
        brazen(threads, "bench", engine, "--input", case.folder / "input.npy", *timing)[0]
    )


def worst_error(results: list[Any], case: Case) -> float:
    errors = [
        np.linalg.norm(result.astype(np.float64) - expected) / np.linalg.norm(expected)
        for result, expected in zip(results, case.expected.values(), strict=True)
    ]
    return float(np.max(errors))  # unlike max(), this keeps a NaN


def build_and_run(case: Case, engine: Path, threads: int, *flags: str) -> dict[str, Any]:
    _, build_s, _ = brazen(threads, "build", *case.model, "-o", engine, *flags)
    given, out = case.folder / "input.npy", case.folder / "out"
    _, first_s, memory = brazen(threads, "run", engine, "--input", given, "-o", out)
    error = worst_error([np.load(out / f"{name}.npy") for name in case.expected], case)
    return {"build_s": build_s, "first_s": first_s, "bytes": memory, "error": error}


def measure(
    case: Case, options: argparse.Namespace, with_one_thread: bool = True
) -> dict[str, Any]:
    engine = case.folder / "fp32.brz"
    row = build_and_run(case, engine, options.threads)
    pipes, times = {}, {side: math.inf for side in ("brazen", "alone", *options.peers)}
    for peer in options.peers:
        pipes[peer], theirs = PROCESSES.Pipe()
        arguments = (peer, case.folder, options.threads, theirs)
        PROCESSES.Process(target=serve, args=arguments, daemon=True).start()
        theirs.close()
        results, row[f"{peer}_bytes"] = pipes[peer].recv()
        row["peer_error"] = max(row.get("peer_error", 0), worst_error(results, case))
    for turn in range(options.rounds):
        time.sleep(0.2)  # idle threads spin for a while
        row["bench"] = bench(case, engine, options.threads)
        times["brazen"] = min(times["brazen"], row["bench"]["min_ms"])
        if with_one_thread and (turn < 3 or times["alone"] < 2000):
            times["alone"] = min(times["alone"], bench(case, engine, 1)["min_ms"])
        for peer, pipe in pipes.items():
            time.sleep(0.2)
            pipe.send(ROUND_SECONDS)
            times[peer] = min(times[peer], pipe.recv())
    for pipe in pipes.values():
        pipe.send(0)
    return row | {"title": case.title, "ms": times}


def table_line(row: dict[str, Any], peak_gflops: float) -> str:
    times, (shape,) = row["ms"], row["bench"]["shapes"].values()
    fastest_peer = min(times[peer] for peer in PEERS if peer in times)
    cells = [
        row["title"],
        "x".join(map(str, shape)),
        *(f"{times.get(side, math.nan):.4g}" for side in (*PEERS, "brazen")),
        f"**{fastest_peer / times['brazen']:.2f}x**",
        f"{row['bench']['flops'] / times['brazen'] / peak_gflops / 1e6:.0%}",
        f"{times['alone'] / times['brazen']:.2f}x",
        f"{row['error']:.0e} ({row['peer_error']:.0e})",
        f"{row['bytes'] / 1e6:.0f} ({row.get('onnxruntime_bytes', math.nan) / 1e6:.0f})",
        f"{row['build_s']:.1f}",
        f"{row['first_s']:.2f}",
    ]
    return "| " + " | ".join(cells) + " |"


def bf16_line(case: Case, options: argparse.Namespace) -> str:
    engines = [case.folder / "fp32.brz", case.folder / "bf16.brz"]
    error = build_and_run(case, engines[1], options.threads, "--precision", "bf16")["error"]
    rounds = [
        [bench(case, engine, options.threads)["min_ms"] for engine in engines]
        for _ in range(options.rounds)
    ]
    wide, narrow = np.min(rounds, axis=0)
    return f"{case.title} in BF16: {narrow:.4g} ms, {wide / narrow:.2f}x FP32, error {error:.0e}."


def measure_peak(folder: Path, threads: int) -> float:
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    subprocess.run(["cc", *flags, BENCH / "peak.c", "-o", folder / "peak"], check=True)
    return float(subprocess.check_output([folder / "peak"], env={"OMP_NUM_THREADS": str(threads)}))


def option_parser(description: str | None) -> argparse.ArgumentParser:
    os.environ.pop("OMP_WAIT_POLICY", None)  # each side waits for work in its default way
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=6)
    return parser


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("workloads", nargs="*", default=NAMES, help="names from workloads.py")
    options, rows, notes = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, PROCESSES) as torch:
        peak = measure_peak(Path(scratch), options.threads)
        print(HEADER)
        print("|---" * 12 + "|")
        for name in options.workloads:
            case = torch.submit(prepare, name, Path(scratch, name)).result()
            rows.append(measure(case, options))
            print(table_line(rows[-1], peak), flush=True)
            if name == "dinov2" and "bf16" in rows[-1]["bench"]["device_name"]:
                notes.append(bf16_line(case, options))
    processor = rows[0]["bench"]["device_name"]
    print(f"\n{processor}, {options.threads} threads, peak {peak:.0f} GFLOP/s.", *notes)
    return 0 if all(row["error"] < TOLERANCE for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
