"""The host process outlives files that change, full disks and threads that cannot start.

tests/c/test_changing_files.c changes a file at each stage of a build.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from harness import BUILD
from onnx import numpy_helper, parser
from safetensors.torch import save_file
from torchvision.models import resnet18

WIDTH = 600  # so the weights are over a megabyte, and their files are mapped


def write_onnx(folder, external=False):
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[n,{WIDTH}] x) => (float[n,{WIDTH}] y)'
        "{ y = MatMul(x, w) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(2 * np.eye(WIDTH, dtype="f4"), "w"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="data")
    return folder / "m.onnx", folder / ("data" if external else "m.onnx")


def write_checkpoint(save, name):
    def write(folder):
        with torch.device("meta"):
            state = resnet18().state_dict()
        for key, tensor in state.items():
            state[key] = torch.ones(tensor.shape, dtype=torch.half)
        save(state, folder / name)
        return folder / name, folder / name

    return write


def save_old_style(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)


# Each gives the model, and the file that has its weights.
FORMATS = {
    "onnx": write_onnx,
    "external data": lambda folder: write_onnx(folder, external=True),
    "torch zip": write_checkpoint(torch.save, "resnet18-f37072fd.pth"),
    "torch pickles": write_checkpoint(save_old_style, "resnet18-5c106cde.pth"),
    "safetensors": write_checkpoint(save_file, "resnet18-f37072fd.safetensors"),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_nothing_is_built_from_a_model_that_changed_while_open(kind, tmp_path):
    """Only C can hold a model open between two calls."""
    library = ctypes.CDLL(BUILD / "libbrazen.so")
    model, weights = FORMATS[kind](tmp_path)
    os.utime(weights, (0, 0))
    graph, message = ctypes.c_void_p(), ctypes.create_string_buffer(4096)
    assert not library.brazen_model_open(bytes(model), None, ctypes.byref(graph), message)
    shutil.copy(shutil.copy(weights, tmp_path / "next"), weights)
    assert library.brazen_build(graph, None, bytes(tmp_path / "m.brz"), message)
    library.brazen_graph_destroy(graph)
    assert f"{weights.name}' changed while it was open" in message.value.decode()
    assert not list(tmp_path.glob("m.brz*"))


def python(code, folder):
    """Runs `code` after opening the ONNX model as `engine`."""
    start = f"""if True:
        import brazen, logging, mmap, os, resource, signal, numpy as np
        logging.basicConfig(level="INFO")
        def open_model(rows, threads=1):
            shapes = {{"x": (rows, {WIDTH})}}
            return brazen.build("m.onnx", shapes=shapes, device="cpu", threads=threads)
        def check(engine, rows):
            assert (engine(np.ones((rows, {WIDTH}), "f4")) == 2).all()
    """
    write_onnx(folder)
    variables = {"PYTHONPATH": str(BUILD / "python"), "XDG_CACHE_HOME": str(folder / "cache")}
    command = [sys.executable, "-c", start + code]
    return subprocess.run(
        command, env=os.environ | variables, cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_a_full_disk_costs_only_the_cache(room, tmp_path):
    done = python(
        f"""
        engine = open_model(1)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
        check(engine, 2)
        check(open_model(3), 4)""",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert "will not be kept" in done.stderr
    assert len(list(tmp_path.glob("cache/brazen/engines/*"))) == 1
    assert not list(tmp_path.glob("cache/**/*.part"))


def test_threads_that_cannot_start_are_done_without(tmp_path):
    """The stacks may take all the room, so NumPy gets its arrays before."""
    done = python(
        f"""
        engine, (x, y) = open_model(64, threads=32), np.ones((2, 64, {WIDTH}), "f4")
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20), usual[1]))  # a few stacks
        engine(x, out=[y])
        resource.setrlimit(resource.RLIMIT_AS, usual)
        assert (y == 2).all()
        assert len(os.listdir("/proc/self/task")) < 32""",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_a_forked_child_is_told_that_it_cannot_use_the_gpu(tmp_path):
    done = python(
        """
        check(engine := brazen.build("m.onnx", batch=1, device="cuda"), 1)
        if os.fork() == 0:
            check(engine, 1)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
        check(engine, 1)""",
        tmp_path,
    )
    assert done.returncode == 0 and "was forked" in done.stderr, done.stderr


@pytest.mark.parametrize("has_handler", [False, True])
def test_the_hosts_own_bus_errors_stay_its_own(has_handler, tmp_path):
    done = python(
        f"""
        import faulthandler
        check(open_model(2), 2)
        if {has_handler}:
            faulthandler.enable()  # displaces Brazen's handler, and hands the signal back to it
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        check(open_model(1), 1)
        with open("m.onnx", "r+b") as file:
            pages = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
            pages[0]""",
        tmp_path,
    )
    assert done.returncode == -signal.SIGBUS
    assert ("Bus error" in done.stderr) == has_handler
