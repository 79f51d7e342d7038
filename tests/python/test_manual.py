"""The manual's examples run as they are written, on small stand-ins for the files they name."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import warnings

import numpy as np
import photos
import pytest
import torch
from harness import BUILD, ROOT, brazen, error
from hazards import export
from PIL import Image
from small_models import CASES
from torch import nn

PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    found = re.findall(r"^```(\S*)\n(.*?)^```$", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [text for kind, text in found if kind == language]


def pages_with(language, but=()):
    return [page for page in PAGES if blocks(page, language) and page not in but]


def test_links_lead_to_files_and_headings():
    for page in PAGES.values():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {link}"


class Correlation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        return a

    @staticmethod
    def symbolic(graph, a, b):
        return graph.op("example::Correlation", a, b, radius_i=1)


class Flow(nn.Module):
    def forward(self, a, b):
        return Correlation.apply(a, b)


class Tokens(nn.Module):
    def forward(self, image, num_tokens):
        return image.flatten(2)[..., :num_tokens]


def write_models(folder):
    """A path comes before a hub id, so folders stand in for the hub's models."""

    def place(case, name):
        (scratch := folder / "scratch" / name).mkdir(parents=True)
        (folder / name).parent.mkdir(exist_ok=True)
        return shutil.move(CASES[case].write(scratch)[0], folder / name)

    place("resnet", "microsoft/resnet-50")
    for case, name in ("detr", "facebook/detr-resnet-50"), ("dinov2", "facebook/dinov2-small"):
        settings = '{"do_center_crop": false, "size": {"height": 56, "width": 56}, "resample": 2}'
        (place(case, name) / "preprocessor_config.json").write_text(settings)
    place("depth-anything", "depth-anything/Depth-Anything-V2-Small-hf")
    place("depth-anything-original-v2", "depth_anything_v2_vits.pth")
    place("timesformer", "TimeSformer_divST_8x32_224_K400.pyth")
    moge = place("moge", "moge-2-vitb.pt")
    for name in "moge-2-vits-normal", "moge-2-vitb-normal":
        (folder / "Ruicheng" / name).mkdir(parents=True)
        shutil.copy(moge, folder / "Ruicheng" / name / "model.pt")

    (folder / "resnet").mkdir()
    checkpoint, _ = CASES["resnet-torchvision"].write(folder / "resnet")
    shutil.copy(checkpoint, folder / "checkpoint.pth")
    brazen("export", "checkpoint.pth", "-o", "resnet.onnx", cwd=folder)

    x = torch.zeros(1, 3, 32, 32)
    dynamic = {"input_names": ["input"], "dynamic_axes": {"input": {0: "n", 2: "h", 3: "w"}}}
    export(network(), x, folder / "dynamic.onnx", **dynamic)
    export(network(), x, folder / "fixed.onnx", input_names=["input"])
    torch.onnx.export(Flow(), (x, x), folder / "flow.onnx", input_names=["a", "b"], dynamo=False)
    torch.onnx.export(
        *(Tokens(), (x, torch.tensor(4)), folder / "moge.onnx"),
        input_names=["image", "num_tokens"],
        dynamic_axes={"image": {2: "h", 3: "w"}},
        dynamo=False,
    )


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 2, 1)).eval()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    import pillow_heif  # here, since a run of the GPU tests collects this module too

    folder = tmp_path_factory.mktemp("files")
    with warnings.catch_warnings(action="ignore"):
        write_models(folder)
    (folder / "photos").mkdir()
    pillow_heif.register_heif_opener()
    for name in "photo.jpg", "photo.heic", "photos/one.png", "photos/two.png":
        Image.fromarray(photos.photo()).save(folder / name)
    photos.write_video(folder / "clip.mp4", photos.clip(2))
    for name in "a.npy", "b.npy":
        np.save(folder / name, np.ones((1, 3, 32, 32), np.float32))
    np.ones((1, 3, 518, 518), np.float32).tofile(folder / "x.bin")
    x = torch.randn(1, 3, 32, 32)
    np.savez(folder / "ref.npz", input=x, y=network()(x).detach())
    for name in "engine.brz", "model.brz":
        brazen("build", "dynamic.onnx", "--size", 32, "-o", name, cwd=folder)
    for name in "include", "examples":
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(BUILD)
    return folder


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    shutil.copytree(files, folder := tmp_path / "work", symlinks=True)
    monkeypatch.chdir(folder)
    return folder


