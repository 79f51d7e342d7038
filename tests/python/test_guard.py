"""The guard on each run: an overflow is run wider or reported, and never passes for a result."""

import json
import logging
import os
import re
from pathlib import Path

import brazen
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import brazen as command
from harness import error, run_tensors
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

WIDTH = 64
RANDOM = np.random.default_rng(0)
ORDINARY = RANDOM.random((2, 3, 8, WIDTH), np.float32)
HUGE = ORDINARY * 30_000  # FP16 holds these, but not their sums
FAINT = ORDINARY * np.float32(1e-9)
FP16 = {"precision": "fp16", "shapes": {"x": ORDINARY.shape}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Divides by what overflows, which leaves finite, plausible zeros."""
    weights = {
        "a": RANDOM.random((WIDTH, WIDTH), np.float32),
        "b": RANDOM.random((WIDTH, WIDTH), np.float32) / WIDTH,
        "one": np.float32(1),
    }
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["sums"], "/up/MatMul"),
        helper.make_node("Relu", ["sums"], ["positive"], "/up/Relu"),
        helper.make_node("MatMul", ["positive", "b"], ["mixed"], "/down/MatMul"),
        helper.make_node("Add", ["mixed", "one"], ["divisor"], "/down/Add"),
        helper.make_node("Div", ["x", "divisor"], ["y"], "/down/Div"),
        helper.make_node("ArgMax", ["y"], ["best"], "/down/ArgMax", axis=-1),
    ]
    graph = helper.make_graph(
        nodes,
        "divides",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 8, WIDTH])],
        [
            helper.make_tensor_value_info("y", TensorProto.FLOAT, None),
            helper.make_tensor_value_info("best", TensorProto.INT64, None),
        ],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    path = tmp_path_factory.mktemp("guard") / "divides.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def expected(model, x):
    return onnxruntime.InferenceSession(model).run(None, {"x": x})


def stored_files():
    cache = Path(os.environ["XDG_CACHE_HOME"])
    return {path: path.read_bytes() for path in cache.rglob("*.brz")}


@pytest.fixture
def sums(tmp_path):
    """With no bias, it is as faint as its input."""
    text = f"brazen-graph 1\nx = input f32[?,3,8,{WIDTH}]\nw = const f32[{WIDTH},8] {{1}}\n"
    (tmp_path / "sums.txt").write_text(text + "y = MatMul(x, w)\noutput y\n")
    return tmp_path / "sums.txt"


def sums_of(x):
    return np.float64(x) @ np.ones((WIDTH, 8))


@pytest.mark.parametrize("scale", [1e-6, 1e-9])
def test_an_input_that_is_too_faint_runs_wider(sums, device, scale):
    engine, faint = brazen.build(sums, device=device, **FP16), ORDINARY * np.float32(scale)
    before = engine(ORDINARY)
    assert error(engine(faint), sums_of(faint)) < 1e-5 < error(before, sums_of(ORDINARY))
    assert (engine(ORDINARY) == before).all()


def test_one_faint_picture_of_a_batch_runs_wider_at_any_size(sums, device):
    x = np.concatenate([ORDINARY, FAINT[:1]])
    assert error(brazen.build(sums, device=device, **FP16)(x)[2], sums_of(x[2])) < 1e-5


def test_a_stripped_engine_refuses_a_faint_input(sums, device):
    engine = brazen.build(sums, device=device, strip=True, **FP16)
    with pytest.raises(brazen.Error, match=r"input 'x' is too faint.*stripped.*samples"):
        engine(FAINT)
    assert not engine(0 * ORDINARY).any()


def test_a_faint_sample_makes_such_inputs_ordinary(sums, device):
    engine = brazen.build(sums, device=device, strip=True, samples=[{"x": FAINT}], **FP16)
    assert error(engine(FAINT), sums_of(FAINT)) < 1e-2


class Energies(torch.nn.Module):
    """Its squares underflow while its inputs are far from doing so."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))

    def forward(self, a, b):
        return self.second(self.first(a + b) ** 2)


@pytest.mark.parametrize("scale", [1e-2, 1e-3, 1e-4, 1e-6])
def test_an_underflow_inside_the_model_runs_wider(scale, device):
    torch.manual_seed(0)
    module = Energies().eval()
    a, b = torch.randn(2, 8, WIDTH)
    engine = brazen.compile(module, (a, b), precision="fp16", device=device).engine
    a, b = scale * a, scale * b
    assert error(engine(a.numpy(), b.numpy()), module(a, b).detach()) < 1e-2


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_pixels_so_large_that_rounding_spoils_them_run_wider(precision, device, tmp_path):
    text = "brazen-graph 1\nx = input f32[1,3,8,8]\nw = const f32[8,8] {0.125}\n"
    (tmp_path / "m.txt").write_text(text + "y = Sin(MatMul(x, w))\noutput y\n")
    engine = brazen.build(tmp_path / "m.txt", device=device, precision=precision)
    x = np.float32(RANDOM.random((1, 3, 8, 8)) * 4000)
    assert error(engine(x), np.sin(np.float64(x) @ np.full((8, 8), 0.125))) < 1e-2


def test_a_call_that_waits_runs_wider_and_changes_nothing_else(model, device, caplog):
    engine = brazen.build(model, device=device, **FP16)
    before, files = engine(ORDINARY)["y"], stored_files()
    assert 1e-5 < error(before, expected(model, ORDINARY)[0]) < 1e-2  # so it is FP16
    with caplog.at_level(logging.INFO, "brazen"):
        for x in (HUGE, HUGE[::-1]):
            (y, best), (true_y, true_best) = engine(x), expected(model, x)
            assert error(y, true_y) < 1e-5 and (best == true_best).all()
    (note,) = [record.getMessage() for record in caplog.records]
    assert re.search(r"'up(, down)?'.* overflows fp16", note)
    assert (engine(ORDINARY)["y"] == before).all()
    assert stored_files() == files
    engine.raise_for_status()


def test_each_size_has_its_wider_plan(model, device):
    engine = brazen.build(model, device=device, **FP16)
    for x in (HUGE[:1], HUGE, HUGE[:1]):
        assert error(engine(x)["y"], expected(model, x)[0]) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_code_for_older_gpus_is_guarded_too(model, target):
    engine = brazen.build(model, device="cuda", targets=[target], **FP16)
    assert [plan["target"] for plan in engine.describe()["plans"]] == [target]
    assert 1e-5 < error(engine(ORDINARY)["y"], expected(model, ORDINARY)[0]) < 1e-2
    assert error(engine(HUGE)["y"], expected(model, HUGE)[0]) < 1e-5
    x = ORDINARY.copy()
    x[0, 0, 0, 0] = np.nan
    y = engine(x)["y"]
    assert np.isnan(y[0, 0, 0]).all() and np.isnan(y).sum() == WIDTH


def test_the_command_runs_wider(model, device, tmp_path):
    results = run_tensors(model, {"x": HUGE}, tmp_path, "--precision", "fp16", "--device", device)
    assert error(results["y"], expected(model, HUGE)[0]) < 1e-5


def test_predict_runs_wider(model, device):
    pixels = RANDOM.integers(0, 256, (8, WIDTH, 3), np.uint8)
    recipe = {
        "input": "x",
        "resize": {"rule": "exact", "width": WIDTH, "height": 8},
        "mean": [0, 0, 0],
        "std": [1 / 30_000] * 3,
    }
    engine = brazen.build(model, device=device, precision="fp16", batch=1, check=False)
    x = np.float32(pixels.transpose(2, 0, 1)[None] / 255 * 30_000)
    y = engine.predict(Image.fromarray(pixels), recipe=recipe)["y"]
    assert error(y, expected(model, x)[0]) < 1e-4


def test_a_stripped_engine_fails_and_leaves_no_plausible_number(model, device):
    engine = brazen.build(model, device=device, strip=True, **FP16)
    y, best = np.ones_like(HUGE), np.ones((*HUGE.shape[:-1], 1), np.int64)
    with pytest.raises(brazen.Error, match=r"'up(, down)?'.* overflows fp16.*stripped.*samples"):
        engine(HUGE, out=[y, best])
    assert np.isnan(y).all() and not best.any()
    assert error(engine(ORDINARY)["y"], expected(model, ORDINARY)[0]) < 1e-2


def test_compare_sees_the_plan_itself(model, device, tmp_path):
    np.save(tmp_path / "x.npy", HUGE)
    options = ["--precision", "fp16", "--device", device, "--input", tmp_path / "x.npy", "--json"]
    report = json.loads(command("compare", model, *options, status=1).stdout)
    assert not report["passed"]


def test_an_output_type_that_cannot_hold_the_answer_gives_infinity(device, tmp_path):
    (tmp_path / "m.txt").write_text("brazen-graph 1\nx = input f32[4]\ny = Mul(x, x)\noutput y\n")
    engine = brazen.build(tmp_path / "m.txt", device=device, precision="fp16", io_type="fp16")
    x = torch.tensor([2, 300, -np.inf, 0.5], dtype=torch.float16)
    assert (engine(x) == x * x).all()


@pytest.mark.gpu
@pytest.mark.parametrize("asks", ["by a call", "by the status"])
def test_a_queued_call_is_poisoned_and_reported_once(model, asks):
    engine = brazen.build(model, device="cuda", **FP16)
    ordinary, huge = (torch.tensor(x, device="cuda") for x in (ORDINARY, HUGE))
    before = engine(ordinary)["y"]
    y, best = engine(huge)
    assert y.isnan().all() and not best.any()
    # Where timing favours it, both layers are one kernel.
    with pytest.raises(brazen.Error, match=r"queued.*'up(, down)?'.* overflows fp16.*samples"):
        engine(ordinary) if asks == "by a call" else engine.raise_for_status()
    assert torch.equal(engine(ordinary)["y"], before)
    engine.raise_for_status()


@pytest.mark.gpu
def test_a_queued_call_on_a_faint_input_is_poisoned_too(sums):
    engine = brazen.build(sums, device="cuda", **FP16)
    assert engine(torch.tensor(FAINT, device="cuda")).isnan().all()
    with pytest.raises(brazen.Error, match=r"queued.*input 'x' is too faint.*samples"):
        engine.raise_for_status()


@pytest.mark.gpu
def test_a_queued_fault_spoils_no_later_run_and_is_not_lost_to_one_that_waits(model):
    engine = brazen.build(model, device="cuda", **FP16)
    ordinary, huge = (torch.tensor(x, device="cuda") for x in (ORDINARY, HUGE))
    before = engine(ordinary)["y"]
    torch.cuda._sleep(200_000_000)  # so that all three calls are made before the fault
    spoilt, later = engine(huge)["y"], engine(ordinary)["y"]
    with pytest.raises(brazen.Error, match="queued"):
        engine(ORDINARY)
    assert spoilt.isnan().all() and torch.equal(later, before)


@pytest.mark.gpu
def test_a_captured_run_is_guarded(model):
    engine = brazen.build(model, device="cuda", **FP16)
    x, graph = torch.tensor(ORDINARY, device="cuda"), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        before = engine(x)["y"]
        with torch.cuda.graph(graph, stream=stream):
            y = engine(x)["y"]
        x.copy_(torch.tensor(HUGE))
        graph.replay()
        assert y.isnan().all()
        with pytest.raises(brazen.Error, match="overflows fp16"):
            engine.raise_for_status()
        x.copy_(torch.tensor(ORDINARY))
        graph.replay()
        assert torch.equal(y, before)
