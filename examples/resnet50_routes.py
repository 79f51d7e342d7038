"""ResNet-50 three ways: PyTorch, Brazen through ONNX, and Brazen straight from the module.

Needs timm, which downloads the weights, and onnx. `--fp16` builds the engines in FP16.
"""

import sys

import brazen
import timm
import torch
from brazen.torch2trt import torch2trt

device = "cuda" if torch.cuda.is_available() else "cpu"
model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(device)
x = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)).to(device)

for route, use_onnx in (("ONNX route", True), ("direct route", False)):
    model_trt = torch2trt(model, [x], fp16_mode="--fp16" in sys.argv, use_onnx=use_onnx)
    (logits,) = brazen.compare(model, model_trt, [x]).outputs.values()
    times = brazen.bench(model, model_trt, [x])
    if use_onnx:
        print(f"{'PyTorch':13}{times.eager.median_ms:8.2f} ms")
    print(f"{route:13}{times.brazen.median_ms:8.2f} ms   MSE {logits.mse:.1e}")
