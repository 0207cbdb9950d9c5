"""Cuts a global batch into micro-batches, and runs the user's function on one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits._support.errors import UnsupportedError
from samebits.random._arguments import checked_rows, integer
from samebits.torch._block import invariant
from samebits.torch._state import state
from samebits.torch.distributed._memory import call_on_roomy_stack
from samebits.torch.distributed._model import CheckedModel

# A seed that nobody would choose, so that `torch.manual_seed` inside the user's function shows.
_UNSEEDED = 0x5AB175_0D15EA5E


class Work:
    """One global batch, in micro-batches."""

    def __init__(self, model: nn.Module, rows: Any, micro_batch: int) -> None:
        self.model = CheckedModel(model)
        self.all_ids = checked_rows(rows).copy()
        if len(self.all_ids) == 0:
            raise ValueError("rows is empty; it holds the ids of the whole global batch, on every rank")
        self._rows = rows if isinstance(rows, Tensor | np.ndarray) else list(rows)
        self.micro_batch = integer("micro_batch", micro_batch, 1)
        self.count = -(-len(self.all_ids) // self.micro_batch)
        self._runs = 0

    def ids(self, index: int) -> Any:
        return self._rows[index * self.micro_batch : (index + 1) * self.micro_batch]

    def run(self, index: int, body: Callable[[Any], Any]) -> Any:
        """body(ids), in an invariant block, checked for noise that would follow the rank."""
        self._runs += 1
        if self._runs == 2:
            # The check at the end misses a change that the next micro-batch undoes. One after every
            # micro-batch would read all the weights each time.
            self.model.refuse_changes()
        generator = torch.default_generator
        saved, outer = generator.get_state(), state.noise
        state.noise = None  # a `seeded` block around the whole call has other rows than this micro-batch
        untouched = generator.manual_seed(_UNSEEDED).get_state().numpy().tobytes()
        try:
            with invariant():
                result = call_on_roomy_stack(body, self.ids(index))
            drew = (
                generator.initial_seed() == _UNSEEDED and generator.get_state().numpy().tobytes() != untouched
            )
        finally:
            generator.set_state(saved)
            state.noise = outer
        if drew:
            raise UnsupportedError(
                "the model drew noise from torch's global generator, which depends on the world size.\n"
                "Open samebits.torch.seeded(model, seed, step=step, rows=ids) inside the function that gets "
                "the ids, or use model.eval()."
            )
        return result
