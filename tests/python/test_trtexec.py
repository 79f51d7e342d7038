"""brazen trtexec takes trtexec's command lines, and prints and writes what its scripts read."""

import itertools
import json
import re

import numpy as np
import pytest
import torch
from harness import brazen, error
from hazards import export
from torch import nn

QUICK = ["--duration=0", "--warmUp=0"]


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3))


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("trtexec") / "model.onnx"
    names = {"input_names": ["in:0"], "dynamic_axes": {"in:0": [0]}}
    return export(make_model(), torch.zeros(1, 3, 8, 8), path, **names)


def trtexec(*flags, status=0, cwd=None):
    done = brazen("trtexec", *flags, status=status, cwd=cwd)
    assert done.stdout.splitlines()[-1].startswith("&&&& FAILED" if status else "&&&& PASSED")
    return done.stdout + done.stderr


def test_build_save_load_and_export(onnx_file, device, tmp_path):
    ranges = ["--minShapes='in:0':1x3x8x8", "--optShapes=in:0:4x3x8x8", "--maxShapes=in:0:8x3x8x8"]
    flags = [f"--onnx={onnx_file}", "--saveEngine=m.engine", "--fp16", "--skipInference", *ranges]
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    log = brazen("trtexec", *flags, cwd=tmp_path, env=hidden).stdout
    assert "Throughput" not in log and ("runs on the CPU" in log) == (device == "cpu")
    assert "4x3x8x8" in brazen("inspect", tmp_path / "m.engine").stdout

    (x := torch.randn(2, 3, 8, 8)).numpy().tofile(tmp_path / "x.bin")
    flags = ["--loadEngine=m.engine", "--shapes=in:0:2x3x8x8", "--loadInputs='in:0':x.bin", *QUICK]
    flags += ["--exportOutput=y.json", "--exportTimes=t.json", "--exportProfile=p.json"]
    flags += ["--iterations=20", "--avgRuns=5", "--dumpOutput", "--dumpProfile"]
    log = brazen("trtexec", *flags, cwd=tmp_path, env=hidden).stdout
    (output,) = json.loads((tmp_path / "y.json").read_text())
    assert (output["name"], output["dimensions"]) == ("y", "2x8x4x4")
    assert 1e-5 < error(output["values"], make_model()(x).detach().ravel()) < 2e-3
    dumped = log.split("y: (2x8x4x4)\n")[1].splitlines()[0].split()[2:]
    assert list(map(float, dumped)) == output["values"]

    times = json.loads((tmp_path / "t.json").read_text())
    assert len(times) == 20 and log.count("Average on 5 runs - GPU latency:") == 4
    for label, key in ("Latency", "latencyMs"), ("GPU Compute Time", "computeMs"):
        line = re.search(rf"\[I\] {label}: (.*)", log)[1]
        figures = {name: float(ms) for name, ms in re.findall(r"(\S+) = (\S+) ms", line)}
        series = sorted(run[key] for run in times)
        expected = {"min": series[0], "max": series[-1], "mean": np.mean(series)}
        expected |= {"median": np.median(series), "percentile(90%)": series[17]}
        expected |= {"percentile(95%)": series[18], "percentile(99%)": series[19]}
        assert figures == pytest.approx(expected, rel=1e-4)
    throughput = float(re.search(r"Throughput: (\S+) qps", log)[1])
    assert throughput == pytest.approx(20e3 / times[-1]["endD2hMs"], rel=1e-4)
    stages = ("H2d", "Compute", "D2h")
    for run in times:
        moments = [run[f"{edge}{stage}Ms"] for stage in stages for edge in ("start", "end")]
        assert all(a <= b + 2e-3 for a, b in itertools.pairwise(moments))  # a tick of the timer
        assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"])
        assert (run["h2dMs"] > 0 and run["d2hMs"] > 0) == (device != "cpu")
    count, *layers = json.loads((tmp_path / "p.json").read_text())
    assert count == {"count": 1} and "=== Profile" in log
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)


@pytest.mark.parametrize(
    ("flags", "precision"),
    [("", "fp32"), ("--stronglyTyped --noTF32", "fp32"), ("--bf16", "bf16"), ("--best", "fp16")],
)
def test_an_fp32_file_stays_fp32_unless_a_flag_says_otherwise(onnx_file, flags, precision):
    log = trtexec(f"--onnx={onnx_file}", *flags.split(), *QUICK)
    assert f"Precision: {precision}" in log and "dynamic batch, so it is 1" in log


def test_an_fp16_file_stays_fp16(tmp_path):
    path = export(make_model().half(), torch.zeros(1, 3, 8, 8).half(), tmp_path / "half.onnx")
    assert "Precision: fp16" in trtexec(f"--onnx={path}", "--stronglyTyped", *QUICK)


def test_flags_that_cannot_matter_get_a_note(onnx_file, tmp_path):
    idle = "--workspace=4096 --memPoolSize=workspace:2G --builderOptimizationLevel=5 --verbose"
    idle += " --useCudaGraph --useSpinWait --noTF32 --explicitBatch --tacticSources=-CUDNN"
    (tmp_path / "timing.cache").write_bytes(foreign := b"\x01\0\0\0TensorRT")
    more = ["--timingCacheFile=timing.cache", "--noDataTransfers", "--device=0", "--buildOnly"]
    log = trtexec(f"--onnx={onnx_file}", *idle.split(), *more, cwd=tmp_path)
    assert all(f"{flag.split('=')[0]} has no effect" in log for flag in idle.split())
    assert (tmp_path / "timing.cache").read_bytes() == foreign


def test_io_formats_and_layer_precisions(onnx_file, tmp_path):
    flags = ["--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw", "--fp16", "--buildOnly"]
    flags += ["--precisionConstraints=obey", "--layerPrecisions=*:fp16,/0/*:fp32"]
    trtexec(f"--onnx={onnx_file}", "--saveEngine=m.engine", *flags, cwd=tmp_path)
    options = json.loads(brazen("inspect", tmp_path / "m.engine", "--json").stdout)["options"]
    assert options == {"precision": "fp16", "io_type": "fp16", "keep_fp32": ["/0/*"]}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--calib=old.cache", "--samples=PATH"),
        ("--sparsity=force", "does not change weights"),
        ("--safe", "not safety-certified"),
        ("--useDLACore=0", "not on the DLA"),
        ("--inputIOFormats=fp16:hwc8", "plain order"),
        ("--fp61", "unknown flag '--fp61'"),
        ("--iterations=many", "expected a number"),
        ("--shapes=input:1x3x8x8", "its inputs are: 'in:0'"),
        ("--loadInputs=in:0:plan.engine", "it has 8 bytes, but 'in:0' is f32 1x3x8x8"),
        ("--loadEngine=plan.engine", "TensorRT plan"),
    ],
)
def test_what_cannot_be_done_is_refused(onnx_file, flag, message, tmp_path):
    (tmp_path / "plan.engine").write_bytes(b"ptrt\0\0\0\0")
    assert message in trtexec(f"--onnx={onnx_file}", flag, *QUICK, status=2, cwd=tmp_path)
