"""An engine as an nn.Module."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._engine import Engine, load
from .._errors import InputError
from .._options import Path
from .signature import ANNOTATION, Signature

if TYPE_CHECKING:
    from typing_extensions import Self


class CompiledModule(torch.nn.Module):
    """Takes and gives what the module that it came from does, but records no gradients.

    Its weights are in `engine`. Made without one, it gets that from `load_state_dict`.
    """

    _device: Any = "auto"  # for the next engine that is loaded

    def __init__(self, engine: Engine | None = None, result_spec: Any = None) -> None:
        super().__init__()
        self.train(False)
        self._result_spec = result_spec
        self._engine: Engine | None = None
        if engine is not None:
            self._adopt(engine)

    def _adopt(self, engine: Engine) -> None:
        stored = engine.describe().get("annotations", {}).get(ANNOTATION)
        self._signature = Signature(**stored) if stored else None
        self._engine, self._device = engine, engine.device

    def _apply(self, fn: Any, recurse: bool = True) -> "Self":
        """`to`, `cuda` and `cpu` move the engine, which makes a plan there at its next call."""
        here = torch.device(self._engine.device if self._engine else "cpu")
        if (there := fn(torch.empty(0, device=here)).device) != here:
            if self._engine:
                self._adopt(Engine(self._engine._handle, there, self._engine._threads))
            self._device = there
        return self

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise InputError("the module has no engine yet; call load_state_dict on it first")
        return self._engine

    def engine_inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments' tensors, under the engine's names for them."""
        names = [port.name for port in self.engine.inputs]
        signature = self._signature or Signature(names, {}, None, [])
        return signature.inputs(args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, waits=False)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], waits: bool) -> Any:
        engine = self.engine
        if not self._signature:
            return engine(*args, **kwargs)
        names, results = engine._run(self._signature.inputs(args, kwargs), None, waits)
        return self._signature.rebuild(dict(zip(names, results, strict=True)), self._result_spec)

    def raise_for_status(self) -> None:
        """Waits for the calls that were only queued on a GPU, and raises the fault of any."""
        self.engine.raise_for_status()

    def save(self, path: Path) -> None:
        self.engine.save(path)

    def extra_repr(self) -> str:
        return repr(self._engine)

    def get_extra_state(self) -> torch.Tensor:
        """A tensor, which torch.load accepts without running any pickled code."""
        return torch.from_numpy(np.frombuffer(bytearray(self.engine.to_bytes()), np.uint8))

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._adopt(load(state.cpu().numpy().tobytes(), self._device))
        self._result_spec = None
