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


def test_faults_among_constants_fail_the_build(build):
    constants = {"zero": np.int64([1, 0]), "no": [True, False]}
    x = {"x": np.int64([1, 2])}
    with pytest.raises(brazen.Error, match=r"Div.*divided by zero"):
        build("y = Div(x, zero)", x, constants)
    with pytest.raises(brazen.Error, match=r"^the height must be even$"):
        build('y = Assert<message = "the height must be even">(x, no)', x, constants)
