"""The portable wheel that `make wheel` has left in dist/."""

import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import photos
import pytest
from harness import ROOT
from PIL import Image

WHEELS = sorted((ROOT / "dist").glob("brazen-*manylinux_2_28*.whl"))
pytestmark = pytest.mark.skipif(not WHEELS, reason="`make wheel` has not been run")

# The mean of each channel, as three classes.
MODEL = """brazen-graph 1
x = input f32[1,3,8,8]
y = ReduceMean(x, [2, 3], keepdims=0)
output y
"""
PROGRAM = """
import brazen
engine = brazen.build("m.txt", device="cpu")
for kind in "jpg", "png", "webp":
    assert engine.predict(f"green.{kind}", recipe="imagenet").top[0].index == 1
"""
ON_EVERY_LINUX = r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv|z|gcc_s|stdc\+\+)\.so.*)"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, WHEELS[-1]]
    subprocess.run(install, check=True, capture_output=True)
    (folder / "m.txt").write_text(MODEL)
    for kind in "jpg", "png", "webp":
        Image.fromarray(photos.photo() // 8 + np.uint8([0, 200, 0])).save(folder / f"green.{kind}")
    return folder


def run(site, *command):
    environment = {**os.environ, "PYTHONPATH": str(site), "LD_LIBRARY_PATH": ""}
    done = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_is_small_and_has_the_headers_and_the_licences():
    names = zipfile.ZipFile(WHEELS[-1]).namelist()
    assert WHEELS[-1].stat().st_size < 60e6
    assert {"brazen/include/brazen/runtime.h", "brazen/lib/libbrazen-runtime.so.0"} <= {*names}
    licences = {name.partition("/licenses/bundled/")[2] for name in names}
    inside_vips = {"cgif", "libimagequant", "libultrahdr", "librsvg/THIRDPARTY.yml"}
    assert inside_vips | {"libvips/LICENSE"} <= licences


def test_it_takes_no_library_from_the_machine_that_another_may_lack(site):
    for path in [*(site / "brazen/lib").iterdir(), site / "brazen/_native.abi3.so"]:
        for name, place in re.findall(r"(\S+) => (\S+)", run(site, "ldd", path)):
            assert place.startswith(str(site)) or re.fullmatch(ON_EVERY_LINUX, name), (path, name)


def test_the_command_reads_a_photo(site):
    words = "run m.txt green.webp --recipe imagenet --device cpu --json"
    assert re.search(
        r'"top": ?\[\{"index": ?1', run(site, sys.executable, "-m", "brazen", *words.split())
    )


@pytest.mark.parametrize("order", ["import torchvision{}", "{}import torchvision"])
def test_it_works_beside_pytorch(site, order):
    run(site, sys.executable, "-c", order.format(PROGRAM))
