"""The node tests that come with onnx: each gives the right answer or is refused by name.

Those that pass are listed in data/. BRAZEN_REFRESH_LISTS=1 rewrites the lists: read their diff.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import brazen
import numpy as np
import onnx
import onnxruntime
import pytest
from harness import error, run_tensors
from onnx import TensorProto, helper, numpy_helper

INSTALLED = Path(onnx.__file__).parent / "backend/test/data/node"
FOLDER = Path(os.environ.get("ONNX_NODE_TESTS", INSTALLED))  # for another onnx than the pinned one
# Their stored answers wrap around where the specification, and ONNX Runtime, saturate.
MISTAKEN = sorted(FOLDER.glob("test_qlinearmatmul_?D_int8_float*"))
# Where the exact answer is 0, theirs hold more rounding noise than the runner allows.
NOISY = [FOLDER / "test_dft_inverse", FOLDER / "test_dft_inverse_opset19"]
CASES = sorted(set(FOLDER.glob("test_*")) - {*MISTAKEN, *NOISY})
REFUSAL = re.compile(
    r"unsupported ops|(input|output|tensor) '.*' (has the element type|is a sequence)"
    r"|node '.*' .*\(\w+"
    r"|opset \d+ is not supported"
)


@pytest.fixture(autouse=True)
def small_cache(monkeypatch, tmp_path):
    """Each build looks through the cache, which thousands of cases would fill."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("BRAZEN_CACHE_SIZE", "256K")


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
        elif tensor.data_type == TensorProto.BFLOAT16:  # which NumPy lacks
            cast = helper.make_node("Cast", [f"{port.name}_f32"], [port.name], to=tensor.data_type)
            graph.node.insert(0, cast)
            port.name, port.type.tensor_type.elem_type = cast.input[0], TensorProto.FLOAT
            arrays[port.name] = array.astype(np.float32)
        elif array.dtype.isbuiltin == 1 and array.dtype != object:
            arrays[port.name] = array
    return arrays


def return_bf16_as_f32(graph):
    for port in graph.output:
        if port.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            cast = helper.make_node("Cast", [port.name], [f"{port.name}_f32"], to=TensorProto.FLOAT)
            graph.node.append(cast)
            port.name = cast.output[0]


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
    """The case's name; "passed", "refused" or "wrong"; and what happened."""
    model = onnx.load(case / "model.onnx")
    arrays = feed(model, read_tensors(case, "input", model.graph.input), as_weights)
    return_bf16_as_f32(model.graph)
    onnx.save(model, path := folder / f"{case.name}.onnx")
    try:
        engine = brazen.build(path, device=device, precision="fp32", threads=1, on_demand=True)
        results = engine(**arrays)
    except brazen.Error as refusal:
        return case.name, "refused" if REFUSAL.search(str(refusal)) else "wrong", str(refusal)
    expected = read_tensors(case, "output", model.graph.output)
    results = results if len(expected) > 1 else [results]
    for result, (name, tensor) in zip(results, expected.items(), strict=True):
        if fault := difference(result, tensor):
            return case.name, "wrong", f"{name}: {fault}"
    return case.name, "passed", ""


def run_cases(cases, folder, device, as_weights=False):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda case: outcome(case, folder, device, as_weights), cases))


def assert_as_listed(results, list_name, device):
    wrong = [f"{name}: {detail}" for name, kind, detail in results if kind == "wrong"]
    assert not wrong, "\n".join(wrong)
    passed = {name for name, kind, _ in results if kind == "passed"}
    path = Path(__file__).parent / "data" / list_name
    if "BRAZEN_REFRESH_LISTS" in os.environ and device == "cpu":
        path.write_text("".join(f"{name}\n" for name in sorted(passed)))
    listed = set(path.read_text().split())
    lost = [f"{name}: {detail}" for name, _, detail in results if name in listed - passed]
    assert not lost, "no longer pass:\n" + "\n".join(lost)
    if FOLDER == INSTALLED:
        assert passed == listed, "run with BRAZEN_REFRESH_LISTS=1 to list those that now pass"


def test_every_case_passes_or_is_refused_by_name(device, tmp_path):
    assert_as_listed(run_cases(CASES, tmp_path, device), "onnx_nodes.txt", device)


def test_cases_pass_with_their_later_inputs_as_weights(device, tmp_path):
    """Constant operands take other paths: packed products, folded indices and literals."""
    cases = [
        case
        for case in CASES
        if (case / "test_data_set_0/input_1.pb").exists() and "_expanded" not in case.name
    ]
    results = run_cases(cases, tmp_path, device, as_weights=True)
    assert_as_listed(results, "onnx_nodes_as_weights.txt", device)


@pytest.mark.parametrize("case", MISTAKEN, ids=lambda case: case.name)
def test_quantised_products_saturate_as_in_onnx_runtime(case, tmp_path):
    model = onnx.load(case / "model.onnx")
    arrays = feed(model, read_tensors(case, "input", model.graph.input), as_weights=False)
    wide = {k: a.astype(np.float32) if a.dtype == np.float16 else a for k, a in arrays.items()}
    peer = onnxruntime.InferenceSession(FOLDER / case.name.replace("16", "32") / "model.onnx")
    result = run_tensors(case / "model.onnx", arrays, tmp_path, "--device", "cpu")["y"]
    assert np.array_equal(result, peer.run(None, wide)[0])


@pytest.mark.parametrize("case", NOISY, ids=lambda case: case.name)
def test_inverse_transforms_match_numpy_in_double_precision(case, tmp_path):
    model = onnx.load(case / "model.onnx")
    arrays = feed(model, read_tensors(case, "input", model.graph.input), as_weights=False)
    exact = np.fft.ifft(arrays["x"].astype(np.float64) @ [1, 1j], axis=1)
    result = run_tensors(case / "model.onnx", arrays, tmp_path, "--device", "cpu")["y"]
    assert error(result, np.stack([exact.real, exact.imag], axis=-1)) < 1e-6
