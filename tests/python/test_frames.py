"""Frames as cameras and decoders give them, and results that stay on the device."""

import ctypes
import json
import mmap
import os

import brazen as library
import numpy as np
import photos
import pytest
import torch
from harness import error
from PIL import Image

HEIGHT, WIDTH = 30, 44
NOISE = np.random.default_rng(0).integers(0, 256, (HEIGHT * 3 // 2, WIDTH), np.uint8)
PHOTO = photos.photo(HEIGHT, WIDTH)


def load(model, device):
    """From the words that photos.py gives the command. Gives an engine, and its recipe."""
    with open(model[-1]) as file:
        recipe = json.load(file)
    return library.build(model[0], device=device, precision="fp32", on_demand=True), recipe


def model(folder, body, device, side=8, **result):
    recipe = photos.exactly(side, side) | ({"result": result} if result else {})
    words = photos.write_model(folder, body, recipe)
    words[0].write_text(words[0].read_text().replace("f32[1,3,?", "f32[?,3,?"))  # any batch
    return load(words, device)


def with_gaps(pixels, place):
    """The same pixels among others, at an odd address."""
    wide = np.full((len(pixels) + 2, pixels.shape[1] + 7, *pixels.shape[2:]), 99, np.uint8)
    wide[1:-1, 3:-4] = pixels
    return (wide if place == "numpy" else torch.from_numpy(wide).to(place))[1:-1, 3:-4]


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


# ---- Formats ----


@pytest.mark.parametrize("model_order", ["rgb", "bgr"])
def test_each_order_and_pitch_gives_the_photo(model_order, device, tmp_path):
    engine, recipe = load(photos.echo_model(tmp_path, HEIGHT, WIDTH), device)
    recipe["channels"] = model_order
    expected = (PHOTO if model_order == "rgb" else PHOTO[..., ::-1]).transpose(2, 0, 1)[None] / 255
    for name, order in {"rgb": [0, 1, 2], "bgr": [2, 1, 0]}.items():
        plain = np.ascontiguousarray(PHOTO[..., order])
        for format, pixels in (name, plain), (name + "a", np.dstack([plain, NOISE[:HEIGHT]])):
            gappy = [with_gaps(pixels, place) for place in ("numpy", device)]
            planar = torch.from_numpy(pixels).to(device).permute(2, 0, 1).contiguous()
            frames = [pixels, *gappy, *map(Foreign, gappy), planar.permute(1, 2, 0)]
            found = [engine.predict(frame, recipe=recipe, format=format) for frame in frames]
            found += engine.predict_many(frames, recipe=recipe, format=format, batch=1)
            for each in found:
                np.testing.assert_allclose(each, expected, atol=1e-6)


def levels(output):
    return np.rint(output[0].transpose(1, 2, 0) * 255)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos", "nearest"])
def test_the_host_resizes_as_pil_does_and_reads_no_byte_too_many(name, tmp_path):
    memory, size = mmap.mmap(-1, 2 << 16), 1 << 16
    pixels = np.frombuffer(memory, np.uint8, size)
    pixels[:] = np.resize(NOISE, size)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pixels.ctypes.data + size), size, 0) == 0
    engine, recipe = load(photos.echo_model(tmp_path, 7, 19), "cpu")
    recipe["resize"] |= {"filter": name, "antialias": True, "uint8": True}
    kind = Image.Resampling[name.upper()]
    for width in 1, 2, 5, 6, 7, 19, 20, 47, 400:
        photo = pixels[-9 * width * 3 :].reshape(9, width, 3)
        # Rows first, whichever order this release of Pillow would choose.
        expected = Image.fromarray(photo).resize((19, 9), kind).resize((19, 7), kind)
        np.testing.assert_array_equal(levels(engine.predict(photo, recipe=recipe)), expected)


