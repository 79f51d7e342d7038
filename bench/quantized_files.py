"""Makes float ONNX files, and has ONNX Runtime quantise them in each of its forms."""

from pathlib import Path
from typing import Any

import numpy as np
from wide.catalogue import MODELS as WIDE
from wide.catalogue import Model, photo

PUBLISHED = "published:"  # a source that is a classifier on the hub; all others are seeded
MODELS = {
    "resnet": Model("ResNet-50", PUBLISHED + "microsoft/resnet-50", photo(224), 32, "onnx"),
    "vit": Model("ViT-B/16", PUBLISHED + "google/vit-base-patch16-224", photo(224), 32, "onnx"),
    "deit": Model("DeiT-S", "timm:deit_small_patch16_224", photo(224), 32, "onnx"),
    "convnext": Model("ConvNeXt-T", "timm:convnext_tiny", photo(224), 32, "onnx"),
    **{name: WIDE[name] for name in ("swin", "yolo", "mobilenet")},
}
FORMS = {
    "qdq": "QDQ, unsigned, per channel",
    "qdq-default": "QDQ, the defaults",
    "qdq-16": "16-bit QDQ",
    "operators": "QOperator",
    "dynamic": "Dynamic",
    "dynamic-unsigned": "Dynamic, unsigned weights",
    "blocks": "MatMulNBits",
}


def load_photos(name: str) -> Any:
    from skimage import data, transform

    photos = [data.chelsea(), data.astronaut(), data.coffee(), data.rocket()]
    size = MODELS[name].inputs[0][1:]
    resized = np.stack([transform.resize(picture, size) for picture in photos])
    return ((resized - 0.45) / 0.25).transpose(0, 3, 1, 2).astype(np.float32, order="C")


def load_module(model: Model, photos: Any) -> Any:
    import torch
    from wide.modules import Results, make_module

    if model.source.startswith(PUBLISHED):
        from transformers import AutoModelForImageClassification as Classifier

        name = model.source.removeprefix(PUBLISHED)
        network: Any = Classifier.from_pretrained(name, attn_implementation="eager")
        return Results(network, lambda module, x: module(x).logits).eval()
    # With the photos' statistics in its norms, each layer uses its levels as a trained one does.
    module = make_module(model)
    torch.optim.swa_utils.update_bn([torch.from_numpy(photos[:2])], module)
    return module.eval()


def export_source(name: str, path: Path, photos: Any, any_batch: bool) -> None:
    """Its input is `x`, and its output `y`."""
    import torch

    with torch.no_grad():
        torch.onnx.export(
            load_module(MODELS[name], photos),
            (torch.from_numpy(photos[:1]),),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}} if any_batch else None,
            dynamo=False,
        )


def quantize(
    form: str, source: Path, path: Path, photos: Any, ops: list[str] | None = None
) -> None:
    """A static form quantises only `ops`, if they are given."""
    from onnxruntime import quantization
    from onnxruntime.quantization import QuantFormat, QuantType
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if form == "blocks":
        quantizer = MatMulNBitsQuantizer(str(source))
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
        return
    if form.startswith("dynamic"):
        weights = QuantType.QInt8 if form == "dynamic" else QuantType.QUInt8
        quantization.quantize_dynamic(source, path, weight_type=weights)
        return
    samples = ({"x": picture[None]} for picture in photos)
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    options = {
        "quant_format": QuantFormat.QOperator if form == "operators" else QuantFormat.QDQ,
        "per_channel": True,
        "activation_type": QuantType.QUInt16 if form == "qdq-16" else QuantType.QUInt8,
        "extra_options": {"UseQDQContribOps": form == "qdq-16"},
    }
    chosen = {} if form == "qdq-default" else options
    quantization.quantize_static(source, path, reader, op_types_to_quantize=ops, **chosen)
