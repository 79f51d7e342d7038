"""ResNet-50 through the older bindings, with page-locked buffers. Needs cuda-bindings.

brazen export microsoft/resnet-50 -o resnet.onnx
python resnet_bindings.py resnet.onnx image.npy results.npz
"""

import ctypes
import sys

import brazen.tensorrt as trt
import numpy as np
from cuda.bindings import runtime as cudart

model_path, image_path, results_path = sys.argv[1:]


def checked(call):
    status, *results = call
    assert status == cudart.cudaError_t.cudaSuccess, status
    return results[0] if results else None


logger = trt.Logger()
with (
    trt.Builder(logger) as builder,
    builder.create_network(1) as network,
    trt.OnnxParser(network, logger) as parser,
    open(model_path, "rb") as model,
):
    assert parser.parse(model.read()), parser.get_error(0)
    builder.max_workspace_size = 1 << 30
    engine = builder.build_cuda_engine(network)

on_host, on_device = {}, {}
for binding in engine:
    dtype = np.dtype(trt.nptype(engine.get_binding_dtype(binding)))
    size = trt.volume(engine.get_binding_shape(binding)) * dtype.itemsize
    pages = (ctypes.c_byte * size).from_address(int(checked(cudart.cudaMallocHost(size))))
    on_host[binding] = np.frombuffer(pages, dtype).reshape(engine.get_binding_shape(binding))
    on_device[binding] = int(checked(cudart.cudaMalloc(size)))
image, *outputs = on_host
on_host[image][...] = np.load(image_path)

stream = checked(cudart.cudaStreamCreate())


def copy(target, source, binding):
    kind = cudart.cudaMemcpyKind.cudaMemcpyDefault
    checked(cudart.cudaMemcpyAsync(target, source, on_host[binding].nbytes, kind, stream))


with engine.create_execution_context() as context:
    copy(on_device[image], on_host[image].ctypes.data, image)
    assert context.execute_async_v2(bindings=list(on_device.values()), stream_handle=int(stream))
    for name in outputs:
        copy(on_host[name].ctypes.data, on_device[name], name)
    checked(cudart.cudaStreamSynchronize(stream))
np.savez(results_path, **{name: on_host[name] for name in outputs})
