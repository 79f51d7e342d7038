"""FP16 builds check themselves against FP32, and widen what they must."""

import functools
import json

import checkpoints
import numpy as np
import onnx
import pytest
import torch
from brazen import build as build_engine
from harness import brazen, error, run_tensors
from hazards import (
    HAZARDS,
    TOKENS,
    WIDTH,
    Block,
    Function,
    export,
    hazard,
    healthy,
    linear,
    zero_even_rows,
)
from onnx.reference import ReferenceEvaluator
from small_models import TIMESFORMER_FILE
from torch import nn

ORDINARY_CHANNELS = [channel for channel in range(WIDTH) if channel != 7]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a model's file, an input that the check has never seen, and PyTorch's result."""

    @functools.cache
    def make(name):
        torch.manual_seed(0)
        model, x = (HAZARDS | OTHERS)[name](), torch.randn(1, TOKENS, WIDTH)
        path = export(model, x, tmp_path_factory.mktemp(name) / "model.onnx")
        return path, x.numpy(), model(x).detach().numpy()

    return make


class Conditional(nn.Module):
    """Overflows only on inputs far larger than the built-in samples."""

    def __init__(self):
        super().__init__()
        self.up, self.down = linear(100), linear(0.01)

    def forward(self, x):
        return self.down(self.up(x).relu())


OTHERS = {
    "healthy": lambda: hazard(Block(), Block()),
    "offset-stream": lambda: nn.Sequential(
        linear(1, 3000), *(Block(3) for _ in range(8)), nn.LayerNorm(WIDTH)
    ),
    "unit-length": lambda: hazard(
        linear(5), zero_even_rows, lambda x: nn.functional.normalize(x, dim=-1)
    ),
    "conditional": Conditional,
    "huge-output": lambda: nn.Sequential(linear(), Function(lambda x: x * 1e5)),
}


def build(model, folder, *options, precision="fp16"):
    engine = folder / "engine.brz"
    done = brazen("build", model, "-o", engine, "--precision", precision, "--json", *options)
    return engine, json.loads(done.stdout)["checks"].get(precision), done.stderr


def layers_of(engine, *options):
    return json.loads(brazen("compare", engine, "--layers", "--json", *options).stdout)["layers"]


@pytest.mark.parametrize("name", HAZARDS)
def test_hazard_is_repaired_and_its_neighbours_stay_fp16(exported, name, device, tmp_path):
    model, x, expected = exported(name)
    engine, check, _ = build(model, tmp_path, "--device", device)
    result = run_tensors(engine, {"x": x}, tmp_path, "--device", device)["y"]
    assert result.dtype == np.float32
    assert error(result, expected) < 1e-2
    assert error(result[..., ORDINARY_CHANNELS], expected[..., ORDINARY_CHANNELS]) < 1e-2
    assert check["met"] and check["error"] < 1e-2 and len(check["widened"]) <= 4

    neighbours = {"before.1"} if "outlier" in name else {"before.1", "after.0", "after.1.1"}
    assert neighbours.isdisjoint(value["module"] for value in check["widened"])
    types = {layer["module"]: layer["dtype"] for layer in layers_of(engine, "--device", device)}
    if device == "cuda":  # where two products are faster as one kernel, nothing between is stored
        neighbours &= types.keys()
        assert "outlier" in name or neighbours & {"after.0", "after.1.1"}
    assert all(types[module] == "f16" for module in neighbours)


@pytest.mark.parametrize(
    "name",
    [
        "large-activation",
        "small-activation",
        "hidden-by-outlier",
        "norm-of-large-mean",
        "channels-first-large-mean",
        "normalize-zeros",
        "exp-of-12",
    ],
)
def test_without_the_check_the_hazard_is_real_and_compare_finds_it(exported, name, tmp_path):
    model, x, expected = exported(name)
    engine, check, _ = build(model, tmp_path, "--device", "cpu", "--no-check")
    assert check is None and "not checked" in brazen("inspect", engine).stdout
    result = run_tensors(engine, {"x": x}, tmp_path, "--device", "cpu")["y"]
    missed_by = error(result[..., ORDINARY_CHANNELS], expected[..., ORDINARY_CHANNELS])
    # The guard mends an overflow as it happens. Only the check finds the other hazards.
    assert missed_by < 1e-3 if name in ("exp-of-12", "large-activation") else not missed_by < 0.1
    lines = brazen("compare", engine, "--layers", "--device", "cpu", status=1).stdout.splitlines()
    assert lines[-1].startswith("the error first jumps at") and "hazard" in lines[-1]


def test_pytorchs_normalize_takes_rows_of_zeros_even_unchecked(exported, tmp_path):
    model, x, expected = exported("unit-length")
    options = ["--device", "cpu", "--precision", "fp16", "--no-check"]
    assert error(run_tensors(model, {"x": x}, tmp_path, *options)["y"], expected) < 2e-3


def test_the_plain_error_alone_would_miss_what_an_outlier_hides(exported, tmp_path):
    model, x, expected = exported("hidden-by-outlier")
    options = ["--device", "cpu", "--precision", "fp16", "--no-check"]
    assert error(run_tensors(model, {"x": x}, tmp_path, *options)["y"], expected) < 1e-2
    (output,) = json.loads(brazen("compare", model, "--json", *options, status=1).stdout)["outputs"]
    assert output["error"] < 1e-2 < output["hidden_error"]


def test_large_logits_widen_q_and_k_even_if_no_sample_has_a_near_tie(exported, tmp_path):
    _, check, _ = build(exported("large-logits")[0], tmp_path, "--device", "cpu")
    widened = {entry["module"] for entry in check["widened"]}
    assert {"hazard.0.q", "hazard.0.k"} <= widened and "hazard.0.fc1" not in widened


def test_a_residual_stream_with_a_large_mean_is_all_that_is_widened(exported, tmp_path):
    model, x, expected = exported("offset-stream")
    engine, _, _ = build(model, tmp_path, "--device", "cpu")
    assert error(run_tensors(engine, {"x": x}, tmp_path, "--device", "cpu")["y"], expected) < 1e-2
    wide = [layer for layer in layers_of(engine, "--device", "cpu") if layer["dtype"] != "f16"]
    assert len(wide) > 12 and all(layer["rms"] > 2000 for layer in wide[:-1])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear(0.02)

    def forward(self, x):
        return x + self.layer(x).tanh()


def test_a_drifting_residual_stream_is_stored_wide_and_multiplied_narrow(tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(*(Residual() for _ in range(60))), torch.randn(1, TOKENS, WIDTH)
    path = export(model, x, tmp_path / "model.onnx")
    engine, check, notes = build(path, tmp_path, "--device", "cpu", "--tolerance", 1e-3)
    assert check["widened"] and all(value["storage_only"] for value in check["widened"])
    assert json.loads(brazen("inspect", engine, "--json").stdout)["plans"][0]["fp32_share"] == 0
    result = run_tensors(engine, {"x": x}, tmp_path, "--device", "cpu")["y"]
    assert error(result, model(x).detach()) < 1e-3 and "warning" not in notes


def test_timesformer_with_a_growing_residual_stream(device, tmp_path):
    weights = checkpoints.timesformer_weights(64, depth=12, frames=2, grid=2, classes=7)
    for block in range(12):
        for part in "weight", "bias":
            weights[f"model.blocks.{block}.mlp.fc2.{part}"] *= 3.0 ** (block + 1)
    torch.save({"model_state": weights}, model := tmp_path / TIMESFORMER_FILE)
    options = ["--device", device, "--shapes", "input:1x3x2x32x32"]
    engine, check, _ = build(model, tmp_path, *options)
    assert check["met"] and check["error_before"] is None

    layers = layers_of(engine, "--device", device)
    blocks = [
        [layer for layer in layers if f"blocks.{block}." in layer["module"] + "."]
        for block in range(12)
    ]
    assert max(layer["peak"] for layer in blocks[6]) > 256
    for block in blocks:
        assert len(block) >= 6 and all(layer["error"] < 1e-2 for layer in block)
        assert any(layer["dtype"] == "f16" for layer in block)
    assert all(layer["dtype"] == "f16" for layer in blocks[0])


def test_a_healthy_model_has_nothing_widened(exported, device, tmp_path):
    engine, check, _ = build(exported("healthy")[0], tmp_path, "--device", device)
    assert check["widened"] == check["input_ranges"] == [] and 1e-5 < check["error"] < 1e-2
    text = brazen("inspect", engine).stdout
    assert "nothing widened" in text and "photo-like" in text and "checkerboard" in text


def pale_photo(noise):
    grey = (230 + noise * torch.randn(1, 3, 32, 32)).round() / 255
    return (grey - 0.45) / 0.225


@pytest.mark.parametrize("eps", [1e-5, 1e-4])
@pytest.mark.parametrize("own_samples", [False, True], ids=["built-in", "own"])
def test_pale_photos_meet_the_tolerance(eps, own_samples, device, tmp_path):
    norm = nn.InstanceNorm2d(16, eps=eps)
    np.save(tmp_path / "x.npy", np.linspace(-2, 2.4, 3072, dtype="f4").reshape(1, 3, 32, 32))
    samples = ["--samples", tmp_path / "x.npy"] if own_samples else []
    torch.manual_seed(0)
    first = nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect")
    model = nn.Sequential(first, norm, nn.ReLU(), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 3, 3))
    path = export(model, pale_photo(1), tmp_path / "model.onnx")
    engine, check, _ = build(path, tmp_path, "--device", device, *samples)
    assert check["met"] and 0 < len(check["widened"]) <= 4
    for noise in 2.5, 0.75, 0.25:
        x = pale_photo(noise)
        result = run_tensors(engine, {"x": x}, tmp_path, "--device", device)["y"]
        assert error(result, model(x).detach()) < 1e-2


@pytest.mark.parametrize("resizes", [False, True], ids=["patches", "resized patches"])
def test_a_patch_embedding_keeps_a_pale_photos_digits(resizes, device, tmp_path):
    """Its filters see only differences and are exact in FP16, so the pixels make the error."""
    torch.manual_seed(0)
    patches = nn.Conv2d(3, 32, 8, 8, bias=False)
    halves = torch.randint(-8, 9, (32, 3, 8, 4)) / 8
    patches.weight.data = torch.cat([halves, -halves], -1)
    before = [nn.Upsample(size=40, mode="bilinear"), Function(lambda x: 1.1 * x - 0.3)] * resizes
    model = nn.Sequential(*before, patches, Function(lambda x: x.permute(0, 2, 3, 1)))
    model.append(nn.LayerNorm(32))
    x = pale_photo(0.5)
    path, expected = export(model, x, tmp_path / "m.onnx"), model(x).detach()
    for options, is_right in ([], True), (["--skip-passes", "split-pixels"], False):
        engine, _, _ = build(path, tmp_path, "--device", device, "--no-check", *options)
        result = run_tensors(engine, {"x": x}, tmp_path, "--device", device)["y"]
        assert (error(result, expected) < 2e-3) == is_right


def test_an_error_that_grows_by_degrees_on_pale_photos_is_repaired_too(tmp_path):
    torch.manual_seed(1)
    layers = []
    for inputs in [3] + [16] * 9:
        layers += [nn.Conv2d(inputs, 16, 3, padding=1, padding_mode="reflect")]
        layers += [nn.GroupNorm(4, 16), nn.SiLU()]
    model, x = nn.Sequential(*layers), pale_photo(0.5)
    path, expected = export(model, x, tmp_path / "m.onnx"), model(x).detach()
    for options, is_right in ([], True), (["--no-check"], False):
        engine, _, _ = build(path, tmp_path, "--device", "cpu", *options)
        result = run_tensors(engine, {"x": x}, tmp_path, "--device", "cpu")["y"]
        assert (error(result, expected) < 1e-2) == is_right


def test_a_norm_over_a_larger_picture_is_in_another_size_class(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.InstanceNorm2d(4))
    path = export(model, pale_photo(1), tmp_path / "m.onnx", dynamic_axes={"x": [2, 3]})
    sizes = ["--size=16x16", "--size=20x24", "--size=64x64"]
    assert len(build(path, tmp_path, "--device", "cpu", *sizes)[1]["size_classes"]) == 2


def centred(x, mean):
    return (x - mean(x)) / (mean((x - mean(x)).square()) + 1e-5).sqrt()


def pixel_mean(x):
    return x.mean((2, 3), keepdim=True)


POOLINGS = {
    "two passes": (lambda x: centred(x, pixel_mean), 2),
    "by rows": (lambda x: centred(x, lambda y: y.mean(3, True).mean(2, True)), 2),
    "one pass": (lambda x: pixel_mean(x * x) - pixel_mean(x).square(), 2),
    "joined": (lambda x: x * torch.cat([pixel_mean(x), x.amax((2, 3), True)], 1)[:, 2:6], 2),
    "over channels": (lambda x: centred(x, lambda y: y.mean(1, True)), 1),
    "classifier": (lambda x: torch.cat([x[..., 0, 0], x.mean((2, 3))], 1).softmax(1), 1),
}


@pytest.mark.parametrize("name", POOLINGS)
def test_a_norm_that_is_spelled_out_depends_on_size_too(name, tmp_path):
    function, classes = POOLINGS[name]
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), Function(function))
    path = export(model, pale_photo(1), tmp_path / "m.onnx", dynamic_axes={"x": [2, 3]})
    check = build(path, tmp_path, "--device", "cpu", "--size=16x16", "--size=64x64")[1]
    assert len(check["size_classes"]) == classes


def test_bf16_has_the_range_without_widening(exported, device, tmp_path):
    model, x, expected = exported("large-activation")
    engine, check, _ = build(model, tmp_path, "--device", device, precision="bf16")
    result = run_tensors(engine, {"x": x}, tmp_path, "--device", device)["y"]
    assert check["widened"] == [] and 2e-3 < error(result, expected) < 4e-2


def test_an_fp16_onnx_file_is_protected_too(device, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(linear(3e4), nn.ReLU(), linear(1e-3)).half()
    x = torch.randn(1, TOKENS, WIDTH).half()
    path = export(model, x, tmp_path / "half.onnx")
    assert onnx.load(path).graph.initializer[0].data_type == onnx.TensorProto.FLOAT16
    assert not model(x).isfinite().all()
    result = run_tensors(path, {"x": x}, tmp_path, "--device", device, "--precision", "fp16")["y"]
    assert result.dtype == np.float16 and error(result, model.float()(x.float()).detach()) < 1e-2


def test_an_engine_for_an_absent_gpu_is_checked_by_emulation(exported, tmp_path):
    model = exported("exp-of-12")[0]
    _, check, _ = build(model, tmp_path, "--target", "sm_90", "--device", "cpu")
    assert check["emulated"] and [entry["reason"] for entry in check["widened"]] == ["too large"]


class Rotary(nn.Module):
    """One channel of q passes FP16's range until it is turned, and meets only zeros of k."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.qkv.bias.data[0] = 1e5
        self.qkv.weight.data[[16, 24]] = self.qkv.bias.data[[16, 24]] = 0

    def forward(self, x):
        def turn(x):
            return 0.2 * x + 0.1 * torch.cat([-x[..., 8:], x[..., :8]], -1)

        q, k, v = self.qkv(x).split(16, -1)
        return (turn(q) @ turn(k).transpose(1, 2)).softmax(-1) @ v


