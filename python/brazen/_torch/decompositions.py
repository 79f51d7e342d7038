"""Spellings of ops that PyTorch 2.6 traces wrongly. They are right for every release."""

from typing import Any

import torch
from torch.nn.functional import batch_norm
from torch.nn.functional import instance_norm as _instance_norm


def _divide(x: Any, y: Any) -> Any:
    """At dynamic sizes the quotient of two integers would be traced as an integer."""
    dtype = torch.result_type(x, y)
    if dtype.is_floating_point or dtype.is_complex or not isinstance(x, torch.Tensor):
        return NotImplemented
    return x.to(torch.get_default_dtype()) / y


def instance_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None = None,
    running_var: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """Running statistics that are only read would be traced as written."""
    operands = input, running_mean, running_var, weight, bias
    if use_input_stats:
        return _instance_norm(*operands, True, momentum, eps)
    return batch_norm(*operands, eps=eps)


DECOMPOSITIONS = {torch.ops.aten.div.Tensor: _divide}
