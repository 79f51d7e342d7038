"""One of TorchDynamo's graphs, for certain weights and sizes, with all of eager's side effects.

The code around a graph may count on its writes to arguments, on results that are views, and on
strides. An engine has none of these, so they are put back here.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, has_free_symbols
from torch.multiprocessing.reductions import StorageWeakRef

from .partition import Settings, accelerate


class _View(NamedTuple):
    """Where eager code puts the result at `place` in its storage."""

    place: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Rehearsal(NamedTuple):
    written: list[int]  # places of arguments
    returned: list[tuple[int, int]]  # places of an argument, and of the result that is it
    views_of_arguments: list[tuple[int, _View]]  # each with the argument's place
    storages: list[tuple[int, list[_View]]]  # sizes in elements, of shared or strided results
    sets_grad_mode: bool


def _storage(x: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(x.untyped_storage())  # type: ignore[no-untyped-call]


def rehearse(graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> Rehearsal | None:
    """Runs the graph on tensors without data. None if that cannot show all that it does."""
    grad_mode = torch.is_grad_enabled()
    with (
        torch.inference_mode(False),  # or there would be no version counters
        torch.set_grad_enabled(grad_mode),
        FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()),
    ):
        try:
            fakes = {
                place: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
                for place, x in enumerate(arguments)
                if torch.is_tensor(x)
            }
            results = graph(*(fakes.get(place, x) for place, x in enumerate(arguments)))
        except Exception:  # PyTorch raises it again if the real arguments cause it too
            return None
        sets_grad_mode = torch.is_grad_enabled() != grad_mode
    owners = {_storage(x): place for place, x in fakes.items()}
    returned, views_of_arguments, sharing = [], [], defaultdict(list)
    for place, y in enumerate(results):
        if torch.is_tensor(y) and y is fakes.get(owners.get(_storage(y), -1)):
            returned.append((owners[_storage(y)], place))
        elif torch.is_tensor(y) and not has_free_symbols(y) and y.numel():
            view = _View(place, int(y.storage_offset()), y.shape, y.stride())
            sharing[_storage(y)].append((y, view))
    storages = []
    for storage, members in sharing.items():
        first, views = members[0][0], [view for _, view in members]
        source = fakes[owners[storage]] if storage in owners else first
        if any(y.dtype != source.dtype for y, _ in members):
            return None
        if storage in owners:
            views_of_arguments += [(owners[storage], view) for view in views]
        elif len(members) > 1 or not first.is_contiguous():
            storages.append((first.untyped_storage().nbytes() // first.element_size(), views))
    written = [place for place, x in fakes.items() if x._version]
    return Rehearsal(written, returned, views_of_arguments, storages, sets_grad_mode)


class _Functional(torch.nn.Module):
    """The graph as a function of its inputs. The new values of the written ones follow its results.

    Weights are buffers, so that tracing notices a change to one.
    """

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        arguments: Sequence[Any],
        inputs: list[int],
        written: list[int],
    ) -> None:
        super().__init__()
        self.graph, self.inputs, self.written = graph, inputs, written
        self.numbers = [None if torch.is_tensor(x) else x for x in arguments]
        for place, x in enumerate(arguments):
            if torch.is_tensor(x) and place not in inputs:
                self.register_buffer(f"argument_{place}", x.detach())

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        arguments = [getattr(self, f"argument_{p}", x) for p, x in enumerate(self.numbers)]
        for place, x in zip(self.inputs, inputs, strict=True):
            arguments[place] = x.clone() if place in self.written else x
        return (*self.graph(*arguments), *(arguments[place] for place in self.written))


class Fragment:
    def __init__(
        self,
        graph: torch.fx.GraphModule,
        arguments: Sequence[Any],
        inputs: list[int],
        settings: Settings,
    ) -> None:
        """`inputs` are the places of the arguments that may differ from call to call."""
        self._inputs, self._run = inputs, None
        rehearsal = rehearse(graph, arguments)
        if rehearsal is None or rehearsal.sets_grad_mode:
            settings.note("a graph whose side effects cannot be followed")
            return
        self._effects = rehearsal
        function = _Functional(graph, arguments, inputs, rehearsal.written)
        self._run = accelerate(function, [arguments[place] for place in inputs], settings)

    def takes(self, arguments: Sequence[Any]) -> bool:
        """A trace assumes that a write to one argument changes no other."""
        if self._run is None or not self._effects.written:
            return self._run is not None
        storages = [_storage(x) if torch.is_tensor(x) else None for x in arguments]
        return all(storages.count(storages[place]) == 1 for place in self._effects.written)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        assert self._run is not None
        results = list(self._run(*[arguments[place] for place in self._inputs]))
        for place in reversed(self._effects.written):
            arguments[place].detach().copy_(results.pop())
        for owner, place in self._effects.returned:
            results[place] = arguments[owner]
        for owner, (place, offset, shape, strides) in self._effects.views_of_arguments:
            x = arguments[owner]
            results[place] = x.as_strided(shape, strides, x.storage_offset() + offset)
        for size, views in self._effects.storages:
            if len(views) == 1 and results[views[0].place].stride() == views[0].strides:
                continue
            storage = results[views[0].place].new_empty(size)
            for place, offset, shape, strides in views:
                view = storage.as_strided(shape, strides, offset)
                once = tuple(slice(None if step else 1) for step in strides)  # if it is expanded
                view[once] = results[place][once]
                results[place] = view
        return results
