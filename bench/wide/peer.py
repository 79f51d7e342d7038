"""Best PyTorch for a model of the catalogue, made as in torch_peer.py."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from torch._inductor.compile_fx import compile_fx
from torch_peer import capture, replay_milliseconds

from .turns import gpu_turn

RUNS = 30
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=FORMATS.get(x.ndim, torch.contiguous_format))


@torch.no_grad()
def time_peer(module: nn.Module, inputs: list[Tensor]) -> tuple[float, Any]:
    """Gives ms and the results. The first run times kernels, so it waits for its turn."""
    turn = ExitStack()

    def inductor(graph: torch.fx.GraphModule, examples: list[Any]) -> Any:
        turn.close()
        compiled = compile_fx(graph, examples)
        turn.enter_context(gpu_turn())
        return compiled

    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.cudnn.benchmark = inductor_config.freezing = True
    for layer in module.half().cuda().modules():
        if isinstance(layer, nn.modules.conv._ConvNd):
            layer.weight.data = channels_last(layer.weight.data)
    given = [channels_last(x) for x in inputs]
    ones = given[0].new_ones(8, 8, 8, 8)
    torch.conv2d(ones, ones) @ ones[:, :, :1]  # loads cuDNN and cuBLAS before the turn
    with turn:
        compiled = torch.compile(module, backend=inductor, dynamic=False)
        graph, results = capture(lambda _: compiled(*given), given[0])
        return replay_milliseconds(graph, RUNS), results
