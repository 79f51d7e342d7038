"""Pre- and post-processing, from a photo to the finished result, against the authors' own.

For the original layouts, data/upstream_results.npz holds what the authors' code (docs/models.md
names the commits) gave on the CPU in FP32: Depth Anything's `infer_image`, MoGe-2's `infer`, and
TimeSformer's frame sampling, scaling and three crops. For "scene", `infer` was given the heads of
photos.scene.
"""

import json
from pathlib import Path

import brazen as package
import numpy as np
import photos
import pytest
import timm
import torch
import transformers
from harness import brazen, error
from PIL import Image
from small_models import CASES
from torchvision.models import ResNet18_Weights

RECORDED = Path(__file__).parent / "data" / "upstream_results.npz"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SIZES = {"enlarged": (61, 83), "reduced": (509, 301)}


def recorded(name):
    with np.load(RECORDED) as file:
        return {key.split("/")[1]: file[key] for key in file if key.startswith(f"{name}/")}


def predict(folder, pixels, device, *model):
    np.save(folder / "photo.npy", pixels)
    options = ["--device", device, "--precision", "fp32", "--save", "npy", "-o", folder / "out"]
    brazen("run", *model, folder / "photo.npy", *options)
    return {p.stem.removeprefix("photo_"): np.load(p) for p in (folder / "out").rglob("*.npy")}


def torchvision_way(folder):
    return ResNet18_Weights.IMAGENET1K_V1.transforms()


def timm_way(folder):
    config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    return timm.data.create_transform(**timm.data.resolve_data_config(config))


def transformers_way(kind, backend="Pil", **settings):
    def way(folder):
        processor = getattr(transformers, f"{kind}ImageProcessor{backend}")(**IMAGENET | settings)
        processor.save_pretrained(folder)
        return lambda image: processor(image, return_tensors="pt").pixel_values[0]

    return way


WAYS = {
    "resnet-torchvision": torchvision_way,
    "resnet-timm": timm_way,
    "resnet": transformers_way("ConvNext", size={"shortest_edge": 224}, crop_pct=0.875, resample=3),
    "dinov2": transformers_way(
        "Bit", size={"shortest_edge": 256}, crop_size={"height": 224, "width": 224}
    ),
    "clip": transformers_way("CLIP", size=56, crop_size=56),
    "dinov3": transformers_way("DINOv3ViT", backend="", size=56),
}


@pytest.mark.parametrize("name", WAYS)
def test_photo_is_prepared_as_its_library_does(name, device, tmp_path):
    path, model = CASES[name].write(tmp_path)
    prepare = WAYS[name](tmp_path)
    for size in SIZES.values():
        pixels = photos.photo(*size)
        with torch.no_grad():
            expected = model(prepare(Image.fromarray(pixels))[None])
        results = predict(tmp_path, pixels, device, path)
        if "logits" not in expected:
            results = {"embedding": np.load(tmp_path / "out/embeddings.npy")}
            expected = {"embedding": expected.get("image_embeds", expected.get("pooler_output"))}
        for output, wanted in expected.items():
            assert error(results[output].reshape(wanted.shape), wanted) < 2e-5
        if "logits" in expected:
            assert error(results["probabilities"], expected["logits"][0].softmax(0)) < 2e-5


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
def test_depth_is_that_of_transformers(size, device, tmp_path):
    path, model = CASES["depth-anything"].write(tmp_path)
    settings = {"keep_aspect_ratio": True, "ensure_multiple_of": 14, "resample": 3} | IMAGENET
    processor = transformers.DPTImageProcessorPil(size={"height": 154, "width": 154}, **settings)
    processor.save_pretrained(path)
    pixels = photos.photo(*size)
    with torch.no_grad():
        raw = model(processor(Image.fromarray(pixels), return_tensors="pt").pixel_values)["output"]
    outputs = transformers.modeling_outputs.DepthEstimatorOutput(predicted_depth=raw)
    (expected,) = processor.post_process_depth_estimation(outputs, [size])
    depth = predict(tmp_path, pixels, device, path)["depth"]
    assert error(depth, expected["predicted_depth"]) < 1e-4


@pytest.mark.parametrize("version", ["v1", "v2", "indoor"])
def test_depth_is_that_of_the_original_code(version, device, tmp_path):
    name = f"depth-anything-original-{version}"
    depth = predict(tmp_path, photos.photo(), device, CASES[name].write(tmp_path)[0])["depth"]
    assert error(depth, recorded(name)["depth"]) < 1e-4


def check_geometry(results, expected, tolerance):
    mask = expected.pop("mask", np.ones((30, 41), bool))
    np.testing.assert_array_equal(results["mask"], mask)
    assert error(results["intrinsics"], expected.pop("intrinsics")) < tolerance
    for name, wanted in expected.items():
        assert error(results[name][mask], wanted[mask]) < tolerance, name
        np.testing.assert_array_equal(results[name][~mask], wanted[~mask])


@pytest.mark.parametrize("name", ["moge", "moge-normed", "moge-shuffled"])
def test_geometry_is_that_of_the_original_code(name, device, tmp_path):
    """Seeded weights fit no camera well, which makes the search for one sensitive to rounding."""
    path, _ = CASES[name].write(tmp_path)
    results = predict(tmp_path, photos.photo(30, 41), device, path, *CASES[name].flags.split())
    check_geometry(results, recorded(name), 1e-2)


