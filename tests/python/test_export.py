"""`brazen export`: ONNX files in ONNX Runtime, and Core ML packages as coremltools reads them."""

import copy
import functools
import json
import shlex
from collections import Counter
from dataclasses import dataclass

import checkpoints
import coremltools
import mil
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch_zoo as zoo
from harness import brazen, error, run_tensors
from onnx.reference import ReferenceEvaluator
from small_models import CASES, recorded, shape_text
from torch import nn
from torch.nn import functional
from torch_zoo import Function, assert_close, draw, reference

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
MEAN, STD = (np.float32(v).reshape(3, 1, 1) for v in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
# All that the writer can emit, which onnx-tensorrt's operator list for TensorRT 10.1 has too.
TENSORRT_OPS = """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool Cast Ceil
    Concat Conv ConvTranspose Cos Cosh CumSum Div Equal Erf Exp Expand Floor Gather GatherElements
    Gelu Gemm Identity InstanceNormalization LayerNormalization Less LessOrEqual Log MatMul Max
    MaxPool Min Mod Mul Neg Not Or Pad Pow ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu
    Reshape Resize Round ScatterElements Sigmoid Sin Sinh Slice Softmax Sqrt Sub Tan Tanh TopK
    Transpose Where Xor"""


@dataclass
class Subject:
    path: object
    inputs: dict
    expected: dict
    flags: list


def family(name, shape, folder):
    case = CASES[name]
    path, model = case.write(folder)
    pixels = case.make_input(shape)
    with torch.no_grad():
        expected = model(torch.from_numpy(pixels)) if model else recorded(name, shape)
    flags = [*case.flags.split(), "--shapes", f"{case.input_name}:{shape_text(shape)}"]
    return Subject(path, {case.input_name: pixels}, dict(expected), flags)


def from_module(model, x, folder, opset=17):
    path = zoo.export(model, {"x": x}, folder / "source.onnx", "legacy", opset)
    return Subject(path, {"x": x.numpy()}, reference(model, x), [])


def from_zoo(constructor, opset, batch, folder):
    model, x = zoo.make(constructor)
    return from_module(model, draw(batch, *x.shape[1:]), folder, opset)


def odds_and_ends(folder):
    """Ops that no model above has."""

    def forward(x, pool, up, volume):
        grid = x[:, :2].permute(0, 2, 3, 1) * 0.4
        filled = x.clone()
        filled[:, 1:3] = -x[:, :2]
        return (
            functional.grid_sample(x, grid, align_corners=False),
            filled.flip(3).roll(2, 2).cumsum(1).repeat(1, 1, 2, 1)[..., ::2],
            x.topk(3, dim=2).values + x.amax(2, keepdim=True),
            functional.interpolate(x, size=(7, 13)) * (x.abs().mean() > 0.1),
            functional.interpolate(x, scale_factor=2.0),
            functional.interpolate(x, size=(5, 17), mode="bicubic"),
            functional.pad(functional.pad(x, (1, 2, 2, 1), "reflect"), (1, 1, 0, 2), "circular"),
            torch.einsum("bchw,bdhw->bcd", x, x.tanh()).log_softmax(1),
            functional.pixel_unshuffle(up(pool(functional.elu(x))), 2),
            volume(x[:, None]),
        )

    torch.manual_seed(0)
    parts = nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2)
    model = Function(forward, *parts, nn.Conv3d(1, 2, 3, padding=1)).eval()
    return from_module(model, draw(2, 4, 10, 12), folder)


SUBJECTS = {
    **{
        name: functools.partial(family, name, CASES[name].shapes[form])
        for name, form in [
            ("resnet", 0),
            ("dinov2", 1),
            ("depth-anything-original-v2", 1),
            ("moge", 0),
            ("moge-shrinking", 0),
            ("moge-normed", 0),
            ("timesformer", 0),
        ]
    },
    **{
        f"{constructor.__name__}.onnx": functools.partial(from_zoo, constructor, opset, batch)
        for constructor, opset, batch in [
            (zoo.vit, 17, 1),
            (zoo.transformers_vit, 14, 1),
            (zoo.detr, 17, 1),
            (zoo.convnext, 11, 1),
            (zoo.efficientnet, 17, 1),
            (zoo.mobilenet, 17, 1),
            (zoo.swin, 17, 2),
            (zoo.decoder, 11, 2),
        ]
    },
    "odds-and-ends": odds_and_ends,
}


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    return functools.cache(lambda name: SUBJECTS[name](tmp_path_factory.mktemp("subject")))


