"""Each op that brazen.compile converts, against PyTorch, at fixed and at dynamic sizes."""

import math

import brazen
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn


def arithmetic(x):
    whole, other = (x * 5).long(), x.flip(1)
    small, positive = x.tanh() * 0.9, x.abs() + 0.1
    odd = whole.flip(0) * 2 + 1
    return [
        *(f(x) for f in (torch.abs, torch.asinh, torch.atan, torch.ceil, torch.cos, torch.cosh)),
        *(f(x) for f in (torch.erf, torch.exp, torch.floor, torch.neg, torch.round, torch.sign)),
        *(f(x) for f in (torch.sin, torch.sinh, torch.trunc, torch.frac, torch.square)),
        *(f(small) for f in (torch.acos, torch.asin, torch.atanh, torch.tan)),
        *(f(positive) for f in (torch.log, torch.log2, torch.log10, torch.sqrt, torch.rsqrt)),
        *(f(x * 1e-6) for f in (torch.log1p, torch.expm1)),
        *(f(positive) for f in (torch.log1p, torch.expm1, torch.reciprocal)),
        *(f(x * 3) for f in (F.relu, F.relu6, F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid)),
        *(f(x * 3) for f in (F.elu, F.selu, F.celu, F.softsign, F.leaky_relu, torch.sigmoid)),
        *(F.gelu(x, approximate="tanh"), F.softplus(x * 4, 2, 3), F.celu(x, 0.3)),
        *(torch.acosh(positive + 1), F.prelu(x, torch.tensor([0.1])), F.glu(x, 1)),
        *(torch.add(x, other, alpha=2), torch.sub(x, 1, alpha=3), 2 - x, 2 / positive, 2**x),
        *(x**3, positive**other, whole**2, whole / 2, whole * 0.5, whole + x, (x > 0) * x),
        *(whole // odd, whole % odd, whole.fmod(odd), whole.div(odd, rounding_mode="trunc")),
        *(x // 0.25, x % 0.25, x.fmod(0.25), x.div(0.25, rounding_mode="trunc")),
        *(x.clamp(-1, 0.5), x.clamp(min=other), whole.clamp(max=1.5), torch.maximum(x, whole)),
        *(x > other, x >= 0, whole < 1.5, whole <= 1, whole == odd, whole != 2, ~(x > 0), ~whole),
        *((x > 0) & (other > 0), (x > 0) | (other > 0), (x > 0) ^ (other > 0), whole & 6),
        *(whole.logical_and(odd - 1), whole.logical_not(), (x > 0) + (other > 0), whole.bool()),
        *(torch.where(x > 0, x, 2), x.masked_fill(other > 0, -3), x.lerp(other, 0.3)),
        *(x.log().isnan(), (1 / whole).isinf(), x.log().nan_to_num(), x.int(), whole.abs().byte()),
        *(x * x.shape[2] ** -0.5, x / torch.sym_sqrt(x.shape[3]), x + x.shape[0], x.half()),
    ]


def layout(x):
    batch, _, height, width = x.shape
    written = x.clone()
    written[:, 1:3, -4:] = 5
    written[..., 0] += x[..., 1]
    written[:, ::2, 2] *= 2
    written[written > 1] = -1
    return [
        *(x.flatten(1), x.permute(0, 2, -1, 1), x.mT, x[None].squeeze(0), x.unflatten(1, (2, 2))),
        *(x[:, 1], x[..., -1], x[:, :, 1:-1:2], x[..., : width // 2], x[..., -100:100], written),
        *(*x.chunk(2, 1), *x.split([1, 3], 1), *x.unbind(1), torch.stack([x, -x], -1)),
        *(torch.cat([x, torch.empty(0), x.long()], 2), x[:, :1].expand(-1, 3, -1, -1)),
        *(x.repeat(2, 1, 1, 2, 1), x.repeat_interleave(2, 1), x.flip(1, 3), x.tril(1), x.triu()),
        *(x.roll((1, -2), (2, 3)), x.roll(5), x.roll(-7, 1), x.unfold(2, 3, 2)),
        *(
            F.pad(x, (1, 2, 0, 3), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        *(
            F.pad(x, (-1, 2), value=1.5),
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x[..., :4, :6], 2),
        ),
        *(torch.zeros_like(x), x.new_full((batch, 2), 3), torch.eye(3), torch.arange(height)),
        *(torch.arange(0.5, 9, 1.5), torch.linspace(-1, 1, 7), torch.tensor([1.0, 2])),
        *(x[0, :, :3].diagonal(1, 0, 1), x[0, :, :3].diagonal(-1, 0, 1), F.channel_shuffle(x, 2)),
    ]


def indexing(x):
    rows, columns = torch.tensor([[0], [-1]]), torch.tensor([1, -2, 0])
    order = x.argsort(1)
    written = x.clone()
    written[:, rows, :, columns] = 7
    added = x[0, :, 0].index_put((torch.tensor([1, 1, 2]),), x[0, :3, 1], accumulate=True)
    return [
        *(x[:, columns], x[:, :, rows, columns], x[:, rows, :, columns], x[..., rows], written),
        *(x.index_select(2, columns.abs()), x.gather(1, order[:, :2, :3]), added),
        *(x.scatter(1, order[:, :2], x), x.scatter(1, order[:, :1], 2), x.scatter_add(1, order, x)),
        *(F.embedding(order, x[0, :, 0]), F.one_hot(order, 4), F.unfold(x, 3, padding=1, stride=2)),
    ]


def reductions(x):
    return [
        *(x.sum(), x.sum((1, -1)), x.mean(2, True), x.mean(), x.prod(1), (x > 0).sum(1)),
        *(x.amax((2, 3)), x.amin(1), x.max(), x.min(), *x.max(1), *x.min(-1, True)),
        *(x.argmax(), x.argmax(1), x.argmin(2, True), (x > 1).any(1), (x > -1).all(1), x.any()),
        *(x.var(), x.var(1, correction=0), x.std((2, 3), keepdim=True), *torch.var_mean(x, 2)),
        *(x.norm(), x.norm(1, 1), x.norm(3, -1), x.norm(math.inf, 2), x.relu().norm(0, 1)),
        *(x.cumsum(2), (x > 0).cumsum(1), x.cumprod(1), x.logsumexp(1), F.normalize(x)),
        *(*x.topk(2, 1), *x.topk(3, largest=False), *x.sort(2, True), *x.sort(stable=True)),
        *(x.softmax(1), x.log_softmax(-1), F.cosine_similarity(x, x.flip(2))),
    ]


def sampling(x):
    resizings = [
        {"size": (9, 20), "mode": "nearest"},
        {"scale_factor": 2, "mode": "nearest"},
        {"size": (5, 17), "mode": "nearest-exact"},
        {"size": (41, 47), "mode": "nearest-exact"},
        *({"scale_factor": (1.0625, 1.5), "mode": m} for m in ("nearest", "bilinear", "bicubic")),
        {"scale_factor": 1.0625, "mode": "bilinear"},
        {"scale_factor": 1.0625, "mode": "bicubic"},
        {"scale_factor": (1.0625, 0.625), "mode": "bilinear", "antialias": True},
        {"scale_factor": 2, "mode": "bilinear"},
        {"scale_factor": (1.25, 0.75), "mode": "bilinear"},
        {"size": (x.shape[2] + 3, 7), "mode": "bilinear", "align_corners": True},
        {"scale_factor": 1.5, "mode": "bicubic"},
        {"scale_factor": 1.5, "mode": "bicubic", "align_corners": True},
        {"size": (5, 23), "mode": "bilinear", "antialias": True},
        {"size": (5, 23), "mode": "bicubic", "antialias": True},
        {"scale_factor": 0.75, "mode": "bicubic", "antialias": True},
        {"size": (4, 5), "mode": "area"},
    ]
    row = x[0, :, :3, :7]
    grid = F.affine_grid(x[:1, :2, 0, :3], (1, 4, 6, 7), align_corners=False)
    return [
        *(F.interpolate(x, **options) for options in resizings),
        F.interpolate(x[0], size=9, mode="linear"),
        F.interpolate(x[None], size=(3, 5, 7), mode="trilinear"),
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(row, 2, ceil_mode=True), F.max_pool1d(row, 2)),
        *F.max_pool2d(x, (2, 3), 1, dilation=2, return_indices=True),
        *(F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x[..., :6, :7], 3, 2, 1, True, False)),
        *(F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool3d(x[None], 2), F.avg_pool1d(row, 3)),
        *(F.adaptive_avg_pool2d(x, size) for size in (1, (5, 3), (2, None), (20, 7))),
        *(F.adaptive_avg_pool1d(row, 1), F.adaptive_max_pool2d(x, 1)),
        F.adaptive_max_pool2d(x[..., :6, :6], 3),
        F.grid_sample(x[:1], grid, align_corners=False),
        F.grid_sample(x[:1], grid, "bicubic", "reflection", align_corners=True),
    ]


def spectra(x):
    spectrum = torch.fft.rfft2(x, norm="ortho")
    turns = torch.polar(torch.ones(2), torch.tensor([0.3, 2.0]))
    pairs = torch.view_as_complex(x.movedim(1, -1).unflatten(-1, (2, 2)).contiguous())
    line = torch.fft.fft(x, n=9, dim=2)
    return [
        *(spectrum.real, spectrum.abs(), torch.view_as_real(pairs * turns + 1j), line.conj().imag),
        torch.fft.irfft2(spectrum * x[:, :, :1, :1], s=x.shape[2:], norm="ortho"),
        torch.fft.ifftn(torch.complex(x, -x) / 2 - x, dim=(1, 3), norm="forward").imag,
        torch.fft.irfft(torch.cat([line, line.flip(2)], 1), n=6, dim=2),
    ]


def geometry(x):
    matrices = x[:, :, :3, :3] + 4 * torch.eye(3).roll(1, 0)  # which need rows swapped
    regions = torch.tensor([[0, 1.0, 1, 6, 7], [1, -2, 3, 17, 5.5]])
    return [
        *(torch.linalg.inv(matrices), torch.linalg.det(matrices), torch.atan2(x, x.flip(1))),
        torch.linalg.solve(matrices, x[:1, :1, :3, 3:5]),
        torch.linalg.solve(matrices, x[0, 0, 0, :3]),
        *(torchvision.ops.roi_align(x, regions, (2, 3), 0.7, 2, flag) for flag in (False, True)),
    ]


def fake_quantisation(x):
    scales, zeros = torch.tensor([0.1, 0.02, 0.3, 0.05]), torch.tensor([0, 3, -2, 1]).int()
    return [
        torch.fake_quantize_per_tensor_affine(x, 0.03, 5, -64, 63),
        torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -16, 15),
    ]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.planar = nn.ModuleList(
            [
                nn.Conv2d(4, 6, 3, 2, 1, groups=2),
                nn.Conv2d(4, 4, (2, 3), padding="same", dilation=(1, 2), bias=False),
                nn.Conv2d(4, 3, 3, padding=1, padding_mode="replicate"),
                nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2),
                nn.BatchNorm2d(4),
                nn.BatchNorm2d(4, affine=False, track_running_stats=False),
                nn.InstanceNorm2d(4, affine=True),
                nn.InstanceNorm2d(4, track_running_stats=True),
                nn.GroupNorm(2, 4),
                nn.LocalResponseNorm(3, alpha=1),
                nn.Dropout(),
            ]
        )
        self.on_tokens = nn.ModuleList(
            [
                nn.Linear(4, 5),
                nn.LayerNorm(4),
                nn.LayerNorm(4, elementwise_affine=False),
                nn.RMSNorm(4),
                nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
            ]
        )
        self.line, self.volume = nn.Conv1d(4, 2, 3), nn.Conv3d(1, 2, 3, padding=1)
        self.attend = nn.MultiheadAttention(4, 2, batch_first=True)
        self.offsets, self.deform = nn.Conv2d(4, 18, 3), torchvision.ops.DeformConv2d(4, 2, 3)
        for tensor in [*self.parameters(), *self.buffers()]:
            if tensor.ndim == 1:
                tensor.data.uniform_(0.5, 1.5)

    def forward(self, x):
        tokens = x.flatten(2).mT
        query, key = x.mT, x.flip(1).mT
        mask = torch.ones(x.shape[3], x.shape[3], dtype=torch.bool).tril(1)
        attend = F.scaled_dot_product_attention
        return [
            *(layer(x) for layer in self.planar),
            *(layer(tokens) for layer in self.on_tokens),
            *(self.line(tokens.mT), self.volume(x[:, None]), *self.attend(tokens, tokens, -tokens)),
            *(attend(query, key, key), attend(query, key, key, mask, scale=0.3)),
            *(attend(query, key, key, query @ x), attend(query, key, key, is_causal=True)),
            *(attend(query[0], key[0], key[0]), attend(query[None], key[None, :1], key[None, :1])),
            attend(query, key[:, :2], key[:, :2], enable_gqa=True),
            *(torch.einsum("bchw,bdhw->bcd", x, x), x[0, 0] @ x[0, 0, 0]),
            torch.addmm(x[0, 0, 0, :1], x[0, 0], x[0, 1].mT, beta=0.5, alpha=2),
            self.deform(x, self.offsets(x)),
        ]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_same(results, expected):
    for place, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        scale = wanted.double().abs().max().item()
        torch.testing.assert_close(
            *(result.cpu(), wanted),
            rtol=0,
            atol=2e-5 * scale if wanted.is_floating_point() else 0,
            msg=lambda text, place=place: f"result {place}: {text}",
        )


GROUPS = [arithmetic, layout, indexing, reductions, sampling, Layers, spectra, geometry]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.__name__.lower())
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_ops_match_pytorch_at_the_example_size_and_at_another(group):
    torch.manual_seed(0)
    module = (group() if isinstance(group, type) else Calling(group)).eval()
    x, other = torch.randn(2, 4, 10, 13), torch.randn(3, 4, 15, 8)
    sizes = {"x": dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)}
    if group is spectra and torch.__version__ < "2.11":  # 2.6 traces FFTs only at fixed sizes
        sizes, other = None, torch.randn_like(x)
    fast = brazen.compile(module, x, dynamic_shapes=sizes, check=False)
    with torch.no_grad():
        assert_same(fast(x), module(x))
        assert_same(fast(other), module(other))


@pytest.mark.parametrize("group", [sampling, fake_quantisation], ids=lambda group: group.__name__)
def test_ops_match_pytorch_at_a_fixed_size(group, device):
    x = torch.randn(2, 4, 10, 12, generator=torch.Generator().manual_seed(0))
    fast = brazen.compile(Calling(group), x, device=device, precision="fp32")
    assert_same(fast(x), group(x))