# `make` is what runs this. NVIDIA's trtexec is not here, so ours takes its command lines.
PRELUDE = f"""set -e
make() {{ command make --dry-run -C {shlex.quote(str(ROOT))} "$@"; }}
trtexec() {{ brazen trtexec "$@"; }}
"""
MODELS = {"README.md": "fixed.onnx", "precision.md": "resnet.onnx"}


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands_run(page, folder):
    shutil.copy(MODELS.get(page, "dynamic.onnx"), "model.onnx")
    script = "".join(blocks(page, "sh"))
    script = re.sub(r"model.onnx(?= +# a file with fixed shapes)", "fixed.onnx", script)
    path = os.pathsep.join([str(BUILD), os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", PRELUDE + script],
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "NaN" not in done.stderr
    if page == "export.md":  # its check for TensorRT prints an error
        assert float(re.search(r"^\d[\d.e-]+$", done.stdout, re.MULTILINE)[0]) < 1e-2


class Module(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network()

    def forward(self, x):
        return self.layers(x)


# The others need a Mac or a Ray cluster; test_ray.py has one.
@pytest.mark.parametrize("page", pages_with("python", but=["export.md", "serving.md"]))
def test_python_runs(page, folder):
    module, x = Module().eval(), torch.randn(2, 3, 32, 32)
    names = {"torch": torch, "module": module, "model": module, "x": x, "Block": nn.Conv2d}
    for block in blocks(page, "python"):
        exec(block.replace('device="cuda"', 'device="cpu"'), names)
    for name in {"fast", "model_trt", "engine"} & names.keys():
        assert error(names[name](x), module(x).detach()) < 1e-2


C_PROGRAM = """#include <brazen/builder.h>
#include <brazen/vision.h>
#include <stdlib.h>
static float pixels[3 * 224 * 224], numbers[4 * 3 * 3 * 3];
static unsigned char rgb[40 * 60 * 3];
int main(void) {
    brazen_error err = {""};
    brazen_engine *engine;
    brazen_context *context;
    const int height = 40, width = 60;
    const brazen_tensor weights = {"w", BRAZEN_F32, {4, {4, 3, 3, 3}}, numbers};
    %s
    return *err.message;
}
"""
DEPTH_CONTEXT = """brazen_open("depth_anything_v2_vits.pth", NULL, NULL, &engine, &err);
brazen_context_create(engine, NULL, &context, &err);
"""


@pytest.mark.parametrize("page", pages_with("c", but=["plugins.md"]))
def test_c_runs(page, folder):
    start = DEPTH_CONTEXT if page == "vision.md" else ""
    (folder / "main.c").write_text(C_PROGRAM % (start + "".join(blocks(page, "c"))))
    flags = [f"-I{ROOT}/include", f"-L{BUILD}", "-lbrazen", f"-Wl,-rpath,{BUILD}"]
    subprocess.check_call(["cc", "-Werror", "main.c", "-o", "main", *flags])
    assert subprocess.run(["./main"]).returncode == 0


def test_the_plugin_s_table_is_the_example_s():
    (block,) = blocks("plugins.md", "c")
    example = (ROOT / "examples/plugin/correlation.c").read_text()
    assert "".join(block.split()) in "".join(example.split())


def test_the_recipes_are_accepted(folder):
    models = "checkpoint.pth", "moge-2-vitb.pt"
    for model, recipe in zip(models, blocks("recipes.md", "json"), strict=True):
        (folder / "recipe.json").write_text(recipe)
        done = brazen("run", model, "photo.jpg", "--recipe", "recipe.json", "--json")
        assert json.loads(done.stdout).keys() & {"top", "fov_x"}
