"""Outputs that depend on where the data starts. That is no leak, but a sliding window changes them daily."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, beyond_rounding, by_row, differs
from samebits._audit.snoop._runner import Runner
from samebits._support.wording import count
from samebits.reports import Finding

_LATER_START = 253  # about a year of trading days, and no multiple of a usual block size


def history_notes(runner: Runner, skip: Collection[Any]) -> Iterator[Finding]:
    line = runner.line
    start = min(_LATER_START, max(line.count // 5, 1))
    length = line.count - start
    what = f"data from {line.label(start)}"

    def warmup(steps: Array, lost: Array) -> int | None:
        """None if the difference lasts into the final quarter."""
        needed = int(max(steps.max(initial=start - 1), lost.max(initial=start - 1))) + 1 - start
        return needed if 4 * needed <= 3 * length else None

    for base, table, pairs in runner.paired(
        what, runner.data.rows(start, line.count), {}, start, line.count - 1
    ):
        for name in base.columns if base.alignment.follows_start else ():
            if name in skip or not (values := base.values(name, table, pairs)):
                continue
            changed = np.flatnonzero(by_row(differs(*values)))
            if not len(changed):
                continue
            exact = warmup(pairs.steps[changed], pairs.lost)
            if exact != (rough := warmup(pairs.steps[by_row(beyond_rounding(*values))], pairs.lost)):
                bits = "never agree again" if exact is None else f"agree after {count(exact, 'step')}"
                effect = f"it is right to rounding after {count(rough or 0, 'step')}, and the bits {bits}"
            elif exact is None:
                effect = f"it still differs {count(length, 'step')} later"
            else:
                effect = f"it needs a warm-up of {count(exact, 'step')}"
            first = int(pairs.steps[changed].min())
            message = f"Started at {line.label(start)}, {effect}."
            yield Finding("history", message, name, line.first_row(first), line.label(first), warmup=rough)
