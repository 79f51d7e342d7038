"""Runs the cmocka programs. Those that need no GPU run under ASan and UBSan in `make test`."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT

SANITIZED = Path(os.environ.get("BRAZEN_SANITIZED_BUILD", BUILD))


def programs(kind):
    return sorted(path.stem for path in (ROOT / "tests" / kind).glob("test_*.c"))


def run(program):
    done = subprocess.run([program], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]


@pytest.mark.parametrize("name", programs("c"))
def test_c_program(name):
    run(SANITIZED / "tests" / "c" / name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", programs("gpu"))
def test_gpu_program(name):
    run(BUILD / "tests" / "gpu" / name)
