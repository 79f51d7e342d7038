"""What raw pointers need of the CUDA driver: which device and which context they belong to."""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

from numpy.typing import NDArray

from .._errors import Error

_NO_DEVICE, _STUB_LIBRARY = 100, 34  # CUresults
_MEMORY_TYPE, _DEVICE_MEMORY = 2, 2  # a CUpointer_attribute, and a CUmemorytype


@functools.cache
def _driver() -> Any:
    """None on a machine with no GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) in (_NO_DEVICE, _STUB_LIBRARY) else driver


def _call(name: str, *arguments: Any) -> None:
    if result := getattr(_driver(), name)(*arguments):
        raise Error(f"{name} failed with CUDA's error {result}")


def current_device() -> str:
    """Never the CPU where there is a GPU, since a script's pointers are then the GPU's."""
    if not _driver():
        return "cpu"
    ordinal = c_int()
    return "cuda" if _driver().cuCtxGetDevice(byref(ordinal)) else f"cuda:{ordinal.value}"


@functools.cache
def _primary_context(ordinal: int) -> int | None:
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), ordinal)
    return context.value


def is_in_own_context() -> bool:
    """Whether the script has a context of its own. Brazen and PyTorch use the primary one."""
    context, ordinal = c_void_p(), c_int()
    if _driver().cuCtxGetDevice(byref(ordinal)):
        return False
    _call("cuCtxGetCurrent", byref(context))
    return context.value != _primary_context(ordinal.value)


def synchronize(stream: int) -> None:
    _call("cuStreamSynchronize", c_void_p(stream))


def read(address: int, array: NDArray[Any]) -> None:
    """From the host's memory or a GPU's."""
    kind, place = c_int(), c_void_p(address)
    if _driver():
        _driver().cuPointerGetAttribute(byref(kind), _MEMORY_TYPE, place)  # fails for the heap
    if kind.value == _DEVICE_MEMORY:
        _call("cuMemcpy", c_void_p(array.ctypes.data), place, c_size_t(array.nbytes))
    else:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)


def write(address: int, array: NDArray[Any]) -> None:
    _call("cuMemcpy", c_void_p(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
    synchronize(0)  # the copy may return once the bytes are staged
