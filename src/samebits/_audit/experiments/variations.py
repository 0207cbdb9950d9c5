"""Varies repeats, neighbours, batch size and position, one at a time, so that each finding has one cause."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from samebits._audit.experiments.batches import Batch, Subject, size_of, take
from samebits._audit.experiments.bits import Array, Gap, by_row, differs, gap, spans
from samebits._audit.experiments.nested import Path, path_name
from samebits.reports._model import Finding, Trial

_SIZES = (*range(2, 18), 24, 31, 32, 33, 64)
_SINGLE_ROWS = 16
_MOST_BYTES = 1 << 28  # of a batch larger than the user's

_ADVICE = {
    "nondeterministic": "Seed it, or switch dropout off with eval mode.",
    "coupling": "Other rows' values leak in, as with batch norm in training mode.",
}


@dataclass
class Case:
    """Two runs that should agree on a row and do not."""

    kind: str
    output: Path
    story: str
    size: int
    row: int
    gap: Gap
    batch: Batch
    others: Batch | None = None  # for coupling: the batch that the new neighbours came from
    kept: Array | None = None  # and the rows that stayed
    variant: Batch | None = None  # for padding: the same rows, padded otherwise
    remark: str = ""

    def finding(self) -> Finding:
        sized = "That is the size of rounding." if self.gap.rounding else "That is more than rounding."
        message = f"{self.story}: {self.gap}. {_ADVICE.get(self.kind, sized)}"
        if self.kind == "coupling" and self.gap.rounding:
            message += " The effect is as small as rounding."
        message += self.remark
        name = path_name(self.output)
        return Finding(self.kind, message, name, self.row, batch_size=self.size, **self.gap.fields)


def overlap(a: Array, b: Array) -> tuple[Array, Array] | None:
    """The part that both have. A tokenizer or a generator pads its output to the batch's longest row."""
    if a.ndim != b.ndim:
        return (a.reshape(b.shape), b) if a.size == b.size else None
    common = tuple(slice(min(sizes)) for sizes in zip(a.shape, b.shape, strict=True))
    return a[common], b[common]


def mixed(kept: Array, batch: Batch, others: Batch) -> Batch:
    return {
        path: np.where(kept.reshape(-1, *[1] * (array.ndim - 1)), array, others[path]).astype(array.dtype)
        for path, array in batch.items()
    }


def _is_flag(array: Array) -> bool:
    return bool(((array == 0) | (array == 1) | (array < -1e30)).all())


def _may_mark_padding(array: Array) -> bool:
    return array.dtype.kind in "biu" and (array.ndim == 1 or _is_flag(array))