def export(subject, path, *options):
    arguments = [subject.path, "-o", path, *subject.flags, *options, "--threads", 1, "--json"]
    return json.loads(brazen("export", *arguments, "--device", "cpu").stdout)


# ---- ONNX ----


def run_onnx(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def check_onnx(subject, folder, precision, *options):
    export(subject, path := folder / "out.onnx", "--precision", precision, *options)
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    constants = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        assert node.domain == "" and node.op_type in TENSORRT_OPS.split()
        assert not constants >= set(node.input), "constants are folded"
        settings = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        assert "antialias" not in settings and settings.get("mode") not in (b"cubic", b"wrap")
    assert_close(run_onnx(path, subject.inputs), subject.expected, TOLERANCES[precision])
    options = ["--device", "cpu", "--precision", "fp32", "--threads", 1]
    back = run_tensors(path, subject.inputs, folder, *options)
    assert_close(back, subject.expected, TOLERANCES[precision])
    return model


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", SUBJECTS)
def test_onnx_matches_pytorch_and_imports_back(subjects, name, precision, tmp_path):
    model = check_onnx(subjects(name), tmp_path, precision)
    assert model.opset_import[0].version == 17
    largest = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    if precision == "fp16" and name != "odds-and-ends":
        assert largest.data_type == onnx.TensorProto.FLOAT16


@pytest.mark.parametrize("opset", range(11, 24))
def test_every_opset(subjects, opset, tmp_path):
    for name, precision in [("moge-normed", "fp32"), ("odds-and-ends", "fp16")]:
        (folder := tmp_path / name).mkdir()
        model = check_onnx(subjects(name), folder, precision, "--opset", opset, "--no-check")
        assert model.opset_import[0].version == opset


def test_weights_keep_their_checkpoint_names(subjects, tmp_path):
    subject = subjects("depth-anything-original-v2")
    export(subject, tmp_path / "out.onnx")
    stored = {tensor.name: tensor for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer}
    # The head never reads these, and the rest are folded into the position table.
    absent = "refinenet4.resConfUnit1", "mask_token", "cls_token", "pos_embed"
    for name, weight in torch.load(subject.path).items():
        if not any(part in name for part in absent):
            expected = weight.T if weight.ndim == 2 else weight
            assert np.array_equal(onnx.numpy_helper.to_array(stored[name]), expected), name


def test_attention_and_layer_norm_are_spelled_as_tensorrt_fuses_them(tmp_path):
    def forward(x, norm, qkv):
        q, k, v = qkv(norm(x)).reshape(1, 5, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        return (q @ k.transpose(2, 3) * 0.3).softmax(-1) @ v

    model = Function(forward, nn.LayerNorm(16), nn.Linear(16, 48)).eval()
    graph = check_onnx(from_module(model, draw(1, 5, 16), tmp_path, 11), tmp_path, "fp16").graph
    producers = {node.output[0]: node for node in graph.node}
    chain = [next(node for node in reversed(graph.node) if node.op_type == "MatMul")]
    for _ in range(3):
        chain.append(producers[chain[-1].input[0]])
    assert [node.op_type for node in chain] == ["MatMul", "Softmax", "MatMul", "Mul"]
    kinds = Counter(node.op_type for node in graph.node)
    assert (kinds["LayerNormalization"], kinds["ReduceMean"], kinds["Cast"]) == (1, 0, 2)


def test_the_trtexec_line_survives_the_shell(subjects, tmp_path):
    path = tmp_path / "it's $x.onnx"
    line = brazen("export", subjects("decoder.onnx").path, "-o", path).stdout.splitlines()[-1]
    plan = path.with_suffix(".plan")
    assert shlex.split(line)[:3] == ["trtexec", f"--onnx={path}", f"--saveEngine={plan}"]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.LSTM(4, 4, bidirectional=True), (400, 1, 4)),
        (lambda: nn.MaxPool2d(2, 3, 1, 3, ceil_mode=True), (1, 2, 9, 9)),
    ],
    ids=["long-lstm", "dilated-pool"],
)
def test_an_awkward_layer_runs_in_onnx_runtime(layer, shape, tmp_path):
    torch.manual_seed(0)
    model = Function(lambda x, part: part(x)[0], layer()).eval()
    subject = from_module(model, draw(*shape), tmp_path)
    export(subject, path := tmp_path / "m.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (y,) = onnxruntime.InferenceSession(path, options).run(None, subject.inputs)
    assert error(y, *subject.expected.values()) < 1e-5


# ---- Core ML ----


def feed(spec, subject):
    """A family takes pictures: one for each of a batch or a clip, before any normalising."""
    if not spec.description.input[0].type.HasField("imageType"):
        return subject.inputs
    ((name, x),) = subject.inputs.items()
    x = x.swapaxes(1, 2).reshape(-1, 3, *x.shape[3:]) if x.ndim == 5 else x
    if name != "image":
        is_clip = "probs" in subject.expected
        x = x * 0.225 + 0.45 if is_clip else x * STD + MEAN
    for port in spec.description.input:
        image = port.type.imageType
        assert (image.height, image.width, image.colorSpace) == (*x.shape[2:], image.RGB)
    return {port.name: 255 * y[None] for port, y in zip(spec.description.input, x, strict=True)}


def check_package(subject, path, *options):
    report = export(subject, path, *options)
    spec, function = mil.load(path)
    expected = dict(subject.expected)
    if "points" in expected:
        expected["depth"] = expected["points"][..., 2]
    assert_close(mil.run(function, feed(spec, subject)), expected, 1e-2)
    assert [port.name for port in spec.description.output] == [v.name for v in function.outputs]
    written = {op.outputs[-1].name: op for op in mil.stored_operations(spec)}
    for op in function.operations:
        if not op.op_type.startswith("const"):
            omitted = set(op.input_spec.input_types) - set(written[op.outputs[-1].name].inputs)
            assert omitted <= {"attn_mask"}, op.op_type
    return spec, function, report


@pytest.mark.parametrize("name", SUBJECTS)
def test_package_matches_pytorch(subjects, name, tmp_path):
    spec, *_ = check_package(subjects(name), tmp_path / "out.mlpackage")
    assert spec.specificationVersion == 8
    is_family = spec.description.input[0].type.HasField("imageType")
    assert is_family == (name in CASES)
    if name == "moge":
        names = [port.name for port in spec.description.output]
        assert names == ["points", "depth", "normal", "mask", "metric_scale"]


def test_a_package_takes_rgb_for_a_model_that_takes_blue_first(tmp_path):
    weights = checkpoints.timesformer_weights(64, depth=1, frames=2, grid=2, classes=174)
    torch.save({"model_state": weights}, model := tmp_path / "TimeSformer_divST_8_224_SSv2.pyth")
    export(Subject(model, {}, {}, []), path := tmp_path / "m.mlpackage")
    spec, function = mil.load(path)
    rgb = np.random.default_rng(0).uniform(0, 255, (2, 3, 32, 32)) * [[[[1]], [[0.5]], [[0.1]]]]
    frames = {port.name: x[None] for port, x in zip(spec.description.input, rgb, strict=True)}
    bgr = (rgb[:, ::-1] / 255 - 0.45) / 0.225
    expected = run_tensors(model, {"input": np.float32(bgr)}, tmp_path, "--device", "cpu")
    assert_close(mil.run(function, frames), expected, 1e-2)


@pytest.mark.parametrize(
    ("name", "count"), [("dinov2", 2), ("timesformer", 4), ("vit.onnx", 2), ("detr.onnx", 4)]
)
def test_ios_18_fuses_attention(subjects, name, count, tmp_path):
    """The queries of DETR's first decoder layer are constant, so it has none to fuse."""
    spec, function, _ = check_package(subjects(name), tmp_path / "out.mlpackage", "--ios", 18)
    kinds = Counter(op.op_type for op in function.operations)
    assert (spec.specificationVersion, kinds["scaled_dot_product_attention"]) == (9, count)


def little_network():
    def forward(x, conv, up, norm, wide, narrow):
        x = functional.max_pool2d(conv(x).relu(), 3, 2, 1)
        x = functional.interpolate(up(x), scale_factor=2.0, mode="bilinear", align_corners=True)
        x = functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
        x = norm(x.flatten(2).transpose(1, 2))[:, 1:]
        x = (x @ x.transpose(1, 2) * 0.02).softmax(-1) @ x
        return narrow(functional.gelu(wide(x))).sigmoid().mean(1, keepdim=True)

    conv = nn.Conv2d(3, 96, (3, 5), (1, 2), (1, 2), padding_mode="replicate")
    parts = nn.ConvTranspose2d(96, 64, 2, 2), nn.LayerNorm(64), nn.Linear(64, 512)
    return Function(forward, conv, *parts, nn.Linear(512, 64))


def test_int8_matches_pytorch_with_the_dequantised_weights(tmp_path):
    model, _ = zoo.make(little_network)
    model.parts[3].weight.data[5] = 0
    subject = from_module(model, x := draw(1, 3, 8, 12), tmp_path)
    rounded, exact = copy.deepcopy(model), subject.expected["y0"]
    for part in rounded.parts:
        if part.weight.numel() > 2048:
            weight = part.weight.data.transpose(0, int(isinstance(part, nn.ConvTranspose2d)))
            for channel in weight:
                scale = channel.abs().max() / 127 or 1
                channel.copy_((channel / scale).round() * scale)
    plain = export(subject, tmp_path / "plain.mlpackage")
    np.save(sample := tmp_path / "sample.npy", x.numpy())
    subject.expected = reference(rounded, x)
    options = ["--quantize", "int8", "--samples", sample]
    _, function, report = check_package(subject, tmp_path / "out.mlpackage", *options)
    assert 0.5 < report["bytes"] / plain["bytes"] < 0.58
    cost = error(subject.expected["y0"], exact)
    assert report["quantization"] == [{"name": "y0", "error": pytest.approx(cost, rel=0.01)}]
    for op in function.find_ops(op_type="constexpr_affine_dequantize"):
        assert op.quantized_data.val.dtype == np.int8 and not op.zero_point.val.any()


def test_coremltools_own_package_runs_alike_and_has_our_parameters(tmp_path):
    model, _ = zoo.make(little_network)
    subject = from_module(model, x := draw(1, 3, 8, 12), tmp_path)
    coremltools.convert(
        torch.jit.trace(model, x),
        inputs=[coremltools.TensorType("x", x.shape, np.float32)],
        outputs=[coremltools.TensorType("y0", dtype=np.float32)],
        minimum_deployment_target=coremltools.target.iOS17,
        skip_model_load=True,
    ).save(str(tmp_path / "theirs.mlpackage"))
    their_spec, theirs = mil.load(tmp_path / "theirs.mlpackage")
    assert_close(mil.run(theirs, subject.inputs), subject.expected, 1e-2)
    spec, ours, _ = check_package(subject, tmp_path / "ours.mlpackage")
    assert spec.specificationVersion == their_spec.specificationVersion
    assert spec.description.input == their_spec.description.input
    assert spec.description.output == their_spec.description.output

    def parameters(op):
        values = {key: value.val for key, value in op.inputs.items() if value.val is not None}
        for key in {"axis", "axes"} & values.keys():
            values[key] = values[key] % op.x.rank
        return values

    kinds = "pad conv relu max_pool conv_transpose avg_pool layer_norm softmax linear gelu"
    for kind in kinds.split():
        pairs = list(zip(*(f.find_ops(op_type=kind) for f in (ours, theirs)), strict=True))
        assert pairs, kind
        for our, their in pairs:
            assert our.inputs.keys() == their.inputs.keys()
            assert our.outputs[0].sym_type == their.outputs[0].sym_type
            np.testing.assert_equal(parameters(our), parameters(their), kind)


# ---- Both formats ----


BOTH_FORMATS = pytest.mark.parametrize("name", ["out.onnx", "out.mlpackage"])


def run_export(path, inputs):
    """Unlike ONNX Runtime on a CPU, both evaluators round every FP16 result."""
    if path.suffix == ".mlpackage":
        return mil.run(mil.load(path)[1], inputs)
    evaluator = ReferenceEvaluator(str(path))
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def run_in_fp16(subject, path, *options):
    report = export(subject, path, "--precision", "fp16", *options)
    return run_export(path, subject.inputs), report


@BOTH_FORMATS
def test_what_overflows_fp16_is_kept_in_fp32(name, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32), nn.LayerNorm(32))
    model.append(nn.Linear(32, 8)).eval()
    model[0].weight.data *= 1000
    model[2].weight.data *= 1000
    subject = from_module(model, draw(1, 6, 32), tmp_path)

    assert not np.isfinite(run_in_fp16(subject, tmp_path / name, "--no-check")[0]["y0"]).all()
    assert_close(run_in_fp16(subject, tmp_path / name)[0], subject.expected, 1e-2)


