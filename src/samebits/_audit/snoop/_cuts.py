"""Where to cut. A leak that fires on few rows shows only at a cut right after one of them."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, differs, magnitude
from samebits._audit.snoop._futures import Style
from samebits._audit.snoop._runner import Runner

_STANDS_OUT = 3
_RECENT_TEETH = 3
_EVERY_ROW_UP_TO = 200_000
_SURPRISE_BY_CHANCE = 10


def _take_turns(sources: Iterable[Iterable[int]]) -> Iterator[int]:
    return (int(step) for step in chain(*zip_longest(*sources)) if step is not None)


def _gaps(runner: Runner, rng: np.random.Generator) -> Iterator[Array]:
    """Steps where an input is missing, which is where backfill and interpolation act."""
    for column in runner.futures.columns.values():
        if column.has_gaps:
            ends = np.flatnonzero(column.absent[:-1] & ~column.absent[1:])
            rows = rng.permutation(ends if len(ends) else np.flatnonzero(column.absent))[:16]
            yield column.schedule.steps[rows]


def _releases(runner: Runner, rng: np.random.Generator) -> Iterator[Array]:
    """Steps just before a sparser table's rows become known, which is where a join can reach ahead."""
    for schedule in dict.fromkeys(column.schedule for column in runner.futures.columns.values()):
        if len(runner.data.tables) > 1 and 2 * len(steps := np.unique(schedule.steps)) < runner.line.count:
            yield rng.permutation(steps)[:16] - 1


def _calendar(runner: Runner, rng: np.random.Generator) -> Iterator[Array]:
    """The first and last steps of years, months and days, where resampling and refitting act."""
    times = runner.line.times
    for unit in "MYD" if times.dtype.kind == "M" else "":
        bounds = times[[0, -1]].astype(f"datetime64[{unit}]")
        if 0 < (periods := int((bounds[1] - bounds[0]).astype(np.int64))) < len(times) / 2:
            starts = np.searchsorted(times, (bounds[0] + rng.integers(1, periods + 1, 4)).astype(times.dtype))
            yield starts - [0, 1, 0, 1]


def _extremes(columns: Iterable[tuple[Array, Array]]) -> Iterator[Array]:
    """The steps of each column's largest moves, where outlier rules act."""
    for values, steps in columns:
        if values.ndim == 1 and values.dtype.kind in "biuf" and len(values) > 4:
            values = values.astype(np.float64, copy=False)
            with np.errstate(all="ignore"):
                moves = np.abs(np.diff(np.log(values) if np.fmin.reduce(values) > 0 else values))
            moves[~np.isfinite(moves)] = 0
            top = np.argpartition(moves, -3)[-3:]
            yield steps[top[np.argsort(-moves[top])] + 1]


