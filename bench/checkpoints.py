"""Checkpoints of the built-in families with seeded weights, written without a network.

No bias, norm or scale is trivial and activations stay near 1, so that a wrong layer shows in the
outputs and FP16 does not overflow. A tensor depends on its name, its shape and `seed` alone.
"""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

Shapes = dict[str, tuple[int, ...]]
Config = dict[str, Any]

WIDTHS = {"s": 384, "b": 768, "l": 1024, "g": 1536}
DEPTHS = {"s": 12, "b": 12, "l": 24, "g": 40}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

TRANSPOSED = r"(resize_layers\.[01]|layers\.[01]\.resize|resamplers\.\d\.0)\.weight"
LAST_DEPTH_CONV = r"(head\.conv3|output_conv2\.2)\."
DAMPED = rf"{LAST_DEPTH_CONV}|output_blocks|output_projections|temporal_(fc|dense)"

seed = 0


def mean_and_std(name: str, shape: Sequence[int]) -> tuple[float, float]:
    if re.search(r"gamma|lambda1", name):
        return 0.3, 0.1
    if re.search(r"token|pos_embed|time_embed|(position|time)_embeddings", name):
        return 0, 0.5
    if re.search(LAST_DEPTH_CONV + "bias", name):  # keeps most depths above the last ReLU
        return 1, 0.1
    if len(shape) == 1:
        return (1, 0.2) if name.endswith(("weight", "running_var")) else (0, 0.1)
    is_transposed = re.search(TRANSPOSED, name) and shape[-1] % 2 == 0
    inputs = shape[0] if is_transposed else math.prod(shape[1:])
    return 0, (0.4 if re.search(DAMPED, name) else 1) / math.sqrt(inputs)


