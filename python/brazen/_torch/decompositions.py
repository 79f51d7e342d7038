"""Spellings of ops that PyTorch 2.6 traces wrongly. They are right for every release."""

from typing import Any

import torch


def _divide(x: Any, y: Any) -> Any:
    """At dynamic sizes the quotient of two integers would be traced as an integer."""
    dtype = torch.result_type(x, y)
    if dtype.is_floating_point or dtype.is_complex or not isinstance(x, torch.Tensor):
        return NotImplemented
    return x.to(torch.get_default_dtype()) / y


def _instance_norm(
    x: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    mean: torch.Tensor | None,
    variance: torch.Tensor | None,
    uses_own_statistics: bool,
    momentum: float,
    epsilon: float,
    uses_cudnn: bool,
) -> Any:
    """Running statistics that are only read would be traced as written."""
    if not uses_own_statistics:
        return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, eps=epsilon)
    return torch.ops.aten.instance_norm.default.decompose(
        x, weight, bias, mean, variance, True, momentum, epsilon, uses_cudnn
    )


DECOMPOSITIONS = {
    torch.ops.aten.div.Tensor: _divide,
    torch.ops.aten.instance_norm.default: _instance_norm,
}
