"""The benchmark's models in the leanest PyTorch form, from the checkpoints that Brazen reads.

These are what Brazen has to beat, so they get what a careful user would give them: fused q, k, v,
SDPA, and position tables and UV planes computed ahead for the one size.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

Weights = dict[str, Tensor]


def under(weights: Weights, prefix: str) -> Weights:
    return {name[len(prefix) :]: t for name, t in weights.items() if name.startswith(prefix)}


def load(module: nn.Module, weights: Weights) -> None:
    """Every parameter must be found; the checkpoint may hold more."""
    module.load_state_dict({name: weights[name] for name, _ in module.named_parameters()})


class Attention(nn.Module):
    spelled_out = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Any:
        batch, tokens, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, tokens, 3, width // 64, 64).permute(2, 0, 3, 1, 4)
        if self.spelled_out:
            return self.proj(
                (((q / 8) @ k.transpose(2, 3)).softmax(-1) @ v).transpose(1, 2).flatten(2)
            )
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Any:
        return self.fc2(F.gelu(self.fc1(x)))


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn, self.ls1 = layer_norm(width), Attention(width), LayerScale(width)
        self.norm2, self.mlp, self.ls2 = layer_norm(width), Mlp(width), LayerScale(width)

    def forward(self, x: Tensor) -> Any:
        x = x + self.ls1(self.attn(self.norm1(x)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class Dinov2(nn.Module):
    """For one square grid. `offset` is upstream's 0.1 when it resizes the position table."""

    def __init__(self, weights: Weights, grid: int, offset: float = 0) -> None:
        super().__init__()
        width = weights["cls_token"].shape[-1]
        depth = sum(name.endswith("ls1.gamma") for name in weights)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, 14, 14)})
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.norm = layer_norm(width)
        load(self, weights)
        table = weights["pos_embed"].float()
        planes = table[:, 1:].reshape(1, 37, 37, width).permute(0, 3, 1, 2)
        how: Any = {"scale_factor": (grid + offset) / 37} if offset else {"size": grid}
        planes = F.interpolate(planes, mode="bicubic", **how)
        self.positions = nn.Parameter(torch.cat([table[:, :1], planes.flatten(2).mT], 1))

    def tap(self, image: Tensor, taps: Sequence[int]) -> list[Tensor]:
        x = self.patch_embed["proj"](image).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls_token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        tapped = []
        for number, block in enumerate(self.blocks):
            x = block(x)
            if number in taps:
                tapped.append(self.norm(x))
        return tapped

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        (tokens,) = self.tap(image, [len(self.blocks) - 1])
        return tokens, tokens[:, 0]


def dinov2(folder: Path, grid: int) -> nn.Module:
    """From a folder in transformers' layout."""
    renames = {
        r"embeddings.patch_embeddings.projection": "patch_embed.proj",
        r"embeddings.position_embeddings": "pos_embed",
        r"^embeddings\.": "",
        r"encoder.layer": "blocks",
        r"attention.output.dense": "attn.proj",
        r"layer_scale(.).lambda1": r"ls\1.gamma",
        r"^layernorm": "norm",
    }
    stored, weights = load_file(folder / "model.safetensors"), {}
    for name, tensor in stored.items():
        if ".query." in name:
            parts = (stored[name.replace("query", part)] for part in ("query", "key", "value"))
            tensor, name = (
                torch.cat(list(parts)),
                name.replace("attention.attention.query", "attn.qkv"),
            )
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    return Dinov2(weights, grid)


