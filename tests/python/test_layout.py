"""The source tree keeps to docs/architecture.md, and the libraries to their public names."""

import re
import subprocess

import pytest
from harness import BUILD, ROOT


def test_folders_include_only_what_the_architecture_allows():
    page = (ROOT / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|[^|]+\|([^|]*)\|$", page, re.MULTILINE)
    allowed = {folder: {folder, *re.findall(r"\w+", others)} for folder, others in rows}
    sources = list((ROOT / "src").rglob("*.[ch]"))
    assert len(sources) > 100
    for path in sources:
        included = set(re.findall(r'#include "([\w.]+)/', path.read_text()))
        assert included <= allowed[path.relative_to(ROOT / "src").parts[0]], path


@pytest.mark.parametrize("library", ["libbrazen.so", "libbrazen-runtime.so"])
def test_only_public_names_are_exported(library):
    table = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / library], text=True)
    names = [line.split()[-1] for line in table.splitlines()]
    assert "brazen_engine_open" in names
    assert [name for name in names if not name.startswith("brazen_")] == []


@pytest.mark.parametrize("binary", ["brazen", "libtriton_brazen.so"])
def test_no_library_is_loaded_from_the_current_folder(binary, tmp_path):
    """It may be a downloaded model's. Importing OpenCV puts it on LD_LIBRARY_PATH."""
    (tmp_path / "libc.so.6").write_text("not a library")
    command = ["env", "-u", "LD_LIBRARY_PATH", f"--chdir={tmp_path}", "ldd", BUILD / binary]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "libc.so.6 => /" in done.stdout


def test_library_messages_name_options_so_that_every_interface_can_respell_them():
    table = ROOT / "src" / "base" / "option_names.c"
    known = set(re.findall(r'^    \{"([^"]+)"', table.read_text(), re.MULTILINE))
    # These hold a whole shell command, a compiler's flags and CSS.
    with_flags = {table.name, "no_plan.c", "nvrtc.c", "page.c"}
    named = set()
    for path in (ROOT / "src").rglob("*.c"):
        if path.is_relative_to(ROOT / "src" / "cli") or path.name in with_flags:
            continue
        literals = re.findall(
            r'^\s*//.*|\'(?:\\.|.)\'|"((?:\\.|[^"\\\n])*)"', path.read_text(), re.M
        )
        text = re.sub(r"`(brazen|pip|git|hf) [^`]*`", "", "".join(literals))
        assert not re.search(r"(?<![\w-])--[a-z]", text), path
        if not path.is_relative_to(ROOT / "src" / "graph"):  # these name ONNX's attributes
            named |= set(re.findall(r"`([a-z][^`=]*)[^`]*`", text))
    assert len(named) > 20 and named <= known
