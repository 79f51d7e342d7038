"""Makes each model of the catalogue as a PyTorch module with seeded weights."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import convolutional, diffusion
from .catalogue import Model


class Results(nn.Module):
    """Calls `module` through `run`, which picks the tensors that count as its results."""

    def __init__(self, module: nn.Module, run: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self.run = module, run

    def forward(self, *inputs: Tensor) -> Any:
        return self.run(self.module, *inputs)


def from_torchvision(name: str) -> nn.Module:
    models = importlib.import_module("torchvision.models")
    if not hasattr(models.segmentation, name):
        classifier: nn.Module = models.get_model(name)
        return classifier
    return Results(models.get_model(name, weights_backbone=None), lambda m, x: m(x)["out"])


def from_timm(name: str) -> nn.Module:
    # For any size, DINOv3 makes its positions on the CPU in each run, which no CUDA graph can hold.
    fixed = {"dynamic_img_size": False} if "dinov3" in name else {}
    module: nn.Module = importlib.import_module("timm").create_model(name, **fixed)
    return Results(module, lambda m, x: m.forward_features(x)) if "sam" in name else module


def from_transformers(name: str) -> nn.Module:
    library: Any = importlib.import_module("transformers")
    stages = ["stage1", "stage2", "stage3", "stage4"]
    detections = ["logits", "pred_boxes"]
    if name == "detr":
        config = library.DetrConfig(backbone_config=library.ResNetConfig(out_features=stages[3:]))
        module, fields = library.DetrForObjectDetection(config), detections
    elif name == "rt-detr":
        config = library.RTDetrConfig(num_labels=80, disable_custom_kernels=True)
        module, fields = library.RTDetrForObjectDetection(config), detections
    elif name == "segformer":
        config = library.SegformerConfig(num_labels=150)
        module, fields = library.SegformerForSemanticSegmentation(config), ["logits"]
    elif name == "upernet":
        backbone = library.ConvNextConfig(hidden_sizes=[96, 192, 384, 768], out_features=stages)
        config = library.UperNetConfig(
            backbone_config=backbone, num_labels=19, use_auxiliary_head=False
        )
        module, fields = library.UperNetForSemanticSegmentation(config), ["logits"]
    else:
        config = library.Swin2SRConfig(
            embed_dim=60, depths=[6] * 4, num_heads=[6] * 4, upsampler="pixelshuffledirect"
        )
        module, fields = library.Swin2SRForImageSuperResolution(config), ["reconstruction"]

    def run(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        results = model(image)
        return tuple(results[field] for field in fields)

    return Results(module, run)


def fcos() -> nn.Module:
    """Its backbone and head: the rest is Python over lists of boxes."""
    module = importlib.import_module("torchvision.models").get_model(
        "fcos_resnet50_fpn", weights_backbone=None
    )
    return Results(module, lambda m, x: tuple(m.head(list(m.backbone(x).values())).values()))


def raft() -> nn.Module:
    return Results(from_torchvision("raft_large"), lambda m, first, second: m(first, second)[-1])


OWN: dict[str, Callable[[], nn.Module]] = {
    "yolo": convolutional.Yolo,
    "fcos": fcos,
    "unet": lambda: convolutional.UNet(2, 3, [64, 128, 256, 512, 1024], 2),
    "unet-3d": lambda: convolutional.UNet(3, 1, [32, 64, 128, 256, 320], 14),
    "esrgan": lambda: convolutional.Esrgan(6),
    "vae": diffusion.vae_decoder,
    "denoiser": diffusion.Denoiser,
    "raft": raft,
}
LIBRARIES: dict[str, Callable[[str], nn.Module]] = {
    "torchvision": from_torchvision,
    "timm": from_timm,
    "transformers": from_transformers,
    "own": lambda name: OWN[name](),
}


def seed_weights(module: nn.Module) -> None:
    """Libraries start many weights at zero, and let others overflow FP16. These do neither."""
    generator = torch.Generator().manual_seed(0)
    statistics = [(name, x) for name, x in module.named_buffers() if ".running_" in name]
    for name, weight in [*module.named_parameters(), *statistics]:
        is_scale = weight.ndim == 1 and not name.endswith(("bias", "mean"))
        spread = 1 / math.sqrt(weight[0].numel()) if weight.ndim > 1 else 0.1
        weight.normal_(1.0 if is_scale else 0.0, min(spread, 0.5), generator=generator)


def make_module(model: Model) -> nn.Module:
    """It takes the inputs by position, and gives a tensor or a tuple of them."""
    library, name = model.source.split(":")
    module = LIBRARIES[library](name).eval().requires_grad_(False)
    seed_weights(module)
    return module


def make_inputs(model: Model, batch: int) -> tuple[Tensor, ...]:
    generator = torch.Generator().manual_seed(1)
    return tuple(torch.randn(shape, generator=generator) for shape in model.shapes(batch).values())
