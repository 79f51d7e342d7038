"""The command line itself: help, usage errors, progress, bench and inspect."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest
from harness import BUILD, ROOT, brazen

MODEL = """brazen-graph 1
x = input f32[?,3,?,?]
w = const f32[8,3,3,3] {0.1}
module "stem.\\x1b[31mconv"
y = Relu(Conv(x, w))
output y
"""


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.txt").write_text(MODEL)
    return path


def commands():
    return re.findall(r"^  (\w+) ", brazen("--help").stdout, re.MULTILINE)


def options_of(command):
    return re.findall(r"^  (-[-\w]+)", brazen(command, "--help").stdout, re.MULTILINE)


def test_the_version_is_the_projects():
    version = re.search(r"project\(brazen VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert brazen("--version").stdout == f"brazen {version[1]}\n"


def test_every_command_and_option_is_documented():
    assert {"build", "run", "bench", "compare", "inspect", "trtexec", "cache"} <= set(commands())
    for command in commands():
        page = "migration.md" if command == "trtexec" else "commands.md"
        text = (ROOT / "docs" / page).read_text()
        assert f"brazen {command}" in text
        assert options_of(command)
        assert [name for name in options_of(command) if not re.search(rf"`{name}\b", text)] == []


def test_the_man_page_has_every_command_and_option():
    page = (BUILD / "brazen.1").read_text().replace("\\-", "-")
    for command in commands():
        assert f"brazen {command}" in page and all(name in page for name in options_of(command))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("b", ["bench", "build"]),
        ("bench m --it", ["--iterations"]),
        ("build m --precision f", ["fp16", "fp32"]),
        ("trtexec --saveE", ["--saveEngine="]),
        ("cache c", ["clear"]),
    ],
)
def test_bash_completion(line, expected):
    script = """source "$1"; shift; compopt() { :; }
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _brazen "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    words = [ROOT / "src/cli/brazen.bash", BUILD / "brazen", *line.split()]
    assert (
        sorted(subprocess.check_output(["bash", "-c", script, "-", *words], text=True).split())
        == expected
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("biuld MODEL", "did you mean 'build'"),
        ("build", "the model is missing"),
        ("build missing.onnx", "missing.onnx"),
        ("build MODEL extra", "unexpected argument 'extra'"),
        ("build MODEL --precison fp16", "did you mean '--precision'"),
        ("build MODEL --iterations 3", "`brazen build` has no option '--iterations'"),
        ("build MODEL --precision", "--precision needs a value"),
        ("build MODEL --size 8 --precision int4", "expected fp32, tf32, fp16, bf16, int8 or fp8"),
        ("build MODEL --size 8 --precision int8", "give --samples"),
        ("build MODEL --size 8 --device tpu", "expected auto, cpu, cuda"),
        ("build MODEL --size 8 --target sm_70", "sm_75 or later"),
        ("build MODEL --size 8x", "such as 640x480"),
        ("build MODEL --size 8 --batch 0", "--batch is '0'"),
        ("build MODEL --size 8 --threads 1.5", "positive whole number"),
        ("build MODEL --shapes x:1x3x-1x8", "such as input:1x3x224x224"),
        ("build MODEL --shapes z:1x3x8x8", "no input 'z'; its inputs are: 'x'"),
        ("build MODEL --shapes x:1x4x8x8", "1x4x8x8"),
        ("build MODEL --size 8 --outputs z", "its outputs are 'y'"),
        ("build MODEL --size 8 -o no/such/folder.brz", "cannot write 'no/such/folder.brz'"),
        ("build MODEL --size 99 --precision fp16 --workspace 1K", "raise --workspace"),
        ("compare MODEL --size 8 --tolerance nan", "positive number"),
        ("cache empty", "brazen cache [clear]"),
    ],
)
def test_bad_usage_names_the_cause_and_writes_nothing(model, line, message):
    done = brazen(*line.replace("MODEL", model.name).split(), status=2, cwd=model.parent)
    assert message in done.stderr and not done.stdout
    assert list(model.parent.iterdir()) == [model]


def test_a_missing_gpu_is_the_machines_fault(model):
    brazen("bench", model, "--size", 8, "--device", "cuda:99", status=3)


def test_bench_states_its_setting(model, device):
    options = ["--size", "40x30", "--device", device, "--iterations", 7, "--io-type", "fp16"]
    report = json.loads(brazen("bench", model, *options, "--json", "--layers").stdout)
    assert report["device"].startswith(device) and report["shapes"] == {"x": [1, 3, 30, 40]}
    assert report["precision"] == {"cpu": "fp32", "cuda": "fp16"}[device]
    assert report["iterations"] == 7 and not report["copies"]
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["kernels"] == len(report["steps"]) and report["weight_bytes"] > 0
    assert report["flops"] >= 2 * 27 * 8 * 28 * 38
    text = brazen("bench", model, *options, "--layers").stdout
    assert all(words in text for words in ("x:1x3x30x40", "copies", "median", "TFLOP/s"))


def test_bench_times_each_batch(model):
    done = brazen("bench", model, "--size", 8, "--batch", "1,4", "--iterations", 1, "--json")
    assert [json.loads(line)["shapes"]["x"][0] for line in done.stdout.splitlines()] == [1, 4]


def test_auto_says_which_device_it_took_unless_quiet(model):
    options = ["--size", 8, "--iterations", 1]
    assert "brazen: using " in brazen("bench", model, *options).stderr
    assert brazen("bench", model, *options, "--quiet").stderr == ""


def test_bench_goes_past_a_million_runs_and_takes_zero_seconds(tmp_path):
    (model := tmp_path / "relu.txt").write_text(
        "brazen-graph 1\nx = input f32[1]\ny = Relu(x)\noutput y\n"
    )
    options = "--device", "cpu", "--threads", 1, "--json", "--warm-up", 0, "--duration", 0
    assert json.loads(brazen("bench", model, *options).stdout)["iterations"] == 1
    report = json.loads(brazen("bench", model, *options, "--iterations", 1_000_003).stdout)
    assert report["iterations"] == 1_000_003
    assert report["min_ms"] <= report["median_ms"] <= report["p99_ms"] <= report["max_ms"]


def test_a_models_names_cannot_steer_the_terminal(model):
    text = brazen("inspect", model, "--size", 8, "--layers").stdout
    assert "stem.\\x1b[31mconv" in text and "\x1b" not in text


@pytest.mark.parametrize("terminal", [False, True], ids=["log", "terminal"])
def test_long_work_shows_progress_and_stops_on_ctrl_c(model, terminal):
    reader, writer = pty.openpty() if terminal else os.pipe()
    command = [
        BUILD / "brazen",
        "bench",
        model,
        "--size",
        "8",
        "--duration",
        "600",
        "--threads",
        "1",
    ]
    process = subprocess.Popen(command, stderr=writer)
    os.close(writer)
    shown = b""
    while b"brazen: timing" not in shown:
        shown += (piece := os.read(reader, 999))
        assert piece
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    os.close(reader)


def test_a_familys_option_is_said_to_do_nothing_to_other_models(model, tmp_path):
    engine, shapes = tmp_path / "model.brz", ["--shapes", "x:1x3x8x8"]
    assert "for checkpoints" not in brazen("build", model, "-o", engine, *shapes).stderr
    for command in ("build", model, "-o", engine), ("build", engine), ("bench", engine):
        said = brazen(*command, *shapes, "--num-tokens", 100).stderr
        assert said.count("for checkpoints") == 1
