"""Finds the op at fault in a run, from recordings of other runs. Each kind of finding has a tracker."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from samebits._audit.experiments.bits import Array, Gap, epsilon, gap
from samebits._audit.experiments.trace import (
    MODULUS,
    Culprit,
    Event,
    Operand,
    Recording,
    Seen,
    Signature,
    Site,
    see,
    signature,
    times,
)

_ALTERNATIVES = 16


@dataclass(eq=False)
class _Step:
    site: Site
    number: int
    causes: list["_Step"]  # the steps that made its wrong inputs
    from_floats: bool
    right: list[bool] = field(default_factory=list)
    gap: Gap | None = None
    returns_at: Site | None = None


class Tracker:
    """Follows the run under study, and keeps for each wrong tensor the steps that it came from."""

    def __init__(self) -> None:
        self._writers: dict[Hashable, list[tuple[_Step, int]]] = {}
        self._visits: Counter[Site] = Counter()
        self._ends: list[_Step] = []
        self._unread: dict[_Step, None] = {}  # wrong steps that no op has made a tensor from, oldest first
        self._count = 0

    def is_right(self, event: Event, index: int, visit: int) -> bool:
        raise NotImplementedError

    def is_known(self, seen: Seen) -> bool | None:
        """Whether an input is right, if its values alone can tell."""
        return None

    def measure(self, event: Event, index: int, visit: int) -> tuple[Gap | None, bool]:
        """How a wrong output differs, and whether it has been put right."""
        return None, False

    def unseen_causes(self, event: Event, visit: int) -> list[_Step]:
        """For an op whose tensors all came from right steps: what else may have fed it a wrong value."""
        return []

    def _causes(self, seen: Seen, site: Site) -> list[_Step]:
        known, writers = self.is_known(seen), self._writers.get(seen.memory)
        if known:
            return []
        if writers is None and known is False and seen.is_float:
            outside = site._replace(op=f"code outside the framework, before {site.op}")
            return [_Step(outside, self._count, [], True)]
        return [step for step, index in writers or () if not step.right[index]]

    def __call__(self, event: Event) -> None:
        self._count += 1
        visit = self._visits[event.site]
        self._visits[event.site] += 1
        causes = [step for seen in event.inputs for step in self._causes(seen, event.site)]
        for cause in causes if event.outputs else ():
            self._unread.pop(cause, None)
        causes = causes or self.unseen_causes(event, visit)
        from_floats = any(
            seen.is_float or any(step.from_floats for step, _ in self._writers.get(seen.memory, ())[-1:])
            for seen in event.inputs
        )
        makes_floats = any(output.values.dtype.kind in "fc" for output in event.outputs)
        step = _Step(event.site, self._count, causes, from_floats or makes_floats)
        # Indices and masks rightly follow the batch size, and so does a constant until something uses it.
        is_innocent = event.only_moves or not from_floats
        for index, output in enumerate(event.outputs):
            right = (is_innocent and not causes) or self.is_right(event, index, visit)
            if not right and not event.only_moves:
                found, right = self.measure(event, index, visit)
                step.gap = step.gap or found
                self._ends += [step] * right
            step.right.append(right)
            self._writers.setdefault(output.memory, []).append((step, index))
        if not all(step.right):
            self._unread[step] = None

    def culprits(self, results: Iterable[Operand]) -> list[Culprit]:
        """The steps with right inputs from which a difference reached a result, in the order they ran."""
        ends = [self._causes(see(result), Site("the return", None, None)) for result in results]
        pending = [*self._ends, *(step for steps in ends for step in steps)]
        if not any(step.site.module or step.site.line for step in pending):
            # The result left the framework by a way that we cannot follow, such as NumPy.
            last = [step for writers in self._writers.values() for step, at in writers if not step.right[at]]
            pending = [max(last, key=lambda step: step.number)] if last else pending
        reached = set(pending)
        while pending:
            fresh = [cause for cause in pending.pop().causes if cause not in reached]
            reached.update(fresh)
            pending += fresh
        ordered = sorted(reached, key=lambda step: step.number)
        for step in reversed(ordered):
            for cause in step.causes:
                cause.returns_at = cause.returns_at or step.returns_at
        roots = [step for step in ordered if not step.causes]
        return [
            Culprit(step.site, step.number / max(self._count, 1), step.gap, step.returns_at) for step in roots
        ]


class CopiesTracker(Tracker):
    """For a run on `size` copies of a row, against a recording of `fewer` copies.

    Where the framework allows, a wrong output is overwritten with the reference's values. Later ops then get
    right inputs again, so that one run finds every op at fault and not only the first.
    """

    def __init__(self, reference: Recording, fewer: int, size: int) -> None:
        super().__init__()
        self._reference, self._fewer, self._size = reference, fewer, size
        self._scaled = {times(found, size) for found in reference.signatures}
        self._by_place = reference.values_by_place()

    def _matches(self, found: Signature) -> bool:
        return found in self._reference.signatures or times(found, self._fewer) in self._scaled

    def is_known(self, seen: Seen) -> bool:
        return self._matches(seen.signature)

    def is_right(self, event: Event, index: int, visit: int) -> bool:
        return self._matches(signature(event.outputs[index].values))

    def _tilings(self, single: Array, shape: tuple[int, ...]) -> Iterator[Array]:
        """The ways in which one row's values could fill a batch's tensor."""
        if single.shape == shape:
            yield single
        elif self._fewer == 1 and single.size and single.size * self._size == np.prod(shape):
            for axis in (axis for axis, length in enumerate(shape) if length % self._size == 0):
                part = single.reshape(*shape[:axis], -1, *shape[axis + 1 :])
                yield np.concatenate([part] * self._size, axis)
                if part.shape[axis] > 1:
                    yield np.repeat(part, self._size, axis)

    def measure(self, event: Event, index: int, visit: int) -> tuple[Gap | None, bool]:
        output = event.outputs[index]
        values = output.values
        if values.dtype.kind != "f" or not values.size:
            return None, False
        twins = self._reference.values.get(event.site, [])
        candidates, tolerance = twins[visit : visit + 1], 0.05
        if not candidates:  # another route: only a very close value can be the same quantity
            nearby = self._by_place.get((event.site.module, event.site.line), [])
            candidates, tolerance = nearby[:_ALTERNATIVES], min(64 * epsilon(values), 0.05)
        best: tuple[float, Array] | None = None
        finite = np.isfinite(values)
        for single in (array for outputs in candidates for array in outputs[index : index + 1]):
            for tiled in self._tilings(single, values.shape) if single.dtype == values.dtype else ():
                with np.errstate(all="ignore"):
                    error = float(np.abs(tiled - values).max(where=finite, initial=0))
                if error <= tolerance * np.abs(values).max(where=finite, initial=0):
                    best = min(best or (error, tiled), (error, tiled), key=lambda pair: pair[0])
        if best is None:
            return None, False
        found = gap(best[1].view(values.dtype), values)
        if output.overwrite:
            output.overwrite(best[1])
        return found, output.overwrite is not None


class MixtureTracker(Tracker):
    """For a batch that mixes the rows of batches p and q, given recordings of them and of the opposite mix.

    If rows are independent, the two mixtures hold between them just the values that p and q do.
    """

    def __init__(self, p: Recording, q: Recording, opposite: Recording) -> None:
        super().__init__()
        self._recordings = p, q, opposite

    def is_right(self, event: Event, index: int, visit: int) -> bool:
        runs = [
            recording.outputs.get((event.site, visit), ())[index : index + 1]
            for recording in self._recordings
        ]
        if not all(runs):
            return not any(self._causes(seen, event.site) for seen in event.inputs)
        found, others = signature(event.outputs[index].values), [run[0] for run in runs]
        return _is_constant(found, others) if found[0] == 1 else _is_mixture(found, others)

    def unseen_causes(self, event: Event, visit: int) -> list[_Step]:
        """A value may leave as a Python number or a NumPy array, and come back as an argument."""
        key = event.site, visit
        runs = [recording.inputs.get(key) for recording in self._recordings]
        if any(inputs is None or len(inputs) != len(event.inputs) for inputs in runs):
            return []
        is_fed = any(repr(recording.numbers[key]) != repr(event.numbers) for recording in self._recordings)
        source = "a Python number, passed to" if is_fed else "code outside the framework, before"
        for index, seen in enumerate(event.inputs):
            others = [recording.inputs[key][index] for recording in self._recordings]
            if seen.memory not in self._writers:
                is_scalar = seen.signature[0] == 1 and bool(self._unread)
                is_fed |= not (_is_constant if is_scalar else _is_mixture)(seen.signature, others)
        if not is_fed:
            return []
        if not self._unread:
            return [_Step(event.site._replace(op=f"{source} {event.site.op}"), self._count, [], True)]
        latest = next(reversed(self._unread))
        latest.returns_at = latest.returns_at or event.site
        return [latest]


def _is_mixture(found: Signature, others: list[Signature]) -> bool:
    p, q, opposite = others
    return (found[1] + opposite[1] - p[1] - q[1]) % MODULUS == 0


def _is_constant(found: Signature, others: list[Signature]) -> bool:
    """The test for one number. A batch's maximum can pass for a mixture, since each run has it from a row."""
    return all(other == found for other in others)


