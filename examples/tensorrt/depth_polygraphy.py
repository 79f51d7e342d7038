"""Depth Anything, converted by Polygraphy's calls and run from its file.

brazen export depth-anything/Depth-Anything-V2-Small-hf -o depth.onnx
python depth_polygraphy.py depth.onnx image.npy results.npz
"""

import sys
from pathlib import Path

import brazen.tensorrt as trt
import numpy as np
import torch
from brazen.polygraphy import (
    CreateConfig,
    Profile,
    engine_from_network,
    network_from_onnx_path,
    save_engine,
)

model_path, image_path, results_path = sys.argv[1:]
engine_path = Path(model_path).with_suffix(".engine")
image = torch.from_numpy(np.load(image_path)).cuda()

profile = Profile().add("input", min=image.shape, opt=image.shape, max=image.shape)
config = CreateConfig(fp16=True, profiles=[profile])
save_engine(engine_from_network(network_from_onnx_path(model_path), config), str(engine_path))

engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(engine_path.read_bytes())
context = engine.create_execution_context()
context.set_input_shape("input", image.shape)
name = engine.get_tensor_name(1)
depth = torch.empty(tuple(context.get_tensor_shape(name)), device="cuda")
assert context.execute_v2([image.data_ptr(), depth.data_ptr()])
np.savez(results_path, **{name: depth.cpu().numpy()})
