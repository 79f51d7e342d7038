"""Engines in Python: arrays in and out, threads, streams, errors and Ctrl-C."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import brazen
import numpy as np
import pytest
import torch
from harness import BUILD

GRAPH = """brazen-graph 1
a = input f32[?,3]
b = input i64[?,1]
sum = Add(a, Cast(b, to="f32"))
positive = Greater(a, 0.0)
output sum
output positive
"""
# Many large products, which take long enough for another thread or a signal to come between.
SLOW = "brazen-graph 1\nx0 = input f32[768,768]\n{}output x{}\n"
A, B = np.array([[1, -2, 3], [-4, 5, -6]], np.float32), np.array([[10], [20]])


def slow_graph(path, length):
    steps = "".join(f"x{i + 1} = Tanh(MatMul(x{i}, x0))\n" for i in range(length))
    path.write_text(SLOW.format(steps, length))
    return path


def python(code, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


class Foreign:
    """An array of another library."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.fixture
def engine(device, tmp_path):
    (tmp_path / "m.txt").write_text(GRAPH)
    shapes = {"a": A.shape, "b": B.shape}
    return brazen.build(tmp_path / "m.txt", device=device, precision="fp32", shapes=shapes)


def test_numpy_arrays_go_by_position_or_name(engine):
    assert engine.inputs == (("a", "float32", (None, 3)), ("b", "int64", (None, 1)))
    total, positive = outputs = engine(A, B)
    np.testing.assert_array_equal(total, A + B)
    np.testing.assert_array_equal(positive, A > 0, strict=True)
    assert outputs["sum"] is outputs.sum is dict(outputs)["sum"] is total
    np.testing.assert_array_equal(engine(b=B[:1], a=A[:1]).sum, (A + B)[:1])


@pytest.mark.parametrize(
    "odd", [np.asfortranarray(A), A.astype(">f4"), np.repeat(A, 2, 1)[:, ::2], torch.tensor(A.T).T]
)
def test_any_layout_gives_the_dense_array_s_result(engine, odd):
    np.testing.assert_array_equal(engine(odd, B).sum, A + B)


def test_results_are_not_overwritten_by_the_next_call(engine, device):
    a, b = torch.tensor(A, device=device), torch.tensor(B, device=device)
    results = [engine(a * scale, b).sum for scale in range(20)]
    for scale, result in enumerate(results):
        assert result.device == a.device
        assert torch.equal(result, a * scale + b)


def test_dlpack_arrays_are_read_and_written_in_place(engine, device):
    a, b = torch.tensor(A, device=device), torch.tensor(B, device=device)
    np.testing.assert_array_equal(engine(Foreign(a), Foreign(b)).sum, A + B)
    total, positive = torch.zeros_like(a), torch.zeros_like(a, dtype=torch.bool)
    engine(Foreign(a), Foreign(b), out={"positive": Foreign(positive), "sum": Foreign(total)})
    assert torch.equal(total, a + b) and torch.equal(positive, a > 0)
    with pytest.raises(brazen.InputError, match="'a' is not contiguous"):
        engine(Foreign(a.T.contiguous().T), b)
    with pytest.raises(brazen.InputError, match="'sum' is not contiguous"):
        engine(a, b, out=[total.T.contiguous().T, positive])


def test_a_read_only_dlpack_array_is_read_and_never_written(engine):
    a, total, positive = A.copy(), np.zeros_like(A), np.zeros_like(A, bool)
    a.flags.writeable = total.flags.writeable = False
    np.testing.assert_array_equal(engine(Foreign(a), B).sum, A + B)
    with pytest.raises(brazen.InputError, match="'sum' cannot be written"):
        engine(A, B, out=[Foreign(total), positive])
    older = Foreign(A)
    older.__dlpack__ = lambda: A.__dlpack__()
    np.testing.assert_array_equal(engine(older, B).sum, A + B)


def test_cuda_is_pytorchs_current_device(tmp_path, monkeypatch):
    (tmp_path / "m.txt").write_text(GRAPH)
    data = brazen.build(tmp_path / "m.txt", device="cpu", on_demand=True).to_bytes()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(brazen._native, "create_context", lambda _, device, __: (None, device))
    for asked in "cuda", "auto", torch.device("cuda"):
        assert brazen.load(data, asked).device == "cuda:3"
    assert [brazen.load(data, asked).device for asked in ("cuda:0", "cpu")] == ["cuda:0", "cpu"]


def test_errors_carry_the_library_s_message(engine, tmp_path):
    with pytest.raises(brazen.InputError, match=r"'a'.*f64.*f32"):
        engine(A.astype(np.float64), B)
    with pytest.raises(brazen.InputError, match="'a'"):
        engine(A[:, :2], B)
    with pytest.raises(ValueError, match="expected 2"):
        engine(A)
    with pytest.raises(brazen.Error, match=r"missing\.brz"):
        brazen.load(tmp_path / "missing.brz")
    with pytest.raises(TypeError, match="'precission'"):
        brazen.build(tmp_path / "m.txt", precission="fp16")


def test_an_engine_survives_saving_and_pickling(engine, device, tmp_path):
    engine.save(tmp_path / "é m.brz")
    for copy in (brazen.load(tmp_path / "é m.brz", device), pickle.loads(pickle.dumps(engine))):
        outputs = pickle.loads(pickle.dumps(copy(A, B)))
        np.testing.assert_array_equal(outputs.sum, A + B)


