"""Reordered or tied rows of a top-k are no error, and a wrong row still is."""

import json

import brazen as package
import numpy as np
import pytest
import torch
from harness import brazen
from hazards import WIDTH, Function, export, healthy, linear
from torch import nn

QUERIES, KEPT = 600, 200


class Detector(nn.Module):
    """Picks queries, works on them and picks again, as RT-DETR does. Its scores lie close."""

    def __init__(self, offset=0.0):
        super().__init__()
        self.encoder, self.decoder = healthy(), healthy()
        self.first, self.second = linear(1, offset, outputs=1), linear(outputs=5)
        self.box = linear(outputs=4)

    def forward(self, x):
        x = self.encoder(x)
        places = self.first(x)[..., 0].topk(KEPT).indices
        x = self.decoder(x.gather(1, places[..., None].expand(-1, -1, WIDTH)))
        scores, places = self.second(x).sigmoid().flatten(1).topk(KEPT)
        return scores, places % 5, self.box(x).gather(1, (places // 5)[..., None].expand(-1, -1, 4))


def detector(folder, offset=0.0):
    torch.manual_seed(0)
    model, x = Detector(offset), torch.randn(1, QUERIES, WIDTH)
    names = ["scores", "labels", "boxes"]
    path = export(model, x, folder / "detector.onnx", output_names=names)
    results = {name: y.detach().numpy() for name, y in zip(names, model(x), strict=True)}
    return path, {"x": x.numpy()} | results


def compare(*arguments, status=0):
    return json.loads(brazen("compare", *arguments, "--json", status=status).stdout)


def test_a_healthy_detector_has_nothing_widened(device, tmp_path):
    path, tensors = detector(tmp_path)
    engine = package.build(path, precision="fp16", device=device)
    assert engine.describe()["checks"]["fp16"]["widened"] == []
    assert (engine(tensors["x"])["labels"] != tensors["labels"]).mean() > 0.02


def test_scores_that_fp16_cannot_tell_apart_are_widened(device, tmp_path):
    path, tensors = detector(tmp_path, offset=1000.0)
    options = ["--precision", "fp16", "--device", device]
    failed = compare(path, *options, "--no-check", status=1)["outputs"]
    assert {row.get("choice") for row in failed if not row["passed"]} == {True}
    engine = package.build(path, precision="fp16", device=device)
    assert 0 < len(engine.describe()["checks"]["fp16"]["widened"]) <= 4
    assert np.allclose(engine(tensors["x"])["scores"], tensors["scores"], atol=5e-3)


@pytest.mark.parametrize("spoilt", [None, "boxes", "labels"])
def test_against_stored_results_only_a_wrong_row_fails(spoilt, device, tmp_path):
    path, tensors = detector(tmp_path)
    if spoilt:
        tensors[spoilt][0, :3] += 1
    np.savez(tmp_path / "torch.npz", **tensors)
    options = ["--precision", "fp16", "--device", device, "--reference", tmp_path / "torch.npz"]
    report = compare(path, *options, "--layers", status=1 if spoilt else 0)
    assert [row["name"] for row in report["outputs"] if not row["passed"]] == [spoilt] * bool(
        spoilt
    )


@pytest.mark.parametrize("scores", ["input", "floats", "integers"])
def test_ties_may_fall_either_way_but_a_worse_place_fails(scores, tmp_path):
    prepare = {"input": lambda x: x, "floats": torch.relu, "integers": lambda x: x.long()}[scores]
    x = torch.tensor([[0.0, 5, 0, 3, 0, 0, 3, 0]])
    model = Function(lambda x: prepare(x).topk(5).indices)
    path = export(model, x, tmp_path / "top.onnx")
    for places, status in (([1, 6, 3, 7, 2], 0), ([1, 6, 7, 3, 2], 1), ([1, 6, 3, 7, 8], 1)):
        np.savez(tmp_path / "ties.npz", x=x.numpy(), y=np.array([places]))
        compare(path, "--reference", tmp_path / "ties.npz", "--device", "cpu", status=status)


def test_a_map_of_classes_may_differ_where_they_nearly_tie(tmp_path):
    torch.manual_seed(0)
    twins = nn.Conv2d(3, 8, 3)
    twins.weight.data[4:] = twins.weight.data[:4] * (1 + 1e-4)
    twins.bias.data[4:] = twins.bias.data[:4]
    model, x = nn.Sequential(twins, Function(lambda x: x.argmax(1))), torch.randn(1, 3, 32, 32)
    engine = package.build(export(model, x, tmp_path / "m.onnx"), precision="fp16", device="cpu")
    assert engine.describe()["checks"]["fp16"]["widened"] == []
    classes, expected = engine(x.numpy()), model(x).numpy()
    assert (classes != expected).mean() > 0.1 and (classes % 4 != expected % 4).mean() < 0.01


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kept", [slice(1), slice(2)], ids=["values", "both"])
def test_an_unsorted_top_k_may_have_any_order(kept, precision):
    torch.manual_seed(0)
    model = nn.Sequential(linear(), Function(lambda x: x.topk(100, 1, sorted=False)[kept]))
    x = torch.randn(1, 150, WIDTH)
    fast = package.compile(model, (x,), precision=precision, device="cpu")
    assert not torch.allclose(fast(x)[0], model(x)[0], atol=0.1)
    assert torch.allclose(fast(x)[0], model(x)[0].sort(1, descending=True).values, atol=1e-2)


def test_unpooling_may_take_another_of_two_nearly_equal_pixels():
    def pool_and_unpool(x):
        return nn.functional.max_unpool2d(*nn.functional.max_pool2d(x, 2, return_indices=True), 2)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), Function(pool_and_unpool), nn.Conv2d(8, 3, 3))
    fast = package.compile(model, (torch.randn(1, 3, 66, 66),), precision="fp16", device="cpu")
    assert fast.engine.describe()["checks"]["fp16"]["widened"] == []


class Head(nn.Module):
    """Joins boxes and scores as YOLO does. Its logits are off by about 0.03."""

    def __init__(self, usual_logit):
        super().__init__()
        self.features, self.logits = nn.Linear(WIDTH, 16), nn.Linear(16, 40)
        self.features.bias.data.fill_(200)
        self.logits.bias.data = usual_logit - 200 * self.logits.weight.data.sum(1)

    def forward(self, x):
        return torch.cat([x[..., :4] * 600, self.logits(self.features(x).relu()).sigmoid()], 2)


class SetHead(Head):
    """Takes the best of a softmax that has a class for no object, as DETR does."""

    def forward(self, x):
        logits = self.logits(self.features(x).relu())
        scores = nn.functional.pad(logits[..., :2], (0, 1)).softmax(2)[..., :-1]
        return scores.flatten(1).topk(KEPT).values


@pytest.mark.parametrize("head", [Head, SetHead])
@pytest.mark.parametrize(("usual_logit", "is_widened"), [(-9, False), (0, True)])
def test_scores_near_zero_are_judged_as_their_logits(
    device, tmp_path, head, usual_logit, is_widened
):
    torch.manual_seed(0)
    path = export(head(usual_logit), torch.randn(1, QUERIES, WIDTH), tmp_path / "head.onnx")
    engine = package.build(path, precision="fp16", device=device)
    assert bool(engine.describe()["checks"]["fp16"]["widened"]) == is_widened
    plain = ["--precision", "fp16", "--no-check", "--device", device]
    compare(path, *plain, status=int(is_widened))
