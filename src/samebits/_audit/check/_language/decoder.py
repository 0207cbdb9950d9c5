"""Calls a transformers model as `generate` does, and gives its result for each token."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from samebits._audit.experiments import progress
from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.models import transformer_in
from samebits.reports import Report
from samebits.transformers._habits import rotary_scalings, rotary_settings

# What releases of transformers, and families of models, have called it.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class NotSupported(Exception):
    """The model cannot be run in this way."""


class Decoder:
    def __init__(self, model: Any, report: Report) -> None:
        self.model, self.report = model, report
        self.inner = transformer_in(model)
        self.config = self.inner.config.get_text_config()
        self.has_head = bool(self.inner.can_generate())
        self.output = "logits" if self.has_head else "last_hidden_state"
        self.cache_name: str | None = None
        self._parameters = inspect.signature(self.inner.forward).parameters
        # The tokens of the running call's first row, for those who watch the modules. Padding is below 0.
        self.steps = range(0)

    def takes(self, name: str) -> bool:
        return name in self._parameters

    def fitting(self, length: int) -> int:
        """Learnt positions end where the config says, and rotary ones go on."""
        most = getattr(self.config, "max_position_embeddings", None)
        return length if rotary_settings(self.config) or not most or most < 0 else min(length, most)

    def forget(self) -> None:
        """Dynamic rotary scaling keeps the frequencies of its longest call, until it gets a short one."""
        if any(scaling.kind == "dynamic" for scaling in rotary_scalings(self.config)):
            self.whole(np.zeros((1, 1), np.int64))

    def _call(self, ids: Array, mask: Array, **options: Any) -> Any:
        """`ids` are the last steps of `mask`."""
        self.report.runs += 1
        progress.announce(f"run {self.report.runs}: {ids.shape[1]} tokens")
        arrays = {"input_ids": ids}
        if not mask.all():  # generate drops a mask of ones, and a recurrent model takes none with its cache
            arrays["attention_mask"] = mask
        if self.takes("position_ids"):
            arrays["position_ids"] = np.maximum(mask.cumsum(axis=1) - 1, 0)[:, -ids.shape[1] :]
        padding = int((mask[0] == 0).sum())
        self.steps = range(mask.shape[1] - ids.shape[1] - padding, mask.shape[1] - padding)
        tensors = {
            name: torch.tensor(x, dtype=torch.long, device=self.inner.device) for name, x in arrays.items()
        }
        with torch.no_grad():
            return self.model(**tensors, **options, return_dict=True)

    def whole(self, rows: Array, padding: int = 0, **options: Any) -> Array:
        """The first row's results. It alone is padded: the others have more tokens."""
        if padding and not self.takes("attention_mask"):
            raise NotSupported("the model takes no attention_mask")
        ids = np.pad(rows, [(0, 0), (padding, 0)], "wrap")
        mask = np.ones(ids.shape, np.int64)
        pad = getattr(self.config, "pad_token_id", None)
        ids[0, :padding], mask[0, :padding] = pad if pad and 0 < pad < self.config.vocab_size else 0, 0
        return as_array(self._call(ids, mask, use_cache=False, **options)[self.output])[0, padding:]

    def in_pieces(self, tokens: Array, ends: Sequence[int]) -> Array:
        """Each piece follows the cache of those before it."""
        results = []
        cache: dict[str, Any] = {}
        for start, end in zip([0, *ends], ends, strict=False):
            output = self._call(tokens[None, start:end], np.ones((1, end), np.int64), use_cache=True, **cache)
            name = next((name for name in _CACHE_NAMES if name in output.keys()), None)  # noqa: SIM118
            if name is None:
                raise NotSupported("the model returns no cache")
            self.cache_name, cache = name, {name: output[name]}
            results.append(output[self.output][0])
        return as_array(torch.cat(results))
