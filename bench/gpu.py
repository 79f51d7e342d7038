"""Times Brazen and best PyTorch side by side on one GPU, and prints docs/performance.md's table.

Both sides get the same weights and the same FP16 input, already on the GPU, and give FP16 outputs.
Each is checked against PyTorch in FP32. The exit status is 1 if Brazen's error passes 1e-2.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from torch_peer import WARM_UP_SECONDS, Ready, Request, serve
from workloads import HEADLINE, WORKLOADS

BUILD = Path(os.environ.get("BRAZEN_BUILD", Path(__file__).parents[1] / "build"))
TOLERANCE = 1e-2
PEAK_FLOPS = 798e12  # an H100's, measured on a large product
ROUNDS, RUNS = 2, 200
PEERS = ("best", "eager", "none")
Row = dict[str, Any]


def brazen(*arguments: object) -> str:
    command = [str(BUILD / "brazen"), *map(str, arguments), "--quiet", "--device", "cuda"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_seconds(*arguments: object) -> float:
    started = time.perf_counter()
    brazen("build", *arguments, "--io-type", "fp16")
    return time.perf_counter() - started


def worst_error(results: Any, folder: Path) -> float:
    errors = [
        np.linalg.norm(results[name].astype(np.float64) - expected) / np.linalg.norm(expected)
        for name, expected in np.load(folder / "expected.npz").items()
    ]
    return float(np.max(errors))  # unlike max(), this keeps a NaN


def build(request: Request, ready: Ready, engine: Path, flags: list[str]) -> Row:
    """Builds the engine. With `ready.refit`, that is from an empty cache and in timed stages."""
    if not ready.refit:
        return {"build_s": build_seconds(ready.model, "-o", engine, *flags)}
    os.environ["XDG_CACHE_HOME"] = str(request.folder / "cache")
    unchecked = ["-o", engine, *flags, "--no-check"]
    row: Row = {"cold_s": build_seconds(ready.refit, *unchecked)}
    row["warm_s"] = build_seconds(ready.model, *unchecked)
    row["check_s"] = build_seconds(ready.model, "-o", engine, *flags) - row["warm_s"]
    return row | dict(json.loads(subprocess.check_output([BUILD / "bench_launch", engine])))


def measure(request: Request, ready: Ready, peer: Connection, options: argparse.Namespace) -> Row:
    workload, folder = WORKLOADS[request.name], request.folder
    engine, given = folder / "engine.brz", ["--input", folder / "input.npy"]
    flags = [*options.build_flags.split(), *([] if request.opset else workload.build_flags())]
    row = build(request, ready, engine, flags)
    route = f", ONNX opset {request.opset}" if request.opset else ""
    row |= {"name": workload.title + route, "input": "x".join(map(str, workload.shape))}
    row["floor_ms"] = 1e3 * ready.flops / PEAK_FLOPS
    brazen("run", engine, *given, "-o", folder / "out")
    results = {name: np.load(folder / "out" / f"{name}.npy") for name in workload.outputs}
    row["error"] = worst_error(results, folder)

    has_peer = request.peer != "none"
    row["peer_bytes"] = row["peer_error"] = math.nan
    if has_peer:
        peer.send("warm up")
        row["peer_bytes"] = peer.recv()
        row["peer_error"] = worst_error(np.load(folder / "peer.npz"), folder)
    ours, theirs = [], []
    timing = ["--json", "--iterations", RUNS, "--warm-up", WARM_UP_SECONDS]
    for turn in range(ROUNDS if has_peer else 1):
        layers = ["--layers"] if options.layers and turn == 0 else []
        report = json.loads(brazen("bench", engine, *given, *timing, *layers))
        row.setdefault("bench", report)
        ours.append(report["median_ms"])
        if has_peer:
            peer.send(RUNS)
            theirs.append(peer.recv())
    if has_peer:
        peer.send(0)
    engine.unlink()
    return row | {"ms": statistics.mean(ours), "peer_ms": statistics.mean(theirs or [math.nan])}


def speed_cells(row: Row) -> dict[str, object]:
    report = row["bench"]
    megabytes = (report["arena_bytes"] + report["weight_bytes"]) / 1e6
    return {
        "Workload": row["name"],
        "Input": row["input"],
        "PyTorch, ms": f"{row['peer_ms']:.3f}",
        "Brazen, ms": f"{row['ms']:.3f}",
        "Speed-up": f"**{row['peer_ms'] / row['ms']:.2f}x**",
        "Times the floor": f"{row['ms'] / row['floor_ms']:.1f}",
        "Kernels": report["kernels"],
        "Error (PyTorch's)": f"{row['error']:.1e} ({row['peer_error']:.1e})",
        "Memory, MB (PyTorch's)": f"{megabytes:.0f} ({row['peer_bytes'] / 1e6:.0f})",
    }


def cost_cells(row: Row) -> dict[str, object]:
    return {
        "Workload": row["name"],
        "Input": row["input"],
        "Cold build, s": f"{row['cold_s']:.1f}",
        "With new weights, s": f"{row['warm_s']:.1f}",
        "Precision check, s": f"{row['check_s']:.1f}",
        "Load and first run, s": f"{row['load_s']:.2f}",
        "Launch, µs": row["launch_us"],
        "With new pointers, µs": row["launch_moving_us"],
    }


def print_row(cells: dict[str, object], is_first: bool) -> None:
    if is_first:
        print("\n| " + " | ".join(cells) + " |\n" + "|---" * len(cells) + "|")
    print("| " + " | ".join(map(str, cells.values())) + " |", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=HEADLINE,
        metavar="NAME[:OPSET][@PEER][=CHECKPOINT]",
        help=f"from {', '.join(WORKLOADS)}. With an opset, Brazen reads an ONNX export (the new "
        "exporter's from 18). Without a checkpoint, the weights come from a seed.",
    )
    parser.add_argument("--peer", choices=PEERS, default="best", help="eager is replayed too")
    parser.add_argument("--build-flags", default="", help="more flags for `brazen build`")
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--layers", action="store_true", help="add each kernel's time to the JSON")
    parser.add_argument(
        "--costs",
        action="store_true",
        help="also time building, loading and launching, for the default workloads",
    )
    return parser.parse_args()


def make_request(word: str, folder: Path, options: argparse.Namespace) -> Request:
    route, _, checkpoint = word.partition("=")
    route, _, peer = route.partition("@")
    name, _, opset = route.partition(":")
    if name not in WORKLOADS:
        sys.exit(f"there is no workload '{name}': choose from {', '.join(WORKLOADS)}")
    if peer and peer not in PEERS:
        sys.exit(f"there is no peer '{peer}': choose from {', '.join(PEERS)}")
    folder.mkdir()
    return Request(
        name,
        folder,
        Path(checkpoint) if checkpoint else None,
        int(opset) if opset else WORKLOADS[name].opset,
        peer or options.peer,
        wants_refit=options.costs and word in HEADLINE,
    )


def await_ready(request: Request, peer: Connection) -> Ready | None:
    try:
        ready: Ready = peer.recv()
    except EOFError:
        print(f"{request.name} failed in PyTorch", file=sys.stderr)
        return None
    return ready


def main() -> int:
    options = parse_options()
    processes, rows = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as scratch:
        peers = []
        for number, word in enumerate(options.workloads):
            request = make_request(word, Path(scratch, str(number)), options)
            ours, theirs = processes.Pipe()
            processes.Process(target=serve, args=(request, theirs), daemon=True).start()
            theirs.close()
            peers.append((request, ours))
        prepared = [await_ready(request, pipe) for request, pipe in peers]
        for (request, pipe), ready in zip(peers, prepared, strict=True):
            if not ready:
                continue
            try:
                rows.append(measure(request, ready, pipe, options))
            except (subprocess.CalledProcessError, EOFError) as error:
                print(f"{request.name} failed: {error!r}", file=sys.stderr)
                continue
            print_row(speed_cells(rows[-1]), len(rows) == 1)
            if options.json:
                options.json.write_text(json.dumps(rows))
    for number, row in enumerate(row for row in rows if "cold_s" in row):
        print_row(cost_cells(row), number == 0)
    if rows:
        print(f"\n{rows[0]['bench']['device_name']}")
    return 0 if sum(row["error"] < TOLERANCE for row in rows) == len(peers) else 1


if __name__ == "__main__":
    sys.exit(main())
