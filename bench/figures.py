"""Draws the two pictures in docs/: the chart of docs/performance.md's first table, and a result."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skimage.data

ROOT = Path(__file__).parents[1]
BRAZEN = Path(os.environ.get("BRAZEN_BUILD", ROOT / "build")) / "brazen"
GRID = 48  # DINOv2's patches along each side


def draw_speeds() -> None:
    page = (ROOT / "docs" / "performance.md").read_text()
    table = next(part for part in page.split("\n\n") if part.startswith("| Workload"))
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    names = [name + (", batch 64" if shape.startswith("64x") else "") for name, shape, *_ in rows]
    figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
    bars = axes.barh(names, [float(re.sub(r"[*x]", "", row[4])) for row in rows], color="#b5651d")
    axes.bar_label(
        bars, [f" {bar.get_width():.2f}x, {row[3]} ms" for bar, row in zip(bars, rows, strict=True)]
    )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlim=(0, 4), xlabel="Times the speed of best PyTorch (H100, FP16)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    plt.rcParams["svg.fonttype"] = "none"
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


def draw_result(folder: Path) -> None:
    photo = skimage.data.coffee()[:, 100:500]  # by Rachel Michetti, CC0
    np.save(path := folder / "photo.npy", photo)
    run = [str(BRAZEN), "run", "--json", "--quiet", "-o", str(folder)]
    top = json.loads(subprocess.check_output([*run, "microsoft/resnet-50", str(path)]))["top"]
    subprocess.check_output([*run, "facebook/detr-resnet-50", str(path)])
    (recipe := folder / "tokens.json").write_text('{"result": {"kind": "tensors"}}')
    as_tokens = ["--size", f"{14 * GRID}x{14 * GRID}", "--recipe", str(recipe), "--stretch"]
    subprocess.check_output([*run, "facebook/dinov2-small", str(path), *as_tokens])
    patches = np.load(folder / "photo" / "last_hidden_state.npy").reshape(1 + GRID**2, -1)[1:]
    components = np.linalg.svd(patches - patches.mean(0), full_matrices=False).U[:, :3]
    low, high = np.percentile(components, [2, 98], axis=0)

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(9, 2.9), layout="constrained")
    left.imshow(plt.imread(folder / "photo_boxes.jpg"))
    middle.imshow(((components - low) / (high - low)).clip(0, 1).reshape(GRID, GRID, 3))
    labels = [item["label"].split(",")[0] for item in top]
    bars = right.barh(labels, [item["probability"] for item in top], color="#b5651d")
    right.bar_label(bars, fmt=" {:.1%}")
    right.set(xticks=[], title="ResNet-50", xmargin=0.3, frame_on=False)
    right.invert_yaxis()
    for axes, title in (left, "DETR"), (middle, "DINOv2-S, three main components"):
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(ROOT / "docs" / "result.jpg", dpi=150)


if __name__ == "__main__":
    draw_speeds()
    with tempfile.TemporaryDirectory() as scratch:
        draw_result(Path(scratch))
