"""A program written against release 0.1. Later releases must run it as it is."""

import io
import pickle

import brazen
import numpy as np
import torch
from brazen.torch2trt import TRTModule, torch2trt
from torch import nn

torch.manual_seed(0)
layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
module, x = nn.Sequential(*layers).eval(), torch.randn(2, 3, 8, 8)
expected = module(x).detach().numpy()


def check(result, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(result), expected, atol=tolerance)


recipe = {
    "input": "input",
    "resize": {"rule": "exact", "width": 8, "height": 8},
    "result": {"kind": "classes", "output": "output"},
}
fast = brazen.compile(
    *(module, (x,), {}),
    dynamic_shapes={"input": {0: torch.export.Dim.DYNAMIC}},
    recipe=recipe,
    labels=["a", "b", "c"],
    precision="fp32",
    check=True,
)
assert isinstance(fast, brazen.CompiledModule)
check(fast(x))
comparison = brazen.compare(module, fast, (x,), {}, layers=True, tolerance=1e-4)
assert comparison.passed and comparison.layers and comparison.first_jump is None
row = comparison.outputs["output"]
assert max(comparison.error, row.max_abs, row.mse, 1 - row.cosine, row.non_finite) < 1e-4
timed = brazen.bench(module, fast, (x,), {}, seconds=0.01)
assert min(timed.speedup, timed.eager.median_ms, timed.brazen.p99_ms) > 0
check(torch.compile(module, backend="brazen", options={"precision": "fp32"})(x).detach())

fast.save("model.brz")
engine = brazen.load("model.brz", device="cpu", threads=1)
assert engine.device == "cpu" and engine.describe()["plans"] and brazen.__version__
assert [(port.name, port.shape) for port in engine.inputs] == [("input", (None, 3, 8, 8))]
check(engine(x.numpy()))
check(engine(input=x, out=torch.empty(2, 3)))
check(brazen.load(engine.to_bytes(), "cpu")(x))
check(pickle.loads(pickle.dumps(engine))(x))
classes = engine.predict(np.zeros((5, 7, 3), np.uint8), size=None, stretch=False, fov_x=None)
assert isinstance(classes, brazen.Classes) and classes.top[0].label in "abc"
assert classes.logits.shape == classes.probabilities.shape == (3,)

engine.export("model.onnx", opset=17, ios=None, quantize=None)
half = brazen.build(
    "model.onnx",
    family=None,
    num_tokens=None,
    resolution_level=None,
    onnx_compatible=False,
    device="cpu",
    precision="fp16",
    io_type=None,
    targets=["cpu"],
    shapes={"input": (2, 3, 8, 8)},
    outputs=["output"],
    samples=[{"input": x.numpy()}],
    keep_fp32=["output"],
    tolerance=0.01,
    strip=True,
    on_demand=False,
    threads=1,
    workspace=1 << 20,
    timing_cache="timings.txt",
)
check(half(x.numpy()), 1e-2)
check(brazen.build("model.brz", device="cpu", size=(8, 8), batch=2)(x))

for mistake in lambda: engine(x[:, :2]), lambda: brazen.load_plugin("missing.so"):
    try:
        mistake()
    except brazen.Error:
        continue
    raise AssertionError("no error")
assert issubclass(brazen.InputError, ValueError)
assert issubclass(brazen.MismatchError, brazen.Error)
assert issubclass(brazen.UnsupportedError, brazen.Error)

torch.save(
    torch2trt(module, [x], fp16_mode=False, max_batch_size=2).state_dict(), file := io.BytesIO()
)
file.seek(0)
loaded = TRTModule()
loaded.load_state_dict(torch.load(file))
check(loaded(x))
