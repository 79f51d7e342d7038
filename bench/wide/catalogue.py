"""The models, as plain data, so that timing them needs no PyTorch."""

from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    title: str
    source: str  # LIBRARY:NAME, for modules.py
    inputs: tuple[Shape, ...]  # without the batch
    batch: int  # that fills an H100
    route: str  # "torch" for brazen.compile, or "onnx"

    def shapes(self, batch: int) -> dict[str, Shape]:
        return {f"input_{i}": (batch, *shape) for i, shape in enumerate(self.inputs)}


def photo(side: int) -> tuple[Shape, ...]:
    return ((3, side, side),)


CLIP = ((3, 16, 112, 112),)
LARGE_CLIP = ((3, 16, 224, 224),)

MODELS = {
    # Detectors
    "yolo": Model("YOLOv8-S", "own:yolo", photo(640), 16, "onnx"),
    "fcos": Model("FCOS", "own:fcos", photo(800), 8, "onnx"),
    "detr": Model("DETR", "transformers:detr", photo(800), 8, "onnx"),
    "rt-detr": Model("RT-DETR R50", "transformers:rt-detr", photo(640), 16, "torch"),
    # Segmentation
    "deeplab": Model("DeepLabV3 R50", "torchvision:deeplabv3_resnet50", photo(520), 8, "onnx"),
    "segformer": Model("SegFormer-B0", "transformers:segformer", photo(512), 16, "torch"),
    "upernet": Model("UPerNet, ConvNeXt-T", "transformers:upernet", photo(512), 8, "torch"),
    "unet": Model("U-Net", "own:unet", photo(512), 8, "onnx"),
    "unet-3d": Model("nnU-Net, 3-D", "own:unet-3d", ((1, 96, 96, 96),), 4, "onnx"),
    "sam": Model("SAM ViT-B encoder", "timm:samvit_base_patch16", photo(1024), 4, "torch"),
    "sam2": Model("SAM 2 Hiera-T encoder", "timm:sam2_hiera_tiny", photo(896), 4, "torch"),
    # Image towers: heads of 64, 72 and 128, then rotary positions
    "clip": Model("CLIP ViT-B/16", "timm:vit_base_patch16_clip_224", photo(224), 64, "onnx"),
    "siglip": Model("SigLIP SO400M", "timm:vit_so400m_patch14_siglip_224", photo(224), 32, "torch"),
    "aim": Model("AIMv2-L", "timm:aimv2_large_patch14_224", photo(224), 32, "torch"),
    "eva": Model("EVA-02-B", "timm:eva02_base_patch14_224", photo(224), 64, "torch"),
    "dinov3": Model("DINOv3-S", "timm:vit_small_patch16_dinov3", photo(256), 64, "torch"),
    # Windows
    "swin": Model("Swin-T", "timm:swin_tiny_patch4_window7_224", photo(224), 64, "onnx"),
    "swin2": Model("SwinV2-T", "torchvision:swin_v2_t", photo(256), 64, "torch"),
    "maxvit": Model("MaxViT-T", "timm:maxvit_tiny_tf_224", photo(224), 64, "onnx"),
    # Mobile and other convolutional networks
    "mobilenet": Model("MobileNetV3", "torchvision:mobilenet_v3_large", photo(224), 128, "onnx"),
    "mobilenet4": Model("MobileNetV4-M", "timm:mobilenetv4_conv_medium", photo(256), 128, "onnx"),
    "efficientnet": Model("EfficientNet-B0", "timm:efficientnet_b0", photo(224), 128, "onnx"),
    "mobilevit": Model("MobileViT-S", "timm:mobilevit_s", photo(256), 64, "onnx"),
    "shufflenet": Model("ShuffleNetV2", "torchvision:shufflenet_v2_x1_0", photo(224), 128, "onnx"),
    "regnet": Model("RegNetY-3.2GF", "torchvision:regnet_y_3_2gf", photo(224), 64, "onnx"),
    "convnext": Model("ConvNeXt V2-T", "timm:convnextv2_tiny", photo(224), 64, "torch"),
    "densenet": Model("DenseNet-121", "torchvision:densenet121", photo(224), 64, "onnx"),
    # Upscalers
    "esrgan": Model("Real-ESRGAN 6B", "own:esrgan", photo(256), 4, "onnx"),
    "swin2sr": Model("Swin2SR, light", "transformers:swin2sr", photo(128), 8, "torch"),
    # Diffusion
    "vae": Model("Stable Diffusion VAE decoder", "own:vae", ((4, 64, 64),), 4, "onnx"),
    "denoiser": Model(
        "BK-SDM-Tiny U-Net", "own:denoiser", ((4, 64, 64), (320,), (77, 768)), 8, "torch"
    ),
    # Optical flow and video
    "raft": Model("RAFT", "own:raft", ((3, 368, 496), (3, 368, 496)), 8, "onnx"),
    "r3d": Model("R3D-18", "torchvision:r3d_18", CLIP, 16, "onnx"),
    "r2plus1d": Model("R(2+1)D-18", "torchvision:r2plus1d_18", CLIP, 16, "onnx"),
    "s3d": Model("S3D", "torchvision:s3d", LARGE_CLIP, 8, "onnx"),
    "mvit": Model("MViTv2-S", "torchvision:mvit_v2_s", LARGE_CLIP, 8, "torch"),
}
