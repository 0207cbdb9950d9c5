"""Finds the op at fault in a run, from recordings of other runs. Each kind of finding has its judge."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from samebits._experiments.bits import Array, Gap, epsilon, gap
from samebits._experiments.trace import (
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


class Judge:
    """Follows the run under study, and keeps for each wrong tensor the steps that it came from."""

    def __init__(self) -> None:
        self._writers: dict[Hashable, list[tuple[_Step, int]]] = {}
        self._visits: Counter[Site] = Counter()
        self._ends: list[_Step] = []
        self._count = 0

    def is_right(self, event: Event, index: int, visit: int) -> bool:
        raise NotImplementedError

    def is_known(self, seen: Seen) -> bool | None:
        """Whether an input is right, if its values alone can tell."""
        return None

    def measure(self, event: Event, index: int, visit: int) -> tuple[Gap | None, bool]:
        """How a wrong output differs, and whether it has been put right."""
        return None, False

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
        roots = sorted((step for step in reached if not step.causes), key=lambda step: step.number)
        return [Culprit(step.site, step.number / max(self._count, 1), step.gap) for step in roots]


class CopiesJudge(Judge):
    """For a run on `size` copies of a row, against a recording of `fewer` copies.

    Where the framework allows, a wrong output is overwritten with the reference's values. Later ops then get
    right inputs again, so that one run finds every op at fault and not only the first.
    """

    def __init__(self, reference: Recording, fewer: int, size: int) -> None:
        super().__init__()
        self._reference, self._fewer, self._size = reference, fewer, size
        self._scaled = {times(found, size) for found in reference.signatures}
        self._by_place: dict[tuple[str | None, str | None], list[list[Array]]] = {}
        for site, visits in reference.values.items():
            self._by_place.setdefault((site.module, site.line), []).extend(visits)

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


class MixtureJudge(Judge):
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
        (p,), (q,), (opposite,) = runs
        return (signature(event.outputs[index].values)[1] + opposite[1] - p[1] - q[1]) % MODULUS == 0


class RepeatJudge(Judge):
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
