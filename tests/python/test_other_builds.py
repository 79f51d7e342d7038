"""Builds other than the usual one: for AArch64, under qemu-user, and with parts left out."""

import os
import platform
import subprocess

import numpy as np
import pytest
import torch_zoo as zoo
from harness import ROOT, error, other_build, run_tensors

cross_compiles = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="on ARM, every test is of that build"
)

SOURCES = [
    "tests/arm/neon_kernels.c",
    "src/runtime/cpu/isa/arm_neon.c",
    "src/runtime/cpu/isa/portable.c",
    "src/base/number.c",
]


@cross_compiles
def test_neon_kernels_match_the_portable_ones(tmp_path):
    program = tmp_path / "neon_kernels"
    flags = ["-O2", "-Wall", "-Werror", "-fopenmp-simd", "-static", "-Iinclude", "-Isrc"]
    link = ["-ffunction-sections", "-Wl,--gc-sections", "-lm", "-o", program]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *SOURCES, *link], cwd=ROOT, check=True)
    done = subprocess.run(["qemu-aarch64", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def brazen_on_arm(*arguments, cwd, status=0):
    build = other_build("aarch64")
    command = ["qemu-aarch64", "-L", build / "root", build / "brazen", *arguments]
    variables = os.environ | {"HF_HOME": str(cwd)}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@cross_compiles
@pytest.mark.parametrize("constructor", [zoo.resnet, zoo.dinov2])
def test_an_engine_built_on_arm_matches_pytorch_there_and_here(constructor, tmp_path):
    other_build("aarch64")
    model, x = zoo.make(constructor)
    zoo.export(model, {"x": x}, tmp_path / "m.onnx", "legacy", 17)
    np.save(tmp_path / "x.npy", x)
    brazen_on_arm("build", "m.onnx", "--device", "cpu", "-o", "m.brz", cwd=tmp_path)
    brazen_on_arm("run", "m.brz", "--device", "cpu", "--input", "x.npy", cwd=tmp_path)
    here = run_tensors(tmp_path / "m.brz", {"x": x}, tmp_path / "here", "--device", "cpu")
    for name, expected in zoo.reference(model, x).items():
        assert error(np.load(tmp_path / f"out/{name}.npy"), expected) < 1e-4
        assert error(here[name], expected) < 1e-4


@cross_compiles
def test_a_build_without_the_hub_says_so(tmp_path):
    said = brazen_on_arm("inspect", "owner/model", cwd=tmp_path, status=3).stderr
    assert "BRAZEN_HUB=OFF" in said


def test_the_runtime_alone_needs_three_libraries(tmp_path):
    for name in "jansson", "libxxhash", "zlib":
        folder = subprocess.check_output(["pkg-config", "--variable=pcfiledir", name], text=True)
        (tmp_path / f"{name}.pc").symlink_to(f"{folder.strip()}/{name}.pc")
    configure = ["cmake", "-GNinja", "-S", ROOT, "-B", tmp_path, "-DBRAZEN_BUILDER=OFF"]
    subprocess.run(configure, env=os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path)}, check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    subprocess.run(["cmake", "--install", tmp_path, "--prefix", tmp_path / "prefix"], check=True)
    libraries = {path.name for path in (tmp_path / "prefix").rglob("*.so")}
    assert libraries == {"libbrazen-runtime.so"}
