"""Stable Diffusion's VAE decoder, and the smallest of its distilled U-Nets, BK-SDM-Tiny."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TIME_WIDTH, TEXT_WIDTH = 1280, 768


def normed_conv(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), conv)


def upsampler(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_timed: bool = False) -> None:
        super().__init__()
        self.first, self.second = normed_conv(inputs, outputs), normed_conv(outputs, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.time = nn.Linear(TIME_WIDTH, outputs) if is_timed else None

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        inner = self.first(x)
        if self.time is not None and time is not None:
            inner = inner + self.time(functional.silu(time))[:, :, None, None]
        result: Tensor = self.shortcut(x) + self.second(inner)
        return result


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, context: int, bias: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.out = nn.Linear(width, width, bias), nn.Linear(width, width)
        self.k, self.v = nn.Linear(context, width, bias), nn.Linear(context, width, bias)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        context = x if context is None else context
        q, k, v = (
            part.reshape(part.shape[0], part.shape[1], self.heads, -1).transpose(1, 2)
            for part in (self.q(x), self.k(context), self.v(context))
        )
        mixed = functional.scaled_dot_product_attention(q, k, v)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class PixelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(32, width), Attention(width, 1, width, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        mixed: Tensor = self.attention(self.norm(x).flatten(2).transpose(1, 2))
        return x + mixed.transpose(1, 2).reshape(x.shape)


def vae_decoder() -> nn.Module:
    layers = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 512, 3, padding=1))
    layers.extend([Residual(512, 512), PixelAttention(512), Residual(512, 512)])
    for inputs, width in (512, 512), (512, 512), (512, 256), (256, 128):
        layers.extend([Residual(inputs, width), Residual(width, width), Residual(width, width)])
        layers.append(upsampler(width) if width > 128 else normed_conv(width, 3))
    return layers


class Stage(nn.Module):
    """A residual block, then a transformer block over its pixels that also reads the text."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.residual = Residual(inputs, width, is_timed=True)
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, 8, width), Attention(width, 8, TEXT_WIDTH)
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.residual(x, time)
        tokens = self.enter(x).flatten(2).transpose(1, 2)
        tokens = tokens + self.own(self.norms[0](tokens))
        tokens = tokens + self.cross(self.norms[1](tokens), text)
        values, gates = self.widen(self.norms[2](tokens)).chunk(2, -1)
        tokens = tokens + self.narrow(values * functional.gelu(gates))
        change: Tensor = self.leave(tokens.transpose(1, 2).reshape(x.shape))
        return x + change


class Denoiser(nn.Module):
    """Takes latents, the sinusoids of the time step, and the text's embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(
            nn.Linear(320, TIME_WIDTH), nn.SiLU(), nn.Linear(TIME_WIDTH, TIME_WIDTH)
        )
        self.first, self.last = nn.Conv2d(4, 320, 3, padding=1), normed_conv(320, 4)
        self.down = nn.ModuleList([Stage(320, 320), Stage(320, 640), Stage(640, 1280)])
        self.halve = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in (320, 640))
        rising = (2560, 1280), (1920, 1280), (1920, 640), (960, 640), (960, 320), (640, 320)
        self.up = nn.ModuleList(Stage(inputs, width) for inputs, width in rising)
        self.enlarge = nn.ModuleList([upsampler(1280), upsampler(640), nn.Identity()])

    def forward(self, latents: Tensor, step: Tensor, text: Tensor) -> Tensor:
        time, skips = self.time(step), [self.first(latents)]
        for level, stage in enumerate(self.down):
            skips.append(stage(skips[-1], time, text))
            if level < len(self.halve):
                skips.append(self.halve[level](skips[-1]))
        x = skips[-1]
        for number, stage in enumerate(self.up):
            x = stage(torch.cat([x, skips.pop()], 1), time, text)
            if number % 2:
                x = self.enlarge[number // 2](x)
        noise: Tensor = self.last(x)
        return noise
