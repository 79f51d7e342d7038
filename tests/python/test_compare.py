"""brazen compare: against FP32, another model and stored tensors, by output and by layer."""

import base64
import io
import json
import pickle
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
import torch
import transformers
from harness import brazen, run_tensors
from hazards import TOKENS, WIDTH, Block, Function, export, hazard
from PIL import Image
from safetensors.torch import save_file
from torch import nn


def blocks():
    torch.manual_seed(0)
    return hazard(Block(), Block(), Block())


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    model, x = blocks(), torch.randn(1, TOKENS, WIDTH)
    return export(model, x, tmp_path_factory.mktemp("case") / "model.onnx"), x, model(x).detach()


def compare(*arguments, status=0):
    return json.loads(brazen("compare", *arguments, "--json", status=status).stdout)


def test_the_figures_are_numpys(case, tmp_path):
    model, x, y = case
    wrong = (y + 0.01 * torch.randn_like(y)).numpy()
    np.savez(tmp_path / "wrong.npz", x=x, y=wrong)
    options = ["--precision", "fp32"]
    report = compare(model, "--reference", tmp_path / "wrong.npz", *options, status=1)
    y, wrong = y.numpy().astype("f8").ravel(), wrong.astype("f8").ravel()
    expected = {
        "error": np.linalg.norm(y - wrong) / np.linalg.norm(wrong),
        "max_abs": np.abs(y - wrong).max(),
        "mse": np.mean((y - wrong) ** 2),
        "cosine": y @ wrong / np.linalg.norm(y) / np.linalg.norm(wrong),
        "non_finite": 0,
    }
    (output,) = report["outputs"]
    assert {key: output[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert not report["passed"]
    brazen("compare", model, "--reference", tmp_path / "wrong.npz", "--tolerance", 0.5, *options)


def test_a_large_output_is_measured_as_a_whole(tmp_path):
    """It is summed in parts, which end within a channel. One channel dwarfs the others."""
    torch.manual_seed(0)
    x = torch.randn(3, 9, 211, 199)
    x[:, 4] *= 1000
    wrong = 2 * x + 0.1 * torch.randn_like(x)
    model = export(Function(lambda x: 2 * x), x, tmp_path / "model.onnx")
    np.savez(tmp_path / "wrong.npz", x=x, y=wrong)
    options = ["--reference", tmp_path / "wrong.npz", "--precision", "fp32"]
    (output,) = compare(model, *options, status=1)["outputs"]
    difference, ordinary = (2 * x - wrong).double(), [0, 1, 2, 3, 5, 6, 7, 8]
    expected = {
        "error": difference.norm() / wrong.double().norm(),
        "hidden_error": difference[:, ordinary].norm() / wrong[:, ordinary].double().norm(),
        "max_abs": difference.abs().max(),
    }
    for key, right in expected.items():
        assert output[key] == pytest.approx(right.item(), rel=1e-5)


@pytest.mark.parametrize(("off_by", "status"), [(5e-4, 0), (2e-3, 1)])
def test_fp32_is_held_to_a_thousandth(case, off_by, status, tmp_path):
    model, x, y = case
    np.savez(tmp_path / "off.npz", x=x, y=y * (1 + off_by))
    options = ["--reference", tmp_path / "off.npz", "--precision", "fp32"]
    assert compare(model, *options, status=status)["tolerance"] == 1e-3


def dump(content, path):
    path.write_bytes(pickle.dumps(content))


WRITERS = {
    "safetensors": lambda x, y, path: save_file({"x": x, "y": y}, path),
    "npz": lambda x, y, path: np.savez(path.open("wb"), y=y, x=x),
    "compressed-npz": lambda x, y, path: np.savez_compressed(path.open("wb"), x, y),
    "float64-npz": lambda x, y, path: np.savez(path.open("wb"), x=x.double(), y=y.double()),
    "torch-dict": lambda x, y, path: torch.save({"x": x, "y": y}, path),
    "torch-nested": lambda x, y, path: torch.save({"inputs": {"x": x}, "outputs": {"y": y}}, path),
    "torch-tuple": lambda x, y, path: torch.save(((x,), (y,)), path),
    "pickled-tuple": lambda x, y, path: dump((x.numpy(), y.numpy()), path),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_reference_files_are_told_apart_by_content(case, kind, tmp_path):
    model, x, y = case
    options = ["--reference", tmp_path / "reference", "--device", "cpu", "--tolerance", 1e-5]
    WRITERS[kind](x, y, tmp_path / "reference")
    assert compare(model, *options)["passed"]
    WRITERS[kind](x, -y, tmp_path / "reference")
    assert compare(model, *options, status=1)["outputs"][0]["cosine"] == pytest.approx(-1)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (lambda x, y: {"pixels": x, "y": y}, "no tensor for the input 'x'; it has 'pixels', 'y'"),
        (lambda x, y: {"x": x, "z": y}, "none of the model's outputs, such as 'y'"),
        (lambda x, y: {"x": x, "y": y[:, 1:]}, "shape 1x24x64, but its reference has 1x23x64"),
        (lambda x, y: {"x": x[:, 1:], "y": y}, "input 'x' has shape 1x23x64, expected 1x24x64"),
    ],
)
def test_a_reference_that_does_not_fit_is_no_pass(case, tensors, message, tmp_path):
    model, x, y = case
    np.savez(tmp_path / "r.npz", **tensors(x, y))
    assert message in brazen("compare", model, "--reference", tmp_path / "r.npz", status=2).stderr


def test_a_truncated_reference_is_named(case, tmp_path):
    model, x, y = case
    np.savez(path := tmp_path / "cut.npz", x=x, y=y)
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut.npz" in brazen("compare", model, "--reference", path, status=2).stderr


def test_nan_never_passes_but_equal_infinities_do(tmp_path):
    x = torch.tensor([[1.0, 0.0, 4.0, 9.0]])
    model = export(Function(torch.log), x, tmp_path / "log.onnx")
    options = ["--reference", tmp_path / "r.npz", "--tolerance", 1e30]
    np.savez(tmp_path / "r.npz", x=x, y=x.log())
    assert compare(model, *options)["passed"]
    np.savez(tmp_path / "r.npz", x=-x, y=(-x).log())
    (output,) = compare(model, *options, status=1)["outputs"]
    assert output["non_finite"] == 3 and output["error"] is None


def test_an_all_zero_reference_gives_the_largest_difference(tmp_path):
    x = torch.tensor([[0.5, -0.25, 0.0]])
    np.savez(tmp_path / "r.npz", x=x, y=0 * x)
    model = export(Function(torch.neg), x, tmp_path / "neg.onnx")
    assert compare(model, "--reference", tmp_path / "r.npz", status=1)["outputs"][0]["error"] == 0.5


def test_top_classes_are_counted(tmp_path):
    x = torch.eye(4)
    np.savez(tmp_path / "r.npz", x=x, y=x[[0, 1, 2, 2]])
    model = export(nn.ReLU(), x, tmp_path / "relu.onnx")
    (output,) = compare(model, "--reference", tmp_path / "r.npz", status=1)["outputs"]
    assert output["top_agreement"] == 0.75


@pytest.mark.parametrize("module", ["hazard.0.k", "hazard.1.proj", "hazard.2.fc1"])
def test_an_altered_weight_is_traced_to_its_layer(case, module, tmp_path):
    trace_altered_weight(case, module, "fp32", "cpu", tmp_path)


def test_an_altered_weight_is_traced_in_fp16_too(case, device, tmp_path):
    trace_altered_weight(case, "hazard.1.proj", "fp16", device, tmp_path)


def trace_altered_weight(case, module, precision, device, tmp_path):
    altered = blocks()
    altered.get_submodule(module).weight.data[3] += 1
    altered.get_submodule(module).weight.data[5] *= -1
    path = export(altered, case[1], tmp_path / "altered.onnx")
    options = ["--layers", "--device", device, "--precision", precision, "--tolerance", 4e-3]
    last = brazen("compare", path, case[0], *options, status=1).stdout.splitlines()[-1]
    assert last.startswith("the error first jumps at") and module in last


def test_inner_tensors_of_a_reference_are_matched_by_module(case, tmp_path):
    path, x, _ = case
    model, tensors = blocks(), {"x": x, "no.such.layer": x + 1}
    model.hazard[1].fc2.bias.data += 0.2
    for name in "hazard.0", "hazard.1", "hazard.1.v":
        model.get_submodule(name).register_forward_hook(
            lambda _, __, output, name=name: tensors.update({name: output.detach()})
        )
    tensors["y"] = model(x).detach()
    save_file(tensors, tmp_path / "r.safetensors")
    options = ["--reference", tmp_path / "r.safetensors", "--layers", "--device", "cpu"]
    report = compare(path, *options, status=1)
    names = [layer["name"] for layer in report["layers"]]
    assert names == ["hazard.0", "hazard.1.v", "hazard.1", "y"]
    assert names[report["first_jump"]] == "hazard.1" and report["unmatched"] == ["no.such.layer"]


def test_an_export_is_compared_with_its_checkpoint(tmp_path):
    class Wrapper(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x).logits

    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1], "num_labels": 5}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)).eval()
    model.save_pretrained(tmp_path / "checkpoint")
    x = torch.zeros(1, 3, 32, 32)
    export(Wrapper(model), x, tmp_path / "right.onnx")
    wrong_module = "resnet.encoder.stages.0.layers.1.layer.1.convolution"
    model.get_submodule(wrong_module).weight.data *= 2
    export(Wrapper(model), x, tmp_path / "wrong.onnx")

    report = compare(
        tmp_path / "right.onnx", tmp_path / "checkpoint", "--layers", "--device", "cpu"
    )
    assert len(report["layers"]) > 10 and report["first_jump"] is None
    options = ["--reference", tmp_path / "checkpoint", "--layers", "--device", "cpu"]
    done = brazen("compare", tmp_path / "wrong.onnx", *options, status=1)
    assert wrong_module in done.stdout.splitlines()[-1]


