"""Published weights, straight from the hub, against the libraries that they were published for."""

import json

import brazen as package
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
        assert error(np.load(tmp_path / "embeddings.npy"), expected["pooler_output"]) < 1e-3


@torch.no_grad()
def test_vit_gives_transformers_probabilities():
    name, photo = "google/vit-base-patch16-224", Image.fromarray(skimage.data.chelsea())
    model, prepare = with_transformers(transformers.ViTForImageClassification)(name)
    expected = model(prepare(photo))["logits"][0].softmax(0)
    classes = package.build(name, device="cpu").predict(photo)
    np.testing.assert_allclose(classes.probabilities, expected, atol=1e-4)
    assert "cat" in classes.top[0].label


@torch.no_grad()
def test_detr_finds_transformers_boxes():
    name, photo = "facebook/detr-resnet-50", Image.fromarray(skimage.data.coffee())
    model = transformers.DetrForObjectDetection.from_pretrained(name)
    size = {"shortest_edge": 320, "longest_edge": 1333}  # a sixth of the work at its own
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", size=size)
    outputs = model(**processor(photo, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.5, [photo.size[::-1]])
    found = package.build(name, device="cpu").predict(photo, recipe={"resize": {"size": 320}})
    order = expected["scores"].argsort(descending=True)
    assert list(found.labels) == [
        model.config.id2label[i] for i in expected["labels"][order].tolist()
    ]
    assert "cup" in found.labels
    np.testing.assert_allclose(found.scores, expected["scores"][order], atol=1e-3)
    np.testing.assert_allclose(found.boxes, expected["boxes"][order], atol=1)
