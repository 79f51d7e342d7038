"""The tools of docs/debugging.md: dumps of each stage, and switching passes off."""

import json
import re

import pytest
import torch
from harness import ROOT, brazen, error, run_tensors
from hazards import TOKENS, WIDTH, Block, export

PAGE = (ROOT / "docs" / "debugging.md").read_text()
PASSES = re.findall(r"^\| `([\w-]+)` \| (`.*?`) \|", PAGE, re.MULTILINE)


def node_ops(text):
    return re.findall(r"^v\S+(?:, v\S+)* = ([A-Z]\w+)\(", text, re.MULTILINE)


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    torch.manual_seed(0)
    model, x = Block(), torch.randn(1, TOKENS, WIDTH)
    return export(model, x, tmp_path_factory.mktemp("block") / "m.onnx"), x, model(x).detach()


def tactics(*arguments):
    plan = json.loads(brazen("inspect", *arguments, "--layers", "--json").stdout)["plans"][0]
    return [step["tactic"] for step in plan["steps"]]


def test_the_page_lists_every_pass_and_rule():
    source = (ROOT / "src" / "passes" / "optimize.c").read_text()
    found = re.findall(r"^static const bz_rule (\w+)\[\] = \{(.*?)\};", source, re.M | re.S)
    assert len(found) > 10
    rules = {name: re.findall(r'"([\w-]+)"', body) for name, body in found}
    assert {name: re.findall(r"[\w-]+", listed) for name, listed in PASSES} == rules


def test_the_pages_example_goes_through_the_stages_as_shown(tmp_path):
    (tmp_path / "tiny.txt").write_text(
        re.search(r"^brazen-graph 1\n.*?(?=```)", PAGE, re.M | re.S)[0]
    )
    options = ["--target", "sm_90", "--device", "cpu", "--no-check", "--dump", "stages"]
    brazen("build", "tiny.txt", *options, cwd=tmp_path)
    folder = tmp_path / "stages" / "plan-1"
    shown = re.findall(r"In `\d\d-(\w+)\.txt`,.*?\n```\n(.*?)```", PAGE, re.S)
    assert len(shown) >= 4
    for stage, text in shown:
        (path,) = folder.glob(f"*-{stage}.txt")
        assert node_ops(path.read_text()) == node_ops(text) != []

    rows = [line.split(None, 7) for line in (folder / "steps.txt").read_text().splitlines()[1:]]
    assert [row[7] for row in rows] == tactics(tmp_path / "tiny_16x16.brz", "--device", "cpu")
    for _, name, registers, spilled, *_ in rows:
        source = (folder / name).read_text()
        assert 8 <= int(registers) <= 255 and f"Used {registers} registers" in source
        assert int(spilled) >= 0 and "__global__" in source


def test_any_pass_can_be_switched_off_and_the_results_stay(block, tmp_path):
    path, x, expected = block
    for name, _ in PASSES:
        options = ["--device", "cpu", "--precision", "fp16", "--no-check", "--skip-passes", name]
        assert error(run_tensors(path, {"x": x}, tmp_path, *options)["y"], expected) < 3e-3, name


def test_a_skipped_rule_is_missing_from_the_plan_and_from_later_ones(tmp_path):
    text = "brazen-graph 1\nx = input f32[?,8]\ny = Relu(Softmax(x))\noutput y\n"
    (path := tmp_path / "m.txt").write_text(text)
    options = ["--device", "cpu", "--batch", 2]
    assert len(tactics(path, *options)) == 1
    brazen(
        "build", path, *options, "--skip-passes", "gelu,fuse", "-o", engine := tmp_path / "m.brz"
    )
    assert len(tactics(engine, "--device", "cpu")) == 2
    timing = ["--batch", 3, "--layers", "--json", "--duration", 0.01, "--warm-up", 0]
    assert len(json.loads(brazen("bench", engine, "--device", "cpu", *timing).stdout)["steps"]) == 2
    refusal = brazen("build", path, "--skip-passes", "fuse,fuze", status=2).stderr
    assert "--skip-passes names 'fuze'" in refusal
