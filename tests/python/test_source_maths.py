"""Inputs for which a quicker way to compute would differ from the model's own maths."""

import brazen
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@pytest.fixture
def build(device, tmp_path):
    """Makes an engine of ONNX nodes that end in `y`, for inputs like the given ones."""

    def build(body, inputs, constants=None, producer="", **options):
        header = f'<ir_version: 10, opset_import: ["" : 23], producer_name: "{producer}">'
        model = parser.parse_model(f"{header} g () => () {{ {body} }}")
        for name, array in (constants or {}).items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        for name, array in inputs.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        model.graph.output.append(helper.make_empty_tensor_value_info("y"))
        onnx.save(model, path := tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx")
        return brazen.build(path, device=device, **options)

    return build


# ---- Casts ----

EXTREMES = np.float32([1e-12, 3e-8, 1.0003, 2049, 65519, 65520, -123456.7, np.inf, np.nan])


@pytest.mark.parametrize(("to", "dtype"), [(10, torch.float16), (16, torch.bfloat16)])
@pytest.mark.parametrize("between", ["Identity", "Flatten<axis = 0>"])
def test_a_cast_that_is_only_widened_again_rounds(build, to, dtype, between):
    body = f"h = Cast<to = {to}>(x) m = {between}(h) y = Cast<to = 1>(m)"
    y = build(body, {"x": EXTREMES}, precision="fp32")(EXTREMES)
    np.testing.assert_array_equal(y.ravel(), torch.from_numpy(EXTREMES).to(dtype).float())


def test_a_cast_that_ends_the_model_may_overflow(build):
    y = build("y = Cast<to = 10>(x)", {"x": EXTREMES}, precision="fp32")(EXTREMES)
    np.testing.assert_array_equal(y, torch.from_numpy(EXTREMES).half())


def test_a_cast_before_fp16_arithmetic_is_only_a_hint(build):
    x = np.float32([1e6, 1.0003])
    body = "h = Cast<to = 10>(x) r = Sqrt(h) y = Cast<to = 1>(r)"
    np.testing.assert_allclose(build(body, {"x": x}, precision="fp32")(x), np.sqrt(x), rtol=1e-6)


# ---- Resizing ----


@pytest.mark.parametrize("scale_type", [np.float64, np.float32], ids=["module", "exported"])
def test_scale_factors_give_pytorchs_sizes_and_pixels(build, scale_type):
    body = """y = Resize<mode = "nearest", nearest_mode = "floor", axes = [2],
                         coordinate_transformation_mode = "asymmetric">(x, "", scales)"""
    for size, factor in (224, 1 / 14), (224, 1.1), (224, 1.7), (26, 64 / 26), (100, 0.29):
        x = np.arange(size, dtype=np.float32).reshape(1, 1, size)
        engine = build(
            body, {"x": x}, {"scales": scale_type([factor])}, "pytorch", precision="fp32"
        )
        expected = F.interpolate(torch.from_numpy(x), scale_factor=factor)
        np.testing.assert_array_equal(engine(x), expected, f"{size} by {factor}")


@pytest.mark.parametrize("sizes", [(7, 5), (40, 19)])
def test_area_resizing_is_adaptive_pooling(build, sizes):
    x = normal(2, 3, 31, 19)
    x[0, 1, 3, 3] = np.nan
    body = 'y = Resize<mode = "area", axes = [2, 3]>(x, "", "", sizes)'
    y = build(body, {"x": x}, {"sizes": sizes}, precision="fp32")(x)
    np.testing.assert_allclose(y, F.adaptive_avg_pool2d(torch.from_numpy(x), sizes), atol=1e-6)


# ---- Faults ----

TABLE = {"table": np.arange(12, dtype=np.float32).reshape(3, 4), "update": np.float32([[-1, -1]])}
FAULTS = {  # the nodes, an input and its result, inputs that fail, and a word of the message
    "gather": ("y = Gather<axis = 1>(table, x)", [-4], [[0], [4], [8]], [[4], [-5]], "index"),
    "elements": ("y = GatherElements(table, x)", [[2, -1]], [[8, 9]], [[[0, 3]]], "index"),
    # Taken as a place in the flat table, [0, 4] would be in range.
    "tuples": ("y = GatherND(table, x)", [[1, -1]], [7], [[[0, 4]], [[1, -5]]], "index"),
    "scatter": (
        "s = ScatterElements<axis = 1>(table, x, update) y = ReduceSum<keepdims = 0>(s)",
        *([[1, -1]], 60, [[[0, 4]]], "index"),
    ),
    "quotient": ("y = Div(x, x)", [3, -2], [1, 1], [[1, 0]], "zero"),
    "remainder": ("y = Mod(x, x)", [3, -2], [0, 0], [[0, 1]], "zero"),
    "assertion": (
        'c = Cast<to = 9>(x) y = Assert<message = "x is never 0">(update, c)',
        *([1, 2, 3], [[-1, -1]], [[1, 0, 3]], "x is never 0"),
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_what_pytorch_raises_for_fails_the_run(build, case):
    body, good, expected, bad_inputs, word = FAULTS[case]
    engine = build(body, {"x": np.int64(good)}, TABLE, precision="fp32")
    for bad in bad_inputs:
        with pytest.raises(brazen.Error, match=word):
            engine(np.int64(bad))
        np.testing.assert_array_equal(engine(np.int64(good)), expected)


def test_faults_among_constants_fail_the_build(build):
    constants = {"zero": np.int64([1, 0]), "no": [True, False]}
    x = {"x": np.int64([1, 2])}
    with pytest.raises(brazen.Error, match=r"Div.*divided by zero"):
        build("y = Div(x, zero)", x, constants)
    with pytest.raises(brazen.Error, match=r"^the height must be even$"):
        build('y = Assert<message = "the height must be even">(x, no)', x, constants)


# ---- NaN ----


def with_holes(x):
    """A NaN inside, one in a corner and an infinity, each in one channel."""
    x[0, 1, 9, 6], x[-1, 0, 0, -1], x[0, 2, -3, -4] = np.nan, np.nan, np.inf
    return x


def assert_same_holes(y, expected, tolerance=1e-4):
    is_finite = np.isfinite(expected := expected.numpy())
    assert 0.5 < is_finite.mean() < 1
    np.testing.assert_array_equal(np.isfinite(y), is_finite)
    np.testing.assert_allclose(y[is_finite], expected[is_finite], atol=tolerance)


PADDED_CONV = "y = Conv<pads = [1, 1, 1, 1]>(u, w, b)"
UPSAMPLINGS = {  # nodes that make `u`, what PyTorch does, and the channels of the Conv after it
    "none": ("u = Identity(x)", lambda x, _: x, 32),
    "nearest": (
        'u = Resize<mode = "nearest">(x, "", twice)',
        *(lambda x, _: F.interpolate(x, scale_factor=2), 16),
    ),
    "nearest_to_few": (
        'u = Resize<mode = "nearest">(x, "", twice)',
        *(lambda x, _: F.interpolate(x, scale_factor=2), 1),
    ),
    "transposed": (
        "u = ConvTranspose<strides = [2, 2]>(x, up)",
        *(lambda x, up: F.conv_transpose2d(x, up, stride=2), 32),
    ),
}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
@pytest.mark.parametrize("case", UPSAMPLINGS)
def test_a_nan_spreads_no_further_than_a_convolutions_window(build, case, precision, tolerance):
    nodes, upsample, channels = UPSAMPLINGS[case]
    x = with_holes(normal(2, 32, 30, 33))
    weights = {"w": normal(channels, 32, 3, 3) / 17, "b": normal(channels)}
    weights |= {"up": normal(32, 32, 2, 2) / 6, "twice": np.float32([1, 1, 2, 2])}
    engine = build(f"{nodes} {PADDED_CONV}", {"x": x}, weights, precision=precision, check=False)
    w, b, up, _ = map(torch.from_numpy, weights.values())
    expected = F.conv2d(upsample(torch.from_numpy(x), up).double(), w.double(), b.double(), 1, 1)
    assert_same_holes(engine(x), expected, tolerance)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 2, 1), (1, 2, 1), (2, 1, 3)])
