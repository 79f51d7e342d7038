"""Whatever times kernels takes turns on the GPU, by the lock that Brazen's builds use."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


@contextmanager
def gpu_turn() -> Iterator[None]:
    folder = Path(os.environ["XDG_CACHE_HOME"], "brazen", "timings")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{torch.cuda.get_device_properties(0).uuid!s:.8}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
