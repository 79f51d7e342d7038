"""The node tests that come with onnx: each gives the right answer or is refused by name."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BUILD
from onnx import TensorProto, helper, numpy_helper

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
SHARDS = 8
REFUSAL = re.compile(
    r"unsupported ops|(input|tensor) '.*' (has the element type|is a sequence)|node '.*' .*\(\w+"
    r"|opset \d+ is not supported"
)


def read_tensors(case, kind, ports):
    return {
        port.name: onnx.load_tensor(case / f"test_data_set_0/{kind}_{number}.pb")
        for number, port in enumerate(ports)
        if port.type.HasField("tensor_type")
    }


def feed(model, tensors, as_weights):
    """The arrays to pass. With `as_weights`, all inputs but the first move into the file."""
    graph, arrays = model.graph, {}
    for number, port in enumerate(list(graph.input)):
        tensor = tensors.get(port.name)
        if tensor is None:
            continue
        array = numpy_helper.to_array(tensor)
        if as_weights and number > 0:
            tensor.name = port.name
            graph.initializer.append(tensor)
            graph.input.remove(port)
        elif tensor.data_type == TensorProto.BFLOAT16:  # which .npy cannot hold
            cast = helper.make_node("Cast", [f"{port.name}_f32"], [port.name], to=tensor.data_type)
            graph.node.insert(0, cast)
            port.name, port.type.tensor_type.elem_type = cast.input[0], TensorProto.FLOAT
            arrays[port.name] = array.astype(np.float32)
        elif array.dtype.isbuiltin == 1 and array.dtype != object:
            arrays[port.name] = array
    return arrays


def difference(result, tensor):
    """What is wrong with a result, by the tolerances of onnx's own runner, or None."""
    expected, relative = numpy_helper.to_array(tensor), 1e-3
    if tensor.data_type == TensorProto.BFLOAT16:
        expected, relative = expected.astype(np.float32), 2**-6
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return f"{result.dtype}{result.shape} in place of {expected.dtype}{expected.shape}"
    if expected.dtype.kind == "f":
        right = np.isclose(result, expected, rtol=relative, atol=1e-7, equal_nan=True)
    else:
        right = result == expected
    return None if right.all() else f"{result[~right][:4]} in place of {expected[~right][:4]}"


def outcome(case, folder, device, as_weights):
    """("passed" | "refused" | "wrong", what happened)"""
    folder.mkdir()
    model = onnx.load(case / "model.onnx")
    arrays = feed(model, read_tensors(case, "input", model.graph.input), as_weights)
    onnx.save(model, folder / "model.onnx")
    command = [BUILD / "brazen", "run", folder / "model.onnx", "-o", folder / "out", "--json"]
    command += ["--device", device, "--precision", "fp32", "--threads", "1", "--quiet"]
    for number, (name, array) in enumerate(arrays.items()):
        np.save(path := folder / f"{number}.npy", array)
        command += ["--input", f"{name}={path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        is_named = done.returncode == 2 and REFUSAL.search(done.stderr)
        return "refused" if is_named else "wrong", f"status {done.returncode}: {done.stderr}"
    files = json.loads(done.stdout)["files"]
    expected = read_tensors(case, "output", model.graph.output)
    assert files.keys() == expected.keys(), case.name
    for name, tensor in expected.items():
        if fault := difference(np.load(files[name]), tensor):
            return "wrong", f"{name}: {fault}"
    return "passed", ""


def run_cases(cases, folder, device, as_weights=False):
    def run(case):
        return case.name, *outcome(case, folder / case.name, device, as_weights)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(run, cases))
