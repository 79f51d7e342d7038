"""Quantised models give their own framework's answers, from products of 8-bit levels."""

import re

import brazen
import harness
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import error
from onnx import TensorProto, numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)
from torch import nn
from torch.ao import quantization as torch_quantization

NETWORK = """
<ir_version: 9, opset_import: ["": 19]>
network (float[2,16,12,12] x) => (float[2,32,12,12] h, float[2,32] y) {
    a = Conv <pads = [1,1,1,1]> (x, w1, b1)
    gate = Sigmoid (a)
    b = Mul (a, gate)
    pooled = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (b)
    c = Conv <group = 32, pads = [1,1,1,1]> (pooled, w2)
    d = LeakyRelu (c)
    e = Add (d, pooled)
    twice = Constant <value = float[4] {1, 1, 2, 2}> ()
    f = Resize <mode = "nearest"> (e, , twice)
    joined = Concat <axis = 1> (f, b)
    g = Conv (joined, w3, b1)
    h = Relu (g)
    i = AveragePool <kernel_shape = [2,2], strides = [2,2]> (h)
    j = GlobalAveragePool (i)
    k = Flatten (j)
    l = Gemm <transB = 1> (k, w4, b1)
    m = Softmax (l)
    y = MatMul (m, w5)
}"""
WEIGHTS = {
    "w1": (32, 16, 3, 3),
    "w2": (32, 1, 3, 3),
    "w3": (32, 64, 1, 1),
    "w4": (32, 32),
    "w5": (32, 32),
    "b1": (32,),
}
X = np.random.default_rng(0).normal(0.5, 1, (2, 16, 12, 12)).astype(np.float32)
# A value that rounds the other way is a whole step, and the steps add up through the layers.
TOLERANCE = 2e-3


