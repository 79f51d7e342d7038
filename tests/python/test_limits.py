"""Small files that ask for too much (docs/limits.md), and names that try to be more than text."""

import pickle
import resource
import struct
import subprocess
import zipfile
import zlib

import numpy as np
import onnx
import pytest
import torch
from harness import BUILD, brazen
from onnx import parser
from safetensors.torch import load_file
from small_models import CASES

RELU = "x = input f32[1]\ny = Relu(x)\noutput y"


def text(*lines):
    return lambda path: path.write_text("\n".join(["brazen-graph 1", *lines, ""]))


def content(data):
    return lambda path: path.write_bytes(data())


def functions(body, count):
    """Function N has `body`, in which NEXT is function N + 1."""
    head = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    lines = ['<ir_version: 10, opset_import: ["": 17, "own": 1]>']
    lines += ["g (float[1] x) => (float[1] y) { y = own.F0(x) }"]
    lines += [
        f"{head} F{n} (a) => (b) {{ {body} }}".replace("NEXT", f"own.F{n + 1}")
        for n in range(count)
    ]
    lines += [f"{head} F{count} (a) => (b) {{ b = Relu(a) }}"]
    return lambda path: onnx.save(parser.parse_model("\n".join(lines)), path)


def nested_ifs():
    def field(number, data):
        size, length = len(data), b""
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([number << 3 | 2]) + length + bytes([size]) + data

    condition, output = field(1, b"x") + field(2, b"y") + field(4, b"If"), field(12, field(1, b"y"))
    graph = b""
    for _ in range(3000):
        branch = field(1, b"then_branch") + field(6, graph) + b"\xa0\x01\x05"
        graph = field(1, condition + field(5, branch)) + output
    flag = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.BOOL, [])
    return (
        b"\x08\x08" + field(7, graph + field(11, flag.SerializeToString())) + field(8, b"\x10\x11")
    )


def doubling_lists():
    lists = []
    for _ in range(60):
        lists = [lists, lists]
    return pickle.dumps(lists, 2)


def expanded_weights(path):
    folder = CASES["resnet"].write(path.parent / "model")[0]
    (folder / "config.json").rename(path.parent / "config.json")
    one = torch.ones(1)
    vast = {"classifier.1.weight": one.expand(2**30, 128), "classifier.1.bias": one.expand(2**30)}
    torch.save(load_file(folder / "model.safetensors") | vast, path)


