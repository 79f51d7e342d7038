"""INT8 and FP8: calibration, the check, the guard, and each way of asking for them."""

import json
import logging

import brazen
import numpy as np
import onnx
import onnxruntime
import photos
import pytest
import torch
from brazen import tensorrt as trt
from brazen.torch2trt import torch2trt
from harness import brazen as command
from harness import error
from hazards import export
from PIL import Image
from torch import nn

# On a CPU these make the GPU's plans, and are not timed, so tiny models keep their 8 bits.
INT8, FP8 = "int8+fp16", "fp8+fp16"


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.inner = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 16, 1))
        self.depthwise = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU())
        self.head = nn.Conv2d(32, 8, 3, padding=1)

    def forward(self, x):
        x = self.stem(x)
        x = torch.relu(x + self.inner(x))
        return self.head(torch.cat([x, self.depthwise(x)], 1))


class Block(nn.Module):
    """One channel of its stream dwarfs the rest, as in trained transformers."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 64, 4, 4)
        self.norms = nn.ModuleList([nn.LayerNorm(64), nn.LayerNorm(64)])
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.mlp = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))
        with torch.no_grad():
            self.embed.bias[5] = 40
            for norm in self.norms:
                norm.weight.uniform_(4, 8)[5] = 0.05
                norm.bias.uniform_(-0.2, 0.2)

    def forward(self, x):
        x = self.embed(x).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.norms[0](x)).unflatten(2, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(2, 3) / 6).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return self.mlp(self.norms[1](x))


class Fragile(nn.Module):
    """The second layer's results differ little, and the third takes their differences."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Conv2d(n, 16, 3) for n in (3, 16, 16))
        self.last = nn.Conv2d(16, 16, 3)
        with torch.no_grad():
            self.second.bias += 60
            self.third.weight -= self.third.weight.mean((1, 2, 3), keepdim=True)

    def forward(self, x):
        for layer in self.first, self.second, self.third:
            x = layer(x).relu()
        return self.last(x)


class Offset(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 64, 1), nn.ReLU(), nn.Conv2d(64, 16, 1))
        nn.init.constant_(self[0].bias, 5)


def inputs(count, size=16, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3, size, size), np.float32)


SAMPLES, OTHERS = inputs(40), inputs(4, seed=1)


def make(kind):
    torch.manual_seed(0)
    return kind().eval()


def export_all(model, tensors, path):
    names = ["x", "y"][: len(tensors)]
    torch.onnx.export(model, tensors, path, input_names=names, dynamo=False)


def expected(kind, x):
    return make(kind)(torch.from_numpy(x)).detach().numpy()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eight")
    np.save(folder / "samples.npy", SAMPLES)
    for kind in Residual, Block, Fragile, Offset:
        axes = {"x": {0: "n", 2: "h", 3: "w"}}
        path = folder / f"{kind.__name__}.onnx"
        export(make(kind), torch.zeros(1, 3, 16, 16), path, input_names=["x"], dynamic_axes=axes)
    return folder


def build(files, kind, precision, **options):
    options = {"samples": SAMPLES, "device": "cpu", "shapes": {"x": OTHERS.shape}} | options
    return brazen.build(files / f"{kind.__name__}.onnx", precision=precision, **options)


@pytest.mark.parametrize(("precision", "limit"), [("int8", 0.04), ("fp8", 0.09)])
@pytest.mark.parametrize("kind", [Residual, Block])
def test_results_are_near_pytorch_s(files, kind, precision, limit, device):
    precision += "+fp16"
    engine = build(files, kind, precision, device=device, check=False)
    (plan,) = engine.describe()["plans"]
    assert plan["precision"] == precision.partition("+")[0] and plan["eight_bit_share"] > 0.7
    assert 2e-3 < error(engine(OTHERS), expected(kind, OTHERS)) < limit


