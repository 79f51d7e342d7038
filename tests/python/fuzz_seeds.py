"""Small valid files for each fuzz target.

python tests/python/fuzz_seeds.py FOLDER writes them to FOLDER/TARGET/, for libFuzzer.
"""

import io
import json
import struct
import sys
import tempfile
from pathlib import Path

import checkpoints
import numpy as np
import onnx
import torch
from checkpoint_files import WRITERS, training, without_checksums
from harness import brazen
from onnx import numpy_helper, parser
from safetensors.torch import load_file
from small_models import CASES, depth_anything_shapes

NEXT_PART = b"\n--part--\n"
NODE_CASES = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"

NETWORK = """brazen-graph 1
x = input f32[1,4,6,6]
w = const f32[8,4,3,3] {0.5}
module "stem"
c = Relu(Conv(x, w, pads=[1,1,1,1], strides=[1,1])) as "/stem/Conv"
d = Conv(c, f32[8,1,3,3] {0.25}, group=8)
p = MaxPool(Resize(d, _, [1.0,1,2,2], mode="linear"), kernel_shape=[2,2], strides=[2,2])
t = Transpose(Reshape(p, [1,8,-1]), perm=[0,2,1])
n = MatMul(LayerNormalization(t, f32[8] {1}), f32[8,8] {-1})
y = Softmax(Attention(n, n, t, q_num_heads=2, kv_num_heads=2))
output y
"""
INDEXING = """brazen-graph 1
x = input f32[3,5]
i = input i64[2]
g = Concat(Gather(x, i), Pad(x, [1,0,0,0], mode="edge"), axis=0)
top, places = TopK(CumSum(g, 1), [2])
m = MatMul(g, Transpose(g))
s = ScatterElements(x, i64[1,2] {0, 2}, f32[1,2] {1, nan})
output places
sum = ReduceSum(Cast(m, to="f16"), [1])
output total = sum
output s
"""
BRANCHES = """brazen-graph 1
"a \\"b\\"\\x01" = input f16[2,12]  # a comment
w = const f32[2,12] @0
y = If(Less(Size(w), 99), then_branch={
    sum = Add(w, Cast("a \\"b\\"\\x01", to="f32"))
    output sum
}, else_branch={
    z = ConstantOfShape([2,12], value=f32[1] {-inf})
    output z
})
left, right = Split(y, axis=1, num_outputs=2)
output left
"""
FUNCTIONS = """<ir_version: 10, opset_import: ["": 13, "own": 1]>
g (float[2,3] x) => (float[2,3] y) <bool yes = {1}> {
    y = If(yes) <then_branch = a () => (float[2,3] z) { z = own.Scale<by = 2.0>(x) },
                 else_branch = b () => (float[2,3] z) { z = Softmax<axis = 0>(x) }>
}
<domain: "own", opset_import: ["": 13]>
Scale <by> (a) => (b) { c = Constant<value_float: float = @by>() b = Mul(a, c) }
"""


def npy_seeds(_):
    arrays = np.arange(6.0).reshape(2, 3), np.ones((2, 1, 3), ">f2", "F"), np.array(True)
    for array, version in zip((*arrays, np.ones((0, 4), "u8")), (1, 2, 3, 1), strict=True):
        np.lib.format.write_array(stream := io.BytesIO(), array, (version, 0))
        yield stream.getvalue()


def onnx_cases():
    """The first of ONNX's own tests for each op, with inputs after the first as constants."""
    seen = set()
    for folder in sorted(NODE_CASES.iterdir()):
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        if len(graph.node) != 1 or graph.node[0].op_type in seen:
            continue
        for number, value in reversed(list(enumerate(graph.input))[1:]):
            if value.type.HasField("tensor_type"):
                graph.initializer.append(
                    onnx.load_tensor(folder / f"test_data_set_0/input_{number}.pb")
                )
                graph.initializer[-1].name = graph.input.pop(number).name
        if model.ByteSize() < 2000:
            seen.add(graph.node[0].op_type)
            yield model


def onnx_seeds(folder):
    yield from (model.SerializeToString() for model in onnx_cases())
    yield (model := parser.parse_model(FUNCTIONS)).SerializeToString()
    model.graph.initializer.append(numpy_helper.from_array(np.ones(40, "f4"), "outside"))
    model.graph.output.add().name = "outside"
    onnx.save(model, folder / "m", save_as_external_data=True, location="data", size_threshold=99)
    yield (folder / "m").read_bytes() + NEXT_PART + (folder / "data").read_bytes()