class PaddingTracker(Tracker):
    """For a run on a padded row, against a recording of that row with no padding.

    A tensor is right if it holds the reference's as a block. What lies around that belongs to padded steps.
    """

    def __init__(self, reference: Recording, start: int) -> None:
        super().__init__()
        self._reference, self._start = reference, start
        self._by_place = reference.values_by_place()

    def _blocks(self, values: Array, twin: Array) -> Iterator[Array]:
        """The parts of `values` that could be the unpadded `twin`."""
        if twin.ndim != values.ndim or twin.dtype != values.dtype:
            return
        starts = [
            dict.fromkeys(start for start in (self._start, 0, size - part) if 0 <= start <= size - part)
            for size, part in zip(values.shape, twin.shape, strict=True)
        ]
        for corner in itertools.product(*starts):
            block = tuple(slice(at, at + part) for at, part in zip(corner, twin.shape, strict=True))
            yield values[block] if block else values

    def _gaps(self, event: Event, index: int, visits: list[list[Array]]) -> Iterator[Gap | None]:
        for twin in (array for outputs in visits for array in outputs[index : index + 1]):
            yield from (gap(twin, block) for block in self._blocks(event.outputs[index].values, twin))

    def _twins(self, event: Event, visit: int) -> list[list[Array]]:
        return self._reference.values.get(event.site, [])[visit : visit + 1]

    def is_right(self, event: Event, index: int, visit: int) -> bool:
        if signature(event.outputs[index].values) in self._reference.signatures:
            return True
        gaps = list(self._gaps(event, index, self._twins(event, visit)))
        nearby = self._by_place.get((event.site.module, event.site.line), [])[:_ALTERNATIVES]
        if None in gaps or None in self._gaps(event, index, nearby):
            return True
        # Only the padded run may build a mask, or take more steps of a loop.
        return not gaps and not any(self._causes(seen, event.site) for seen in event.inputs)

    def measure(self, event: Event, index: int, visit: int) -> tuple[Gap | None, bool]:
        return next(self._gaps(event, index, self._twins(event, visit)), None), False

    def unseen_causes(self, event: Event, visit: int) -> list[_Step]:
        """An index such as `x[:, -1]` picks padded steps out of a right tensor."""
        twins = self._reference.inputs.get((event.site, visit), [])
        for seen, twin in zip(event.inputs, twins, strict=False):
            is_other = seen.signature[0] == twin[0] and seen.signature not in self._reference.signatures
            if is_other and seen.is_float and len(twins) == len(event.inputs):
                site = event.site._replace(op=f"indexing or other code, before {event.site.op}")
                return [_Step(site, self._count, [], True)]
        return []


class RepeatTracker(Tracker):
    """For a second run on the same input. Here even an op without inputs, a random one, can be at fault."""

    def __init__(self, first: Recording) -> None:
        super().__init__()
        self._first = first
        self._culprit: tuple[Site, int] | None = None

    def __call__(self, event: Event) -> None:
        self._count += 1
        if self._culprit is None and any(
            signature(output.values) not in self._first.signatures for output in event.outputs
        ):
            is_fed = any(seen.signature not in self._first.signatures for seen in event.inputs)
            name = f"code outside the framework, before {event.site.op}" if is_fed else event.site.op
            self._culprit = event.site._replace(op=name), self._count

    def culprits(self, results: Iterable[Operand]) -> list[Culprit]:
        return [Culprit(self._culprit[0], self._culprit[1] / self._count)] if self._culprit else []