def planned_cuts(runner: Runner, number: int, seed: int) -> list[int]:
    first, last = max(runner.first_step, 0), runner.line.count - 2
    if last - first < number:
        return list(range(first, last + 1))
    rng = np.random.default_rng(seed)
    starts = [int(base.steps.min()) for base in runner.baselines.values() if len(base.steps)]
    start = max([first, *starts])
    inputs = ((column.values, column.schedule.steps) for column in runner.futures.columns.values())
    outputs = ((values, base.steps) for base in runner.baselines.values() for values in base.columns.values())
    sources: list[Iterable[Any]] = [
        [(first + last) // 2, last, *(last - rng.integers(1, 16, 2))],
        [start, *(start + offset for offset in (2, 6, 17, 40, 130))],
        _take_turns(_gaps(runner, rng)),
        _take_turns(_releases(runner, rng)),
        _take_turns(_calendar(runner, rng)),
        _take_turns(_extremes(islice(inputs, number // 4))),
        _take_turns(_extremes(islice(outputs, number // 4))),
        first + rng.choice(last + 1 - first, number, replace=False),
    ]
    distinct = dict.fromkeys(step for step in _take_turns(sources) if first <= step <= last)
    return sorted(islice(distinct, number))


def _effect(old: Array, new: Array) -> Array:
    if old.dtype.kind in "iuf" and new.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            effect = np.abs(np.subtract(new, old, dtype=np.float64))
        if not np.isfinite(effect).all():
            effect = np.where(np.isfinite(effect), effect, differs(old, new) * (magnitude(old) or 1))
    else:
        effect = differs(old, new).astype(np.float64)
    return effect.reshape(len(effect), -1).sum(axis=1) if effect.ndim > 1 else effect


def _noise(values: Array) -> float:
    return 1e-15 * (magnitude(values) if values.dtype.kind == "f" else 1) + 1e-300


def _outliers(jumps: Array, values: Array) -> list[tuple[float, int]]:
    """The tooth that stands out most from all others, and the one that breaks most with those just before."""
    noise = _noise(values)

    def decile(sizes: Array, which: int) -> float:
        sample = np.sort(sizes[:: max(1, len(sizes) // 1024)])
        return float(sample[(len(sample) - 1) * which // 10]) + noise

    with np.errstate(all="ignore"):
        sizes = np.abs(jumps)
        top = int(np.argmax(sizes))
        found = [(float(sizes[top]) / decile(sizes, 9), top)]
        found.append((np.inf if sizes[:2].any() else 0, 1))  # nothing was changed before the first tooth
        if len(turns := np.abs(np.diff(jumps))) > _RECENT_TEETH:
            recent = reduce(np.maximum, (turns[lag : lag - _RECENT_TEETH] for lag in range(_RECENT_TEETH)))
            surprise = turns[_RECENT_TEETH:] / (recent + decile(turns, 5))
            top = int(np.argmax(surprise))
            found.append((float(surprise[top]) / _SURPRISE_BY_CHANCE, top + _RECENT_TEETH + 1))
    return found


def _off_beat(effects: Array, period: int, values: Array) -> list[tuple[float, int]]:
    """Where the comb's effect most abruptly stops repeating, however far off the next tooth is."""
    turns = np.abs(effects[period:] - effects[:-period])
    if len(turns) <= period:
        return []
    recent = np.lib.stride_tricks.sliding_window_view(turns[:-1], period).max(axis=1)
    with np.errstate(all="ignore"):
        surprise = turns[period:] / (recent + np.median(turns) + _noise(values))
    top = int(np.argmax(surprise))
    return [(float(surprise[top]) / _SURPRISE_BY_CHANCE, top + 2 * period)]


def suspected_cuts(runner: Runner, period: int, style: Style, skip: Iterable[Any], number: int) -> list[int]:
    """Screens every step in `period` runs, each of which changes every period-th step.

    An honest output carries earlier changes forward in the same way at every tooth of this comb. A leak makes
    the output just before one tooth stand out. That is only a suspicion, which a cut there then settles.
    """
    line, skipped = runner.line, set(skip)
    best: dict[Any, list[tuple[float, int]]] = {}
    for phase in range(period):
        changes = runner.futures.comb(period, phase, style)
        for base, table, pairs in runner.paired(
            "screening for rare leaks", runner.data.whole, changes, -1, line.count
        ):
            tooth, offset = np.divmod(pairs.steps + (period + 2 - phase), period)
            near = np.flatnonzero((offset < 2) & (pairs.steps < line.count - 2 + offset))
            tooth, sign = tooth[near], 2.0 * offset[near] - 1
            for name in base.columns.keys() - skipped if len(near) else ():
                if values := base.values(name, table, pairs):
                    old, new = values[0][near], values[1][near]
                    if style is Style.NUDGE and len(pairs.steps) <= _EVERY_ROW_UP_TO:
                        effects = np.bincount(np.maximum(pairs.steps, 0), _effect(*values))
                        found = _off_beat(effects, period, base.columns[name])
                        best.setdefault((name, None), []).extend(found)
                    if differs(old, new).any():
                        jumps = np.bincount(tooth, sign * _effect(old, new))
                        for test, (score, top) in enumerate(_outliers(jumps, base.columns[name])):
                            best.setdefault((name, test), []).append((score, (top - 1) * period + phase - 1))

    def is_worth_a_cut(suspect: tuple[float, int]) -> bool:
        return suspect[0] > _STANDS_OUT and max(runner.first_step, 0) <= suspect[1] < line.count - 1

    # The strongest suspect of each column and test comes before any second, so a warm-up crowds none out.
    ranked = sorted(
        (place, -score, step)
        for suspects in best.values()
        for place, (score, step) in enumerate(sorted(filter(is_worth_a_cut, suspects), reverse=True))
    )
    return list(islice(dict.fromkeys(step for *_, step in ranked), number))