class MogeEncoder(nn.Module):
    def __init__(self, path: Path, grid: int, offset: float) -> None:
        super().__init__()
        checkpoint = torch.load(path)
        weights = under(checkpoint["model"], "encoder.")
        self.grid, self.taps = grid, checkpoint["model_config"]["encoder"]["intermediate_layers"]
        width = weights["backbone.cls_token"].shape[-1]
        self.output_projections = nn.ModuleList(nn.Linear(width, width) for _ in self.taps)
        load(self, {name: t.squeeze() for name, t in weights.items()})
        self.mean, self.std = (nn.Parameter(weights[f"image_{name}"]) for name in ("mean", "std"))
        self.backbone = Dinov2(under(weights, "backbone."), grid, offset)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        if image.shape[-1] != 14 * self.grid:
            image = F.interpolate(image, (14 * self.grid,) * 2, mode="bilinear")
        tapped = self.backbone.tap((image - self.mean) / self.std, self.taps)
        first, *rest = (p(x[:, 1:]) for p, x in zip(self.output_projections, tapped, strict=True))
        features = sum(rest, first).reshape(image.shape[0], self.grid, self.grid, -1)
        return features.permute(0, 3, 1, 2), tapped[-1][:, 0]


def conv3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate")


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        halves = ([nn.Identity(), nn.ReLU(), conv3(width, width)] for _ in range(2))
        self.layers = nn.Sequential(*(layer for half in halves for layer in half))

    def forward(self, x: Tensor) -> Any:
        return x + self.layers(x)


class ConvStack(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        widths, outputs = config["dim_res_blocks"], config["dim_out"]
        self.input_blocks = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in zip(config["dim_in"], widths, strict=True)
        )
        self.res_blocks = nn.ModuleList(
            nn.Sequential(*(Residual(width) for _ in range(count)))
            for width, count in zip(widths, config["num_res_blocks"], strict=True)
        )
        self.resamplers = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(a, b, 2, 2), conv3(b, b))
            for a, b in pairwise(widths[:4])
        )
        self.resamplers.append(
            nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), conv3(*widths[3:]))
        )
        self.output_blocks = nn.ModuleDict(
            {"4": nn.Conv2d(widths[4], outputs[4], 1) if outputs else nn.Identity()}
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        results: list[Tensor] = []
        for i, level in enumerate(levels):
            x = self.input_blocks[i](level)
            results.append(self.res_blocks[i](x + self.resamplers[i - 1](results[-1]) if i else x))
        return [*results[:-1], self.output_blocks["4"](results[-1])]


def uv_planes(side: int) -> Tensor:
    line = (2 * torch.arange(side) + 1 - side) / side / math.sqrt(2)
    return torch.stack(torch.meshgrid(line, line, indexing="xy"))[None]


class Moge(nn.Module):
    """For square images."""

    def __init__(self, path: Path, grid: int) -> None:
        super().__init__()
        checkpoint = torch.load(path)
        config = checkpoint["model_config"]
        self.neck, self.points_head, self.normal_head, self.mask_head = (
            ConvStack(config[name]) for name in ("neck", "points_head", "normal_head", "mask_head")
        )
        width = config["scale_head"]["dims"][0]
        hidden = (layer for _ in range(2) for layer in (nn.Linear(width, width), nn.ReLU()))
        self.scale_head = nn.Sequential(*hidden, nn.Linear(width, 1))
        load(self, checkpoint["model"])
        self.encoder = MogeEncoder(path, grid, offset=0.1)
        self.uv = nn.ParameterList(uv_planes(grid << level) for level in range(5))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        features, token = self.encoder(image)
        levels = self.neck(
            [torch.cat([features, self.uv[0]], 1), *(self.uv[i] for i in range(1, 5))]
        )
        points, normal, mask = (
            F.interpolate(head(levels)[-1], image.shape[2:], mode="bilinear").permute(0, 2, 3, 1)
            for head in (self.points_head, self.normal_head, self.mask_head)
        )
        z = points[..., 2:].exp()
        return (
            torch.cat([points[..., :2] * z, z], -1),
            F.normalize(normal, dim=-1),
            mask[..., 0].sigmoid(),
            self.scale_head(token)[:, 0].exp(),
        )


class DividedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.temporal_norm1, self.norm1, self.norm2 = (layer_norm(width) for _ in range(3))
        self.temporal_attn, self.attn = Attention(width), Attention(width)
        self.temporal_fc, self.mlp = nn.Linear(width, width), Mlp(width)

    def forward(self, x: Tensor, frames: int) -> Any:
        token, patches = x[:1], x[1:].reshape(-1, frames, x.shape[-1])
        patches = patches + self.temporal_fc(self.temporal_attn(self.temporal_norm1(patches)))
        by_frame = torch.cat([token.expand(frames, 1, -1), patches.transpose(0, 1)], 1)
        change = self.attn(self.norm1(by_frame))
        patches = patches + change[:, 1:].transpose(0, 1)
        x = torch.cat([token + change[:, 0].mean(0), patches.flatten(0, 1)])
        return x + self.mlp(self.norm2(x))


class TimeSformer(nn.Module):
    """For one clip, given as [frames, 3, height, width]."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        weights = under(torch.load(path)["model_state"], "model.")
        classes, width = weights["head.weight"].shape
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, 16, 16)})
        self.blocks = nn.ModuleList(DividedBlock(width) for _ in range(12))
        self.norm, self.head = layer_norm(width), nn.Linear(width, classes)
        load(self, weights)
        space, time = weights["pos_embed"][0], weights["time_embed"][0]
        patches = (space[1:, None] + time).flatten(0, 1)
        self.positions = nn.Parameter(torch.cat([space[:1] + weights["cls_token"][0], patches]))

    def forward(self, clip: Tensor) -> tuple[Tensor, Tensor]:
        patches = self.patch_embed["proj"](clip).flatten(2).permute(2, 0, 1).flatten(0, 1)
        x = F.pad(patches, (0, 0, 1, 0)) + self.positions
        for block in self.blocks:
            x = block(x, clip.shape[0])
        logits = self.head(self.norm(x[:1]))
        return logits, logits.softmax(-1)


class Pretrained(nn.Module):
    """One of transformers' models, giving a plain tuple of the named outputs."""

    def __init__(self, kind: str, folder: Path, outputs: Sequence[str]) -> None:
        super().__init__()
        self.model = getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32)
        self.outputs = outputs

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        results = self.model(image)
        return tuple(results[name] for name in self.outputs)


