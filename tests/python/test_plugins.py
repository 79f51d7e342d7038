"""Custom ops: the example plugin and tests/plugins/mixed.c."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from harness import BUILD, brazen, run_tensors
from torch import nn
from torch.nn import functional
from torch_zoo import Function, assert_close, draw, export, reference

EXAMPLE, MIXED = (BUILD / "plugins" / name for name in ("correlation.so", "mixed.so"))


class Correlation(torch.autograd.Function):
    @staticmethod
    def forward(_, a, b, radius):
        shifts = functional.unfold(b, 2 * radius + 1, padding=radius)
        return (a[:, :, None] * shifts.reshape(*a.shape[:2], -1, *a.shape[2:])).mean(1)

    @staticmethod
    def symbolic(graph, a, b, radius):
        return graph.op("example::Correlation", a, b, radius_i=radius)


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    def forward(a, b, encoder, decoder):
        costs = Correlation.apply(encoder(a), encoder(b), 2)
        return decoder(functional.leaky_relu(costs, 0.1))

    torch.manual_seed(0)
    model = Function(forward, nn.Conv2d(3, 8, 3), nn.Conv2d(25, 2, 3, bias=False)).eval()
    inputs = {"a": draw(1, 3, 12, 15), "b": draw(1, 3, 12, 15)}
    free = {name: {0: "batch", 2: "height", 3: "width"} for name in inputs}
    path = tmp_path_factory.mktemp("flow") / "flow.onnx"
    return model, export(model, inputs, path, "legacy", 17, dynamic_axes=free)


def pair(*shape):
    return {"a": draw(*shape).numpy(), "b": draw(*shape, seed=2).numpy()}


def expected(model, inputs):
    return reference(model, *map(torch.from_numpy, inputs.values()))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_the_example_matches_pytorch_at_any_size(flow, precision, tolerance, device, tmp_path):
    model, path = flow
    options = ["--plugin", EXAMPLE, "--device", device, "--precision", precision]
    shapes = ["--shapes", "a:1x3x12x15,b:1x3x12x15"]
    brazen("build", path, "-o", engine := tmp_path / "flow.brz", *shapes, *options)
    for inputs in pair(1, 3, 12, 15), pair(2, 3, 9, 21):
        results = run_tensors(engine, inputs, tmp_path, *options)
        assert_close(results, expected(model, inputs), tolerance)


def test_without_the_plugin_the_op_and_the_flag_are_named(flow, tmp_path):
    shapes, engine = ["--shapes", "a:1x3x12x15,b:1x3x12x15", "--device", "cpu"], tmp_path / "m.brz"
    brazen("build", flow[1], "-o", engine, *shapes, "--plugin", EXAMPLE, "--strip")
    for model in flow[1], engine:
        message = brazen("bench", model, *shapes, status=2).stderr
        assert "example.Correlation" in message and "--plugin" in message


def test_python_loads_plugins(flow):
    script = """if True:
        import sys; sys.path.insert(0, sys.argv[1])
        import brazen, numpy
        brazen.load_plugin(sys.argv[2])
        x = numpy.ones((1, 3, 9, 9), "f")
        print(brazen.build(sys.argv[3], device="cpu", on_demand=True)(x, x).sum())"""
    command = [sys.executable, "-c", script, BUILD / "python", EXAMPLE, flow[1]]
    total = reference(flow[0], *[torch.ones(1, 3, 9, 9)] * 2)["y0"].sum()
    assert float(subprocess.check_output(command)) == pytest.approx(total, rel=1e-4)


def write(folder, *lines):
    (path := folder / "model.txt").write_text("\n".join(["brazen-graph 1", *lines, ""]))
    return path


WORD = 'a"\\\n*/'
ATTRIBUTES = r'scale=0.5, offsets=[-3,4], word="a\"\\\x0a*/"'


def mixed(folder, op="test.Mixed"):
    return write(
        folder,
        "x = input f32[3,4]",
        "places = input i32[5]",
        f"picked, shifted = {op}(Transpose(x), places, {ATTRIBUTES})",
        f"fixed, unused = {op}([1.0,2,3], [2,0], {ATTRIBUTES})",
        "last = Relu(shifted)",
        *(f"output {name}" for name in ("picked", "last", "fixed")),
    )


def test_integers_attributes_several_outputs_and_constants(device, tmp_path):
    x, places = draw(3, 4).numpy() * 4, np.int32([11, 0, 5, 5, 2])
    options = ["--plugin", MIXED, "--device", device, "--precision", "fp32"]
    results = run_tensors(mixed(tmp_path), {"x": x, "places": places}, tmp_path, *options)
    shifted = x.T + np.resize([-3, 4], (4, 3)) + len(WORD)
    wanted = {"picked": x.T.ravel()[places] / 2, "last": shifted.clip(0), "fixed": [1.5, 0.5]}
    assert_close(results, wanted, 1e-6)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_cuda_sources_compile(flow, target, tmp_path):
    options = ["--plugin", EXAMPLE, "--plugin", MIXED, "--target", target, "--no-check"]
    for model in [flow[1], "--shapes", "a:1x3x12x15,b:1x3x12x15"], [mixed(tmp_path)]:
        brazen("build", *model, "-o", tmp_path / "m.brz", *options)
        assert "general.custom" in brazen("inspect", tmp_path / "m.brz", "--layers").stdout


def test_an_op_without_cuda_source_is_refused_for_a_gpu(tmp_path):
    options = ["--plugin", MIXED, "--target", "sm_90", "--no-check", "-o", tmp_path / "m.brz"]
    message = brazen("build", mixed(tmp_path, "test.CpuOnly"), *options, status=2).stderr
    assert "'test.CpuOnly' has no CUDA source" in message


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("example.Correlation(x, x, radius=-1)", "'radius' must be a whole number"),
        ("example.Correlation(x, x, radius=1, stride=2)", "'stride' is not supported"),
        ("example.Correlation(x, x, radius=f32[1] {1})", "up to 16 numbers"),
        ("example.Correlation(_, x, radius=1)", "input number 1 is missing"),
        ("test.Shapeless(x)", "shape rule must give output 0"),
        ("Softsign(x)", "name of this built-in op"),
    ],
)
def test_a_bad_node_is_explained(node, cause, tmp_path):
    path = write(tmp_path, "x = input f32[1,2,4,4]", f'y = {node} as "mine"', "output y")
    options = ["--plugin", EXAMPLE, "--plugin", MIXED, "--device", "cpu"]
    message = brazen("inspect", path, *options, status=2).stderr
    assert "node 'mine'" in message and cause in message


def test_bad_plugins_are_explained(tmp_path):
    def refusal(*plugins):
        options = [word for plugin in plugins for word in ("--plugin", plugin)]
        return brazen("inspect", path, *options, status=2, cwd=tmp_path).stderr

    path = mixed(tmp_path)
    shutil.copy(MIXED, tmp_path / "copy.so")
    assert "cannot open the plugin 'libm.so.6'" in refusal("libm.so.6")
    assert "cannot load the plugin" in refusal(path)
    assert "not a Brazen plugin" in refusal(BUILD / "libbrazen-runtime.so")
    assert "already has an op named 'test.Mixed'" in refusal(MIXED, MIXED, "copy.so")


def test_a_changed_plugin_is_not_served_from_the_cache(tmp_path):
    plugin, cache = tmp_path / "plugin.so", tmp_path / "cache"
    options = [mixed(tmp_path), "--plugin", plugin, "--device", "cpu"]
    for copies, is_new in (1, True), (1, False), (2, True):
        if is_new:
            shutil.copy(MIXED, plugin)
        brazen("inspect", *options, env={"XDG_CACHE_HOME": str(cache)})
        assert len(list(cache.rglob("*.brz"))) == copies


def test_an_export_names_the_custom_node(flow, tmp_path):
    options = ["--shapes", "a:1x3x12x15,b:1x3x12x15", "--plugin", EXAMPLE]
    message = brazen("export", flow[1], "-o", tmp_path / "m.onnx", *options, status=2).stderr
    assert "example.Correlation: it is not a standard op; in node '/Correlation'" in message