def test_nv12_has_opencv_s_colours(tmp_path):
    import cv2

    engine, recipe = load(photos.echo_model(tmp_path, HEIGHT, WIDTH), "cpu")
    frame = np.maximum(NOISE, 16)  # OpenCV alone takes darker luma for black
    found = levels(engine.predict(frame, recipe=recipe, format="nv12"))
    difference = np.abs(found - cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12))
    assert difference.max() <= 1 and difference.mean() < 0.15


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("matrix", "number"), [("bt601", 5), ("bt709", 1), ("bt2020", 9)])
def test_nv12_has_ffmpeg_s_colours(matrix, number, full_range, tmp_path):
    import av

    engine, recipe = load(photos.echo_model(tmp_path, HEIGHT, WIDTH), "cpu")
    luma, chroma = NOISE[:HEIGHT], NOISE[HEIGHT:].reshape(HEIGHT // 2, -1, 2) // 2 + 64
    planes = np.stack([luma, *chroma.repeat(2, 0).repeat(2, 1).transpose(2, 0, 1)])
    picture = av.VideoFrame.from_ndarray(planes, format="yuv444p")
    picture.colorspace, picture.color_range = number, 1 + full_range
    found = levels(engine.predict(library.NV12(luma, chroma, matrix, full_range), recipe=recipe))
    assert np.abs(found - picture.to_ndarray(format="rgb24")).max() <= 1


@pytest.mark.parametrize("size", [(HEIGHT, WIDTH), (HEIGHT - 3, WIDTH - 1)])
def test_nv12_is_read_in_any_layout_and_from_any_row(size, device, tmp_path):
    height, width = size
    luma, chroma = NOISE[:height, :width], NOISE[HEIGHT:][: (height + 1) // 2]
    engine, recipe = load(photos.echo_model(tmp_path, HEIGHT, WIDTH), "cpu")
    whole = levels(engine.predict(NOISE, recipe=recipe, format="nv12")).astype(np.uint8)
    engine, _ = load(photos.echo_model(tmp_path, height, width), device)
    frames = [library.NV12(luma, chroma.reshape(len(chroma), -1, 2))]
    frames += [library.NV12(with_gaps(luma, p), with_gaps(chroma, p)) for p in ("numpy", device)]
    frames += [with_gaps(NOISE, place) for place in ("numpy", device) if height == HEIGHT]
    for top in 3, 4:
        recipe |= photos.exactly(height, width) | {"crop": {"width": 8, "height": height - 2 * top}}
        expected = engine.predict(whole[:height, :width], recipe=recipe)
        found = [engine.predict(frame, recipe=recipe, format="nv12") for frame in frames]
        for each in *found, *engine.predict_many(frames, recipe=recipe, format="nv12", batch=1):
            np.testing.assert_array_equal(each, expected)


@pytest.mark.parametrize(
    ("frame", "format", "message"),
    [
        (PHOTO, "rgba", "HxWx4"),
        (np.zeros((4, 4, 4), np.uint8), "rgb", "HxWx3 unless `format`"),
        (PHOTO, "yuyv", "expected one of rgb, bgr"),
        (PHOTO, "nv12", "NV12 is"),
        (NOISE[:-1], "nv12", "even H and W"),
        (NOISE.astype(np.uint16), "nv12", "this is u16 45x44"),
        (library.NV12(NOISE[:HEIGHT], NOISE), "nv12", "chroma is a u8 tensor 15x44"),
        (library.NV12(NOISE, matrix="709"), "nv12", "expected one of bt601"),
    ],
)
def test_a_frame_that_misfits_its_format_is_refused(frame, format, message, tmp_path):
    engine, recipe = load(photos.colour_model(tmp_path), "cpu")
    with pytest.raises(library.InputError, match=message):
        engine.predict(frame, recipe=recipe, format=format)


# ---- Results ----

MEANS = "means = ReduceMean(x, [2,3], keepdims=0)\n"
CELLS = "cells = Reshape(x, [0,3,-1])\nplaces = Mul(Concat(cells, cells, axis=1), 8.0)\n"
KINDS = {
    "classes": (MEANS + "y = Mul(means, 9.0)", {}),
    "embedding": (
        "y = Reshape(x, [0,3,-1])",
        {"pool": "mean", "normalize": True},
    ),
    "depth": ("y = ReduceMean(x, [1])", {}),
    "segments": ("y = Identity(x)", {}),
    "picture": ("y = Sub(1.0, x)", {}),
    "boxes": (
        CELLS + "y = Concat(Slice(places, [0], [4], [1]), cells, places, axis=1)",
        {"format": "yolo", "keypoints": [2, 3], "iou": 0.9},
    ),
    "tensors": (MEANS + "y = NonZero(Greater(x, 0.5))\noutput means", {}),
}
FIELDS = (
    "logits",
    "probabilities",
    "boxes",
    "scores",
    "classes",
    "keypoints",
    "segments",
    "shares",
)


def kind_of_model(kind, folder, device):
    if kind == "geometry":
        return load(photos.scene_model(folder), device)
    body, members = KINDS[kind]
    return model(folder, body + "\noutput y", device, kind=kind, output="y", **members)


def arrays(result):
    if isinstance(result, library.Outputs):
        return dict(result.items())
    named = {name: getattr(result, name, None) for name in FIELDS}
    return {name: each for name, each in named.items() if each is not None} or {"it": result}


def assert_kept(found, expected, device):
    assert arrays(found).keys() == arrays(expected).keys()
    for name, tensor in arrays(found).items():
        assert tensor.device.type == device
        assert tensor.cpu().numpy().dtype == arrays(expected)[name].dtype
        np.testing.assert_allclose(tensor.cpu(), arrays(expected)[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", [*KINDS, "geometry"])
def test_results_on_the_device_are_those_on_the_host(kind, device, tmp_path):
    engine, recipe = kind_of_model(kind, tmp_path, device)
    given = [PHOTO, PHOTO[::-1].copy(), 255 - PHOTO, PHOTO[:21, :33], PHOTO // 9]
    expected = [engine.predict(photo, recipe=recipe) for photo in given]
    for frames in given, [torch.from_numpy(photo).to(device) for photo in given]:
        found = [engine.predict(frame, recipe=recipe, keep_on_device=True) for frame in frames]
        found += engine.predict_many(frames, recipe=recipe, keep_on_device=True, batch=2)
        for kept, wanted in zip(found, expected * 2, strict=True):
            assert_kept(kept, wanted, device)
            assert kind not in ("classes", "boxes", "segments") or repr(kept) == repr(wanted)
    engine.raise_for_status()
    if kind == "boxes":
        count, padded = len(expected[0]), found[0].padded
        assert 1 < count == padded["count"] < len(padded["boxes"]) and len(expected[-1]) == 0
        assert not any(padded[name][count:].any() for name in ("boxes", "scores", "keypoints"))


@pytest.mark.parametrize("keep", [False, True])
def test_only_the_results_asked_for_are_made(keep, device, tmp_path):
    engine, recipe = kind_of_model("geometry", tmp_path, device)
    everything = engine.predict(PHOTO, recipe=recipe)
    for name in everything.names:
        alone = engine.predict(PHOTO, recipe=recipe, results=name, keep_on_device=keep)
        np.testing.assert_array_equal(alone.cpu() if keep else alone, everything[name])
    asked = {"recipe": recipe, "results": ["normal", "depth"], "keep_on_device": keep}
    assert next(engine.predict_many([PHOTO], **asked)).names == ("depth", "normal")
    with pytest.raises(library.InputError, match="'dpeth', but there are only: depth, points"):
        engine.predict(PHOTO, recipe=recipe, results="dpeth")

    engine, recipe = kind_of_model("boxes", tmp_path, device)
    found = engine.predict(PHOTO, recipe=recipe, results="scores", keep_on_device=keep)
    assert found.boxes is found.keypoints is None and len(found) == len(found.scores) > 0
    with pytest.raises(library.InputError, match="'masks', which this model does not give"):
        engine.predict(PHOTO, recipe=recipe, results="masks", keep_on_device=keep)


def test_a_bad_photo_fails_alone_among_results_on_the_device(device, tmp_path):
    engine, recipe = kind_of_model("depth", tmp_path, device)
    np.save(tmp_path / "clip.npy", np.stack([PHOTO, PHOTO]))
    np.save(tmp_path / "photo.npy", PHOTO)

    def refilling():
        frame = torch.empty(PHOTO.shape, dtype=torch.uint8, device=device)
        for level in 51, 102, 153:
            yield frame.fill_(level)
            yield PHOTO[0]
        yield from (tmp_path / name for name in ("none.npy", "photo.npy"))

    settings = {"recipe": recipe, "keep_on_device": True, "return_errors": True, "batch": 4}
    found = list(engine.predict_many(refilling(), **settings))
    assert [float(depth.mean()) for depth in found[:6:2]] == pytest.approx([0.2, 0.4, 0.6])
    assert [str(each)[:8] for each in found[1:6:2]] == ["photo 1:", "photo 3:", "photo 5:"]
    assert "none.npy" in str(found[6]) and found[7].shape == (HEIGHT, WIDTH)


def test_the_camera_is_that_of_minpack(device, tmp_path):
    """Its search stops early, so rough scenes show whether each step is the same."""
    from scipy.optimize import least_squares

    result = {"kind": "geometry", "points": "y", "remap": "linear"}
    engine, recipe = model(tmp_path, "y = Sub(Mul(x, 4.0), 1.9)\noutput y", device, 64, **result)
    seen = (np.mgrid[:64, :64][::-1].transpose(1, 2, 0) * 2 - 63) / np.hypot(64, 64)
    generator = np.random.default_rng(1)
    for roughness in np.geomspace(0.002, 0.5, 12):
        z = generator.uniform(0.2, 1.2, (64, 64, 1))
        xy = seen * (z + generator.uniform(0, 4)) / 3 + generator.normal(0, roughness, seen.shape)
        photo = np.rint((np.dstack([xy, z]) + 1.9) / 4 * 255).clip(0, 255).astype(np.uint8)
        points = photo / 255 * 4 - 1.9

        def misses(shift, points=points):
            flat = points[..., :2] / (points[..., 2:] + shift)
            return ((flat * seen).sum() / (flat**2).sum() * flat - seen).ravel()

        (shift,) = least_squares(misses, x0=0, ftol=1e-3, method="lm", x_scale="jac").x
        depth = engine.predict(photo, recipe=recipe, results="depth")
        assert error(depth, points[..., 2] + shift) < 1e-4


# ---- What only a GPU has ----


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["classes", "boxes", "geometry"])
def test_a_prediction_is_only_queued_on_the_current_stream(kind, tmp_path):
    engine, recipe = kind_of_model(kind, tmp_path, "cuda")
    expected, photo = engine.predict(PHOTO, recipe=recipe), torch.from_numpy(PHOTO).cuda()
    frame, streams = torch.zeros_like(photo), [torch.cuda.Stream(), torch.cuda.Stream()]
    for stream in streams * 2:  # PyTorch gets its memory for each
        with torch.cuda.stream(stream):
            engine.predict(frame, recipe=recipe, keep_on_device=True)
    torch.cuda.synchronize()
    with torch.cuda.stream(streams[0]):
        torch.cuda._sleep(500_000_000)
        found = engine.predict(frame.copy_(photo), recipe=recipe, keep_on_device=True)
    with torch.cuda.stream(streams[1]):
        other = engine.predict(photo, recipe=recipe, keep_on_device=True)
    assert not streams[0].query()
    torch.cuda.synchronize()
    assert_kept(found, expected, "cuda")
    assert_kept(other, expected, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["depth", "geometry"])
def test_a_captured_prediction_outlasts_later_ones(kind, tmp_path):
    engine, recipe = kind_of_model(kind, tmp_path, "cuda")
    frame, graphs = torch.from_numpy(PHOTO // 2).cuda(), [torch.cuda.CUDAGraph() for _ in range(2)]
    expected, found = engine.predict(PHOTO, recipe=recipe), []
    for graph in graphs:
        with torch.cuda.graph(graph):
            found.append(engine.predict(frame, recipe=recipe, keep_on_device=True))
    for side in 9, 70, 90, 200:
        engine.predict(photos.photo(side, side), recipe=recipe)
        engine.predict(PHOTO, recipe=recipe | {"mean": [side / 300] * 3})
    frame.copy_(torch.from_numpy(PHOTO))
    for graph, kept in zip(graphs, found, strict=True):
        graph.replay()
        assert_kept(kept, expected, "cuda")


@pytest.mark.gpu
def test_what_a_queued_prediction_meets_is_raised_once(tmp_path):
    body = "y = Sqrt(Sub(x, 0.5))\noutput y"
    engine, recipe = model(tmp_path, body, "cuda", kind="segments", output="y")
    bright = PHOTO | 192
    for later in engine.raise_for_status, lambda: engine.predict(bright, recipe=recipe):
        engine.predict(PHOTO // 4, recipe=recipe, keep_on_device=True)
        with pytest.raises(library.Error, match=r"only queued.*not finite"):
            later()
        assert engine.predict(bright, recipe=recipe).segments.shape == (HEIGHT, WIDTH)
    results = engine.predict_many([PHOTO // 4, bright], recipe=recipe, keep_on_device=True, batch=1)
    next(results).segments.cpu()
    with pytest.raises(library.Error, match=r"only queued.*not finite"):
        next(results)


def test_an_overflow_is_repeated_in_fp32_with_its_finishing(device, tmp_path):
    weights = photos.tensor_text(np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1) * 400)
    body = f"a = Conv(x, {weights})\nb = Conv(Relu(a), {weights})\ny = Conv(Relu(b), {weights})"
    path, _, file = photos.write_model(tmp_path, body + "\noutput y", photos.exactly(8, 8))
    with open(file) as text:
        recipe = json.load(text) | {"result": {"kind": "segments", "output": "y"}}
    settings = {"device": device, "on_demand": True, "check": False}
    found, expected = (
        library.build(path, precision=precision, **settings).predict(PHOTO, recipe=recipe)
        for precision in ("fp16", "fp32")
    )
    assert len(expected.classes) > 1
    np.testing.assert_array_equal(found.segments, expected.segments)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_large_results_keep_their_values_also_in_a_forked_child(device, tmp_path):
    engine, recipe = kind_of_model("depth", tmp_path, device)
    frames = [np.full((900, 1000, 3), level, np.uint8) for level in (51, 102, 153)]
    found = [engine.predict(frames[0], recipe=recipe), *engine.predict_many(frames, recipe=recipe)]

    def are_right():
        return all(np.allclose(a, b) for a, b in zip(found, (0.2, 0.2, 0.4, 0.6), strict=True))

    child = os.fork()
    if not child:
        is_right = are_right()
        found[0][:] = 0
        found.clear()
        os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0
    assert np.allclose(engine.predict(frames[2], recipe=recipe), 0.6) and are_right()