def test_an_engine_exports_its_plan_s_shapes_and_outputs(tmp_path):
    import onnxruntime  # here, so that the GPU tests of this file run without it

    (tmp_path / "m.txt").write_text(GRAPH)
    engine = brazen.build(tmp_path / "m.txt", shapes={"a": (2, 3), "b": (2, 1)}, outputs=["sum"])
    assert engine.export(tmp_path / "m.onnx", opset=14)["opset"] == 14
    (total,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"a": A, "b": B})
    np.testing.assert_array_equal(total, A + B)


def test_threads_share_an_engine(engine):
    def run(number):
        a = np.full((number % 3 + 1, 3), number, np.float32)
        return (engine(a, B[:1].repeat(len(a), 0)).sum == number + 10).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(200)))


def test_a_forked_child_can_run_an_engine(tmp_path):
    code = """if True:
        import os, signal, sys, brazen, numpy as np
        engine, x = brazen.build(sys.argv[1], device="cpu", threads=2), np.eye(768, dtype="f4")
        expected = engine(x)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int((engine(x) != expected).any()))
        sys.exit(os.wait()[1] != 0)"""
    assert python(code, slow_graph(tmp_path / "slow.txt", 1)).returncode == 0


def test_building_an_engine_again_can_strip_it(engine, tmp_path):
    engine.save(path := tmp_path / "engine.brz")
    assert brazen.build(path, device="cpu", strip=True).describe()["stripped"]


def test_other_threads_run_during_a_call(tmp_path):
    engine = brazen.build(slow_graph(tmp_path / "slow.txt", 10), device="cpu", threads=1)
    x, result = np.eye(768, dtype=np.float32), np.full((768, 768), np.nan, np.float32)
    engine(x)
    interval, about_to_call = sys.getswitchinterval(), threading.Event()
    sys.setswitchinterval(1000)  # so that the caller keeps the GIL unless Brazen lets it go
    try:
        caller = threading.Thread(target=lambda: (about_to_call.set(), engine(x, out=result)))
        caller.start()
        about_to_call.wait()
        turns = 0
        while np.isnan(result[-1, -1]):
            turns += 1
            caller.join(0.001)
    finally:
        sys.setswitchinterval(interval)
    caller.join()
    assert turns > 2  # choosing the plan alone would give one


@pytest.mark.gpu
def test_a_call_is_queued_on_the_current_stream(tmp_path):
    (tmp_path / "m.txt").write_text(GRAPH)
    engine = brazen.build(tmp_path / "m.txt", device="cuda", shapes={"a": (2, 3), "b": (2, 1)})
    a, b = torch.zeros(2, 3, device="cuda"), torch.tensor(B, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        engine(a.add_(0), b)
        torch.cuda._sleep(500_000_000)
        total = engine(a.add_(1), b).sum
        assert not stream.query()
    stream.synchronize()
    np.testing.assert_array_equal(total.cpu(), np.ones((2, 3)) + B)


SOFTMAXES = "brazen-graph 1\nx = input f32[?,1024]\ny = Softmax(Softmax(x, axis=0))\noutput y\n"


@pytest.mark.gpu
@pytest.mark.whole_gpu
def test_running_out_of_gpu_memory_is_an_error_that_passes(tmp_path):
    (tmp_path / "m.txt").write_text(SOFTMAXES)
    engine = brazen.build(tmp_path / "m.txt", device="cuda", precision="fp32", batch=2)
    x = torch.randn(1 << 19, 1024, device="cuda")  # 2 GiB, as is the value between the two
    y = torch.empty_like(x)
    rest = torch.empty(torch.cuda.mem_get_info()[0] - (1 << 30), dtype=torch.uint8, device="cuda")
    with pytest.raises(brazen.Error, match="GPU is out of memory"):
        engine(x, out=y)
    del rest
    torch.cuda.empty_cache()
    torch.testing.assert_close(engine(x, out=y), x.softmax(0).softmax(1))


@pytest.mark.gpu
def test_a_captured_call_outlives_many_other_shapes(tmp_path):
    (tmp_path / "m.txt").write_text(SOFTMAXES)
    engine = brazen.build(tmp_path / "m.txt", device="cuda", precision="fp32", batch=2)
    x, graph = torch.randn(4096, 1024, device="cuda"), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        engine(x)
        with torch.cuda.graph(graph, stream=stream):
            y = engine(x)
        for rows in range(3, 12):
            engine(x[:rows])
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, x.softmax(0).softmax(1))


def test_ctrl_c_stops_a_build(tmp_path):
    code = """
import os, signal, sys, threading, brazen
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    brazen.build(sys.argv[1], device="cpu", precision="fp16", threads=1)
except KeyboardInterrupt:
    print("interrupted")
"""
    cache = os.path.join(os.environ["XDG_CACHE_HOME"], "brazen", "engines")
    os.makedirs(cache, exist_ok=True)
    before = os.listdir(cache)
    assert python(code, slow_graph(tmp_path / "slow.txt", 100)).stdout == "interrupted\n"
    assert os.listdir(cache) == before  # so it stopped, and did not merely raise at the end


def test_running_an_engine_needs_numpy_alone(tmp_path):
    code = """
import sys, numpy.typing
before = set(sys.modules)
import brazen
engine = brazen.build(sys.argv[1], device="cpu", shapes={"a": (1, 3), "b": (1, 1)})
print(engine(numpy.ones((1, 3), "f"), [[2]]).sum)
print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    (tmp_path / "m.txt").write_text(GRAPH)
    done = python(code, tmp_path / "m.txt")
    assert done.stdout == "[[3. 3. 3.]]\n{'brazen'}\n", done.stderr
