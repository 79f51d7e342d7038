"""Fixtures that every test may use, and the closing count."""

import fcntl
import os
import re
import sys

import pytest
from harness import BUILD

sys.path.insert(0, str(BUILD / "python"))  # the brazen package

# Workers share the cores, so nothing should spin on one. The references keep to one thread, and
# Brazen to its default.
os.environ |= {"OMP_WAIT_POLICY": "passive", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def pytest_ignore_collect(collection_path, config):
    """A run of the GPU's tests imports only their files, and so needs fewer packages."""
    if re.match(r"gpu($| and )", config.option.markexpr) and collection_path.match("test_*.py"):
        has_gpu_tests = re.search(r"mark\.gpu|[(,]\s*device\s*[,)]", collection_path.read_text())
        return None if has_gpu_tests else True


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps Brazen's cache apart from the user's, while downloaded models stay shared."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("HF_HOME", os.path.join(cache, "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def share_of_the_gpu(request, tmp_path_factory):
    """A test that is marked `whole_gpu` waits until no other worker is in a GPU test."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    with open(tmp_path_factory.getbasetemp().parent / "gpu.lock", "w") as lock:
        alone = request.node.get_closest_marker("whole_gpu")
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def pytest_collection_modifyitems(items):
    """Those tests go last, where few others are left to wait for."""
    items.sort(key=lambda item: item.get_closest_marker("whole_gpu") is not None)


def pytest_unconfigure(config):
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(terminal.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
        )
        counts = f"{passed} passed, {failed + errors} failed"
        terminal.write_line(counts + (f", {skipped} skipped" if skipped else ""))
