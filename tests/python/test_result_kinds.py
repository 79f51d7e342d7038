"""Boxes, segments, pictures and embeddings, against torchvision, transformers and PyTorch."""

import json
from types import SimpleNamespace

import brazen as library
import cv2
import numpy as np
import photos
import pytest
import torch
import torch.nn.functional as F
from harness import brazen, error, run_tensors
from PIL import Image
from torchvision.ops import batched_nms, box_convert

SIDE, CELLS, CLASSES = 160, 525, 4
PHOTO = photos.photo(120, 200)  # its letterbox has 32 rows above it
GAIN, PADDING = 0.8, torch.tensor([0, 32])


def write(folder, lines, shape):
    text = "\n".join(["brazen-graph 1", f"x = input f32[{shape}]", *lines, ""])
    (folder / "m.txt").write_text(text)
    return folder / "m.txt"


def giving(folder, shape=f"1,3,{SIDE},{SIDE}", **outputs):
    """A model whose outputs are these, whatever it sees."""
    lines = [
        f"{k} = Add(zero, {photos.tensor_text(v.float().numpy())})" for k, v in outputs.items()
    ]
    return write(
        folder,
        ["zero = Mul(ReduceMean(x, keepdims=0), 0.0)", *lines, *(f"output {k}" for k in outputs)],
        shape,
    )


def build(path, device="cpu"):
    return library.build(path, device=device, precision="fp32", on_demand=True)


def reports(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


# ---- Boxes ----


def candidates(count, extras=0):
    torch.manual_seed(count)
    boxes = torch.rand(count, 4) * torch.tensor([SIDE, SIDE, 60, 60]) + torch.tensor([0, 0, 9, 9])
    return boxes, torch.rand(count, CLASSES) ** 3, torch.randn(count, extras)


def in_photo(points):
    pairs = (points.unflatten(-1, (-1, 2)) - PADDING) / GAIN
    return pairs.clamp(torch.zeros(2), torch.tensor([200.0, 120])).flatten(-2)


def expected_rows(boxes, class_scores, score, iou):
    corners, (scores, classes) = box_convert(boxes, "cxcywh", "xyxy"), class_scores.max(1)
    (rows,) = torch.where(scores > score)
    rows = rows[batched_nms(corners[rows], scores[rows], classes[rows], iou)]
    return rows, in_photo(corners[rows]), scores[rows], classes[rows]


def check_boxes(found, boxes, scores, classes):
    assert found.classes.tolist() == classes.tolist()
    np.testing.assert_allclose(found.scores, scores, atol=1e-6)
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)


@pytest.mark.parametrize("layout", ["yolo", "yolov5", "rows"])
def test_yolo_s_boxes_are_those_of_torchvision_s_nms(layout, device, tmp_path):
    boxes, scores, _ = candidates({"yolo": CELLS, "yolov5": 3 * CELLS, "rows": 300}[layout])
    rows, usual_iou = torch.cat([boxes, scores], 1).T, 0.7
    if layout == "yolov5":
        is_object = torch.rand(len(boxes), 1)
        rows, scores, usual_iou = torch.cat([boxes, is_object, scores], 1), scores * is_object, 0.45
    if layout == "rows":
        corners = box_convert(boxes, "cxcywh", "xyxy")
        rows, usual_iou = torch.column_stack([corners, *scores.max(1)]), 1.0
    engine = build(giving(tmp_path, y=rows[None]), device)
    for score, iou in [(None, None), (0, 0.2), (0.9, 0.9), (1, None)]:
        found = engine.predict(PHOTO, recipe="yolo", score=score, iou=iou)
        expected = expected_rows(boxes, scores, 0.25 if score is None else score, iou or usual_iou)
        check_boxes(found, *expected[1:])


def test_thousands_of_candidates_are_suppressed_in_order(device, tmp_path):
    boxes, scores, _ = candidates(5000)
    scores = (scores * 64).ceil() / 64 - torch.arange(5000)[:, None] * 1e-6  # few first digits
    engine = build(giving(tmp_path, y=torch.cat([boxes, scores], 1).T[None]), device)
    for iou in 0.05, 0.7:
        found = engine.predict(PHOTO, recipe="yolo", score=0, iou=iou)
        check_boxes(found, *expected_rows(boxes, scores, 0, iou)[1:])


