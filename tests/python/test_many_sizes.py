"""One engine at many sizes, whose plans share their weights and their working memory."""

import brazen
import torch
from harness import error
from torch import nn


def test_sizes_in_any_order_give_their_own_results(device):
    torch.manual_seed(0)
    layers = [nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1)]
    model = nn.Sequential(*layers).eval().requires_grad_(False)
    # Each is larger than the last, and so moves the memory that the earlier plans point into.
    inputs = [torch.randn(1, 64, side, side + 8) for side in (4, 16, 48, 256)]
    free = {"input": {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}}
    on_device = [x.to(device) for x in inputs]
    expected = [model(x) for x in inputs]
    fast = brazen.compile(model.to(device), (on_device[0],), dynamic_shapes=free)
    order = [0, 1, 0, 2, 1, 3, 0, 2, 3, 1]
    queued = [fast(on_device[i]) for i in order]
    waited = [fast.engine(inputs[i].numpy()) for i in order]
    for i, first, second in zip(order, queued, waited, strict=True):
        assert error(first.cpu(), expected[i]) < (1e-5 if device == "cpu" else 2e-3)
        assert (first.cpu().numpy() == second).all()


def test_a_further_size_has_no_large_table_of_its_own():
    """Merging these layers makes a bias for each pixel, since the first has none in the padding."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.ConvTranspose2d(16, 64, 4, 4), nn.Conv2d(64, 64, 3, padding=1)).eval()
    inputs = [torch.randn(1, 16, side, side) for side in (32, 40)]
    free = {"input": {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}}
    shapes = [{"input": x.shape} for x in inputs]
    fast = brazen.compile(model, (inputs[0],), dynamic_shapes=free, shapes=shapes)
    first, second = (
        [set(step["modules"].split(", ")) for step in plan["steps"]]
        for plan in fast.engine.describe()["plans"]
    )
    assert {"0", "1"} in first and {"0", "1"} not in second
    assert error(fast(inputs[1]), model(inputs[1]).detach()) < 1e-5
