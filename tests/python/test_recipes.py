"""Which recipe a model gets, and the pixels that it then sees."""

import json

import brazen as package
import cv2
import numpy as np
import onnx
import photos
import pytest
import timm
import transformers
from harness import brazen, error
from PIL import Image
from small_models import CASES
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


def seen(path, recipe=None, device="cpu"):
    engine = package.build(path, device=device, precision="fp32", check=False)
    return engine.predict(PIXELS, recipe=recipe).flatten()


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


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"resize": {"size": 8.5}}, "resize.size: Expected integer"),
        ({"crop": {"rounding": 1}}, "crop.rounding: Expected string"),
        ({"frames": {"step": 1}}, "frames.count is missing"),
        ({"remarks": "none"}, "it has unknown members: remarks"),
        ({"layout": 4}, "recipe: layout: Expected string"),
        ({"mean": [0, 0, "1"]}, "mean: Expected real"),
        (
            {"result": {"kind": "colours"}},
            "result.kind is 'colours', expected one of auto, tensors",
        ),
    ],
)
def test_a_fault_in_a_recipe_is_named(changes, words, tmp_path):
    with pytest.raises(package.Error, match=words):
        seen(model(tmp_path, "f32[1,3,8,8]"), {"base": "imagenet"} | changes)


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


def test_a_chosen_inner_value_that_is_a_probability_gets_no_softmax(tmp_path):
    scores = f"s = Add(Mul(Flatten(ReduceMean(x)), 0.0), {photos.tensor_text(SCORES[None])})"
    path = model(tmp_path, "f32[1,3,8,8]", scores, "p = Sigmoid(s)", "y = Neg(p)")
    classes = package.build(path, device="cpu", outputs=["p"]).predict(PIXELS, recipe="imagenet")
    np.testing.assert_allclose(classes.probabilities, SIGMOID, 1e-5)


# ---- From a model's files ----


def onnx_model(folder, port="float[N,3,H,W]", **metadata):
    text = f"""<ir_version: 9, opset_import: ["": 17]> g({port} x) => (float[A,B,C,D,E] y)
        <int64[5] shape = {{1,1,1,1,-1}}> {{ y = Reshape(x, shape) }}"""
    proto = onnx.parser.parse_model(text)
    onnx.helper.set_model_props(proto, metadata)
    folder.mkdir(exist_ok=True)
    onnx.save(proto, folder / "model.onnx")
    return folder


def square(side):
    return {"height": side, "width": side}


PROCESSORS = [
    *((name, {}) for name in ["ViT", "DeiT", "Beit", "Blip", "Pvt", "Segformer", "Siglip", "CLIP"]),
    *((name, {}) for name in ["MobileNetV2", "EfficientNet", "ConvNext", "Levit", "DPT", "RTDetr"]),
    ("Detr", {}),
    ("ViT", {"size": 96, "resample": 1, "do_rescale": False, "image_mean": 100, "image_std": 50}),
    ("ViT", {"do_resize": False, "do_normalize": False}),
    ("ViT", {"size": {"shortest_edge": 224, "longest_edge": 256}}),
    ("Bit", {"size": 100, "crop_size": 91, "rescale_factor": 0.01}),
    ("DeiT", {"size": {"height": 90, "width": 70}, "crop_size": square(61), "resample": 0}),
    ("MobileViT", {"size": 100, "crop_size": 90}),
    ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "image_std": 0.47}),
    ("ConvNext", {"size": 96, "crop_pct": 0.9}),
    ("DPT", {"size": square(200), "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("DPT", {"size": square(200), "ensure_multiple_of": 32}),
    ("Detr", {"size": 200, "max_size": 301}),
]


@pytest.mark.parametrize(("name", "settings"), PROCESSORS)
def test_a_folders_processor_serves_its_onnx_file(name, settings, tmp_path):
    """The file has only the settings given, so the rest are the class's defaults."""
    written = {"image_processor_type": f"{name}ImageProcessor", **settings}
    (onnx_model(tmp_path) / "preprocessor_config.json").write_text(json.dumps(written))
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(tmp_path)
    expected = processor(PHOTO, return_tensors="np")["pixel_values"].flatten()
    np.testing.assert_allclose(seen(tmp_path), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"image_processor_type": "Swin2SRImageProcessor"}, "Swin2SRImageProcessor"),
        ({"do_color_quantize": True}, "do_color_quantize"),
        ({"do_pad": True, "pad_size": square(300)}, "pad_size"),
        ({"resample": 5}, "resample"),
        ({"size": {"max_height": 9, "max_width": 9}}, "size"),
        ({"do_center_crop": True, "crop_size": 300}, "crop_size"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(settings, word, tmp_path):
    written = {"image_processor_type": "ViTImageProcessor"} | settings
    onnx_model(tmp_path, "float[1,3,224,224]")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(written))
    with pytest.raises(package.Error, match=f"'{word}'.*imagenet"):
        seen(tmp_path)
    assert seen(tmp_path, "raw").size == 3 * 224 * 224


