"""Published weights, straight from the hub, against the libraries that they were published for."""

import json

import numpy as np
import pytest
import skimage.data
import timm
import torch
import transformers
from harness import brazen, error, run_tensors
from PIL import Image


def with_transformers(kind):
    def load(name):
        model = kind.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        return lambda x: dict(
            model(x)
        ), lambda photo: processor(photo, return_tensors="pt").pixel_values

    return load


def with_timm(name):
    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda x: {"logits": model(x)}, lambda photo: transform(photo)[None]


MODELS = {
    "microsoft/resnet-50": (with_transformers(transformers.ResNetForImageClassification), 25557032),
    "timm/resnet18.a1_in1k": (with_timm, 11689512),
    "facebook/dinov2-small": (with_transformers(transformers.Dinov2Model), 22056576),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_published_model_matches(name, tmp_path):
    load, parameters = MODELS[name]
    report = json.loads(brazen("inspect", name, "--json", "--device", "cpu").stdout)
    assert report["annotations"]["parameters"] == parameters
    model, prepare = load(name)
    photo = Image.fromarray(skimage.data.chelsea())
    square = prepare(photo)
    for pixels in square, square[..., 28:154, :]:
        results = run_tensors(name, {"input": pixels}, tmp_path, "--device", "cpu")
        for output, expected in model(pixels).items():
            assert error(results[output], expected) < 1e-4

    np.save(tmp_path / "photo.npy", np.asarray(photo))
    done = brazen("run", name, tmp_path / "photo.npy", "-o", tmp_path, "--json", "--device", "cpu")
    expected = model(square)
    if "logits" in expected:
        top, ours = expected["logits"][0].softmax(0).topk(5), json.loads(done.stdout)["top"]
        assert [item["index"] for item in ours] == top.indices.tolist()
        assert error([item["probability"] for item in ours], top.values) < 1e-3
    else:
        (path,) = tmp_path.glob("photo*/pooler_output.npy")
        assert error(np.load(path).ravel(), expected["pooler_output"][0]) < 1e-3
