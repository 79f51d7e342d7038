"""ONNX Runtime or OpenVINO in FP32, in a process of its own so that its memory can be measured."""

import importlib
import re
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[Any], list[Any]]


def onnxruntime(library: Any, model: Path, threads: int) -> Run:
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = library.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda image: session.run(None, {name: image})


def openvino(library: Any, model: Path, threads: int) -> Run:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # it takes BF16 unless told
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = library.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda image: list(
        request.infer([image], share_inputs=True, share_outputs=True).values()
    )


PEERS = {"onnxruntime": onnxruntime, "openvino": openvino}


def peak_bytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def serve(peer: str, folder: Path, threads: int, parent: Connection) -> None:
    """Sends its outputs and its memory beyond Python's and the library's own.

    Then answers each number of seconds with the least time of the runs that fill them.
    """
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it reports each import
    library, image = importlib.import_module(peer), np.load(folder / "input.npy")
    before = peak_bytes()
    run = PEERS[peer](library, folder / "model.onnx", threads)
    parent.send((run(image), peak_bytes() - before))
    while seconds := parent.recv():
        times: list[float] = []
        while len(times) < 2 or sum(times) < seconds:
            start = time.perf_counter()
            run(image)
            times.append(time.perf_counter() - start)
        parent.send(1e3 * min(times))
