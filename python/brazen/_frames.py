"""Frames as cameras and decoders give them, in place: with their own order and their rows' gaps."""

import sys
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ._arrays import CUDA, HOST, TYPE_WORDS, describe, is_torch, share_rows
from ._errors import InputError
from ._pil import shown_pixels

Format = Literal["rgb", "bgr", "rgba", "bgra", "nv12"]
# address, width, height, format, memory, pitch, chroma's address and pitch, matrix, full range
Frame = tuple[int, int, int, int, int, int, int, int, int, bool]

# In the order of brazen_format, with the bytes of a pixel; and that of brazen_yuv_matrix.
_FORMATS = {"rgb": (0, 3), "bgr": (1, 3), "rgba": (2, 4), "bgra": (3, 4), "nv12": (4, 1)}
_MATRICES = ("bt601", "bt709", "bt2020")


@dataclass(frozen=True, eq=False)
class NV12:
    """An NV12 frame whose planes lie apart, or whose colours are not the usual ones.

    `luma` is [H,W] and `chroma` [H/2,W] or [H/2,W/2,2]. Without `chroma`, `luma` is [H*3/2,W] and
    holds both. Levels go from 16 to 235, or with `full_range` from 0 to 255.
    """

    luma: Any
    chroma: Any = None
    matrix: Literal["bt601", "bt709", "bt2020"] = "bt601"
    full_range: bool = False


class _Rows(NamedTuple):
    address: int
    shape: tuple[int, ...]
    pitch: int
    memory: int
    owner: Any


def check_format(format: str) -> None:
    if format not in _FORMATS:
        raise InputError(f"`format` is {format!r}, expected one of {', '.join(_FORMATS)}")


def _pitch_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """0 unless each row's bytes lie together, after those of the row above."""
    row_bytes = 1
    for size, stride in zip(shape[:0:-1], strides[:0:-1], strict=True):
        if size > 1 and stride != row_bytes:
            return 0
        row_bytes *= size
    return strides[0] if len(shape) > 1 and strides[0] >= row_bytes else 0


def _find_rows(array: Any, device: str, copies: Container[int], expected: str) -> _Rows:
    if not is_torch(array) and not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__"):
        torch = sys.modules.get("torch")
        if torch:  # which also puts it in the order of the current stream
            array = torch.from_dlpack(array)
        elif (rows := _shared_rows(array, device)) is not None:
            return rows
    if is_torch(array):
        torch = sys.modules["torch"]
        if (CUDA if array.is_cuda else HOST) in copies:
            array = array.clone(memory_format=torch.contiguous_format)
        is_readable = array.is_cpu or device == f"cuda:{array.get_device()}"
        pitch = _pitch_of(array.shape, array.stride())
        if pitch and is_readable and array.dtype is torch.uint8:
            return _Rows(
                array.data_ptr(), array.shape, pitch, CUDA if array.is_cuda else HOST, array
            )
    elif isinstance(array, np.ndarray) and array.dtype == np.uint8:
        array = array.copy() if HOST in copies else array
        if pitch := _pitch_of(array.shape, array.strides):
            return _Rows(array.ctypes.data, array.shape, pitch, HOST, array)
    (_, code, shape, address, memory), dense = describe("photo", array, device)
    if TYPE_WORDS[code] != "u8":
        raise _misfit(expected, shape, TYPE_WORDS[code])
    return _Rows(address, shape, 0, memory, dense)


def _shared_rows(array: Any, device: str) -> _Rows | None:
    (_, code, shape, address, memory), strides, capsule = share_rows("photo", array, device)
    pitch = _pitch_of(shape, strides) if TYPE_WORDS[code] == "u8" else 0
    return _Rows(address, shape, pitch, memory, capsule) if pitch else None


def _misfit(expected: str, shape: tuple[int, ...], type_word: str = "u8") -> InputError:
    found = "x".join(map(str, shape)) or "scalar"
    return InputError(f"{expected}, and this is {type_word} {found}")


def _describe_nv12(frame: NV12, device: str, copies: Container[int]) -> tuple[Frame, Any]:
    if frame.matrix not in _MATRICES:
        raise InputError(f"`matrix` is {frame.matrix!r}, expected one of {', '.join(_MATRICES)}")
    is_joined = frame.chroma is None
    expected = f"NV12 is a u8 tensor {'(H*3/2)xW, with even H and W' if is_joined else 'HxW'}"
    luma = _find_rows(frame.luma, device, copies, expected)
    if len(luma.shape) < 2 or luma.shape[2:] not in ((), (1,)):
        raise _misfit(expected, luma.shape)
    height, width = luma.shape[:2]
    if is_joined:
        if height % 3 or width % 2:
            raise _misfit(expected, luma.shape)
        height, chroma = height // 3 * 2, _Rows(0, (), 0, luma.memory, None)
    else:
        rows, pairs = (height + 1) // 2, (width + 1) // 2
        expected = f"this frame's chroma is a u8 tensor {rows}x{2 * pairs} or {rows}x{pairs}x2"
        chroma = _find_rows(frame.chroma, device, copies, expected)
        if chroma.shape not in ((rows, 2 * pairs), (rows, pairs, 2)):
            raise _misfit(expected, chroma.shape)
        if chroma.memory != luma.memory:
            raise InputError("the frame's luma and chroma are on different devices")
        chroma = chroma._replace(pitch=chroma.pitch or 2 * pairs)
    layout = (luma.address, width, height, _FORMATS["nv12"][0], luma.memory, luma.pitch)
    colours = (chroma.address, chroma.pitch, _MATRICES.index(frame.matrix), frame.full_range)
    return layout + colours, (luma.owner, chroma.owner)


def describe_frame(
    photo: Any, format: str, device: str, copies: Container[int] = ()
) -> tuple[Frame, Any]:
    """The frame, and what owns its memory. A PIL image says its own format.

    It is copied if it is in one of the kinds of memory in `copies`.
    """
    pixels = shown_pixels(photo)
    if pixels is not photo:
        format = "rgb"
    if isinstance(pixels, NV12) or format == "nv12":
        frame = pixels if isinstance(pixels, NV12) else NV12(pixels)
        return _describe_nv12(frame, device, copies)
    code, channels = _FORMATS[format]
    expected = f"a photo is a u8 tensor HxWx{channels} unless `format` says otherwise"
    address, shape, pitch, memory, owner = _find_rows(pixels, device, copies, expected)
    if len(shape) != 3 or shape[2] != channels or 0 in shape:
        raise _misfit(expected, shape)
    return (address, shape[1], shape[0], code, memory, pitch, 0, 0, 0, False), owner
