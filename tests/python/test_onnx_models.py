"""Whole models from both of PyTorch's exporters, against PyTorch."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch_zoo as zoo
from harness import brazen, error, run_tensors
from onnxruntime import quantization
from torch import nn
from torch.nn import functional
from torch_zoo import Function, assert_close, assert_matches, draw, export, make, reference


def case(*values):
    """A row whose last two values are the exporter and the opset."""
    name = "-".join(getattr(value, "__name__", str(value)) for value in values)
    return pytest.param(*values, id=name)


def tf_efficientnet():
    return zoo.efficientnet("tf_efficientnet_b0")


@pytest.mark.parametrize(
    ("constructor", "exporter", "opset"),
    [
        case(zoo.resnet, "legacy", 7),
        case(zoo.resnet, "legacy", 11),
        case(zoo.resnet, "raw", 18),
        *(case(zoo.dinov2, "legacy", opset) for opset in (14, 17, 20)),
        case(zoo.dinov2, "raw", 18),
        case(zoo.dinov2, "dynamo", 23),
        case(zoo.depth_anything, "legacy", 14),
        *(case(zoo.decoder, "legacy", opset) for opset in (11, 12, 13, 15, 16, 18, 19)),
        case(zoo.decoder, "raw", 21),
        case(zoo.decoder, "dynamo", 22),
        case(zoo.vit, "legacy", 17),
        case(zoo.vit, "dynamo", 18),
        case(zoo.transformers_vit, "legacy", 17),
        case(zoo.detr, "legacy", 17),
        case(zoo.detr, "dynamo", 18),
        case(zoo.convnext, "legacy", 11),
        case(zoo.convnext, "legacy", 17),
        case(zoo.efficientnet, "legacy", 17),
        case(tf_efficientnet, "legacy", 17),
        case(zoo.mobilenet, "legacy", 11),
        case(zoo.mobilenet, "legacy", 17),
        case(zoo.swin, "legacy", 17),
        case(zoo.timm_swin, "legacy", 17),
        case(zoo.timm_swin, "raw", 23),
    ],
)
def test_model_matches_pytorch(constructor, exporter, opset, device, tmp_path):
    model, x = make(constructor)
    other = reference(model, draw(*x.shape, seed=3))
    assert error(other["y0"], reference(model, x)["y0"]) > 0.02, "the input must matter"
    path = export(model, {"x": x}, tmp_path / "model.onnx", exporter, opset)
    assert_matches(path, model, {"x": x}, tmp_path, device)
    assert_matches(path, model, {"x": x}, tmp_path, device, "fp16")


@pytest.mark.parametrize(
    ("constructor", "exporter", "opset"),
    [case(zoo.resnet, "legacy", 11), case(zoo.dinov2, "legacy", 14), case(zoo.vit, "dynamo", 23)],
)
def test_fp16_file_keeps_its_types_and_matches(constructor, exporter, opset, device, tmp_path):
    model, x = make(constructor)
    path = export(model.half(), {"x": x.half()}, tmp_path / "model.onnx", exporter, opset)
    results = run_tensors(path, {"x": x.half().numpy()}, tmp_path, "--device", device)
    assert all(result.dtype == np.float16 for result in results.values())
    assert_close(results, reference(model.float(), x.half().float()), 1e-2)


def assign(x):
    y = x.clone()
    y[:, 1:3] = x[:, :2] * 2
    y[..., ::2] += 1
    return y


def warp(x):
    grid = x[:, :2].permute(0, 2, 3, 1) * 0.7
    modes = [("bilinear", "zeros"), ("bicubic", "border"), ("nearest", "reflection")]
    return tuple(functional.grid_sample(x, grid, *mode, align_corners=False) for mode in modes)


def resize(x):
    return (
        functional.interpolate(x, scale_factor=0.5, mode="bilinear", align_corners=True),
        functional.interpolate(x, scale_factor=(1.0027, 1.327), mode="bicubic"),
        functional.interpolate(x, size=(5, 20), mode="bilinear"),
        functional.interpolate(x, size=(13, 7), mode="nearest"),
    )


def take_apart(x):
    a, b, c, d = x.unbind(1)
    left, right = x.chunk(2, dim=1)
    values, places = x.topk(3, dim=2)
    return (
        torch.stack([a * b, c - d], dim=-1),
        torch.einsum("bchw,bdhw->bcd", left, right),
        values + x.gather(2, places) + x.argmax(2, keepdim=True),
        x.softmax(1).cumsum(3).roll(2, 2).flip(3),
        torch.cat(x.split(4, dim=3)[::-1], dim=3),
    )


@pytest.mark.parametrize(("exporter", "opset"), [case("legacy", 16), case("raw", 20)])
def test_one_liners_match_pytorch(exporter, opset, device, tmp_path):
    model = Function(lambda x: (assign(x), *warp(x), *resize(x), *take_apart(x))).eval()
    inputs = {"x": draw(2, 4, 9, 11)}
    path = export(model, inputs, tmp_path / "model.onnx", exporter, opset)
    assert_matches(path, model, inputs, tmp_path, device)


def test_one_and_three_dimensional_layers_match_pytorch(device, tmp_path):
    volume = [nn.Conv3d(3, 8, 3, (1, 2, 1), 1), nn.MaxPool3d(2), nn.ConvTranspose3d(8, 4, 3, 2)]
    line = [nn.Conv1d(4, 6, 5, dilation=2, groups=2), nn.AvgPool1d(3, 2, 1, ceil_mode=True)]
    model = nn.Sequential(*volume, nn.Flatten(2), *line, nn.InstanceNorm1d(6), nn.PReLU(6)).eval()
    inputs = {"x": draw(2, 3, 6, 9, 8)}
    path = export(model, inputs, tmp_path / "model.onnx", "legacy", 17)
    assert_matches(path, model, inputs, tmp_path, device)


def test_recurrent_layers_and_determinants_match_pytorch(device, tmp_path):
    def forward(x, lengths, lstm, gru, rnn):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths)
        y, (hidden, cell) = lstm(packed)
        y, _ = nn.utils.rnn.pad_packed_sequence(y)
        return y, hidden, cell, *gru(y), *rnn(x), torch.linalg.det(x[:4].transpose(0, 1))

    torch.manual_seed(0)
    lstm = nn.LSTM(4, 6, num_layers=2, bidirectional=True)
    model = Function(forward, lstm, nn.GRU(12, 5, batch_first=True), nn.RNN(4, 3)).eval()
    inputs = {"x": draw(5, 3, 4), "lengths": torch.tensor([5, 3, 1])}
    path = export(model, inputs, tmp_path / "model.onnx", "legacy", 17)
    assert_matches(path, model, inputs, tmp_path, device)


def test_modules_exported_as_functions_are_inlined(device, tmp_path):
    layers = [nn.Linear(8, 8), nn.LayerNorm(8, 0.1), nn.GELU(), nn.Linear(8, 8), nn.LayerNorm(8, 1)]
    model, x = nn.Sequential(*layers).eval(), draw(2, 5, 8)
    options = {"export_modules_as_functions": {nn.Linear, nn.LayerNorm}}
    path = export(model, {"x": x}, tmp_path / "model.onnx", "legacy", 17, **options)
    assert onnx.load(path).functions
    options = ["--device", device, "--precision", "fp32"]
    (result,) = run_tensors(path, {"x": x.numpy()}, tmp_path, *options).values()
    assert_close({"y0": result}, reference(model, x), 1e-4)


@pytest.mark.parametrize(("exporter", "opset"), [case("legacy", 17), case("raw", 18)])
def test_kernels_are_named_after_pytorch_modules(exporter, opset, tmp_path):
    inner = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2))
    model = nn.Sequential(nn.Sequential(nn.Identity(), inner)).eval()
    path = export(model, {"x": draw(1, 3, 8, 8)}, tmp_path / "model.onnx", exporter, opset)
    engine = json.loads(brazen("inspect", path, "--device", "cpu", "--layers", "--json").stdout)
    modules = {
        module for step in engine["plans"][0]["steps"] for module in step["modules"].split(", ")
    }
    assert {"0.1.0", "0.1.1"} <= modules


# ---- Dynamic files ----

FREE = {"x": {0: "batch", 2: "height", 3: "width"}}


@pytest.mark.parametrize(
    ("constructor", "exporter", "opset"),
    [
        case(zoo.dinov2, "legacy", 14),
        case(zoo.dinov2, "dynamo", 18),
        case(zoo.detr, "legacy", 17),
        case(zoo.decoder, "legacy", 11),
    ],
)
def test_one_engine_takes_any_size_and_batch(constructor, exporter, opset, device, tmp_path):
    model, _ = make(constructor)
    sizes = [{axis: torch.export.Dim.DYNAMIC for axis in FREE["x"]}]
    free = {"dynamic_axes": FREE} if exporter == "legacy" else {"dynamic_shapes": sizes}
    path = export(model, {"x": draw(2, 3, 56, 84)}, tmp_path / "m.onnx", exporter, opset, **free)
    engine = tmp_path / "m.brz"
    options = ["--device", device, "--precision", "fp32", "--shapes", "x:2x3x56x84"]
    brazen("build", path, "-o", engine, *options)
    path.unlink()
    for shape in [(2, 3, 56, 84), (1, 3, 84, 56), (3, 3, 28, 112)]:
        assert_matches(engine, model, {"x": draw(*shape)}, tmp_path, device)


def test_an_input_may_decide_shapes_as_in_moge(device, tmp_path):
    def forward(x, num_tokens, conv):
        aspect = x.shape[3] / x.shape[2]
        grid = [torch.round((num_tokens * ratio) ** 0.5).long() for ratio in (1 / aspect, aspect)]
        return conv(functional.interpolate(x, [side * 2 for side in grid], mode="bilinear"))

    model = Function(forward, nn.Conv2d(3, 8, 2, 2)).eval()
    inputs = {"x": draw(1, 3, 20, 30), "num_tokens": torch.tensor(24)}
    path = export(model, inputs, tmp_path / "m.onnx", "legacy", 14, dynamic_axes=FREE)
    refusal = brazen("build", path, "--shapes", "x:1x3x20x30", status=2, cwd=tmp_path).stderr
    assert "'num_tokens' decides shapes" in refusal and "--input num_tokens=" in refusal
    engine = tmp_path / "m.brz"
    options = ["--shapes", "x:1x3x20x30", "--input", "num_tokens=24", "--precision", "fp32"]
    brazen("build", path, "-o", engine, "--device", device, *options)
    for shape, tokens in [((1, 3, 20, 30), 24), ((1, 3, 20, 30), 90), ((2, 3, 33, 17), 50)]:
        inputs = {"x": draw(*shape), "num_tokens": torch.tensor(tokens)}
        assert_matches(engine, model, inputs, tmp_path, device)


def test_a_dynamic_input_without_a_shape_names_the_flag(tmp_path):
    model, x = make(zoo.decoder)
    path = export(model, {"x": x}, tmp_path / "m.onnx", "legacy", 17, dynamic_axes=FREE)
    message = brazen("build", path, "-o", tmp_path / "m.brz", status=2).stderr
    assert "input 'x'" in message and "--shapes x:?x3x?x?" in message


def test_a_size_that_tracing_baked_in_is_named(tmp_path):
    table = draw(1, 4, 35)
    model = Function(lambda x, conv: conv(x).flatten(2) + table, nn.Conv2d(3, 4, 2, 2)).eval()
    inputs = {"x": draw(1, 3, 10, 14)}
    path = export(model, inputs, tmp_path / "m.onnx", "legacy", 17, dynamic_axes=FREE)
    message = brazen("inspect", path, "--shapes", "x:1x3x12x14", status=2).stderr
    assert "node '/Add'" in message and "size 35" in message and "baked" in message


def test_a_traced_size_is_named_where_the_turned_one_would_run(tmp_path):
    """Depth Anything's export: both sizes have as many patches, and ONNX Runtime runs it."""
    model, _ = make(zoo.depth_anything)
    inputs = {"x": draw(1, 3, 56, 84)}
    path = export(model, inputs, tmp_path / "m.onnx", "legacy", 17, dynamic_axes=FREE)
    assert_matches(path, model, {"x": draw(2, 3, 56, 84)}, tmp_path, "cpu")
    message = brazen("inspect", path, "--shapes", "x:1x3x84x56", status=2).stderr
    assert "/head/Resize'" in message and "size 56x84" in message and "baked" in message


