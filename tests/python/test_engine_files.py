"""Engine files and the cache: any size, any device, and files that are not what they should be."""

import json
import re
import shutil
import signal
import subprocess
import sys

import checkpoints
import numpy as np
import onnx
import pytest
import torch
from harness import BUILD, brazen, error, run_tensors
from hazards import export
from small_models import CASES, DINOV2_FILE
from torch import nn

DYNAMIC = {"x": {0: "batch", 2: "height", 3: "width"}}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2))
    path = tmp_path_factory.mktemp("network") / "net.onnx"
    return model, export(model, torch.zeros(1, 3, 16, 16), path, dynamic_axes=DYNAMIC)


@pytest.fixture
def engine(network, tmp_path):
    brazen("build", network[1], "--size", "16x16", "--device", "cpu", cwd=tmp_path)
    return tmp_path / "net_16x16.brz"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a [cache]"))
    return tmp_path / "a [cache]" / "brazen"


def error_at(shape, model, path, folder, *options):
    x = torch.randn(shape)
    return error(run_tensors(path, {"x": x}, folder, *options)["y"], model(x).detach())


def plans(engine):
    described = json.loads(brazen("inspect", engine, "--json").stdout)["plans"]
    return [(plan["target"], plan["precision"], plan["inputs"][0]["shape"]) for plan in described]


def example(name, *arguments, data=b""):
    command = [BUILD / "examples" / name, *arguments]
    return subprocess.run(command, input=data, capture_output=True)


# ---- Any size and any device ----


def test_an_engine_built_on_the_cpu_takes_any_size_on_any_device(network, engine, device, tmp_path):
    tolerance = 1e-5 if device == "cpu" else 2e-3
    for shape in (1, 3, 16, 16), (3, 3, 21, 50):
        assert error_at(shape, network[0], engine, tmp_path, "--device", device) < tolerance


def test_an_engine_for_an_absent_gpu_runs_anywhere_and_can_be_tuned(network, device, tmp_path):
    engine, on = tmp_path / "gpu.brz", ["--device", device]
    brazen("build", network[1], "-o", engine, "--size", 16, "--target", "sm_80", "--device", "cpu")
    assert plans(engine) == [("sm_80", "fp16", [1, 3, 16, 16])]
    assert "not tuned" in brazen("inspect", engine).stdout
    assert error_at((1, 3, 16, 16), network[0], engine, tmp_path, *on) < 2e-3
    brazen("build", engine, *on)
    report = json.loads(brazen("bench", engine, *on, "--json", "--iterations", 2).stdout)
    assert report["tuned"] == (device == "cuda") and plans(engine)[0][0] == "sm_80"


def test_building_an_engine_again_adds_plans(network, engine, tmp_path):
    on = ["--device", "cpu"]
    brazen("build", engine, "--size", "20x10", "--size", "16x16", "--batch", "1,2", *on)
    shapes = [[1, 3, 16, 16], [1, 3, 10, 20], [2, 3, 10, 20], [2, 3, 16, 16]]
    assert plans(engine) == [("cpu", "fp32", shape) for shape in shapes]
    brazen("build", engine, "--precision", "fp16", *on)
    assert plans(engine) == [("cpu", "fp16", shape) for shape in shapes]
    brazen("build", engine, "--strip", "-o", stripped := tmp_path / "stripped.brz")
    assert plans(stripped) == plans(engine) and stripped.stat().st_size < engine.stat().st_size
    assert 1e-5 < error_at((2, 3, 10, 20), network[0], stripped, tmp_path) < 2e-3
    done = brazen("bench", stripped, "--size", "30x30", status=2)
    assert "stripped" in done.stderr and "--shapes x:1x3x30x30" in done.stderr


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_further_plan_adds_under_2_mb(target, tmp_path):
    weights = checkpoints.seeded(checkpoints.dinov2_shapes(640, 1))
    torch.save(weights, model := tmp_path / DINOV2_FILE)
    options = ["-o", engine := tmp_path / "engine.brz", "--target", target, "--no-check"]
    brazen("build", model, "--size", "518x518", *options)
    before = engine.stat().st_size
    brazen("build", engine, "--size", "924x518", *options)
    assert len(plans(engine)) == 2 and engine.stat().st_size - before < 2e6