def from_text(signature, body, inputs, folder):
    """An ONNX model, and what ONNX Runtime gives."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19]> g {signature} {body}'
    )
    onnx.save(model, path := folder / "source.onnx")
    return Subject(path, inputs, run_onnx(path, inputs), [])


@BOTH_FORMATS
def test_the_error_reported_is_the_exports_own(name, tmp_path):
    """A kernel of Brazen's would round once. Rounding after each op costs several times more."""
    steps = " ".join(f"a{i} = Add(s{i}, k) s{i + 1} = Sub(a{i}, k)" for i in range(4))
    body = f"<float k = {{3.3}}> {{ s0 = MatMul(x, x) {steps} y = MatMul(s4, x) }}"
    x = draw(16, 16).numpy() / 8
    subject = from_text("(float[16,16] x) => (float[16,16] y)", body, {"x": x}, tmp_path)
    np.save(sample := tmp_path / "x.npy", x)
    outputs, report = run_in_fp16(subject, tmp_path / name, "--samples", sample, "--tolerance", 0.1)
    actual = error(outputs["y"], subject.expected["y"])
    assert actual > 5e-3 and report["check"]["error"] == pytest.approx(actual, rel=0.1)

    outputs, report = run_in_fp16(
        subject, tmp_path / name, "--samples", sample, "--tolerance", 3e-3
    )
    assert report["precision"] == "fp16" and report["check"]["widened"]
    assert error(outputs["y"], subject.expected["y"]) < 3e-3