@pytest.mark.parametrize(("tokens", "is_stored"), [(24, False), (8, True)])
def test_emulation_rounds_only_what_the_gpus_steps_store(tokens, is_stored, tmp_path):
    """A product of more than 8 rows turns its results in registers."""
    torch.manual_seed(0)
    path = export(Rotary(), torch.zeros(1, tokens, 16), tmp_path / "model.onnx")
    _, check, _ = build(path, tmp_path, "--target", "sm_90", "--device", "cpu")
    assert check["met"] and bool(check["widened"]) == is_stored


def test_later_shapes_follow_the_record(device, tmp_path):
    torch.manual_seed(0)
    model, x = HAZARDS["exp-of-12"](), torch.randn(3, TOKENS, WIDTH)
    path = export(model, x, tmp_path / "model.onnx", dynamic_axes={"x": [0]})
    engine, _, _ = build(path, tmp_path, "--batch", 1, "--device", device)
    result = run_tensors(engine, {"x": x}, tmp_path, "--device", device)["y"]
    assert error(result, model(x).detach()) < 1e-2


class WeightedMean(nn.Module):
    """Its sums overflow on many pixels, or on pixels from 0 to 255."""

    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Conv2d(3, 8, 1), nn.Linear(8, 10)

    def forward(self, x):
        features = self.features(x).relu()
        weights = 1 + features.mean(1, keepdim=True)
        return self.head((features * weights).sum((2, 3)) / weights.sum((2, 3)))


