"""Finds the outputs that change, and proves the cause of each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from samebits._audit.snoop._futures import Style
from samebits._audit.snoop._inputs import inputs_read
from samebits._audit.snoop._runner import COLUMNS, ROWS, Change, Runner
from samebits._audit.snoop._survival import Delisting, delistings
from samebits._support.wording import count, listing
from samebits.reports._model import Finding, Trial

_USUAL = (Style.HIGH, Style.OTHER, Style.LOW)
_SUBJECTS = {ROWS: "Which rows there are depends on", COLUMNS: "Which columns there are depends on"}
_FOLLOW_UPS = {True: 2, False: 8}  # for each column, by whether its prefix differed only by rounding
_MOST_WITNESSES = 32  # that are searched for an output's inputs


class Witness(NamedTuple):
    cut: int
    style: Style | None  # None for a prefix
    change: Change

    @property
    def reach(self) -> int:
        return self.cut + 1 - self.change.first


def _column(name: Any) -> Any:
    return None if name in _SUBJECTS else name


def _example(change: Change) -> str:
    return str(change.gap) if change.gap else "values appeared or vanished"


class Search:
    def __init__(self, runner: Runner, has_labels: bool) -> None:
        self._runner, self._has_labels = runner, has_labels
        self.leaks: dict[Any, list[Witness]] = {}
        self._lengths: dict[Any, list[Witness]] = {}
        self._unstable: dict[Any, Change] = {}
        self._follow_ups: Counter[tuple[Any, bool]] = Counter()
        self._survivals: dict[Any, tuple[Delisting, Change]] = {}
        self.cuts: list[int] = []
        self.delisted_runs = 0

    def repeat(self) -> None:
        changes = self._runner.repeat().changes
        self._unstable |= changes
        self._runner.ignore(changes)

    def cut_at(self, cuts: Iterable[int], thorough: bool = True) -> None:
        """Tries a prefix and the usual futures, or one of them, and then more where the prefix differed."""
        cuts = [cut for cut in sorted(cuts, reverse=True) if cut not in self.cuts]
        self.cuts += cuts
        for turn, style in enumerate(_USUAL):
            for cut in cuts if thorough or len(cuts) < len(_USUAL) else cuts[turn :: len(_USUAL)]:
                if self._try(cut, style) and style is not Style.OTHER:
                    self._try(cut, Style.OTHER)  # a pipeline that validates its input accepts real rows
        for cut in cuts:
            outcome = self._runner.prefix(cut)
            suspects = {name: change.rounding for name, change in outcome.changes.items()}
            for name, change in outcome.changes.items():
                self._lengths.setdefault(name, []).append(Witness(cut, None, change))
            if outcome.lost_rows and not self.leaks:
                suspects.setdefault(ROWS, True)
            self._follow_up(cut, suspects)

    def _follow_up(self, cut: int, suspects: dict[Any, bool]) -> None:
        open_cases = [
            (name, rounding)
            for name, rounding in suspects.items()
            if name not in self.leaks and self._follow_ups[name, rounding] < _FOLLOW_UPS[rounding]
        ]
        self._follow_ups.update(open_cases)
        has_gaps = any(column.has_gaps for column in self._runner.futures.columns.values())
        for style in (*_USUAL, Style.HUGE, *[Style.GAPS] * has_gaps):
            if any(name not in self.leaks for name, _ in open_cases):
                self._try(cut, style)

    def _try(self, cut: int, style: Style) -> bool:
        """Returns whether the pipeline failed."""
        outcome = self._runner.future(cut, style)
        for name, change in outcome.changes.items():
            # Rows whose label is missing may rightly be dropped.
            if not (name == ROWS and style is Style.GAPS and self._has_labels):
                self.leaks.setdefault(name, []).append(Witness(cut, style, change))
        return outcome.failed

    def end_series(self) -> None:
        """Tries whether old outputs of a panel depend on which series go on."""
        runner, cuts = self._runner, sorted(self.cuts)
        first, last = max(runner.first_step, 0), runner.line.count - 2
        wanted = (first + share * (last - first) for share in (0.5, 0.2, 0.05, 0.8, 1))
        nearest = dict.fromkeys(min(cuts, key=lambda cut: abs(cut - step)) for step in wanted if cuts)
        for delisting in delistings(runner.data, list(nearest)):
            # A series' last rows may rightly await a label or a forecast's date, which then never comes.
            # And its very last row may stand for an unfinished period.
            settled = delisting.cut - max(self._wait(delisting.cut), runner.prefix(delisting.cut).ends_early)
            looks_ahead = self._has_labels or runner.output_time is not None
            outcome = runner.survival(delisting, settled, settled if looks_ahead else delisting.cut)
            self.delisted_runs += not outcome.failed
            for name, change in outcome.changes.items():
                self._survivals.setdefault(name, (delisting, change))

    def _wait(self, cut: int) -> int:
        """For how many steps a row near the cut may be absent before it appears.

        A label's wait is short, or the same at every cut. That of a filter on a series' length grows.
        """
        steps = self._runner.line.count
        late = [other for other in self.cuts if 2 * other >= steps]
        waits = Counter(self._runner.prefix(other).waiting_steps for other in late)
        if 2 * (own := self._runner.prefix(cut).waiting_steps) <= cut:
            waits.setdefault(own, 1)
        return max((wait for wait, seen in waits.items() if 4 * wait <= steps or seen > 1), default=0)

    def findings(self) -> list[Finding]:
        self.repeat()  # a pipeline that keeps state shows it by now
        leaks = {}
        confirmed: set[tuple[int, Style]] = set()
        for name, witnesses in self.leaks.items():
            witness = max(
                witnesses, key=lambda witness: (witness.reach, witness.style in _USUAL, -witness.cut)
            )
            assert witness.style is not None
            again = (witness.cut, witness.style) not in confirmed
            confirmed.add((witness.cut, witness.style))
            if self._runner.future(witness.cut, witness.style, again=again).changes.get(name) is None:
                self._unstable.setdefault(name, witness.change)
            elif name not in self._unstable and (finding := self._lookahead(name, witness, witness.style)):
                leaks[name] = finding
        for name, (delisting, change) in self._survivals.items():
            if name not in self._unstable:
                leaks[name] = self._survivorship(name, delisting, change, leaks.get(name))
        rows = self._lengths.get(ROWS, ())
        if rows and ROWS not in leaks and all(self._runner.prefix(one.cut).ends_early for one in rows):
            self._runner.unfinished = self._runner.unfinished or {ROWS: rows[0].cut}
            del self._lengths[ROWS]
        lengths = {
            name: self._length(name, witnesses)
            for name, witnesses in self._lengths.items()
            if name not in leaks and name not in self._unstable
        }
        unstable = [self._nondeterministic(name, change) for name, change in self._unstable.items()]
        order = dict.fromkeys([*self._runner.outputs, *_SUBJECTS, *leaks, *lengths])
        self._runner.report._trials += self._trials(leaks, lengths)
        found = [kind[name] for kind in (leaks, lengths) for name in order if name in kind]
        return [*found, *unstable]

    def _finding(self, kind: str, name: Any, change: Change, message: str, **fields: Any) -> Finding:
        line = self._runner.line
        step = min(change.first, line.count - 1)
        fields |= change.gap.fields if change.gap else {}
        return Finding(kind, message, _column(name), line.first_row(step), line.label(step), **fields)

    def _nondeterministic(self, name: Any, change: Change) -> Finding:
        message = (
            f"Two runs on the same data disagree: {_example(change)}. Seed its randomness and keep no state "
            "between calls; until then it cannot be checked for look-ahead."
        )
        return self._finding("nondeterministic", name, change, message)

    def _length(self, name: Any, witnesses: list[Witness]) -> Finding:
        witness = min(witnesses, key=lambda witness: (witness.change.rounding, witness.change.first))
        label = self._runner.line.label
        advice = (
            "That is the size of rounding, as when a kernel is chosen by shape. Run the model under samebits."
            if witness.change.rounding
            else "That is more than rounding: it uses the number of rows, or which times come later."
        )
        message = (
            f"Depends on how many rows follow, but not on their values. With the data ending at "
            f"{label(witness.cut)}, at {label(witness.change.first)} {_example(witness.change)}. {advice}"
        )
        return self._finding("length", name, witness.change, message)

    def _survivorship(self, name: Any, delisting: Delisting, change: Change, leak: Finding | None) -> Finding:
        data, label = self._runner.data, self._runner.line.label
        table = data.tables[delisting.table]
        inputs = tuple(data.name_of(table, column) for column in table.line.by)
        if leak:
            message = f"{leak.message} It also depends on which series of {listing(inputs)} survive."
            return replace(leak, message=message, inputs=(*(leak.inputs or ()), *inputs))
        message = (
            f"{_SUBJECTS.get(name, 'Depends on')} which series of {listing(inputs)} survive. With other "
            f"series going on after {label(delisting.cut)}, and as many rows, at {label(change.first)} "
            f"{_example(change)}. Choose each time's series from what was known then."
        )
        return self._finding("lookahead", name, change, message, inputs=inputs)

    def _lookahead(self, name: Any, witness: Witness, style: Style) -> Finding | None:
        runner, witnesses = self._runner, self.leaks[name]
        others = witnesses[:: -(-len(witnesses) // _MOST_WITNESSES)]
        trials = [(witness.cut, other) for other in (style, *_USUAL)]
        read = inputs_read(runner, name, [*trials, *((one.cut, one.style) for one in others if one.style)])
        inputs = tuple(runner.data.columns[index].name for index in read)
        late = [index for index in read if index in runner.data.lags]
        codes = [index for index in read if runner.futures.columns[index].may_be_code and index not in late]
        if codes and self._only_codes(name, witness.cut, style, codes) and not self._has_effect(name):
            # Moving a code, such as a month number, can put a later row into an old group.
            names = listing(runner.data.columns[index].name for index in codes)
            runner.report.notes.append(
                f"{name!r} changed when later values of {names} were swapped, but on no prefix of "
                "the real data. Such a column is taken to be a calendar or a key."
            )
            return None
        row, last = witness.change.first, self._last_step_read(name, witness, style)
        distance = f"{count(last - row, 'step')} ahead"
        if last == runner.line.count - 1 and 2 * (last - row) > last:
            distance += ", to the end of the data"
        first = min(self.leaks[name], key=lambda witness: witness.change.first)
        message = (
            f"{_SUBJECTS.get(name, 'Reads')} future values of "
            f"{listing(inputs)}, up to {distance}. The first row seen to "
            f"change is at {runner.line.label(first.change.first)}: with the values after "
            f"{runner.line.label(first.cut)} changed, {_example(first.change)}."
        )
        for index in late:
            column, lag = runner.data.columns[index].name, runner.data.lags[index]
            message += f" A value of {column!r} is known only {count(lag, 'step')} after its row."
        if late and name in inputs:
            message += " If the output only carries that input along, drop it or make it exempt."
        if all(witness.change.rounding for witness in self.leaks[name]):
            message += " The effect is as small as rounding, but it comes from future values."
        return self._finding("lookahead", name, first.change, message, inputs=inputs, horizon=last - row)

    def _only_codes(self, name: Any, cut: int, style: Style, codes: list[int]) -> bool:
        """Whether these columns change the output, and all others together do not."""
        future, others = self._runner.future, self._runner.futures.columns.keys() - codes
        return name in future(cut, style, codes).changes and name not in future(cut, style, others).changes

    def _has_effect(self, name: Any) -> bool:
        """Whether the real future matters to the output, or there is no telling."""
        outcomes = [self._runner.prefix(witness.cut) for witness in self.leaks[name]]
        return (
            name in self._lengths
            or any(outcome.lost_rows for outcome in outcomes)
            or all(outcome.failed for outcome in outcomes)
        )

    def _last_step_read(self, name: Any, witness: Witness, style: Style) -> int:
        """By bisection, the latest step whose change still reaches the witness's first row."""

        def reaches(cut: int) -> bool:
            change = self._runner.future(cut, style).changes.get(name)
            return change is not None and change.first <= witness.change.first

        low, high = witness.cut, self._runner.line.count - 2
        if low == high or not reaches(low + 1):
            return low + 1
        if reaches(high):
            return high + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if reaches(middle) else (low, middle)
        return low + 1

    def _trials(self, leaks: Iterable[Any], lengths: Iterable[Any]) -> Iterator[Trial]:
        changed: dict[tuple[int, str], set[tuple[int, int]]] = {}
        for kind, names in (("lookahead", leaks), ("length", lengths)):
            for name in names:
                for witness in (*self.leaks.get(name, ()), *self._lengths.get(name, ())):
                    changed.setdefault((witness.cut, kind), set()).update(witness.change.spans)
        for name, (delisting, change) in self._survivals.items():
            if name not in self._unstable:
                changed.setdefault((delisting.cut, "lookahead"), set()).update(change.spans)
        for cut in sorted(self.cuts):
            for kind in [kind for kind in ("lookahead", "length") if (cut, kind) in changed] or ["length"]:
                where = tuple(sorted(changed.get((cut, kind), ())))
                yield Trial(f"cut after {self._runner.line.label(cut)}", kind, cut + 1, where)