@pytest.mark.parametrize(("name", "options"), [("scene", []), ("scene-fov", ["--fov-x", 50])])
def test_camera_is_that_of_the_original_code(name, options, device, tmp_path):
    model = photos.scene_model(tmp_path)
    results = predict(tmp_path, photos.photo(30, 41), device, *model, *options)
    check_geometry(results, recorded(name), 1e-4)


def test_true_camera_and_depth_are_recovered(device, tmp_path):
    model = photos.scene_model(tmp_path)
    results = predict(tmp_path, photos.photo(*photos.SCENE_SIZE), device, *model)
    field_of_view = 2 * np.degrees(np.arctan(0.5 / results["intrinsics"][0, 0]))
    assert field_of_view == pytest.approx(photos.SCENE_FOV, abs=0.01)
    assert error(results["depth"][8:], photos.scene()[1][8:]) < 1e-4
    assert np.isposinf(results["depth"][:8]).all()


@pytest.mark.parametrize(
    ("name", "clip"), [("timesformer", (300,)), ("timesformer-short", (50, 62, 41))]
)
def test_clip_is_sampled_and_cropped_as_the_original_code_does(name, clip, device, tmp_path):
    path, _ = CASES["timesformer"].write(tmp_path)
    logits = predict(tmp_path, photos.clip(*clip), device, path)["logits"]
    assert error(logits, recorded(name)["logits"]) < 1e-4


def test_python_predicts_as_the_original_code_does(device, tmp_path):
    def build(name):
        return package.build(CASES[name].write(tmp_path)[0], device=device, precision="fp32")

    name, pixels = "depth-anything-original-v2", photos.photo()
    engine = build(name)
    np.save(tmp_path / "photo.npy", pixels)
    forms = [
        pixels,
        Image.fromarray(pixels),
        torch.tensor(pixels).to(device),
        tmp_path / "photo.npy",
    ]
    depths = [engine.predict(form) for form in forms]
    engine.predict(255 - pixels)  # which must leave the earlier results alone
    assert max(error(depth, recorded(name)["depth"]) for depth in depths) < 1e-4
    with pytest.raises(package.InputError, match="u8 tensor HxWx3"):
        engine.predict(pixels / 255)

    check_geometry(build("moge").predict(photos.photo(30, 41)), recorded("moge"), 1e-2)
    classes, expected = build("timesformer").predict(photos.clip(300)), recorded("timesformer")
    assert error(classes.logits, expected["logits"]) < 1e-4
    assert [each.index for each in classes.top] == np.argsort(-expected["logits"])[:5].tolist()


@pytest.mark.parametrize("io_type", [[], ["--io-type", "fp16"]], ids=["fp32 ports", "fp16 ports"])
def test_fp16_engine_gives_nearly_the_same_depth(io_type, device, tmp_path):
    model = photos.brightness_model(tmp_path, 61, 83)
    np.save(tmp_path / "photo.npy", photos.photo())
    options = ["--device", device, "--precision", "fp16", *io_type, "--save", "npy"]
    brazen("run", *model, "photo.npy", *options, cwd=tmp_path)
    assert error(np.load(tmp_path / "out/photo_depth.npy"), photos.photo()[..., 1] / 255) < 1e-3


def test_with_blue_first_each_colour_keeps_its_own_mean(tmp_path):
    (tmp_path / "model.txt").write_text("brazen-graph 1\nx = input f32[1,3,8,8]\noutput x\n")
    plain, turned = (
        predict(tmp_path, photos.photo(), "cpu", tmp_path / "model.txt", *options)["x"]
        for options in (["--recipe=imagenet"], ["--recipe=imagenet", "--bgr"])
    )
    np.testing.assert_array_equal(turned, plain[:, ::-1])


def test_options_change_the_recipe(tmp_path):
    model, pixels = photos.echo_model(tmp_path, 61, 83), photos.photo()
    options = ["--bgr", "--mean", "0.1,0.2,0.3", "--std", "0.5"]
    given = predict(tmp_path, pixels, "cpu", *model, *options)["pixels"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(given, (pixels[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    for mean in ("0.1,0.2", "0.1,0.2,0.3,", "0.1;", "nan", "123.7,116.3,103.5"):
        done = brazen("run", *model, "photo.npy", "--mean", mean, status=2, cwd=tmp_path)
        assert f"--mean is '{mean}'" in done.stderr


def test_stripped_and_encoder_only_engines_take_photos(tmp_path):
    path, _ = CASES["moge"].write(tmp_path)
    pixels = photos.photo(30, 41)
    brazen("build", path, "--size", "41x30", "--strip", "--device=cpu", "-o", tmp_path / "all.brz")
    check_geometry(predict(tmp_path, pixels, "cpu", tmp_path / "all.brz"), recorded("moge"), 1e-2)

    options = ["--size", "41x30", "--outputs", "features,cls_token", "--device=cpu"]
    brazen("build", path, *options, "-o", tmp_path / "encoder.brz")
    results = predict(tmp_path, pixels, "cpu", tmp_path / "encoder.brz")
    image = (pixels / np.float32(255)).transpose(2, 0, 1)[None]
    for name, expected in package.load(tmp_path / "encoder.brz", "cpu")(image).items():
        assert error(results[name], expected) < 1e-4
