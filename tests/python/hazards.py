"""Small models that plain FP16 gets wrong, each with healthy layers before and after the hazard."""

import math
import warnings

import torch
from torch import nn

WIDTH, TOKENS = 64, 24


def export(model, x, path, opset=17, **more):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": ["x"], "output_names": ["y"]} | more
        torch.onnx.export(model.eval(), (x,), path, dynamo=False, opset_version=opset, **names)
    return path


def healthy():
    return nn.Sequential(
        nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH), nn.Tanh()
    )


class Sandwich(nn.Module):
    def __init__(self, hazard, after=True):
        super().__init__()
        self.before, self.hazard = healthy(), hazard
        self.after = nn.Sequential(nn.Tanh(), healthy()) if after else nn.Identity()

    def forward(self, x):
        return self.after(self.hazard(self.before(x)))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def linear(gain=1.0, bias=0.0, outputs=WIDTH):
    """Its results have a spread of about `gain` times that of its inputs."""
    layer = nn.Linear(WIDTH, outputs)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(WIDTH))
    nn.init.constant_(layer.bias, bias)
    return layer


def spelled_out_norm(x, axis=-1):
    centred = x - x.mean(axis, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(axis, keepdim=True) + 1e-6)


def channels_first_norm(x):
    planes = x.reshape(1, 4, TOKENS // 4, WIDTH).permute(0, 3, 1, 2)
    return spelled_out_norm(planes, 1).flatten(2).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, logit_gain=1.0):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k = linear(math.sqrt(logit_gain)), linear(math.sqrt(logit_gain))
        self.v, self.proj, self.fc1, self.fc2 = linear(), linear(), linear(), linear()

    def forward(self, x):
        normed = self.norm1(x)
        q, k, v = (
            layer(normed).reshape(1, TOKENS, 2, WIDTH // 2).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        weights = (q @ k.transpose(2, 3) / math.sqrt(WIDTH // 2)).softmax(-1)
        x = x + self.proj((weights @ v).transpose(1, 2).reshape(1, TOKENS, WIDTH))
        return x + self.fc2(nn.functional.gelu(self.fc1(self.norm2(x))))


def outlier_channel():
    entry = linear(5)
    entry.bias.data[7] = 3e4
    return Sandwich(nn.Sequential(entry, Block()), after=False)


class HiddenByOutlier(nn.Module):
    """Every channel but the large one is ruined, which the plain relative error does not show."""

    def __init__(self):
        super().__init__()
        self.entry, self.exit = linear(5, 3000), linear()
        self.exit.bias.data[7] = 1e4

    def forward(self, x):
        return self.exit(spelled_out_norm(self.entry(x)))


def zero_even_rows(x):
    return x * (torch.arange(TOKENS).reshape(1, TOKENS, 1) % 2)


def normalize_zeros(x):
    return x / (x.norm(dim=-1, keepdim=True) + 1e-12)


def hazard(*layers):
    return Sandwich(
        nn.Sequential(*(x if isinstance(x, nn.Module) else Function(x) for x in layers))
    )


# `before` gives numbers with a spread near 0.2.
HAZARDS = {
    "large-activation": lambda: hazard(linear(3e5), nn.ReLU(), linear(1e-4 / 3)),
    "small-activation": lambda: hazard(linear(1e-6), nn.ReLU(), linear(5e6)),
    "outlier-channel": outlier_channel,
    "hidden-by-outlier": lambda: Sandwich(HiddenByOutlier(), after=False),
    "large-logits": lambda: hazard(Block(logit_gain=1e5)),
    "norm-of-wide-spread": lambda: hazard(linear(15000), spelled_out_norm),
    "norm-of-large-mean": lambda: hazard(linear(5, 3000), spelled_out_norm),
    "channels-first-wide-spread": lambda: hazard(linear(15000), channels_first_norm),
    "channels-first-large-mean": lambda: hazard(linear(5, 3000), channels_first_norm),
    "normalize-zeros": lambda: hazard(linear(5), zero_even_rows, normalize_zeros),
    "exp-of-12": lambda: hazard(linear(1, 12), torch.exp, linear(1 / 160000)),
}