# What non_max_suppression(rotated=True) of Ultralytics 8.4.190 keeps of the next test's 120.
ORIENTED_ROWS = """8 455 81 327 364 248 443 332 49 375 345 415 224 408 368 210 316 383 116 119 80
    191 192 312 438 446 291 101 152 186 493 344 195 509 293 324 257 516 471 432 262 336 189 449 170
    384 434 235 355 456 412 36 106 466 473 89 389 171 497 204 351 19 398 382 173 68"""


@pytest.mark.parametrize("layout", ["yolo", "rows"])
def test_oriented_boxes_are_those_of_ultralytics(layout, device, tmp_path):
    boxes, class_scores, angles = candidates(CELLS, 1)
    rows, (scores, classes) = list(map(int, ORIENTED_ROWS.split())), class_scores.max(1)
    y, iou = torch.cat([boxes, class_scores, angles], 1).T, 0.3
    if layout == "rows":
        y, iou = torch.column_stack([boxes, scores, classes, angles])[sorted(rows)], None
    recipe = {"base": "yolo", "result": {"oriented": True}}
    engine = build(giving(tmp_path, y=y[None]), device)
    found = engine.predict(PHOTO, recipe=recipe, score=0.85, iou=iou)
    turned = torch.column_stack([(boxes[:, :2] - PADDING) / GAIN, boxes[:, 2:] / GAIN, angles])[
        rows
    ]
    np.testing.assert_allclose(found.oriented, turned, atol=1e-3)
    points = [cv2.boxPoints(((x, y), (w, h), np.degrees(a))) for x, y, w, h, a in turned.tolist()]
    around = np.hstack([np.min(points, 1), np.max(points, 1)])
    check_boxes(found, around, scores[rows], classes[rows])


def test_masks_and_keypoints_follow_their_boxes(device, tmp_path):
    boxes, scores, extras = candidates(CELLS, 6)
    prototypes = F.interpolate(torch.randn(1, 6, 8, 8), size=40, mode="bicubic")
    rows, corners, *rest = expected_rows(boxes, scores, 0.95, 0.7)
    y = torch.cat([boxes, scores, extras], 1).T[None]
    found = build(giving(tmp_path, y=y, p=prototypes), device).predict(
        PHOTO, recipe="yolo", score=0.95
    )
    check_boxes(found, corners, *rest)
    logits = F.interpolate(
        torch.einsum("nk,khw->nhw", extras[rows], prototypes[0])[None], size=200, mode="bilinear"
    )[0, :, 40:160]
    x0, y0, x1, y1 = corners.T[..., None, None]
    down, across = torch.arange(120)[:, None], torch.arange(200)
    masks = (logits > 0) & (across >= x0) & (across < x1) & (down >= y0) & (down < y1)
    assert masks.sum() > 1000 and (found.masks != masks.numpy()).sum() < 5

    points = torch.rand(CELLS, 2, 3) * torch.tensor([SIDE, SIDE, 1])
    engine = build(
        giving(tmp_path, y=torch.cat([boxes, scores, points.flatten(1)], 1).T[None]), device
    )
    with pytest.raises(library.InputError, match="keypoints"):
        engine.predict(PHOTO, recipe="yolo")
    found = engine.predict(
        PHOTO, recipe={"base": "yolo", "result": {"keypoints": [2, 3]}}, score=0.95
    )
    check_boxes(found, corners, *rest)
    expected = torch.cat([in_photo(points[rows, :, :2]), points[rows, :, 2:]], 2)
    np.testing.assert_allclose(found.keypoints, expected, atol=1e-3)


@pytest.mark.parametrize(("layout", "name"), [("detr", "Detr"), ("detr_sigmoid", "RTDetr")])
def test_detr_s_boxes_are_those_of_transformers(layout, name, device, tmp_path):
    import transformers

    torch.manual_seed(0)
    outputs = {"logits": torch.randn(1, 30, 5) * 2, "pred_boxes": torch.rand(1, 30, 4)}
    processor = getattr(transformers, f"{name}ImageProcessor")()
    (expected,) = processor.post_process_object_detection(
        SimpleNamespace(**outputs), target_sizes=[PHOTO.shape[:2]]
    )
    result = {"kind": "boxes", "format": layout, "output": "logits", "boxes": "pred_boxes"}
    recipe = {"input": "x", "result": result} | photos.exactly(SIDE, SIDE)
    found = build(giving(tmp_path, **outputs), device).predict(PHOTO, recipe=recipe)
    order = expected["scores"].argsort(descending=True)
    assert len(order) > 10
    check_boxes(found, *(expected[key][order] for key in ("boxes", "scores", "labels")))