def test_results_have_the_same_bits_with_layers_on_and_in_every_process(case, device, tmp_path):
    model, x, _ = case
    engine, on = tmp_path / "engine.brz", ["--device", device]
    brazen("build", model, "-o", engine, "--precision", "fp16", *on)
    runs = [
        run_tensors(engine, {"x": x}, tmp_path, *on, "--threads", 1 + run % 3)["y"]
        for run in range(10)
    ]
    assert len({run.tobytes() for run in runs}) == 1
    # The output is also a layer, read from the run that stops after each kernel.
    np.savez(tmp_path / "r.npz", x=x, y=runs[0], after=runs[0])
    report = compare(engine, "--reference", tmp_path / "r.npz", "--layers", *on)
    assert [row["max_abs"] for row in report["outputs"] + report["layers"]] == [0, 0]


def test_a_stripped_engine_needs_something_to_compare_with(case, tmp_path):
    brazen("build", case[0], "-o", engine := tmp_path / "engine.brz", "--strip")
    assert "--strip" in brazen("compare", engine, status=2).stderr
    assert len(compare(engine, case[0], "--layers")["layers"]) > 20


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    name = "<script>alert(1)</script>&\"'"
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))
    x = torch.randn(1, 3, 20, 30)
    path = export(model, x, tmp_path / "model.onnx", output_names=[name])
    graph = onnx.load(path)
    graph.graph.node[0].name = "/<b>bold/Conv"
    onnx.save(graph, path)
    y = model(x).detach().numpy()
    y[0, 0, 2, 5] += 1
    np.savez(tmp_path / "r.npz", x, y)
    options = ["--reference", tmp_path / "r.npz", "--report", tmp_path / "page.html"]
    brazen("compare", path, *options, "--device", "cpu", status=1)

    page = Page(tmp_path / "page.html")
    assert name in page.text and "<b>bold" in page.text and "Failed" in page.text
    assert "script" not in {tag for tag, _ in page.tags}
    links = [
        value for _, given in page.tags for key, value in given.items() if key in ("src", "href")
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    result, reference, difference = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(link.split(",")[1]))))
        for link in links
        if link.startswith("data:")
    )
    shades = 255 * (y[0, 0] - y.min()) / np.ptp(y)
    assert np.abs(reference[..., 0] - shades).max() <= 0.51
    assert np.argwhere(difference[..., 0]).tolist() == [[2, 5]]
    assert result[2, 5, 0] < reference[2, 5, 0]
