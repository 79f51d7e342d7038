"""Sizes and control flow that depend on data, against ONNX Runtime and torchvision."""

import brazen
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from harness import brazen as command
from onnx import helper, numpy_helper, parser
from torchvision.models.detection.roi_heads import paste_masks_in_image

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "yes": np.array(True),
    **{f"s{n}".replace("-", "_"): np.int64(n) for n in range(-1, 8)},
    **{f"v{n}".replace("-", "_"): np.int64([n]) for n in range(-3, 8)},
}
# Leaves `k`, the places of the rows of `x` that begin with a positive number, and `r`, those rows.
ROWS = """first = Gather<axis = 1>(x, s0) wanted = Greater(first, zero) places = NonZero(wanted)
          k = Squeeze(places, v0) r = Gather(x, k) shape = Shape(r) n = Gather(shape, s0)
          count = Unsqueeze(n, v0)"""


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def save(folder, body, inputs, outputs="y", **constants):
    header = '<ir_version: 10, opset_import: ["" : 18, "TRT" : 1]>'
    model = parser.parse_model(f"{header} g () => () {{ {body} }}")
    for name, array in (CONSTANTS | constants).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    for name, array in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs.split()))
    onnx.save(model, path := folder / "model.onnx")
    return path


def run(engine, inputs):
    results = engine(**inputs)
    return [results] if isinstance(results, np.ndarray) else list(results)


