"""A causal language model, in the ways that a sampler runs it. Each must give the whole sequence's bits."""

from dataclasses import replace
from typing import Any

import numpy as np

from samebits._audit.check._language.causes import explain, length_limits
from samebits._audit.check._language.decoder import Decoder
from samebits._audit.check._language.ways import Trials
from samebits._audit.experiments.batches import Inputs
from samebits._audit.experiments.bits import Array
from samebits._audit.experiments.models import LANGUAGE_TESTS
from samebits._audit.experiments.padding import Marks
from samebits.reports import Report

_FEWEST_TOKENS, _MOST_TOKENS = 13, 40
_LONGEST_REACH = 256  # a length at which the model changes its ways is tried up to here, or within the rows
_PAST_LIMIT = 4


def probe_language(model: Any, inputs: Inputs, marks: Marks | None, report: Report) -> None:
    decoder = Decoder(model, report)
    if (longest := _longest_row(inputs, marks)) is None:
        report.unchecked.append(f"{LANGUAGE_TESTS}: x holds no token ids.")
        return
    row, tokens, is_padded_left = longest
    length = min(max(len(tokens), _FEWEST_TOKENS), _MOST_TOKENS)
    for limit, what in length_limits(decoder):
        if limit <= max(_LONGEST_REACH, len(tokens)):
            length = max(length, limit + _PAST_LIMIT)
        else:
            report.unchecked.append(
                f"Sequences of over {limit:,} tokens, where {what}: give a row that long."
            )
    trials = Trials(decoder, np.resize(tokens, decoder.fitting(length)))
    if trials.obstacle:
        report.unchecked.append(f"{LANGUAGE_TESTS}: {trials.obstacle}.")
        return
    names = {key for path in inputs.batch for key in path}
    if is_padded_left and decoder.takes("position_ids") and "position_ids" not in names:
        hint = " x is padded on the left and has no position_ids; give them, as generate does."
        report.findings = [
            replace(found, message=found.message + hint) if found.kind == "padding" else found
            for found in report.findings
        ]
    if not decoder.has_head:
        report.unchecked.append("The head's logits: this model has no head; give the one for causal LM.")
    passed = []
    for trial in trials.all():
        if trial.failure:
            report.unchecked.append(f"{trial.way.title}: {trial.failure}.")
        elif trial.gap:
            cause = explain(trials, trial)
            report.findings.append(trial.finding(row, decoder.output, cause.sentence, cause.module))
        else:
            passed.append(trial.way.title.lower())
        if trial.way.kind == "cache" and not trial.failure:
            # It was no array to compare, but has now been put to use.
            report.unchecked = [
                line for line in report.unchecked if not line.startswith(f"{decoder.cache_name}:")
            ]
    if passed:
        report.notes.append(
            f"As a language model, on {len(trials.tokens)} tokens, these keep the whole sequence's bits: "
            f"{', '.join(passed)}."
        )


def _longest_row(inputs: Inputs, marks: Marks | None) -> tuple[int, Array, bool] | None:
    """Its number and its real tokens, and whether any row is padded on the left."""
    named = (array for path, array in inputs.batch.items() if "input_ids" in path)
    unnamed = (array for path, array in inputs.batch.items() if not any(isinstance(key, str) for key in path))
    ids = next(named, next(unnamed, None))
    if ids is None or ids.ndim != 2 or ids.dtype.kind not in "iu":
        return None
    real = np.ones(ids.shape, bool)
    if marks:
        given = inputs.batch[marks.path]
        real = given != 0 if marks.is_mask else np.arange(ids.shape[1]) < given[:, None]
    if real.shape != ids.shape or not real.any():
        return None
    row = int(real.sum(axis=1).argmax())
    return row, ids[row, real[row]], not real[:, 0].all()