def test_plans_for_one_row_and_for_many_share_their_weights(tmp_path):
    axes = {"x": {0: "batch"}}
    path = export(
        nn.Linear(2048, 1024), torch.zeros(1, 2048), tmp_path / "m.onnx", dynamic_axes=axes
    )
    options = ["-o", engine := tmp_path / "engine.brz", "--target", "sm_90", "--no-check"]
    brazen("build", path, "--batch", 1, *options)
    before = engine.stat().st_size
    brazen("build", engine, "--batch", 64, *options)
    assert len(plans(engine)) == 2 and engine.stat().st_size - before < 2e6


@pytest.mark.parametrize(("name", "side"), [("depth-anything", 924), ("moge", 700)])
def test_a_further_plan_of_a_dense_model_adds_little_too(name, side, tmp_path):
    model, _ = CASES[name].write(tmp_path)
    options = ["-o", engine := tmp_path / "engine.brz", "--device", "cpu"]
    brazen("build", model, "--size", 518, *options, *["--num-tokens", 3600] * (name == "moge"))
    before = engine.stat().st_size
    brazen("build", engine, "--size", f"{side}x518", *options)
    assert engine.stat().st_size - before < 2e6


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_an_fp16_model_stays_fp16_and_build_says_what_stripping_saves(target, tmp_path):
    model, x = nn.Linear(1024, 512).half(), torch.zeros(8, 1024).half()
    path = export(nn.Sequential(model, nn.BatchNorm1d(512).half()), x, tmp_path / "m.onnx")
    options = ["--target", target, "--precision", "fp16", "--no-check"]
    printed = brazen("build", path, "-o", whole := tmp_path / "whole.brz", *options).stdout
    brazen("build", whole, "--strip", "-o", stripped := tmp_path / "stripped.brz")
    assert whole.stat().st_size < 2.1 * path.stat().st_size
    saved = json.loads(brazen("inspect", whole, "--json").stdout)["source_bytes"]
    assert saved == pytest.approx(whole.stat().st_size - stripped.stat().st_size, abs=1000)
    assert "--strip would save" in printed


@pytest.mark.parametrize(("target", "cuda"), [("sm_90", 12), ("sm_120", 12), ("sm_110", 13)])
def test_an_absent_gpu_gets_the_oldest_cuda_that_knows_it(target, cuda, tmp_path):
    path = export(nn.Linear(64, 64), torch.zeros(64, 64), tmp_path / "m.onnx")
    options = ["--device", "cpu", "--target", target, "--no-check", "--json"]
    environment = {"VIRTUAL_ENV": sys.prefix}
    done = brazen("build", path, "-o", engine := tmp_path / "e.brz", *options, env=environment)
    assert json.loads(done.stdout)["plans"][0]["cuda_version"] // 1000 == cuda
    # Up to Hopper, a cubin's ELF header has the ABI version 7 in CUDA 12, and 8 in CUDA 13.
    assert target != "sm_90" or set(re.findall(rb"\x7fELF....(.)", engine.read_bytes())) == {b"\7"}


def test_a_table_that_repeats_itself_is_stored_small(tmp_path):
    class AddTable(nn.Module):
        table = torch.randn(8, 1, 300).repeat(1, 200, 1)

        def forward(self, x):
            return x + self.table

    path = export(AddTable(), torch.zeros(1, 8, 200, 300), tmp_path / "table.onnx")
    brazen("build", path, "--strip", "-o", engine := tmp_path / "e.brz", "--device", "cpu")
    assert engine.stat().st_size < path.stat().st_size / 20
    assert error_at((1, 8, 200, 300), AddTable(), engine, tmp_path) == 0