def compare(path, device, cases, tolerance=1e-5, **options):
    """One engine must serve all the cases. Returns it."""
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level, quiet.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(path, quiet, providers=["CPUExecutionProvider"])
    engine = brazen.build(path, device=device, **({"precision": "fp32"} | options))
    for inputs in cases:
        for got, wanted in zip(run(engine, inputs), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    return engine


def rows_kept(*counts):
    for count in counts:
        x = normal(30, 4)
        x[:, 0] = np.abs(x[:, 0]) * RANDOM.permutation(np.where(np.arange(30) < count, 1, -1))
        yield {"x": x}


# ---- Ops on what was selected ----

ANY_COUNT = {
    "NonZero": "p = Greater(r, half) y = NonZero(p)",
    "Compress": "y = Compress<axis = 0>(x, wanted)",
    "arithmetic": "e = Exp(r) s = Gather(x, k) y = Div(s, e)",
    "integer division": "d = Add(k, s1) e = Mul(d, d) y = Div(e, d)",
    "sum": "e = Exp(r) y = ReduceSum(e, v0)",
    "softmax": "y = Softmax<axis = 0>(r)",
    "running sum": "y = CumSum<reverse = 1>(r, s0)",
    "product of both": "t = Transpose(r) y = MatMul(t, r)",
    "linear": "w = Transpose(x) y = MatMul(r, w)",
    "sort": "v, y = TopK<axis = 0>(r, count)",
    "best few": "m = Min(count, v5) y, i = TopK<axis = 0, largest = 0>(r, m)",
    "head": "y = Slice(r, v0, v5)",
    "tail": "y = Slice(r, v_3, count)",
    "concat": "y = Concat<axis = 0>(r, x, r)",
    "many parts": "h = Slice(r, v2, v4) y = Concat<axis = 0>(r, h, x, h, h, r, h, r, x, h)",
    "flatten": "y = Reshape(r, v_1)",
    "regroup": "f = Reshape(r, v_1) s = Concat<axis = 0>(v_1, v2) y = Reshape(f, s)",
    "fill": "z = ConstantOfShape<value = float[1] {2}>(shape) y = Concat<axis = 1>(r, z)",
    "range": "y = Range(s0, n, s1)",
    "expand": "c = Unsqueeze(k, v1) y = Expand(c, shape)",
    "pad to a size": "h = Slice(r, v0, v7) s = Shape<end = 1>(h) m = Sub(v7, s) "
    "p = Concat<axis = 0>(v0, v0, m, v0) y = Pad(h, p, half)",
    "scatter": "c = Unsqueeze(k, v1) e = Exp(r) y = ScatterND(x, c, e)",
    "scatter rows": "c = Unsqueeze(k, v1) p = Expand(c, shape) e = Exp(r) "
    "y = ScatterElements(x, p, e)",
    "scatter rows twice": "h = Div(k, s2) c = Unsqueeze(h, v1) p = Expand(c, shape) "
    "y = ScatterElements(x, p, r)",
    "gather tuples": "p = Greater(x, half) q = NonZero(p) t = Transpose(q) y = GatherND(x, t)",
    "if empty": """e = Equal(n, s0) y = If(e) <
        then_branch = a () => (u) { u = Slice(x, v0, v2) },
        else_branch = b () => (w) { l = Gather(r, v_1) w = Add(r, l) }>""",
    "loop over rows": """y = Loop(n, yes, half) <body = b (int64 i, bool c, float s) => (d, t) {
        d = Identity(c) row = Gather(r, i) m = ReduceMax<keepdims = 0>(row) t = Add(s, m) }>""",
}
NOT_EMPTY = {
    "mean": "y = ReduceMean(r, v0)",
    "best": "e = Neg(r) y = ArgMax(e)",
    "last": "y = Gather(r, s_1)",
    "unique": "c = Cast<to = 7>(r) u = Gather<axis = 1>(c, s1) a, b, y = Unique<sorted = 0>(u)",
}


@pytest.mark.parametrize("name", [*ANY_COUNT, *NOT_EMPTY])
def test_ops_on_selected_rows(device, tmp_path, name):
    cases = list(rows_kept(11, 30, 1, *([0] if name in ANY_COUNT else [])))
    compare(save(tmp_path, f"{ROWS} {(ANY_COUNT | NOT_EMPTY)[name]}", cases[0]), device, cases)


def test_an_index_past_the_selected_rows_is_an_error(device, tmp_path):
    enough, too_few = rows_kept(6, 5)
    engine = compare(save(tmp_path, f"{ROWS} y = Gather(r, s5)", enough), device, [enough])
    with pytest.raises(brazen.Error, match="index"):
        engine(**too_few)


def test_an_op_that_cannot_take_a_selection_says_so(tmp_path):
    path = save(tmp_path, f'{ROWS} y = Einsum<equation = "ij->j">(r)', next(rows_kept(1)))
    with pytest.raises(brazen.Error, match=r"Einsum.*depends on data"):
        brazen.build(path, device="cpu")


@pytest.mark.parametrize("length", [1501, 90001])
def test_a_long_selection(device, tmp_path, length):
    cases = [{"x": normal(3, length) > limit} for limit in (0, 3, -9)]
    compare(save(tmp_path, "y = NonZero(x)", cases[0]), device, cases)


def test_given_outputs_are_padded_and_come_with_their_shapes(device, tmp_path):
    (inputs,) = rows_kept(3)
    engine = brazen.build(save(tmp_path, ROWS, inputs, "r"), device=device, precision="fp32")
    out = [np.ones((30, 4), np.float32), np.ones(2, np.int64)]
    assert list(engine(**inputs, out=out)["r#shape"]) == [3, 4]
    np.testing.assert_array_equal(out[0][:3], inputs["x"][inputs["x"][:, 0] > 0])
    assert not out[0][3:].any()


# ---- Boxes ----


def boxes(*shape, size=20):
    corners = RANDOM.uniform(-0.2 * size, size, (*shape, 2))
    return np.float32(
        np.concatenate([corners, corners + RANDOM.uniform(0, size, corners.shape)], -1)
    )


@pytest.mark.parametrize(
    ("batch", "classes", "count", "most"), [(1, 1, 1500, 2**63 - 1), (2, 3, 40, 6)]
)
def test_non_max_suppression(device, tmp_path, batch, classes, count, most):
    cases = [{"b": boxes(batch, count), "s": normal(batch, classes, count) - low} for low in (0, 9)]
    body = "y = NonMaxSuppression(b, s, most, half, zero)"
    # Boxes are never rounded, whatever the precision.
    compare(save(tmp_path, body, cases[0], most=np.int64([most])), device, cases, precision="fp16")


def test_efficient_nms(device, tmp_path):
    inputs = {"b": boxes(2, 50), "s": normal(2, 50, 3)}
    body = """n, corners, scores, classes = TRT.EfficientNMS_TRT
              <score_threshold = 1.5, iou_threshold = 0.3, max_output_boxes = 20>(b, s)"""
    engine = brazen.build(
        save(tmp_path, body, inputs, "n corners scores classes"), device=device, precision="fp32"
    )
    n, corners, scores, classes = engine(**inputs)
    for i, (b, s) in enumerate(zip(*map(torch.from_numpy, inputs.values()), strict=True)):
        box, kind = torch.nonzero(s > 1.5).T
        kept = torchvision.ops.batched_nms(b[box], s[box, kind], kind, 0.3)
        assert 0 < len(kept) == n[i, 0] < 20
        for got, wanted in (corners, b[box]), (scores, s[box, kind]), (classes, kind):
            np.testing.assert_array_equal(got[i, : len(kept)], wanted[kept])
            assert not got[i, len(kept) :].any()


@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (0, False), (3, True)])
def test_roi_align_with_any_sampling_ratio(device, tmp_path, ratio, aligned):
    inputs = {"x": normal(2, 8, 13, 17), "b": boxes(9, size=40), "i": RANDOM.integers(0, 2, 9)}
    mode = "half_pixel" if aligned else "output_half_pixel"
    body = f"""y = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5,
               sampling_ratio = {ratio}, coordinate_transformation_mode = "{mode}">(x, b, i)"""
    y = brazen.build(save(tmp_path, body, inputs), device=device, precision="fp32")(**inputs)
    x, b, i = map(torch.from_numpy, inputs.values())
    wanted = torchvision.ops.roi_align(
        x, torch.cat([i[:, None], b], 1), (2, 3), 0.5, ratio, aligned
    )
    np.testing.assert_allclose(y, wanted, atol=1e-5)


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_by_maximum(device, tmp_path, ratio):
    inputs = {"x": normal(2, 8, 13, 17) - 1, "b": boxes(9, size=20), "i": RANDOM.integers(0, 2, 9)}
    body = f'y = RoiAlign<output_height = 2, mode = "max", sampling_ratio = {ratio}>(x, b, i)'
    compare(save(tmp_path, body, inputs), device, [inputs])


