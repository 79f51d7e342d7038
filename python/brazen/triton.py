"""Serves a model on NVIDIA's Triton Inference Server: python -m brazen.triton MODEL.

Options that are not listed here go to tritonserver.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from . import _native
from ._engine import Engine, build
from ._errors import Error, InputError

BACKEND = Path(_native.library_path()).with_name("libtriton_brazen.so")


def find_server() -> str:
    """The one on the PATH, or else the one in NVIDIA's nvidia-pytriton package."""
    if program := shutil.which("tritonserver"):
        return program
    package = importlib.util.find_spec("pytriton")
    if not package or not package.origin:
        raise InputError("no tritonserver was found; run: pip install --no-deps nvidia-pytriton")
    return str(Path(package.origin).parent / "tritonserver" / "bin" / "tritonserver")


def _write_model(
    engine: Engine, folder: Path, options: argparse.Namespace, **parameters: object
) -> None:
    (folder / "1").mkdir(parents=True)
    engine.save(folder / "1" / "model.brz")
    # Triton looks for a back end beside the model too, where it is far from libbrazen.
    (folder / BACKEND.name).symlink_to(BACKEND.resolve())
    kind, _, ordinal = engine.device.partition(":")
    place = "KIND_CPU" if kind == "cpu" else f"KIND_GPU gpus: [{ordinal}]"
    parameters["threads"] = max(len(os.sched_getaffinity(0)) // options.instances, 1)
    lines = [
        'backend: "brazen"',
        f"max_batch_size: {options.max_batch}",
        f"instance_group {{ count: {options.instances} kind: {place} }}",
    ]
    for key, value in parameters.items():
        # Each byte in octal, so that no text can end the string.
        escaped = "".join(f"\\{byte:03o}" for byte in str(value).encode())
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{escaped}" }} }}')
    (folder / "config.pbtxt").write_text("\n".join(lines) + "\n")


def _build(options: argparse.Namespace) -> Engine:
    chosen = {key: vars(options)[key] for key in ("device", "precision", "samples", "recipe")}
    given: Any = {key: value for key, value in chosen.items() if value}
    try:
        return build(options.model, **given)
    except InputError:  # the batch may be all that the model leaves open
        return build(options.model, **given, batch=1)


def _serve(options: argparse.Namespace, others: list[str], folder: Path) -> int:
    if options.instances < 1 or options.max_batch < 0:
        raise InputError("--instances must be 1 or more, and --max-batch not negative")
    if options.name in ("", ".", "..") or "/" in options.name:
        raise InputError(f"--name is '{options.name}', expected a word that can name a folder")
    server = find_server()
    engine = _build(options)
    kind = {"takes": "photos"} if options.photos or options.recipe else {}
    if options.recipe:
        kind["recipe"] = options.recipe
    _write_model(engine, folder / "models" / options.name, options, **kind)
    addresses = [f"--{protocol}-address={options.host}" for protocol in ("http", "grpc", "metrics")]
    libraries = [str(BACKEND.parent), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    process = subprocess.Popen(
        [server, f"--model-repository={folder / 'models'}", *addresses, *others],
        env={**os.environ, "LD_LIBRARY_PATH": ":".join(libraries)},
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: process.send_signal(received))
    return process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m brazen.triton", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("model", help="an engine, or anything that `brazen build` takes")
    parser.add_argument("--name", default="model", help="what clients ask for (default: model)")
    parser.add_argument("--host", default="127.0.0.1", help="where to listen (default: loopback)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", help="as for `brazen build`, such as int8")
    parser.add_argument("--samples", action="append", help="to calibrate and check on")
    parser.add_argument("--photos", action="store_true", help="take encoded photos, not tensors")
    parser.add_argument("--recipe", help="for those: a name or JSON (default: the model's own)")
    parser.add_argument("--instances", type=int, default=1, help="how many batches run at once")
    parser.add_argument("--max-batch", type=int, default=0, help="default: 8 if the model batches")
    options, others = parser.parse_known_args()
    try:
        with tempfile.TemporaryDirectory(prefix="brazen-") as folder:
            return _serve(options, others, Path(folder))
    except Error as error:
        print(f"brazen: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