def test_a_nan_skips_the_gaps_of_a_transposed_convolution(build, size, stride, dilation):
    x, w = with_holes(normal(1, 8, 16, 16)), normal(8, 4, size, size)
    body = f"y = ConvTranspose<strides = {[stride] * 2}, dilations = {[dilation] * 2}>(x, w)"
    operands = (torch.from_numpy(each).double() for each in (x, w))
    expected = F.conv_transpose2d(*operands, stride=stride, dilation=dilation)
    assert_same_holes(build(body, {"x": x}, {"w": w}, precision="fp32")(x), expected)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 2, 1), (1, 2, 1), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nan_skips_the_gaps_of_computed_or_fp64_weights(build, dtype, size, stride, dilation):
    x, w = with_holes(normal(1, 8, 16, 16)).astype(dtype), normal(8, 3, size, 2).astype(dtype)
    window = f"strides = {[stride] * 2}, dilations = {[dilation] * 2}, group = 2"
    inputs, constants = ({"x": x, "w": w}, {}) if dtype == np.float32 else ({"x": x}, {"w": w})
    precision = "fp32" if dtype == np.float32 else None  # naming one would narrow FP64
    engine = build(f"y = ConvTranspose<{window}>(x, w)", inputs, constants, precision=precision)
    operands = (torch.from_numpy(each).double() for each in (x, w))
    expected = F.conv_transpose2d(*operands, stride=stride, dilation=dilation, groups=2)
    assert_same_holes(engine(**inputs), expected)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
