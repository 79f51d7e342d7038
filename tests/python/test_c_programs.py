"""Runs the cmocka programs. `make test` runs those that need no GPU under sanitizers."""

import os
import subprocess

import pytest
from harness import BUILD, ROOT, SANITIZED_BUILD, other_build

KERNEL_PARTS = 16


def programs(kind):
    return sorted(path.stem for path in (ROOT / "tests" / kind).glob("test_*.c"))


def run(*command, **variables):
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout


@pytest.mark.parametrize("name", programs("c"))
def test_c_program(name):
    run(SANITIZED_BUILD / "tests" / "c" / name)


@pytest.mark.parametrize("name", (ROOT / "tests" / "c" / "threaded.txt").read_text().split())
def test_threads_do_not_race(name):
    program = other_build("tsan") / "tests" / "c" / name
    # GCC's ThreadSanitizer cannot cope with the wide address randomisation of recent kernels.
    fixed_addresses = "setarch", "--addr-no-randomize"
    run(*fixed_addresses, program, TSAN_OPTIONS="halt_on_error=1 die_after_fork=0")


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(set(programs("gpu")) - {"test_kernels"}))
def test_gpu_program(name):
    run(BUILD / "tests" / "gpu" / name)


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["plain", "memcheck"])
@pytest.mark.parametrize("part", range(KERNEL_PARTS))
def test_kernels(part, tool):
    """The run under compute-sanitizer comes second, and finds the kernels in the cache."""
    program = BUILD / "tests" / "gpu" / "test_kernels"
    sanitizer = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=1",
        "--report-api-errors=no",
    ]
    cases = run(program, "--list").split()[part::KERNEL_PARTS]
    assert cases
    run(*([] if tool == "plain" else sanitizer), program, *cases)
