"""NumPy, PyTorch and DLPack arrays as the C library's tensors."""

import functools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Self

Tensor = tuple[str, int, tuple[int, ...], int, int]  # name, dtype, shape, address, memory
HOST, CUDA = 0, 1
SHAPE_SUFFIX = "#shape"  # of an output that holds another's true shape; those come last

# In the order of brazen_dtype, which starts at 1.
TYPE_NAMES = (
    *("", "float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool"),
)
# As graph text and JSON have them.
TYPE_WORDS = "? f32 f16 bf16 f64 i8 i16 i32 i64 u8 u16 u32 u64 bool".split()  # noqa: SIM905
_NUMPY_CODES = {
    np.dtype(name): code for code, name in enumerate(TYPE_NAMES) if name not in ("", "bfloat16")
}
_DLPACK_HOST = (1, 3)  # ordinary and pinned memory
_DLPACK_DEFAULT_STREAM = 1


class Outputs(tuple[Any, ...]):
    """Several arrays, by position or by name: `outputs[0]`, `outputs["mask"]`, `outputs.mask`."""

    names: tuple[str, ...]

    def __new__(cls, arrays: Iterable[Any], names: Iterable[str] = ()) -> "Self":
        outputs = super().__new__(cls, arrays)
        outputs.names = tuple(names)
        return outputs

    def keys(self) -> tuple[str, ...]:
        return self.names

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self.names, self, strict=True))

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(f"{key!r} is not among the outputs {', '.join(self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("names", ()):
            raise AttributeError(name)
        return self[name]


@functools.cache
def torch_types() -> list[Any]:
    """PyTorch's types, by brazen_dtype."""
    return [getattr(sys.modules["torch"], name, None) for name in TYPE_NAMES]


@functools.cache
def torch_codes() -> dict[Any, int]:
    return {dtype: code for code, dtype in enumerate(torch_types())}


def is_torch(array: object) -> bool:
    """PyTorch is never imported for this: without it, nothing can be one of its tensors."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def device_name(device: Any) -> str:
    """For the C library. "cuda", and the GPU of "auto", are PyTorch's current device."""
    name, torch = str(device or "auto"), sys.modules.get("torch")
    if name in ("auto", "cuda") and torch and torch.cuda.is_initialized():
        return f"cuda:{ordinal}" if (ordinal := torch.cuda.current_device()) else name
    return name


def describe(name: str, array: Any, device: str, written: bool = False) -> tuple[Tensor, Any]:
    """The array as a tensor for an engine on `device`, and the object that owns its memory.

    An array that is not dense in row-major order is copied, unless it is to be `written`.
    """
    if is_torch(array):
        # The memory of a view such as z.conj().imag holds the negatives of its elements.
        code, is_dense = (
            torch_codes().get(array.dtype),
            array.is_contiguous() and not array.is_neg(),
        )
        dense = array if is_dense else array.resolve_neg().contiguous()
        if array.is_cuda:
            _check_gpu(name, array.get_device(), device)
        elif not array.is_cpu:
            raise InputError(f"'{name}' is on the device {array.device}; move it to {device}")
        address, memory = dense.data_ptr(), CUDA if array.is_cuda else HOST
    elif hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        capsule = _share(name, array, device)
        return _native.read_dlpack(name, capsule, written, False)[0], capsule
    else:
        if written and not (isinstance(array, np.ndarray) and array.flags.writeable):
            raise InputError(f"the array for '{name}' cannot be written")
        array = np.asarray(array)
        dense = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        code, address, memory = _NUMPY_CODES.get(dense.dtype), dense.ctypes.data, HOST
        is_dense = address == array.ctypes.data
    if not code:
        raise InputError(f"'{name}' has the type {array.dtype}, which no engine takes")
    if written and not is_dense:
        raise InputError(f"the array for '{name}' is not contiguous in row-major order")
    return (name, code, dense.shape, address, memory), dense


def _check_gpu(name: str, ordinal: int, device: str) -> None:
    if device != f"cuda:{ordinal}":
        raise InputError(f"'{name}' is on cuda:{ordinal}, but the engine runs on {device}")


def _share(name: str, array: Any, device: str) -> object:
    kind, ordinal = array.__dlpack_device__()
    on_stream = {}
    if kind not in _DLPACK_HOST:
        _check_gpu(name, ordinal, device)
        on_stream["stream"] = _DLPACK_DEFAULT_STREAM
    try:
        try:
            capsule = array.__dlpack__(max_version=(1, 0), **on_stream)
        except TypeError:  # which is how a producer says that it is older
            capsule = array.__dlpack__(**on_stream)
    except BufferError as error:
        raise InputError(f"'{name}' cannot be shared through DLPack: {error}") from error
    return capsule


def share_rows(name: str, array: Any, device: str) -> tuple[Tensor, tuple[int, ...], object]:
    """A DLPack array that need not be dense, its strides, and the object that owns its memory."""
    capsule = _share(name, array, device)
    tensor, strides = _native.read_dlpack(name, capsule, False, True)
    return tensor, strides[2], capsule


def numpy_type(tensor: Tensor) -> np.dtype[Any]:
    if TYPE_NAMES[tensor[1]] == "bfloat16":
        raise InputError(f"'{tensor[0]}' is bfloat16, which NumPy lacks; use PyTorch's tensors")
    return np.dtype(TYPE_NAMES[tensor[1]])


def without_padding(names: list[str], results: list[Any]) -> tuple[list[str], list[Any]]:
    """Cuts each result whose size depends on data to its true shape, which is another result."""
    named = dict(zip(names, results, strict=True))
    for name in names:
        if (shape := named.pop(name + SHAPE_SUFFIX, None)) is not None:
            real = named[name][tuple(map(slice, shape.tolist()))]
            named[name] = real.contiguous() if is_torch(real) else np.ascontiguousarray(real)
    return list(named), list(named.values())