MASKS = {  # nodes that make `a` from the scores `s`
    "chosen": "m = Where(keep, zero, low) a = Add(s, m)",
    "filled": "a = Where(keep, s, low)",
    "scaled": "f = Cast<to = 1>(keep) n = Sub(one, f) m = Mul(n, mild) a = Add(s, m)",
    "given": "a = Add(s, bias)",
}


@pytest.mark.parametrize(
    ("name", "options"),
    [("out.onnx", []), ("out.mlpackage", []), ("out.mlpackage", ["--ios", 18])],
    ids=["onnx", "ios17", "ios18"],
)
@pytest.mark.parametrize("mask", MASKS)
def test_a_finite_mask_may_hide_a_whole_row(mask, name, options, tmp_path):
    keep = np.ones((1, 1, 8, 8), bool)
    keep[..., 6:, :] = keep[..., 6:] = False
    inputs = {"q": draw(1, 2, 8, 16).numpy() / 2, "keep": keep, "bias": np.float32(~keep * -1e9)}
    ports = "(float[1,2,8,16] q, bool[1,1,8,8] keep, float[1,1,8,8] bias) => (float[1,2,8,16] y)"
    constants = "<float zero = {0}, float one = {1}, float low = {-1e9}, float mild = {-1e4}>"
    body = f"""{constants} {{
        k = Transpose<perm = [0,1,3,2]>(q) s = MatMul(q, k) {MASKS[mask]}
        p = Softmax(a) y = MatMul(p, q) }}"""
    subject = from_text(ports, body, inputs, tmp_path)
    outputs, report = run_in_fp16(subject, tmp_path / name, *options)
    assert report["precision"] == "fp16"
    assert_close(outputs, subject.expected, 1e-2)


