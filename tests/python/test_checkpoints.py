"""Checkpoint files as people have them, and what Brazen says of those it cannot use."""

import json
import os
import re

import checkpoints
import numpy as np
import pytest
import timm
import torch
import torchvision
from brazen import build
from checkpoint_files import WRITERS, prefixed
from checkpoints import seed_module, seeded
from harness import brazen, error, run_tensors
from safetensors.torch import load_file, save_file
from small_models import CASES, depth_anything_shapes, moge_checkpoint

PIXELS = CASES["resnet"].make_input((1, 3, 32, 32))
RESNET = "--family", "resnet"


def small_resnet():
    block = timm.models.resnet.BasicBlock
    return seed_module(timm.models.ResNet(block, (2, 2, 2, 2), 10, channels=(8, 16, 24, 32)))


def logits(path, folder, options=RESNET):
    return run_tensors(path, {"input": PIXELS}, folder, "--device", "cpu", *options)["logits"]


def inspect(path, *options, status=0):
    return brazen("inspect", path, "--json", "--device", "cpu", *options, status=status)


def report(path, *options):
    return json.loads(inspect(path, *options).stdout)


def refusal(path, *options):
    return inspect(path, *options, status=2).stderr


def saved(content, path):
    torch.save(content, path)
    return path


@pytest.fixture(scope="module")
def weights():
    return dict(small_resnet().state_dict())


@pytest.fixture(scope="module")
def expected():
    return small_resnet()(torch.from_numpy(PIXELS)).detach()


# ---- Formats ----


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_models_result(form, weights, expected, tmp_path):
    WRITERS[form](weights, path := tmp_path / "poids d'été.ckpt")
    assert "warning" not in inspect(path, *RESNET).stderr
    assert error(logits(path, tmp_path), expected) < 1e-5


def test_a_whole_pickled_module_gives_its_result(expected, tmp_path):
    assert error(logits(saved(small_resnet(), tmp_path / "whole.pt"), tmp_path), expected) < 1e-5


def test_a_long_tuple_may_lie_beside_the_weights(weights, expected, tmp_path):
    content = {"state_dict": weights, "classes": tuple(map(str, range(21841)))}
    assert error(logits(saved(content, tmp_path / "weights.pt"), tmp_path), expected) < 1e-5