def spell_out_attention(module: nn.Module, wanted: bool) -> None:
    """For exporting to an opset that SDPA cannot reach."""
    for layer in module.modules():
        if isinstance(layer, Attention):
            layer.spelled_out = wanted
        config = getattr(layer, "config", None)
        if config is not None and (wanted or hasattr(config, "usual_attention")):
            vars(config).setdefault("usual_attention", config._attn_implementation)
            config._attn_implementation_internal = "eager" if wanted else config.usual_attention


def depth_anything(folder: Path, height: int, width: int) -> nn.Module:
    peer = Pretrained("DepthAnythingForDepthEstimation", folder, ["predicted_depth"])
    embeddings = peer.model.backbone.embeddings
    tokens = torch.empty(1, 1 + (height // 14) * (width // 14), embeddings.cls_token.shape[-1])
    table = embeddings.interpolate_pos_encoding(tokens, height, width)
    embeddings.position_embeddings = nn.Parameter(table.detach().clone())
    embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings
    return peer


def settle(model: nn.Module, side: int) -> None:
    """Gives a fresh model no zero or identity layers, and BatchNorm that normalises."""
    for name, parameter in model.named_parameters():
        if parameter.std() < 1e-5 or parameter.numel() == 1:
            is_gain = "scale" in name or (parameter.ndim == 1 and name.endswith("weight"))
            parameter.normal_(0.5 if is_gain else 0, 0.05)
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1
    model(torch.randn(4, 3, side, side))


def write_classifier(name: str, folder: Path) -> Path:
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    with torch.no_grad():
        settle(model, 224)
    torch.save(model.state_dict(), folder / "classifier.pt")
    return folder / "classifier.pt"


class Classifier(nn.Module):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__()
        self.model = torchvision.models.get_model(name)
        self.model.load_state_dict(torch.load(path))

    def forward(self, image: Tensor) -> tuple[Tensor]:
        return (self.model(image),)


def write_detr(folder: Path) -> Path:
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    model = transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone))
    model.save_pretrained(folder / "detr")
    return folder / "detr"
