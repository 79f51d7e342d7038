"""What surrounds the network on the CPU, small and large: a first answer, a call, a checked build,
and a new size beside many cached plans. Each should grow no faster than its work.

Times are of the processor and one thread, so that a busy machine changes them little.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from cpu import BRAZEN
from scaling import blocks_of_nodes

sys.path.insert(0, str(BRAZEN.parent / "python"))
import brazen

ON_CPU = ["--device", "cpu", "--threads", "1", "--quiet"]
ANY_SIZE = "brazen-graph 1\nx = input f32[1,?]\ny = Relu(x)\noutput y\n"


def in_command(*words: object) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run([BRAZEN, *map(str, words), *ON_CPU], check=True, stdout=subprocess.DEVNULL)
    return used() - before


def in_python(call: Callable[[], object]) -> float:
    before = time.thread_time()
    call()
    return time.thread_time() - before


def least(measure: Callable[[], float], rounds: int = 3) -> float:
    return min(measure() for _ in range(rounds))


def measure_model(folder: Path, blocks: int) -> dict[str, float]:
    model, engine, given = folder / "graph.txt", folder / "graph.brz", folder / "x.npy"
    model.write_text(blocks_of_nodes(blocks))
    x = np.zeros((1, 8, 16), np.float32)
    np.save(given, x)
    build = ["build", model, "-o", engine]
    checked = least(lambda: in_command(*build, "--precision", "fp16"), 2)
    plain = least(lambda: in_command(*build))
    in_c = subprocess.check_output([BRAZEN, "bench", engine, "--json", "--duration", ".2", *ON_CPU])
    loaded = brazen.load(engine, "cpu", threads=1)
    return {
        "A build": plain,
        "A checked FP16 build": checked,
        "A first answer from an engine, by the command": least(
            lambda: in_command("run", engine, "--input", given, "-o", folder / "out")
        ),
        "The same in Python": least(
            lambda: in_python(lambda: brazen.load(engine, "cpu", threads=1)(x))
        ),
        "A call in C": json.loads(in_c)["min_ms"] / 1e3,
        "A call in Python": least(lambda: in_python(lambda: loaded(x)), 200),
    }


def measure_new_sizes(folder: Path, counts: list[int]) -> list[dict[str, float]]:
    """The engine's plans are cached in its process and on disk."""
    model, path, given = folder / "any.txt", folder / "any.brz", folder / "any.npy"
    model.write_text(ANY_SIZE)
    in_command("build", model, "-o", path, "--shapes", "x:1x1")
    engine, columns = brazen.load(path, "cpu", threads=1), []
    seconds: list[float] = []
    for count in counts:
        while len(seconds) < count:
            seconds.append(in_python(partial(engine, np.zeros((1, 2 + len(seconds)), np.float32))))
        by_command = []
        for extra in range(5):
            np.save(given, np.zeros((1, 100 * count + extra), np.float32))
            by_command.append(in_command("run", path, "--input", given, "-o", folder / "out"))
        last = statistics.median(seconds[-9:])
        columns.append({"A new size, in Python": last, "The same by the command": min(by_command)})
    return columns


def print_table(titles: list[str], columns: list[dict[str, float]]) -> None:
    print("| ms | " + " | ".join(titles) + " |\n" + "|---" * (len(titles) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(f"{1e3 * each[name]:.3g}" for each in columns) + " |")
    print()


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        blocks, plans = [1, 11, 110], [10, 100, 1000]
        print_table(
            [f"{blocks_of_nodes(count).count('('):,} nodes" for count in blocks],
            [measure_model(Path(scratch), count) for count in blocks],
        )
        print_table(
            [f"{count:,} plans" for count in plans], measure_new_sizes(Path(scratch), plans)
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
