"""brazen.tensorrt and brazen.polygraphy, as scripts for TensorRT use them."""

import copy
import ctypes
import io
import runpy
import sys

import brazen
import brazen.tensorrt as trt
import numpy as np
import onnxruntime
import pytest
import torch
from brazen import polygraphy
from brazen.torch2trt import TRTModule, torch2trt
from harness import ROOT, error
from harness import brazen as command
from torch import nn

# The parser takes whatever the command does. Graph text needs no onnx package.
SUMS = """brazen-graph 1
x = input f32[?,4]
shift = input f32[4]
moved = Add(x, shift)
output moved
sums = ReduceSum(x, [0], keepdims=0)
output sums
"""
RESHAPE = """brazen-graph 1
x = input f32[12]
rows = input i64[1]
y = Reshape(x, Concat(rows, [-1], axis=0))
output y
"""
PRODUCTS = """brazen-graph 1
x = input f32[16,64]
big = const f32[64,64] {8}
small = const f32[64,64] {0.001}
y = MatMul(Relu(MatMul(x, big)), small)
output y
"""


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors = []

    def log(self, severity, message):
        self.errors += [message] if severity == trt.ILogger.ERROR else []


@pytest.fixture
def logger(device, monkeypatch):
    if device == "cpu":  # also where there is a GPU
        monkeypatch.setattr("brazen.tensorrt._cuda._driver", lambda: None)
    return Recorder()


def parsed(text, logger):
    builder = trt.Builder(logger)
    network = builder.create_network()
    assert trt.OnnxParser(network, logger).parse(text.encode())
    return builder, network, builder.create_builder_config()


def sums_engine(logger, *profiles):
    builder, network, config = parsed(SUMS, logger)
    for rows in profiles:
        profile = builder.create_optimization_profile()
        profile.set_shape("x", *((count, 4) for count in rows))
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    return trt.Runtime(logger).deserialize_cuda_engine(bytearray(plan))


def run_sums(context, rows, device, execute):
    x, shift = torch.randn(rows, 4, device=device), torch.randn(4, device=device)
    moved, sums = (
        torch.empty(context.get_tensor_shape(name), device=device) for name in ("moved", "sums")
    )
    assert execute([tensor.data_ptr() for tensor in (x, shift, moved, sums)])
    torch.testing.assert_close((moved, sums), (x + shift, x.sum(0)))


def test_named_tensors_run_at_any_size_of_their_profile(logger, device):
    engine = sums_engine(logger, (1, 2, 8))
    assert {name: engine.get_tensor_shape(name) for name in engine} == {
        **{"x": (-1, 4), "shift": (4,)},
        **{"moved": (-1, 4), "sums": (4,)},
    }
    assert engine.get_tensor_profile_shape("x", 0) == [(1, 4), (2, 4), (8, 4)]
    assert trt.nptype(engine.get_tensor_dtype("sums")) == np.float32
    assert engine.get_tensor_mode("sums") == trt.TensorIOMode.OUTPUT
    context = engine.create_execution_context()

    def execute(addresses):
        assert all(map(context.set_tensor_address, engine, addresses))
        return context.execute_async_v3(0)

    assert not context.all_binding_shapes_specified and not context.execute_async_v3(0)
    assert context.set_input_shape("x", (2, 4)) and not context.execute_async_v3(0)
    for rows in 2, 5:
        assert context.set_input_shape("x", (rows, 4))
        run_sums(context, rows, device, execute)
    assert not context.set_input_shape("x", (9, 4)) and not context.execute_async_v3(0)
    causes = "set_input_shape", "set_tensor_address", "takes (1, 4) to (8, 4)", "set_input_shape"
    assert all(cause in line for cause, line in zip(causes, logger.errors, strict=True))


def test_each_profile_has_its_bindings(logger, device):
    engine = sums_engine(logger, (2, 2, 2), (3, 4, 6))
    assert (engine.num_bindings, engine["sums"], engine.get_binding_name(5)) == (8, 3, "shift")
    assert engine.binding_is_input(4) and engine.get_profile_shape(1, 0)[2] == (6, 4)
    context = engine.create_execution_context()
    run_sums(context, 2, device, context.execute_v2)
    assert context.set_optimization_profile_async(1, 0) and context.set_binding_shape(4, (4, 4))
    run_sums(context, 4, device, lambda second: context.execute_async_v2([0] * 4 + second, 0))


