"""A quick run of each fuzz target on its seeds and on mutants of them, the same in every run.

`make test` runs them under ASan and UBSan. `make fuzz` runs libFuzzer, for much longer.
"""

import subprocess

import pytest
from fuzz_seeds import SEEDS, write_seeds
from harness import SANITIZED_BUILD

MUTANTS = {"checkpoint": 60, "engine": 300, "graph_text": 20, "npy": 2000, "onnx": 20}


@pytest.mark.parametrize("target", SEEDS)
def test_no_mutant_breaks_the_parser(target, tmp_path):
    seeds = write_seeds(target, tmp_path)

    def accepted(mutants):
        command = [SANITIZED_BUILD / "tests" / "fuzz" / f"fuzz_{target}", str(mutants), *seeds]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[-6000:]
        return int(done.stdout.split()[0])

    # ONNX's own cases include some that Brazen refuses, such as those with strings.
    assert 0.9 * len(seeds) <= accepted(0) < accepted(MUTANTS.get(target, 500))
