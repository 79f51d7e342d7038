"""Models that are not built in, loaded by transformers or timm and then compiled.

Only the installed packages' code runs, never a repository's.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sympy
import torch

from .. import _native
from .._engine import Engine
from .._errors import InputError, UnsupportedError
from .._options import BuildOptions
from .compile import compile_traced
from .graph import Graph
from .size_one import Traces, trace_all_sizes
from .trace import Example, assumptions

_HUB_ID = re.compile(r"(?:hf://(?:models/)?)?([\w.-]+/[\w.-]+)(?:@(.+))?")
_KEPT_ANNOTATIONS = ("recipe", "recipe_refusal", "labels")
_USUAL_SIDE = 224


class _Source(NamedTuple):
    folder: Path  # with the configs
    hub_id: str | None  # and then the folder is named for its commit


class _ImageModel(torch.nn.Module):
    """Takes `input` as the built-in models do, and gives tensors by name."""

    def __init__(self, model: Any, own_name: str, dropped: Sequence[str] = ()) -> None:
        super().__init__()
        self.model, self.own_name, self.dropped = model, own_name, {*dropped}

    def forward(self, input: torch.Tensor) -> dict[str, torch.Tensor]:
        results = self.model(input)
        named = results if isinstance(results, Mapping) else {self.own_name: results}
        return {k: y for k, y in named.items() if torch.is_tensor(y) and k not in self.dropped}


def _locate(model: str) -> _Source | None:
    if os.path.exists(model):
        return _Source(Path(model), None)
    if not (parts := _HUB_ID.fullmatch(model)):
        return None
    from huggingface_hub import snapshot_download

    folder = snapshot_download(parts[1], revision=parts[2], allow_patterns="*config.json")
    return _Source(Path(folder), parts[1])


def _load_timm(source: _Source) -> tuple[_ImageModel, list[str] | None]:
    """Its configs leave out ImageNet's labels, which the package has."""
    import timm

    place = f"hf-hub:{source.hub_id}@{source.folder.name}" if source.hub_id else None
    model = timm.create_model(place or f"local-dir:{source.folder}", pretrained=True)
    subset = timm.data.infer_imagenet_subset(model)
    is_tagged = re.search(r"in\d+k", model.pretrained_cfg.get("tag") or "")
    info = timm.data.ImageNetInfo(subset) if subset and is_tagged else None
    labels = info and [info.index_to_description(i) for i in range(info.num_classes())]
    return _ImageModel(model, "logits" if model.num_classes else "features"), labels


def _load_transformers(source: _Source, config: Mapping[str, Any]) -> _ImageModel:
    import transformers

    name = (config.get("architectures") or ["AutoModel"])[0]
    kind = getattr(transformers, name, None)
    if kind is None or config["model_type"] not in transformers.CONFIG_MAPPING:
        raise UnsupportedError(
            f"transformers {transformers.__version__} has no {name} of the model_type "
            f"'{config['model_type']}', and Brazen never runs a repository's own code. Upgrade "
            "transformers, or load the module yourself and give it to brazen.compile"
        )
    if name == "AutoModel":
        kind = transformers.MODEL_MAPPING[transformers.CONFIG_MAPPING[config["model_type"]]]
    takes = str(getattr(kind, "main_input_name", "nothing"))
    if not takes.startswith("pixel_values") or config.get("quantization_config"):
        raise UnsupportedError(
            f"{name} is quantised, or takes more than pixels; load it yourself, and give "
            "brazen.compile the module with example inputs"
        )
    model, loading = kind.from_pretrained(
        source.hub_id or source.folder,
        revision=source.folder.name if source.hub_id else None,
        dtype=torch.float32,
        trust_remote_code=False,
        # A config may name a kernel on the hub, which is code too.
        attn_implementation="sdpa" if kind._supports_sdpa else "eager",
        output_loading_info=True,
    )
    # transformers fills in missing weights at random. A backbone often lacks its pooler.
    missing = sorted(key for key in loading["missing_keys"] if "num_batches_tracked" not in key)
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(
            f"the checkpoint lacks {len(needed)} tensors of {name}, such as '{needed[0]}'"
        )
    return _ImageModel(model, "output", ["pooler_output"] if missing else [])


