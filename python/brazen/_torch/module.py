"""An engine as an nn.Module."""

from typing import Any

import numpy as np
import torch

from .._engine import Engine, load
from .._errors import InputError
from .._options import Path
from .signature import ANNOTATION, Signature


class CompiledModule(torch.nn.Module):
    """Takes and gives what the module that it came from does, but records no gradients.

    Its weights are in `engine`. Made without one, it gets that from `load_state_dict`.
    """

    def __init__(self, engine: Engine | None = None, result_spec: Any = None) -> None:
        super().__init__()
        self.train(False)
        self._result_spec = result_spec
        self._engine: Engine | None = None
        if engine:
            self._adopt(engine)

    def _adopt(self, engine: Engine) -> None:
        stored = engine.describe().get("annotations", {}).get(ANNOTATION)
        self._signature = Signature(**stored) if stored else None
        self._engine = engine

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
        engine = self.engine
        if not self._signature:
            return engine(*args, **kwargs)
        names, results = engine._run(self._signature.inputs(args, kwargs))
        return self._signature.rebuild(dict(zip(names, results, strict=True)), self._result_spec)

    def save(self, path: Path) -> None:
        self.engine.save(path)

    def extra_repr(self) -> str:
        return repr(self._engine)

    def get_extra_state(self) -> torch.Tensor:
        """A tensor, which torch.load accepts without running any pickled code."""
        return torch.from_numpy(np.frombuffer(bytearray(self.engine.to_bytes()), np.uint8))

    def set_extra_state(self, state: torch.Tensor) -> None:
        device = self._engine.device if self._engine else "auto"
        self._adopt(load(state.cpu().numpy().tobytes(), device))
        self._result_spec = None
