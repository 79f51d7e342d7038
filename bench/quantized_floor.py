"""Times quantised files beside their float sources, in Brazen, at batch 1 and at a large batch.

A time is the least of the rounds' medians. The exit status is 1 if a file takes over 1.3 times as
long as its source.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cpu import BRAZEN, PROCESSES
from quantized_files import FORMS, MODELS, export_source, load_photos, quantize

FLOOR = 1.3
SOURCE = "float"
CASES = {
    "resnet": ["qdq", "operators", "dynamic-unsigned", "qdq-16"],
    "mobilenet": ["qdq", "dynamic", "qdq-16"],
    "yolo": ["qdq"],
    "convnext": ["qdq-default"],
    "swin": ["qdq-default"],
    "deit": ["qdq-default", "dynamic", "qdq-16", "blocks"],
    "vit": ["qdq-default", "dynamic"],
}


@dataclass(frozen=True)
class Engine:
    folder: Path  # the model's
    form: str
    batch: int

    @property
    def path(self) -> Path:
        return self.folder / f"{self.form}-{self.batch}.brz"


def write_files(name: str, forms: list[str], folder: Path) -> None:
    """Runs in a process of its own, so that PyTorch's threads stay out of the way."""
    folder.mkdir(parents=True, exist_ok=True)
    photos, source = load_photos(name), folder / f"{SOURCE}.onnx"
    if not source.exists():
        export_source(name, source, photos, any_batch=True)
    for form in forms:
        quantize(form, source, folder / f"{form}.onnx", photos)


def build(engine: Engine, options: argparse.Namespace) -> None:
    if engine.path.exists():
        return
    shape = "x".join(map(str, (engine.batch, *MODELS[engine.folder.name].inputs[0])))
    words = ["build", engine.folder / f"{engine.form}.onnx", "--shapes", f"x:{shape}", "--strip"]
    where = ["--target", options.untuned, "--no-check"] if options.untuned else options.where
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if options.untuned else {}
    command = [BRAZEN, *words, *where, "-o", engine.path, "--quiet"]
    subprocess.run(command, env=os.environ | hidden, stdout=subprocess.DEVNULL, check=True)


def median_ms(engine: Engine, options: argparse.Namespace) -> float:
    timing = ["--duration", str(options.seconds), "--warm-up", str(options.seconds / 4)]
    command = [BRAZEN, "bench", engine.path, *timing, *options.where, "--json", "--quiet"]
    return float(json.loads(subprocess.check_output(command))["median_ms"])


def time_engines(engines: list[Engine], options: argparse.Namespace) -> dict[Engine, float]:
    rounds = [[median_ms(one, options) for one in engines] for _ in range(options.rounds)]
    return dict(zip(engines, map(min, zip(*rounds, strict=True)), strict=True))


def print_rows(engines: list[Engine], times: dict[Engine, float]) -> float:
    """Of one model. Gives the worst ratio."""
    ratios = {one: times[one] / times[Engine(one.folder, SOURCE, one.batch)] for one in engines}
    for form in dict.fromkeys(one.form for one in engines if one.form != SOURCE):
        cells = [MODELS[engines[0].folder.name].title, FORMS[form]]
        for one in (one for one in engines if one.form == form):
            cells += [f"{times[one]:#.3g} / {times[one] / ratios[one]:#.3g}", f"{ratios[one]:.2f}"]
        print("| " + " | ".join(cells) + " |", flush=True)
    return max(ratios.values())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--forms", nargs="+", choices=FORMS, help="in the place of each one's own")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument(
        "--untuned", metavar="SM", help="build for that GPU, with no timing or check"
    )
    parser.add_argument("--files", type=Path, help="a folder that keeps files and engines")
    parser.add_argument("--rounds", type=int, default=3, help="0 only builds")
    parser.add_argument("--seconds", type=float, default=0.4, help="of an engine in a round")
    options = parser.parse_args()
    options.where = ["--device", options.device]
    return options


def main() -> int:
    options, worst = parse_options(), 0.0
    columns = [f"Batch {batch}, ms | Ratio" for batch in options.batches]
    print("| Model | Form | " + " | ".join(columns) + " |")
    print("|---" * (2 + 2 * len(columns)) + "|")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, PROCESSES) as torch:
        for name in options.models:
            folder, forms = (options.files or Path(scratch)) / name, options.forms or CASES[name]
            if missing := [form for form in forms if not (folder / f"{form}.onnx").exists()]:
                torch.submit(write_files, name, missing, folder).result()
            engines = [Engine(folder, f, b) for b in options.batches for f in (SOURCE, *forms)]
            # Builds that time kernels would disturb each other.
            with ThreadPoolExecutor(None if options.untuned else 1) as builders:
                list(builders.map(lambda engine: build(engine, options), engines))
            if options.rounds:
                worst = max(worst, print_rows(engines, time_engines(engines, options)))
    return int(worst > FLOOR)


if __name__ == "__main__":
    sys.exit(main())
