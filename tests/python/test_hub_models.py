"""brazen.build of models that only transformers or timm can load."""

import json

import brazen
import numpy as np
import photos
import pytest
import safetensors.torch
import timm
import torch
import transformers
from checkpoints import seed_module
from harness import brazen as command
from harness import error
from PIL import Image


@pytest.fixture
def convnext(tmp_path):
    sizes = {"num_stages": 1, "hidden_sizes": [8], "depths": [1]}
    config = transformers.ConvNextConfig(**sizes, id2label=dict(enumerate("abc")))
    seed_module(transformers.ConvNextForImageClassification(config)).save_pretrained(tmp_path)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(tmp_path)
    return tmp_path


def edit_config(folder, **members):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def test_a_model_of_transformers_gets_its_recipe_and_labels(convnext):
    (convnext / "own.py").write_text("raise SystemExit('the code of a repository ran')")
    edit_config(convnext, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    engine = brazen.build(convnext, device="cpu")
    module = transformers.ConvNextForImageClassification.from_pretrained(convnext)
    photo = Image.fromarray(photos.photo())
    pixels = transformers.ConvNextImageProcessor.from_pretrained(convnext)(
        photo, return_tensors="pt"
    )
    expected = module(**pixels).logits[0].detach()
    assert error(engine.predict(photo).logits, expected) < 1e-2

    engine.save(convnext / "m.brz")
    photo.save(convnext / "photo.png")
    printed = command("run", "m.brz", "photo.png", "--json", "--device", "cpu", cwd=convnext).stdout
    assert json.loads(printed)["top"][0]["label"] == "abc"[expected.argmax()]
    batch = torch.randn(3, 3, 32, 32)
    assert error(engine(batch), module(batch).logits.detach()) < 1e-5


def test_a_model_of_timm_gets_its_recipe_and_imagenets_labels(tmp_path):
    module = seed_module(timm.create_model("test_efficientnet.r160_in1k"))
    timm.models.save_for_hf(module, tmp_path, safe_serialization=True)
    engine = brazen.build(tmp_path, device="cpu", batch=2)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    photo = Image.fromarray(photos.photo())
    classes, expected = engine.predict(photo), module(prepare(photo)[None])[0].detach()
    assert error(classes.logits, expected) < 1e-3
    info = timm.data.ImageNetInfo()
    assert classes.top[0].label == info.index_to_description(int(np.argmax(expected)))


def test_missing_weights_are_not_made_up(convnext):
    weights = safetensors.torch.load_file(convnext / "model.safetensors")
    del weights["classifier.weight"]
    safetensors.torch.save_file(weights, convnext / "model.safetensors", {"format": "pt"})
    with pytest.raises(brazen.InputError, match=r"lacks 1 tensors.*classifier\.weight"):
        brazen.build(convnext, device="cpu")


def test_a_model_that_needs_its_own_code_is_refused(convnext):
    edit_config(convnext, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(brazen.UnsupportedError, match="never runs a repository's own code"):
        brazen.build(convnext, device="cpu")