class Detector(torch.nn.Module):
    """Two stages, which end as torchvision's detectors do."""

    def __init__(self):
        super().__init__()
        self.features = torch.nn.Conv2d(3, 8, 4, 4)
        self.head = torch.nn.Linear(8 * 2 * 2, 3)
        self.register_buffer("anchors", torch.rand(64, 2, 2).cumsum(1).flatten(1) * 16)

    def forward(self, x):
        features = self.features(x)
        rows = features[0].flatten(1).T
        scores = rows[:, 4].sigmoid()
        found = torchvision.ops.clip_boxes_to_image(self.anchors + rows[:, :4], (32, 32))
        keep = scores > 0.6
        found, scores, kinds = found[keep], scores[keep], rows[keep, 5:].argmax(1)
        best = torchvision.ops.batched_nms(found, scores, kinds, 0.4)[:10]
        pooled = torchvision.ops.roi_align(features, [found[best]], 2, 0.25)
        return found[best], self.head(pooled.flatten(1)).softmax(1), kinds[best]


def exported_detector(folder):
    torch.manual_seed(0)
    x, path = torch.randn(3, 1, 3, 32, 32), folder / "detector.onnx"
    torch.onnx.export(Detector(), (x[0],), path, dynamo=False, opset_version=17, input_names=["x"])
    return x.numpy(), path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_a_detector_from_pytorch(device, tmp_path, precision, tolerance):
    x, path = exported_detector(tmp_path)
    compare(path, device, [{"x": each} for each in x], tolerance, precision=precision)


@pytest.mark.filterwarnings("ignore")
def test_compare_judges_a_detector_and_finds_a_wrong_box(device, tmp_path):
    x, path = exported_detector(tmp_path)
    engine = tmp_path / "detector.brz"
    command("build", path, "-o", engine, "--precision", "fp16", "--device", device)
    command("compare", engine, "--layers", "--device", device)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    stored = dict(zip(names, map(torch.from_numpy, session.run(None, {"x": x[0]})), strict=True))
    for status in 0, 1:
        torch.save({"x": torch.from_numpy(x[0]), **stored}, file := tmp_path / "stored.pt")
        command("compare", engine, "--reference", file, "--device", device, status=status)
        stored[names[0]][1] += 5


def count_steps(engine):
    return len(engine.describe()["plans"][0]["steps"])