def test_a_nan_in_a_key_reaches_only_the_queries_that_see_it(build, fill, precision, tolerance):
    q, k, v = normal(1, 2, 40, 16) / 2, normal(1, 2, 16, 40) / 2, normal(1, 2, 40, 16)
    k[0, 0, 3, 30] = np.nan
    inputs, earlier = {"q": q, "k": k, "v": v}, np.tri(40, dtype=bool)
    body = "s = MatMul(q, k) m = Where(earlier, s, fill) p = Softmax(m) y = MatMul(p, v)"
    constants = {"earlier": earlier, "fill": np.float32(fill)}
    y = build(body, inputs, constants, precision=precision, check=False)(q, k, v)
    scores = torch.from_numpy(np.where(earlier, q @ k, np.float32(fill)))
    assert_same_holes(y, scores.softmax(-1) @ torch.from_numpy(v), tolerance)


def test_sampling_outside_an_image_reads_no_nan_from_its_edge(build):
    x, grid = with_holes(normal(1, 3, 12, 12)), normal(1, 30, 30, 2)
    y = build("y = GridSample(x, grid)", {"x": x, "grid": grid}, precision="fp32")(x, grid)
    assert_same_holes(y, F.grid_sample(*map(torch.from_numpy, (x, grid)), align_corners=False))


@pytest.mark.parametrize(
    ("body", "function"),
    [
        ("y = Relu(x)", F.relu),
        ("y = Max(x, zero)", F.relu),
        ("y = Clip(x, zero, six)", F.relu6),
        ("y = HardSwish(x)", F.hardswish),
        ("y = LeakyRelu(x)", F.leaky_relu),
        ("y = MaxPool<kernel_shape = [3, 3]>(x)", lambda x: F.max_pool2d(x, 3, 1)),
        ("y = AveragePool<kernel_shape = [3, 3]>(x)", lambda x: F.avg_pool2d(x, 3, 1)),
        ("y = ReduceMax<keepdims = 0>(x, one)", lambda x: x.amax(1)),
    ],
    ids=lambda each: each[4:].split("(")[0].split("<")[0] if isinstance(each, str) else "",
)
def test_a_nan_is_not_lost(build, body, function):
    x, constants = with_holes(normal(1, 3, 12, 12)), {"zero": np.float32(0), "six": np.float32(6)}
    y = build(body, {"x": x}, constants | {"one": [1]}, precision="fp32")(x)
    assert_same_holes(y, function(torch.from_numpy(x)))


@pytest.mark.parametrize("width", [64, 77, 1000])
def test_layer_norm_gives_zeros_for_constant_rows(build, width):
    x = np.float32([200.3, -1e-3, 31234.56, 0])[:, None].repeat(width, 1)
    ones = {"ones": np.ones(width, np.float32)}
    y = build("y = LayerNormalization(x, ones)", {"x": x}, ones, precision="fp32")(x)
    np.testing.assert_array_equal(y, 0)


