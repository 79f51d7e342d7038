"""Small versions of real architectures with lively random weights, and their ONNX exports."""

import warnings

import torch
from harness import error, run_tensors
from torch import nn
from torch.nn import functional


class Named(nn.Module):
    """A transformers model that returns a tuple of the named outputs."""

    def __init__(self, kind, config, *outputs):
        import transformers

        super().__init__()
        self.model, self.outputs = getattr(transformers, kind)(config), outputs

    def forward(self, x):
        result = self.model(x)
        return tuple(result[name] for name in self.outputs)


class Function(nn.Module):
    """A function of an input and some modules."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs, *self.parts)


def resnet():
    from torchvision.models.resnet import Bottleneck, ResNet

    return ResNet(Bottleneck, [1, 1, 1, 1], num_classes=10, width_per_group=8)


def dinov2_config(**more):
    from transformers import Dinov2Config

    sizes = {"hidden_size": 64, "num_attention_heads": 2, "mlp_ratio": 2, "num_hidden_layers": 2}
    return Dinov2Config(patch_size=14, image_size=70, **sizes | more)


def dinov2():
    return Named("Dinov2Model", dinov2_config(), "last_hidden_state", "pooler_output")


def depth_anything():
    from transformers import DepthAnythingConfig

    backbone = dinov2_config(
        num_hidden_layers=4, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    config = DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=64,
        neck_hidden_sizes=[8, 16, 24, 32],
        fusion_hidden_size=16,
        head_hidden_size=8,
        depth_estimation_type="metric",
    )
    return Named("DepthAnythingForDepthEstimation", config, "predicted_depth")


def vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(64, 16, 2, 2, 64, 96, num_classes=10)


def transformers_vit():
    from transformers import ViTConfig

    config = ViTConfig(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=96,
        image_size=64,
        num_labels=10,
    )
    return Named("ViTForImageClassification", config, "logits")


def detr():
    from transformers import DetrConfig, ResNetConfig

    backbone = ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 96}
    parts = {
        f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()
    }
    config = DetrConfig(backbone_config=backbone, d_model=64, num_queries=10, **parts)
    return Named("DetrForObjectDetection", config, "logits", "pred_boxes")


def convnext():
    import timm

    return timm.create_model("convnext_tiny", depths=(1, 1, 1, 1), dims=(16, 32, 48, 64))


def efficientnet(name="efficientnet_b0"):
    from timm.models.efficientnet import _gen_efficientnet

    padding = "same" if name.startswith("tf_") else ""
    return _gen_efficientnet(name, 0.25, 0.3, pad_type=padding, num_classes=10)


def mobilenet():
    from torchvision.models import mobilenet_v3_small

    return mobilenet_v3_small(width_mult=0.5, num_classes=10)


def swin():
    from torchvision.models import SwinTransformer

    return SwinTransformer([4, 4], 32, [2, 2], [1, 2], [4, 4], num_classes=10)


def timm_swin():
    from timm.models import SwinTransformer

    return SwinTransformer(
        64, embed_dim=32, depths=(2, 2), num_heads=(1, 2), window_size=4, num_classes=10
    )


def decoder():
    """The layers of MoGe's heads, and the one-liners that bring further ops."""

    def forward(x, conv, norm, up, last):
        y = functional.pixel_shuffle(functional.silu(norm(conv(x))), 2)
        y = functional.interpolate(up(y), scale_factor=0.5, mode="bilinear")
        y = functional.gelu(last(y), approximate="tanh")
        y = y + torch.linspace(-1, 1, y.shape[-1])
        points, mask = y.split([3, 1], dim=1)
        return functional.normalize(points, dim=1), mask.squeeze(1).sigmoid()

    conv = nn.Conv2d(3, 16, 3, padding=1, padding_mode="replicate")
    up, last = nn.ConvTranspose2d(4, 8, 2, stride=2), nn.Conv2d(8, 4, 1)
    return Function(forward, conv, nn.GroupNorm(4, 16), up, last)


SIDES = {dinov2: 56, depth_anything: 56, decoder: 12}


def draw(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def make(constructor, *arguments):
    """A model and an input. Default weights hide faults: they are zeros, ones or tiny."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, side = constructor(*arguments), SIDES.get(constructor, 64)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.uniform_(*((-0.3, 0.3) if name.endswith("bias") else (0.6, 1.2)))
        model.eval()
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.train().momentum = 1
        model(draw(16, 3, side, side, seed=2))
    return model.eval(), draw(1, 3, side, side)


def reference(model, *inputs):
    with torch.no_grad():
        result = model(*inputs)
    results = [result] if torch.is_tensor(result) else result
    return {f"y{number}": tensor.numpy() for number, tensor in enumerate(results)}


def export(model, inputs, path, exporter, opset, **options):
    """`exporter` is "legacy", "dynamo" or "raw", which is dynamo without its optimiser."""
    if exporter != "legacy":
        options = {"optimize": exporter == "dynamo", "verbose": False} | options
    torch.backends.mha.set_fastpath_enabled(False)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            dynamo=exporter != "legacy",
            opset_version=opset,
            input_names=list(inputs),
            output_names=list(reference(model, *inputs.values())),
            **options,
        )
    return path


def assert_close(results, expected, tolerance):
    assert results.keys() == expected.keys()
    errors = {name: error(results[name], expected[name]) for name in expected}
    assert all(value < tolerance for value in errors.values()), errors


def assert_matches(path, model, inputs, folder, device, precision="fp32"):
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    results = run_tensors(path, arrays, folder, "--device", device, "--precision", precision)
    tolerance = 1e-4 if precision == "fp32" else 1e-2
    assert_close(results, reference(model, *inputs.values()), tolerance)