@pytest.mark.parametrize("form", ["zip", "sequence", "safetensors"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_float_types_are_computed_in_fp32(form, dtype, tmp_path):
    model = small_resnet().to(dtype)
    WRITERS[form](model.state_dict(), path := tmp_path / "weights")
    result = logits(path, tmp_path)
    assert result.dtype == np.float32
    assert error(result, model.float()(torch.from_numpy(PIXELS)).detach()) < 1e-5


def test_nothing_in_a_pickle_is_executed(weights, expected, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = saved({"hook": MakesFolder(), "model": weights}, tmp_path / "weights.pt")
    assert error(logits(path, tmp_path), expected) < 1e-5
    assert not (tmp_path / "made").exists()
    torch.load(path, weights_only=False)
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize("form", ["zip", "sequence", "tar", "safetensors"])
def test_a_file_cut_short_says_so(form, weights, tmp_path):
    WRITERS[form](weights, path := tmp_path / "weights")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert "cut short" in refusal(path)


def test_a_changed_byte_in_a_zip_is_noticed(weights, tmp_path):
    data = bytearray(saved(weights, path := tmp_path / "weights.pt").read_bytes())
    data[data.index(weights["fc.weight"].numpy().tobytes()) + 3] ^= 0x40
    path.write_bytes(data)
    assert "damaged" in refusal(path)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_files_that_only_look_like_checkpoints_are_explained(weights, tmp_path):
    (pointer := tmp_path / "a.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(pointer)
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(program := tmp_path / "b.pt")
    assert "TorchScript" in refusal(program)
    assert "export the model to onnx" in refusal(saved({"w": torch.ones(1)}, program)).lower()
    WRITERS["safetensors-sharded"](weights, index := tmp_path / "index.json")
    (tmp_path / "index.json-1").unlink()
    assert "index.json-1" in refusal(index)
    index.write_text(json.dumps({"weight_map": {"fc.bias": "../b.pt"}}))
    assert "not a plain name" in refusal(index)


# ---- Finding the weights ----


@pytest.mark.parametrize("is_flat", [False, True])
def test_one_of_several_sets_of_weights_must_be_named(is_flat, weights, expected, tmp_path):
    averaged = small_resnet()
    averaged.fc.weight.data *= -2
    sets = {"ema": dict(averaged.state_dict()), "model": weights}
    flat = prefixed(sets["ema"], "ema.") | prefixed(weights, "model.")
    path = saved(flat if is_flat else sets, tmp_path / "last.pth.tar")
    for options in [(), RESNET, (*RESNET, "--weight-set", "best")]:
        assert "--weight-set one of these: 'ema', 'model'" in refusal(path, *options)
    for name, result in [("model", expected), ("ema", averaged(torch.from_numpy(PIXELS)).detach())]:
        assert error(logits(path, tmp_path, (*RESNET, "--weight-set", name)), result) < 1e-5
        engine = build(path, family="resnet", weight_set=name, device="cpu", on_demand=True)
        assert error(engine(PIXELS), result) < 1e-5


def test_dinov2_takes_the_teacher_as_its_own_loader_does(tmp_path):
    torch.manual_seed(0)
    settings = {"img_size": 28, "patch_size": 14, "embed_dim": 64, "depth": 1, "num_heads": 1}
    teacher = timm.models.VisionTransformer(**settings, init_values=1.0, num_classes=0).eval()
    own = prefixed(teacher.state_dict(), "backbone.")
    sets = {"student": {name: -tensor for name, tensor in own.items()}, "teacher": own}
    x = torch.randn(1, 3, 28, 28)
    options = "--family", "dinov2", "--device", "cpu"
    outputs = run_tensors(saved(sets, tmp_path / "w.pt"), {"input": x.numpy()}, tmp_path, *options)
    assert error(outputs["pooler_output"], teacher(x).detach()) < 1e-5


def test_part_of_a_larger_model_is_taken_only_when_asked(weights, expected, tmp_path):
    path = saved(prefixed(weights, "trunk.") | {"boxes.bias": torch.ones(4)}, tmp_path / "w.pt")
    assert re.search("under 'trunk.'.*--family", refusal(path))
    assert "'boxes.bias'" in inspect(path, "--family", "resnet").stderr
    assert error(logits(path, tmp_path), expected) < 1e-5
    assert "no dinov2 weights" in refusal(path, "--family", "dinov2")
    assert "timesformer" in refusal(path, "--family", "rasnet")
    assert "for MoGe-2" in refusal(path, "--family", "resnet", "--num-tokens", 9)


def test_a_folder_needs_one_file_of_weights(weights, tmp_path):
    assert "no file of weights" in refusal(tmp_path)
    saved(weights, tmp_path / "resnet18-f37072fd.pth")
    assert report(tmp_path)["annotations"]["family"] == "resnet"
    saved(weights, tmp_path / "second.pth")
    assert "several files" in refusal(tmp_path)


# ---- Tensors that do not fit ----


def editable(name, folder):
    """The model's path, its tensors, and a function that saves other tensors in their place."""
    path, _ = CASES[name].write(folder)
    if path.is_dir():
        file = path / "model.safetensors"
        tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
        return path, tensors, lambda changed: save_file(changed, file)
    content = torch.load(path)
    key = next((key for key in ("model", "model_state") if key in content), None)
    return (
        path,
        content[key] if key else content,
        lambda changed: torch.save(content | {key: changed} if key else changed, path),
    )


LAYOUTS = [
    *("resnet", "dinov2", "dinov2-original", "depth-anything", "depth-anything-original-v2"),
    *("moge", "timesformer", "timesformer-transformers"),
]
UNUSED = r"mask_token|num_batches|refinenet4.resConfUnit1|fusion_stage.layers.0.residual_layer1"


def one_of_each_kind(tensors):
    """The first and the last of the keys that differ only in their numbers."""
    kinds = {}
    for key in tensors:
        if not re.search(UNUSED, key):
            kinds.setdefault(re.sub(r"\d+", "", key), []).append(key)
    return [keys[-1 if number % 2 else 0] for number, keys in enumerate(kinds.values())]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_missing_or_misshapen_tensor_is_named(name, tmp_path):
    path, tensors, save = editable(name, tmp_path)
    for key in one_of_each_kind(tensors):
        save({other: tensor for other, tensor in tensors.items() if other != key})
        assert f"{key}' is missing" in refusal(path)
        save(tensors | {key: torch.cat([tensors[key], tensors[key][:1]])})
        assert re.search(rf"{key}' has (the shape|\d)", refusal(path))


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_unused_tensor_is_refused_and_parameters_are_counted(name, tmp_path):
    path, tensors, save = editable(name, tmp_path)
    done = inspect(path)
    assert "warning" not in done.stderr
    buffers = r"running_|num_batches|image_(mean|std)"
    parameters = sum(t.numel() for key, t in tensors.items() if not re.search(buffers, key))
    annotations = json.loads(done.stdout)["annotations"]
    assert annotations["parameters"] == parameters
    family = "--family", annotations["family"]
    wrapper = "model." if all(key.startswith("model.") for key in tensors) else ""
    save(tensors | {f"{wrapper}stray.weight": torch.ones(3)})
    assert re.search("unused.*'[a-z_.]*stray.weight'.*--family", refusal(path))
    assert re.search("warning.*outside.*stray.weight", inspect(path, "--quiet", *family).stderr)
    inner = next(key for key in one_of_each_kind(tensors) if key.endswith(".weight")) + "_gate"
    save(tensors | {inner: torch.ones(3)})
    assert inner in refusal(path, *family)


def test_a_warning_is_repeated_when_the_engine_comes_from_the_cache(weights, tmp_path):
    content = prefixed(weights, "model.") | {"loss.weight": torch.ones(3)}
    path = saved(content, tmp_path / "weights.pt")
    assert all("loss.weight" in inspect(path, *RESNET).stderr for _ in range(2))


def test_quantized_weights_are_refused_by_name(weights, tmp_path):
    path = saved(weights | {"fc.weight": weights["fc.weight"].char()}, tmp_path / "weights.pt")
    assert "'fc.weight' has the type CharStorage" in refusal(path, *RESNET)


# ---- Variants that the tensors cannot tell ----


def torchvision_resnet(**changes):
    block = torchvision.models.resnet.Bottleneck
    return seed_module(torchvision.models.ResNet(block, [1] * 4, 10, width_per_group=4, **changes))


def test_a_bare_resnet_runs_only_where_the_file_shows_that_it_is_torchvisions(tmp_path):
    model = torchvision_resnet()
    expected = model(torch.from_numpy(PIXELS)).detach()
    shown = {
        "listed.pt": {"state_dict": torch.nn.DataParallel(model).state_dict()},
        "whole.pt": model,
        "resnet50-0676ba61.pth": dict(model.state_dict()),
    }
    for name, content in shown.items():
        assert error(logits(saved(content, tmp_path / name), tmp_path, ()), expected) < 1e-5
    blurred, strided = torchvision_resnet(), torchvision_resnet()
    blurred.maxpool = torch.nn.Sequential(blurred.maxpool, torch.nn.AvgPool2d(2))
    strided.layer2[0].conv1.stride, strided.layer2[0].conv2.stride = (2, 2), (1, 1)
    doubtful = [
        dict(model.state_dict()),
        small_resnet().state_dict(),  # timm's modules, whose activation may be any
        blurred.state_dict(),
        strided,
        torchvision_resnet(replace_stride_with_dilation=[False, False, True]),
    ]
    for content in doubtful:
        assert "--family resnet" in refusal(saved(content, tmp_path / "resnet50.pth"))


def test_moge_3_and_unknown_settings_of_moge_2_are_refused(tmp_path):
    refined, unmapped, newer = (moge_checkpoint() for _ in range(3))
    refined["model_config"]["refiner"] = {"in_channels": 3}
    del unmapped["model_config"]["remap_output"]
    newer["model_config"]["neck"]["dilation"] = 2
    for content, words in (refined, "MoGe-3"), (unmapped, "MoGe-3"), (newer, "'dilation'"):
        assert words in refusal(saved(content, tmp_path / "model.pt"))


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("depth_anything_vitb14.pth", "v1"),
        ("depth_anything_vits14/pytorch_model.bin", "v1"),
        ("Depth_Anything_V2_vits.pth", "v2"),
        ("depth_anything_v2_metric_hypersim_vits.pth", "v2-metric-indoor"),
        ("depth_anything_v2_metric_vkitti_vits.pth", "v2-metric-outdoor"),
        ("depth_anything_v2_metric_vits.pth", None),
        ("depth_anything_v2_vits_metric.pth", None),
        ("depth_anything_v2_vits.metric.pth", None),
        ("depth_anything.pth", None),
        ("Depth-Anything-V2-Small/latest.pth", None),
    ],
)
def test_depth_anythings_version_is_never_guessed(name, family, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    saved(seeded(depth_anything_shapes()), path)
    if family:
        assert (
            report(path, "--size", "28x28")["annotations"]["family"] == f"depth-anything-{family}"
        )
    else:
        assert "--family" in refusal(path)
        assert report(path, "--size", "28x28", "--family", "depth-anything-v1")["plans"]


def test_renaming_a_checkpoint_does_not_find_the_old_engine(tmp_path):
    path = saved(seeded(depth_anything_shapes()), tmp_path / "depth_anything_vits14.pth")
    assert report(path, "--size", "28x28")["annotations"]["family"] == "depth-anything-v1"
    assert "--family" in refusal(path.rename(tmp_path / "best.pth"), "--size", "28x28")


def test_a_size_is_rounded_up_to_whole_patches(tmp_path):
    done = inspect(CASES["depth-anything"].write(tmp_path)[0], "--size", "43x28")
    assert "43x28 becomes 56x28" in done.stderr
    assert json.loads(done.stdout)["plans"][0]["outputs"][0]["shape"] == [1, 28, 56]
    assert "another model" in refusal(tmp_path, "--family", "depth-anything-v1")


@pytest.mark.parametrize(
    ("tokens", "width", "height"),
    [(25, 4, 1), (49, 4, 1), (9, 1, 4), (1200, 640, 480), (1200, 5, 5), (3600, 1837, 1429)],
)
def test_moges_grid_is_rounded_as_python_rounds(tokens, width, height, tmp_path):
    path = saved(moge_checkpoint(), tmp_path / "model.pt")
    options = "--num-tokens", tokens, "--size", f"{width}x{height}", "--outputs", "encoder_input"
    ratio = width / height
    sides = [14 * round((tokens / ratio) ** 0.5), 14 * round((tokens * ratio) ** 0.5)]
    assert report(path, *options)["plans"][0]["outputs"][0]["shape"][2:] == sides


# ---- Configs ----


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("resnet", "hidden_act", "silu"),
        ("resnet", "depths", "deep"),
        ("resnet", "use_blur_pool", True),
        ("dinov2", "model_type", "beit"),
        ("dinov2", "rope_theta", 100),
        ("vit", "num_channels", 1),
        ("vit", "hidden_act", "mish"),
        ("vit", "image_size", [28, 112]),
        ("detr", "position_embedding_type", "learned"),
        ("resnet-timm", "architecture", "resnetblur50"),
        ("resnet-timm", "global_pool", "max"),
        ("resnet-timm", "output_stride", 16),
        ("dinov2-timm", "architecture", "vit_tiny_patch16_224"),
        ("dinov2", "hidden_act", "gelu_new"),
        ("depth-anything", "reassemble_factors", [4, 2, 1, 1]),
        ("timesformer-transformers", "attention_type", "space_only"),
    ],
)
def test_a_setting_that_changes_the_maths_is_refused(name, key, value, tmp_path):
    CASES[name].write(tmp_path)
    edit_config(tmp_path, **{key: value})
    message = refusal(tmp_path)
    assert key in message or value in message


def test_another_class_of_a_known_type_is_refused_by_name(tmp_path):
    CASES["siglip"].write(tmp_path)
    assert "warning" not in inspect(tmp_path).stderr
    edit_config(tmp_path, architectures=["SiglipWithMyHead"])
    assert re.search("SiglipWithMyHead.*brazen.build", refusal(tmp_path))
    assert report(tmp_path, "--family", "siglip")["plans"]


def test_timms_arguments_that_change_the_maths_are_refused(tmp_path):
    CASES["resnet-timm"].write(tmp_path)
    edit_config(tmp_path, model_args={"drop_rate": 0.1, "output_stride": 8})
    assert "output_stride" in refusal(tmp_path)


def test_timms_dinov2_needs_its_config_or_the_users_word(tmp_path):
    case = CASES["dinov2-timm"]
    model, x = case.write(tmp_path)[1], case.make_input((1, 3, 56, 56))
    (tmp_path / "config.json").unlink()
    assert "--family dinov2" in refusal(tmp_path)
    result = run_tensors(
        tmp_path, {"input": x}, tmp_path / "run", "--device=cpu", "--family=dinov2"
    )
    for name, tensor in model(torch.from_numpy(x)).items():
        assert error(result[name], tensor.detach()) < 1e-4


def with_modules(tensors, *bare_modules):
    """As `state_dict()` gives it, for a network that also has these modules without tensors."""
    root = torch.nn.Module()
    for key in [*tensors, *(f"{name}." for name in bare_modules)]:
        *path, leaf = key.split(".")
        module = root
        for name in path:
            if not hasattr(module, name):
                module.add_module(name, torch.nn.Module())
            module = getattr(module, name)
        if leaf:
            module.register_buffer(leaf, tensors[key])
    return root.state_dict()


def hollow_dinov2(width, depth):
    shapes = checkpoints.dinov2_shapes(width, depth)
    return {key: torch.zeros(shape, dtype=torch.half) for key, shape in shapes.items()}


def test_a_bare_dinov2_must_show_that_it_is_one(tmp_path):
    small, path = hollow_dinov2(128, 1), tmp_path / "backbone.pth"
    own = ["patch_embed.norm", "head", "blocks.0.drop_path1", "blocks.0.attn.proj_drop"]
    for content, doubt in (
        (small, "neither its name"),
        (with_modules(small, *own, "blocks.0.attn.rope"), "neither its name"),
        (with_modules(small, *own), "number of heads"),
    ):
        torch.save(content, path)
        assert re.search(f"{doubt}.*--family dinov2", refusal(path))
    assert report(path, "--family", "dinov2")["annotations"]["family"] == "dinov2"
    torch.save(with_modules(hollow_dinov2(384, 12), *own), path)
    assert report(path)["annotations"]["family"] == "dinov2"


def test_a_bare_timesformer_must_show_that_it_is_one(tmp_path):
    weights, path = checkpoints.timesformer_weights(64, 1, 2, 2, 3), tmp_path / "clips.pyth"
    settings = "MODEL:\n  MODEL_NAME: vit_base_patch16_224\n"
    for content, doubt in (
        ({"model_state": weights}, "neither its name"),
        (with_modules(weights, "model.time_drop", "model.shift"), "neither its name"),
        (with_modules(weights, "model.time_drop", "model.blocks.0.mlp.act"), "number of heads"),
        ({"model_state": weights, "cfg": settings}, "number of heads"),
    ):
        torch.save(content, path)
        assert re.search(f"{doubt}.*--family timesformer", refusal(path))
    assert report(path, "--family", "timesformer")["annotations"]["family"] == "timesformer"


def test_a_config_saved_on_windows_keeps_its_labels(tmp_path):
    CASES["resnet"].write(tmp_path)
    labels = ["château", 'a "b"', "猫", "%s", "e", "f", "g"]
    assert report(tmp_path)["annotations"]["labels"] == list("abcdefg")
    config = json.loads((path := tmp_path / "config.json").read_text())
    text = json.dumps(config | {"id2label": dict(enumerate(labels))}, indent=1, ensure_ascii=False)
    path.write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert report(tmp_path)["annotations"]["labels"] == labels
    path.write_text(text, encoding="utf-16")
    assert "save it as UTF-8" in refusal(tmp_path)


def test_a_model_whose_maths_depends_on_its_missing_config_asks(tmp_path):
    CASES["resnet-v1"].write(tmp_path)
    (tmp_path / "config.json").unlink()
    assert re.search("config.json.*--family resnet", refusal(tmp_path))