class Shares(WeightedMean):
    """Each of many pixels' shares is too small for FP16, which no overflow gives away."""

    def forward(self, x):
        features = self.features(x).flatten(2)
        shares = features.softmax(-1) / 256
        return self.head((shares @ features.transpose(1, 2)).mean(1) * 256)


def of_any_size(kind, folder):
    torch.manual_seed(0)
    model, axes = kind(), {"x": {0: "n", 2: "h", 3: "w"}}
    return model, export(model, torch.zeros(1, 3, 16, 16), folder / "m.onnx", dynamic_axes=axes)


@pytest.mark.parametrize("kind", [WeightedMean, Shares])
@pytest.mark.parametrize("when", ["built", "added", "first run"])
def test_each_size_is_checked_at_its_own_shapes(kind, when, device, tmp_path):
    model, path = of_any_size(kind, tmp_path)
    options = ["--device", device, "--size", "8x8"]
    engine, check, _ = build(path, tmp_path, *options)
    assert check["widened"] == []
    if when == "built":
        check = build(path, tmp_path, *options, "--size", "384x384", "--strip")[1]
    elif when == "added":
        check = build(engine, tmp_path, "--device", device, "--size", "384x384")[1]
    assert check["met"] and bool(check["widened"]) == (when != "first run")
    np.save(tmp_path / "x.npy", x := torch.randn(1, 3, 384, 384))
    done = brazen("run", engine, "--input", "x.npy", "--device", device, cwd=tmp_path)
    assert "overflow" not in done.stderr
    assert ("at these shapes" in done.stderr or "plain fp16" in done.stderr) == (
        when == "first run"
    )
    assert error(np.load(tmp_path / "out" / "y.npy"), model(x).detach()) < 1e-2


