"""Values for which a rewrite that is usually right would be wrong, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import brazen, error, run_tensors
from onnx import helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def model_of(body, weights, inputs, folder):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> g () => () {{ {body} }}')
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    for name, array in inputs.items():
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape))
    graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    onnx.save(model, path := folder / "model.onnx")
    return path


def results_of(body, weights, inputs, folder, *options):
    """Brazen's, then ONNX Runtime's."""
    path = model_of(body, weights, inputs, folder)
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    return run_tensors(path, inputs, folder, *options)["y"], expected


def error_of(*arguments):
    return error(*results_of(*arguments))


@pytest.mark.parametrize("rows", [slice(0, 8), slice(56, 64)], ids=["top", "bottom"])
def test_a_table_with_a_mask_in_it_is_not_taken_for_rows_plus_columns(rows, device, tmp_path):
    table = normal(1, 16, 64, 64)
    table[:, :, rows] = -1e9
    body = "c = Conv<pads = [1,1,1,1]>(x, w) s = Add(c, table) y = Sigmoid(s)"
    weights, inputs = {"w": normal(16, 8, 3, 3) / 8, "table": table}, {"x": normal(1, 8, 64, 64)}
    options = "--device", device, "--precision", "fp32"
    assert error_of(body, weights, inputs, tmp_path, *options) < 1e-5


def test_a_mean_image_is_taken_away_before_it_is_rounded(device, tmp_path):
    mean = 3000 + 100 * normal(1, 3, 64, 64)
    body = "s = Sub(x, mean) y = Conv<pads = [1,1,1,1]>(s, w)"
    weights, inputs = {"w": normal(8, 3, 3, 3), "mean": mean}, {"x": mean + normal(1, 3, 64, 64)}
    options = "--device", device, "--precision", "fp16"
    assert error_of(body, weights, inputs, tmp_path, *options) < 2e-3


def test_two_masks_that_hide_a_whole_row_do_not_add_up(device, tmp_path):
    body = """s = MatMul(q, k) a = Where(earlier, s, lowest) b = Where(unpadded, a, lowest)
              p = Softmax(b) y = MatMul(p, v)"""
    weights = {
        "earlier": np.tril(np.ones((8, 8), bool)),
        "unpadded": np.arange(8) >= 3,
        "lowest": np.array(np.finfo(np.float32).min),
    }
    inputs = {"q": normal(1, 8, 4), "k": normal(1, 4, 8), "v": normal(1, 8, 4)}
    options = "--device", device, "--precision", "fp32"
    assert error_of(body, weights, inputs, tmp_path, *options) < 1e-5


ON_A_GPU = "--device", "cuda", "--precision", "fp16", "--no-check"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "body",
    ["y = Conv<group = 32, pads = [5,5,5,5]>(p, w)", 'y = Resize<mode = "linear">(p, "", scales)'],
    ids=["depthwise", "resize"],
)
def test_a_nan_passes_no_zero_that_stands_for_no_tap(body, tmp_path):
    x = normal(8, 32, 40, 44)
    x[1, 3, 17, 21] = np.nan
    weights = {"w": normal(32, 1, 11, 11), "scales": np.float32([1, 1, 4, 4])}
    body = f"p = AveragePool<kernel_shape = [1,2], pads = [0,0,0,1]>(x) {body}"
    result, expected = results_of(body, weights, {"x": x}, tmp_path, *ON_A_GPU)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    assert error(np.nan_to_num(result), np.nan_to_num(expected)) < 1e-3


@pytest.mark.gpu
@pytest.mark.parametrize("groups", [8, 32])
def test_a_large_group_norm_keeps_its_accuracy_beside_a_mean(groups, tmp_path):
    """On Hopper its sums come from the convolution. One group is constant."""
    w, bias = normal(32, 16, 3, 3) / 12, 4 + normal(32)
    w[:4], bias[:4] = 0, 0.3
    weights = {"w": w, "bias": bias, "grouped": np.int64([3, groups, -1])}
    weights |= {"ones": np.ones(groups, np.float32), "whole": np.int64([3, 32, 211, 220])}
    body = """c = Conv<pads = [1,1,1,1]>(x, w, bias) g = Reshape(c, grouped)
              n = InstanceNormalization(g, ones, ones) r = Reshape(n, whole)
              y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r)"""
    x = normal(3, 16, 211, 220) * np.float32([1, 2, 4]).reshape(3, 1, 1, 1)
    result, expected = results_of(body, weights, {"x": x}, tmp_path, *ON_A_GPU)
    assert error(result[:, 4:], expected[:, 4:]) < 1e-3
    np.testing.assert_allclose(result[:, :4], 1, atol=1e-3)


def norms_between_products(rows, width):
    """A gated unit, a product that both reads and leaves sums, and readers of some rows in another
    order. Every seventh row is constant up to `b`."""
    x, skip = normal(2, rows, 64), 2 + normal(2, rows, width)
    x[:, ::7], skip[:, ::7] = 0, 3
    weights = {"first": normal(64, width) / 8, "ones": np.ones(width, np.float32)}
    weights |= {name: normal(width, width) / 20 for name in ("inner", "last")}
    weights |= {name: normal(width, 320) / 20 for name in ("gate", "value")}
    weights |= {"down": normal(320, width) / 20, "one": np.int64([1]), "end": np.int64([rows])}
    body = """m = MatMul(x, first) a = Add(m, skip) na = LayerNormalization(a, ones)
              i = MatMul(na, inner) b = Add(i, a) nb = LayerNormalization(b, ones)
              g = MatMul(nb, gate) s = Sigmoid(g) v = MatMul(nb, value) u = Mul(s, v)
              d = MatMul(u, down) c = Add(d, b) cut = Slice(c, one, end, one)
              t = Transpose<perm = [1,0,2]>(cut) nt = LayerNormalization(t, ones)
              y = MatMul(nt, last)"""
    return body, weights, {"x": x, "skip": skip}


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "width"), [(1700, 392), (2100, 640)])
def test_norms_between_large_products_keep_their_accuracy(rows, width, tmp_path):
    assert error_of(*norms_between_products(rows, width), tmp_path, *ON_A_GPU) < 1.5e-3


def steps_for_hopper(body, weights, inputs, folder):
    options = "--target", "sm_90", "--no-check", "--dump", folder, "-o", folder / "engine.brz"
    brazen("build", model_of(body, weights, inputs, folder), *options)
    return (folder / "plan-1" / "steps.txt").read_text()


def test_hopper_takes_a_large_layer_norms_sums_from_the_product_before(tmp_path):
    assert steps_for_hopper(*norms_between_products(1700, 392), tmp_path).count("summed") == 3


def test_hopper_takes_a_large_instance_norms_sums_from_the_product_before(tmp_path):
    body = """c = Conv<pads = [1,1,1,1]>(x, w) n = InstanceNormalization(c, ones, ones)
              y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(n)"""
    weights = {"w": normal(32, 16, 3, 3), "ones": np.ones(32, np.float32)}
    steps = steps_for_hopper(body, weights, {"x": normal(3, 16, 211, 220)}, tmp_path)
    assert "summed" in steps
    assert "moments of sums" in steps


@pytest.mark.gpu
def test_the_gaps_between_odd_rows_read_as_zeros(tmp_path):
    body = "t = Exp(x) m = MatMul(t, first) s = Softmax(m) y = MatMul(s, second)"
    weights = {"first": normal(64, 60) / 8, "second": normal(60, 64)}
    assert error_of(body, weights, {"x": normal(900, 64)}, tmp_path, *ON_A_GPU) < 2e-3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "options", "tolerance"),
    [
        (160, "--precision fp32", 1e-5),
        (512, "--precision fp32 --target sm_80", 1e-5),
        (512, "--precision fp16 --target sm_80", 2e-3),
    ],
    ids=["fp32", "portable-fp32", "portable-fp16"],
)
def test_attention_with_heads_too_wide_for_its_kernels(size, options, tolerance, tmp_path):
    body = """t = Transpose<perm = [0,1,3,2]>(k) s = MatMul(q, t) m = Mul(s, scale)
              p = Softmax(m) y = MatMul(p, v)"""
    weights = {"scale": np.array(size**-0.5, np.float32)}
    inputs = {
        "q": normal(2, 2, 600, size),
        "k": normal(2, 2, 601, size),
        "v": normal(2, 2, 601, size),
    }
    model, engine = model_of(body, weights, inputs, tmp_path), tmp_path / "model.brz"
    brazen("build", model, *options.split(), "--device", "cuda", "--no-check", "-o", engine)
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    assert (
        error(run_tensors(engine, inputs, tmp_path, "--device", "cuda")["y"], expected) < tolerance
    )


@pytest.mark.gpu
def test_a_nan_stays_in_its_channel_through_a_shuffle(tmp_path):
    body = """t = Tanh(x) a = MatMul(z, w) j = Concat<axis = 1>(t, a) g = Reshape(j, groups)
              s = Transpose<perm = [0,2,1]>(g) r = Reshape(s, rows)
              c = Transpose<perm = [0,3,1,2]>(r) y = AveragePool<kernel_shape = [2,2]>(c)"""
    weights = {
        "w": normal(32, 24) / 6,
        "groups": np.int64([-1, 2, 24]),
        "rows": np.int64([4, 9, 8, 48]),
    }
    inputs = {"x": normal(288, 24), "z": normal(288, 32)}
    inputs["x"][100, 7] = np.nan
    result, expected = results_of(body, weights, inputs, tmp_path, *ON_A_GPU)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    assert error(np.nan_to_num(result), np.nan_to_num(expected)) < 1e-3


def tuples_as_pytorch_makes_them(lists):
    """The nodes and weights of `tuples`, which are every combination of the lists' places."""
    weights = {"table": np.int64([*map(len, lists), 1])}
    for axis, places in enumerate(np.ix_(*lists)):
        weights[f"places{axis}"] = np.int64(places)[..., None]
    members = [f"member{axis}" for axis in range(len(lists))]
    body = "".join(f"{name} = Expand(places{axis}, table) " for axis, name in enumerate(members))
    return f"{body} tuples = Concat<axis = -1>({', '.join(members)})", weights


