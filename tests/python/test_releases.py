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


class WideSampler(nn.Module):
    """Wide enough for every kind of tensor map and every tensor-core kernel."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3, stride=2, padding=1)
        self.conv = nn.Conv2d(32, 32, 3, padding=1)
        self.norm, self.qkv = nn.LayerNorm(32), nn.Linear(32, 96)
        for number, weights in enumerate(self.parameters()):
            angles = number + torch.arange(weights.numel(), dtype=torch.float64) ** 2
            weights.data = torch.sin(angles).float().view_as(weights) / 4

    def forward(self, x):
        tokens = self.conv(self.stem(x).relu()).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.norm(tokens)).unsqueeze(1).chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(q, k, v).squeeze(1) * 0.3 + tokens


@pytest.mark.parametrize(
    ("target", "device"),
    [
        ("cpu", "cpu"),
        pytest.param("sm_80", "cuda", marks=pytest.mark.gpu),
        pytest.param("sm_90", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_a_stripped_plan_of_version_1_still_runs(target, device, tmp_path):
    """Each file is WideSampler's export, built by release 0.1.0 with --precision fp16 --strip."""
    if target == "sm_90" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("code for sm_90 runs only on Hopper")
    x = torch.cos(torch.arange(3 * 36 * 36, dtype=torch.float64) ** 2).float().view(1, 3, 36, 36)
    y = run_tensors(RELEASES / f"plan-1-{target}.brz", {"x": x}, tmp_path, "--device", device)["y"]
    assert error(y, WideSampler()(x).detach()) < 2e-3


def test_a_trtmodule_state_dict_still_loads():
    """Release 0.1.0's torch2trt made it of a module with this arithmetic, and a dynamic batch."""
    from brazen.torch2trt import TRTModule

    module = TRTModule()
    module.load_state_dict(torch.load(RELEASES / "trtmodule-0.1.pth"))
    for rows in 2, 3, 1:
        x, pair = torch.randn(rows, 4), [torch.randn(rows, 6), torch.randn(rows, 1)]
        y = torch.tanh(x @ ((torch.arange(24.0).view(4, 6) - 12) / 8) + pair[0])
        torch.testing.assert_close(module(x, pair), {"y": y, "parts": [y.sum(1), pair[1] * 2]})