def _read_configs(folder: Path, shape: Sequence[int | None], outputs: Sequence[str]) -> Any:
    """The annotations that the folder gives a model with such ports."""
    graph = Graph()
    pixels = graph.input("input", torch.float32, shape)
    for name in outputs:
        graph.output(name, pixels)
    _native.read_configs(graph.handle, os.fsencode(folder))
    return json.loads(_native.graph_ports(graph.handle))["annotations"]


def _example_shape(folder: Path, config: Mapping[str, Any], options: BuildOptions) -> list[int]:
    """Takes the options that choose it out of `options`."""
    channels = (
        config.get("num_channels") or config.get("pretrained_cfg", {}).get("input_size", [3])[0]
    )
    frames = [config["num_frames"]] if config.get("num_frames") else []
    described = _read_configs(folder, [None, *[None] * len(frames), channels, None, None], [])
    side = config.get("image_size", _USUAL_SIDE)
    sides = described.get("default_shapes", {}).get("input") or (
        [side, side] if isinstance(side, int) else side
    )
    width, height = options.pop("size", (sides[-1], sides[-2]))
    given = options.pop("shapes", ())
    first, *others = [given] if isinstance(given, Mapping) else given or [{}]
    options["shapes"] = others
    return list(first.get("input", [options.pop("batch", 1), *frames, channels, height, width]))


def _trace(module: _ImageModel, x: torch.Tensor, sides_vary: bool) -> Traces:
    """With as many dynamic sizes as the model takes freely."""
    for axes in ([(0, -2, -1)] if sides_vary else []) + [(0,)]:
        try:
            sizes = [dict.fromkeys(axes, torch.export.Dim.AUTO)]
            traces = trace_all_sizes(Example.of(module, (x,), {}, sizes))
        except UnsupportedError:
            continue
        # A trace that holds only for some remainders would refuse most photos.
        assumed = assumptions(traces.general)
        if not any(isinstance(each, sympy.Eq) or "Mod" in str(each) for each in assumed):
            return traces
    return trace_all_sizes(Example.of(module, (x,), {}))


def build(model: str, options: BuildOptions) -> Engine | None:
    """None if `model` is no folder or hub id with a config for either package."""
    source = _locate(model)
    if source is None or not (source.folder / "config.json").is_file():
        return None
    config = json.loads((source.folder / "config.json").read_bytes())
    if "architecture" in config:
        module, labels = _load_timm(source)
    elif "model_type" in config:
        module, labels = _load_transformers(source, config), None
    else:
        return None

    options = {"device": "auto", **options}
    shape = _example_shape(source.folder, config, options)
    # Smooth, as photos are, since FP16 is held to its tolerance on it.
    noise = torch.randn(*shape[:-2], 12, 12, generator=torch.Generator().manual_seed(0))
    x = torch.nn.functional.interpolate(noise.flatten(1, -3), shape[-2:], mode="bicubic").view(
        shape
    )
    with torch.no_grad():
        outputs = list(module.eval()(x))
    wanted = options.pop("outputs", outputs)
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := sorted({*wanted} - {*outputs}):
        raise InputError(f"the model has no output '{unknown[0]}'; it has {', '.join(outputs)}")
    module.dropped |= {*outputs} - {*wanted}

    free = [None, *[None] * (len(shape) - 4), shape[-3], None, None]
    described = {"labels": labels} | _read_configs(source.folder, free, wanted)
    recipe = described.get("recipe", {})
    follows_photo = recipe and "crop" not in recipe and recipe["resize"]["rule"] != "exact"
    traces = _trace(module, x, bool(follows_photo or options["shapes"]))
    annotations = {key: described.get(key) for key in _KEPT_ANNOTATIONS}
    name = (source.hub_id or str(source.folder.resolve())).rpartition("/")[2]
    return compile_traced(
        module, traces, (x,), {}, options, is_made_up=True, name=name, **annotations
    ).engine