def node_as_text(model):
    def tensor(dtype, shape):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(dtype)
        name = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
        return f"{name}[{','.join(map(str, shape))}]"

    graph, node, lines = model.graph, model.graph.node[0], ["brazen-graph 1"]
    for value in graph.input:
        kind = value.type.tensor_type
        shape = [axis.dim_value for axis in kind.shape.dim]
        lines.append(f"{value.name} = input {tensor(kind.elem_type or 1, shape)}")
    for value in graph.initializer:
        numbers = ", ".join(map(str, 1 * numpy_helper.to_array(value).ravel()))
        lines.append(f"{value.name} = const {tensor(value.data_type, value.dims)} {{{numbers}}}")
    operands = [name or "_" for name in node.input]
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        operands.append(f"{attribute.name}={json.dumps(value, default=lambda v: str(v)[2:-1])}")
    lines.append(f"{', '.join(node.output)} = {node.op_type}({', '.join(operands)})")
    return "\n".join([*lines, f"output {node.output[0]}\n"])


def graph_text_seeds(_):
    for text in NETWORK, INDEXING, BRANCHES, *map(node_as_text, onnx_cases()):
        yield text.encode()


def hollow(weights):
    """Every tensor is one number, expanded, so that a whole model takes a few kilobytes."""
    one = torch.ones(1)
    return {name: one[0].expand(tuple(getattr(t, "shape", t))) for name, t in weights.items()}


def checkpoint_seeds(folder):
    path = folder / "seed"
    weights = {"a.weight": torch.ones(2, 3, 1, 2), "b": torch.ones(3, 2), "c": torch.tensor(7)}
    for name, write in WRITERS.items():
        if "sharded" not in name:
            write(weights, path)
            yield path.read_bytes()
    WRITERS["safetensors"](weights, path)
    yield b'{"weight_map": {"b": "config.json"}}' + NEXT_PART + path.read_bytes()

    moge = checkpoints.moge_config("s", [64, 4, 4, 4, 4])
    moge["encoder"]["intermediate_layers"] = [0]
    del moge["normal_head"], moge["mask_head"]
    clips = hollow(checkpoints.timesformer_weights(64, 1, 2, 2, 3))
    without_checksums(training(weights), path)
    yield path.read_bytes()
    for content in (
        {"model_config": moge, "model": hollow(checkpoints.moge_weights(moge, 64, 1))},
        {"model_state": clips, "cfg": "DATA:\n  SAMPLING_RATE: 8\n"},
        hollow(depth_anything_shapes(depth=4)),
    ):
        WRITERS["sequence"](content, path)
        yield path.read_bytes()
    processor = {"size": {"shortest_edge": 64}, "crop_size": 56, "image_mean": [0, 1, 0.5]}
    for name in "resnet-basic", "dinov2-classifier", "timesformer-transformers":
        model = CASES[name].write(folder / name)[0]
        WRITERS["sequence"](hollow(load_file(model / "model.safetensors")), path)
        config = json.loads((model / "config.json").read_text()) | processor
        yield path.read_bytes() + NEXT_PART + json.dumps(config).encode()


def unsealed(engine):
    """An engine as the parts that tests/fuzz/fuzz_engine.c reads. Machine code is cut short."""
    manifest = json.loads(engine[struct.unpack_from("<Q", engine, 24)[0] :])
    blobs = manifest.pop("blobs")
    parts = [engine[offset : offset + size] for _, offset, size in blobs]
    parts = [part[:16] if part.startswith(b"\x7fELF") else part for part in parts]
    text = NEXT_PART.join([*parts, json.dumps(manifest).encode()])
    for number, (name, _, _) in enumerate(blobs):
        text = text.replace(name.encode(), b"<<%02d>>" % number)
    return text


def engine_seeds(folder, targets=("cpu",)):
    for text in NETWORK, INDEXING:
        (folder / "graph").write_text(text)
        for target in targets:
            brazen("build", folder / "graph", "-o", folder / "e", "--target", target, "--no-check")
            yield unsealed((folder / "e").read_bytes())
    yield (folder / "e").read_bytes()


def timing_cache_seeds(_):
    key = "0123456789abcdef" * 2
    yield f"brazen-timings 1\n{key}\tfirst 1x1\t1 x Conv\n{key}\tsecond 2x2\t\n".encode()


SEEDS = {
    "checkpoint": checkpoint_seeds,
    "engine": engine_seeds,
    "graph_text": graph_text_seeds,
    "npy": npy_seeds,
    "onnx": onnx_seeds,
    "timing_cache": timing_cache_seeds,
}


def write_seeds(target, folder, *options):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = list(SEEDS[target](Path(scratch), *options))
    paths = [folder / f"seed-{number}" for number in range(len(seeds))]
    for path, seed in zip(paths, seeds, strict=True):
        path.write_bytes(seed)
    return paths


if __name__ == "__main__":
    for name in SEEDS:
        write_seeds(name, Path(sys.argv[1]) / name, *[("sm_90", "cpu")] * (name == "engine"))
