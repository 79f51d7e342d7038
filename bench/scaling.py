"""Shows how a CPU build grows with the number of nodes, and a run's memory with the pixels."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from cpu import brazen

USUAL_BLOCKS = 100  # about 3,000 nodes, as in MoGe-2's ONNX export
BLOCK = """
d{n} = Sub(x{n}, ReduceMean(x{n}, [-1]))
n{n} = Mul(Div(d{n}, Sqrt(Add(ReduceMean(Pow(d{n}, 2.0), [-1]), 1e-6))), f32[16] {{1.{n}}})
q{n} = MatMul(n{n}, f32[16,16] {{0.01{n}}})
k{n} = Transpose(MatMul(n{n}, f32[16,16] {{0.02{n}}}), perm=[0,2,1])
a{n} = MatMul(Softmax(Mul(MatMul(q{n}, k{n}), 0.25)), MatMul(n{n}, f32[16,16] {{0.03{n}}}))
y{n} = Add(x{n}, Add(MatMul(a{n}, f32[16,16] {{0.04{n}}}), f32[16] {{0.1}}))
h{n} = Add(MatMul(y{n}, f32[16,32] {{0.05{n}}}), f32[32] {{0.2}})
g{n} = Mul(Mul(h{n}, Add(Erf(Div(h{n}, 1.4142135)), 1.0)), 0.5)
x{next} = Add(y{n}, MatMul(g{n}, f32[32,16] {{0.0006{n}}}))
"""


def blocks_of_nodes(blocks: int) -> str:
    body = "".join(BLOCK.format(n=n, next=n + 1) for n in range(blocks))
    return f"brazen-graph 1\nx0 = input f32[1,8,16]{body}output x{blocks}\n"


def show_builds(folder: Path) -> None:
    for blocks in (USUAL_BLOCKS, 10 * USUAL_BLOCKS):
        model, text = folder / "graph.txt", blocks_of_nodes(blocks)
        model.write_text(text)
        runs = [brazen(1, "build", model, "-o", folder / "graph.brz") for _ in range(3)]
        seconds, memory = min(run[1] for run in runs), min(run[2] for run in runs)
        print(f"build of {text.count('(')} nodes: {seconds:.2f} s, {memory / 1e6:.0f} MB")


def show_runs(folder: Path, model: str, sides: list[int]) -> None:
    engine, given = folder / "model.brz", folder / "input.npy"
    for side in sides:
        np.save(given, np.zeros((1, 3, side, side), np.float32))
        brazen(2, "build", model, "-o", engine, "--size", f"{side}x{side}")
        _, _, memory = brazen(2, "run", engine, "--input", given, "-o", folder / "out")
        print(f"{model} at {side}x{side}: {memory / 1e6:.0f} MB")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        show_builds(Path(scratch))
        show_runs(Path(scratch), "microsoft/resnet-50", [224, 500, 708])
        show_runs(Path(scratch), "facebook/dinov2-small", [490, 1092, 1554])
    return 0


if __name__ == "__main__":
    sys.exit(main())
