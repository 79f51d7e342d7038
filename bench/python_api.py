"""Prints docs/python.md's figures: what a call costs, and compiled modules against checkpoints.

Both engines of a pair have the same weights and are timed by `brazen bench`, in turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import checkpoints
import torch
import torchvision
import transformers

BUILD = Path(os.environ.get("BRAZEN_BUILD", Path(__file__).parents[1] / "build"))
sys.path.insert(0, str(BUILD / "python"))
import brazen  # noqa: E402

ROUNDS, SECONDS = 2, 0.3
Source = tuple[torch.nn.Module, Path]


def resnet(folder: Path) -> Source:
    module = checkpoints.seed_module(torchvision.models.resnet50())
    torch.save(module.state_dict(), folder / "resnet50.pth")
    return module, folder / "resnet50.pth"


def timesformer(folder: Path) -> Path:
    config = transformers.TimesformerConfig(id2label={index: str(index) for index in range(400)})
    kind = transformers.TimesformerForVideoClassification
    return checkpoints.save_pretrained(kind, config, folder)


def pretrained(kind: str, write: Callable[[Path], Path], folder: Path) -> Source:
    path = write(folder)
    return getattr(transformers, kind).from_pretrained(path), path


depth = partial(checkpoints.depth_anything, size="s")
MODELS: dict[str, tuple[Callable[[Path], Source], tuple[int, ...]]] = {
    "resnet": (resnet, (1, 3, 224, 224)),
    "dinov2": (partial(pretrained, "Dinov2Model", checkpoints.dinov2), (1, 3, 490, 490)),
    "depth-s": (partial(pretrained, "DepthAnythingForDepthEstimation", depth), (1, 3, 518, 518)),
    "timesformer": (
        partial(pretrained, "TimesformerForVideoClassification", timesformer),
        (1, 3, 8, 224, 224),
    ),
}


def host_microseconds(call: Callable[[], object], device: str) -> float:
    """How long a call keeps the host busy. The bursts are too short to fill the GPU's queue."""
    bursts = []
    for _ in range(50):
        started = time.perf_counter()
        for _ in range(100):
            call()
        bursts.append((time.perf_counter() - started) * 1e4)
        if device != "cpu":
            torch.cuda.synchronize()
    return statistics.median(bursts)


def print_call_costs(device: str) -> None:
    module, x = torch.nn.ReLU(), torch.randn(64, device=device)
    fast = brazen.compile(module, x)
    print("| One ReLU, called through | Host time, µs |\n|---|---:|")
    calls: dict[str, Any] = {"PyTorch": module, "an engine": fast.engine, "a compiled module": fast}
    for name, call in calls.items():
        print(f"| {name} | {host_microseconds(partial(call, x), device):.1f} |", flush=True)


def timed(engine: Path, device: str) -> Any:
    command = [str(BUILD / "brazen"), "bench", str(engine), "--device", device, "--json", "--quiet"]
    return json.loads(subprocess.check_output([*command, "--duration", str(SECONDS)]))


def print_model(name: str, device: str, folder: Path) -> None:
    load, shape = MODELS[name]
    module, checkpoint = load(folder)
    x = torch.randn(shape, device=device)
    started = time.perf_counter()
    # transformers' clips have their frames before their channels.
    fast = brazen.compile(module.to(device), x.transpose(1, 2) if x.ndim == 5 else x)
    seconds = time.perf_counter() - started
    engines = folder / "compiled.brz", folder / "direct.brz"
    fast.save(engines[0])
    brazen.build(checkpoint, device=device, shapes={"input": shape}).save(engines[1])
    turns = [[timed(engine, device) for engine in engines] for _ in range(ROUNDS)]
    compiled, direct = (min(turn[side]["median_ms"] for turn in turns) for side in (0, 1))
    kernels = " / ".join(str(report["kernels"]) for report in turns[0])
    cells = (name, f"{compiled:.3f}", f"{direct:.3f}", f"{compiled / direct:.2f}", kernels)
    print(f"| {' | '.join(cells)} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    print_call_costs(options.device)
    print("\n| Model | Compiled, ms | Checkpoint, ms | Ratio | Kernels | Compiling, s |")
    print("|---|---:|---:|---:|---:|---:|")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            print_model(name, options.device, Path(folder))


if __name__ == "__main__":
    main()