def test_configs_serve_the_folder_onnx_and_a_change_to_them_counts(tmp_path):
    onnx_model(tmp_path / "onnx", "float[1,8,8,3]")
    config = {"model_type": "vit", "id2label": {"1": "b", "0": "a"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for mean in 0.25, 0.75:
        nested = {"image_processor": {"size": 8, "image_mean": mean, "image_std": 1}}
        (tmp_path / "processor_config.json").write_text(json.dumps(nested))
        np.testing.assert_allclose(
            seen(tmp_path), stretched(8, 8).flatten() / 255 - mean, atol=1e-6
        )
    assert package.build(tmp_path).describe()["annotations"]["labels"] == ["a", "b"]


@pytest.mark.parametrize(
    "settings", [{"crop_mode": "squash", "input_size": [3, 40, 56]}, {"interpolation": "lanczos"}]
)
def test_timms_config_is_followed(settings, tmp_path):
    settings = {"input_size": [3, 56, 56], "crop_pct": 0.9, "mean": [0.1, 0.2, 0.3]} | settings
    config = {"architecture": "any", "pretrained_cfg": settings}
    (onnx_model(tmp_path) / "config.json").write_text(json.dumps(config))
    expected = timm.data.create_transform(**timm.data.resolve_data_config(settings))(PHOTO)
    np.testing.assert_allclose(seen(tmp_path), expected.flatten(), atol=1e-6)


def test_ultralytics_metadata_gives_the_recipe_and_the_labels(tmp_path):
    names = ["cat", "driver's seat", "both ' and \"", "猫, \\"]
    metadata = {"author": "Ultralytics", "names": str(dict(enumerate(names))), "imgsz": "[64, 64]"}
    expected = cropped(64, 64, Image.BILINEAR, (0, 1))(PHOTO).flatten()
    onnx_model(tmp_path, task="classify", **metadata)
    np.testing.assert_allclose(seen(tmp_path), expected, atol=1e-6)
    onnx_model(tmp_path, task="detect", **metadata)
    assert seen(tmp_path, {"result": {"kind": "tensors"}})[0] == np.float32(114 / 255)
    assert package.build(tmp_path).describe()["annotations"]["labels"] == names


def test_a_transformer_with_no_processor_needs_a_recipe_and_keeps_its_own_size(tmp_path):
    folder, reference = CASES["clip"].write(tmp_path)
    np.save(tmp_path / "photo.npy", PIXELS)
    said = brazen("run", folder, "photo.npy", status=2, cwd=tmp_path).stderr
    assert "no preprocessor_config.json" in said
    brazen("run", folder, "photo.npy", "--recipe", "clip", "--device", "cpu", cwd=tmp_path)
    expected = reference(NAMED["clip"]()[None])["image_embeds"].detach()
    assert error(np.load(tmp_path / "out/embeddings.npy"), expected) < 1e-4


def test_an_export_keeps_its_recipe_and_labels(tmp_path):
    folder, _ = CASES["resnet"].write(tmp_path / "model")
    brazen("export", folder, "-o", tmp_path / "exported.onnx", "--precision", "fp32")
    first, second = (
        package.build(path, device="cpu").predict(PIXELS)
        for path in (folder, tmp_path / "exported.onnx")
    )
    assert [each.label for each in second.top] == [each.label for each in first.top]
    assert error(second.probabilities, first.probabilities) < 1e-4