def test_quantising_takes_no_step_of_its_own_but_the_input_s(files):
    engine = build(files, Block, INT8, check=False)
    (plan,) = engine.describe()["plans"]
    steps = [step["tactic"] for step in plan["steps"] if step["modules"] != "x"]  # not its guard
    assert steps.count("cpu.Map") == 1


def test_scales_serve_other_sizes_and_survive_a_rebuild(files, tmp_path):
    path, larger = tmp_path / "m.brz", inputs(1, 24, seed=2)
    build(files, Residual, INT8).save(path)
    assert 2e-3 < error(brazen.load(path, "cpu")(larger), expected(Residual, larger)) < 0.04
    done = command("build", path, "--device", "cpu", "--shapes", "x:2x3x32x32", "--json")
    assert [plan["precision"] for plan in json.loads(done.stdout)["plans"]] == ["int8"] * 2
    done = command("build", path, "--device", "cpu", "--precision", "fp32", "--json")
    assert "calibration" not in json.loads(done.stdout)


def test_the_layer_that_hurts_stays_in_floats(files, device):
    wanted = expected(Fragile, OTHERS)
    assert error(build(files, Fragile, "int8+fp32", check=False)(OTHERS), wanted) > 0.1
    engine = build(files, Fragile, "int8+fp32", tolerance=0.03, device=device)
    calibration = engine.describe()["calibration"]
    assert [x["module"] for x in calibration["float_layers"] if "accuracy" in x["reason"]] == [
        "third"
    ]
    assert (calibration["samples"], calibration["check"]["samples"]) == (30, 10)
    assert error(engine(OTHERS), wanted) < 0.03


def test_a_target_that_cannot_be_met_gives_floats(files, caplog):
    engine = build(files, Residual, "int8", tolerance=1e-5)
    assert engine.describe()["plans"][0]["precision"] == "fp32"
    assert "no product gains from int8" in caplog.text
    assert error(engine(OTHERS), expected(Residual, OTHERS)) < 1e-5


def test_the_plan_that_was_timed_faster_is_shipped(files):
    (plan,) = build(files, Residual, "int8").describe()["plans"]
    assert plan["precision"] == ("int8" if plan["eight_bit_ms"] < plan["float_ms"] else "fp32")


@pytest.mark.parametrize("precision", [INT8, FP8])
@pytest.mark.parametrize("kind", [Residual, Block])
def test_inputs_far_out_of_range_meet_the_guard(files, kind, precision, device, caplog):
    options = {"device": device, "check": False}
    large = OTHERS * 10
    with caplog.at_level(logging.WARNING):
        result = build(files, kind, precision, **options)(large)
    assert "run again in FP32" in caplog.text
    assert error(result, expected(kind, large)) < 1e-4
    with pytest.raises(brazen.Error, match=r"overflows|too large"):
        build(files, kind, precision, strip=True, **options)(large)


def letterboxed(x):
    x[:, :, :4] = x[:, :, -4:] = 2
    return x


FAINT = {
    "dark": lambda x: x / 10 - 2,
    "tinted": lambda x: x / 10 + np.float32([1.5, 0, -1.5])[:, None, None],
    "scaled": lambda x: x / 255,
    "flat": np.ones_like,
    "letterboxed": lambda x: letterboxed(x / 10),
}


@pytest.mark.parametrize(("kind", "precision"), [(Residual, INT8), (Block, FP8)])
def test_faint_inputs_meet_the_guard(files, kind, precision, device):
    options = {"device": device, "check": False}
    engine = build(files, kind, precision, **options)
    stripped = build(files, kind, precision, strip=True, **options)
    for fade in FAINT.values():
        x = np.concatenate([OTHERS[:3], fade(OTHERS[3:])])  # one picture of the batch
        assert error(engine(x), expected(kind, x)) < 1e-4
        with pytest.raises(brazen.Error, match="the input 'x' is too faint"):
            stripped(x)
    padded = np.concatenate([OTHERS[:2] / 2, np.zeros_like(OTHERS[2:])])
    assert 2e-3 < error(stripped(padded), expected(kind, padded)) < 0.09


