"""Times Brazen, ONNX Runtime and OpenVINO in turn on the same quantised files, on the CPU.

ONNX Runtime writes the files: by default QDQ, unsigned activations, a scale for each channel of the
weights. A time is the least of all rounds. An error is against the file run node by node in floats,
and the exit status is 1 if Brazen's is over twice what quantising itself costs.
"""

import argparse
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from cpu import PROCESSES, Case, bench, build_and_run, measure, option_parser
from cpu_peer import PEERS
from quantized_files import FORMS, MODELS, export_source, load_photos, quantize

NAMES = ["resnet", "vit", "yolo", "mobilenet"]
HEADER = (
    "| Model | ONNX Runtime, ms | OpenVINO, ms | Brazen, ms | Speed-up | Brazen in FP32, ms "
    "| Over FP32 | Error (peers') | The float model's |"
)


def write_files(name: str, form: str, folder: Path) -> None:
    """Runs in a process of its own, so that PyTorch's threads stay out of the way."""
    import onnxruntime

    folder.mkdir(parents=True, exist_ok=True)
    photos = load_photos(name)
    source, path = folder / "float.onnx", folder / "model.onnx"
    export_source(name, source, photos, any_batch=False)
    # OpenVINO cannot compile the ViT with its other ops quantised too.
    ops = ["Conv", "Gemm", "MatMul"] if name == "vit" else None
    quantize(form, source, path, photos, ops)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, {"x": photos[:1]})
    np.save(folder / "input.npy", photos[:1])
    np.save(folder / "expected.npy", expected)


def measure_both(title: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The quantised file on every side, and its float source in Brazen."""
    expected = {"y": np.load(folder / "expected.npy")}
    row = measure(Case(title, folder, [folder / "model.onnx"], expected), options, False)
    source, engine = Case(title, folder, [folder / "float.onnx"], expected), folder / "float.brz"
    row["float_error"] = build_and_run(source, engine, options.threads)["error"]
    rounds = (bench(source, engine, options.threads)["min_ms"] for _ in range(options.rounds))
    return row | {"float_ms": min(rounds)}


def table_line(row: dict[str, Any]) -> str:
    times = row["ms"]
    fastest_peer = min(times[peer] for peer in PEERS if peer in times)
    cells = [
        row["title"],
        *(f"{times.get(side, math.nan):.4g}" for side in (*PEERS, "brazen")),
        f"**{fastest_peer / times['brazen']:.2f}x**",
        f"{row['float_ms']:.4g}",
        f"{row['float_ms'] / times['brazen']:.2f}x",
        f"{row['error']:.3f} ({row['peer_error']:.3f})",
        f"{row['float_error']:.3f}",
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> int:
    parser = option_parser(__doc__)
    parser.add_argument("models", nargs="*", default=NAMES, help=", ".join(MODELS))
    parser.add_argument("--form", choices=FORMS, default="qdq")
    parser.add_argument("--files", type=Path, help="a folder that keeps the files for later runs")
    options, rows = parser.parse_args(), []
    print(HEADER)
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, PROCESSES) as torch:
        for name in options.models:
            folder = (options.files or Path(scratch)) / options.form / name
            if not (folder / "expected.npy").exists():
                torch.submit(write_files, name, options.form, folder).result()
            rows.append(measure_both(MODELS[name].title, folder, options))
            print(table_line(rows[-1]), flush=True)
    print(f"\n{rows[0]['bench']['device_name']}, {options.threads} threads.")
    return 0 if all(row["error"] < 2 * row["float_error"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