def test_sizes_that_change_no_magnitude_share_a_check(tmp_path):
    weights = checkpoints.timesformer_weights(64, depth=1, frames=2, grid=2, classes=7)
    torch.save({"model_state": weights}, model := tmp_path / TIMESFORMER_FILE)
    shapes = [f"--shapes=input:{sizes}" for sizes in ("1x3x2x32x32", "3x3x2x96x64")]
    assert len(build(model, tmp_path, "--device", "cpu", *shapes)[1]["size_classes"]) == 1
    _, path = of_any_size(WeightedMean, tmp_path)
    for sizes, classes in (("--batch=1,9", "--size=8x8"), 1), (("--size=8x8", "--size=32x32"), 2):
        assert len(build(path, tmp_path, "--device", "cpu", *sizes)[1]["size_classes"]) == classes


def test_samples_serve_plans_of_other_lengths(tmp_path):
    torch.manual_seed(0)
    x = 1000 * torch.randn(1, TOKENS, WIDTH)
    path = export(Conditional(), x, tmp_path / "model.onnx", dynamic_axes={"x": [1]})
    np.save(tmp_path / "x.npy", x)
    shapes = ["--shapes", f"x:1x7x{WIDTH}", "--shapes", f"x:1x50x{WIDTH}"]
    check = build(path, tmp_path, "--device", "cpu", *shapes, "--samples", tmp_path / "x.npy")[1]
    assert check["met"] and check["widened"]


