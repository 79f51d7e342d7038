"""Writes a model as a file that the `brazen` command builds from."""

from pathlib import Path

import brazen
import torch
from torch import nn

from .catalogue import Model
from .modules import make_inputs


def write_onnx(model: Model, module: nn.Module, path: Path) -> None:
    """For any batch."""
    names = list(model.shapes(1))
    torch.backends.mha.set_fastpath_enabled(False)  # no exporter knows its op
    torch.onnx.export(
        module,
        make_inputs(model, 1),
        path,
        input_names=names,
        dynamic_axes={name: {0: "batch"} for name in names},
        opset_version=17,
        dynamo=False,
    )


def write_compiled(model: Model, module: nn.Module, batch: int, path: Path) -> None:
    """The engine of brazen.compile, as yet without a plan."""
    inputs = make_inputs(model, batch)
    brazen.compile(module, inputs, device="cpu", on_demand=True, check=False).engine.save(path)
