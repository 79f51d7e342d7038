"""A compiled module on inputs unlike its example: it gives PyTorch's values, or fails too."""

import math

import brazen
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn, tensor

TRACES_COUNTED_SLICES = torch.__version__ >= "2.11"


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def check(function, example, other, device="cpu", **tolerances):
    fast = brazen.compile(Calling(function), example, device=device, check=False)
    torch.testing.assert_close(fast(*other), function(*other), equal_nan=True, **tolerances)


GRID = torch.arange(12.0).view(3, 4)
# Each takes the number 1, and not the others.
FAILING = {
    "index": (lambda i: GRID[i], [3, -4]),
    "two indices": (lambda i: GRID[i * 0, i], [4, -5]),
    "write": (lambda i: GRID.index_put((i * 0, i), tensor(1.0)), [4]),
    "embedding": (lambda i: F.embedding(i, GRID), [3, -1]),
    "gather": (lambda i: GRID.gather(1, i[None]), [-1]),
    "scatter": (lambda i: GRID.scatter(1, i[None], 7), [4, -1]),
    "index_add": (lambda i: GRID.index_add(0, i, GRID[:1]), [-1]),
    "one_hot": (lambda i: F.one_hot(i, 5), [255, -1]),
    "division": (lambda i: 7 // i, [0]),
    "remainder": (lambda i: 7 % i, [0]),
    "assertion": (lambda i: (torch._assert_async((i > 0).all()), i * 2)[1], [0]),
    "check": (lambda i: (torch._check_tensor_all(i > 0), i * 2)[1], [0]),
    "singular": (lambda i: torch.linalg.inv(torch.eye(2) * i), [0]),
}


@pytest.mark.parametrize("name", FAILING)
def test_what_pytorch_refuses_is_an_error(name, device):
    function, wrong = FAILING[name]
    fast = brazen.compile(Calling(function), tensor([1]), device=device, precision="fp32")
    for number in wrong:
        with pytest.raises((RuntimeError, IndexError)):
            function(tensor([number]))
        with pytest.raises(brazen.Error):
            fast(tensor([number]))
    assert torch.equal(fast(tensor([1])), function(tensor([1])))


def test_doubles_stay_doubles(device):
    def function(x):
        wide = x.float().double() * 0.1 + x.float()
        return x - x.mean(), (x / 1e7).exp().log2(), x > 1e9 + 4.05, (x * 1e200).isinf(), wide

    x = torch.arange(9.0, dtype=torch.float64)
    check(function, [x], [x + 1e9 + 0.1], device, rtol=1e-12, atol=1e-6)


def test_special_values_come_out_as_in_pytorch():
    def function(x):
        a, b = x[:, None], x[None]
        masks = (x > 0).byte() * 200
        return (
            *(x.sign(), a // b, torch.atan2(a, b), x.norm(0), F.celu(x, -2.0)),
            *(masks.any(), masks.any(0), x.half() == 0.1, x.half() * a, masks == 456),
        )

    x = tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.1, -3.0, 1.0003])
    check(function, [torch.ones(8)], [x], rtol=1e-6, atol=0)


def test_nan_reaches_only_its_own_bins():
    x = torch.randn(1, 1, 16, 16)
    hole = x.clone()
    hole[..., 3, 3] = math.nan
    check(lambda x: F.adaptive_avg_pool2d(x, 7), [x], [hole])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_nan_and_infinity_reach_what_they_do_in_pytorch(dtype, device):
    def function(x):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        spectra = map(torch.view_as_real, [torch.fft.rfft2(x), torch.fft.fft(pairs)])
        smaller = F.interpolate(x, (4, 3), mode="bilinear", antialias=True)
        return *spectra, torch.fft.irfft(pairs), smaller, F.group_norm(x, 1)

    x = torch.randn(4, 1, 6, 8, dtype=dtype)
    holes = x.clone()
    holes[0, 0, 0, 0], holes[1, 0, 2, 1], holes[2, 0, 0, 0] = math.nan, math.nan, math.inf
    options = {"precision": "fp32"} if dtype == torch.float32 else {}
    fast = brazen.compile(Calling(function), x, device=device, check=False, **options)
    torch.testing.assert_close(fast(holes), function(holes), equal_nan=True)