@pytest.mark.parametrize("given", ["model", "engine"])
def test_the_check_scales_its_samples_as_run_is_told_to(given, tmp_path):
    model, path = of_any_size(WeightedMean, tmp_path)
    options = ["--device", "cpu", "--precision", "fp16", "--size", "32x32"]
    if given == "engine":
        path, check, _ = build(path, tmp_path, *options)
        assert check["widened"] == []
        np.save(tmp_path / "photo.npy", np.zeros((32, 32, 3), np.uint8))
        brazen(
            "run",
            path,
            "photo.npy",
            "--recipe",
            "imagenet",
            *options,
            cwd=tmp_path,
            env={"XDG_CACHE_HOME": str(tmp_path / "cache")},
        )
        assert not list(tmp_path.glob("cache/**/*.brz"))
    np.save(tmp_path / "photo.npy", np.full((32, 32, 3), 200, np.uint8))
    scaling = ["--mean", 0, "--std", 1 / 255, "--stretch", "-o", "out"]
    notes = brazen("run", path, "photo.npy", *scaling, *options, cwd=tmp_path).stderr
    assert "widened" in notes and "overflow" not in notes
    expected = model(torch.full((1, 3, 32, 32), 200.0)).detach()[0]
    assert error(np.load(tmp_path / "out" / "photo_logits.npy"), expected) < 1e-2