def test_a_further_plan_gives_what_a_first_one_does(device, tmp_path):
    torch.save(
        checkpoints.seeded(checkpoints.dinov2_shapes(640, 1)), model := tmp_path / DINOV2_FILE
    )
    options = ["--device", device, "--no-check"]
    brazen("build", model, "--size", "14x14", "-o", engine := tmp_path / "engine.brz", *options)
    pixels = {"input": torch.randn(2, 3, 14 * 15, 14 * 29)}
    further = run_tensors(engine, pixels, tmp_path, *options)["last_hidden_state"]
    first = run_tensors(model, pixels, tmp_path, *options)["last_hidden_state"]
    assert error(further, first) < (1e-5 if device == "cpu" else 3e-3)


def test_resized_weights_work_in_a_further_plan(tmp_path):
    (model := tmp_path / "model.txt").write_text(
        """brazen-graph 1
        x = input f32[?,3,32,32]
        small = const f32[128,3,2,2] {0.5}
        y = Conv(x, Resize(small, _, [1.0,1,16,16], mode="linear"))
        output y
        """
    )
    brazen("build", model, "--batch", 1, "-o", engine := tmp_path / "e.brz", "--device", "cpu")
    y = run_tensors(engine, {"x": torch.ones(2, 3, 32, 32)}, tmp_path, "--device", "cpu")["y"]
    assert y.shape == (2, 128, 1, 1) and (y == 1536).all()


def test_a_dynamic_input_needs_a_shape(network):
    message = brazen("build", network[1], status=2).stderr
    assert "input 'x'" in message and "--shapes x:?x3x?x?" in message
    assert "f32 ?x3x?x?" in brazen("inspect", network[1]).stdout


def test_a_size_that_the_export_baked_in_is_named(tmp_path):
    class Baked(nn.Module):
        def forward(self, x):
            return x.reshape(1, 3, 256)

    path = export(Baked(), torch.zeros(1, 3, 16, 16), tmp_path / "m.onnx", dynamic_axes=DYNAMIC)
    message = brazen("bench", path, "--size", "20x20", status=2).stderr
    assert "node '/Reshape'" in message and "256" in message


TOKENS = """brazen-graph 1
x = input f32[?]
num_tokens = input i64[]
y = Tile(x, Unsqueeze(num_tokens, [0]))
output y
"""


@pytest.mark.parametrize(
    "options",
    [
        "--shapes x:2 --num-tokens 3",
        "--shapes x:2 --input num_tokens=3",
        "--shapes x:2,num_tokens:3",
    ],
)
def test_an_input_whose_value_decides_shapes(options, tmp_path):
    (model := tmp_path / "model.txt").write_text(TOKENS)
    assert "--input num_tokens=" in brazen("bench", model, "--shapes", "x:2", status=2).stderr
    brazen("build", model, *options.split(), "-o", engine := tmp_path / "e.brz", "--device", "cpu")
    assert "i64 scalar = 3" in brazen("inspect", engine).stdout
    x = np.array([1, 2], np.float32)
    for count in 3, 4, 5, 4:
        y = run_tensors(engine, {"x": x, "num_tokens": count}, tmp_path, "--device", "cpu")["y"]
        assert y.tolist() == [1, 2] * count


# ---- The cache ----


def entries(cache, kind):
    return {path.name: path.stat().st_ino for path in (cache / kind).iterdir()}


