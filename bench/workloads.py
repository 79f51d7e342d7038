"""What the benchmarks run: each workload's checkpoint, its PyTorch peer and its input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import checkpoints
import peers
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Workload:
    title: str
    shape: tuple[int, ...]
    outputs: tuple[str, ...]
    write_checkpoint: Callable[[Path], Path]
    load_peer: Callable[[Path], nn.Module]
    input_name: str = "input"
    flags: str = ""
    opset: int | None = None  # set for models that Brazen reads only as ONNX

    def make_input(self) -> Tensor:
        """FP16. MoGe-2 takes pixels from 0 to 1, and the others normalised ones."""
        draw = torch.rand if self.input_name == "image" else torch.randn
        return draw(self.shape, generator=torch.Generator().manual_seed(0)).half()

    def build_flags(self) -> list[str]:
        shapes = f"{self.input_name}:{'x'.join(map(str, self.shape))}"
        return ["--shapes", shapes, *self.flags.split()]


def resnet(batch: int) -> Workload:
    peer = partial(peers.Pretrained, "ResNetForImageClassification", outputs=["logits"])
    shape = (batch, 3, 224, 224)
    return Workload("ResNet-50", shape, ("logits",), checkpoints.resnet50, peer)


def depth(size: str, batch: int = 1, width: int = 518) -> Workload:
    return Workload(
        f"Depth Anything V2 {size.upper()}",
        (batch, 3, 518, width),
        ("output",),
        partial(checkpoints.depth_anything, size=size),
        partial(peers.depth_anything, height=518, width=width),
        flags="--family depth-anything-v2",
    )


def moge(size: str) -> Workload:
    return Workload(
        f"MoGe-2 ViT-{size.upper()}",
        (1, 3, 504, 504),
        ("points", "normal", "mask", "metric_scale"),
        partial(checkpoints.moge, size=size),
        partial(peers.Moge, grid=36),
        input_name="image",
        flags="--num-tokens 1296",
    )


def exported(title: str, name: str) -> Workload:
    """One of torchvision's classifiers."""
    write, load = partial(peers.write_classifier, name), partial(peers.Classifier, name)
    return Workload(title, (1, 3, 224, 224), ("logits",), write, load, opset=17)


WORKLOADS = {
    "resnet": resnet(1),
    "resnet-b64": resnet(64),
    "moge-s-encoder": Workload(
        "MoGe-2 ViT-S encoder",
        (1, 3, 512, 512),
        ("features", "cls_token"),
        partial(checkpoints.moge, size="s"),
        partial(peers.MogeEncoder, grid=35, offset=0),
        input_name="image",
        flags="--num-tokens 1225 --onnx-compatible --outputs features,cls_token",
    ),
    "moge-b": moge("b"),
    "depth-s": depth("s"),
    "depth-b": depth("b"),
    "depth-l": depth("l"),
    "timesformer": Workload(
        "TimeSformer",
        (8, 3, 224, 224),
        ("logits", "probs"),
        checkpoints.timesformer,
        peers.TimeSformer,
    ),
    "depth-s-wide": depth("s", width=924),
    "depth-s-b8": depth("s", batch=8),
    "moge-s": moge("s"),
    "dinov2": Workload(
        "DINOv2-S",
        (1, 3, 490, 490),
        ("last_hidden_state", "pooler_output"),
        checkpoints.dinov2,
        partial(peers.dinov2, grid=35),
    ),
    "vit": exported("ViT-B/16", "vit_b_16"),
    "convnext": exported("ConvNeXt-T", "convnext_tiny"),
    "efficientnet": exported("EfficientNet-B0", "efficientnet_b0"),
    "mobilenet": exported("MobileNetV3", "mobilenet_v3_large"),
    "swin": exported("Swin-T", "swin_t"),
    "detr": Workload(
        "DETR",
        (1, 3, 800, 800),
        ("logits", "pred_boxes"),
        peers.write_detr,
        partial(peers.Pretrained, "DetrForObjectDetection", outputs=["logits", "pred_boxes"]),
        opset=17,
    ),
}
HEADLINE = list(WORKLOADS)[:8]
