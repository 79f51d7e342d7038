"""ONNX files as tools really save them, older opsets against ONNX Runtime, and bad files."""

import os
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import BUILD, ROOT, brazen, error, run_tensors
from onnx import TensorProto, helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3, 4, 6)).astype(np.float32)
W, BIAS = RANDOM.standard_normal((6, 80)).astype(np.float32), np.arange(80, dtype=np.float32)


def parse(body, opset=17, ports="(float[2,3,4,6] x) => (float y)", functions=""):
    imports = f'["" : {opset}, "local" : 1]'
    return parser.parse_model(
        f"<ir_version: 10, opset_import: {imports}> g {ports} {{ {body} }} {functions}"
    )


def dense_layer():
    model = parse("m = MatMul(x, w) y = Add(m, bias)")
    weights = {"w": W, "bias": BIAS}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def run(path, inputs=None):
    return run_tensors(path, inputs or {"x": X}, path.parent / "run", "--device", "cpu")


def assert_is_dense_layer(path):
    assert error(run(path)["y"], X @ W + BIAS) < 1e-6


def assert_matches_onnx_runtime(model, folder):
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    onnx.save(model, path := folder / "model.onnx")
    (expected,) = onnxruntime.InferenceSession(path).run(["y"], {"x": X})
    assert error(run(path)["y"], expected) < 1e-6


def refusal(path):
    """The message of a build that fails, having left the engine that was there."""
    (engine := path.parent / "old.brz").write_bytes(b"precious")
    before = set(path.parent.iterdir())
    message = brazen("build", path, "-o", engine, "--device", "cpu", status=2).stderr
    assert engine.read_bytes() == b"precious" and set(path.parent.iterdir()) == before
    return message


def test_the_list_of_ops_is_current():
    generated = subprocess.check_output([BUILD / "ops_page"], text=True)
    assert (ROOT / "docs/ops.md").read_text() == generated, "run build/ops_page > docs/ops.md"


# ---- Older opsets ----

SCALES = "s = Constant<value = float[4] {1, 1, 2, 1.5}>()"
STATISTICS = "s = Constant<value = float[3] {1, 2, 3}>()"
INDICES = (
    "i = Constant<value = int64[1,1,1,2] {3, 0}>() u = Constant<value = float[1,1,1,2] {7, 8}>()"
)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Clip<min = -0.5>(x)"),
        (7, "y = Clip<max = 0.5>(x)"),
        (7, "y = Pad<pads = [0,0,1,2,0,1,0,3], value = 1.5>(x)"),
        (7, 'y = Pad<pads = [0,0,1,2,0,0,2,1], mode = "reflect">(x)'),
        (7, "y = Slice<starts = [1,-4], ends = [9,-1], axes = [1,3]>(x)"),
        (7, "y, i = TopK<k = 2, axis = 2>(x)"),
        (7, "y = Dropout<ratio = 0.3>(x)"),
        (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)"),
        (7, f"{STATISTICS} y = BatchNormalization<spatial = 1>(x, s, s, s, s)"),
        (9, f'{SCALES} y = Upsample<mode = "linear">(x, s)'),
        (10, f"{SCALES} y = Resize(x, s)"),
        (10, f'{SCALES} y = Resize<mode = "linear">(x, s)'),
        (9, f"{INDICES} y = Scatter<axis = 3>(x, i, u)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = -2>(x)"),
        (11, "y = Hardmax<axis = 2>(x)"),
        (11, "u = Unsqueeze<axes = [0,-1]>(x) y = Squeeze<axes = [0]>(u)"),
        (11, "a, y = Split<axis = 3, split = [2,4]>(x)"),
        (11, "y = ReduceSum<axes = [1,3], keepdims = 0>(x)"),
        (13, "y = ReduceL2<axes = [-1]>(x)"),
        (13, "c = Constant<value_floats = [1.0,2.0,3.0,4.0,5.0,6.5]>() y = Mul(x, c)"),
        (13, "c = Constant<value_int = 1>() y = Gather<axis = 1>(x, c)"),
        (
            10,
            "r = Constant<value = float[1,4] {0.5, 0.5, 4, 3}>()"
            "b = Constant<value = int64[1] {1}>()"
            "y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = 2>(x, r, b)",
        ),
    ],
)
def test_an_older_spelling_matches_onnx_runtime(opset, body, tmp_path):
    assert_matches_onnx_runtime(parse(body, opset), tmp_path)


# ---- Structure ----


def test_functions_nest_and_have_defaults_and_opsets_of_their_own(tmp_path):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    functions = f"""
        {header} Inner<slope: float = 0.5>(a, top) => (b) {{
            t = LeakyRelu<alpha: float = @slope>(a)
            b = Clip(t, , top)
        }}
        {header} Outer<steep>(a) => (b, c) {{
            t = local.Inner<slope: float = @steep>(a)
            one = Constant<value_float = 1.0>()
            b = local.Inner(t, one)
            c = Identity(a)
        }}"""
    body = "t, u = local.Outer<steep = 3.0>(x) v, w = local.Outer<steep = 0.1>(u) y = Sum(t, v, w)"
    onnx.save(parse(body, functions=functions), path := tmp_path / "model.onnx")
    parts = [np.where(X < 0, X * steep / 2, X).clip(max=1) for steep in (3, 0.1)]
    assert error(run(path)["y"], sum(parts) + X) < 1e-6


