"""How far a side's results for the last item of the batch are from PyTorch's in FP32."""

from typing import Any

import torch
from torch import Tensor, nn


def last_items(results: Any) -> list[Tensor]:
    return [x[-1].float().cpu() for x in ([results] if isinstance(results, Tensor) else results)]


@torch.no_grad()
def expect(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    """On the CPU, which leaves the GPU to those that are timing."""
    return last_items(module(*(x[-1:].float().cpu() for x in inputs)))


def worst_error(results: Any, expected: list[Tensor]) -> float:
    pairs = zip(last_items(results), expected, strict=True)
    return float(torch.stack([(x - right).norm() / right.norm() for x, right in pairs]).max())