def test_outputs_whose_size_depends_on_data_give_boxes_or_their_true_size(device, tmp_path):
    """They are laid out as those of torchvision's Mask R-CNN."""
    torch.manual_seed(0)
    corners, scores = torch.rand(6, 4) * 8, torch.tensor([0.6, 0.1, 0.9, 0.4, 0.7, 0.2])
    masks = torch.rand(6, 1, 6, 10)
    given = {"boxes": corners, "ids": torch.arange(6.0), "scores": scores, "masks": masks}
    lines = [f"keep = Greater({photos.tensor_text(scores.numpy())}, ReduceMean(x, keepdims=0))"]
    lines += [
        f"{k} = Compress({photos.tensor_text(v.numpy())}, keep, axis=0)" for k, v in given.items()
    ]
    lines += [
        'labels = Cast(ids, to="i64")',
        *(f"output {k}" for k in ("boxes", "labels", "scores", "masks")),
    ]
    engine, grey = build(write(tmp_path, lines, "1,3,6,10"), device), np.full((12, 20, 3), 77, "u1")
    found, best = engine.predict(grey, recipe="image"), torch.tensor([2, 4, 0])
    check_boxes(
        found, (2 * corners[best]).clamp(max=torch.tensor([20, 12, 20, 12])), scores[best], best
    )
    expected = F.interpolate(masks[best], (12, 20), mode="bilinear")[:, 0] > 0.5
    np.testing.assert_array_equal(found.masks, expected)
    assert engine.predict(grey * 0 + 255, recipe="image").masks.shape == (0, 12, 20)
    outputs = engine.predict(grey, recipe={"input": "x"} | photos.exactly(6, 10))
    assert outputs.names == ("boxes", "labels", "scores", "masks")
    np.testing.assert_array_equal(outputs.boxes, corners[scores > 0.3])


def test_the_command_saves_such_a_tensor_at_its_true_size(tmp_path):
    model = write(tmp_path, ["y = NonZero(x)", "output y"], "3,4")
    x = np.eye(3, 4, 1, np.float32)
    outputs = run_tensors(model, {"x": x}, tmp_path)
    assert list(outputs) == ["y"] and np.array_equal(outputs["y"], np.nonzero(x))