class Pixels(Residual):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2) / 128 - 1)


class Rows(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))


@pytest.mark.parametrize(
    ("kind", "shape", "dtype"), [(Pixels, (1, 16, 16, 3), np.uint8), (Rows, (1, 8, 32), np.float32)]
)
def test_other_kinds_of_input_have_a_floor(kind, shape, dtype, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (9, *shape)).astype(dtype)
    export(make(kind), torch.from_numpy(x[0]), path := tmp_path / "m.onnx")
    options = {"precision": INT8, "check": False, "strip": True, "device": "cpu"}
    engine = brazen.build(path, samples=list(x[1:]), **options)
    assert 2e-3 < error(engine(x[0]), expected(kind, x[0])) < 0.04
    with pytest.raises(brazen.Error, match="too faint"):
        engine(x[0] // 16)


def test_a_picture_of_many_bands_has_a_floor_and_a_mask_has_none(tmp_path):
    class Masked(nn.Sequential):
        def forward(self, x, mask):
            return (super().forward(x) + mask).softmax(-1)

    model = Masked(nn.Conv2d(13, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1)).eval()
    x = np.random.default_rng(0).random((9, 13, 8, 8), np.float32)
    masks = np.where(x[:, :1] * np.arange(8) > 4, -np.inf, 0).astype(np.float32)
    export_all(model, (torch.from_numpy(x[:1]), torch.from_numpy(masks[:1])), tmp_path / "m.onnx")
    options = {"precision": INT8, "strip": True, "device": "cpu"}
    engine = brazen.build(tmp_path / "m.onnx", samples={"x": x, "y": masks}, **options)
    for mask in masks[:1], np.ones_like(masks[:1]):
        wanted = model(torch.from_numpy(x[:1]), torch.from_numpy(mask)).detach()
        assert error(engine(x[:1], mask), wanted) < 0.02
    with pytest.raises(brazen.Error, match="the input 'x' is too faint"):
        engine(x[:1] / 20 + 0.9, masks[:1])


class Shrinking(Residual):
    """The more pixels it has, the smaller the numbers between its layers."""

    def forward(self, x):
        share = 16**4 / torch.ones_like(x[:1, :1]).sum() ** 2
        return self.inner(self.stem(x) * share) - self.inner(self.stem(x * 0) * share)


def test_a_plan_for_a_new_size_is_checked(tmp_path, caplog):
    axes = {"x": {2: "h", 3: "w"}}
    example, path = torch.zeros(1, 3, 16, 16), tmp_path / "m.onnx"
    export(make(Shrinking), example, path, input_names=["x"], dynamic_axes=axes)
    options = {"precision": INT8, "shapes": {"x": example.shape}, "device": "cpu"}
    engine = brazen.build(path, samples=SAMPLES, tolerance=0.1, **options)
    assert engine.describe()["plans"][0]["precision"] == "int8"
    larger = inputs(1, 32, seed=2)
    assert error(engine(larger), expected(Shrinking, larger)) < 0.02
    assert "the int8 scales fail their check at these shapes" in caplog.text
    with pytest.raises(brazen.InputError, match="fail their check"):
        engine.export(tmp_path / "larger.onnx", shapes={"x": larger.shape})


def test_a_plan_that_is_made_at_run_time_is_timed(files, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    build(files, Residual, "int8")(inputs(1, 24))
    (made,) = tmp_path.glob("brazen/plans/*.brz")
    for member in b"eight_bit_ms", b"float_ms", b"eight_bit_error":
        assert member in made.read_bytes()


def test_peaks_that_calibration_never_saw_are_not_clipped(tmp_path):
    """Each channel fires strongly for a rare class of input, as in a classifier's last layers."""
    width, random = 128, np.random.default_rng(0)
    model = nn.Sequential(
        nn.Conv2d(width, width, 1, bias=False), nn.ReLU(), nn.Conv2d(width, 16, 1)
    )
    with torch.no_grad():
        model[0].weight.copy_(torch.eye(width)[..., None, None])
    x = random.random((width, width, 4, 4), np.float32) / 10
    x[range(width), range(width), 0, 0] = 8
    export(model.eval(), torch.zeros(1, width, 4, 4), path := tmp_path / "m.onnx")
    options = {"precision": INT8, "check": False, "strip": True, "device": "cpu"}
    engine = brazen.build(path, samples=x[:16], **options)
    assert error(engine(x[-1:]), model(torch.from_numpy(x[-1:])).detach()) < 0.1


def test_a_channel_that_slept_through_calibration_may_wake(tmp_path, caplog):
    model = nn.Sequential(nn.Conv2d(16, 16, 1, bias=False), nn.ReLU(), nn.Conv2d(16, 16, 1)).eval()
    with torch.no_grad():
        model[0].weight.copy_(torch.eye(16)[..., None, None])
        model[2].weight[:, 1:] *= 30
    x = np.random.default_rng(0).random((41, 16, 4, 4), np.float32)
    x[:, 1:] /= 100
    x[-1, 1] *= 50
    export(model, torch.zeros(1, 16, 4, 4), tmp_path / "m.onnx")
    engine = brazen.build(
        tmp_path / "m.onnx", precision=INT8, samples=x[:40], check=False, device="cpu"
    )
    assert engine.describe()["plans"][0]["precision"] == "int8"
    engine(x[-1:])
    assert "run again in FP32" not in caplog.text


def test_the_check_warns_of_samples_that_meet_the_guard(files, caplog):
    samples = SAMPLES.copy()
    samples[1] *= 20
    build(files, Residual, INT8, samples=samples, tolerance=0.5)
    assert "1 of 10 held-out runs were far outside" in caplog.text


def test_samples_are_required_and_must_be_numbers(files):
    with pytest.raises(brazen.InputError, match="give samples"):
        build(files, Residual, "int8", samples=())
    with pytest.raises(brazen.InputError, match="one is too few"):
        build(files, Residual, "int8", samples=SAMPLES[:1])
    with pytest.raises(brazen.InputError, match="NaN or infinity in FP32 on the sample 'sample 3'"):
        build(files, Residual, "int8", samples=[SAMPLES[0], SAMPLES[1], SAMPLES[2] * np.nan])


def test_a_dataset_is_read_one_item_at_a_time(files):
    class Dataset:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            if index == 7:
                raise KeyError("lost")
            return SAMPLES[index], index

    with pytest.raises(KeyError, match="lost"):
        build(files, Residual, "int8", samples=Dataset())


RESULTS = {
    "top-class agreement": ("ReduceMean(h, [2,3], keepdims=0)", {"kind": "classes"}),
    "mean cosine": ("ReduceMean(h, [2,3], keepdims=0)", {"kind": "embedding"}),
    "relative error": ("ReduceMean(h, [1])", {"kind": "depth"}),
    "matched boxes": (
        "Concat(boxes, Sigmoid(ReduceMax(Reshape(h, [1,8,4,-1]), [3], keepdims=0)), axis=1)",
        {"kind": "boxes", "format": "yolo"},
    ),
}


@pytest.mark.parametrize("metric", RESULTS)
def test_the_recipe_chooses_the_target(metric, tmp_path):
    call, result = RESULTS[metric]
    random = np.random.default_rng(0)
    weights = random.standard_normal((8, 3, 3, 3))
    boxes = np.array([[[2, 6, 10, 14], [8] * 4, [3] * 4, [3] * 4]], float)
    body = f"""w = const {photos.tensor_text(weights)}
        boxes = const {photos.tensor_text(boxes)}
        h = Relu(Conv(Tanh(x), w, pads=[1,1,1,1]))
        y = {call}
        output y"""
    recipe = photos.exactly(16, 16) | {"result": result | {"output": "y"}}
    model = photos.write_model(tmp_path, body, recipe)
    (folder := tmp_path / "samples").mkdir()
    Image.fromarray(photos.photo()).save(folder / "photo.png")
    photos.write_video(folder / "clip.mp4", photos.clip(11))
    options = ["--precision", INT8, "--samples", folder, "--size", 16, "--device", "cpu"]
    done = command("build", *model, *options, "-o", tmp_path / "m.brz")
    assert "calibrated on 9 samples, and checked on 3 others" in done.stdout
    assert f"\n  {metric} " in done.stdout and "speed   untimed" in done.stdout


@pytest.mark.parametrize("takes", ["clip", "pair"])
def test_a_model_of_motion_is_calibrated_on_a_video_s_real_frames(takes, tmp_path):
    """It sees only the difference between frames, of which a still clip has none."""
    frames = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)
    pictures = [Image.fromarray(frame) for frame in frames]
    pictures[0].save(tmp_path / "noise.png", save_all=True, append_images=pictures[1:])

    class Motion(Residual):
        def forward(self, x, y=None):
            return super().forward(x - y if takes == "pair" else x[:, :, 1] - x[:, :, 0])

    pixels = torch.from_numpy(frames[:2] / np.float32(255)).permute(3, 0, 1, 2)[None].contiguous()
    x = (pixels,) if takes == "clip" else (pixels[:, :, 0].clone(), pixels[:, :, 1].clone())
    export_all(make(Motion), x, tmp_path / "m.onnx")
    recipe = photos.exactly(16, 16) | {"input": "x"}
    recipe |= {"second_input": "y"} if takes == "pair" else {"layout": "ncthw"}
    options = {"precision": INT8, "recipe": recipe, "strip": True, "device": "cpu"}
    engine = brazen.build(tmp_path / "m.onnx", samples=tmp_path / "noise.png", **options)
    assert 2e-3 < error(engine(*(one.numpy() for one in x)), make(Motion)(*x).detach()) < 0.05


def test_samples_must_have_every_input(tmp_path):
    class Sum(Residual):
        def forward(self, x, y):
            return super().forward(x + y)

    x = torch.zeros(1, 3, 16, 16)
    export_all(make(Sum), (x, x), tmp_path / "m.onnx")
    with pytest.raises(brazen.InputError, match="the samples lack the input 'y'"):
        brazen.build(tmp_path / "m.onnx", precision=INT8, samples=SAMPLES, device="cpu")


def test_compare_reads_levels_through_their_scales(files, tmp_path):
    build(files, Residual, INT8).save(path := tmp_path / "m.brz")
    np.save(tmp_path / "x.npy", OTHERS)
    options = ["--device", "cpu", "--samples", tmp_path / "x.npy", "--layers", "--json"]
    layers = json.loads(command("compare", path, *options).stdout)["layers"]
    errors = [layer["error"] for layer in layers if layer["dtype"] in ("u8", "i8")]
    assert len(errors) >= 2 and all(1e-3 < one < 0.04 for one in errors)


def test_compare_s_tolerance_follows_the_check(files, tmp_path):
    np.savez(tmp_path / "ref.npz", x=OTHERS, y=expected(Block, OTHERS))
    np.savez(tmp_path / "wrong.npz", x=OTHERS, y=1.5 * expected(Block, OTHERS))

    def tolerance_of(path, reference="ref.npz", status=0):
        options = ["--device", "cpu", "--reference", tmp_path / reference, "--json"]
        return json.loads(command("compare", path, *options, status=status).stdout)["tolerance"]

    for precision in INT8, FP8:
        (engine := build(files, Block, precision, tolerance=0.1)).save(path := tmp_path / "m.brz")
        found = engine.describe()["calibration"]["check"]["error"]
        assert tolerance_of(path) == pytest.approx(max(0.1, 3 * found))
        tolerance_of(path, "wrong.npz", status=1)
    (engine := build(files, Block, INT8, check=False)).save(path)
    assert tolerance_of(path) == 0.25
    engine.export(tmp_path / "m.onnx")  # a quantised file is held to what it says
    assert tolerance_of(tmp_path / "m.onnx", status=1) == pytest.approx(1e-3)


@pytest.mark.parametrize(("precision", "limit"), [("int8", 0.04), ("fp8", 0.09)])
@pytest.mark.parametrize("kind", [Residual, Block])
def test_onnx_runtime_runs_the_export(files, kind, precision, limit, tmp_path):
    engine = build(files, kind, f"{precision}+fp16", check=False)
    engine.export(path := tmp_path / "m.onnx")
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert [node.op_type for node in model.graph.node].count("QuantizeLinear") >= 4
    (result,) = onnxruntime.InferenceSession(path).run(None, {"x": OTHERS})
    assert 2e-3 < error(result, expected(kind, OTHERS)) < limit
    assert error(result, engine(OTHERS)) < limit


def test_the_bias_undoes_the_weights_mean_rounding_error(files, tmp_path):
    engine = build(files, Offset, INT8, check=False)
    engine.export(path := tmp_path / "m.onnx")
    (exported,) = onnxruntime.InferenceSession(path).run(None, {"x": OTHERS})
    wanted = expected(Offset, OTHERS)
    for result in engine(OTHERS), exported:
        assert error(result, wanted) > 1e-3 > error(result.mean((0, 2, 3)), wanted.mean((0, 2, 3)))


def test_an_export_calibrates_and_checks(files, tmp_path):
    options = ["--precision", "int8", "--samples", files / "samples.npy", "--tolerance", 0.03]
    path = tmp_path / "m.onnx"
    done = command(
        "export", files / "Fragile.onnx", *options, "--shapes", "x:4x3x16x16", "-o", path
    )
    assert "floats  third" in done.stdout and "trtexec" not in done.stdout
    (result,) = onnxruntime.InferenceSession(path).run(None, {"x": OTHERS})
    assert 2e-3 < error(result, expected(Fragile, OTHERS)) < 0.03


def test_compile_and_torch2trt_calibrate():
    module, x = make(Residual), torch.from_numpy(OTHERS)
    dataset = [[one] for one in torch.from_numpy(SAMPLES)[:, None]]
    for fast in (
        brazen.compile(module, (x,), precision="int8", samples=dataset),
        torch2trt(module, [x], int8_mode=True, int8_calib_dataset=dataset),
    ):
        assert fast.engine.describe()["calibration"]["samples"] == 30
        assert error(fast(x), module(x).detach()) < 0.04


def test_trtexec_calibrates_or_says_what_it_needs(files, tmp_path):
    flags = [f"--onnx={files / 'Residual.onnx'}", "--shapes=x:1x3x16x16", "--skipInference"]
    assert "--samples" in command("trtexec", *flags, "--int8", status=2).stderr
    for flag in "--int8", "--best":
        done = command("trtexec", *flags, flag, f"--samples={files / 'samples.npy'}")
        assert "int8 calibrated on 30 samples" in done.stdout


def test_tensorrt_s_calibrator_gives_the_samples(files):
    class Calibrator(trt.IInt8EntropyCalibrator2):
        batches = iter(SAMPLES.reshape(10, 4, 3, 16, 16))

        def get_batch(self, names):
            batch = next(self.batches, None)
            return None if batch is None else [batch.ctypes.data]

    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse_from_file(str(files / "Residual.onnx"))
    (profile := builder.create_optimization_profile()).set_shape("x", *[OTHERS.shape] * 3)
    config.add_optimization_profile(profile)
    config.set_flag(trt.BuilderFlag.INT8)
    assert builder.build_serialized_network(network, config) is None
    config.int8_calibrator = Calibrator()
    assert builder.build_engine(network, config).describe()["calibration"]["samples"] == 30
