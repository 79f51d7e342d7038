"""Best PyTorch for a model of the catalogue, made as in torch_peer.py."""

from multiprocessing.synchronize import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from torch._inductor.compile_fx import compile_fx
from torch_peer import capture, replay_milliseconds

RUNS = 30
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=FORMATS.get(x.ndim, torch.contiguous_format))


@torch.no_grad()
def time_peer(module: nn.Module, inputs: tuple[Tensor, ...], gpu_lock: Lock) -> float:
    """Compiles beside other processes. The first run times kernels, so it waits for the lock."""
    is_locked = False

    def inductor(graph: torch.fx.GraphModule, examples: list[Any]) -> Any:
        nonlocal is_locked
        compiled = compile_fx(graph, examples)
        is_locked = is_locked or gpu_lock.acquire()
        return compiled

    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.cudnn.benchmark = inductor_config.freezing = True
    for layer in module.half().cuda().modules():
        if isinstance(layer, nn.modules.conv._ConvNd):
            layer.weight.data = channels_last(layer.weight.data)
    given = [channels_last(x.half().cuda()) for x in inputs]
    try:
        compiled = torch.compile(module, backend=inductor, dynamic=False)
        graph, _ = capture(lambda _: compiled(*given), given[0])
        return replay_milliseconds(graph, RUNS)
    finally:
        if is_locked:
            gpu_lock.release()
