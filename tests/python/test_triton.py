"""The Triton back end, in NVIDIA's own server on loopback."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from brazen.triton import BACKEND, find_server
from harness import BUILD, brazen, error
from photos import tensor_text
from PIL import Image
from small_models import CASES
from tritonclient import http, utils

# Each is graph text, options for building it, and more of its configuration.
WAITING = "dynamic_batching { max_queue_delay_microseconds: 300000 }"
PAIRS = "x = input f32[?,?]\ny = ReduceSum(Reshape(x, [0,-1,2]), [2], keepdims=0)\noutput y"
DOUBLE = "x = input f32[?,2]\ny = Add(x, x)\ntotal = ReduceSum(x, [1], keepdims=0)\noutput y\n"
MIXING = "x = input f32[?,2]\ny = Softmax(x, axis=0)\noutput y"
SCALARS = "x = input f32[2]\ngain = input f32[]\ny = ReduceSum(Mul(x, gain), keepdims=0)\noutput y"
RAGGED = """max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [-1] allow_ragged_batch: true }
"""
TWO = "instance_group { count: 2 kind: KIND_CPU }"
GUARDED = "x = input f32[?,2]\ny = Softmax(Exp(x))\noutput y"
BRIGHTNESS = "x = input f32[?,3,8,8]\ny = ReduceMean(x, [2,3], keepdims=0)\noutput y"
RECIPE = {
    "input": "x",
    "resize": {"rule": "exact", "width": 8, "height": 8},
    "mean": [0, 0, 0],
    "std": [1, 1, 1],
    "result": {"kind": "classes", "output": "y"},
}
PHOTOS = f"""parameters {{ key: "takes" value {{ string_value: "photos" }} }}
parameters {{ key: "recipe" value {{ string_value: {json.dumps(json.dumps(RECIPE))} }} }}
"""
MODELS = {
    "double": (DOUBLE + "output total", "--shapes x:1x2", WAITING + TWO),
    "pairs": (PAIRS, "--shapes x:1x4", RAGGED + WAITING),
    "stripped": (DOUBLE, "--shapes x:3x2 --strip", ""),
    "mixing": (MIXING, "--shapes x:2x2", ""),
    "mixing-batched": (MIXING, "--shapes x:2x2", "max_batch_size: 4"),
    "running": ("x = input f32[?,2]\ny = CumSum(x, 0)\noutput y", "--shapes x:2x2", ""),
    "scalars": (SCALARS, "", ""),
    "guarded": (GUARDED, "--shapes x:1x2 --precision fp16 --device cpu", TWO),
    "photos": (BRIGHTNESS, "--shapes x:1x3x8x8", PHOTOS + WAITING),
}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, log, env):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    with open(log, "w") as file:
        server = subprocess.Popen(
            [*command, *options], stdout=file, stderr=file, env={**os.environ, **env}
        )
    try:
        deadline = time.monotonic() + 120
        while not is_listening(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        with http.InferenceServerClient(f"127.0.0.1:{port}", concurrency=8) as client:
            yield client
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(60)
        server.kill()
    assert server.returncode == 0, log.read_text()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    for name, (graph, options, config) in MODELS.items():
        (model := folder / "models" / name / "1").mkdir(parents=True)
        (folder / "m.txt").write_text(f"brazen-graph 1\n{graph}\n")
        brazen("build", folder / "m.txt", "-o", model / "model.brz", *options.split())
        (model.parent / "config.pbtxt").write_text(f'backend: "brazen"\n{config}')
    (folder / "backends").mkdir()
    (folder / "backends/brazen").symlink_to(BACKEND.parent)
    options = [f"--model-repository={folder}/models", f"--backend-directory={folder}/backends"]
    options += ["--http-address=127.0.0.1", "--exit-on-error=false"]
    with serving([find_server(), *options], folder / "log", {}) as client:
        yield client


def request(**arrays):
    inputs = []
    for name, array in arrays.items():
        array = np.asarray(array, np.float32)
        inputs.append(http.InferInput(name, array.shape, "FP32").set_data_from_numpy(array))
    return inputs


def test_configuration_comes_from_the_engine(client):
    config = client.get_model_config("double")
    tensors = [(t["name"], t["data_type"], t["dims"]) for t in config["input"] + config["output"]]
    assert tensors == [
        ("x", "TYPE_FP32", [2]),
        ("y", "TYPE_FP32", [2]),
        ("total", "TYPE_FP32", [1]),
    ]
    assert config["max_batch_size"] == 8
    assert config["instance_group"][0]["count"] == 2


def test_requests_are_merged_and_each_gets_its_own_rows(client):
    rows = [np.arange(2 * count).reshape(count, 2) + 10 * count for count in (1, 2, 3, 1, 4, 2)]
    pending = [client.async_infer("double", request(x=x)) for x in rows]
    for x, each in zip(rows, pending, strict=True):
        result = each.get_result()
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * x)
        np.testing.assert_array_equal(result.as_numpy("total"), x.sum(1, keepdims=True))
    (counts,) = client.get_inference_statistics("double")["model_stats"]
    assert counts["inference_count"] == 13 and counts["execution_count"] < len(rows)


def test_a_bad_request_fails_alone(client):
    sent = [[[1, 2, 3, 4]], [[1, 2, 3]], [[5, 6]]]
    first, bad, last = (client.async_infer("pairs", request(x=x)) for x in sent)
    assert first.get_result().as_numpy("y").tolist() == [[3, 7]]
    with pytest.raises(utils.InferenceServerException, match="Reshape"):
        bad.get_result()
    assert last.get_result().as_numpy("y").tolist() == [[11]]


def test_a_stripped_engine_pads_to_the_batch_that_it_has(client):
    assert client.get_model_config("stripped")["max_batch_size"] == 3
    assert client.infer("stripped", request(x=[[1, 2]])).as_numpy("y").tolist() == [[2, 4]]


def test_a_model_that_mixes_rows_is_never_batched(client):
    assert client.get_model_config("mixing")["max_batch_size"] == 0
    assert client.get_model_config("running")["max_batch_size"] == 0
    assert client.infer("mixing", request(x=[[1, 2]])).as_numpy("y").tolist() == [[1, 1]]
    states = {model["name"]: model for model in client.get_model_repository_index()}
    assert "'y' mixes the rows of a batch" in states["mixing-batched"]["reason"]


def test_scalars_travel_as_lists_of_one(client):
    assert client.infer("scalars", request(x=[1, 2], gain=[3])).as_numpy("y").tolist() == [9]


def test_a_request_that_overflows_fp16_is_run_wider(client):
    assert client.infer("guarded", request(x=[[12, 13]])).as_numpy("y").tolist() == [[0, 1]]


def encoded(*colours, kind="PNG"):
    """A request with a plain photo of each colour."""
    files = []
    for colour in colours:
        Image.new("RGB", (40 + colour[0], 30), colour).save(file := io.BytesIO(), kind)
        files.append(file.getvalue())
    return photo_request(*files)


def photo_request(*files):
    array = np.array(files, object).reshape(-1, 1)
    return [http.InferInput("photo", array.shape, "BYTES").set_data_from_numpy(array)]


def test_photos_of_any_size_are_batched_and_a_bad_one_fails_alone(client):
    colours = [(255, 0, 51), (0, 102, 255), (10, 20, 30)]
    for spoilt in ([], [photo_request(b"no photo")]):
        sent = [encoded(colour) for colour in colours] + spoilt
        pending = [client.async_infer("photos", inputs) for inputs in sent]
        for colour, each in zip(colours, pending, strict=False):
            logits = each.get_result().as_numpy("logits")
            np.testing.assert_allclose(logits, np.array([colour]) / 255, atol=2e-3)
    with pytest.raises(utils.InferenceServerException, match="not a JPEG"):
        pending[-1].get_result()
    with pytest.raises(utils.InferenceServerException, match="one photo in each request"):
        client.infer("photos", encoded(*colours))
    (counts,) = client.get_inference_statistics("photos")["model_stats"]
    assert counts["execution_count"] < counts["inference_count"] == 6


def test_one_command_serves_photos(tmp_path):
    (tmp_path / "m.txt").write_text(f"brazen-graph 1\n{BRIGHTNESS}\n")
    command = [sys.executable, "-m", "brazen.triton", tmp_path / "m.txt", "--device=cpu"]
    command += ["--recipe", json.dumps(RECIPE)]
    with serving(command, tmp_path / "log", {"PYTHONPATH": str(BUILD / "python")}) as client:
        result = client.infer("model", encoded((0, 0, 255), kind="JPEG"))
    assert result.as_numpy("probabilities").argmax() == 2


def test_one_command_calibrates_on_photos_as_its_recipe_prepares_them(tmp_path):
    weights = np.eye(3).repeat(9).reshape(3, 3, 3, 3) / 9
    blurred = BRIGHTNESS.replace("Mean(x,", f"Mean(Conv(x, {tensor_text(weights)}),")
    (tmp_path / "m.txt").write_text(f"brazen-graph 1\n{blurred}\n")
    colours = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
    (folder := tmp_path / "samples").mkdir()
    for number, pixels in enumerate(colours):
        Image.fromarray(pixels // np.uint8([2, 2, 1])).save(folder / f"{number}.png")
    command = [sys.executable, "-m", "brazen.triton", tmp_path / "m.txt", "--device=cpu"]
    command += ["--recipe", json.dumps(RECIPE), "--precision=int8", "--samples", folder]
    variables = {"PYTHONPATH": str(BUILD / "python"), "XDG_CACHE_HOME": str(tmp_path)}
    with serving(command, tmp_path / "log", variables) as client:
        result = client.infer("model", encoded((0, 0, 255)))
    assert result.as_numpy("probabilities").argmax() == 2
    (engine,) = tmp_path.glob("brazen/engines/*.brz")
    described = json.loads(brazen("inspect", engine, "--json").stdout)
    assert described["calibration"]["check"]["metric"] == "top-class agreement"


def test_one_command_serves_a_checkpoint(tmp_path):
    path, model = CASES["resnet"].write(tmp_path / "resnet")
    x = CASES["resnet"].make_input((3, 3, 64, 80))
    command = [sys.executable, "-m", "brazen.triton", path, "--instances=2", "--device=cpu"]
    with serving(command, tmp_path / "log", {"PYTHONPATH": str(BUILD / "python")}) as client:
        logits = client.infer("model", request(input=x)).as_numpy("logits")
    with torch.no_grad():
        assert error(logits, model(torch.from_numpy(x))["logits"]) < 1e-4
