"""Every family, in every layout, against code that is not Brazen's."""

import functools

import numpy as np
import pytest
import torch
from harness import error, run_tensors
from small_models import CASES, recorded, shape_text

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}
FAMILIES = ["resnet", "dinov2", "depth-anything", "moge", "timesformer"]
FAMILIES += ["vit", "clip", "siglip", "dinov3", "detr"]
MAPS = ["output", "points", "normal", "mask"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return functools.cache(lambda name: CASES[name].write(tmp_path_factory.mktemp(name)))


def border(array):
    return np.concatenate([array[:, [0, -1]].ravel(), array[:, :, [0, -1]].ravel()])


def check(written, name, shape, folder, device="cpu", precision="fp32"):
    case, (path, reference) = CASES[name], written(name)
    pixels = case.make_input(shape)
    with torch.no_grad():
        expected = reference(torch.from_numpy(pixels)) if reference else recorded(name, shape)
    options = [*case.flags.split(), "--device", device, "--precision", precision, "--no-check"]
    results = run_tensors(path, {case.input_name: pixels}, folder, *options, "--threads", 1)
    assert sorted(results) == sorted(expected)
    for output, result in results.items():
        assert error(result, expected[output]) < TOLERANCES[precision], output
        if output in MAPS:  # a wrong padding shows nowhere else
            assert error(border(result), border(expected[output])) < TOLERANCES[precision], output


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("form", [0, 1], ids=["square", "oblong"])
@pytest.mark.parametrize("name", FAMILIES)
def test_family_matches_on_the_device(written, name, form, precision, device, tmp_path):
    check(written, name, CASES[name].shapes[form], tmp_path, device, precision)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        pytest.param(name, shape, id=f"{name}-{shape_text(shape)}")
        for name, case in CASES.items()
        for shape in case.shapes[2 if name in FAMILIES else 0 :]
    ],
)
def test_variant_matches(written, name, shape, tmp_path):
    check(written, name, shape, tmp_path)
