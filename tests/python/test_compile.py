"""brazen.compile, compare and bench and torch2trt, as users call them."""

import copy
import io
from typing import NamedTuple

import brazen
import numpy as np
import pytest
import torch
from brazen.torch2trt import TRTModule, torch2trt
from harness import brazen as command
from harness import error
from torch import nn


def network(seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Conv2d(8, 8, 3)]
    layers += [nn.GELU(), nn.Conv2d(8, 16, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    module = nn.Sequential(*layers, nn.Linear(16, 4)).eval().requires_grad_(False)
    module[1].running_mean.normal_()
    return module


def photo(*shape):
    return torch.randn(shape or (1, 3, 16, 20))


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Nested(nn.Module):
    def forward(self, x, pair, *, extra, gain=1.0, mask=None):
        total = (x + pair[0] - pair[1]) * gain + extra["shift"]
        return {"total": total, "parts": [Pair(x.min(), x.max()), None], "same": x, "gain": gain}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_keyword_arguments_and_nested_results_are_kept(tmp_path):
    x, y = torch.randn(3), torch.randn(3)
    fast = brazen.compile(Nested(), (x, (x, x)), {"extra": {"shift": x}, "gain": 2.0})
    results = fast(gain=2.0, pair=[y, -x], extra={"shift": 3 * y}, x=x)
    expected = Nested()(x, (y, -x), extra={"shift": 3 * y}, gain=2.0)
    assert isinstance(fast, nn.Module)
    assert isinstance(results["parts"][0], Pair)
    torch.testing.assert_close(results, expected)
    with pytest.raises(brazen.InputError, match=r"compiled with gain=2\.0, but here it is 3"):
        fast(x, (x, x), extra={"shift": x}, gain=3)
    with pytest.raises(brazen.InputError, match="mask"):
        fast(x, (x, x), extra={"shift": x}, gain=2.0, mask=x)

    fast.save(tmp_path / "m.brz")
    engine = brazen.load(tmp_path / "m.brz", "cpu")
    assert [port.name for port in engine.inputs] == ["x", "pair.0", "pair.1", "extra.shift"]
    flat = engine(x.numpy(), y.numpy(), -x.numpy(), 3 * y.numpy())
    assert flat.names == ("total", "parts.0.low", "parts.0.high", "same")
    restored = brazen.CompiledModule(engine)(x, (y, -x), extra={"shift": 3 * y}, gain=2.0)
    torch.testing.assert_close(restored, expected)


def test_sizes_are_fixed_unless_declared_dynamic():
    module, x = network(), photo(3, 3, 16, 20)
    with pytest.raises(brazen.InputError, match="3x3x16x20"):
        brazen.compile(module, photo())(x)
    batch = torch.export.Dim("batch", max=4)
    fast = brazen.compile(module, photo(), dynamic_shapes={"input": {0: batch}})
    assert error(fast(x), module(x)) < 1e-5
    with pytest.raises(brazen.InputError, match=r"only for sizes where input\.shape\[0\] <= 4"):
        fast(photo(5, 3, 16, 20))


def test_a_size_that_would_take_another_branch_is_refused(tmp_path):
    module = Calling(lambda x: x * 2 if x.shape[0] % 3 == 0 else -x)
    fast = brazen.compile(module, torch.randn(4), dynamic_shapes=[[torch.export.Dim.AUTO]])
    assert fast(torch.ones(5)).tolist() == [-1] * 5
    fast.save(tmp_path / "m.brz")
    np.save(tmp_path / "x.npy", np.ones(6, np.float32))
    refusal = command("run", "m.brz", "--input", "x.npy", status=2, cwd=tmp_path).stderr
    assert "traced only for sizes where" in refusal


def test_sizes_derived_from_one_another_are_checked():
    module = Calling(lambda x: x.reshape(x.shape[0] // 14, 14).sum(1))
    patches = 14 * torch.export.Dim("patches")
    fast = brazen.compile(module, torch.randn(28), dynamic_shapes=[[patches]])
    assert fast(torch.ones(42)).tolist() == [14] * 3
    with pytest.raises(brazen.InputError, match="traced only for sizes"):
        fast(torch.ones(43))


def test_dynamic_sizes_round_as_pythons_floats_do():
    module = Calling(lambda x: x.new_ones(torch.sym_int(x.shape[0] * 0.7)))
    fast = brazen.compile(module, torch.randn(10), dynamic_shapes=[[torch.export.Dim.AUTO]])
    for size in 10, 90, 170:  # FP32 gives 63 and 119 for the last two
        assert len(fast(torch.ones(size))) == int(size * 0.7)


AT_BATCH_ONE = {
    "branch": lambda x: x * 2 if x.shape[0] == 1 else x,
    "greater": lambda x: x - x.mean(0) if x.shape[0] > 1 else x,
    "squeeze": lambda x: x.mean(2).squeeze(),
    "slice": lambda x: x[:2] / x[:2].shape[0],
    "constant": lambda x: x * torch.tensor([2.0 if x.shape[0] == 1 else 3.0]),
    "nested": lambda x: -x if x.shape[0] == 1 and x.shape[2] > 5 else x + 1,
}


@pytest.mark.parametrize("name", AT_BATCH_ONE)
def test_a_batch_of_one_takes_its_own_branches(name):
    module, free = Calling(AT_BATCH_ONE[name]), torch.export.Dim.AUTO
    example = torch.randn(1 if name in ("branch", "squeeze") else 3, 3, 4)
    fast = brazen.compile(module, example, dynamic_shapes=[{0: free, 2: free}])
    for batch in 1, 3:
        x = torch.randn(batch, 3, 5)
        torch.testing.assert_close(fast(x), module(x))
    if name == "nested":
        with pytest.raises(brazen.InputError, match=r"x\.shape\[2\] <= 5"):
            fast(torch.ones(1, 3, 6))


def test_a_size_of_one_is_refused_where_no_trace_covers_it():
    module = Calling(lambda x: (x, x) if x.shape[0] == 1 else x.squeeze(2))
    sizes = dict.fromkeys((0, 2), torch.export.Dim.AUTO)
    fast = brazen.compile(module, torch.randn(2, 3, 4, 4), dynamic_shapes=[sizes])
    for shape, axis in ((1, 3, 4, 4), 0), ((2, 3, 1, 4), 2):
        with pytest.raises(brazen.InputError) as caught:
            fast(torch.ones(shape))
        assert str(caught.value).endswith(f"only for sizes where x.shape[{axis}] >= 2")
        assert "node" not in str(caught.value)


@pytest.mark.parametrize("by_name", [False, True])
def test_dynamic_sizes_find_their_tensors_among_varargs(by_name):
    class Varargs(nn.Module):
        def forward(self, first, *rest):
            return first.sum() + rest[1].relu()

    x, axes = torch.randn(1, 3, 1), (None, {2: torch.export.Dim.DYNAMIC})
    sizes = {"first": None, "rest": axes} if by_name else (None, axes)
    fast = brazen.compile(Varargs(), (x, x, x), dynamic_shapes=sizes)
    assert [port.shape for port in fast.engine.inputs] == [(1, 3, 1), (1, 3, 1), (1, 3, None)]
    arguments = (x, x, torch.randn(1, 3, 5))
    torch.testing.assert_close(fast(*arguments), Varargs()(*arguments))


def test_a_failure_to_trace_names_its_cause_and_the_other_routes():
    module = Calling(lambda x: x if x.sum() > 0 else -x)
    with pytest.raises(brazen.UnsupportedError, match=r"(?s)data-dependent.*torch\.compile.*ONNX"):
        brazen.compile(module, torch.ones(2))


def test_unsupported_ops_are_listed_together_with_their_modules():
    parts = {"first": torch.lgamma, "second": torch.erfinv, "third": torch.lgamma}
    body = nn.Sequential()
    for name, function in parts.items():
        body.add_module(name, Calling(function))
    with pytest.raises(brazen.UnsupportedError) as caught:
        brazen.compile(nn.Sequential(body, Calling(lambda x: x * x.sum().item())), torch.rand(4))
    assert "aten.lgamma.default: in 0.first, 0.third" in str(caught.value)
    assert "aten.erfinv.default: in 0.second" in str(caught.value)
    assert "number that depends on the data): in 1" in str(caught.value)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm2d(3)], ids=["dropout", "batch norm"])
def test_training_mode_is_refused(layer):
    with pytest.raises(brazen.UnsupportedError, match=r"call \.eval\(\)"):
        brazen.compile(layer, photo())


def test_a_module_that_traces_as_something_else_fails_the_check():
    module = Calling(lambda x: x + 1 if torch.compiler.is_compiling() else x)
    with pytest.raises(brazen.MismatchError, match="FAILED"):
        brazen.compile(module, torch.randn(4))


def test_inputs_are_left_as_they_were():
    x = -torch.ones(4)
    assert brazen.compile(nn.ReLU(inplace=True), x)(x).tolist() == [0] * 4
    assert x.tolist() == [-1] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_narrow_module_keeps_its_types(dtype, device):
    module, x = network().to(device, dtype), photo().to(device, dtype)
    result = brazen.compile(module, x)(x)
    assert result.dtype == dtype
    assert error(result.float().cpu(), module.float()(x.float()).cpu()) < 1e-2


def test_compare_finds_the_layer_whose_weight_changed(device):
    module, x = network().to(device), photo().to(device)
    fast = brazen.compile(module, x)
    healthy = brazen.compare(module, fast, (x,), layers=True)
    assert healthy.passed and healthy.first_jump is None
    assert {"2", "4"} <= healthy.layers.keys()
    module[3].weight[0] *= -1
    changed = brazen.compare(module, fast, (x,), layers=True)
    assert not changed.passed
    assert changed.first_jump == "4"  # the convolution is stored only after its activation
    assert changed.error == pytest.approx(error(fast(x).cpu(), module(x).cpu()), rel=0.05)
    assert str(changed).splitlines()[-1].startswith("FAILED")


def test_compare_never_passes_nan():
    module = Calling(torch.sqrt)
    fast = brazen.compile(module, torch.ones(2))
    comparison = brazen.compare(module, fast, torch.tensor([1.0, -1.0]))
    assert not comparison.passed
    assert comparison.outputs["output"].non_finite == 1


def test_compare_is_not_fooled_by_one_huge_channel():
    first, second, x = nn.Linear(16, 16).eval(), nn.Linear(16, 16).eval(), torch.randn(8, 16)
    first.bias.data[3] = second.bias.data[3] = 3e4
    assert not brazen.compare(second, brazen.compile(first, x), x).passed


def test_a_blank_example_does_not_blind_the_precision_check(device):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(16, 16, False), nn.ReLU(), nn.Linear(16, 16, False)).eval()
    module[0].weight.data *= 2e5
    module[2].weight.data *= 1e-3
    module, x = module.to(device), torch.randn(8, 16, device=device)
    fast = brazen.compile(module, torch.zeros_like(x), precision="fp16")
    assert error(fast(x).cpu(), module(x).detach().cpu()) < 1e-2


def test_reports_escape_names_in_a_notebook():
    module = Calling(lambda x: {"<b>": x + 1})
    fast = brazen.compile(module, torch.ones(2))
    page = brazen.compare(module, fast, torch.ones(2))._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_bench_times_both(device):
    module, x = network().to(device), photo().to(device)
    timed = brazen.bench(module, brazen.compile(module, x), (x,), seconds=0.02)
    assert min(timed.eager.runs, timed.brazen.runs) >= 8
    assert f"speed-up: {timed.eager.median_ms / timed.brazen.median_ms:.2f}x" in str(timed)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("use_onnx", [False, True], ids=["direct", "onnx"])
def test_torch2trt_script_runs_with_one_import_changed(use_onnx, device):
    model, x = network().to(device), photo().to(device)
    model_trt = torch2trt(model, [x], max_batch_size=8, max_workspace_size=1, use_onnx=use_onnx)
    file = io.BytesIO()
    torch.save(model_trt.state_dict(), file)
    file.seek(0)
    restored = TRTModule()
    restored.load_state_dict(torch.load(file))
    batch = photo(5, 3, 16, 20)
    expected = model.cpu()(batch)
    for module in (model_trt, restored, copy.deepcopy(model_trt)):
        assert ((module(batch.to(device)).cpu() - expected) ** 2).mean() < 1e-9


def test_torch2trt_is_fp32_unless_asked(device):
    model, x = network().to(device), photo().to(device)
    for options, precision in (({}, "fp32"), ({"fp16_mode": True}, "fp16")):
        (plan,) = torch2trt(model, [x], **options).engine.describe()["plans"]
        assert plan["precision"] == precision
    with pytest.raises(brazen.InputError, match="one is too few"):
        torch2trt(model, [x[:1]], int8_mode=True)
