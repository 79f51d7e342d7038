"""Noticing that tensors have changed, by reading them.

PyTorch's version counters miss fused optimisers, batch statistics, `.data`, NumPy views, CUDA
graphs and other processes, so only the bytes can tell.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _native

_HOST_BLOCK = 1 << 18  # bytes that one thread hashes at a time
_GPU_BLOCK = 512

# One launch reads every tensor where it lies. Each step is a bijection of the state, so a change
# in a single word always shows.
_GPU_HASH = """
template <typename T> T brazen_hash_block(T address, T size, T seed) {
    typedef unsigned long long word;
    const word odd = 0x9E3779B97F4A7C15ULL;
    word state = ((word)seed + 1) * odd;
    T done = 0;
    for (; address % 16 == 0 && done + 16 <= size; done += 16) {
        const ulonglong2 pair = *(const ulonglong2 *)(address + done);
        state = (state ^ state >> 29 ^ pair.x) * odd;
        state = (state ^ state >> 29 ^ pair.y) * odd;
    }
    for (; done < size; done++)
        state = (state ^ state >> 29 ^ *(const unsigned char *)(address + done)) * odd;
    state = (state ^ state >> 32) * odd;
    return (T)(state ^ state >> 32);
}
"""


class Fingerprint:
    """Called with the same tensors, gives the same answer until they change."""

    def __init__(self) -> None:
        self._layouts: list[object] = []
        self._hashers: list[Callable[[], int]] = []

    def __call__(self, tensors: Sequence[torch.Tensor]) -> tuple[object, ...]:
        # Assigning to `.data` can change any of these.
        layouts: list[object] = [(x.data_ptr(), x.shape, x.stride()) for x in tensors]
        if layouts != self._layouts:
            self._hashers = [
                _hasher(device, [x for x in tensors if x.device == device])
                for device in dict.fromkeys(x.device for x in tensors)
            ]
            self._layouts = layouts
        return self._layouts, *[hasher() for hasher in self._hashers]


def _extent(x: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return (last + 1) * x.element_size() if x.numel() else 0


def _blocks(tensors: Sequence[torch.Tensor], block_size: int) -> NDArray[np.int64]:
    """A row for each block: its address and its size."""
    tables = []
    for x in tensors:
        offsets = np.arange(0, _extent(x), block_size, dtype=np.int64)
        sizes = np.minimum(_extent(x) - offsets, block_size)
        tables.append(np.stack([x.data_ptr() + offsets, sizes], axis=1))
    return np.concatenate(tables)


@functools.cache
def _gpu_kernel() -> Any:
    return torch.cuda.jiterator._create_jit_fn(_GPU_HASH)


def _hasher(device: torch.device, tensors: Sequence[torch.Tensor]) -> Callable[[], int]:
    if device.type == "cpu":
        table = _blocks(tensors, _HOST_BLOCK).tobytes()
        return lambda: _native.hash_blocks(table, torch.get_num_threads())
    addresses, sizes = torch.from_numpy(_blocks(tensors, _GPU_BLOCK).T.copy()).to(device)
    seeds = torch.arange(len(sizes), device=device)
    return lambda: int(_gpu_kernel()(addresses, sizes, seeds).sum())
