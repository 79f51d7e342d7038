"""What releases have promised. The files in tests/releases are added to, and never changed."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from harness import BUILD, ROOT, brazen, error, run_tensors
from torch import nn

RELEASES = ROOT / "tests" / "releases"


def files(pattern):
    return pytest.mark.parametrize("path", sorted(RELEASES.glob(pattern)), ids=lambda p: p.name)


@files("interface_*.c")
def test_a_c_program_still_runs(path, tmp_path):
    subprocess.run([BUILD / "tests" / "releases" / path.stem], cwd=tmp_path, check=True)


@files("interface_*.py")
def test_a_python_program_still_runs(path, tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    subprocess.run([sys.executable, path], cwd=tmp_path, env=environment, check=True)


@files("flags_*.txt")
def test_every_flag_is_still_there(path):
    for line in path.read_text().splitlines():
        command, *flags = line.replace(":", "").split()
        offered = re.findall(r"^  (-[-\w]+)", brazen(command, "--help").stdout, re.MULTILINE)
        assert set(flags) <= set(offered), command


def test_an_engine_of_format_1_still_runs(tmp_path):
    """The file is `brazen build format-1.txt --device cpu --batch 2` by release 0.1.0."""
    weights = (np.arange(24, dtype=np.float32).reshape(4, 6) - 12) / 8
    for rows in 2, 3:
        x = np.linspace(-1, 1, 4 * rows, dtype=np.float32).reshape(rows, 4)
        y = run_tensors(RELEASES / "format-1.brz", {"x": x}, tmp_path, "--device", "cpu")["y"]
        assert error(y, np.tanh(x @ weights + 0.5)) < 1e-6


class Sampler(nn.Module):
    """A little of each kind of layer, with weights that no seed's meaning can change."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 8, 3, groups=8), nn.Upsample(scale_factor=2, mode="bilinear")),
        )
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        for number, weights in enumerate(self.parameters()):
            weights.data = torch.sin(number + torch.arange(weights.numel())).view_as(weights) / 2

    def forward(self, x):
        return self.block(self.convolutions(x).flatten(2).transpose(1, 2)).softmax(-1).amax(1)


def test_a_stripped_engine_of_format_1_still_runs(tmp_path):
    """The file is Sampler's ONNX export, built by release 0.1.0 with --device cpu --strip."""
    x = torch.cos(torch.arange(2 * 3 * 8 * 8)).view(2, 3, 8, 8)
    y = run_tensors(RELEASES / "format-1-stripped.brz", {"x": x}, tmp_path, "--device", "cpu")["y"]
    assert error(y, Sampler().eval()(x).detach()) < 1e-5
