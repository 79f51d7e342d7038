"""brazen.compare."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .. import _native
from .._arrays import SHAPE_SUFFIX, torch_codes
from .._engine import Engine
from .._errors import InputError
from .._samples import on_host
from .module import CompiledModule
from .report import Report
from .signature import as_arguments, copies, leaves, named_outputs, tensors_among

# The types whose digits they keep.
_PRECISIONS = {"tf32": torch.float16, "fp16": torch.float16, "bf16": torch.bfloat16}
_CHOICES = ("topk", "sort", "argsort", "argmax", "argmin", "max", "min")


class Difference(NamedTuple):
    """`error` leaves out a few channels that dwarf the rest, if that makes it larger.

    For integers and booleans it is the share of the elements that differ.
    """

    name: str
    error: float
    max_abs: float
    mse: float
    cosine: float
    non_finite: int


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    outputs: dict[str, Difference]
    tolerance: float
    layers: dict[str, Difference]
    first_jump: str | None  # the first layer where the error jumps

    @property
    def error(self) -> float:
        """The worst output's."""
        errors = [output.error for output in self.outputs.values()]
        return math.nan if any(map(math.isnan, errors)) else max(errors)

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    def __bool__(self) -> bool:
        return self.passed

    def _tables(self) -> list[list[list[str]]]:
        titles = ["error", "max abs", "MSE", "cosine", "non-finite"]
        return [
            [[kind, *titles], *map(_cells, rows.values())]
            for kind, rows in (("layer", self.layers), ("output", self.outputs))
            if rows
        ]

    def _verdict(self) -> str:
        word = "passed" if self.passed else "FAILED"
        jump = f"; it first jumps at {self.first_jump}" if self.first_jump else ""
        return f"{word}: the error is {self.error:.1e} and the tolerance {self.tolerance:g}{jump}"


def _cells(row: Difference) -> list[str]:
    sizes = (f"{number:.1e}" for number in (row.error, row.max_abs, row.mse))
    return [row.name, *sizes, f"{row.cosine:.6f}", str(row.non_finite)]


def _check_shape(name: str, shape: Sequence[int], expected: torch.Tensor) -> None:
    if tuple(shape) != expected.shape:
        raise InputError(
            f"'{name}' has the shape {list(shape)}, but the module's is {list(expected.shape)}"
        )


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default PyTorch's FP32 convolutions on a GPU keep only 10 bits."""
    cudnn: Any = torch.backends.cudnn
    # PyTorch 2.9 has a new switch, and raises if a program uses both.
    is_new = hasattr(cudnn, "conv")
    name, exact = ("fp32_precision", "ieee") if is_new else ("allow_tf32", False)
    with ExitStack() as stack:
        for setting in cudnn.conv if is_new else cudnn, torch.backends.cuda.matmul:
            stack.callback(setattr, setting, name, getattr(setting, name))
            setattr(setting, name, exact)
        yield


@contextmanager
def _recording(module: torch.nn.Module, record: dict[str, torch.Tensor]) -> Iterator[None]:
    """Keeps the output of each submodule that has one, under the name that converting gave it."""
    paths = {child: path for path, child in module.named_modules() if path}
    calls: Counter[str] = Counter()

    def keep(child: torch.nn.Module, _: object, output: object) -> None:
        path, tensors = paths[child], list(tensors_among(leaves(output)).values())
        if len(tensors) == 1 and tensors[0].is_floating_point():
            name = f"{path}@{calls[path]}" if calls[path] else path
            record[name] = tensors[0].to("cpu", torch.float32, copy=True)
        calls[path] += 1

    with ExitStack() as hooks:
        for child in paths:
            hooks.enter_context(child.register_forward_hook(keep))
        yield


class _Watching(torch.overrides.TorchFunctionMode):
    """Notes the types that the module computes in, and records the places that top-k and its like
    pick, so that ties are not taken for errors."""

    def __init__(self, record: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.record = record
        self.types: set[torch.dtype] = set()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.types.add(result.dtype)
        # A traced graph calls overloads, such as "topk.default".
        if (name := getattr(function, "__name__", "").partition(".")[0]) in _CHOICES:
            places = result[1] if isinstance(result, tuple) else result
            if isinstance(result, tuple) or name.startswith("arg"):
                self.record[f"choice {len(self.record)}"] = places.clone()
        return result


def as_module(fast: CompiledModule | Engine) -> CompiledModule:
    return CompiledModule(fast) if isinstance(fast, Engine) else fast


def _pair(names: Collection[str], expected: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The module's outputs under the engine's names: by name, or else by position."""
    if all(name in expected for name in names):
        return {name: expected[name] for name in names}
    if len(names) == len(expected):
        return dict(zip(names, expected.values(), strict=True))
    raise InputError(f"the engine gives {list(names)}, but the module {list(expected)}")


def _usual_tolerance(own_types: Collection[torch.dtype], engine: Engine) -> float:
    """The module's own rounding counts too."""
    description = engine.describe()
    if "calibration" in description:
        return 0  # the library's own, which follows from what its check found
    types = {_PRECISIONS.get(plan["precision"]) for plan in description["plans"]}
    types.update(own_types)
    return max(_native.default_tolerance(torch_codes().get(dtype, 0)) for dtype in {*types, None})


def compare(
    module: torch.nn.Module,
    fast: CompiledModule | Engine,
    inputs: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    layers: bool = False,
    tolerance: float | None = None,
) -> Comparison:
    """Runs both on `inputs`. With `layers`, compares the submodules' outputs too."""
    args, keywords = as_arguments(inputs, kwargs)
    fast = as_module(fast)
    engine, tensors = fast.engine, fast.engine_inputs(args, keywords)
    inner: dict[str, torch.Tensor] = {}
    with torch.no_grad(), _without_tf32(), _Watching(inner) as watching, ExitStack() as stack:
        if layers:
            stack.enter_context(_recording(module, inner))
        outputs = tensors_among(named_outputs(module(*copies(args), **copies(keywords))))
    tolerance = tolerance or _usual_tolerance(watching.types, engine)
    owners: list[object] = []
    context, given = engine._new_context(), on_host(tensors, owners)
    shapes = {port[0]: port[2] for port in _native.prepare(context, given)}
    expected = _pair([name for name in shapes if not name.endswith(SHAPE_SUFFIX)], outputs)
    for name, y in expected.items():
        if name + SHAPE_SUFFIX not in shapes:  # or else its size depends on the data
            _check_shape(name, shapes[name], y)

    reference = on_host(inner | expected, owners)
    report = json.loads(
        _native.compare(context, (("the inputs", given),), reference, layers, tolerance)
    )
    rows, by_layer = (
        {row["name"]: _from_json(row) for row in report.get(kind, ())}
        for kind in ("outputs", "layers")
    )
    jump = report.get("first_jump")
    first_jump = None if jump is None else report["layers"][jump]["name"]
    return Comparison(rows, report["tolerance"], by_layer, first_jump)


def _from_json(row: Mapping[str, Any]) -> Difference:
    error, max_abs, mse, cosine = (
        math.nan if row[key] is None else float(row[key]) for key in Difference._fields[1:5]
    )
    error = max(error, row["hidden_error"] or 0)
    return Difference(row["name"], error, max_abs, mse, cosine, row["non_finite"])
