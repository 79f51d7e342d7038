"""Runs the `brazen` command the way a user does."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BRAZEN_BUILD", ROOT / "build")).absolute()
# `make test` sets this, once it has made the builds of CMakePresets.json that the tests use.
HAS_ALL_BUILDS = "BRAZEN_ALL_BUILDS" in os.environ
SANITIZED_BUILD = ROOT / "build-asan" if HAS_ALL_BUILDS else BUILD


def other_build(preset):
    if not HAS_ALL_BUILDS:
        pytest.skip(f"needs the {preset} build, which `make test` makes")
    return ROOT / f"build-{preset}"


def brazen(*arguments, status=0, env=None, cwd=None):
    """Returns the finished process, once its exit status is the expected one."""
    done = subprocess.run(
        [BUILD / "brazen", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
    )
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def run_tensors(model, inputs, folder, *options):
    """Runs a model on a dict of arrays, and returns a dict of its outputs."""
    folder.mkdir(parents=True, exist_ok=True)
    arguments = []
    for number, (name, array) in enumerate(inputs.items()):
        np.save(path := folder / f"input{number}.npy", np.asarray(array))
        arguments += ["--input", f"{name}={path}"]
    brazen("run", model, *arguments, "-o", folder / "out", *options)
    return {path.stem: np.load(path) for path in (folder / "out").glob("*.npy")}


def error(result, reference):
    """The relative error, or the largest difference from an all-zero reference."""
    result, reference = (np.asarray(array, np.float64) for array in (result, reference))
    assert result.shape == reference.shape
    scale = np.linalg.norm(reference)
    return np.linalg.norm(result - reference) / scale if scale else np.abs(result).max()
