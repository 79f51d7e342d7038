"""Times YOLO11n against Ultralytics on a GPU, and against ONNX Runtime on the CPU.

    detectors.py export FOLDER    writes the seeded model, as ONNX with and without NMS
    detectors.py build FOLDER     makes the GPU's engines, and times the checked build
    detectors.py gpu|cpu FOLDER   prints the figures

It needs Ultralytics, which is only ever a peer.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
import torch
from frames import BUILD, median_ms
from PIL import Image

import brazen  # isort: skip (frames has put the build on the path)

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")

SIDE = 640
CANDIDATES = 200  # of 8,400 that pass the default score, as in a busy street
BURST = 32


def photo(width: int = SIDE, height: int = SIDE) -> Any:
    return np.array(Image.fromarray(skimage.data.coffee()).resize((width, height)))


def as_input(pixels: Any) -> torch.Tensor:
    return (torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255).contiguous()


def open_yolo(path: Path | str) -> Any:
    from ultralytics import YOLO  # which reads the variables above

    return YOLO(path)


def scale_result(layer: Any, _: object, result: torch.Tensor) -> torch.Tensor:
    """Keeps results small, since a random network with large ones amplifies its rounding."""
    gain = (0.02 if layer.bias is None else 0.3) / result.square().mean().sqrt()
    layer.weight *= gain
    return torch.as_tensor(result * gain)


@torch.no_grad()
def export(folder: Path) -> None:
    yolo = open_yolo("yolo11n.yaml")
    model, x = yolo.model.eval(), as_input(photo())
    hooks = []
    for seed, (name, layer) in enumerate(model.named_modules()):
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_running_stats()
        if isinstance(layer, torch.nn.Conv2d) and "dfl" not in name:
            noise = np.random.default_rng(seed).standard_normal(layer.weight.shape, np.float32)
            layer.weight.copy_(torch.from_numpy(noise))
            if layer.bias is not None:
                layer.bias.zero_()
            hooks.append(layer.register_forward_hook(scale_result))
    model(x)
    for hook in hooks:
        hook.remove()
    last_to_pass = model(x)[0][0, 4:].amax(0).topk(CANDIDATES).values[-1]
    for branch in model.model[-1].cv3:
        branch[-1].bias += torch.tensor(0.25).logit() - last_to_pass.logit()
    yolo.save(folder / "yolo.pt")
    for name in "nms", "plain":
        saved = open_yolo(folder / "yolo.pt")
        path = saved.export(format="onnx", imgsz=SIDE, simplify=False, nms=name == "nms")
        Path(path).rename(folder / f"{name}.onnx")


def build(folder: Path) -> None:
    for name in "nms", "plain":
        started = time.perf_counter()
        model = folder / f"{name}.onnx"
        subprocess.run(
            [BUILD / "brazen", "build", model, "-o", model.with_suffix(".brz")], check=True
        )
        print(json.dumps({"model": name, "build_s": time.perf_counter() - started}), flush=True)


def time_gpu(folder: Path, seconds: float) -> dict[str, float]:
    def queued_ms(call: Any) -> float:
        def burst() -> None:
            for _ in range(BURST):
                call()
            torch.cuda.synchronize()

        return median_ms(burst, seconds) / BURST

    plain, with_nms = (brazen.load(folder / f"{name}.brz") for name in ("plain", "nms"))
    x = as_input(photo()).cuda()
    frame, large = (torch.from_numpy(photo(*size)).cuda() for size in [(SIDE, SIDE), (1920, 1080)])
    yolo, half = open_yolo(folder / "yolo.pt"), x.half()

    def ultralytics() -> Any:
        return yolo.predict(half, quantize=16, device=0, verbose=False)[0].boxes.data.cpu()

    return {
        "network_ms": queued_ms(lambda: plain(x)),
        "file_with_nms_ms": queued_ms(lambda: with_nms(x)),
        "letterbox_and_boxes_ms": queued_ms(lambda: plain.predict(frame, keep_on_device=True)),
        "predict_ms": median_ms(lambda: plain.predict(frame), seconds),
        "predict_1080p_ms": median_ms(lambda: plain.predict(large), seconds),
        "ultralytics_ms": median_ms(ultralytics, seconds, warm_up=10),
        "boxes": len(plain.predict(frame)),
        "ultralytics_boxes": len(ultralytics()),
    }


def time_cpu(folder: Path, seconds: float, threads: int) -> dict[str, float]:
    """The two take turns, so that they meet the same load."""
    model, x = folder / "nms.onnx", as_input(photo()).numpy()
    engine = brazen.build(model, device="cpu", threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    calls: dict[str, Callable[[], Any]] = {
        "brazen_ms": lambda: engine(x),
        "onnxruntime_ms": lambda: peer.run(None, {"images": x})[0],
    }
    turns = [{name: median_ms(call, seconds, 2) for name, call in calls.items()} for _ in range(3)]
    ours, theirs = (call() for call in calls.values())
    figures = {name: statistics.median(turn[name] for turn in turns) for name in calls}
    return figures | {"largest_difference": float(np.abs(ours - theirs).max())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["export", "build", "gpu", "cpu"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.step == "gpu":
        print(json.dumps(time_gpu(given.folder, given.seconds)))
    elif given.step == "cpu":
        print(json.dumps(time_cpu(given.folder, given.seconds, given.threads)))
    else:
        {"export": export, "build": build}[given.step](given.folder)


if __name__ == "__main__":
    main()