def test_a_negated_view_is_read_as_its_values():
    check(lambda x: x * 2, [torch.ones(1)], [torch.randn(1, dtype=torch.cfloat).conj().imag])


def test_empty_tensors_compile():
    assert (
        brazen.compile(Calling(lambda x: x * 2), torch.ones(0, 4))(torch.ones(0, 4)).shape[0] == 0
    )


def test_sizes_may_depend_on_the_data(device):
    def function(boxes, scores):
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        likely = scores > 0.5
        best = torchvision.ops.nms(boxes[likely], scores[likely], 0.3)
        first = kept[:3] if TRACES_COUNTED_SLICES else kept
        return kept, boxes[first] * 2, boxes[likely][best], boxes[boxes > 9], likely.nonzero()

    torch.manual_seed(0)
    boxes, scores = torch.rand(12, 4).cumsum(1) * 4, torch.rand(12)
    fast = brazen.compile(Calling(function), (boxes, scores), device=device, precision="fp32")
    for inputs in (boxes, scores.flip(0)), (boxes[:1].repeat(12, 1), scores), (boxes, scores / 2):
        torch.testing.assert_close(fast(*inputs), function(*inputs))


def test_a_count_of_one_is_not_squeezed_wrongly():
    fast = brazen.compile(Calling(lambda x: x.nonzero().squeeze()), tensor([1, 0, 1]))
    assert fast(tensor([1, 1, 1])).tolist() == [0, 1, 2]
    with pytest.raises(brazen.Error, match="traced only for results"):
        fast(tensor([0, 1, 0]))


def test_negative_padding_crops_last():
    def function(x):
        return [F.pad(x, (-3, 3), mode) for mode in ("reflect", "replicate")]

    check(function, [torch.randn(1, 5)], [torch.randn(1, 5)])


def test_nan_is_the_largest_number_in_a_ranking(device):
    def function(x):
        return *x.sort(stable=True), *x.sort(stable=True, descending=True), x.topk(2, 0, False)[0]

    check(function, [torch.randn(4)], [tensor([math.nan, math.inf, -1, math.inf])], device)


def test_ties_in_a_top_k_are_no_mismatch():
    def peaks(x):
        scores, places = torch.where(x == F.max_pool2d(x, 9, 1, 4), x, 0).flatten().topk(40)
        return scores, x.flatten()[places]

    x = torch.rand(1, 1, 24, 24)
    assert torch.equal(brazen.compile(Calling(peaks), x)(x)[0], peaks(x)[0])


def test_every_scale_factor_gives_pytorchs_pixels():
    def function(x):
        return [
            F.interpolate(x, scale_factor=(1, factor), mode=mode)
            for factor in (1 / 14, 0.7, 1.004, 1.1, 1.7, 2.004, 64 / 26)
            for mode in ("nearest", "nearest-exact", "bilinear")
        ]

    def columns(count):
        return torch.arange(float(count)).repeat(1, 1, 2, 1)

    sizes = [[{3: torch.export.Dim.AUTO}]]
    fast = brazen.compile(Calling(function), columns(224), dynamic_shapes=sizes)
    for x in map(columns, (224, 52, 90, 170)):
        torch.testing.assert_close(fast(x), function(x), rtol=0, atol=1e-3)


def test_evenly_spaced_numbers_round_as_in_pytorch():
    def function(x):
        picks = [torch.linspace(0, last, steps).long() for last, steps in ((299, 24), (63, 10))]
        return x + 1, *picks, torch.linspace(0, 49, 15, dtype=torch.int64)

    check(function, [torch.ones(1)], [torch.ones(1)])
