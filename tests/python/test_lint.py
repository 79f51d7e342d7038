"""The linters. They are tests, so that a finding is counted and hides no other result."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT

TIDY_PARTS = 12  # so that workers can share the slowest linter


def lint(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        said = done.stdout + done.stderr
        findings = [line for line in said.splitlines() if ": error: " in line]  # without traces
        pytest.fail("\n".join(findings) or said, pytrace=False)


def c_files():
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output([*listing, "*.[ch]", "*.cu", "*.cuh"], cwd=ROOT, text=True)
    return [ROOT / name for name in names.splitlines() if (ROOT / name).exists()]


def test_clang_format():
    lint("clang-format", "--dry-run", "--Werror", *c_files())


@pytest.mark.parametrize("check", ["check", "format --check"])
def test_ruff(check):
    lint(sys.executable, "-m", "ruff", *check.split())


def test_mypy():
    lint(sys.executable, "-m", "mypy", "bench", "python/brazen")


@pytest.mark.parametrize("part", range(TIDY_PARTS))
def test_clang_tidy(part):
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    files = sorted({Path(command["file"]).resolve() for command in commands} & set(c_files()))
    assert len(files) > 100
    lint("clang-tidy", "--quiet", "-p", BUILD, *files[part::TIDY_PARTS])
