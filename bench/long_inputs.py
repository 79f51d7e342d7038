"""The peak resident size, in MB, over many photos and over a long video, and over a tenth of each.

The model and the pictures are tiny, so that only the pipeline shows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

BUILD = Path(os.environ.get("BRAZEN_BUILD", Path(__file__).parents[1] / "build")).absolute()
SIDE, FRAMES_PER_SECOND = 16, 30
MODELS = {
    "photos": "y = ReduceMean(x, [2,3], keepdims=0)",  # classes
    "video": "y = ReduceMean(x, [1])",  # depth
}
SCRIPT = """import os, sys, brazen
model, path = sys.argv[1:]
inputs = (entry.path for entry in os.scandir(path)) if os.path.isdir(path) else [path]
for _ in brazen.build(model).predict_many(inputs, recipe="raw"): pass"""


def write_photos(path: Path, count: int) -> None:
    path.mkdir()
    Image.new("RGB", (SIDE, SIDE), "teal").save(path / "0.jpg")
    for index in range(1, count):
        os.link(path / "0.jpg", path / f"{index}.jpg")


def write_video(path: Path, count: int) -> None:
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{SIDE} H{SIDE} F{FRAMES_PER_SECOND}:1 C420\n".encode())
        for index in range(count):
            file.write(b"FRAME\n" + bytes([index % 256]) * (SIDE * SIDE * 3 // 2))


def peak_megabytes(words: list[str | Path], folder: Path) -> float:
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    run = subprocess.Popen(words, stdout=subprocess.DEVNULL, cwd=folder, env=environment)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, words)
    return round(usage.ru_maxrss / 1024, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=50_000)
    parser.add_argument("--minutes", type=int, default=60)
    options = parser.parse_args()
    counts = {"photos": options.photos, "video": options.minutes * 60 * FRAMES_PER_SECOND}
    for kind, body in MODELS.items():
        for count in counts[kind] // 10, counts[kind]:
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                model, path = folder / "model.txt", folder / kind
                model.write_text(f"brazen-graph 1\nx = input f32[1,3,8,8]\n{body}\noutput y\n")
                (write_photos if kind == "photos" else write_video)(path, count)
                routes: dict[str, list[str | Path]] = {
                    "command": [BUILD / "brazen", "run", model, path, "--recipe=raw", "--quiet"],
                    "python": [sys.executable, "-c", SCRIPT, model, path],
                }
                peaks = {name: peak_megabytes(words, folder) for name, words in routes.items()}
            print(json.dumps({kind: count, **peaks}), flush=True)


if __name__ == "__main__":
    main()
