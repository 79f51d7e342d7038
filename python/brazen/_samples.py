"""The samples that check and calibrate a build, in the forms that the C library takes."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ._arrays import Tensor, describe, is_torch
from ._errors import InputError
from ._pil import shown_pixels


def on_host(arrays: Mapping[Any, Any], owners: list[object]) -> tuple[Tensor, ...]:
    """The tensors last as long as `owners`, which this adds to. Places stand in for names."""
    pairs = [
        describe(str(name), array.detach().cpu() if is_torch(array) else array, "cpu")
        for name, array in arrays.items()
    ]
    owners.append(pairs)
    tensors: Any = (
        (name if isinstance(name, str) else None, *tensor[1:])
        for name, (tensor, _) in zip(arrays, pairs, strict=True)
    )
    return tuple(tensors)


def asks_for_eight_bits(precision: str | None) -> bool:
    return (precision or "").partition("+")[0] in ("int8", "fp8")


def _is_path(sample: object) -> bool:
    return isinstance(sample, str | os.PathLike)


def _is_array(sample: object) -> bool:
    pil = sys.modules.get("PIL.Image")
    return hasattr(sample, "shape") or (pil is not None and isinstance(sample, pil.Image))


def _inputs_of(sample: Any, name: str) -> Mapping[Any, Any]:
    """A dataset's (image, label) gives its image alone."""
    if isinstance(sample, Mapping):
        return sample
    items = sample if isinstance(sample, tuple | list) else [sample]
    if not (arrays := [shown_pixels(item) for item in items if _is_array(item)]):
        raise InputError(
            f"{name} is a {type(sample).__name__}; samples are all paths, or else each is a "
            "photo, an array, a list of arrays or a dict of them by name"
        )
    return dict(enumerate(arrays))


class _Reader:
    def __init__(self, samples: Any) -> None:
        self.samples = samples
        self.owners: list[object] = []

    def __call__(self, index: int) -> tuple[str, tuple[Tensor, ...]]:
        """The result lasts until the next call."""
        self.owners = []
        name = f"sample {index + 1}"
        sample = name, on_host(_inputs_of(self.samples[index], name), self.owners)
        self.owners.append(sample)
        return sample


def _as_sequence(samples: Any) -> Any:
    if _is_path(samples) or _is_array(samples) or isinstance(samples, Mapping):
        samples = [samples]
    if not hasattr(samples, "__getitem__") or not hasattr(samples, "__len__"):
        if not isinstance(samples, Iterable):
            raise InputError(f"samples is a {type(samples).__name__}, expected a list or a dataset")
        samples = list(samples)
    return samples


def _are_paths(samples: Any) -> bool:
    return isinstance(samples, list | tuple) and bool(samples) and all(map(_is_path, samples))


def with_example(example: Mapping[str, Any], samples: Any) -> Any:
    """Files and datasets stand alone."""
    samples = _as_sequence(samples)
    stand_alone = _are_paths(samples) or not isinstance(samples, list | tuple)
    return samples if stand_alone else [example, *samples]


def for_native(samples: Any, calibrates: bool, owners: list[object]) -> dict[str, Any]:
    """Calibration reads one sample at a time. The check of floats takes a list whole."""
    samples = _as_sequence(samples)
    if _are_paths(samples):
        return {"samples": (), "sample_reader": (tuple(map(os.fsencode, samples)), 0)}
    if calibrates or not isinstance(samples, list | tuple):
        return {"samples": (), "sample_reader": (_Reader(samples), len(samples))}
    readers = [_Reader(samples) for _ in samples]
    owners.append(readers)
    return {"samples": tuple(read(index) for index, read in enumerate(readers))}
