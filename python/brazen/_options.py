"""The options of building, checked and put in the form that the C library takes."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _samples
from ._arrays import HOST, Tensor, device_name

Path = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int]]


class BuildOptions(TypedDict, total=False):
    """These mean what the command's options of the same names do."""

    device: Any  # "auto", "cpu", "cuda", "cuda:N" or a torch.device
    precision: str | None  # "fp32", "tf32", "fp16", "bf16", "int8" or "fp8"
    io_type: Literal["fp16"] | None
    targets: Sequence[str]
    shapes: Shapes | Sequence[Shapes]  # one plan each
    size: tuple[int, int]  # width, height
    batch: int
    outputs: Sequence[str]
    samples: Any  # paths; or a list or dataset of photos, arrays, or their lists or dicts
    keep_fp32: Sequence[str]
    tolerance: float
    check: bool
    strip: bool
    on_demand: bool  # make each plan when its inputs first arrive
    threads: int
    workspace: int  # bytes
    timing_cache: Path


class OptionsWithRecipe(BuildOptions, total=False):
    recipe: str | Mapping[str, Any]  # prepares the photos among the samples


def _plans(options: BuildOptions) -> tuple[tuple[tuple[Tensor, ...], int, int, int], ...]:
    given = options.get("shapes", ())
    plans = [
        (tuple((name, 0, tuple(shape), 0, HOST) for name, shape in shapes.items()), 0, 0, 0)
        for shapes in ([given] if isinstance(given, Mapping) else given)
    ]
    if "size" in options or "batch" in options:
        plans.append(((), *options.get("size", (0, 0)), options.get("batch", 0)))
    return tuple(plans)


def for_native(options: BuildOptions, owners: list[object]) -> dict[str, Any]:
    if unknown := sorted(options.keys() - OptionsWithRecipe.__optional_keys__):
        known = ", ".join(OptionsWithRecipe.__annotations__)
        raise TypeError(f"unknown option {unknown[0]!r}; the options of building are {known}")
    native: dict[str, Any] = {**options, "shapes": _plans(options)}
    native.pop("size", None)
    native.pop("batch", None)
    native["no_check"] = not native.pop("check", True)
    calibrates = _samples.asks_for_eight_bits(options.get("precision"))
    native |= _samples.for_native(options.get("samples", ()), calibrates, owners)
    for key in native.keys() & {"targets", "outputs", "keep_fp32"}:
        native[key] = (native[key],) if isinstance(native[key], str) else tuple(native[key])
    native["device"] = device_name(options.get("device"))
    if native.get("timing_cache"):
        native["timing_cache"] = str(native["timing_cache"])
    if isinstance(recipe := native.get("recipe"), Mapping):
        native["recipe"] = json.dumps(recipe)
    return native
