"""What 8 bits cost the published models: python bench/eight_bits.py PHOTOS WORK [MODEL ...]

PHOTOS holds one ImageNet photo for each class, named so that they sort in the order of the classes,
as github.com/EliSchwartz/imagenet-sample-images does. 200 of them calibrate and check, and 500
others are scored against FP32. One that meets the guard counts with its FP32 answer, as a caller
would get it. Engines and answers are kept in WORK, and not made again.
"""

import argparse
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import brazen
import numpy as np

# Each has the size that it is run at, where that is not its recipe's own.
MODELS: dict[str, tuple[int, int] | None] = {
    "microsoft/resnet-50": None,
    "facebook/dinov2-small": None,
    "google/vit-base-patch16-224": None,
    "facebook/detr-resnet-50": (384, 288),
}
# On a CPU, "+fp16" makes the plan that a GPU would get, and rounds as that does.
PRECISIONS = ("int8+fp16", "int8", "fp8+fp16")
CALIBRATING = sorted([*range(0, 1000, 10), *range(4, 1000, 10)])
SCORED = range(1, 1000, 2)
BATCH = 64  # at which the share of the work is given
CONFIDENT, MATCHING_IOU = 0.9, 0.5


def cached(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def plain(result: Any) -> Any:
    if isinstance(result, brazen.Classes):
        return int(result.logits.argmax())
    if isinstance(result, brazen.Boxes):
        return result.boxes.copy(), result.scores.copy(), result.classes.copy()
    return np.array(result)


def overlaps(box: Any, others: Any) -> Any:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    common = sides.clip(0).prod(1)
    return common / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - common)


def kept_boxes(found: Any, wanted: Any) -> list[bool]:
    boxes, _, classes = found
    is_free, kept = np.ones(len(boxes), bool), []
    for box, score, kind in zip(*wanted, strict=True):
        if score < CONFIDENT:
            continue
        iou = overlaps(box, boxes) * (is_free & (classes == kind))
        kept.append(bool(iou.max(initial=0) >= MATCHING_IOU))
        if kept[-1]:
            is_free[iou.argmax()] = False
    return kept


def score(found: Sequence[Any], wanted: Sequence[Any]) -> str:
    if isinstance(wanted[0], tuple):
        kept = [one for pair in zip(found, wanted, strict=True) for one in kept_boxes(*pair)]
        return f"{np.mean(kept):.1%} of {len(kept)} confident boxes kept"
    a, b = np.array(found), np.array(wanted)
    if a.ndim == 1:
        top_1 = f"top-1 {np.mean(a == SCORED):.1%} (FP32 {np.mean(b == SCORED):.1%})"
        return f"{top_1}, {np.mean(a == b):.1%} of top classes kept"
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return f"mean cosine {cosines.mean():.4f}"


def report(model: str, photos: list[Path], arguments: argparse.Namespace) -> None:
    size = MODELS[model]
    stem = arguments.work / model.partition("/")[2]
    device, threads = arguments.device, arguments.threads

    sizes: Any = {"size": size} if size else {}

    def path_for(precision: str) -> Path:
        path = Path(f"{stem}-{precision}.brz")
        if not path.exists():
            source: str | Path = model
            options: Any = {"device": device, "threads": threads} | sizes
            if precision == "int8":  # the GPU's scales, and its choice of layers
                source, options["check"] = path_for("int8+fp16"), False
            elif precision != "fp32":
                options["samples"] = [photos[i] for i in CALIBRATING]
            brazen.build(source, precision=precision, **options).save(path)
        return path

    def rebuilt(precision: str, **options: Any) -> brazen.Engine:
        """Stripped, so that a photo which meets the guard fails."""
        options |= {"device": device, "threads": threads, "check": False, "strip": True}
        return brazen.build(path_for(precision), **sizes, **options)

    def answer(engine: brazen.Engine, photo: Path) -> Any:
        try:
            return plain(engine.predict(photo, size=size, stretch=bool(size)))
        except brazen.Error as error:
            if "samples" not in str(error):  # the guard's cure
                raise
            return None

    def answers(precision: str) -> Any:
        def predict() -> list[Any]:
            engine = rebuilt(precision)
            return [answer(engine, photos[i]) for i in SCORED]

        return cached(Path(f"{stem}-{precision}.pickle"), predict)

    for precision in arguments.precisions:
        share = rebuilt(precision, batch=BATCH).describe()["plans"][-1].get("eight_bit_share", 0)
        found, wanted = answers(precision), answers("fp32")
        guarded = sum(one is None for one in found)
        figure = score([b if a is None else a for a, b in zip(found, wanted, strict=True)], wanted)
        line = f"{model:28} {precision:10} {share:4.0%} in 8 bits  {figure}; {guarded} guarded"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--precisions", nargs="*", default=PRECISIONS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.glob("*.JPEG"))
    if len(photos) != SCORED.stop:
        parser.error(f"{arguments.photos} has {len(photos)} photos, expected {SCORED.stop}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for model in arguments.models:
        report(model, photos, arguments)


if __name__ == "__main__":
    main()
