"""brazen.compile."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .. import _native
from .._engine import Engine, load, temporary_engine_file
from .._errors import InputError, MismatchError, UnsupportedError
from .._options import BuildOptions, for_native
from .._samples import asks_for_eight_bits, with_example
from .compare import compare
from .convert import Converter, declare_inputs
from .graph import Graph, Value
from .module import CompiledModule
from .ops import Builder
from .signature import (
    ANNOTATION,
    Signature,
    as_arguments,
    named_outputs,
    outline,
    parameter_names,
    tensors_among,
)
from .size_one import Traces, trace_all_sizes
from .trace import Example

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Takes "input" or "output" and the module's own names for those tensors, and gives the engine's.
PortNames = Callable[[str, list[str]], Sequence[str]]


def _keep_names(_: str, names: list[str]) -> list[str]:
    return names


def compile(
    module: torch.nn.Module,
    inputs: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    recipe: Mapping[str, Any] | None = None,
    labels: Sequence[str] | None = None,
    **options: "Unpack[BuildOptions]",
) -> CompiledModule:
    """Compiles `module` for example `inputs`, and checks the result against it on them.

    `dynamic_shapes` is torch.export's. `recipe` and `labels` are for `engine.predict`. The device
    is the inputs' unless one is given.
    """
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected an nn.Module, got {type(module).__name__}")
    if "outputs" in options:
        raise InputError("a compiled module has the module's own outputs, so `outputs` is no use")
    args, keywords = as_arguments(inputs, kwargs)
    traces = trace_all_sizes(Example.of(module, args, keywords, dynamic_shapes))
    return compile_traced(module, traces, args, keywords, options, recipe=recipe, labels=labels)


def compile_traced(
    module: torch.nn.Module,
    traces: Traces,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    options: BuildOptions,
    names: PortNames = _keep_names,
    is_made_up: bool = False,
    **annotations: Any,
) -> CompiledModule:
    """An example that `is_made_up` leaves the precision check its built-in samples."""
    parameters = parameter_names(module, len(args))
    graph, tensors = _convert(traces, parameters, args, keywords, names)
    for key, value in {"name": type(module).__name__, **annotations}.items():
        if value is not None:
            graph.annotate(key, value)
    if is_made_up:
        tensors = {name: torch.zeros_like(x) for name, x in tensors.items()}
    fast = CompiledModule(build_graph(graph, tensors, options), traces.general.call_spec.out_spec)
    if options.get("check", True):
        checked, tolerance = fast, options.get("tolerance")
        if asks_for_eight_bits(options.get("precision")):
            # The build has judged 8 bits against this graph, on better inputs than an example.
            exact: BuildOptions = {"precision": "fp32", "device": fast.engine.device}
            checked = CompiledModule(build_graph(graph, tensors, exact), fast._result_spec)
            tolerance = None
        comparison = compare(module, checked, args, keywords, tolerance=tolerance)
        if not comparison.passed:
            raise MismatchError(
                f"the compiled module does not match the module:\n{comparison}\nTo find the layer, "
                "compile with check=False and call brazen.compare with layers=True."
            )
    return fast


def _convert_branches(graph: Builder, traces: Traces, leaves: Mapping[str, Any]) -> list[Any]:
    """Gives each leaf of the results. A plan has only the trace that its sizes select."""
    if not traces.special:
        return Converter(traces.general, graph).convert(leaves, traces.conditions)
    (selects, program), *others = traces.special
    for name, leaf in leaves.items():
        if isinstance(leaf, Value):
            graph.bind(name, leaf)
    graph.require([])
    chosen, rest = Builder(graph), Builder(graph)
    own = Converter(program, chosen).convert(leaves)
    results = _convert_branches(rest, traces._replace(special=others), leaves)
    places = [place for place, result in enumerate(results) if isinstance(result, Value)]
    for place in places:
        chosen.output(f"result_{place}", own[place])
        rest.output(f"result_{place}", results[place])
    picked = graph.ops(
        "If", len(places), graph.integer(selects), then_branch=chosen, else_branch=rest
    )
    for place, value in zip(places, picked, strict=True):
        results[place] = Value(value.handle, results[place].dtype, results[place].shape)
    return graph.checked(results)


def _convert(
    traces: Traces,
    parameters: list[str],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: PortNames,
) -> tuple[Graph, dict[str, torch.Tensor]]:
    signature = Signature(parameters, {}, None, [])
    arguments = signature.bind(args, kwargs)
    tensors = tensors_among(arguments)
    signature.fixed = {name: repr(leaf) for name, leaf in arguments.items() if name not in tensors}
    inputs = dict(zip(tensors, names("input", [*tensors]), strict=True))
    signature.renamed = {own: new for own, new in inputs.items() if own != new}
    tensors = {inputs[name]: x for name, x in tensors.items()}

    graph, spec = Builder(), traces.general.call_spec.out_spec
    leaves = declare_inputs(graph, traces.general, [inputs.get(name, name) for name in arguments])
    flat = _convert_branches(graph, traces, leaves)
    results = dict(zip(named_outputs(spec.unflatten(range(len(flat)))), flat, strict=True))
    own_outputs = [name for name, result in results.items() if isinstance(result, Value)]
    outputs = dict(zip(own_outputs, names("output", own_outputs), strict=True))
    for own_name, result in results.items():
        name = outputs.get(own_name, own_name)
        if isinstance(result, Value):
            graph.output(name, graph.cast(result, result.dtype))
        elif not isinstance(result, bool | int | float | str | None):
            raise UnsupportedError(f"the result '{name}' is no tensor, yet varies with the inputs")
        signature.flat_results.append(name if isinstance(result, Value) else {"value": result})
    signature.results = outline(spec, list(signature.flat_results))
    graph.annotate(ANNOTATION, dataclasses.asdict(signature))
    graph.annotate("default_shapes", {name: list(x.shape) for name, x in tensors.items()})
    return graph, tensors


def with_defaults(options: BuildOptions, tensors: Mapping[str, torch.Tensor]) -> BuildOptions:
    """The example inputs give the device, the first plan and a sample for the precision check."""
    on_gpu = [x.device for x in tensors.values() if x.is_cuda]
    given = options.get("shapes", ())
    own = {name: tuple(x.shape) for name, x in tensors.items()}
    # Zeros or ones, as scripts often pass, say less than the built-in samples.
    floats = [x for x in tensors.values() if x.is_floating_point() and x.numel() > 1]
    is_blank = bool(floats) and all(x.min() == x.max() for x in floats)
    samples = options.get("samples", ())
    if not asks_for_eight_bits(options.get("precision")) and not is_blank:
        samples = with_example(tensors, samples)
    return {
        "device": on_gpu[0] if on_gpu else "cpu",
        **options,
        "shapes": [own, *([given] if isinstance(given, Mapping) else given)],
        "samples": samples,
    }


def build_graph(graph: Graph, tensors: Mapping[str, torch.Tensor], options: BuildOptions) -> Engine:
    options = with_defaults(options, tensors)
    owners: list[object] = []
    with temporary_engine_file() as path:  # the engine's mapping outlasts the file's name
        _native.build_graph(graph.handle, for_native(options, owners), os.fsencode(path))
        return load(path, options["device"], options.get("threads", 0))