# ---- Files that ONNX Runtime's tools have rewritten ----


@pytest.mark.parametrize("constructor", [zoo.resnet, zoo.dinov2])
def test_a_model_saved_by_onnx_runtimes_optimiser(constructor, tmp_path):
    model, x = make(constructor)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(
        export(model, {"x": x}, tmp_path / "m.onnx", "legacy", 14), options
    )
    assert any(node.domain == "com.microsoft" for node in onnx.load(path).graph.node)
    assert_matches(path, model, {"x": x}, tmp_path, "cpu")


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_a_quantised_model_matches_onnx_runtime(kind, tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Linear(8, 10)]
    inputs = {"x": draw(1, 3, 12, 12).numpy()}
    source = export(
        nn.Sequential(*layers).eval(), {"x": draw(1, 3, 12, 12)}, tmp_path / "m.onnx", "legacy", 17
    )
    path = tmp_path / "quantised.onnx"
    if kind == "static":
        samples = iter([inputs])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        quantization.quantize_static(source, path, reader, per_channel=True)
    else:
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, inputs)
    # One value that rounds the other way is a whole step.
    assert_close(run_tensors(path, inputs, tmp_path, "--device", "cpu"), {"y0": expected}, 1e-3)


# ---- Real weights ----


@pytest.mark.parametrize(
    ("kind", "name", "side", "outputs"),
    [
        ("ResNetForImageClassification", "microsoft/resnet-50", 224, ["logits"]),
        ("Dinov2Model", "facebook/dinov2-small", 490, ["last_hidden_state", "pooler_output"]),
    ],
    ids=["resnet-50", "dinov2-small"],
)
def test_real_weights_on_a_real_photo(kind, name, side, outputs, device, tmp_path):
    import transformers
    from skimage import data, transform

    network = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    model = Function(lambda x, part: tuple(map(part(x).get, outputs)), network).eval()
    photo = transform.resize(data.chelsea()[:, 75:375], (side, side))
    pixels = (photo - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = {"x": torch.tensor(pixels).float().permute(2, 0, 1)[None].contiguous()}
    path = export(model, inputs, tmp_path / "model.onnx", "legacy", 17)
    expected = reference(model, inputs["x"])
    for precision, tolerance in ("fp32", 1e-4), ("fp16", 1e-2):
        if precision == "fp16" and device == "cpu":
            continue
        results = run_tensors(path, inputs, tmp_path, "--device", device, "--precision", precision)
        print(precision, {output: error(results[output], expected[output]) for output in expected})
        assert_close(results, expected, tolerance)
        assert "logits" not in outputs or results["y0"].argmax() == expected["y0"].argmax()