RESPELLED = {  # ports, nodes, and ops that the ONNX file must not have
    "dilated-max": (
        "(float[1,2,9,9] x) => (float y)",
        "y = MaxPool<kernel_shape = [2,3], dilations = [3,2], pads = [1,1,0,1], ceil_mode = 1,"
        "strides = [2,1]>(x)",
        "MaxPool",
    ),
    "dilated-mean": (
        "(float[1,2,9,9] x) => (float y)",
        "y = AveragePool<kernel_shape = [3,3], dilations = [2,2], pads = [1,2,1,0]>(x)",
        "AveragePool",
    ),
    "integer-sums": (
        "(float[2,11] x) => (int64 y)",
        "i = Cast<to = 7>(x) one = Constant<value_int = 1>() y = CumSum(i, one)",
        "CumSum",
    ),
    "round-trip": ("(float[9] x) => (float y)", "h = Cast<to = 10>(x) y = Cast<to = 1>(h)", ""),
}


@BOTH_FORMATS
@pytest.mark.parametrize("case", RESPELLED)
def test_what_a_format_lacks_is_respelled(case, name, tmp_path):
    ports, nodes, absent = RESPELLED[case]
    x = 9 * draw(*json.loads(ports[ports.index("[") : ports.index("]") + 1])).numpy()
    subject = from_text(ports.replace(" y)", "[] y)"), f"{{ {nodes} }}", {"x": x}, tmp_path)
    export(subject, path := tmp_path / name, "--precision", "fp32")
    assert_close(run_export(path, subject.inputs), subject.expected, 1e-6)
    if name.endswith(".onnx"):
        assert absent not in {node.op_type for node in onnx.load(path).graph.node}


