"""One state dict, saved in each of the ways that people save them."""

import argparse
import collections
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import torch
from safetensors.torch import save_file


def sequence(weights, path):
    torch.save(weights, path, _use_new_zipfile_serialization=False)


def tar(weights, path):
    """PyTorch still reads its first format, but no longer writes it."""

    def pickled(value):
        return pickle.dumps(value, 2)

    class KeyPickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(keys[id(value)]) if torch.is_tensor(value) else None

    keys = {id(tensor): 2 * number for number, tensor in enumerate(weights.values())}
    storages = tensors = pickled(len(weights))
    for tensor in weights.values():
        key, kind = keys[id(tensor)], "Float" if tensor.is_floating_point() else "Long"
        storages += pickled((key + 1, "cpu", getattr(torch, f"{kind}Storage")))
        storages += struct.pack("<q", tensor.numel()) + tensor.numpy().tobytes()
        tensors += pickled((key, key + 1, None))
        layout = tensor.ndim, *tensor.shape, *tensor.stride(), 0
        tensors += struct.pack(f"<i4x{2 * tensor.ndim + 1}q", *layout)
    KeyPickler(root := io.BytesIO(), 2).dump(collections.OrderedDict(weights))
    members = {"pickle": root.getvalue(), "tensors": tensors, "storages": storages + pickled([])}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert all(map(torch.equal, torch.load(path, weights_only=False).values(), weights.values()))


def rezipped(weights, path, method, change=lambda name, data: data):
    torch.save(weights, original := io.BytesIO())
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w", method) as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))


def without_checksums(weights, path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(weights, path)
    finally:
        torch.serialization.set_crc32_options(True)


def big_endian(weights, path):
    def swap(name, data):
        if "/data/" in name:
            return np.frombuffer(data, "<u4").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    floats = {name: tensor for name, tensor in weights.items() if tensor.is_floating_point()}
    rezipped(floats, path, zipfile.ZIP_STORED, swap)


def sharded(weights, path, save=save_file):
    shards = {name: f"{path.name}-{number % 3}" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save(
            {name: weights[name] for name in weights if shards[name] == shard}, path.parent / shard
        )
    path.write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def in_one_storage(weights, path):
    floats = {name: tensor for name, tensor in weights.items() if tensor.is_floating_point()}
    flat = torch.cat([tensor.flatten() for tensor in floats.values()])
    parts = flat.split([tensor.numel() for tensor in floats.values()])
    torch.save({n: part.view_as(floats[n]) for n, part in zip(floats, parts, strict=True)}, path)


def strided(weights, path):
    def scattered(tensor):
        if tensor.ndim == 4:
            return tensor.contiguous(memory_format=torch.channels_last)
        return (
            tensor.T.contiguous().T
            if tensor.ndim == 2
            else torch.stack([-tensor, tensor], -1)[..., 1]
        )

    torch.save({name: scattered(tensor) for name, tensor in weights.items()}, path)


def prefixed(weights, prefix):
    return {prefix + name: tensor for name, tensor in weights.items()}


def training(weights, key="state_dict"):
    moments = {number: {"exp_avg": -tensor} for number, tensor in enumerate(weights.values())}
    return {
        "epoch": 3,
        "args": argparse.Namespace(rate=0.1, device=torch.device("cpu"), tags={"a"}, seed=2**70),
        "best": np.float64(0.5),
        "history": collections.defaultdict(list, loss=[np.arange(3), b"\xff", None]),
        "optimizer": {"state": moments, "param_groups": [{"betas": (0.9, 0.99)}]},
        key: prefixed(weights, "module."),
    }


def as_parameters(weights):
    return {name: torch.nn.Parameter(t, t.is_floating_point()) for name, t in weights.items()}


def as_arrays(protocol):
    def write(weights, path):
        arrays = {name: np.array(tensor.numpy(), order="F") for name, tensor in weights.items()}
        path.write_bytes(pickle.dumps(arrays, protocol))

    return write


WRITERS = {
    "zip": torch.save,
    "zip-protocol-4": lambda weights, path: torch.save(weights, path, pickle_protocol=4),
    "zip-deflated": lambda weights, path: rezipped(weights, path, zipfile.ZIP_DEFLATED),
    "zip-unaligned": lambda weights, path: rezipped(weights, path, zipfile.ZIP_STORED),
    "zip-without-checksums": without_checksums,
    "zip-big-endian": big_endian,
    "sequence": sequence,
    "sequence-training": lambda weights, path: sequence(training(weights, "model"), path),
    "tar": tar,
    "safetensors": lambda weights, path: save_file(weights, path, {"format": "pt"}),
    "safetensors-sharded": sharded,
    "zip-sharded": lambda weights, path: sharded(weights, path, torch.save),
    "one-storage": in_one_storage,
    "strided": strided,
    "parameters": lambda weights, path: torch.save(as_parameters(weights), path),
    "training": lambda weights, path: torch.save(training(weights), path),
    "compiled": lambda weights, path: torch.save(prefixed(weights, "module._orig_mod."), path),
    "numpy-protocol-2": as_arrays(2),
    "numpy-protocol-5": as_arrays(5),
}