def test_branches_read_outer_values_and_may_differ_in_rank(tmp_path):
    body = """
        s = Shape<start = 1, end = 2>(x) three = Constant<value_ints = [3]>() is = Equal(s, three)
        r = Relu(x)
        y = If(is) <
            then_branch = a() => (t) { t = Flatten<axis = 2>(r) },
            else_branch = b() => (t) { t = Identity(x) }>"""
    onnx.save(parse(body), path := tmp_path / "model.onnx")
    assert np.array_equal(run(path)["y"], X.clip(0).reshape(6, 24))


def test_sequences_match_onnx_runtime(tmp_path):
    body = """
        one = Constant<value_int = 1>() last = Constant<value_int = -1>()
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        part = SequenceAt(parts, last) twice = Add(part, part)
        more = SequenceInsert(parts, twice, one) zero = Sub(one, one)
        fewer = SequenceErase(more, zero)
        stack = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
        none = SequenceEmpty() some = SequenceInsert(none, stack) both = SequenceInsert(some, stack)
        joined = ConcatFromSequence<axis = 1>(both)
        pair = SequenceConstruct(x, x) count = SequenceLength(pair) factor = Cast<to = 1>(count)
        y = Mul(joined, factor)"""
    assert_matches_onnx_runtime(parse(body), tmp_path)