def deflated_zeros(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", bytes(1000))
        archive.filelist[0].file_size = 2**31 - 1


def safetensors(header):
    return content(lambda: struct.pack("<Q", len(header)) + header)


EXPANDED = "Expand(Range(0.0, 4000.0, 1.0), [4000,4000])"
MODELS = {
    "nested calls": (text("x = input f32[1]", f"y = {'Relu(' * 9999}x{')' * 9999}"), "nested"),
    "nested branches": (text("x = input bool[]", *["y = If(x, then_branch={"] * 9999), "nested"),
    "rank": (text("x = input f32[1,1,1,1,1,1,1,1,1]"), "8"),
    "elements": (text("x = input f32[2097152,2097152]"), "elements"),
    "repeated numbers": (
        text(*(f"w{n} = const f32[30000000] {{1}}" for n in range(99))),
        "too many",
    ),
    "a vast constant": (text("y = Range(0, 9999999999, 1)", "output y"), "operations"),
    "many constants": (
        text(
            "y0 = Range(0.0, 1e6, 1.0)",
            *(f"y{n + 1} = Sin(y{n})" for n in range(9999)),
            "output y9999",
        ),
        "operations",
    ),
    "a vast window": (
        text(
            "y = MaxPool(f32[1,1,1,1] {1}, kernel_shape=[19999,19999], pads=[9999,9999,9999,9999])",
            "output y",
        ),
        "operations",
    ),
    "a vast sort": (text("y, i = TopK(Range(0, 999999, 1), [999999])", "output y"), "operations"),
    "doubling functions": (functions("c = NEXT(a) b = NEXT(c)", 40), "nodes"),
    "recursive functions": (functions("b = own.F0(a)", 1), "calls itself"),
    "nested ifs": (content(nested_ifs), "nested"),
    "nested lists": (content(lambda: b"\x80\x02]" + b"\x85" * 99999 + b"."), "nested"),
    "doubling lists": (content(doubling_lists), "millions of objects"),
    "endless pickle": (content(lambda: b"\x80\x02]" + b"Na" * 2**22 + b"."), "millions of objects"),
    "distant memo": (content(lambda: b"\x80\x02Nr\xff\xff\xff\x7f."), "memo"),
    "expanded weights": (expanded_weights, "far larger than its file"),
    "deflated zeros": (deflated_zeros, "damaged"),
    "vast header": (safetensors(b'{"a":[' + b"[]," * 2**22 + b"[]]}"), "too large"),
    "nested header": (safetensors(b'{"a":' + b"[" * 99999), "depth"),
}


def run_capped(*arguments):
    """The limit on time only stops a run that has lost its way."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [BUILD / "brazen", *arguments, "--device", "cpu", "--threads", "1"]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)


def refusal(*arguments):
    done = run_capped(*arguments)
    assert done.returncode == 2, done.stderr
    return done.stderr.replace(str(arguments[1]), "")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_asks_too_much_is_refused_within_a_gigabyte(name, tmp_path):
    write, words = MODELS[name]
    write(path := tmp_path / "file")
    assert words in refusal("build", path, "-o", tmp_path / "engine")


def test_a_vast_product_of_constants_is_left_to_the_plan(tmp_path):
    text(f"y = MatMul({EXPANDED}, {EXPANDED})", "output y")(path := tmp_path / "file")
    done = run_capped("build", path, "-o", tmp_path / "engine")
    assert done.returncode == 0 and " 128 GFLOP" in done.stdout, done.stdout + done.stderr


def test_a_tensor_larger_than_its_file_is_refused(tmp_path):
    text(RELU)(model := tmp_path / "model")
    with open(path := tmp_path / "x.npy", "wb") as file:
        header = {"descr": ">f4", "fortran_order": True, "shape": (99999, 99999)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "x.npy" in refusal("run", model, "--input", path, "-o", tmp_path)


def test_a_photo_of_too_many_pixels_is_refused(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 90000, 90000, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(999)))
    (path := tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    )
    assert "90000" in refusal("run", CASES["resnet"].write(tmp_path / "model")[0], path)


def test_external_data_stays_in_the_models_folder(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(4))
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path / "secret")
    source = '<ir_version: 8, opset_import: ["": 17]> g () => (float[1] y) { y = Relu(w) }'
    for location in "../secret", str(tmp_path / "secret"), "link":
        model = parser.parse_model(source)
        weights = model.graph.initializer.add(name="w", dims=[1], data_type=1, data_location=1)
        weights.external_data.add(key="location", value=location)
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        assert "folder" in refusal("inspect", folder / "m.onnx")


def test_output_names_stay_in_the_output_folder(tmp_path):
    names = ["../up", str(tmp_path / "root"), "..", "a/b", "a_b", "x" * 999]
    outputs = (f'y{n} = Add(x, {n}.0)\noutput "{name}" = y{n}' for n, name in enumerate(names))
    text("x = input f32[1]", *outputs)(tmp_path / "model")
    np.save(tmp_path / "x.npy", np.zeros(1, np.float32))
    brazen("run", "model", "--input", "x.npy", "-o", "out", "--device", "cpu", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out", "x.npy"]
    assert sorted(np.load(path)[0] for path in (tmp_path / "out").iterdir()) == [0, 1, 2, 3, 4, 5]


def test_names_do_not_reach_generated_cuda_source(tmp_path):
    def kernels(name):
        """The cache names a kernel by a hash of its source."""
        text(
            f'"x{name}" = input f32[64,64]',
            f'"w{name}" = const f32[64,64] {{2}}',
            f'module "{name}"',
            f'"y{name}" = Softmax(Relu(MatMul("x{name}", "w{name}"))) as "{name}"',
            f'output "y{name}"',
        )(tmp_path / "model")
        options = "--target", "sm_90", "--no-check", "-o", tmp_path / "engine"
        brazen("build", tmp_path / "model", *options, env={"XDG_CACHE_HOME": str(tmp_path)})
        return sorted((tmp_path / "brazen" / "kernels").iterdir())

    plain = kernels("plain")
    assert plain and kernels(r"*/ \"\x0a#error %s %n") == plain
