"""Which input columns' future a leaking output reads."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

from samebits._audit.snoop._futures import Style
from samebits._audit.snoop._runner import Runner

_FAILED = object()


def _effect(runner: Runner, name: Any, trial: tuple[int, Style], columns: Collection[int]) -> Hashable:
    """What changing these columns does to the output's old rows. None if nothing."""
    if not columns:
        return None
    outcome = runner.future(*trial, columns)
    if outcome.failed:
        return _FAILED
    return outcome.changes[name].fingerprint if name in outcome.changes else None


def _next_inputs(runner: Runner, name: Any, trial: tuple[int, Style], known: set[int]) -> list[int]:
    """Changes the other columns too, one more each run, up to the first that alters the effect."""
    before = _effect(runner, name, trial, known)
    changed, unsettled = set(known), []
    for index in runner.futures.columns:
        if index not in known:
            changed.add(index)
            unsettled.append(index)
            effect = _effect(runner, name, trial, changed)
            if effect is not _FAILED and effect != before:
                return unsettled
            unsettled = unsettled if effect is _FAILED else []
    return []


def inputs_read(runner: Runner, name: Any, trials: Sequence[tuple[int, Style]]) -> list[int]:
    """The columns that account for all that happened to the output in each trial.

    One may matter only at some cuts, in one direction, or together with another. The first trial is one in
    which the output changed.
    """
    every = runner.futures.columns.keys()
    known = {index for index in every if _effect(runner, name, trials[0], [index]) not in (None, _FAILED)}
    for trial in trials:
        while len(known) < len(every):
            whole, part = (_effect(runner, name, trial, columns) for columns in (every, known))
            if whole == part or _FAILED in (whole, part):
                break
            if not (more := _next_inputs(runner, name, trial, known)):
                break
            known.update(more)
    return sorted(known or every)
