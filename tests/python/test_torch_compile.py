"""torch.compile(backend="brazen"): it follows the weights, and leaves the rest to PyTorch."""

import copy
import ctypes
import gc
import weakref

import brazen
import pytest
import torch
import torchvision
from harness import error
from torch import nn


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    """Weak references to the engines that a test has built."""
    torch.compiler.reset()
    torch.manual_seed(0)
    built, initialise = [], brazen.Engine.__init__

    def record(self, *arguments):
        built.append(weakref.ref(self))
        initialise(self, *arguments)

    monkeypatch.setattr(brazen.Engine, "__init__", record)
    with torch.no_grad():
        yield built


def network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 3, 1)
    ).eval()


def compiled(function, **options):
    return torch.compile(function, backend="brazen", options={"precision": "fp32", **options})


def notes(caplog):
    return [line for line in caplog.messages if "runs in PyTorch" in line]


def test_every_kind_of_change_to_a_weight_is_seen(device, engines):
    module, x = network().to(device), torch.randn(2, 3, 8, 8, device=device)
    fast, bias = compiled(module), module[3].bias
    # These ways in are taken before the first call, and leave no trace in PyTorch.
    alias, address = torch.from_dlpack(module[0].weight.detach()), bias.data_ptr()

    def fused_step():
        with torch.enable_grad():
            module(x).square().mean().backward()
        torch.optim.AdamW(module.parameters(), 0.1, fused=True).step()

    def new_statistics():
        module.train()(x * 3 + 1)
        module.eval()

    def last_byte():
        if device == "cpu":
            ctypes.c_uint8.from_address(address + 11).value ^= 0x80
        else:
            bias.data.view(torch.uint8)[11] ^= 0x80

    changes = [fused_step, new_statistics, last_byte, lambda: alias.copy_(alias.flip(0))]
    changes.append(lambda: setattr(bias, "data", bias + 1))
    changes.append(lambda: setattr(module[0].weight, "data", module[0].weight.data.mT))
    before = fast(x)
    for change in changes:
        change()
        expected = copy.deepcopy(module).cpu()(x.cpu())
        assert error(before.cpu(), expected) > 1e-2
        for _ in range(4):
            assert error((before := fast(x)).cpu(), expected) < 2e-3  # eager may use TF32
    assert len(engines) == 1 + len(changes)


def test_weights_made_in_inference_mode_are_followed():
    with torch.inference_mode():
        module, x = nn.Conv1d(4, 4, 1).eval(), torch.randn(2, 4, 3)
        fast = compiled(module)
        fast(x)
        module.weight *= 2
        torch.testing.assert_close(fast(x), module(x))


def test_frozen_weights_are_not_read_again():
    module, x = network(), torch.randn(1, 3, 8, 8)
    fast = compiled(module, freeze_weights=True)
    before = fast(x)
    module[0].weight.data *= 2
    assert torch.equal(fast(x), before)


def test_modules_of_one_class_have_their_own_engines_while_they_live(device, engines):
    modules = [network().to(device) for _ in range(2)]
    for shape in (1, 3, 8, 8), (1, 3, 8, 8), (2, 3, 6, 7):
        x = torch.randn(shape, device=device)
        for module in modules:
            fast = torch.compile(module, backend="brazen")
            assert error(fast(x).cpu(), module(x).cpu()) < (1e-5 if device == "cpu" else 1e-2)
    assert len(engines) == 4
    modules[0][0].weight = nn.Parameter(modules[0][0].weight + 1)
    gc.collect()
    assert engines[2]() is None and engines[3]() is not None


def test_sizes_that_never_come_again_stop_costing_builds(engines):
    fast = torch.compile(lambda x: x * 2, backend="brazen", dynamic=True)
    for size in [*range(2, 12), 11, 11, 11]:
        assert fast(torch.ones(size)).tolist() == [2] * size
    assert len(engines) == 5


def test_autocast_is_no_reason_to_use_pytorch(caplog):
    module, x = network(), torch.randn(1, 3, 8, 8)
    with torch.autocast("cpu"):
        y, expected = torch.compile(module, backend="brazen")(x), module(x)
    assert y.dtype == torch.bfloat16 and error(y.float(), expected.float()) < 2e-2
    assert not notes(caplog)


def test_floats_may_change():
    module, x = network(), torch.randn(2, 3, 12, 12)
    assert error(torch.compile(module, backend="brazen", dynamic=True)(x), module(x)) < 1e-5
    scale = compiled(lambda x, gain: x * gain)
    for gain in 2.0, 3.0, 4.0:
        assert torch.equal(scale(x, gain), x * gain)


def test_gradients_are_never_lost_in_silence():
    with torch.enable_grad():
        y = compiled(nn.Linear(4, 4).eval())(torch.randn(2, 4))
        with pytest.raises(brazen.UnsupportedError, match="no gradients"):
            y.relu_().sum().backward()


