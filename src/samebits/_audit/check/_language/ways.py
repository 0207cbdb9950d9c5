"""The ways to run one sequence, and how each compares with running it whole and alone."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from samebits._audit.check._language.decoder import Decoder, NotSupported
from samebits._audit.experiments.bits import Array, Gap, gap
from samebits._support.errors import UnsupportedError
from samebits._support.wording import count
from samebits.reports._model import Finding, Trial
from samebits.transformers._habits import has_virtual_tokens

_PADDINGS = (3, 1, 8)
_BATCH = 3
_CACHED_STEPS = 6
_CHUNK = 5

REFUSED = "samebits refuses it: "


class Run(NamedTuple):
    story: str
    results: Callable[[], Array]  # of the sequence's last tokens, or of all
    batch_size: int = 1


class Way(NamedTuple):
    title: str
    kind: str
    runs: list[Run]


class Outcome(NamedTuple):
    way: Way
    run: Run | None = None  # the first that differs
    gap: Gap | None = None
    failure: str | None = None  # why it could not be tried

    def finding(self, row: int, output: str, cause: str, module: str | None) -> Finding:
        assert self.run and self.gap
        size = "That is the size of rounding." if self.gap.rounding else "That is more than rounding."
        message = f"Row {row}'s tokens give other results {self.run.story}: {self.gap}. {size} {cause}"
        fields = {"batch_size": self.run.batch_size, "module": module, **self.gap.fields}
        return Finding(self.way.kind, message.rstrip(), output, row, **fields)


def _words_for(error: Exception) -> str:
    if isinstance(error, NotSupported):
        return str(error)
    if isinstance(error, UnsupportedError):
        return f"{REFUSED}{str(error).rstrip('.')}"
    return f"the model failed ({type(error).__name__}: {str(error)[:200]})"


class Trials:
    def __init__(self, decoder: Decoder, tokens: Array) -> None:
        self.decoder, self.tokens = decoder, tokens
        try:
            self.obstacle = self._find_obstacle()
        except Exception as error:
            self.obstacle = _words_for(error)

    def whole(self) -> Array:
        return self.decoder.whole(self.tokens[None])

    def _find_obstacle(self) -> str | None:
        if has_virtual_tokens(self.decoder.model):
            return "prompt or prefix tuning adds tokens to each call"
        self.decoder.forget()
        self._expected = self.whole()
        if len(self._expected) != len(self.tokens):
            return "the model does not give one result for each token"
        if gap(self._expected, self.whole()):
            return "two runs on the same tokens disagree"
        if not np.isfinite(self._expected).any():
            return "the model's results are not finite"
        other = self.tokens.copy()
        other[-1] = other[-1] - 1 if other[-1] else 1
        found = gap(self._expected[:-1], self.decoder.whole(other[None])[:-1])
        # Experts share their kernels' calls among tokens, so on stock a later token can move the rounding.
        return (
            "the model is not causal, as a token changes earlier results"
            if found and not found.rounding
            else None
        )

    def _ways(self) -> Iterator[Way]:
        decoder, tokens, length = self.decoder, self.tokens, len(self.tokens)
        rows = np.stack([np.roll(tokens, shift) for shift in range(_BATCH)])
        batched = Run(f"in a batch of {_BATCH} than alone", partial(decoder.whole, rows), _BATCH)
        yield Way("A batch", "batch", [batched])
        padded = [
            Run(f"after {count(steps, 'step')} of left padding", partial(decoder.whole, tokens[None], steps))
            for steps in _PADDINGS
        ]
        padded.append(Run("when padded on the left to longer rows", partial(decoder.whole, rows, 2), _BATCH))
        yield Way("Left padding", "padding", padded)
        ends = range(max(1, length - _CACHED_STEPS), length + 1)
        story = f"one at a time from the cache, after a prompt of {ends[0]}, than all {length} at once"
        yield Way("Cached steps", "cache", [Run(story, partial(decoder.in_pieces, tokens, ends))])
        chunk = max(_CHUNK, length // 4)
        story = f"in chunks of {chunk} than all {length} at once"
        chunked = partial(decoder.in_pieces, tokens, [*range(chunk, length, chunk), length])
        yield Way("Chunked prefill", "prefill", [Run(story, chunked)])
        if decoder.has_head and decoder.takes("logits_to_keep"):
            last = partial(decoder.whole, tokens[None], logits_to_keep=1)
            story = "when the head takes only the last token, as in generate"
            yield Way("The head on the last token", "batch", [Run(story, last)])

    def _try(self, way: Way) -> Outcome:
        failure = None
        for run in way.runs:
            try:
                self.decoder.forget()
                results = run.results()
                found = gap(self._expected[-len(results) :], results)
            except Exception as error:  # a model may rightly refuse a cache, or several tokens after one
                failure = failure or _words_for(error)
                continue
            self.decoder.report.compared += results.size
            if found:
                return Outcome(way, run, found)
        return Outcome(way, failure=failure)

    def all(self) -> Iterator[Outcome]:
        for way in self._ways():
            outcome = self._try(way)
            if not outcome.failure:
                changed = ((0, 0),) if outcome.gap else ()
                self.decoder.report._trials.append(Trial(way.title.lower(), way.kind, 1, changed))
            yield outcome
        self.decoder.forget()