@pytest.mark.parametrize("many", [False, True], ids=["predict", "predict_many"])
def test_the_check_scales_its_samples_as_predict_is_told_to(many, tmp_path):
    """Pixels as small as these are subnormal in FP16, which no overflow gives away."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.ReLU(), nn.Conv2d(4, 4, 3, bias=False))
    path = export(model, torch.zeros(1, 3, 16, 16), tmp_path / "m.onnx")
    engine = build_engine(path, precision="fp16", device="cpu")
    photo = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    for std in 1, 1e6, 1:
        recipe = {
            "input": "x",
            "resize": {"rule": "exact", "width": 16, "height": 16},
            "mean": [0] * 3,
            "std": [std] * 3,
        }
        if many:
            result = next(engine.predict_many([photo], recipe=recipe))
        else:
            result = engine.predict(photo, recipe=recipe)
        x = torch.from_numpy(photo).permute(2, 0, 1)[None] / 255 / std
        assert error(result, model(x).detach()) < 1e-2


def test_a_plan_that_is_mostly_fp32_says_so_each_time(exported, tmp_path):
    model, x, _ = exported("healthy")
    np.save(tmp_path / "x.npy", x)
    run = ["run", model, "--input", "x.npy", "--precision", "fp16", "--device", "cpu", "--quiet"]
    for _ in range(2):
        assert "work is in FP32" in brazen(*run, "--keep-fp32", "hazard", cwd=tmp_path).stderr
    assert brazen(*run, "--keep-fp32", "after.1.2", cwd=tmp_path).stderr == ""
    engine, _, _ = build(model, tmp_path, "--device", "cpu", "--keep-fp32", "*")
    assert "100% of its work in FP32" in brazen("inspect", engine).stdout


def test_flat_samples_are_held_to_the_tolerance_too(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(linear(1), Function(lambda x: x - x.mean(1, keepdim=True) * 0.98))
    path = export(model, torch.zeros(1, TOKENS, WIDTH), tmp_path / "model.onnx")
    engine, check, _ = build(path, tmp_path, "--device", "cpu", "--tolerance", 2e-3)
    assert check["met"] and max(s["error"] for s in check["samples"]) < 2e-3
    x = torch.ones(1, TOKENS, WIDTH)
    result = run_tensors(engine, {"x": x}, tmp_path, "--device", "cpu")["y"]
    assert error(result, model(x).detach()) < 2e-3


@pytest.mark.parametrize("form", ["file", "folder", "batch", "npz"])
def test_the_users_samples_find_what_the_built_in_ones_cannot(exported, form, tmp_path):
    model, x, _ = exported("conditional")
    (folder := tmp_path / "samples").mkdir()
    path = folder / ("large.npz" if form == "npz" else "large.npy")
    if form == "npz":
        np.savez_compressed(path, x=1000 * x)
    else:
        np.save(path, np.concatenate([x, x, 1000 * x]) if form == "batch" else 1000 * x)
    (folder / "notes.txt").write_text("not a sample")
    assert build(model, tmp_path, "--device", "cpu")[1]["widened"] == []
    samples = folder if form == "folder" else path
    engine, check, _ = build(model, tmp_path, "--device", "cpu", "--samples", samples)
    assert not check["built_in_samples"] and "large." in check["samples"][-1]["name"]
    assert np.isfinite(run_tensors(engine, {"x": 1000 * x}, tmp_path, "--device", "cpu")["y"]).all()


def test_what_samples_showed_outlives_a_change_of_options(exported, tmp_path):
    model, x, _ = exported("conditional")
    np.save(tmp_path / "large.npy", 1000 * x)
    engine, _, _ = build(model, tmp_path, "--device", "cpu", "--samples", tmp_path / "large.npy")
    options = ["--device", "cpu", "--tolerance", 0.02]
    assert np.isfinite(run_tensors(engine, {"x": 1000 * x}, tmp_path, *options)["y"]).all()


@pytest.mark.parametrize(
    "detour", [["--precision", "bf16"], ["--tolerance", 1e-7]], ids=["bf16", "unmet"]
)
def test_what_samples_showed_outlives_a_detour(exported, detour, tmp_path):
    model, x, _ = exported("conditional")
    np.save(tmp_path / "large.npy", 1000 * x)
    engine, _, _ = build(model, tmp_path, "--device", "cpu", "--samples", tmp_path / "large.npy")
    brazen("build", engine, "--device", "cpu", *detour)
    assert build(engine, tmp_path, "--device", "cpu", "--tolerance", 0.01)[1]["met"]
    assert np.isfinite(run_tensors(engine, {"x": 1000 * x}, tmp_path, "--device", "cpu")["y"]).all()


def test_an_engine_is_exported_with_what_its_samples_showed(exported, tmp_path):
    model, x, _ = exported("conditional")
    np.save(tmp_path / "large.npy", 1000 * x)
    engine, _, _ = build(model, tmp_path, "--device", "cpu", "--samples", tmp_path / "large.npy")
    brazen("export", engine, "--precision", "fp16", "-o", path := tmp_path / "half.onnx")
    (y,) = ReferenceEvaluator(str(path)).run(None, {"x": 1000 * x})
    assert error(y, ReferenceEvaluator(str(model)).run(None, {"x": 1000 * x})[0]) < 1e-2


def test_no_plan_passes_without_a_sample_that_can_be_judged(tmp_path):
    text = "brazen-graph 1\nx = input f32[4,16]\ny = Softmax(Sqrt(x))\noutput y\n"
    (model := tmp_path / "model.txt").write_text(text)
    engine, check, messages = build(model, tmp_path, "--device", "cpu")
    assert "the plan is FP32; give real inputs with --samples" in messages
    assert not check["met"] and check["error"] is None and check["samples"][0]["error"] is None
    x = 50 * torch.rand(4, 16, generator=torch.Generator().manual_seed(0))
    y = run_tensors(engine, {"x": x.numpy()}, tmp_path, "--device", "cpu")["y"]
    assert error(y, x.sqrt().softmax(1)) < 1e-6
    exporting = brazen("export", model, "--precision", "fp16", "-o", tmp_path / "half.onnx")
    assert "the export is FP32" in exporting.stderr

    np.save(sample := tmp_path / "real.npy", x.numpy())
    assert build(model, tmp_path, "--device", "cpu", "--samples", sample)[1]["met"]


def test_samples_that_no_plan_needs_are_said_so(exported, tmp_path):
    model, x, _ = exported("conditional")
    np.save(path := tmp_path / "x.npy", x)
    assert "not used" in build(model, tmp_path, "--samples", path, precision="fp32")[2]


def test_a_sample_of_the_wrong_shape_is_named(exported, tmp_path):
    np.save(tmp_path / "odd.npy", np.zeros((1, TOKENS, 5), np.float32))
    options = ["--precision", "fp16", "--samples", "odd.npy"]
    done = brazen("build", exported("healthy")[0], *options, status=2, cwd=tmp_path)
    assert "odd.npy" in done.stderr and "expected 1x24x64" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["odd.npy"]


@pytest.mark.parametrize("recipe", [False, True], ids=["imagenet", "recipe"])
def test_a_photo_is_scaled_as_the_model_expects(recipe, tmp_path):
    if recipe:
        weights = checkpoints.timesformer_weights(64, depth=1, frames=2, grid=2, classes=7)
        torch.save({"model_state": weights}, model := tmp_path / TIMESFORMER_FILE)
        shape, name, mean, std = (1, 3, 2, 32, 32), "input", 0.45, 0.225
    else:
        shape, name = (1, 3, 32, 32), "x"
        model = export(nn.Conv2d(3, 4, 3), torch.zeros(shape), tmp_path / "conv.onnx")
        mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    colour = np.array([255, 51, 0], np.uint8)
    np.save(tmp_path / "photo.npy", np.broadcast_to(colour, (50, 70, 3)))
    pixels = ((colour / 255 - mean) / std).reshape(3, *[1] * (len(shape) - 2))
    outputs = run_tensors(model, {name: np.broadcast_to(pixels, shape).astype("f4")}, tmp_path)
    shapes = ["--shapes", "x".join(map(str, shape))]
    report = brazen("compare", model, "--samples", tmp_path / "photo.npy", "--json", *shapes)
    for output in json.loads(report.stdout)["outputs"]:
        assert output["peak"] == pytest.approx(np.abs(outputs[output["name"]]).max(), rel=1e-2)


def test_a_tolerance_that_only_fp32_meets_is_said_so(exported, tmp_path):
    model, x, expected = exported("healthy")
    options = ["--device", "cpu", "--tolerance", "1e-12", "--quiet"]
    engine, check, notes = build(model, tmp_path, *options)
    assert not check["met"] and "cannot be met short of FP32" in notes
    assert "cannot be met short of FP32" in brazen("inspect", engine).stdout
    assert error(run_tensors(engine, {"x": x}, tmp_path, "--device", "cpu")["y"], expected) < 1e-5


def test_an_output_too_large_for_fp16_ports_is_named(exported, tmp_path):
    _, _, notes = build(exported("huge-output")[0], tmp_path, "--io-type", "fp16", "--quiet")
    assert "output 'y' reaches" in notes and "--io-type fp32" in notes


def test_keep_fp32_pins_modules(exported, device, tmp_path):
    options = ["--device", device, "--no-check", "--keep-fp32"]
    engine, _, _ = build(exported("healthy")[0], tmp_path, *options, "hazard.1")
    for layer in layers_of(engine, "--device", device):
        if layer["module"].startswith(("hazard.1", "before.1")):
            assert layer["dtype"] == ("f32" if "hazard" in layer["module"] else "f16")
    assert "kept in FP32: hazard.1" in brazen("inspect", engine).stdout
    done = brazen("build", engine, *options, "hazrd.*", status=2)
    assert "'hazrd.*' matches no module" in done.stderr


def test_keep_fp32_repairs_by_hand(exported, tmp_path):
    model, x, expected = exported("large-activation")
    options = ["--device", "cpu", "--precision", "fp16", "--no-check", "--keep-fp32", "haz*"]
    assert error(run_tensors(model, {"x": x}, tmp_path, *options)["y"], expected) < 2e-3


def test_integer_outputs_are_checked(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(healthy(), linear(5, 3000), Function(lambda x: x.argmax(-1)))
    x = torch.randn(1, TOKENS, WIDTH)
    path = export(model, x, tmp_path / "model.onnx")
    result = run_tensors(path, {"x": x}, tmp_path, "--precision", "fp16", "--device", "cpu")["y"]
    assert (result == model(x).numpy()).all()
