"""A folder of JPEG photos through a classifier on the CPU, in photos a second, start-up apart.

Brazen's command and predict_many stand against the rate that decoding and the network allow, and
against the best of several PyTorch DataLoaders feeding ONNX Runtime. Each gets its best round.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
import torch
import torchvision
from PIL import Image, _imaging
from torchvision import transforms

BUILD = Path(os.environ.get("BRAZEN_BUILD", Path(__file__).parents[1] / "build"))
sys.path.insert(0, str(BUILD / "python"))
import brazen  # noqa: E402

CORES = len(os.sched_getaffinity(0))
DISTINCT_PHOTOS, ALL_PHOTOS = 16, 4000
PREPARE = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def write_model(name: str, folder: Path) -> Path:
    """Gives the engine, which has its ONNX file beside it."""
    path = folder / f"{name}.brz"
    if not path.exists():
        import peers

        module, source = torchvision.models.get_model(name), path.with_suffix(".onnx")
        with torch.no_grad():
            peers.settle(module, 224)
        axes: Any = {"input_names": ["input"], "dynamic_axes": {"input": {0: "n"}}}
        torch.onnx.export(
            module.eval(), (torch.rand(1, 3, 224, 224),), source, dynamo=False, **axes
        )
        brazen.build(source, device="cpu", batch=1).save(path)
    return path


def write_photos(size: str, folder: Path) -> list[Path]:
    """Real scenes with a camera's grain. All but the first few are hard links."""
    paths = [folder / size / f"{index:04}.jpg" for index in range(ALL_PHOTOS)]
    if not paths[-1].exists():
        paths[0].parent.mkdir()
        scenes = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
        width, height = map(int, size.split("x"))
        generator = np.random.default_rng(0)
        for path, scene in zip(paths[:DISTINCT_PHOTOS], cycle(scenes), strict=False):
            pixels = np.asarray(Image.fromarray(scene).resize((width, height)), np.int16)
            pixels = pixels + generator.integers(-4, 5, pixels.shape, np.int16)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
        for index in range(DISTINCT_PHOTOS, ALL_PHOTOS):
            os.link(paths[index % DISTINCT_PHOTOS], paths[index])
    return paths


def steady_rate(counts: Iterable[int], seconds: float) -> float:
    """Of the photos that the items count. It starts once what was read ahead has been used up."""
    done, started = -4 * CORES, None
    for count in counts:
        done += count
        if started is None and done >= 0:
            done, started = 0, time.perf_counter()
        if started and time.perf_counter() - started > seconds:
            break
    assert started
    return done / (time.perf_counter() - started)


# ---- What the machine allows ----


def decoding_seconds(photos: list[Path]) -> float:
    _imaging.set_blocks_max(16)  # so that Pillow uses its memory again, as Brazen does
    files = [photo.read_bytes() for photo in photos[:3]]

    def decode_all() -> float:
        started = time.thread_time()
        for file in files:
            Image.open(io.BytesIO(file)).load()
        return (time.thread_time() - started) / len(files)

    return min(decode_all() for _ in range(2))


def network_rate(engine: Path, threads: int, seconds: float) -> float:
    """On all cores, in as many processes as that takes."""
    words = [str(BUILD / "brazen"), "bench", str(engine), "--device=cpu", "--json", "--quiet"]
    words += [f"--threads={threads}", f"--duration={seconds}", "--warm-up=0.05"]
    runs = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(CORES // threads)]
    return sum(1e3 / float(json.loads(run.communicate()[0])["median_ms"]) for run in runs)


def allowed_rate(engine: Path, photos: list[Path], seconds: float) -> float:
    network = max(network_rate(engine, threads, seconds / 2) for threads in {1, CORES})
    return 1 / (1 / network + decoding_seconds(photos) / CORES)


# ---- The routes ----


def command_rate(engine: Path, photos: list[Path], seconds: float) -> float:
    words = [str(BUILD / "brazen"), "run", str(engine), str(photos[0].parent), "--device=cpu"]
    words += ["--recipe=imagenet", "--json", "--quiet"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as run:
        rate = steady_rate((1 for _ in run.stdout or ()), seconds)
        run.kill()
    return rate


def python_rate(engine: Path, photos: list[Path], seconds: float) -> float:
    results = brazen.load(engine, "cpu").predict_many(photos, recipe="imagenet")
    rate = steady_rate((1 for _ in results), seconds)
    results.close()
    return rate


class Photos(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        prepared: torch.Tensor = PREPARE(Image.open(self.paths[index]).convert("RGB"))
        return prepared


def peer_rate(engine: Path, photos: list[Path], workers: int, batch: int, seconds: float) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    # Beside a loader's workers, threads that spin would take their cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0" if workers else "1")
    session = onnxruntime.InferenceSession(engine.with_suffix(".onnx"), options)

    def counts() -> Iterator[int]:
        for images in torch.utils.data.DataLoader(Photos(photos), batch, num_workers=workers):
            yield len(session.run(None, {"input": images.numpy()})[0])

    return steady_rate(counts(), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v3_large"])
    parser.add_argument("--sizes", nargs="+", default=["500x375", "4000x3000"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the models and the photos")
    parser.add_argument("--seconds", type=float, default=2, help="for each figure in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        for name, size in product(options.models, options.sizes):
            case = write_model(name, folder), write_photos(size, folder)
            routes: list[tuple[str, Callable[[float], float]]] = [
                ("allowed", partial(allowed_rate, *case)),
                ("command", partial(command_rate, *case)),
                ("python", partial(python_rate, *case)),
            ]
            for loader in [] if options.no_peer else [(0, 1), (CORES, 1), (CORES, 4)]:
                routes.append(("peer", partial(peer_rate, *case, *loader)))
            best: dict[str, float] = {}
            for _, (route, rate) in product(range(options.rounds), routes):
                best[route] = max(best.get(route, 0), round(rate(options.seconds), 1))
            print(json.dumps({"model": name, "photo": size, **best}), flush=True)


if __name__ == "__main__":
    main()