def with_weights(text, weights):
    model = parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def random_weights(shapes):
    draw = np.random.default_rng(1).normal
    return {
        name: draw(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def factor_types(model, ops, target, *more):
    """Of those ops, in the graph that the last pass leaves."""
    dump = model.parent / target
    options = ["--target", target, "--no-check", "--dump", dump, "-o", model.parent / "dumped.brz"]
    harness.brazen("build", model, *options, *more)
    return re.findall(rf"= (?:{ops})\(\w+:(\w+)", max(dump.rglob("*storage*")).read_text())


def count_products(model, target="cpu"):
    """Of levels and of floats."""
    types = factor_types(model, "Linear|Conv", target)
    in_levels = sum(name in ("u8", "i8", "f8") for name in types)
    return in_levels, len(types) - in_levels


def run(path, x, device):
    return brazen.build(path, device=device, precision="fp32")(x), count_products(path)


def quantize_static(source, path, x=X, **options):
    samples = iter([{"x": x}])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    # ONNX Runtime's own sums saturate on processors without VNNI, unless weights have 7 bits.
    options.setdefault("reduce_range", "quant_format" in options)
    quantization.quantize_static(source, path, reader, **options)


def optimized(source, path, **options):
    quantize_static(source, path, reduce_range=True, **options)
    session = onnxruntime.SessionOptions()
    session.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session.optimized_model_filepath, session.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(path.read_bytes(), session)


UNSIGNED = {"activation_type": QuantType.QUInt8}
OPERATORS = {"quant_format": QuantFormat.QOperator}
CONTRIB = {"extra_options": {"UseQDQContribOps": True}}
# Each with the number of the five products that stay in floats on the CPU.
FORMS = {
    "qdq": (quantize_static, {}, 0),
    "qdq-unsigned-per-channel": (quantize_static, {**UNSIGNED, "per_channel": True}, 0),
    "qdq-unsigned-weights": (quantize_static, {**UNSIGNED, "weight_type": QuantType.QUInt8}, 0),
    "qdq-16-bits": (quantize_static, {**CONTRIB, "activation_type": QuantType.QUInt16}, 5),
    "qdq-4-bit-weights": (
        quantize_static,
        {**CONTRIB, **UNSIGNED, "weight_type": QuantType.QInt4, "per_channel": True},
        0,
    ),
    "operators": (quantize_static, {**UNSIGNED, **OPERATORS, "per_channel": True}, 0),
    "operators-signed": (quantize_static, OPERATORS, 0),
    "optimized": (optimized, UNSIGNED, 0),
    "dynamic": (quantization.quantize_dynamic, {"weight_type": QuantType.QUInt8}, 1),
    "dynamic-signed": (quantization.quantize_dynamic, {"reduce_range": True}, 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_onnx_runtimes_files_run_in_8_bits(form, device, tmp_path):
    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(with_weights(NETWORK, random_weights(WEIGHTS)), source)
    write, options, in_floats = FORMS[form]
    write(source, path, **options)
    results, products = run(path, X, device)
    expected = onnx_runtime(path, {"x": X})
    assert error(results["h"], expected[0]) < TOLERANCE
    # A quarter of the means are ties, and a step of the softmax is an eighth of its mean.
    assert error(results["y"], expected[1]) < 0.05
    assert products[1] == in_floats and products[0] >= 5 - in_floats


ATTENTION = """
<ir_version: 9, opset_import: ["": 19]>
attention (float[2,16,12,12] x) => (float[2,16,12,12] y) {
    q = MatMul (x, wq)
    k = MatMul (x, wk)
    v = MatMul (x, wv)
    turned = Transpose <perm = [0,1,3,2]> (k)
    scores = MatMul (q, turned)
    weights = Softmax (scores)
    y = MatMul (weights, v)
}"""


@pytest.mark.parametrize("form", ["qdq", "qdq-unsigned-per-channel", "operators"])
def test_attention_multiplies_its_levels(form, device, tmp_path):
    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    weights = random_weights({name: (12, 12) for name in ("wq", "wk", "wv")})
    onnx.save(with_weights(ATTENTION, weights), source)
    quantize_static(source, path, **FORMS[form][1])
    y = brazen.build(path, device=device, precision="fp32")(X)
    assert error(y, onnx_runtime(path, {"x": X})[0]) < TOLERANCE
    assert factor_types(path, "MatMul", "cpu") == 2 * ["i8" if form == "qdq" else "u8"]


def roll(y, x, by):
    """Along both axes of the picture, as PyTorch exports it."""
    return f"""{y}1 = Slice ({x}, {by}, end, down) {y}2 = Slice ({x}, start, {by}, down)
    {y}3 = Concat <axis = 1> ({y}1, {y}2)
    {y}4 = Slice ({y}3, {by}, end, across) {y}5 = Slice ({y}3, start, {by}, across)
    {y} = Concat <axis = 2> ({y}4, {y}5)"""


SHIFTED_WINDOWS = f"""
<ir_version: 9, opset_import: ["": 20]>
block (float[2,8,8,64] x) => (float[2,8,8,64] y)
<int64[1] start = {{0}}, int64[1] end = {{8}}, int64[1] down = {{1}}, int64[1] across = {{2}},
 int64[1] forth = {{2}}, int64[1] back = {{6}}, int64[6] grid = {{2,2,4,2,4,64}},
 int64[3] rows = {{8,16,64}}, int64[5] heads = {{8,16,3,2,32}}, int64[6] tiles = {{2,2,2,4,4,64}},
 int64[4] picture = {{2,8,8,64}}, int64 first = {{0}}, int64 second = {{1}}, int64 third = {{2}},
 float factor = {{0.2}}> {{
    twice = Add (x, x)
    {roll("rolled", "twice", "forth")}
    a = Reshape (rolled, grid) b = Transpose <perm = [0,1,3,2,4,5]> (a) windows = Reshape (b, rows)
    c = MatMul (windows, w) d = Add (bias, c)
    e = Reshape (d, heads) qkv = Transpose <perm = [2,0,3,1,4]> (e)
    q = Gather (qkv, first) k = Gather (qkv, second) v = Gather (qkv, third)
    scaled = Mul (q, factor) turned = Transpose <perm = [0,1,3,2]> (k)
    scores = MatMul (scaled, turned) biased = Add (scores, table) weights = Softmax (biased)
    f = MatMul (weights, v) g = Transpose <perm = [0,2,1,3]> (f) h = Reshape (g, rows)
    i = MatMul (h, projection)
    j = Reshape (i, tiles) l = Transpose <perm = [0,1,3,2,4,5]> (j) m = Reshape (l, picture)
    {roll("y", "m", "back")}
}}"""


def hopper_kernels(path):
    """The build checks its FP16 plan on the CPU, and must widen nothing."""
    engine = path.with_suffix(".brz")
    built = harness.brazen("build", path, "--target", "sm_90", "-o", engine)
    assert "nothing widened" in built.stdout
    return re.findall(
        r"\b(?:general|hopper|portable|thin)\.(\w+)",
        harness.brazen("inspect", engine, "--layers").stdout,
    )


def quantize_shifted_windows(folder):
    weights = random_weights(
        {"w": (64, 192), "bias": (192,), "table": (2, 16, 16), "projection": (64, 64)}
    )
    onnx.save(with_weights(SHIFTED_WINDOWS, weights), folder / "float.onnx")
    x = np.random.default_rng(0).normal(0, 1, (2, 8, 8, 64)).astype(np.float32)
    quantize_static(folder / "float.onnx", folder / "m.onnx", x)
    return folder / "m.onnx", x


def test_a_block_with_every_op_quantised_takes_few_kernels(tmp_path):
    kernels = hopper_kernels(quantize_shifted_windows(tmp_path)[0])
    assert kernels == ["map", "gather", *3 * ["product"], "attention", "product", "gather", "map"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_block_with_every_op_quantised_saturates_as_it_says(precision, device, tmp_path):
    path, x = quantize_shifted_windows(tmp_path)
    y = brazen.build(path, device=device, precision=precision, check=False)(2 * x)
    assert error(y, onnx_runtime(path, {"x": 2 * x})[0]) < 0.02
    assert error(y, onnx_runtime(tmp_path / "float.onnx", {"x": 2 * x})[0]) > 0.1


def quantize_network_dynamically(folder):
    onnx.save(with_weights(NETWORK, random_weights(WEIGHTS)), folder / "float.onnx")
    quantization.quantize_dynamic(folder / "float.onnx", folder / "m.onnx", reduce_range=True)
    return folder / "m.onnx"


def test_ranges_cost_a_gpu_few_kernels(tmp_path):
    kernels = hopper_kernels(quantize_network_dynamically(tmp_path))
    assert len(kernels) <= len(hopper_kernels(tmp_path / "float.onnx")) + 4


def test_a_dynamic_layer_that_is_kept_in_fp32_multiplies_levels(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19]>
    g (float[8,64,56,56] x) => (float[8,64,56,56] y) { r = Relu (x) y = Conv (r, w) }"""
    onnx.save(with_weights(text, random_weights({"w": (64, 64, 1, 1)})), tmp_path / "float.onnx")
    quantization.quantize_dynamic(tmp_path / "float.onnx", path := tmp_path / "m.onnx")
    assert factor_types(path, "Linear", "sm_90") == ["f16"]
    assert factor_types(path, "Linear", "sm_90", "--keep-fp32", "r") == ["u8"]


def test_ranges_are_found_anew_in_each_run(device, tmp_path):
    path = quantize_network_dynamically(tmp_path)
    engine = brazen.build(path, device=device, precision="fp16", check=False)
    for x in 20 * X, X, np.abs(X), 0 * X:
        assert error(engine(x)["h"], onnx_runtime(path, {"x": x})[0]) < 0.01
    assert (engine(X)["h"] == engine(X)["h"]).all()


def test_a_volume_is_convolved_in_8_bits(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19]>
    g (float[2,16,12,12] x) => (float[1,8,16,12,12] y) {
        first = Constant <value = int64[1] {0}> ()
        volume = Unsqueeze (x, first)
        y = Conv <pads = [1,1,1,1,1,1]> (volume, w)
    }"""
    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(with_weights(text, random_weights({"w": (8, 2, 3, 3, 3)})), source)
    quantize_static(source, path, **UNSIGNED)
    y, products = run(path, X, "cpu")
    assert error(y, onnx_runtime(path, {"x": X})[0]) < TOLERANCE
    assert products == (1, 0)


@pytest.mark.parametrize("depth", [1, 20])
def test_fp16_is_held_to_no_less_than_fp32_moves_by(depth, tmp_path):
    layers = (f"x{i + 1} = Conv <pads = [1,1,1,1]> (x{i}, w{i})" for i in range(depth))
    text = f"""<ir_version: 9, opset_import: ["": 19]>
    g (float[1,16,48,48] x0) => (float[1,16,48,48] x{depth}) {{ {" ".join(layers)} }}"""
    weights = random_weights({f"w{i}": (16, 16, 3, 3) for i in range(depth)})
    onnx.save(with_weights(text, weights), source := tmp_path / "float.onnx")
    quantization.quantize_dynamic(source, path := tmp_path / "m.onnx")

    def checked(*options):
        build = "build", path, "--device", "cpu", "--precision", "fp16", "-o", tmp_path / "m.brz"
        return float(re.search(r"tolerance ([\d.]+)", harness.brazen(*build, *options).stdout)[1])

    tolerance = checked()
    assert tolerance == 0.01 if depth == 1 else 0.02 < tolerance < 0.2
    assert checked("--tolerance", "0.5") == 0.5


CONTRIB_HEADER = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>'
FUSED = {
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul (x, w, scales, zeros, bias)",
    "MatMulIntegerToFloat": """q, scale, zero = DynamicQuantizeLinear (x)
        y = com.microsoft.MatMulIntegerToFloat (q, w, scale, scales, zero, zeros, bias)""",
    "QGemm": """q = QuantizeLinear (x, step, middle)
        y = com.microsoft.QGemm <alpha = 0.5> (q, step, middle, w, scales, zeros, sums)""",
    "QLinearWhere": """q = QuantizeLinear (x, step, middle)
        wide = Add (step, step)
        is_high = Greater (x, step)
        r = com.microsoft.QLinearWhere (is_high, q, step, middle, q, wide, middle, wide, middle)
        s = DequantizeLinear (r, wide, middle)
        v = DequantizeLinear (w, scales, zeros)
        y = MatMul (s, v)""",
}


@pytest.mark.parametrize("op", FUSED)
def test_onnx_runtimes_fused_ops_run_in_8_bits(op, device, tmp_path):
    random = np.random.default_rng(2)
    weights = {
        "w": random.integers(0, 256, (48, 32), np.uint8),
        "scales": random.uniform(0.01, 0.02, 32).astype(np.float32),
        "zeros": random.integers(100, 150, 32, np.uint8),
        "bias": random.normal(size=32).astype(np.float32),
        "sums": random.integers(-9000, 9000, 32, np.int32),
        "step": np.float32(0.03125),
        "middle": np.uint8(120),
    }
    text = f"{CONTRIB_HEADER} g (float[9,48] x) => (float[9,32] y) {{ {FUSED[op]} }}"
    onnx.save(with_weights(text, weights), path := tmp_path / "m.onnx")
    x = random.normal(size=(9, 48)).astype(np.float32)
    y, products = run(path, x, device)
    assert error(y, onnx_runtime(path, {"x": x})[0]) < 1e-5
    assert products[1] == 0


@pytest.mark.parametrize("name", ["INT4", "UINT4"])
@pytest.mark.parametrize("has_zero_point", [True, False])
def test_4_bit_levels_saturate_at_their_own_range(name, has_zero_point, device, tmp_path):
    code = getattr(TensorProto, name)
    attribute, zero = ("", ", zero") if has_zero_point else (f"<output_dtype = {code}>", "")
    text = f"""<ir_version: 10, opset_import: ["": 21]>
    g (float[2,16,12,12] x) => (float[2,16,12,12] y) {{
        q = QuantizeLinear {attribute} (x, step{zero})
        y = DequantizeLinear (q, step{zero})
    }}"""
    model = with_weights(text, {"step": np.float32(0.125)})
    model.graph.initializer.append(onnx.helper.make_tensor("zero", code, [], [3]))
    onnx.save(model, path := tmp_path / "m.onnx")
    y = brazen.build(path, device=device, precision="fp32")(X)
    assert np.array_equal(y, ReferenceEvaluator(model).run(None, {"x": X})[0])


def in_blocks(**options):
    ops = "MatMul", "Gather"
    config = DefaultWeightOnlyQuantConfig(block_size=16, op_types_to_quantize=ops, **options)
    return lambda model: MatMulNBitsQuantizer(model, bits=config.bits, algo_config=config)


BLOCKS = {
    "MatMulNBits": in_blocks(is_symmetric=True),
    "MatMulNBits-zero-points": in_blocks(is_symmetric=False),
    "MatMulNBits-2": in_blocks(bits=2, quant_axes=(("MatMul", 0),)),
    "MatMulNBits-8": in_blocks(bits=8),
    "DequantizeLinear": in_blocks(quant_format=QuantFormat.QDQ),
    "MatMulBnb4-fp4": lambda model: MatMulBnb4Quantizer(model, 0, 16),
    "MatMulBnb4-nf4": lambda model: MatMulBnb4Quantizer(model, 1, 16),
}


@pytest.mark.parametrize("form", BLOCKS)
def test_weights_with_a_scale_for_each_block(form, tmp_path):
    has_table = form in ("MatMulNBits", "MatMulNBits-zero-points")
    text = f"""<ir_version: 10, opset_import: ["": 21]> g (float[3,41] x) => (float[3,33] y) {{
        a = MatMul (x, w)
        places = Constant <value = int64[3] {{4, 0, -2}}> ()
        rows = {"Gather (table, places)" if has_table else "Identity (a)"}
        y = Add (a, rows)
    }}"""
    weights = random_weights({"w": (41, 33), "table": (7, 33)})
    quantizer = BLOCKS[form](with_weights(text, weights))
    quantizer.process()
    onnx.save(model := quantizer.model.model, path := tmp_path / "m.onnx")
    ops = {node.op_type for node in model.graph.node}
    assert form.split("-")[0] in ops and has_table == ("GatherBlockQuantized" in ops)
    x = X.ravel()[:123].reshape(3, 41)
    assert error(brazen.build(path, device="cpu")(x), onnx_runtime(path, {"x": x})[0]) < 1e-5


@pytest.mark.parametrize("zeros", ["", "packed", "floats"])
def test_blocks_whose_columns_are_scattered(zeros, tmp_path):
    random = np.random.default_rng(3)
    points = random.integers(0, 16, (5, 4), np.uint8)
    weights = {
        "w": random.integers(0, 256, (5, 3, 8), np.uint8),
        "scales": random.uniform(0.01, 0.1, 15).astype(np.float32),
        "packed": (points[:, ::2] | points[:, 1::2] << 4).ravel(),
        "floats": points[:, :3].astype(np.float32).ravel(),
        "groups": random.permutation(np.arange(48, dtype=np.int32) // 16),
    }

    def save(zeros):
        text = f"""{CONTRIB_HEADER} g (float[3,48] x) => (float[3,5] y) {{
            y = com.microsoft.MatMulNBits <K = 48, N = 5, block_size = 16>
                (x, w, scales, {zeros}, groups)
        }}"""
        onnx.save(with_weights(text, weights), path := tmp_path / f"m{zeros}.onnx")
        return path

    x = X.ravel()[:144].reshape(3, 48)
    # With `g_idx`, ONNX Runtime's CPU kernel reads packed zero points and then does not use them.
    expected = onnx_runtime(save(zeros and "floats"), {"x": x})[0]
    assert error(brazen.build(save(zeros), device="cpu")(x), expected) < 1e-5


# Each has attributes, and the inputs after the bias. The second sequence of `ends` is all masked.
FUSED_ATTENTION = {
    "plain": ("", ""),
    "ends": (", scale = 0.3", ", ends"),
    "starts": (", mask_filter_value = -2.0", ", starts"),
    "keys": (", unidirectional = 1", ", keys"),
    "left": (", unidirectional = 1, mask_filter_value = -3.4028234e38", ", left"),
    "pairs": ("", ", pairs"),
    "past": (", unidirectional = 1", ", , past"),
    "widths": (", qkv_hidden_sizes = [8, 8, 20]", ", keys, , added"),
}


@pytest.mark.parametrize("form", FUSED_ATTENTION)
def test_onnx_runtimes_fused_attention_and_its_quantised_twin(form, tmp_path):
    attributes, inputs = FUSED_ATTENTION[form]
    present = ", float[2,2,2,7,6] present" if form == "past" else ""
    text = f"""{CONTRIB_HEADER} g (float[2,5,12] x) => (float[2,5,W] y {present}) {{
        y {present and ", present"} = com.microsoft.Attention <num_heads = 2 {attributes}>
            (x, w, b {inputs})
    }}"""
    random = np.random.default_rng(4)
    shapes = {"w": (12, 36), "b": (36,), "past": (2, 2, 2, 2, 6), "added": (2, 2, 5, 5)}
    weights = random_weights(shapes) | {
        "ends": np.int32([3, 0]),
        "starts": np.int32([4, 5, 1, 3]),
        "keys": np.int32([[1, 0, 1, 1, 0], [1, 1, 1, 0, 1]]),
        "left": np.int32([[0, 0, 1, 1, 1], [0, 1, 1, 1, 1]]),
        "pairs": random.integers(0, 2, (2, 5, 5), np.int32) | np.eye(5, dtype=np.int32),
    }
    onnx.save(with_weights(text, weights), source := tmp_path / "float.onnx")
    paths, x = [source], 2 * X.ravel()[:120].reshape(2, 5, 12)
    if form != "widths":  # which the quantiser leaves alone
        paths.append(tmp_path / "m.onnx")
        quantization.quantize_dynamic(
            source, paths[1], per_channel=form == "keys", reduce_range=True
        )
        assert "QAttention" in {node.op_type for node in onnx.load(paths[1]).graph.node}
        assert count_products(paths[1]) == (1, 0)
    for path in paths:
        results = brazen.build(path, device="cpu")(x)
        results = [results["y"], results["present"]] if present else [results]
        for result, expected in zip(results, onnx_runtime(path, {"x": x}), strict=True):
            # A score that has lost 10,000 keeps three decimals.
            assert error(result, expected) < (1e-3 if form == "ends" else 1e-5)


@pytest.mark.parametrize("quantized", [False, True])
def test_onnx_runtimes_fused_embeddings(quantized, tmp_path):
    text = f"""{CONTRIB_HEADER} g (int32[2,5] ids, int32[2,5] mask)
        => (float[2,5,8] y, int32[2] n) {{
        y, n = com.microsoft.EmbedLayerNormalization <epsilon = 0.01>
            (ids, kinds, words, positions, segments, gamma, beta, mask)
    }}"""
    shapes = {"words": (9, 8), "positions": (7, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,)}
    weights = random_weights(shapes) | {"kinds": np.int32([[0, 0, 1, 1, 1], [0, 1, 1, 0, 0]])}
    onnx.save(with_weights(text, weights), path := tmp_path / "m.onnx")
    if quantized:
        quantization.quantize_dynamic(path, path)
        assert [node.op_type for node in onnx.load(path).graph.node] == ["QEmbedLayerNormalization"]
    ids = np.int32([[8, 0, 3, 3, 1], [2, 7, 5, 0, 0]])
    inputs = {"ids": ids, "mask": np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])}
    engine, expected = brazen.build(path, device="cpu"), onnx_runtime(path, inputs)
    results = engine(**inputs)
    assert error(results["y"], expected[0]) < 1e-5 and np.array_equal(results["n"], expected[1])
    for wrong in -1, 9:
        ids[1, 2] = wrong
        with pytest.raises(brazen.Error, match="index"):
            engine(**inputs)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm(per_channel, tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19]> g (float[5,1,12] x) => (float[5,2,1,8] y) {
        y = LSTM <direction = "bidirectional", hidden_size = 8> (x, w, r, b)
    }"""
    weights = random_weights({"w": (2, 32, 12), "r": (2, 32, 8), "b": (2, 64)})
    onnx.save(with_weights(text, weights), source := tmp_path / "float.onnx")
    path, x = tmp_path / "m.onnx", X[0, 0, :5, None]
    quantization.quantize_dynamic(source, path, per_channel=per_channel, reduce_range=True)
    expected = onnx_runtime(path, {"x": x})[0]
    assert error(onnx_runtime(source, {"x": x})[0], expected) > 1e-3
    assert error(brazen.build(path, device="cpu")(x), expected) < 1e-4


def test_integer_sums_that_are_not_cast_stay_exact(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 19]> g (uint8[1,999] x) => (int32[1,2] y) {'
    model = with_weights(text + "y = MatMulInteger (x, w) }", {"w": np.full((999, 2), 127, "i1")})
    onnx.save(model, tmp_path / "m.onnx")
    y = brazen.build(tmp_path / "m.onnx", device="cpu")(np.full((1, 999), 255, np.uint8))
    assert y.tolist() == [[999 * 127 * 255] * 2]


def test_fp8_files_match_onnxs_reference(device, tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19]>
    g (float[2,16,12,12] x) => (float[2,32,12,12] y) {
        q = QuantizeLinear (x, step, zero)
        a = DequantizeLinear (q, step, zero)
        levels = QuantizeLinear <axis = 0> (w1, steps, zeros)
        w = DequantizeLinear <axis = 0> (levels, steps, zeros)
        y = Conv <pads = [1,1,1,1]> (a, w, b1)
    }"""
    weights = random_weights({name: WEIGHTS[name] for name in ("w1", "b1")})
    weights["steps"] = np.abs(weights["w1"]).max((1, 2, 3)) / 400
    model = with_weights(text, weights | {"step": np.float32(3 / 448)})  # some saturate
    for name, shape in ("zero", []), ("zeros", [32]):
        zeros = [0] * int(np.prod(shape))
        model.graph.initializer.append(
            onnx.helper.make_tensor(name, TensorProto.FLOAT8E4M3FN, shape, zeros)
        )
    onnx.save(model, path := tmp_path / "m.onnx")
    y, _ = run(path, X, device)
    assert error(y, ReferenceEvaluator(model).run(None, {"x": X})[0]) < 1e-3
    assert count_products(path, "sm_90") == (1, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
@pytest.mark.parametrize("version", [0, 1], ids=["FakeQuantize", "fused"])
def test_pytorchs_fake_quantisation_runs_in_8_bits(version, device, tmp_path):
    torch.manual_seed(0)
    layers = [nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(32, 16, 1), nn.Flatten(), nn.Linear(576, 32)]
    module = nn.Sequential(torch_quantization.QuantStub(), *layers)
    module.qconfig = torch_quantization.get_default_qat_qconfig("x86", version)
    torch_quantization.fuse_modules_qat(module, ["1", "2", "3"], inplace=True)
    module, x = torch_quantization.prepare_qat(module), torch.from_numpy(X)
    module(x)
    with pytest.raises(brazen.UnsupportedError, match="disable_observer"):
        brazen.compile(module.eval(), (x,), device="cpu")
    module.apply(torch_quantization.disable_observer)
    compiled = brazen.compile(module, (x,), device=device, precision="fp32")
    assert error(compiled(x).numpy(), module(x).detach().numpy()) < TOLERANCE
    compiled.engine.save(tmp_path / "m.brz")
    assert count_products(tmp_path / "m.brz") == (3, 0)


def test_pytorchs_decomposed_pairs_run_in_8_bits(tmp_path):
    import torch.ao.quantization.fx._decomposed  # which defines the ops

    ops, weight = torch.ops.quantized_decomposed, torch.from_numpy(random_weights(WEIGHTS)["w1"])
    channels = weight.abs().amax((1, 2, 3)) / 127, torch.zeros(32).long(), 0, -127, 127, torch.int8
    tensor = 0.02, -9, -100, 127, torch.int8

    class Layer(nn.Module):
        def forward(self, x):
            x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *tensor), *tensor)
            w = ops.dequantize_per_channel(ops.quantize_per_channel(weight, *channels), *channels)
            return nn.functional.conv2d(x, w, padding=1)

    x = torch.from_numpy(X)
    compiled = brazen.compile(Layer(), (x,), device="cpu")
    assert error(compiled(x).numpy(), Layer()(x).numpy()) < 1e-5
    compiled.engine.save(tmp_path / "m.brz")
    assert count_products(tmp_path / "m.brz") == (1, 0)


def test_a_nan_is_not_quantised_into_a_number(device, tmp_path):
    text = '<ir_version: 9, opset_import: ["": 19]> g (float[40] x) => (uint8[40] y) {'
    model = with_weights(text + "y = QuantizeLinear (x, step) }", {"step": np.float32(0.1)})
    onnx.save(model, tmp_path / "m.onnx")
    engine, x = brazen.build(tmp_path / "m.onnx", device=device), np.full(40, np.inf, np.float32)
    assert (engine(x) == 255).all()
    x[7] = np.nan
    with pytest.raises(brazen.Error, match="NaN to quantise"):
        engine(x)


COUNT = np.arange(64, dtype=np.float32)
# Each has its nodes, its input and its constants.
NEAR_QUANTISERS = {
    "ties-of-a-product": (
        "m = Mul (x, ten) r = Round (m) y = Clip (r, zero, most)",
        COUNT / 10 + np.float32(0.05),
        {"ten": np.float32(10), "zero": np.float32(0), "most": np.float32(255)},
    ),
    "ties-beside-an-odd-zero-point": (
        """a = Add (x, x) b = Sub (a, x) q, step, zero = DynamicQuantizeLinear (b)
           y = Cast <to = 1> (q)""",
        np.float32([-6, 504, *COUNT[2:]]),
        {},
    ),
    "crossed-bounds": (
        """c = Clip (x, zero, one) r = Round (c) a = Add (r, three) low = Max (a, nine)
           high = Min (low, six) y = Sub (high, three)""",
        COUNT,
        dict(
            zip(["zero", "one", "three", "six", "nine"], np.float32([0, 1, 3, 6, 9]), strict=True)
        ),
    ),
}


def save_vector_model(nodes, weights, path):
    text = f'<ir_version: 9, opset_import: ["": 19]> g (float[64] x) => (float[N] y) {{ {nodes} }}'
    onnx.save(with_weights(text, weights), path)
    return path


@pytest.mark.parametrize("case", NEAR_QUANTISERS)
def test_roundings_and_bounds_stay_exact(case, device, tmp_path):
    nodes, x, weights = NEAR_QUANTISERS[case]
    path = save_vector_model(nodes, weights, tmp_path / "m.onnx")
    result = brazen.build(path, device=device, precision="fp32")(x)
    np.testing.assert_array_equal(result, onnx_runtime(path, {"x": x})[0])


def test_a_float_models_own_range_keeps_a_nan(device, tmp_path):
    nodes = "least = ReduceMin (x) y = Min (least, zero)"
    path = save_vector_model(nodes, {"zero": np.float32(0)}, tmp_path / "m.onnx")
    x = np.where(COUNT == 5, np.float32(np.nan), COUNT)
    result = brazen.build(path, device=device, precision="fp32")(x)
    np.testing.assert_array_equal(result, np.minimum(x.min(keepdims=True), 0))
