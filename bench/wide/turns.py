"""Whatever times kernels takes turns on the GPU, by the lock that Brazen's builds use."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def gpu_turn() -> Iterator[None]:
    """A build with this cache must have made the lock already."""
    (path,) = Path(os.environ["XDG_CACHE_HOME"], "brazen", "timings").glob("*.lock")
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
