"""Small seeded models of every family, each with outputs from code that is not Brazen's.

For the layouts of torchvision, timm and transformers, those libraries give the outputs. For the
original layouts they come from data/upstream_outputs.npz, under "CASE/SHAPE/OUTPUT". It holds
what the authors' own code (docs/models.md names the commits) gave for `make_input`, on the CPU in
FP32, after loading the case's checkpoint strictly.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import checkpoints
import numpy as np
import timm
import torch
import torchvision
import transformers
from checkpoints import layer, seed_module, seeded, under
from safetensors.torch import save_file

RECORDED = Path(__file__).parent / "data" / "upstream_outputs.npz"
WIDTH = 128  # two heads
PHOTOS = ((1, 3, 64, 64), (2, 3, 47, 90))
PATCHED = ((1, 3, 56, 56), (2, 3, 42, 70))
CLIPS = ((1, 3, 4, 48, 48), (2, 3, 3, 32, 80))


@dataclass(frozen=True)
class Case:
    write: Callable  # from a folder to the model's path and its reference, or None if recorded
    shapes: tuple
    flags: str = ""
    input_name: str = "input"

    def make_input(self, shape):
        noise = seeded({"pixels.token": shape})["pixels.token"].numpy()  # within ±0.87
        return noise / 2 + 0.5 if self.input_name == "image" else 2 * noise


def shape_text(shape):
    return "x".join(map(str, shape))


def recorded(name, shape):
    prefix = f"{name}/{shape_text(shape)}/"
    with np.load(RECORDED) as file:
        return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}


def saved(content, path):
    torch.save(content, path)
    return path, None


# ---- With a library as the reference ----


def from_torchvision(make):
    def write(folder):
        model = seed_module(make())
        torch.save(model.state_dict(), folder / "weights.pth")
        return folder / "weights.pth", lambda x: {"logits": model(x)}

    return write


def from_timm(name, outputs, **changes):
    def write(folder):
        model = seed_module(timm.create_model(name, **changes))
        save_file(model.state_dict(), folder / "model.safetensors")
        config = {"architecture": name, "pretrained_cfg": model.pretrained_cfg}
        (folder / "config.json").write_text(json.dumps(config))
        return folder, lambda x: outputs(model, x)

    return write


def from_transformers(kind, config, outputs=dict, prepare=lambda x: x):
    def write(folder):
        model = seed_module(getattr(transformers, kind)(config))
        model.save_pretrained(folder)
        return folder, lambda x: outputs(model(prepare(x)))

    return write


def resnet(**changes):
    sizes = {"embedding_size": 16, "hidden_sizes": [32, 64, 96, 128], "depths": [1, 2, 2, 1]}
    config = transformers.ResNetConfig(id2label=dict(enumerate("abcdefg")), **sizes | changes)
    return Case(from_transformers("ResNetForImageClassification", config), PHOTOS)


def dinov2_config(kind="Dinov2Config", **changes):
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 2}
    return getattr(transformers, kind)(**sizes | {"image_size": 518, "patch_size": 14} | changes)


def depth_anything(**changes):
    taps = {"num_hidden_layers": 8, "out_indices": [2, 4, 6, 8], "reshape_hidden_states": False}
    config = transformers.DepthAnythingConfig(
        backbone_config=dinov2_config(**taps),
        reassemble_hidden_size=WIDTH,
        neck_hidden_sizes=[16, 24, 32, 48],
        fusion_hidden_size=32,
        **changes,
    )
    kind = "DepthAnythingForDepthEstimation"
    return Case(from_transformers(kind, config, lambda y: {"output": y.predicted_depth}), PATCHED)


def timesformer():
    sizes = {"hidden_size": WIDTH, "intermediate_size": 192, "num_attention_heads": 2}
    config = transformers.TimesformerConfig(
        image_size=48, num_frames=4, num_hidden_layers=2, num_labels=7, **sizes
    )
    return from_transformers(
        "TimesformerForVideoClassification",
        config,
        lambda y: {"logits": y.logits, "probs": y.logits.softmax(-1)},
        lambda x: x[None] if x.ndim == 4 else x.transpose(1, 2),
    )


def tower(kind, **changes):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    settings = sizes | {"num_hidden_layers": 2, "image_size": 56, "patch_size": 14} | changes
    return getattr(transformers, kind)(**settings) if kind else settings


def with_text(kind):
    text = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
    text |= {"num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 2}
    return getattr(transformers, kind)(vision_config=tower(None), text_config=text, num_labels=3)


def any_size(model, x):
    return dict(model(pixel_values=x, interpolate_pos_encoding=True))


def by_type(kind, config, reference=any_size, shapes=PATCHED, in_memory=False):
    """`in_memory` keeps the keys of the state dict, which save_pretrained changes."""

    def write(folder):
        model = seed_module(getattr(transformers, kind)(config))
        model.save_pretrained(folder)
        if in_memory:
            save_file(model.state_dict(), folder / "model.safetensors")
        return folder, lambda x: reference(model, x)

    return Case(write, shapes)


def vit_without_pooler(folder):
    model = seed_module(transformers.ViTModel(tower("ViTConfig"), add_pooling_layer=False))
    model.save_pretrained(folder)
    return folder, lambda x: (y := any_size(model, x)) | {"cls_token": y["last_hidden_state"][:, 0]}


def clip_features(model, x):
    y = model.get_image_features(x, interpolate_pos_encoding=True)
    return {"last_hidden_state": y.last_hidden_state, "image_embeds": y.pooler_output}


def siglip_features(model, x):
    return dict(model.get_image_features(x, interpolate_pos_encoding=True))


def plainly(model, x):
    return dict(model(pixel_values=x))


def detr(shapes=PHOTOS[1:], in_memory=False, **changes):
    sizes = {"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 40, "num_queries": 6}
    sizes |= {"encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 2}
    config = transformers.DetrConfig(id2label=dict(enumerate("abcde")), **sizes | changes)

    def reference(model, x):
        y = model(x)
        return {"logits": y.logits, "pred_boxes": y.pred_boxes}

    return by_type("DetrForObjectDetection", config, reference, shapes, in_memory)


def small_backbone():
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 24, 32, 40], "depths": [1, 1, 1, 1]}
    return transformers.ResNetConfig(out_features=["stage4"], **sizes)


def timm_tokens(model, x):
    tokens = model.forward_features(x)
    return {"last_hidden_state": tokens, "pooler_output": tokens[:, 0]}


# ---- With recorded outputs ----


# Published names, which show what a bare file holds.
DINOV2_FILE = "dinov2_vits14_pretrain.pth"
TIMESFORMER_FILE = "TimeSformer_divST_8x32_224_K400.pyth"


def dinov2_shapes(width, depth, registers=0, gated=False):
    shapes = checkpoints.dinov2_shapes(width, depth)
    if gated:
        hidden = (width * 8 // 3 + 7) // 8 * 8
        shapes = {name: shape for name, shape in shapes.items() if ".mlp." not in name}
        for block in range(depth):
            mlp = layer("w12", 2 * hidden, width) | layer("w3", width, hidden)
            shapes |= under(f"blocks.{block}.mlp", mlp)
    return shapes | ({"register_tokens": (1, registers, width)} if registers else {})


def original_dinov2(**changes):
    shapes = dinov2_shapes(WIDTH, 2, **changes)
    return lambda folder: saved(seeded(shapes), folder / DINOV2_FILE)


def depth_anything_shapes(depth=12, width=64, features=16, channels=(8, 16, 24, 32), gated=False):
    head = layer("resize_layers.3", channels[3], channels[3], 3, 3)
    for level, count in enumerate(channels):
        head |= layer(f"projects.{level}", count, width, 1, 1)
        if level < 2:
            head |= checkpoints.upconv(f"resize_layers.{level}", count, count, 4 >> level)
        head[f"scratch.layer{level + 1}_rn.weight"] = (features, count, 3, 3)
        fusion = layer("out_conv", features, features, 1, 1)
        for unit, conv in (1, 1), (1, 2), (2, 1), (2, 2):
            fusion |= layer(f"resConfUnit{unit}.conv{conv}", features, features, 3, 3)
        head |= under(f"scratch.refinenet{level + 1}", fusion)
    head |= layer("scratch.output_conv1", features // 2, features, 3, 3)
    head |= layer("scratch.output_conv2.0", 32, features // 2, 3, 3)
    head |= layer("scratch.output_conv2.2", 1, 32, 1, 1)
    return under("pretrained", dinov2_shapes(width, depth, gated=gated)) | under("depth_head", head)


def original_depth(name, shapes=PATCHED[1:], **changes):
    def write(folder):
        return saved(
            seeded(depth_anything_shapes(**changes)), folder / f"depth_anything_{name}.pth"
        )

    return Case(write, shapes)


def moge_checkpoint(stack=None, without=(), taps=(1, 3), **changes):
    config = checkpoints.moge_config("s", [96, 64, 32, 32, 32], **stack or {})
    config["encoder"]["intermediate_layers"] = taps if isinstance(taps, int) else list(taps)
    config = {name: value for name, value in config.items() if name not in without}
    config |= {"num_tokens_range": [12, 40], "scale_head": {"dims": [WIDTH, 48, 40, 1]}} | changes
    return {"model_config": config, "model": checkpoints.moge_weights(config, WIDTH, depth=4)}


def moge(flags, shapes=((1, 3, 21, 34),), **changes):
    return Case(lambda f: saved(moge_checkpoint(**changes), f / "model.pt"), shapes, flags, "image")


def original_timesformer(folder):
    weights = checkpoints.timesformer_weights(WIDTH, depth=2, frames=4, grid=3, classes=7)
    return saved({"model_state": weights}, folder / TIMESFORMER_FILE)


def stack(activation, in_norm, hidden_norm, **more):
    norms = {"res_block_in_norm": in_norm, "res_block_hidden_norm": hidden_norm}
    return {"activation": activation, **norms, **more}


def grouped_resnet():
    block = torchvision.models.resnet.Bottleneck
    return torchvision.models.ResNet(block, [1, 2, 1, 1], 10, groups=4, width_per_group=8)


CASES = {
    "resnet": resnet(),
    "resnet-basic": resnet(layer_type="basic", embedding_size=32, downsample_in_first_stage=True),
    "resnet-v1": resnet(downsample_in_bottleneck=True),
    "resnet-headless": by_type("ResNetModel", small_backbone(), plainly, PHOTOS[1:]),
    "resnet-torchvision": Case(from_torchvision(torchvision.models.resnet18), PHOTOS),
    "resnet-grouped": Case(from_torchvision(grouped_resnet), PHOTOS[1:]),
    "resnet-timm": Case(from_timm("resnet26", lambda model, x: {"logits": model(x)}), PHOTOS),
    "dinov2": Case(from_transformers("Dinov2Model", dinov2_config()), PATCHED),
    "dinov2-gated-registers": Case(
        from_transformers(
            "Dinov2WithRegistersModel",
            dinov2_config("Dinov2WithRegistersConfig", use_swiglu_ffn=True, num_attention_heads=4),
        ),
        (*PATCHED, (1, 3, 14, 560)),
    ),
    "dinov2-classifier": Case(
        from_transformers("Dinov2ForImageClassification", dinov2_config(num_labels=5)), PATCHED[1:]
    ),
    "dinov2-timm": Case(
        from_timm("vit_small_patch14_dinov2", timm_tokens, dynamic_img_size=True),
        PATCHED[1:],
    ),
    # A side of 518 keeps its length, and upstream resamples it all the same unless both do.
    "dinov2-original": Case(
        original_dinov2(),
        (*PATCHED, (1, 3, 518, 518), (1, 3, 518, 28)),
        "--outputs pooler_output",
    ),
    "dinov2-original-gated-registers": Case(original_dinov2(registers=4, gated=True), PATCHED),
    "depth-anything": depth_anything(),
    "depth-anything-metric": depth_anything(depth_estimation_type="metric", max_depth=80),
    "depth-anything-original-v1": original_depth("vits14", PATCHED),
    "depth-anything-original-v2": original_depth("v2_vits", PATCHED),
    "depth-anything-original-v2-large": original_depth("v2_vitl", depth=24),
    "depth-anything-original-v2-giant": original_depth("v2_vitg", depth=40, gated=True),
    "depth-anything-original-indoor": original_depth("v2_metric_hypersim_vits"),
    "depth-anything-original-outdoor": original_depth("v2_metric_vkitti_vits"),
    "moge": moge("", ((1, 3, 32, 32), (2, 3, 21, 34))),
    "moge-shrinking": moge("--num-tokens 4", ((1, 3, 40, 66),), without=["normal_head"]),
    "moge-onnx": moge(
        "--num-tokens 4 --onnx-compatible", ((1, 3, 40, 66),), without=["normal_head"]
    ),
    "moge-encoder": moge("--resolution-level 0 --outputs features,cls_token", ((2, 3, 90, 60),)),
    "moge-normed": moge(
        "--resolution-level 4",
        stack=stack("silu", "layer_norm", "group_norm", dim_times_res_block_hidden=2),
        taps=3,
        remap_output="sinh_exp",
    ),
    "moge-shuffled": moge(
        "--num-tokens 9",
        stack=stack(
            "leaky_relu",
            "instance_norm",
            "none",
            resamplers=["pixel_shuffle", "nearest", "bilinear", "conv_transpose"],
        ),
        without=["mask_head"],
        remap_output="sinh",
    ),
    "moge-linear": moge(
        "--num-tokens 9", stack=stack("elu", "none", "none"), remap_output="linear"
    ),
    "vit": by_type("ViTForImageClassification", tower("ViTConfig", num_labels=5)),
    "vit-pooled": by_type(
        "ViTModel",
        tower("ViTConfig", qkv_bias=False, hidden_act="gelu_new", pooler_output_size=24),
        shapes=PATCHED[1:],
        in_memory=True,
    ),
    "vit-bare": Case(vit_without_pooler, PATCHED[:1]),
    "deit": by_type(
        "DeiTForImageClassificationWithTeacher",
        tower("DeiTConfig", num_labels=5),
        shapes=PATCHED[1:],
    ),
    "clip": by_type("CLIPModel", with_text("CLIPConfig"), clip_features),
    "clip-tower": by_type("CLIPVisionModel", tower("CLIPVisionConfig"), shapes=PATCHED[1:]),
    "clip-classifier": by_type(
        "CLIPForImageClassification", with_text("CLIPConfig"), plainly, PATCHED[:1]
    ),
    "siglip": by_type("SiglipModel", with_text("SiglipConfig"), siglip_features),
    "siglip-tower": by_type(
        "SiglipVisionModel", tower("SiglipVisionConfig", hidden_size=144), shapes=PATCHED[1:]
    ),
    "siglip-classifier": by_type(
        "SiglipForImageClassification", with_text("SiglipConfig"), shapes=PATCHED[1:]
    ),
    "dinov3": by_type("DINOv3ViTModel", tower("DINOv3ViTConfig", num_register_tokens=4), plainly),
    "dinov3-gated": by_type(
        "DINOv3ViTModel",
        tower("DINOv3ViTConfig", use_gated_mlp=True, hidden_act="silu", query_bias=False),
        plainly,
        PATCHED[1:],
        in_memory=True,
    ),
    "detr": detr(PHOTOS, backbone_config=small_backbone()),
    "detr-dilated": detr(
        backbone_config=transformers.TimmBackboneConfig(backbone="resnet26", output_stride=16),
        in_memory=True,
    ),
    "timesformer-transformers": Case(timesformer(), (CLIPS[0], (4, 3, 48, 48))),
    # The last has the stored number of patches in another shape, so its table is not resized.
    "timesformer": Case(original_timesformer, (*CLIPS, (1, 3, 7, 64, 64), (1, 3, 4, 16, 144))),
}
