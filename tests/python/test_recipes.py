"""Which recipe a model gets, and the pixels that it then sees."""

import json

import brazen as package
import cv2
import numpy as np
import photos
import pytest
from harness import brazen
from PIL import Image
from torchvision import transforms

PIXELS = photos.photo(301, 509)
PHOTO = Image.fromarray(PIXELS)
CLIP = ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711])
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def model(folder, port, *lines):
    """By default it gives back its input, in a shape that is no picture."""
    lines = lines or ["y = Reshape(x, [1,1,1,1,-1])"]
    text = "\n".join(["brazen-graph 1", f"x = input {port}", *lines, "output y", ""])
    (folder / "model.txt").write_text(text)
    return folder / "model.txt"


def seen(path, recipe=None, device="cpu", photo=PIXELS):
    engine = package.build(path, device=device, precision="fp32", check=False)
    return engine.predict(photo, recipe=recipe).flatten()


def cropped(resized, side, resample, statistics):
    steps = [transforms.Resize(resized, resample), transforms.CenterCrop(side)]
    return transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(*statistics)])


def stretched(width, height, resample=Image.BILINEAR):
    return np.asarray(PHOTO.resize((width, height), resample))


NAMED = {
    "imagenet": lambda: cropped(64, 56, Image.BILINEAR, IMAGENET)(PHOTO),
    "clip": lambda: cropped(56, 56, Image.BICUBIC, CLIP)(PHOTO),
    "inception": lambda: stretched(56, 56).transpose(2, 0, 1) / 127.5 - 1,
    "raw": lambda: stretched(56, 56).transpose(2, 0, 1),
}


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("port", ["f32[1,3,56,56]", "f32[1,56,56,3]"])
def test_a_named_recipe_prepares_photos_as_its_namesake(name, port, device, tmp_path):
    expected = np.asarray(NAMED[name]())
    if port.endswith("3]"):
        expected = expected.transpose(1, 2, 0)
    given = seen(model(tmp_path, port), name, device)
    np.testing.assert_allclose(given, expected.flatten(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("port", ["u8[1,40,56,3]", "i32[1,40,56,3]", "u8[40,56,3]"])
def test_an_input_of_integers_takes_the_pixels_as_they_are(port, device, tmp_path):
    path = model(tmp_path, port)
    np.testing.assert_array_equal(seen(path, "imagenet", device), stretched(56, 40).flatten())
    with pytest.raises(package.Error, match="leave out the mean"):
        seen(path, {"mean": [0.5] * 3}, device)


def test_an_input_of_one_channel_takes_grey(tmp_path):
    expected = np.asarray(Image.fromarray(stretched(56, 40)).convert("L")).flatten()
    assert np.abs(seen(model(tmp_path, "f32[1,1,40,56]"), "raw") - expected).max() < 0.51


@pytest.mark.parametrize(
    ("port", "resized", "borders"),
    [
        ("f32[1,3,128,128]", (128, 76), (26, 26, 0, 0)),
        ("f32[1,3,64,160]", (108, 64), (0, 0, 26, 26)),
    ],
)
def test_a_letterbox_is_opencv_s(port, resized, borders, device, tmp_path):
    inner = cv2.resize(PIXELS, resized, interpolation=cv2.INTER_LINEAR)
    boxed = cv2.copyMakeBorder(inner, *borders, cv2.BORDER_CONSTANT, value=(114,) * 3)
    given = seen(model(tmp_path, port), {"base": "yolo", "result": {"kind": "tensors"}}, device)
    # OpenCV rounds to 8 bits once, and a recipe after each axis.
    assert np.abs(given * 255 - boxed.transpose(2, 0, 1).flatten()).max() < 1.01


@pytest.mark.parametrize(
    ("name", "resample"), [("lanczos", Image.LANCZOS), ("nearest", Image.NEAREST)]
)
def test_the_other_filters_are_pil_s(name, resample, tmp_path):
    given = seen(model(tmp_path, "u8[1,43,60,3]"), {"base": "raw", "resize": {"filter": name}})
    np.testing.assert_array_equal(given, stretched(60, 43, resample).flatten())


def test_without_a_recipe_the_named_ones_are_listed(tmp_path):
    path = model(tmp_path, "f32[?,?,?,3]")
    np.save(tmp_path / "photo.npy", PIXELS[:30, :40])
    for options in [], ["--size", "40x30"], ["--bgr", "--stretch"], ["--recipe", "imgnet"]:
        said = brazen("run", path, "photo.npy", *options, status=2, cwd=tmp_path).stderr
        assert all(f"{name} (" in said for name in [*NAMED, "yolo", "image"])
    assert not (tmp_path / "out").exists()
    done = brazen("run", path, "photo.npy", "--mean", 0.5, cwd=tmp_path)
    assert "centre crop 224x224" in done.stderr and "std 0.229" in done.stderr
    done = brazen("run", path, "photo.npy", "--recipe", "image", "-o", "own", cwd=tmp_path)
    np.testing.assert_allclose(
        np.load(tmp_path / "own/photo/y.npy").flatten() * 255, PIXELS[:30, :40].flatten(), 1e-6
    )
    brazen("build", path, "--size", "40x30", "--device", "cpu", cwd=tmp_path)
    assert (tmp_path / "model_40x30.brz").exists()


SCORES = np.array([4, 3, -5, 0.5], np.float32)
SIGMOID, SOFTMAX = 1 / (1 + np.exp(-SCORES)), np.exp(SCORES) / np.exp(SCORES).sum()
ENDINGS = {
    "y = Identity(s)": SOFTMAX,
    "y = LogSoftmax(s)": SOFTMAX,
    "y = Softmax(s)": SOFTMAX,
    "y = Reshape(Sigmoid(s), [1,4,1,1])": SIGMOID,
    "e = Exp(s)\ny = Div(e, ReduceSum(e))": SOFTMAX,
    "y = Div(1.0, Add(1.0, Exp(Neg(s))))": SIGMOID,
    "y = Div(Add(Sigmoid(s), Softmax(s)), 2.0)": (SIGMOID + SOFTMAX) / 2,
    # These only look like probabilities.
    "y = Div(Abs(s), 12.5)": np.exp(abs(SCORES) / 12.5) / np.exp(abs(SCORES) / 12.5).sum(),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_only_scores_that_are_not_probabilities_get_a_softmax(ending, tmp_path):
    scores = f"s = Add(Mul(Flatten(ReduceMean(x)), 0.0), {photos.tensor_text(SCORES[None])})"
    path = model(tmp_path, "f32[1,3,8,8]", scores, ending)
    np.save(tmp_path / "photo.npy", PIXELS)
    done = brazen("run", path, "photo.npy", "--recipe", "imagenet", "--json", cwd=tmp_path)
    top = {each["index"]: each["probability"] for each in json.loads(done.stdout)["top"]}
    assert list(top) == np.argsort(-ENDINGS[ending]).tolist()
    np.testing.assert_allclose([top[i] for i in range(4)], ENDINGS[ending], 1e-5)