def export(module, inputs, folder):
    example, path = tuple(map(torch.from_numpy, inputs.values())), folder / "model.onnx"
    torch.onnx.export(module, example, path, dynamo=False, opset_version=17, input_names=[*inputs])
    return path


class ClassByClass(torch.nn.Module):
    """The end of SSD, with suppression in each class too."""

    def forward(self, corners, class_scores):
        found = []
        for scores in class_scores.unbind(1):
            kept, scores = corners[scores > 0], scores[scores > 0]
            best = torchvision.ops.nms(kept, scores, 0.3)[:5]
            found.append(torch.cat([kept[best], scores[best, None]], 1))
        return torch.cat(found)


# A plan in FP16 has a GPU's passes, and what follows a selection stays FP32.
@pytest.mark.filterwarnings("ignore")
def test_a_chain_for_each_class_runs_as_one(device, tmp_path):
    cases = [{"b": boxes(60), "s": normal(60, 12) + shift} for shift in (0, -2, -9, 9)]
    cases = [{name: np.float32(np.float16(x)) for name, x in case.items()} for case in cases]
    engine = compare(export(ClassByClass(), cases[0], tmp_path), device, cases, precision="fp16")
    assert count_steps(engine) < 40


class Pyramid(torch.nn.Module):
    def forward(self, fine, coarse, corners):
        pool = torchvision.ops.MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=40)
        return pool({"0": fine, "1": coarse}, [corners[corners[:, 0] > 8]], [(64, 64)])


@pytest.mark.filterwarnings("ignore")
def test_a_pyramid_s_levels_are_pooled_in_place(device, tmp_path):
    maps = {"f": normal(1, 8, 8, 8), "c": normal(1, 8, 4, 4)}
    cases = [
        maps | {"b": boxes(20, size=size) + shift} for size, shift in [(60, 0), (9, 9), (2, 0)]
    ]
    compare(export(Pyramid(), cases[0], tmp_path), device, cases)


class MaskPaster(torch.nn.Module):
    """The end of Mask R-CNN."""

    def forward(self, masks, corners):
        keep = masks[:, 0, 0, 0] > 0
        size = [torch.tensor(24), torch.tensor(30)]
        return paste_masks_in_image(masks[keep], corners[keep, :4], size)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_masks_are_resized_to_their_boxes(device, tmp_path, precision):
    corners = np.tile(np.clip(boxes(4), 0, 24), 8)  # as wide as a picture, which sets the bounds
    cases = [{"m": normal(4, 1, 14, 14) + shift, "c": corners} for shift in (9, 0, -9)]
    cases = [{name: np.float32(np.float16(x)) for name, x in case.items()} for case in cases]
    cases.append(cases[0] | {"c": cases[0]["c"] * np.float32([1, 1, 4, 4] * 8)})  # past the bounds
    compare(export(MaskPaster(), cases[0], tmp_path), device, cases, precision=precision)


def test_the_check_mends_what_a_selection_reads(device, tmp_path):
    body = """far = MatMul(input, up) shifted = Add(far, offset) size = Abs(shifted)
              back = MatMul(size, up) x = Sub(back, offset)"""
    cases = [{"input": case["x"]} for case in rows_kept(9)]
    constants = {"up": np.eye(4, dtype=np.float32)[::-1].copy(), "offset": np.float32(3000)}
    path = save(tmp_path, f"{body} {ROWS}", cases[0], "r", **constants)
    engine = compare(path, device, cases, 5e-3, precision="fp16")
    assert engine.describe()["checks"]["fp16"]["error_before"] > 0.1


# ---- Control flow ----

