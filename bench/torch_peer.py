"""Best PyTorch for one workload, in a process of its own so that all of them compile at once.

That is FP16, channels-last, `cudnn.benchmark`, and `torch.compile` with Inductor's freezing,
replayed as a CUDA graph.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import checkpoints
import numpy as np
import peers
import torch
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from torch._inductor.compile_fx import compile_fx
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS

WARM_UP_SECONDS = 0.1


@dataclass(frozen=True)
class Request:
    name: str
    folder: Path
    checkpoint: Path | None  # in place of the seeded one
    opset: int | None  # export to ONNX for Brazen to read
    peer: str  # "best", "eager" (replayed as a graph) or "none"
    wants_refit: bool


@dataclass(frozen=True)
class Ready:
    model: Path  # for Brazen to read
    flops: int  # as PyTorch spells the model, before any algebra
    refit: Path | None  # the same model with other weights


def export(module: nn.Module, image: Tensor, request: Request) -> Path:
    workload, path = WORKLOADS[request.name], request.folder / "model.onnx"
    new_exporter = request.opset is not None and request.opset >= 18
    torch.backends.mha.set_fastpath_enabled(False)  # no exporter knows its op
    peers.spell_out_attention(module, request.opset is not None and request.opset < 14)
    torch.onnx.export(
        module,
        (image,),
        path,
        input_names=[workload.input_name],
        output_names=list(workload.outputs),
        opset_version=request.opset,
        dynamo=new_exporter,
        optimize=False,  # the new exporter's optimiser folds ResNet's BatchNorm wrongly
    )
    peers.spell_out_attention(module, False)
    return path


def replay_milliseconds(graph: torch.cuda.CUDAGraph, count: int) -> float:
    """The median, timed as `brazen bench` does it: events around each of many queued replays."""
    event: Any = torch.cuda.Event
    events = [(event(enable_timing=True), event(enable_timing=True)) for _ in range(count)]
    started = time.perf_counter()
    while time.perf_counter() - started < WARM_UP_SECONDS:
        for _ in range(5):
            graph.replay()
        torch.cuda.synchronize()
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in events))


def capture(module: Callable[[Tensor], Any], image: Tensor) -> tuple[torch.cuda.CUDAGraph, Any]:
    for _ in range(3):
        module(image)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = module(image)
    graph.replay()
    return graph, outputs


def save(path: Path, names: tuple[str, ...], tensors: tuple[Tensor, ...]) -> None:
    arrays: dict[str, Any] = {
        name: tensor.float().cpu().numpy() for name, tensor in zip(names, tensors, strict=True)
    }
    np.savez(path, **arrays)


@torch.no_grad()
def serve(request: Request, parent: Connection) -> None:
    """Sends Ready once compiled, then answers each count of runs with their time."""
    torch.set_num_threads(2)  # the other peers are being prepared too
    workload = WORKLOADS[request.name]
    checkpoint = request.checkpoint or workload.write_checkpoint(request.folder)
    module = workload.load_peer(checkpoint).eval().requires_grad_(False)
    image = workload.make_input()
    np.save(request.folder / "input.npy", image.numpy())
    model, refit = checkpoint, None
    if request.opset:
        model = export(module, image.float(), request)
    if request.wants_refit:
        checkpoints.seed += 1
        (request.folder / "refit").mkdir()
        refit = workload.write_checkpoint(request.folder / "refit")

    torch.backends.cudnn.allow_tf32 = False
    with FlopCounterMode(display=False) as counter:
        expected = module.cuda()(image.cuda().float())
    ready = Ready(model, counter.get_total_flops(), refit)
    save(request.folder / "expected.npz", workload.outputs, expected)
    del expected
    if request.peer == "none":
        parent.send(ready)
        return

    def wait_for_turn() -> None:
        """cuDNN and Inductor time their kernels in the first run, which needs a quiet GPU."""
        parent.send(ready)
        parent.recv()

    def inductor(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        compiled = compile_fx(graph, inputs)
        wait_for_turn()
        return compiled

    # That path is one opaque op, which keeps Inductor from fusing and from using SDPA.
    torch.backends.mha.set_fastpath_enabled(request.peer != "best")
    torch.backends.cudnn.benchmark = inductor_config.freezing = True
    for layer in module.half().modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    image = image.cuda().contiguous(memory_format=torch.channels_last)
    if request.peer == "best":
        graph, outputs = capture(torch.compile(module, backend=inductor, fullgraph=True), image)
    else:
        wait_for_turn()
        graph, outputs = capture(module, image)
    save(request.folder / "peer.npz", workload.outputs, outputs)
    parent.send(torch.cuda.max_memory_allocated())
    while count := parent.recv():
        parent.send(replay_milliseconds(graph, count))