def test_a_shape_tensor_is_read_from_the_host(logger, device):
    builder, network, config = parsed(RESHAPE, logger)
    profile = builder.create_optimization_profile()
    profile.set_shape_input("rows", [1], [2], [6])
    config.add_optimization_profile(profile)
    engine = builder.build_engine(network, config)
    assert engine.get_tensor_location("rows") == trt.TensorLocation.HOST
    assert engine.get_tensor_shape("y") == (-1, -1)
    context, rows = engine.create_execution_context(), np.array([3])
    context.set_tensor_address("rows", rows.ctypes.data)
    assert context.get_tensor_shape("y") == (3, 4)
    rows[0] = 4
    x, y = torch.randn(12, device=device), torch.empty(context.get_tensor_shape("y"), device=device)
    assert context.execute_v2([x.data_ptr(), rows.ctypes.data, y.data_ptr()])
    assert torch.equal(y, x.view(4, 3))


def test_fp16_is_only_as_asked_and_survives_an_overflow(logger, device):
    builder, network, config = parsed(PRODUCTS, logger)
    assert builder.build_engine(network, config).describe()["plans"][0]["precision"] == "fp32"
    builder.fp16_mode = True
    engine = builder.build_cuda_engine(network)
    assert engine.describe()["plans"][0]["precision"] == "fp16"
    x = torch.full((16, 64), 200.0, device=device)
    y = torch.empty_like(x)
    assert engine.create_execution_context().execute_v2([x.data_ptr(), y.data_ptr()])
    torch.testing.assert_close(y, x * 8 * 64 * 0.001 * 64)


@pytest.mark.parametrize("device", ["cpu"])
def test_the_types_and_sizes_of_ports_can_be_set(logger):
    builder, network, config = parsed(SUMS, logger)
    assert builder.build_serialized_network(network, config) is None
    assert "profile.set_shape" in logger.errors.pop()
    network.get_input(0).shape = [3, 4]
    network.get_input(0).dtype = trt.float16
    assert builder.build_serialized_network(network, config) is None
    assert "set them all" in logger.errors.pop()

    builder, network, config = parsed(PRODUCTS, logger)
    network.get_input(0).dtype = network.get_output(0).dtype = trt.float16
    assert builder.build_engine(network, config).get_tensor_dtype("y") == trt.DataType.HALF


@pytest.mark.parametrize("device", ["cpu"])
def test_what_is_missing_says_what_to_use_and_no_setting_is_lost(logger):
    builder, network, config = parsed(SUMS, logger)
    for mistake, cure in [
        (lambda: trt.Refitter, "build the engine again"),
        (lambda: network.add_convolution_nd, r"brazen\.compile"),
        (lambda: network.mark_output, "outputs="),
        (lambda: setattr(config, "DLA_core", 0), "a GPU or a CPU"),
        (lambda: setattr(network.get_input(0), "dynamic_range", (0, 1)), "FP16"),
    ]:
        with pytest.raises(AttributeError, match=cure):
            mistake()
    for mistake in [
        lambda: config.set_flag(trt.BuilderFlag.INT4),
        lambda: setattr(config, "flags", 1 << int(trt.BuilderFlag.INT4)),
        lambda: setattr(network.get_input(0), "name", "image"),
        lambda: polygraphy.CreateConfig(use_dla=True),
    ]:
        with pytest.raises(brazen.UnsupportedError):
            mistake()
    with pytest.raises(ImportError, match=r"brazen\.load"):
        from brazen.polygraphy import TrtRunner  # noqa: F401

    parser = trt.OnnxParser(builder.create_network(), logger)
    assert not parser.parse(SUMS.replace("Add", "Strange").encode())
    assert not parser.parse_from_file("owner/absent")
    assert parser.num_errors == 2 and "Strange" in str(parser.get_error(0))
    assert parser.get_error(0).code() == trt.ErrorCode.UNSUPPORTED_NODE
    assert trt.Runtime(logger).deserialize_cuda_engine(b"ftrt" + bytes(300)) is None
    assert "TensorRT" in logger.errors[-1]


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_file_goes_through_polygraphy_and_through_trtexec(logger, tmp_path):
    module, x = nn.Conv2d(3, 2, 3).eval().requires_grad_(False), torch.randn(3, 3, 5, 5)
    ports = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0], "y": [0]}}
    torch.onnx.export(module, x, tmp_path / "m.onnx", dynamo=False, **ports)
    network = polygraphy.network_from_onnx_path(tmp_path / "m.onnx")
    output = network[1].get_output(0)
    assert f"{output.name} {output.shape} {output.dtype}" == "y (-1, 2, 3, 3) DataType.FLOAT"
    profile = polygraphy.Profile().add("x", *((rows, 3, 5, 5) for rows in (1, 2, 4)))
    config = polygraphy.CreateConfig(profiles=[profile])
    polygraphy.save_engine(polygraphy.engine_from_network(network, config), tmp_path / "a.engine")
    limits = (
        f"--{name}Shapes=x:{rows}x3x5x5" for name, rows in (("min", 1), ("opt", 2), ("max", 4))
    )
    command(
        "trtexec",
        "--onnx=m.onnx",
        "--saveEngine=b.engine",
        "--skipInference",
        *limits,
        cwd=tmp_path,
    )
    for name in "a.engine", "b.engine":
        engine = trt.Runtime(logger).deserialize_cuda_engine((tmp_path / name).read_bytes())
        assert engine.get_tensor_shape("y") == (-1, 2, 3, 3)
        assert [shape[0] for shape in engine.get_tensor_profile_shape("x", 0)] == [1, 2, 4]
        assert error(engine(x), module(x)) < 1e-6


