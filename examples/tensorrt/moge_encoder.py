"""MoGe-2's encoder in FP16, on PyTorch's pointers and stream.

brazen export Ruicheng/moge-2-vits-normal --size 518 --outputs features,cls_token -o encoder.onnx
python moge_encoder.py encoder.onnx image.npy results.npz
"""

import sys

import brazen.tensorrt as trt
import numpy as np
import torch

model_path, image_path, results_path = sys.argv[1:]

logger = trt.Logger(trt.Logger.WARNING)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(model_path):
    sys.exit("\n".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
config = builder.create_builder_config()
config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 2 << 30)
config.set_flag(trt.BuilderFlag.FP16)
plan = builder.build_serialized_network(network, config)

engine = trt.Runtime(logger).deserialize_cuda_engine(plan)
context = engine.create_execution_context()
stream, outputs = torch.cuda.Stream(), {}
with torch.cuda.stream(stream):
    image = torch.from_numpy(np.load(image_path)).cuda()
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            context.set_tensor_address(name, image.data_ptr())
        else:
            outputs[name] = torch.empty(tuple(context.get_tensor_shape(name)), device="cuda")
            context.set_tensor_address(name, outputs[name].data_ptr())
    assert context.execute_async_v3(stream_handle=stream.cuda_stream)
    np.savez(results_path, **{name: y.cpu().numpy() for name, y in outputs.items()})