class Variations:
    def __init__(self, subject: Subject, run: Callable[..., Batch] | None = None) -> None:
        self._subject, self.run = subject, run or subject.run
        self._rows, self._report = subject.inputs.batch, subject.report
        self.cases: list[Case] = []  # in the order found, so the first of a kind is the smallest
        # Masks and lengths, whose values must stay meaningful.
        self.marks = {path for path, array in list(self._rows.items())[1:] if _may_mark_padding(array)}
        self.sizes: list[int] = []

    def is_open(self, output: Path) -> bool:
        """Rounding cannot be told apart in an output that is coupled or unstable."""
        return not any(case.output == output and case.kind in _ADVICE for case in self.cases)

    def compare(self, old: Batch, new: Batch, rows: Array) -> Iterator[tuple[Path, Array, Gap]]:
        """For each open output that differs in `rows`: which of them, and how in the first."""
        for output in old:
            if output in new and self.is_open(output) and (pair := overlap(old[output], new[output])):
                a, b = pair[0][rows], pair[1][rows]
                self._report.compared += a.size
                if len(changed := np.flatnonzero(by_row(differs(a, b)))):
                    found = gap(a[changed[0]], b[changed[0]])
                    assert found is not None
                    yield output, rows[changed], found

    def plot(self, label: str, kind: str, size: int, changed: list[Array]) -> None:
        rows = np.concatenate(changed) if changed else np.zeros(0, int)
        self._report._trials.append(Trial(label, kind, size, spans(rows)))

    def all(self) -> None:
        if self._subject.outputs:
            self._repeats()
            self._neighbours()
            self._sizes()

    def _repeats(self) -> None:
        size, compared = size_of(self._rows), self._report.compared
        first, changed = self.run(self._rows), []
        for _ in range(2):
            for output, rows, found in list(self.compare(first, self.run(self._rows), np.arange(size))):
                story = "Two runs on the same input disagree"
                self.cases.append(
                    Case("nondeterministic", output, story, size, int(rows[0]), found, self._rows)
                )
                changed.append(rows)
        self.plot("the same input again", "nondeterministic", size, changed)
        self._report.compared = compared  # a repeat alone says nothing about batches

    def _strangers(self, batch: Batch) -> Iterator[Batch]:
        """Batches of the same shape with other values: other real rows first, then made-up ones."""
        size, total = size_of(batch), size_of(self._rows)
        if total > 1:
            yield take(self._rows, (np.arange(size) + max(1, total // 2)) % total)
        for marks in [self._rows[path] for path in self._rows if path in self.marks][: total > 1]:
            shortest = int(np.argmin(marks.reshape(total, -1).sum(axis=1)))
            yield take(self._rows, [shortest] * size)
        free = {path: array for path, array in batch.items() if path not in self.marks}
        floats = [path for path, array in free.items() if array.dtype.kind in "fc"]
        floats = [path for path in floats if not _is_flag(batch[path])] or floats[:1]
        rng = np.random.default_rng(0)
        for scale, shift in ((1.7, 0.5), (50, 1), (0.01, 0), (-3, -1)) if floats else ():
            changed = dict(batch)
            for path in floats:
                array = batch[path]
                with np.errstate(all="ignore"):
                    new = (array * scale + shift * rng.random(array.shape)).astype(array.dtype)
                changed[path] = np.where(np.isfinite(new), new, array).astype(array.dtype)
            yield changed
        if not floats:  # integers may be ids, so only values that occur are safe
            path = next(iter(free), next(iter(batch)))
            for pick in (np.max, np.min) if batch[path].dtype.kind in "biu" and batch[path].size else ():
                yield batch | {path: np.full_like(batch[path], pick(self._rows[path]))}

    def _coupling_at(self, size: int) -> list[Case]:
        batch = self._subject.rows(size)
        base, positions = self.run(batch), np.arange(size)
        found: dict[Path, Case] = {}
        changed = []
        halves = [positions % 2 == 0, positions % 2 == 1]
        for turn, others in enumerate(self._strangers(batch) if base else ()):
            ends = [positions == 0, positions == size - 1] if size > 2 and turn < 2 else []
            for kept in (*halves, *ends):
                if len(found) == sum(map(self.is_open, base)):
                    break
                new = self.run(mixed(kept, batch, others), "Made-up values in other rows")
                for output, rows, how in self.compare(base, new, positions[kept]):
                    story = f"In a batch of {size}, row {rows[0]} changes when only other rows' values do"
                    case = Case("coupling", output, story, size, int(rows[0]), how, batch, others, kept)
                    if how.rounding and any((batch[path] != others[path]).any() for path in self.marks):
                        # Stock kernels pick a route by the whole batch's mask. No value has leaked.
                        story = f"In a batch of {size}, row {rows[0]} changes with other rows' lengths"
                        self.cases.append(replace(case, kind="padding", story=story))
                    else:
                        found.setdefault(output, case)
                        changed.append(rows)
        self.plot(f"other neighbours in a batch of {size}", "coupling", size, changed)
        return list(found.values())

    def _neighbours(self) -> None:
        size = size_of(self._rows)
        size = size if size > 3 or self._subject.smallest_size == size > 1 else 4
        smallest = {case.output: case for case in self._coupling_at(size)}
        for smaller in range(max(2, self._subject.smallest_size), min(size, 5)):
            if any(case.size > smaller for case in smallest.values()):
                for case in self._coupling_at(smaller):
                    if case.output not in smallest or smallest[case.output].size > smaller:
                        smallest[case.output] = case
        for case in smallest.values():
            if self._is_repeatable(case):
                self.cases.append(case)

    def _is_repeatable(self, case: Case) -> bool:
        """Randomness that three repeats missed must not pass for another cause."""
        first, second = self.run(case.batch), self.run(case.batch)
        for output, rows, found in list(self.compare(first, second, np.arange(size_of(case.batch)))):
            story = "Two runs on the same input disagree"
            self.cases.append(
                Case("nondeterministic", output, story, case.size, int(rows[0]), found, case.batch)
            )
        return self.is_open(case.output)

    def _sizes(self) -> None:
        subject, total = self._subject, size_of(self._rows)
        if not any(map(self.is_open, subject.outputs)):
            return
        least = subject.smallest_size
        row_bytes = sum(array.nbytes for array in self._rows.values()) // total
        sizes = [
            size for size in sorted({*_SIZES, total}) if size <= total or size * row_bytes <= _MOST_BYTES
        ]
        singles = sorted({*range(min(total, _SINGLE_ROWS)), total - 1})
        alone = {row: self.run(take(self._rows, [row] * least)) for row in singles}
        reference = "alone" if least == 1 else f"in a batch of {least}"
        own: Counter[Path] = Counter()  # rows of the user's batch that differ from their lone results
        for size in (size for size in sizes if size >= least):
            batch, positions = subject.rows(size), np.arange(size)
            if not (result := self.run(batch)):
                continue
            self.sizes.append(size)
            found: dict[tuple[str, Path], Case] = {}
            changed: dict[str, list[Array]] = {"batch": [], "position": []}
            for position in positions[np.isin(positions % total, singles)].tolist() if size > least else ():
                row = position % total
                here = {output: array[position : position + 1] for output, array in result.items()}
                for output, _, how in self.compare(alone[row], here, positions[:1]):
                    story = f"Row {row} {reference} and at position {position} of a batch of {size} differ"
                    found.setdefault(("batch", output), Case("batch", output, story, size, row, how, batch))
                    own[output] += size == total
                    changed["batch"].append(positions[position : position + 1])
            # A lone row has no other position, and a repeat of it must not count as a comparison.
            moved = self.run(take(batch, np.roll(positions, -1))) if size > 1 else {}
            back = {output: np.roll(array, 1, axis=0) for output, array in moved.items()}
            for output, rows, how in self.compare(result, back, positions):
                row, places = int(rows[0]) % total, f"{rows[0]} and {(rows[0] - 1) % size}"
                story = f"Row {row} differs between positions {places} of a batch of {size}"
                found["position", output] = Case("position", output, story, size, row, how, batch)
                changed["position"].append(rows)
            self.plot(f"batch of {size}, against {reference}", "batch", size, changed["batch"])
            if changed["position"]:
                self.plot(f"batch of {size}, rotated", "position", size, changed["position"])
            known = {case.output for case in self.cases}
            self.cases += [
                case for case in found.values() if case.output in known or self._is_repeatable(case)
            ]
        for case in self.cases if least == 1 else ():
            if case.kind == "batch" and (rows_changed := own[case.output]):
                tried = "" if len(singles) == total else f", of {len(singles)} tried"
                differ = (
                    "1 row differs from its lone result"
                    if rows_changed == 1
                    else f"{rows_changed} rows differ from their lone results"
                )
                case.remark = f" In your batch of {total}, {differ}{tried}."

    def smallest_cases(self) -> list[Case]:
        """One for each kind and output."""
        firsts: dict[tuple[str, Path], Case] = {}
        for case in self.cases:
            if case.kind in _ADVICE or self.is_open(case.output):
                firsts.setdefault((case.kind, case.output), case)
        return list(firsts.values())