@pytest.mark.parametrize(
    ("lists", "ending"),
    [
        ([range(4), range(1, 6), range(1, 7)], "y = ScatterND(x, tuples, u)"),
        ([[2], range(0, 6, 2), [6, -7, 3]], "y = ScatterND(x, tuples, u)"),
        ([[1, 1, 3], [0, 0]], 'y = ScatterND<reduction = "add">(x, tuples, u)'),
        ([range(1, 3), range(3)], "s = ScatterND(x, tuples, u) y = GatherND(s, tuples)"),
        (
            [range(3), range(1, 4)],
            "t = Transpose<perm = [1,0,2]>(tuples) y = ScatterND(x, t, u)",
        ),
    ],
    ids=["slices", "lists", "repeated places", "other reader", "no grid"],
)
def test_an_assignment_to_slices_gives_what_its_tuples_say(lists, ending, device, tmp_path):
    body, weights = tuples_as_pytorch_makes_them(lists)
    x = normal(4, 6, 7)
    inputs = {"x": x, "u": normal(*map(len, lists), *x.shape[len(lists) :])}
    options = "--device", device, "--precision", "fp32"
    assert error_of(f"{body} {ending}", weights, inputs, tmp_path, *options) < 1e-6


def test_the_tuples_of_a_large_slice_are_never_made(tmp_path):
    """They would take 64 GB. One element is read, so the assignment costs nothing either."""
    size = 1400
    body, weights = tuples_as_pytorch_makes_them([range(size)] * 3)
    weights |= {
        "cube": np.int64([size] * 3),
        "corner": np.int64([1, 2, 3]),
        "zero": np.int64([0] * 3),
    }
    body += """ a = Expand(x, cube) b = Expand(u, cube) s = ScatterND(a, tuples, b)
               y = Slice(s, zero, corner)"""
    model = model_of(body, weights, inputs := {"x": normal(size), "u": normal(size)}, tmp_path)
    result = run_tensors(model, inputs, tmp_path, "--device", "cpu")["y"]
    np.testing.assert_array_equal(result, np.broadcast_to(inputs["u"][:3], (1, 2, 3)))


def test_the_kernels_that_pass_a_group_norm_its_sums_compile(tmp_path):
    """No kernel case has them, since they come from a rewrite of the whole plan."""
    weights = {"w": normal(32, 16, 3, 3), "ones": np.ones(32, np.float32)}
    body = """c = Conv<pads = [1,1,1,1]>(x, w) n = InstanceNormalization(c, ones, ones)
              y = MaxPool<kernel_shape = [2,2]>(n)"""
    model = model_of(body, weights, {"x": np.empty((3, 16, 211, 220))}, tmp_path)
    brazen("build", model, "--target", "sm_90", "--no-check", "-o", engine := tmp_path / "e.brz")
    assert "moments of sums" in brazen("inspect", engine, "--layers").stdout
