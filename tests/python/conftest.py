"""Fixtures that every test may use, and the closing count."""

import os
import sys

import pytest
from harness import BUILD

sys.path.insert(0, str(BUILD / "python"))  # the brazen package


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps Brazen's cache apart from the user's, while downloaded models stay shared."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("HF_HOME", os.path.join(cache, "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def pytest_unconfigure(config):
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(terminal.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
        )
        counts = f"{passed} passed, {failed + errors} failed"
        terminal.write_line(counts + (f", {skipped} skipped" if skipped else ""))
