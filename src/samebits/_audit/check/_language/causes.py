"""Whose fault a difference is. One that stays under samebits' kernels comes from the model's own code."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch

from samebits._audit.check._language.decoder import Decoder
from samebits._audit.check._language.ways import Outcome, Trials
from samebits._audit.experiments.bits import Array, as_array, gap
from samebits._support.errors import UnsupportedError
from samebits.transformers._habits import rotary_scalings, scans_in_chunks

# A module's path, and the path of one that it calls or None for its own result. Then a digest for each token.
_Record = dict[tuple[str, str | None], dict[int, bytes]]


class Cause(NamedTuple):
    label: str  # in a few words; empty unless it is the model's own
    sentence: str
    module: str | None = None


def length_limits(decoder: Decoder) -> Iterator[tuple[int, str]]:
    """The lengths past which the model works in another way."""
    config = decoder.config
    for kind, length in rotary_scalings(config):
        yield length, f"the model's {kind} rotary scaling makes results follow the length"
    for name in ("sliding_window", "attention_chunk_size", "chunk_size", "mamba_chunk_size"):
        if isinstance(limit := getattr(config, name, None), int) and limit > 0:
            yield limit, f"the model's {name} takes effect"


def explain(trials: Trials, outcome: Outcome) -> Cause:
    assert outcome.run
    try:
        from samebits.torch import invariant

        with invariant():
            expected, before = _recorded(trials.decoder, trials.whole)
            results, after = _recorded(trials.decoder, outcome.run.results)
    except (UnsupportedError, ImportError) as error:
        return Cause("", f"The cause is unknown, as samebits cannot run this model: {error}")
    blocks = _blocks_around(trials.decoder.model)
    if gap(expected[-len(results) :], results) is None:
        if blocks:
            return Cause(
                "", "The cause is unknown, as a second try gave equal bits. The model may keep state."
            )
        return Cause("", "Stock kernels are the cause: under samebits the bits are equal.")
    if allowed := sorted({name for block in blocks for name in block.stock_ops}):
        return Cause(
            "", f"The cause is the model's own code, or a stock op that you allow: {', '.join(allowed)}."
        )
    path = next((key[0] for key in before if _part(before[key], after.get(key, {}))), None)
    label, how = _habit(trials.decoder, path, outcome)
    place = f", first in {path}" if path else ""
    return Cause(
        label, f"The model's own code is the cause{place}: {how}. No kernel can cure that.", path or None
    )


def _blocks_around(model: Any) -> list[Any]:
    """Those that are open, and the model's own if it is wrapped."""
    from samebits.torch._state import state
    from samebits.torch._wrap import block_of

    return [*state.in_force(), *filter(None, [block_of(model)])]


def _part(a: dict[int, bytes], b: dict[int, bytes]) -> bool:
    return any(a[token] != b[token] for token in a.keys() & b.keys())


def _habit(decoder: Decoder, path: str | None, outcome: Outcome) -> tuple[str, str]:
    """What the module that parts first is known to do."""
    kind, is_large = outcome.way.kind, outcome.gap is not None and not outcome.gap.rounding
    module = None if path is None else decoder.inner.get_submodule(path)
    if "Rotary" in type(module).__name__ and (scalings := rotary_scalings(decoder.config)):
        how = f"its {scalings[0].kind} rotary scaling takes its frequencies from the longest sequence"
        return "rotary scaling", how
    if scans_in_chunks(module):
        size = getattr(module, "chunk_size", None)
        chunks = f"chunks of {size}" if size else "chunks"
        how = f"it scans in {chunks}, so its sums are grouped by where a call starts, padding included"
        return "chunked scan", how + (", and a cached step takes another formula" if kind == "cache" else "")
    if kind == "padding" and not decoder.takes("position_ids"):
        return (
            "counts padding",
            "it takes no position_ids, and padding moves its positions or enters its state",
        )
    if kind == "prefill" and is_large and "Mamba" in type(module).__name__:
        return "drops its state", "its scan over several tokens starts from zero, not from the cached state"
    if kind in ("cache", "prefill"):
        return "other formula", "it computes in another way when a call has fewer tokens, or follows a cache"
    return "own code", "it computes from more than the row's own tokens and their positions"


def _recorded(decoder: Decoder, run: Callable[[], Array]) -> tuple[Array, _Record]:
    """With what went into each module and came out, for the first row, in the order of the first call."""
    record: _Record = {}
    running: list[str] = []

    def note(key: tuple[str, str | None], values: Any) -> None:
        tensors = [x for x in values if isinstance(x, torch.Tensor) and x.is_floating_point()]
        if tensors and tensors[0].ndim == 3 and tensors[0].shape[1] == len(decoder.steps):
            for token, step in zip(decoder.steps, as_array(tensors[0])[0], strict=True):
                record.setdefault(key, {}).setdefault(token, hashlib.sha256(step.tobytes()).digest())

    def enter(path: str, _: Any, args: Any, kwargs: Any) -> None:
        if running:
            note((running[-1], path), (*args, kwargs.get("hidden_states")))
        running.append(path)

    def leave(_: Any, args: Any, result: Any) -> None:
        note((running.pop(), None), result if isinstance(result, tuple) else [result])

    decoder.forget()
    with ExitStack() as hooks:
        for path, module in decoder.inner.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, path), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave))
        return run(), record