def test_a_model_is_built_once_and_again_when_its_weights_change(network, cache, tmp_path):
    model, graph = network[0], onnx.load(network[1])
    onnx.save(graph, path := tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    assert error_at((1, 3, 8, 8), model, path, tmp_path, "--device", "cpu") < 1e-5
    first = entries(cache, "engines")
    assert error_at((1, 3, 8, 8), model, path, tmp_path, "--device", "cpu") < 1e-5
    assert entries(cache, "engines") == first and len(first) == 1
    weights = tmp_path / "weights"
    (-np.fromfile(weights, np.float32)).tofile(weights)
    assert error_at((1, 3, 8, 8), model, path, tmp_path, "--device", "cpu") > 0.1


def test_a_damaged_cache_is_mended(network, engine, cache, tmp_path):
    for _ in range(2):
        for side in 8, 9:
            assert error_at((1, 3, side, 8), network[0], engine, tmp_path, "--device", "cpu") < 1e-5
        for path in (cache / "plans").iterdir():
            path.write_bytes(path.read_bytes()[:-9])


def test_the_cache_is_bounded_and_can_be_emptied(network, engine, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZEN_CACHE_SIZE", "16K")
    for side in range(5, 17):
        assert error_at((1, 3, side, 8), network[0], engine, tmp_path, "--device", "cpu") < 1e-5
    listed = {
        row["kind"]: row for row in map(json.loads, brazen("cache", "--json").stdout.splitlines())
    }
    assert 1 < listed["plans"]["files"] < 12 and listed["plans"]["bytes"] <= 16 << 10
    brazen("cache", "clear")
    assert not entries(cache, "plans")


def test_a_cache_of_many_entries_is_bounded_by_its_tally(
    network, engine, cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("BRAZEN_CACHE_SIZE", "104K")
    (cache / "plans").mkdir(parents=True, exist_ok=True)
    for number in range(96):
        (cache / "plans" / f"{number}.brz").write_bytes(bytes(1024))
    for side in range(5, 11):
        assert error_at((1, 3, side, 8), network[0], engine, tmp_path, "--device", "cpu") < 1e-5
        assert sum(path.stat().st_size for path in cache.glob("*/*.brz")) <= 104 << 10
    assert (cache / "plans" / "tally").exists() and not (cache / "plans" / "0.brz").exists()


@pytest.mark.parametrize("kind", ["model", "engine"])
def test_a_home_that_cannot_be_written_works(network, engine, kind, tmp_path, monkeypatch):
    """Root may write anywhere, so a file stands in for such a home."""
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(engine))
    x = torch.randn(1, 3, 9, 11)
    np.save(tmp_path / "x.npy", x)
    model = engine if kind == "engine" else network[1]
    done = brazen("run", model, "--input", "x.npy", "--device", "cpu", cwd=tmp_path)
    assert "set XDG_CACHE_HOME" in done.stderr
    assert error(np.load(tmp_path / "out/y.npy"), network[0](x).detach()) < 1e-5


def test_processes_may_fill_the_cache_at_once(network, cache):
    command = [BUILD / "brazen", "bench", network[1], "--size", "9x9", "--iterations", "1"]
    running = [subprocess.Popen([*command, "--quiet"], stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [process.wait() for process in running] == [0] * 4
    assert len(entries(cache, "engines")) == 1


# ---- Files ----


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


BAD_FILES = {
    "is truncated": lambda data: data[: len(data) // 2],
    "is damaged": lambda data: flip(data, len(data) // 2),
    "upgrade Brazen": lambda data: data[:8] + b"\x02" + data[9:],
    "TensorRT plan": lambda data: b"ftrt\0\0\0\0" + data[8:],
    "Git LFS pointer": lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "HTML page": lambda _: b"<!DOCTYPE html><html></html>",
    "empty": lambda _: b"",
    "not a model": lambda _: b"hello, world\n" * 9,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_and_the_old_output_stays(engine, message, tmp_path):
    good = engine.read_bytes()
    (bad := tmp_path / "bad").write_bytes(BAD_FILES[message](good))
    for command in ["build", bad, "-o", engine], ["inspect", bad]:
        assert message in brazen(*command, status=2).stderr
    assert engine.read_bytes() == good and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((1, 4, 16, 16), np.float32), "has shape 1x4x16x16, expected ?x3x?x?"),
        (np.zeros((1, 3, 16, 16)), "has type f64, expected f32"),
    ],
)
def test_a_wrong_input_is_named(engine, array, message, tmp_path):
    np.save(tmp_path / "x.npy", array)
    assert message in brazen("run", engine, "--input", "x.npy", status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "out").exists()


def test_a_model_is_never_overwritten_by_its_engine(network, tmp_path):
    model = shutil.copy(network[1], tmp_path)
    assert "overwrite" in brazen("build", model, "-o", model, "--size", 8, status=2).stderr
    assert onnx.load(model).graph.node


def with_files_limited(blocks, *arguments, is_killed=False):
    """The write that passes the limit fails as on a full disk, or the kernel kills the process."""
    start = "ulimit -c 0" if is_killed else 'trap "" XFSZ'
    script = f'{start}; ulimit -f {blocks}; exec "$@"'
    command = ["sh", "-c", script, "sh", BUILD / "brazen", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_full_disk_is_the_machines_fault_and_loses_nothing(network, engine):
    good = engine.read_bytes()
    done = with_files_limited(20, "build", engine, "--size", "9x9")
    assert done.returncode == 3 and "cannot write" in done.stderr
    assert engine.read_bytes() == good and list(engine.parent.iterdir()) == [engine]


def test_a_disk_that_fills_while_large_weights_are_written_loses_nothing(engine, tmp_path):
    good = engine.read_bytes()
    model = export(nn.Linear(2048, 1024), torch.zeros(1, 2048), tmp_path / "large.onnx")
    done = with_files_limited(2000, "build", model, "-o", engine, "--device", "cpu")
    assert done.returncode == 3 and "cannot write" in done.stderr and engine.read_bytes() == good


@pytest.mark.parametrize("command", ["build", "export"])
def test_a_kill_in_the_middle_of_a_write_loses_nothing(network, engine, command):
    old = engine if command == "build" else engine.with_suffix(".onnx")
    old.write_bytes(b"precious")
    arguments = command, network[1], "--size", "9", "-o", old
    for blocks in 1, 8, 60:
        done = with_files_limited(blocks, *arguments, is_killed=True)
        assert done.returncode == -signal.SIGXFSZ and old.read_bytes() == b"precious"


# ---- The examples ----


def test_a_network_built_by_hand_runs_on_the_runtime_alone(tmp_path):
    engine = tmp_path / "edges.brz"
    assert example("build_network", engine).returncode == 0
    picture = np.random.default_rng(0).random((48, 64), np.float32)
    edges = np.frombuffer(example("run_engine", engine, data=picture.tobytes()).stdout, np.float32)
    sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
    slopes = torch.conv2d(
        torch.tensor(picture)[None], torch.stack([sobel, sobel.T])[:, None], padding=1
    )
    assert error(edges.reshape(48, 64), slopes.norm(dim=0)) < 2e-3

    needed = subprocess.check_output(["ldd", BUILD / "examples/run_engine"], text=True)
    assert "libbrazen-runtime" in needed and "libbrazen.so" not in needed and "curl" not in needed
    subprocess.check_call(["strip", BUILD / "libbrazen-runtime.so", "-o", tmp_path / "runtime.so"])
    assert (tmp_path / "runtime.so").stat().st_size < 2e6


def test_the_runtime_alone_gives_the_command_that_adds_a_plan(network, tmp_path):
    engine = tmp_path / "my engine.brz"
    brazen("build", network[1], "-o", engine, "--size", 4, "--target", "sm_120", "--no-check")
    message = example("run_engine", engine).stderr.decode()
    command = message.split("Add it with: brazen ")[1]
    subprocess.run(f"{BUILD}/brazen {command}", shell=True, check=True, capture_output=True)
    assert len(example("run_engine", engine, data=bytes(4 * 48)).stdout) == 4 * 64