# ---- FP64 ----

IN_DOUBLE = {  # nodes on x[2,4,6,6], and PyTorch's function of x and w[4,2,3,3]
    "centring": ("m = ReduceMean(x) y = Sub(x, m)", lambda x, _: x - x.mean()),
    "range": (
        "s = Mul(x, large) e = Exp(s) y = Log(e)",
        lambda x, _: (x * 123.456789).exp().log(),
    ),
    "activations": ("g = Gelu(x) y = Softplus(g)", lambda x, _: F.softplus(F.gelu(x))),
    "conv": (
        "y = Conv<pads = [1, 0, 1, 0], strides = [1, 2], group = 2>(x, w)",
        lambda x, w: F.conv2d(x, w, None, (1, 2), (1, 0), groups=2),
    ),
    "transposed": (
        "y = ConvTranspose<strides = [2, 2]>(x, w)",
        lambda x, w: F.conv_transpose2d(x, w, stride=2),
    ),
    "linear": (
        "f = Flatten(x) v = Flatten(w) t = Concat<axis = 1>(v, v, v, v, v, v, v, v)"
        "y = Gemm<transB = 1>(f, t)",
        lambda x, w: F.linear(x.flatten(1), w.flatten(1).repeat(1, 8)),
    ),
    "pools": (
        "m = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(x) y = AveragePool<kernel_shape"
        "= [3, 3], strides = [2, 3], pads = [1, 0, 1, 0], ceil_mode = 1>(m)",
        lambda x, _: F.avg_pool2d(F.max_pool2d(x, 2, 1, 1), 3, (2, 3), (1, 0), True, False),
    ),
    "resize": (
        'y = Resize<mode = "cubic", axes = [2, 3]>(x, "", "", sizes)',
        lambda x, _: F.interpolate(x, (7, 11), mode="bicubic"),
    ),
    "norm": (
        "n = LayerNormalization<epsilon = 0.25>(x, large) y = Softmax<axis = 1>(n)",
        lambda x, _: (F.layer_norm(x, [6], eps=0.25) * 123.456789).softmax(1),
    ),
    "attention": (
        "y = Attention<is_causal = 1>(x, x, x)",
        lambda x, _: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ),
    "lines": (
        "c = CumSum(x, two) t, i = TopK(c, k) p = Pad(t, pads, large) y = ScatterElements"
        '<axis = 3, reduction = "add">(p, i, t)',
        lambda x, _: F.pad(
            (top := x.cumsum(2).topk(3)).values, (1, 2), value=123.456789
        ).scatter_add(3, top.indices, top.values),
    ),
    "order": (
        "n = Mul(x, tiny) o = Add(n, large) i = ArgMax<axis = 3>(o) g = Greater(o, large)"
        "c = Cast<to = 7>(g) y = Add(i, c)",
        lambda x, _: x.argmax(3, True) + (x > 0),
    ),
    "round_trip": (
        "n = Mul(x, large) f = Cast<to = 1>(n) d = Cast<to = 11>(f) y = Sub(d, n)",
        lambda x, _: (x * 123.456789).float().double() - x * 123.456789,
    ),
}


@pytest.mark.parametrize("case", IN_DOUBLE)
def test_fp64_is_computed_in_fp64(build, case):
    body, function = IN_DOUBLE[case]
    x, w = RANDOM.standard_normal((2, 4, 6, 6)), RANDOM.standard_normal((4, 2, 3, 3))
    constants = {"w": w, "large": 123.456789, "tiny": 1e-8, "sizes": [7, 11], "two": 2, "k": [3]}
    engine = build(body, {"x": x}, constants | {"pads": [0, 0, 0, 1, 0, 0, 0, 2]})
    expected = function(torch.from_numpy(x), torch.from_numpy(w))
    np.testing.assert_allclose(engine(x), expected, rtol=1e-10, atol=1e-12)


def test_a_named_precision_holds_for_fp64_too(build):
    x = 1 + RANDOM.standard_normal(8) * 1e-10
    y = build("y = Neg(x)", {"x": x}, precision="fp32")(x)
    assert y.dtype == np.float64
    np.testing.assert_array_equal(y, -1)