def test_writes_views_and_strides_are_eagers(engines):
    def function(x, y):
        z = x.add_(y) * 2
        return x[1:], z, z[:, 0], (y + 1).T, (y.sum() + 1).expand(3)

    def use(function, x, y):
        results = function(x, y)
        results[0].neg_()
        results[2].zero_()
        return [x, *results], [result.stride() for result in results]

    fast, x, y = compiled(function), torch.randn(3, 2), torch.randn(3, 2)
    torch.testing.assert_close(use(fast, x.clone(), y), use(function, x.clone(), y))
    assert len(engines) == 1
    first, second = x.clone(), x.clone()
    torch.testing.assert_close(use(fast, first, first[:]), use(function, second, second[:]))


def test_a_tensor_that_a_module_stores_again_is_the_same_weight(engines):
    class Anchors(nn.Module):
        cells = torch.ones(2)

        def forward(self, x):
            self.cells = self.cells.to(x.dtype)
            return x * self.cells

    module = Anchors()
    fast = compiled(module)
    for _ in range(3):
        fast(torch.ones(2))
    assert module.cells is Anchors.cells and len(engines) <= 2


def test_a_module_in_training_keeps_its_statistics(caplog):
    module, x = network().train(), torch.randn(2, 3, 8, 8)
    twin = copy.deepcopy(module)
    fast = compiled(module)
    for _ in range(2):
        torch.testing.assert_close(fast(x), twin(x))
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
    assert len(notes(caplog)) == 1


def test_an_unknown_op_runs_in_pytorch_between_two_engines(device, engines, caplog):
    class Middle(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(6, 6), nn.Linear(6, 6)

        def forward(self, x):
            y = self.first(x)
            special = y.abs().lgamma() + self.last.bias.digamma().clamp(-1, 1)
            return self.last(special) + y + torch.rand_like(y), y.cummax(1)[1]

    module, x = Middle().to(device), torch.randn(4, 6, device=device)
    fast = compiled(module)
    for _ in range(2):
        torch.manual_seed(1)
        results = fast(x)
        torch.manual_seed(1)
        torch.testing.assert_close(results, module(x), atol=1e-4, rtol=1e-4)
        module.last.weight.data *= 2
    assert len(engines) == 4
    (note,) = notes(caplog)
    assert "aten.lgamma" in note and "aten.cummax" in note


@pytest.mark.parametrize("fullgraph", [False, True])
def test_boxes_are_chosen_in_pytorch(fullgraph, caplog, monkeypatch):
    # In PyTorch 2.6, `fullgraph` does not imply this.
    monkeypatch.setattr("torch._dynamo.config.capture_dynamic_output_shape_ops", fullgraph)

    def choose(x):
        boxes = x.abs().cumsum(1)
        return boxes[torchvision.ops.nms(boxes, boxes[:, 0], 0.5)] + 1

    fast = torch.compile(choose, backend="brazen", fullgraph=fullgraph)
    for count in 8, 8, 8 if fullgraph else 0:  # torchvision traces nms for 2 boxes or more
        x = torch.randn(count, 4)
        torch.testing.assert_close(fast(x), choose(x))
    (note,) = notes(caplog)
    assert "torchvision.nms" in note


def test_a_fault_is_mended_or_raised_by_its_own_call(device):
    weights = torch.full((64, 64), 8.0, device=device)
    fast = compiled(lambda x, i: ((x @ weights).relu() @ (weights / 8000))[i], precision="fp16")
    x, rows = torch.randn(16, 64, device=device), torch.tensor([1], device=device)
    fast(x, rows)
    assert error(fast(x * 0 + 200, rows).cpu(), torch.full((1, 64), 200 * 512 * 0.064)) < 1e-3
    with pytest.raises(brazen.Error, match="index"):
        fast(x, rows + 15)


def test_a_detector_gives_eagers_boxes(engines):
    detection = torchvision.models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 32, 4, 4), nn.ReLU())
    backbone.out_channels = 32
    anchors = detection.anchor_utils.AnchorGenerator(((8, 16),), ((1.0,),))
    head = detection.retinanet.RetinaNetHead(32, 2, 3)
    nn.init.normal_(head.classification_head.cls_logits.weight, std=100)
    module = detection.RetinaNet(backbone, 3, 32, 32, anchor_generator=anchors, head=head).eval()
    module.score_thresh, module.topk_candidates = 0.01, 10
    fast, photos = compiled(module), [torch.rand(3, 32, 32)]
    torch.testing.assert_close(found := fast(photos), module(photos), atol=1e-3, rtol=1e-3)
    assert len(found[0]["boxes"]) > 1 and engines


def test_a_wrong_option_is_an_error_and_no_reason_to_use_pytorch():
    with pytest.raises(brazen.InputError, match="fp17"):
        compiled(lambda x: x * 2, precision="fp17")(torch.ones(2))