@BOTH_FORMATS
def test_results_near_zero_keep_their_digits(name, tmp_path):
    sizes = torch.logspace(-12, 1.8, 200)
    x = torch.cat([-sizes, sizes])
    body = "{ a = Softplus(x) b = Mish(x) c = Elu(x) }"
    ports = "(float[400] x) => (float[400] a, float[400] b, float[400] c)"
    subject = from_text(ports, body, {"x": x.numpy()}, tmp_path)
    export(subject, path := tmp_path / name, "--precision", "fp32")
    outputs = (run_onnx if name.endswith(".onnx") else run_export)(path, subject.inputs)
    for output, op in zip(
        "abc", [functional.softplus, functional.mish, functional.elu], strict=True
    ):
        np.testing.assert_allclose(outputs[output], op(x.double()), rtol=1e-5)


@pytest.mark.parametrize("bad", [[0, 4], [0, -5], [3, 0]])
def test_an_index_out_of_range_stays_an_error(bad, tmp_path):
    inputs = {"x": draw(3, 4).numpy(), "at": np.int64([[2, -4]])}
    signature = "(float[3,4] x, int64[1,2] at) => (float[1] y)"
    subject = from_text(signature, "{ y = GatherND(x, at) }", inputs, tmp_path)
    export(subject, path := tmp_path / "out.onnx", "--precision", "fp32")
    assert_close(run_onnx(path, inputs), subject.expected, 1e-6)
    with pytest.raises(Exception, match=r"out of (data bounds|range)"):
        run_onnx(path, inputs | {"at": np.int64([bad])})


def from_lines(lines, folder):
    (model := folder / "model.txt").write_text(f"brazen-graph 1\n{lines}\n")
    return Subject(model, {}, {}, [])


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_package_gives_nan_for_an_index_out_of_range(precision, tmp_path):
    inputs = {"x": draw(3, 4).numpy(), "at": np.int32([2, -3])}
    signature = "(float[3,4] x, int32[2] at) => (float[2,4] y)"
    subject = from_text(signature, "{ y = Gather(x, at) }", inputs, tmp_path)
    export(subject, path := tmp_path / "out.mlpackage", "--precision", precision)
    assert_close(run_export(path, inputs), subject.expected, TOLERANCES[precision])
    for bad in [3, -4]:
        assert np.isnan(run_export(path, inputs | {"at": np.int32([0, bad])})["y"]).all()


