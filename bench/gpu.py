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
from torch_peer import Ready, Request, serve
from workloads import HEADLINE, WORKLOADS

BRAZEN = Path(os.environ.get("BRAZEN_BUILD", Path(__file__).parents[1] / "build")) / "brazen"
TOLERANCE = 1e-2
PEAK_FLOPS = 798e12  # an H100's, measured on a large product
ROUNDS, RUNS = 2, 100
HEADER = (
    "| Workload | Input | PyTorch, ms | Brazen, ms | Speed-up | Times the floor | Kernels "
    "| Error (PyTorch's) | Memory, MB (PyTorch's) | Build, s |"
)


def brazen(*arguments: object) -> str:
    command = [str(BRAZEN), *map(str, arguments), "--quiet", "--device", "cuda"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def worst_error(results: Any, folder: Path) -> float:
    errors = [
        np.linalg.norm(results[name].astype(np.float64) - expected) / np.linalg.norm(expected)
        for name, expected in np.load(folder / "expected.npz").items()
    ]
    return float(np.max(errors))  # unlike max(), this keeps a NaN


def measure(
    request: Request, ready: Ready, peer: Connection, options: argparse.Namespace
) -> dict[str, Any]:
    workload, folder = WORKLOADS[request.name], request.folder
    engine, given = folder / "engine.brz", ["--input", folder / "input.npy"]
    flags = [*options.build_flags.split(), *([] if request.opset else workload.build_flags())]
    started = time.perf_counter()
    brazen("build", ready.model, "-o", engine, "--io-type", "fp16", *flags)
    row: dict[str, Any] = {"name": request.name, "build_s": time.perf_counter() - started}
    row["floor_ms"] = 1e3 * ready.flops / PEAK_FLOPS
    brazen("run", engine, *given, "-o", folder / "out")
    results = {name: np.load(folder / "out" / f"{name}.npy") for name in workload.outputs}
    row["error"] = worst_error(results, folder)

    has_peer = request.peer != "none"
    if has_peer:
        peer.send("warm up")
        row["peer_bytes"] = peer.recv()
        row["peer_error"] = worst_error(np.load(folder / "peer.npz"), folder)
    ours, theirs = [], []
    for turn in range(ROUNDS if has_peer else 1):
        layers = ["--layers"] if options.json and turn == 0 else []
        report = json.loads(
            brazen("bench", engine, *given, "--json", "--iterations", RUNS, *layers)
        )
        row.setdefault("bench", report)
        ours.append(report["median_ms"])
        if has_peer:
            peer.send(RUNS)
            theirs.append(peer.recv())
    if has_peer:
        peer.send(0)
    engine.unlink()
    return row | {"ms": statistics.mean(ours), "peer_ms": statistics.mean(theirs or [math.nan])}


def table_line(row: dict[str, Any]) -> str:
    workload, report = WORKLOADS[row["name"]], row["bench"]
    cells = [
        workload.title,
        "x".join(map(str, workload.shape)),
        f"{row['peer_ms']:.3f}",
        f"{row['ms']:.3f}",
        f"**{row['peer_ms'] / row['ms']:.2f}x**",
        f"{row['ms'] / row['floor_ms']:.1f}",
        report["kernels"],
        f"{row['error']:.1e} ({row.get('peer_error', math.nan):.1e})",
        f"{(report['arena_bytes'] + report['weight_bytes']) / 1e6:.0f} "
        f"({row.get('peer_bytes', math.nan) / 1e6:.0f})",
        f"{row['build_s']:.0f}",
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=HEADLINE,
        metavar="NAME[:OPSET][=CHECKPOINT]",
        help=f"from {', '.join(WORKLOADS)}. With an opset, Brazen reads an ONNX export (the new "
        "exporter's from 18). Without a checkpoint, the weights come from a seed.",
    )
    parser.add_argument("--peer", choices=["best", "eager", "none"], default="best")
    parser.add_argument("--build-flags", default="", help="more flags for `brazen build`")
    parser.add_argument("--json", type=Path, help="write every figure here, by layer too")
    return parser.parse_args()


def make_request(word: str, folder: Path, peer: str) -> Request:
    route, _, checkpoint = word.partition("=")
    name, _, opset = route.partition(":")
    if name not in WORKLOADS:
        sys.exit(f"there is no workload '{name}': choose from {', '.join(WORKLOADS)}")
    folder.mkdir()
    chosen = int(opset) if opset else WORKLOADS[name].opset
    return Request(name, folder, Path(checkpoint) if checkpoint else None, chosen, peer)


def main() -> int:
    options = parse_options()
    processes, rows = multiprocessing.get_context("fork"), []
    with tempfile.TemporaryDirectory() as scratch:
        peers = []
        for number, word in enumerate(options.workloads):
            request = make_request(word, Path(scratch, str(number)), options.peer)
            ours, theirs = processes.Pipe()
            processes.Process(target=serve, args=(request, theirs), daemon=True).start()
            theirs.close()
            peers.append((request, ours))
        prepared = [pipe.recv() for _, pipe in peers]
        print(HEADER)
        print("|---" * 10 + "|")
        for (request, pipe), ready in zip(peers, prepared, strict=True):
            rows.append(measure(request, ready, pipe, options))
            print(table_line(rows[-1]), flush=True)
            if options.json:
                options.json.write_text(json.dumps(rows))
    print(f"\n{rows[0]['bench']['device']}")
    return 0 if all(row["error"] < TOLERANCE for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
