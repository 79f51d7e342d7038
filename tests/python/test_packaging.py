"""Brazen as others get it: installed by CMake and by pip, and used from outside the checkout."""

import json
import os
import subprocess
import sys

import photos
import pytest
import torch
from harness import BUILD, ROOT, brazen
from PIL import Image
from small_models import CASES
from torchvision.models import ResNet18_Weights

PROGRAM = """
#include <brazen/vision.h>
#include <stdio.h>
int main(int count, char **words) {
    float x[2] = {3, -4}, y[2];
    const brazen_tensor in = {"x", BRAZEN_F32, {1, {2}}, x}, out = {"y", BRAZEN_F32, {1, {2}}, y};
    brazen_engine *engine;
    brazen_context *context;
    if (count != 2 || brazen_engine_open(words[1], &engine, NULL) ||
        brazen_context_create(engine, NULL, &context, NULL) ||
        brazen_context_run(context, &in, 1, &out, 1, NULL, NULL))
        return 1;
    printf("%g %g", y[0], y[1]);
}
"""
PROJECT = """cmake_minimum_required(VERSION 3.22)
project(user C)
find_package(brazen 0.1 REQUIRED)
foreach(name brazen runtime)
  add_executable(with-${name} main.c)
  target_link_libraries(with-${name} brazen::${name})
endforeach()
"""


def run(*command, cwd=None, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    words = list(map(str, command))
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A checkpoint, a photo, and the class that torchvision gives it."""
    folder = tmp_path_factory.mktemp("task")
    path, model = CASES["resnet-torchvision"].write(folder)
    (image := Image.fromarray(photos.photo())).save(folder / "a.png")
    with torch.no_grad():
        logits = model(ResNet18_Weights.IMAGENET1K_V1.transforms()(image)[None])["logits"]
    return path, folder / "a.png", int(logits.argmax())


def top_class(command, task, **settings):
    return json.loads(run(command, "run", *task[:2], "--json", **settings))["top"][0]["index"]


def test_programs_build_against_an_installation(task, tmp_path):
    prefix = tmp_path / "prefix"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    assert top_class("brazen", task, PATH=str(prefix / "bin"), cwd=tmp_path) == task[2]

    (tmp_path / "m.txt").write_text("brazen-graph 1\nx = input f32[2]\ny = Abs(x)\noutput y\n")
    brazen("build", "m.txt", "-o", "m.brz", cwd=tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-GNinja", "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    for name in ("brazen", "runtime"):
        assert run(tmp_path / f"build/with-{name}", tmp_path / "m.brz") == "3 4"

    folder = next(prefix.rglob("pkgconfig"))
    for name in ("brazen", "brazen-runtime"):
        flags = run("pkg-config", "--cflags", "--libs", name, PKG_CONFIG_PATH=str(folder)).split()
        run("cc", "main.c", "-o", name, *flags, f"-Wl,-rpath,{folder.parent}", cwd=tmp_path)
        assert run(tmp_path / name, tmp_path / "m.brz") == "3 4"


def commit_work_tree(folder):
    """A repository whose one commit holds the files as they are now, committed or not."""
    run("git", "init", "--quiet", "--bare", folder)
    git = "git", f"--git-dir={folder}", f"--work-tree={ROOT}"
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "-m", "Test")
    return folder


def test_a_wheel_from_git_gives_the_module_and_the_command(task, tmp_path):
    """It is built unoptimised, to save time."""
    source = commit_work_tree(tmp_path / "source.git")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    programs = tmp_path / "env/bin"
    quickly = {"SKBUILD_CMAKE_DEFINE": "CMAKE_C_FLAGS_RELEASE=-O0"}
    run(programs / "pip", "wheel", "--no-deps", f"git+file://{source}", cwd=tmp_path, **quickly)
    (wheel,) = tmp_path.glob("brazen-*-abi3-*.whl")
    assert wheel.stat().st_size < 15e6
    run(programs / "pip", "install", "--no-compile", wheel)

    assert top_class(programs / "brazen", task) == task[2]
    code = "import brazen, sys; print(brazen.build(sys.argv[1]).predict(sys.argv[2]).top[0].index)"
    assert int(run(programs / "python", "-c", code, *task[:2], cwd=tmp_path)) == task[2]