@BOTH_FORMATS
@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_failed_assertion_gives_nan(precision, name, tmp_path):
    lines = """x = input f32[2,5]
        y = Tanh(Assert(x, Less(x, 9.0)))
        best = ArgMax(x, axis=1, keepdims=0)
        output y
        output best"""
    export(from_lines(lines, tmp_path), path := tmp_path / name, "--precision", precision)
    run = run_onnx if name.endswith(".onnx") else run_export
    x = draw(2, 5).numpy()
    assert_close(run(path, {"x": x}), {"y": np.tanh(x), "best": x.argmax(1)}, TOLERANCES[precision])
    x[1, 3] = 10
    outputs = run(path, {"x": x})
    assert np.isnan(outputs["y"]).all() and not outputs["best"].any()


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("out.onnx", "Assert(x, Less(x, 9))", "remove the assertion"),
        ("out.onnx", "Div(x, x)", "clamp the divisor"),
        ("out.mlpackage", "Gather(x, x)", "clamp the index"),
    ],
)
def test_a_fault_that_no_output_could_show_is_refused(name, line, cause, tmp_path):
    model = from_lines(f"x = input i32[3]\ny = {line}\noutput y", tmp_path).path
    assert cause in brazen("export", model, "-o", tmp_path / name, status=2).stderr


@pytest.mark.parametrize(
    "places",
    [
        "at = ArgMax<keepdims = 0>(x)",
        "v, at = TopK<axis = 0>(x, k)",
        "i = Cast<to = 7>(x) at = Clip(i, low, high)",
        "c = Clip(x, least, most) at = Cast<to = 7>(c)",
    ],
)
def test_indices_that_are_in_range_need_no_guard(places, tmp_path):
    constants = """<int32[4] table = {7, 5, 3, 9}, int64[1] k = {2}, int64 low = {0},
        int64 high = {3}, float least = {0}, float most = {3}>"""
    body = f"{constants} {{ {places} y = Gather(table, at) }}"
    inputs = {"x": 5 * draw(4, 3).numpy()}
    subject = from_text("(float[4,3] x) => (int32[] y)", body, inputs, tmp_path)
    export(subject, path := tmp_path / "out.mlpackage", "--precision", "fp32")
    np.testing.assert_equal(run_export(path, inputs), subject.expected)


def test_tensorrt_meets_narrow_integers_only_at_the_ports(tmp_path):
    body = """{ t = Transpose(x) s = Add(t, t) n = Cast<to = 3>(s) f = Cast<to = 1>(n)
                y = Mul(f, f) z = Cast<to = 2>(n) }"""
    x = np.uint8([[0, 63, 64], [127, 128, 255]])
    subject = from_text("(uint8[2,3] x) => (float[3,2] y, uint8[3,2] z)", body, {"x": x}, tmp_path)
    export(subject, path := tmp_path / "out.onnx")
    np.testing.assert_equal(run_onnx(path, subject.inputs), subject.expected)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    assert set(types.values()) == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}
    for node in graph.node:
        if {"x", "z"} & {*node.input, *node.output}:
            inner = node.output[0] if "x" in node.input else node.input[0]
            assert (node.op_type, types[inner]) == ("Cast", onnx.TensorProto.FLOAT)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("x = input f32[9000]\nv, y = TopK(x, [3840])", "k of at most 3839"),
        ("x = input i32[3,3]\ny = MatMul(x, x)", "matrices of integers"),
        ('x = input i16[3]\ny = Cast(x, to="f32")', "integer inputs and outputs"),
    ],
)
def test_what_tensorrt_does_not_take_is_refused(lines, cause, tmp_path):
    (model := tmp_path / "model.txt").write_text(f"brazen-graph 1\n{lines}\noutput y\n")
    assert cause in brazen("export", model, "-o", tmp_path / "out.onnx", status=2).stderr