def test_each_photo_of_a_batch_gets_its_own_boxes(device, tmp_path):
    lines = ["cells = Reshape(AveragePool(x, kernel_shape=[8,8], strides=[8,8]), [0,3,400])"]
    lines += [
        "y = Concat(Mul(Concat(cells, Slice(cells, [0], [1], [1]), axis=1), 100.0), cells, axis=1)",
        "output y",
    ]
    engine = build(write(tmp_path, lines, f"?,3,{SIDE},{SIDE}"), device)
    given = [PHOTO, PHOTO[::-1, :90], PHOTO // 8, PHOTO[:50, ::-1]]
    for found, photo in zip(engine.predict_many(given, recipe="yolo", batch=4), given, strict=True):
        alone = engine.predict(photo, recipe="yolo")
        assert len(alone) > 0
        check_boxes(found, alone.boxes, alone.scores, alone.classes)


def test_the_command_reports_and_draws_boxes(tmp_path):
    rows = torch.tensor([[[16, 64, 80, 112, 0.9, 1, 1], [96, 64, 144, 112, 0.6, 0, 1]]])
    model = [giving(tmp_path, y=rows, p=torch.ones(1, 1, 40, 40)), "--recipe=yolo"]
    Image.new("RGB", (200, 120), "grey").save(tmp_path / "a.png")
    np.save(tmp_path / "v.npy", np.zeros((2, 120, 200, 3), np.uint8))
    (tmp_path / "names.txt").write_text("<b>&\n猫\n")
    done = brazen("run", *model, "a.png", "v.npy", "--labels=names.txt", "--json", cwd=tmp_path)
    photo, *frames, video = reports(done)
    best = {
        "index": 1,
        "label": "猫",
        "score": pytest.approx(0.9),
        "box": pytest.approx([20, 40, 100, 100]),
    }
    assert [report["boxes"][0] for report in (photo, *frames)] == [best] * 3
    assert video["files"] == {"boxes.mp4": "out/v_boxes.mp4"}
    masks = Image.open(tmp_path / "out/a_masks.png")
    assert masks.mode == "P" and [masks.getpixel((x, 70)) for x in (60, 110, 150)] == [1, 0, 2]
    change = np.abs(np.asarray(Image.open(tmp_path / "out/a_boxes.jpg"), int) - 128).max(2)
    assert change[70, 20] > 60 > change[70, 60] > 20 > change[70, 110]  # line, mask, nothing
    assert (
        np.ptp(np.asarray(Image.open(tmp_path / "out/a_boxes.jpg").convert("L"))[25:37, 24:50])
        > 100
    )  # letters
    assert "nothing found" in brazen("run", *model, "a.png", "--score=0.95", cwd=tmp_path).stdout
    done = brazen(
        "run", *photos.colour_model(tmp_path), "a.png", "--iou=0.5", status=2, cwd=tmp_path
    )
    assert "--iou are for a detector" in done.stderr


@pytest.mark.parametrize("kind", ["boxes", "segments", "picture"])
def test_nan_never_passes_for_a_result(kind, device, tmp_path):
    shape = "[1,6,-1]" if kind == "boxes" else "[1,3,8,8]"
    engine = build(
        write(tmp_path, [f"y = Reshape(Sqrt(Sub(x, 0.5)), {shape})", "output y"], "1,3,8,8"), device
    )
    recipe = {"input": "x", "result": {"kind": kind, "output": "y"}} | photos.exactly(8, 8)
    with pytest.raises(library.Error, match="not finite"):
        engine.predict(PHOTO, recipe=recipe)


# ---- Segments ----


@pytest.mark.parametrize("count", [1, 5, 300])
def test_segments_are_the_best_of_the_resized_scores(count, device, tmp_path):
    torch.manual_seed(count)
    logits = torch.randn(1, count, 4, 6)
    recipe = {"base": "imagenet"} | ({"result": {"kind": "segments"}} if count == 1 else {})
    found = build(giving(tmp_path, "1,3,16,24", y=logits), device).predict(PHOTO, recipe=recipe)
    resized = F.interpolate(logits, PHOTO.shape[:2], mode="bilinear")[0]
    expected = (resized[0] > 0 if count == 1 else resized.argmax(0)).numpy()
    assert (found.segments != expected).sum() < 5
    shares = np.bincount(expected.ravel(), minlength=count) / expected.size
    np.testing.assert_allclose(found.shares, shares[found.classes], atol=1e-3)
    assert found.shares.sum() == pytest.approx(1) and (np.diff(found.shares) <= 0).all()


def test_the_command_saves_segments_with_a_palette(tmp_path):
    model = write(tmp_path, ["y = ArgMax(x, axis=1, keepdims=0)", "output y"], "1,3,8,8")
    classes = np.repeat([[2, 2, 2, 1]], 40, 0).repeat(16, 1)
    Image.fromarray(np.eye(3, dtype=np.uint8)[classes] * 255).save(tmp_path / "a.png")
    (report,) = reports(brazen("run", model, "a.png", "--recipe=raw", "--json", cwd=tmp_path))
    assert report["classes"] == [
        {"index": 2, "label": None, "share": 0.75},
        {"index": 1, "label": None, "share": 0.25},
    ]
    saved = Image.open(tmp_path / "out/a_segments.png")
    assert saved.mode == "P" and (np.asarray(saved) == classes).all()
    assert Image.open(tmp_path / "out/a_overlay.jpg").size == (64, 40)


# ---- Pictures ----


def upscaler(folder, shape):
    """Three layers of 3x3, and a shuffle to twice the size."""
    torch.manual_seed(0)
    weights = [torch.randn(out, 3, 3, 3) / 8 + 1 / 27 for out in (3, 3, 12)]
    lines = [
        f"x{i + 1} = Conv(x{i or ''}, {photos.tensor_text(w.numpy())}, pads=[1,1,1,1])"
        for i, w in enumerate(weights)
    ]

    def reference(pixels):
        x = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
        for weight in weights:
            x = F.conv2d(x, weight, padding=1)
        return (F.pixel_shuffle(x, 2)[0].permute(1, 2, 0).clamp(0, 1) * 255).numpy()

    return write(
        folder, [*lines, 'y = DepthToSpace(x3, blocksize=2, mode="CRD")', "output y"], shape
    ), reference


@pytest.mark.parametrize(
    ("shape", "size"), [("?,?", (61, 83)), ("?,?", (70, 1100)), ("48,64", (101, 203))]
)
def test_an_upscaler_s_tiles_give_the_whole_photo_s_picture(shape, size, device, tmp_path):
    model, reference = upscaler(tmp_path, f"1,3,{shape}")
    pixels = np.asarray(Image.fromarray(PHOTO).resize(size[::-1]))
    picture = build(model, device).predict(pixels, recipe="image")
    assert picture.dtype == np.uint8 and np.abs(picture - reference(pixels)).max() < 1.01


def test_an_upscaler_takes_a_photo_that_is_smaller_than_its_input(tmp_path):
    model, reference = upscaler(tmp_path, "1,3,48,64")
    Image.fromarray(PHOTO[:30, :41]).save(tmp_path / "a.png")
    brazen("run", model, "a.png", "--recipe=image", cwd=tmp_path)
    picture = np.asarray(Image.open(tmp_path / "out/a_image.png"))
    assert np.abs(picture - reference(PHOTO[:30, :41]))[:-6, :-6].max() < 0.51


@pytest.mark.parametrize("shape", ["1,3,?,?", "1,?,?,3", "1,3,32,32"])
def test_a_model_that_keeps_the_size_sees_the_whole_photo(shape, device, tmp_path):
    """It takes away the mean of all that it sees, so tiles would show."""
    engine = build(write(tmp_path, ["y = Sub(x, ReduceMean(x))", "output y"], shape), device)
    pixels = np.tile(np.linspace(60, 160, 700).astype(np.uint8)[:, None], (9, 1, 3))
    pixels = pixels + np.array([0, 10, 20])
    recipe = {"base": "image", "mean": [0.5] * 3, "std": [0.5] * 3, "channels": "bgr"}
    picture = engine.predict(pixels.astype(np.uint8), recipe=recipe)
    assert np.abs(picture - (pixels - pixels.mean() + 127.5)).mean() < 0.6


# ---- Embeddings ----


def test_a_run_s_embeddings_are_one_matrix(tmp_path):
    lines = ["y = Transpose(Reshape(x, [0,3,-1]), perm=[0,2,1])", "output y"]
    result = {"kind": "embedding", "output": "y", "pool": "mean", "normalize": True}
    (tmp_path / "r.json").write_text(json.dumps({"base": "raw", "result": result}))
    model = [write(tmp_path, lines, "?,3,8,8"), "--recipe=r.json", "--batch=2"]
    (tmp_path / "in").mkdir()
    colours = np.array([[3, 0, 4], [0, 9, 0], [6, 8, 0], [0, 0, 1]], np.uint8)
    frames = np.tile(colours[:, None, None], (1, 8, 8, 1))
    for name, pixels in {"a\nb": frames[0], "b": frames[1:3], "d": frames[3]}.items():
        np.save(tmp_path / f"in/{name}.npy", pixels)
    cut = photos.write_video(tmp_path / "in/c.mkv", photos.clip(60, 64, 64), "mpeg4")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    for folder in ("in", "./in/"):
        brazen("run", *model, folder, status=2, cwd=tmp_path)
        matrix = np.load(tmp_path / "out/embeddings.npy")
        assert error(matrix, F.normalize(torch.tensor(colours).float())) < 1e-6
    names = (tmp_path / "out/embeddings.txt").read_text().replace("./in/", "").splitlines()
    assert names == ["a\\x0ab.npy", "b.npy\t0", "b.npy\t1", "d.npy"]
    assert "--overwrite" in brazen("run", *model, "in/d.npy", status=2, cwd=tmp_path).stderr
