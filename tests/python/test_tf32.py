"""Plans whose products round their factors to TF32."""

import json

import numpy as np
import pytest
import torch
from harness import brazen, error, run_tensors
from hazards import TOKENS, WIDTH, export, hazard, linear
from torch import nn

# A plan for an absent GPU is checked on the CPU, which rounds as that GPU would.
PLACES = [
    pytest.param(("--target", "sm_86", "--device", "cpu"), id="absent"),
    pytest.param(("--device", "cuda"), id="cuda", marks=pytest.mark.gpu),
]


def build(model, folder, *options):
    torch.manual_seed(0)
    x, engine = torch.randn(1, TOKENS, WIDTH), folder / "engine.brz"
    model = model()
    path = export(model, x, folder / "model.onnx")
    done = brazen("build", path, "-o", engine, "--precision", "tf32", "--json", *options)
    return json.loads(done.stdout), done.stderr, x.numpy(), model(x).detach().numpy()


def cancelling():
    """The second layer's rows sum to zero, so the mean of 3000 leaves only its rounding errors."""
    centred = linear()
    centred.weight.data -= centred.weight.data.mean(1, keepdim=True)
    return hazard(linear(5, 3000), nn.ReLU(), centred)


def beyond_fp16():
    return nn.Sequential(linear(1e9), nn.ReLU(), linear(1e-18), linear(1e9))


@pytest.mark.parametrize("place", PLACES)
def test_it_has_fp32s_range_and_fp16s_digits(place, tmp_path):
    engine, _, x, expected = build(beyond_fp16, tmp_path, *place)
    check = engine["checks"]["tf32"]
    assert [plan["precision"] for plan in engine["plans"]] == ["tf32"]
    assert check["tolerance"] == 1e-2 and check["widened"] == [] and 1e-4 < check["error"] < 1e-3
    if "cuda" in place:
        result = run_tensors(tmp_path / "engine.brz", {"x": x}, tmp_path, *place)["y"]
        assert 1e-4 < error(result, expected) < 1e-3
        assert json.loads(brazen("compare", tmp_path / "engine.brz", "--json").stdout)["passed"]


@pytest.mark.parametrize("place", PLACES)
def test_a_product_that_cancels_gets_its_digits_back(place, tmp_path):
    engine, log, _, _ = build(cancelling, tmp_path, *place)
    check = engine["checks"]["tf32"]
    assert "plain tf32 gives" in log and check["error_before"] > 1e-2 > check["error"]
    assert engine["plans"][0]["precision"] == "tf32" and 0 < engine["plans"][0]["fp32_share"] < 1


@pytest.mark.parametrize("place", PLACES)
def test_kept_layers_are_exact(place, tmp_path):
    engine, *_ = build(beyond_fp16, tmp_path, *place, "--keep-fp32", "*")
    assert engine["checks"]["tf32"]["error"] < 1e-5


@pytest.mark.parametrize("target", ["cpu", "sm_75"])
def test_a_device_without_it_gets_fp32(target, tmp_path):
    engine, log, x, expected = build(beyond_fp16, tmp_path, "--target", target, "--device", "cpu")
    assert f"{target} has no TF32" in log and engine["plans"][0]["precision"] == "fp32"
    result = run_tensors(tmp_path / "engine.brz", {"x": x}, tmp_path, "--device", "cpu")["y"]
    assert result.dtype == np.float32 and error(result, expected) < 1e-5


def test_an_export_refuses_it(tmp_path):
    path = export(linear(), torch.zeros(1, WIDTH), tmp_path / "model.onnx")
    done = brazen("export", path, "-o", tmp_path / "out.onnx", "--precision", "tf32", status=2)
    assert "fp32 or fp16" in done.stderr