def test_trtexec_is_not_suggested_for_an_opset_that_it_does_not_list(subjects, tmp_path):
    arguments = [subjects("decoder.onnx").path, "-o", tmp_path / "out.onnx", "--opset", 21]
    said = brazen("export", *arguments).stdout
    assert "--saveEngine" not in said and "--opset 20" in said


def test_a_package_squeezes_axes_of_length_1_to_meet_its_rank_limit(tmp_path):
    body = """<int64[12] pads = {0,0,1,0,0,0, 0,0,0,0,0,2}> {
        t = Transpose<perm = [0,1,2,3,5,4]>(x) p = Pad(t, pads) y = Relu(p) }"""
    x = draw(1, 2, 3, 1, 4, 5).numpy()
    subject = from_text("(float[1,2,3,1,4,5] x) => (float[] y)", body, {"x": x}, tmp_path)
    report = export(subject, path := tmp_path / "out.mlpackage")
    assert [report[side][0]["shape"] for side in ("inputs", "outputs")] == [
        [1, 2, 3, 4, 5],
        [1, 2, 4, 5, 6],
    ]
    y = run_export(path, {"x": x.squeeze(3)})["y"]
    assert error(y, subject.expected["y"].squeeze(3)) < 1e-2


def test_an_export_carries_its_recipe_and_labels(subjects, tmp_path):
    def metadata(name):
        export(subjects(name), path := tmp_path / "out.onnx")
        return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}

    carried = metadata("resnet")
    assert carried["brazen.labels"] == list("abcdefg")
    assert carried["brazen.recipe"]["result"] == {"kind": "classes", "output": "logits"}
    brazen("build", tmp_path / "out.onnx", "-o", engine := tmp_path / "engine.brz")
    read_back = json.loads(brazen("inspect", engine, "--json").stdout)["annotations"]
    assert read_back["recipe"] == carried["brazen.recipe"]
    assert read_back["labels"] == carried["brazen.labels"]
    assert "brazen.recipe" not in metadata("moge"), "its recipe starts at an inner value"
    export(subjects("resnet"), path := tmp_path / "out.mlpackage")
    entries = mil.load(path)[0].description.metadata.userDefined
    assert json.loads(entries["brazen.labels"]) == list("abcdefg")


UNSAYABLE = """brazen-graph 1
x = input f32[1,2,8,8]
a = CumProd(x, 1) as "first"
b = CumProd(a, 2) as "second"
c = BitwiseAnd(Cast(b, to="i64"), 5) as "third"
output c
"""


@BOTH_FORMATS
def test_a_refusal_names_every_node_and_leaves_the_old_export(subjects, name, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (tmp_path / "model.txt").write_text(UNSAYABLE)
    export(subjects("vit.onnx"), tmp_path / name)
    export(subjects("decoder.onnx"), tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.txt", name]
    before = contents()
    message = brazen("export", tmp_path / "model.txt", "-o", tmp_path / name, status=2).stderr
    assert all(f"'{node}'" in message for node in ("first", "second", "third"))
    assert contents() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "-o FILE.onnx"),
        ("-o out.plan", "must end in .onnx or .mlpackage"),
        ("-o out.onnx --opset 9", "11 to 23"),
        ("-o out.onnx --quantize int8", "for Core ML packages"),
        ("-o out.onnx --precision bf16", "fp32 or fp16"),
        ("-o out.onnx --batch 1,2", "one size and batch"),
        ("-o out.mlpackage --ios 16", "17 or 18"),
        ("-o out.mlpackage --quantize int4", "expected int8"),
        ("-o missing/out.mlpackage", "cannot write"),
        ("-o notes.mlpackage", "is not a Core ML package"),
        ("-o model.onnx", "would overwrite the model"),
    ],
)
def test_bad_usage_is_explained_and_writes_nothing(subjects, options, cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(subjects("decoder.onnx").path.read_bytes())
    (tmp_path / "notes.mlpackage").mkdir()
    done = brazen("export", "model.onnx", *options.split(), status=2, cwd=tmp_path)
    assert cause in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "notes.mlpackage"]