class Two(nn.Module):
    def forward(self, a, b):
        return a - b, a * 2


def test_trtmodule_takes_an_engine_and_names(logger, device, tmp_path):
    a, b = torch.randn(2, 3, device=device), torch.randn(2, 3, device=device)
    converted = torch2trt(Two(), [a, b], input_names=["left", "right"])
    assert converted.output_names == ["output_0", "output_1"]
    torch.testing.assert_close(converted(b=b, a=a), (a - b, a * 2))
    (tmp_path / "m.engine").write_bytes(converted.engine.serialize())
    engine = trt.Runtime(logger).deserialize_cuda_engine(converted.engine.serialize())
    swapped = TRTModule(engine, input_names=["right", "left"], output_names=["output_0"])
    assert swapped.context.get_tensor_shape("output_1") == (2, 3)
    torch.save(swapped.state_dict(), file := io.BytesIO())
    restored = TRTModule()
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    by_path = TRTModule(str(tmp_path / "m.engine"), ["right", "left"], ["output_0"])
    for module in swapped, restored, copy.deepcopy(swapped), by_path:
        torch.testing.assert_close(module(b, a), a - b)
    with pytest.raises(brazen.InputError, match="TensorRT plan"):
        TRTModule().load_state_dict({"engine": bytearray(b"ftrt")})


@pytest.mark.gpu
def test_a_script_with_its_own_cuda_context_runs():
    """As after `import pycuda.autoinit`."""
    cuda, own, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    arrays = [np.float32(np.random.rand(*shape)) for shape in ((2, 4), (4,), (2, 4), (4,))]
    addresses = [ctypes.c_void_p() for _ in arrays]
    assert not cuda.cuInit(0) and not cuda.cuCtxCreate_v2(ctypes.byref(own), 0, 0)
    try:
        assert not cuda.cuStreamCreate(ctypes.byref(stream), 0)
        sizes = [ctypes.c_size_t(array.nbytes) for array in arrays]
        for array, address, size in zip(arrays, addresses, sizes, strict=True):
            assert not cuda.cuMemAlloc_v2(ctypes.byref(address), size)
            assert not cuda.cuMemcpy(address, array.ctypes, size)
        context = sums_engine(Recorder(), (2, 2, 2)).create_execution_context()
        assert context.execute_async_v2([address.value for address in addresses], stream.value)
        assert not cuda.cuMemcpy(arrays[2].ctypes, addresses[2], sizes[2])
    finally:
        cuda.cuCtxDestroy_v2(own)
    np.testing.assert_array_equal(arrays[2], arrays[0] + arrays[1])


EXAMPLES = {
    "moge_encoder": ("moge", "--num-tokens 36 --outputs features,cls_token", 1e-2),
    "resnet_bindings": ("resnet", "", 1e-4),
    "depth_polygraphy": ("depth-anything", "", 1e-2),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_onnx_runtimes_results(name, tmp_path, monkeypatch):
    from small_models import CASES  # here, since it takes long to import

    case, flags, tolerance = CASES[EXAMPLES[name][0]], *EXAMPLES[name][1:]
    model, image, results = (str(tmp_path / file) for file in ("m.onnx", "x.npy", "y.npz"))
    command("export", case.write(tmp_path)[0], "--size", 56, *flags.split(), "-o", model)
    np.save(image, x := case.make_input((1, 3, 56, 56)))
    monkeypatch.setattr(sys, "argv", [name, model, image, results])
    runpy.run_path(str(ROOT / "examples" / "tensorrt" / f"{name}.py"))
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = session.run(None, {case.input_name: x})
    for port, wanted in zip(session.get_outputs(), expected, strict=True):
        assert error(np.load(results)[port.name], wanted) < tolerance