POSITIVE = "total = ReduceSum<keepdims = 0>(x) positive = Greater(total, zero)"
CONTROL_FLOW = {
    "if": f"""{POSITIVE} y, z = If(positive) <
        then_branch = a () => (p, q) {{ p = Sqrt(x) q = Slice(x, v0, v2) }},
        else_branch = b () => (u, w) {{ u = Neg(x) w = Slice(x, v1, v7) }}>""",
    "no fault where not taken": f"""{POSITIVE} d = Cast<to = 7>(positive) y, z = If(positive) <
        then_branch = a () => (p, q) {{
            p = Div(s7, d) i = Sub(s1, d) j = Mul(i, far) q = Gather(x, j) }},
        else_branch = b () => (u, w) {{ u = Identity(s3) w = Gather(x, s2) }}>""",
    "for": """y, z = Loop(s4, "", x) <body = b (int64 i, bool c, float[30, 4] s) => (d, t, e) {
        d = Identity(c) t = Tanh(s) e = Gather(t, i) }>""",
    "no trips": """y, z = Loop(s0, yes, x) <
        body = b (int64 i, bool c, float[30, 4] s) => (d, t, float[4] e) {
        d = Identity(c) t = Tanh(s) e = Gather(t, i) }>""",
    "growing": """y, z = Loop(s3, yes, x) <body = b (int64 i, bool c, float[n, 4] s) => (d, t, e) {
        d = Identity(c) t = Concat<axis = 0>(s, x) e = Identity(i) }>""",
    "until": f"""{POSITIVE} y, z = Loop(s7, positive, total) <
        body = b (int64 i, bool c, float s) => (d, t, e) {{
        t = Mul(s, half) f = Floor(t) d = Greater(f, half) e = Neg(t) }}>""",
    "appending until": f"""{POSITIVE} y, z = Loop(s4, positive, total, x) <
        body = b (int64 i, bool c, float s, float[n, 4] all) => (d, t, more) {{
        t = Mul(s, half) f = Floor(t) d = Greater(f, half) e = Mul(x, t)
        more = Concat<axis = 0>(all, e) }}>""",
    "scan": """start = Gather<axis = 1>(x, s0) y, z = Scan(start, x) <num_scan_inputs = 1,
        scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
        body = b (float[30] s, float[30] item) => (t, e) {
        m = Mul(s, half) t = Add(m, item) e = Sin(t) }>""",
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow(device, tmp_path, name):
    cases = [{"x": np.abs(normal(30, 4)) * scale} for scale in (1, 0.1, -1, 100)]
    path = save(tmp_path, CONTROL_FLOW[name], cases[0], "y z", far=np.int64(1000))
    compare(path, device, cases)


def test_a_loop_is_kept_in_an_engine_and_exported(tmp_path):
    inputs = {"x": normal(30, 4)}
    engine = compare(save(tmp_path, CONTROL_FLOW["for"], inputs, "y z"), "cpu", [inputs])
    engine.save(tmp_path / "loop.brazen")
    path = tmp_path / "unrolled.onnx"
    command("export", tmp_path / "loop.brazen", "-o", path, "--precision", "fp32")
    for got, wanted in zip(
        run(compare(path, "cpu", [inputs]), inputs), run(engine, inputs), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


WHILE = """start = ReduceSum<keepdims = 0>(x) open = Greater(start, zero)
    y, z = Loop("", open, start, s0) <body = b (int64 i, bool c, float s, int64 n) => (d, t, m) {
    t = Sub(s, half) d = Greater(t, zero) m = Add(n, i) }>"""


def test_a_loop_with_no_bound_gets_larger_plans(device, tmp_path):
    cases = [{"x": np.float32([trips / 2])} for trips in (3, 64, 65, 0, 300, 5)]
    path = save(tmp_path, WHILE, cases[0], "y z")
    compare(path, device, cases)
    with pytest.raises(brazen.Error, match=r"more trips of a loop.*stripped engine"):
        brazen.build(path, device=device, strip=True)(**cases[2])


def test_a_loop_with_no_bound_collects_and_counts(tmp_path):
    cases = [{"x": np.abs(normal(30, 4)) * scale} for scale in (1, 100)]
    body = CONTROL_FLOW["until"].replace("Loop(s7", 'Loop(""')
    compare(save(tmp_path, body, cases[0], "y z"), "cpu", cases)
    body = CONTROL_FLOW["for"].replace('Loop(s4, ""', 'Loop(n, ""').replace("(t, i)", "(t, s0)")
    count = "m = ReduceMax<keepdims = 0>(x) n = Cast<to = 7>(m) "
    compare(save(tmp_path, count + body, cases[0], "y z"), "cpu", cases)


def test_a_model_with_no_inputs(device, tmp_path):
    compare(save(tmp_path, "y = Range(s1, s7, s2)", {}), device, [{}])
