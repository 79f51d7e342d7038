"""Lets torch.export through the FakeQuantize modules of quantisation-aware training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.ao.quantization import FakeQuantize, FusedMovingAvgObsFakeQuantize

from .._errors import UnsupportedError


def _forward(quantizer: Any, is_enabled: bool, x: torch.Tensor) -> torch.Tensor:
    if not is_enabled:
        return x
    numbers = quantizer.scale, quantizer.zero_point
    limits = (
        quantizer.activation_post_process.quant_min,
        quantizer.activation_post_process.quant_max,
    )
    if quantizer.is_per_channel:
        return torch.fake_quantize_per_channel_affine(x, *numbers, quantizer.ch_axis, *limits)
    return torch.fake_quantize_per_tensor_affine(x, *numbers, *limits)


@contextmanager
def frozen_quantizers(module: torch.nn.Module) -> Iterator[None]:
    """Their switches are tensors, on which no trace can branch. So those are read beforehand."""
    with ExitStack() as patches:
        for name, part in module.named_modules():
            if type(part).forward not in (
                FakeQuantize.forward,
                FusedMovingAvgObsFakeQuantize.forward,
            ):
                continue
            quantizer: Any = part
            if quantizer.observer_enabled[0]:
                raise UnsupportedError(
                    f"the observer of '{name}' is on, so each call changes its scale; fix the "
                    "scales with module.apply(torch.ao.quantization.disable_observer)"
                )
            forward = partial(_forward, quantizer, bool(quantizer.fake_quant_enabled[0]))
            patches.enter_context(mock.patch.object(quantizer, "forward", forward))
        yield