def test_nodes_out_of_order_and_weights_among_the_inputs(tmp_path):
    model = dense_layer()
    model.graph.node.reverse()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, W.shape))
    onnx.save(model, path := tmp_path / "model")
    assert_is_dense_layer(path)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool"]
)
def test_elements_in_typed_lists(dtype, tmp_path):
    values = np.array([0, 1, -2, 100, -(2**15), 0.75 if "f" in dtype else 2**31 + 5]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    model = parse("y = Identity(c)")
    model.graph.initializer.append(helper.make_tensor("c", code, [6], values))
    assert not model.graph.initializer[0].raw_data
    onnx.save(model, path := tmp_path / "model.onnx")
    result = run(path)["y"]
    assert result.dtype == values.dtype and np.array_equal(result, values)


# ---- External data ----


def save_external(folder, location="model.data", **options):
    folder.mkdir(exist_ok=True)
    options |= {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(dense_layer(), path := folder / "model.onnx", **options)
    return path


def change_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for entry in (e for tensor in model.graph.initializer for e in tensor.external_data):
        if entry.key == key:
            entry.value = value
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("one_file", [True, False])
def test_external_weights(one_file, tmp_path):
    assert_is_dense_layer(save_external(tmp_path, all_tensors_to_one_file=one_file))


def test_changed_external_weights_are_not_served_from_the_cache(tmp_path):
    assert_is_dense_layer(path := save_external(tmp_path))
    data = tmp_path / "model.data"
    (2 * np.fromfile(data, np.float32)).tofile(data)
    assert error(run(path)["y"], 2 * (X @ W + BIAS)) < 1e-6


def test_links_as_in_hugging_faces_cache(tmp_path):
    save_external(blobs := tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, name in enumerate(["model.onnx", "model.data"]):
        (blobs / name).rename(blobs / f"hash{number}")
        (snapshot / name).symlink_to(f"../blobs/hash{number}")
    assert_is_dense_layer(snapshot / "model.onnx")


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_inside_the_models_folder(way, tmp_path):
    path = save_external(tmp_path / "model")
    outside = (path.parent / "model.data").rename(tmp_path / "model.data")
    if way == "link":
        (path.parent / "model.data").symlink_to(outside)
    else:
        change_entry(path, "location", "../model.data" if way == "relative" else str(outside))
    assert "leads out of the model's folder" in refusal(path)


def test_missing_and_short_external_data(tmp_path):
    path, data = save_external(tmp_path), tmp_path / "model.data"
    os.truncate(data, 2000)
    assert "'model.data' ends before the tensor 'bias'" in refusal(path)
    change_entry(path, "offset", "-8")
    assert "offset '-8'" in refusal(path)
    path = save_external(tmp_path, "other.data")
    (tmp_path / "other.data").unlink()
    assert "other.data', which cannot be opened" in refusal(path)


def test_a_model_over_2_gb_runs_and_exports(tmp_path):
    """Its table is a sparse file, with numbers only in the rows that are read."""
    shape, rows = (2**19 + 8, 1024), np.array([0, 2**19 + 7, 2**18])
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=shape)
    table[rows] = expected = RANDOM.standard_normal((3, 1024)).astype(np.float32)
    table.flush()
    model = parse("y = Gather(table, rows)", ports="(int64[3] rows) => (float y)")
    tensor = model.graph.initializer.add(name="table", data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="table")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    brazen("export", tmp_path / "model.onnx", "-o", path := tmp_path / "out.onnx")
    try:
        onnx.checker.check_model(path, full_check=True)
        assert path.stat().st_size < 4096
        engine = tmp_path / "out.brz"
        brazen("build", path, "-o", engine, "--device", "cpu")
        assert np.array_equal(run(engine, {"rows": rows})["y"], expected)
    finally:
        for large in tmp_path.glob("out.*"):
            large.unlink()


# ---- Bad files ----


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole = dense_layer().SerializeToString()
    opsets = len(whole) - whole.rindex(b"\x42\x04\x0a\x00")
    for size in [2, 3, 5, 40, len(whole) // 2, len(whole) - opsets, len(whole) - 1]:
        (path := tmp_path / "model.onnx").write_bytes(whole[:size])
        assert "truncated" in refusal(path), size


def test_unsupported_ops_are_listed_at_once_with_their_nodes(tmp_path):
    body = """
        [first] a = RandomNormalLike(x) [second] b = local.Mystery(a) [third] c = local.Mystery(b)
        yes = Constant<value = bool {1}>()
        y = If(yes) <then_branch = p() => (t) { [inner] t = Bernoulli(c) },
                     else_branch = q() => (t) { t = Identity(c) }>"""
    onnx.save(parse(body), path := tmp_path / "model.onnx")
    message = refusal(path)
    assert "RandomNormalLike: node 'first'" in message
    assert "local.Mystery: nodes 'second', 'third'" in message
    assert "Bernoulli: node 'inner'" in message


RECURSIVE = '<domain: "local", opset_import: ["local" : 1]> F(a) => (b) { b = local.F(a) }'


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (parse("y = Relu(z)"), "'z' is used, but nothing"),
        (parse("y = Relu(z) z = Relu(y)"), "cycle"),
        (parse("y = Relu(x) y = Abs(x)"), "'y' is defined twice"),
        (parse("y = local.F(x)", functions=RECURSIVE), "a function calls itself"),
        (parse("y = Relu(x)", 6), "opset 6 is not supported"),
        (parse("y = Relu(x)", 27), "from 7 to 26"),
        (
            parse("y = Relu(x)", ports="(string[2] x) => (float y)"),
            "'x' has the element type string",
        ),
        (parse("y = Relu(x)", ports="(float[] x) => (float y)"), "'x' declares no shape"),
        (parse("y = Relu(x)", ports="(float[1,1,1,1,1,1,1,1,1] x) => (float y)"), "rank"),
        (parse("y = Constant<value = float[3] {1, 2}>()"), "needs 12 bytes, but has 8"),
        (parse("[odd] y = Relu<slope = 2>(x)"), "node 'odd' (Relu of 2x3x4x6): the attribute"),
        (parse("y = SequenceConstruct(x)"), "output 'y' is a sequence"),
        (parse("s = SequenceConstruct(x) y = Relu(s)"), "a tensor, not a sequence"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_is_explained(model, cause, tmp_path):
    onnx.save(model, path := tmp_path / "model.onnx")
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(X[:, :2], "2x2x4x6"), (X.astype(np.int32), "i32")],
    ids=["shape", "type"],
)
def test_a_wrong_input_is_explained(array, cause, tmp_path):
    onnx.save(dense_layer(), path := tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", array)
    done = brazen("run", path, "--input", tmp_path / "x.npy", "-o", tmp_path / "out", status=2)
    assert "'x'" in done.stderr and cause in done.stderr
    assert not (tmp_path / "out").exists()


# ---- Corners that onnx's own cases leave out ----

WIDE = "sizes = Constant<value = int64[4] {2, 3, 4, 14}>() r = Resize(x, , , sizes)"
CORNERS = {
    "nearest": (
        17,
        f"""{WIDE} wider = Constant<value = int64[4] {{2, 3, 4, 46}}>()
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
            (r, , , wider)""",
    ),
    "shrinking": (10, "s = Constant<value = float[4] {1, 1, 2, 0.6}>() y = Resize(x, s)"),
    "softcap": (23, "y = Attention<softcap = 2.0, is_causal = 1>(x, x, x)"),
    "unused": (17, "unused = RandomNormalLike(x) y = Relu(x)"),
    "power": (
        17,
        """base = Constant<value = int64 {3000}>() two = Constant<value = float {2}>()
        square = Constant<value = int64 {9000000}>() p = Pow(base, two) d = Sub(p, square)
        f = Cast<to = 1>(d) y = Add(x, f)""",
    ),
    "double": (
        17,
        """a = Constant<value = int64 {7}>() b = Constant<value = int64 {10}>()
        k = Constant<value = double {320}>() c = Cast<to = 11>(a) d = Cast<to = 11>(b)
        r = Div(c, d) m = Mul(r, k) w = Floor(m) f = Cast<to = 1>(w) y = Add(x, f)""",
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_matches_onnx_runtime(name, tmp_path):
    opset, body = CORNERS[name]
    assert_matches_onnx_runtime(parse(body, opset), tmp_path)
