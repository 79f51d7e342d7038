"""Values for which a rewrite that is usually right would be wrong, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import error, run_tensors
from onnx import helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def error_of(body, weights, inputs, folder, *options):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> g () => () {{ {body} }}')
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    for name, array in inputs.items():
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape))
    graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    onnx.save(model, path := folder / "model.onnx")
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    return error(run_tensors(path, inputs, folder, *options)["y"], expected)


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