def seeded(shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
    weights = {}
    for name, shape in shapes.items():
        mean, std = mean_and_std(name, shape)
        # From the raw bits, which NumPy promises never to change.
        bits = np.random.PCG64(zlib.crc32(name.encode(), seed)).random_raw(math.prod(shape))
        uniform = torch.from_numpy((bits >> 40).astype(np.float32)) / 2**23 - 1
        weights[name] = (uniform * (std * math.sqrt(3)) + mean).reshape(tuple(shape))
    return weights


def seed_module(module: nn.Module) -> nn.Module:
    state = module.state_dict()
    shapes = {name: t.shape for name, t in state.items() if t.is_floating_point()}
    module.load_state_dict(state | seeded(shapes))
    return module.eval()


# ---- In transformers' layout ----


def save_pretrained(kind: Any, config: Any, folder: Path) -> Path:
    with torch.device("meta"):  # drawing weights that are then replaced would take most of the time
        model: Any = kind(config)
    for tensor in model.to_empty(device="cpu").buffers():
        tensor.zero_()
    seed_module(model)
    model.save_pretrained(folder)
    return folder


def dinov2_config(size: str, **changes: Any) -> Any:
    width = WIDTHS[size]
    sizes = {"hidden_size": width, "num_attention_heads": width // 64, "image_size": 518}
    return transformers.Dinov2Config(**{"num_hidden_layers": DEPTHS[size], **sizes, **changes})


def resnet50(folder: Path) -> Path:
    config = transformers.ResNetConfig(id2label={i: f"class {i}" for i in range(1000)})
    return save_pretrained(transformers.ResNetForImageClassification, config, folder / "resnet-50")


def dinov2(folder: Path) -> Path:
    return save_pretrained(transformers.Dinov2Model, dinov2_config("s"), folder / "dinov2-s")


def depth_anything(folder: Path, size: str) -> Path:
    features, channels, taps = {
        "s": (64, [48, 96, 192, 384], [3, 6, 9, 12]),
        "b": (128, [96, 192, 384, 768], [3, 6, 9, 12]),
        "l": (256, [256, 512, 1024, 1024], [5, 12, 18, 24]),
    }[size]
    config = transformers.DepthAnythingConfig(
        backbone_config=dinov2_config(size, out_indices=taps, reshape_hidden_states=False),
        reassemble_hidden_size=WIDTHS[size],
        neck_hidden_sizes=channels,
        fusion_hidden_size=features,
    )
    kind = transformers.DepthAnythingForDepthEstimation
    return save_pretrained(kind, config, folder / f"depth-anything-v2-{size}")


# ---- In the original layouts ----


def under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def layer(name: str, *shape: int) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def upconv(name: str, inputs: int, outputs: int, factor: int) -> Shapes:
    return {f"{name}.weight": (inputs, outputs, factor, factor), f"{name}.bias": (outputs,)}


def attention_shapes(norm: str, name: str, width: int) -> Shapes:
    qkv, projection = layer(f"{name}.qkv", 3 * width, width), layer(f"{name}.proj", width, width)
    return layer(norm, width) | qkv | projection


def vit_shapes(width: int, depth: int, patch: int, grid: int, extra: Shapes) -> Shapes:
    """`extra` is what each block has beyond attention and an MLP."""
    shapes: Shapes = {"cls_token": (1, 1, width), "pos_embed": (1, 1 + grid**2, width)}
    shapes |= layer("patch_embed.proj", width, 3, patch, patch) | layer("norm", width)
    block = attention_shapes("norm1", "attn", width) | layer("norm2", width) | extra
    block |= layer("mlp.fc1", 4 * width, width) | layer("mlp.fc2", width, 4 * width)
    for number in range(depth):
        shapes |= under(f"blocks.{number}", block)
    return shapes


def dinov2_shapes(width: int, depth: int) -> Shapes:
    scales: Shapes = {"ls1.gamma": (width,), "ls2.gamma": (width,)}
    return vit_shapes(width, depth, 14, 37, scales) | {"mask_token": (1, width)}


def conv_stack_shapes(config: Config) -> Shapes:
    shapes: Shapes = {}
    widths = config["dim_res_blocks"]
    for level, width in enumerate(widths):
        shapes |= layer(f"input_blocks.{level}", width, config["dim_in"][level], 1, 1)
        hidden = width * config.get("dim_times_res_block_hidden", 1)
        block = layer("2", hidden, width, 3, 3) | layer("5", width, hidden, 3, 3)
        for index, place, channels in ("0", "in", width), ("3", "hidden", hidden):
            if config[f"res_block_{place}_norm"] in ("layer_norm", "group_norm"):
                block |= layer(index, channels)
        for number in range(config["num_res_blocks"][level]):
            shapes |= under(f"res_blocks.{level}.{number}.layers", block)
        if config["dim_out"] and config["dim_out"][level]:
            shapes |= layer(f"output_blocks.{level}", config["dim_out"][level], width, 1, 1)
    for level, (inputs, outputs) in enumerate(pairwise(widths)):
        resampler = {
            "conv_transpose": upconv("0", inputs, outputs, 2) | layer("1", outputs, outputs, 3, 3),
            "pixel_shuffle": layer("0", 4 * outputs, inputs, 3, 3)
            | layer("2", outputs, outputs, 3, 3),
        }.get(config["resamplers"][level], layer("1", outputs, inputs, 3, 3))
        shapes |= under(f"resamplers.{level}", resampler)
    return shapes


def moge_config(size: str, widths: Sequence[int] = (), **stack_changes: Any) -> Config:
    """As published, unless `widths` gives the five levels other channel counts."""
    widths = list(widths or [WIDTHS[size], 256, 128, 64, 32])
    blocks, taps = (2, [5, 11, 17, 23]) if size == "l" else (1, [5, 11])
    stack = {
        "dim_res_blocks": widths,
        "resamplers": ["conv_transpose"] * 3 + ["bilinear"],
        "res_block_in_norm": "none",
        "res_block_hidden_norm": "none",
    } | stack_changes
    head = {"dim_in": widths, "num_res_blocks": [0, 1, 1, 1, 0]} | stack
    neck = {"dim_in": [widths[0] + 2, 2, 2, 2, 2], "num_res_blocks": [0, *[blocks] * 3, 0]} | stack
    backbone = f"dinov2_vit{size}14"
    return {
        "encoder": {"backbone": backbone, "intermediate_layers": taps, "dim_out": widths[0]},
        "neck": neck | {"dim_out": None},
        "points_head": head | {"dim_out": [None] * 4 + [3]},
        "normal_head": head | {"dim_out": [None] * 4 + [3]},
        "mask_head": head | {"dim_out": [None] * 4 + [1]},
        "scale_head": {"dims": [widths[0]] * 3 + [1]},
        "remap_output": "exp",
        "num_tokens_range": [1200, 3600],
    }


def moge_weights(config: Config, width: int, depth: int) -> dict[str, Tensor]:
    encoder = config["encoder"]
    taps = encoder["intermediate_layers"]
    shapes = under("encoder.backbone", dinov2_shapes(width, depth))
    for number in range(taps if isinstance(taps, int) else len(taps)):
        shapes |= layer(f"encoder.output_projections.{number}", encoder["dim_out"], width, 1, 1)
    for name in "neck", "points_head", "normal_head", "mask_head":
        shapes |= under(name, conv_stack_shapes(config[name])) if name in config else {}
    for number, (inputs, outputs) in enumerate(pairwise(config["scale_head"]["dims"])):
        shapes |= layer(f"scale_head.{2 * number}", outputs, inputs)
    mean, std = (torch.tensor(numbers).reshape(1, 3, 1, 1) for numbers in (MEAN, STD))
    return seeded(shapes) | {"encoder.image_mean": mean, "encoder.image_std": std}


def moge(folder: Path, size: str) -> Path:
    config = moge_config(size)
    weights = moge_weights(config, WIDTHS[size], DEPTHS[size])
    torch.save({"model_config": config, "model": weights}, path := folder / f"moge-2-vit{size}.pt")
    return path


def timesformer_weights(
    width: int, depth: int, frames: int, grid: int, classes: int
) -> dict[str, Tensor]:
    in_time = attention_shapes("temporal_norm1", "temporal_attn", width)
    shapes = vit_shapes(width, depth, 16, grid, in_time | layer("temporal_fc", width, width))
    shapes |= layer("head", classes, width) | {"time_embed": (1, frames, width)}
    return seeded(under("model", shapes))


def timesformer(folder: Path) -> Path:
    weights = timesformer_weights(width=768, depth=12, frames=8, grid=14, classes=400)
    path = folder / "TimeSformer_divST_8x32_224_K400.pyth"
    torch.save({"epoch": 15, "model_state": weights}, path)
    return path
