"""Lines up two traces by their values, not by their order, so that either may spell a step in other ops.

Two ops are twins if they have one name, the same arguments and the same inputs. An op agrees if the other
trace holds its outputs anywhere. So the ops of a step that is spelled otherwise may have no twin and not
agree, and yet do no harm: no way back from a result that differs leads to them.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from samebits._audit.trace.model import Step, Trace, Value


def bits(values: Iterable[Value]) -> tuple[tuple[str | None, str], ...]:
    return tuple([value[:2] for value in values])


def call_of(step: Step) -> Hashable:
    return step.op, step.arguments, bits(step.inputs)


def _reads(trace: Trace) -> Iterator[Value]:
    for step in trace.steps:
        yield from step.inputs
    yield from trace.results.values()


class Side:
    """One trace, as it stands to the other."""

    def __init__(self, name: str, trace: Trace, other: Trace) -> None:
        self.name, self.trace, self.steps = name, trace, trace.steps
        made = (value for step in other.steps for value in step.outputs)
        self._shared = {None} | {value.digest for values in (_reads(other), made) for value in values}
        self.apart = {at for at, step in enumerate(self.steps) if not self._agrees(at, step)}

    @cached_property
    def uses(self) -> Counter[tuple[str, str | None]]:
        return Counter((step.op, step.module) for step in self.steps)

    @cached_property
    def _read(self) -> dict[int | None, set[str | None]]:
        """The digests that were read from each op's memory."""
        read: dict[int | None, set[str | None]] = defaultdict(set)
        for value in _reads(self.trace):
            read[value.source].add(value.digest)
        return read

    def is_shared(self, value: Value) -> bool:
        return value.digest in self._shared

    def counted(self, at: int) -> list[int]:
        """Which of an op's outputs count: the first, and the others as far as they may have been read.

        The rest are statistics for a backward pass, or scratch memory that holds anything.
        """
        outputs, read = self.steps[at].outputs, self._read.get(at, set())
        in_part = read - {value.digest for value in outputs}  # through a view, of any of them
        first = outputs[0].type.partition("[")[0]
        return [
            i
            for i, value in enumerate(outputs)
            if not i or value.digest in read or (in_part and value.type.startswith(f"{first}["))
        ]

    def _agrees(self, at: int, step: Step) -> bool:
        if len(outputs := step.outputs) == 1:
            return outputs[0].digest in self._shared
        return all(map(self.is_shared, outputs)) or all(self.is_shared(outputs[i]) for i in self.counted(at))

    def origin(self, results: Iterable[Value]) -> int | None:
        """The earliest op that does not agree, of those that lead to these results through such values."""
        waiting, found, in_part = list(results), set(), set()
        while waiting:
            value = waiting.pop()
            if (at := value.source) is None:
                continue
            step = self.steps[at]
            if at not in in_part and value.digest not in [output.digest for output in step.outputs]:
                in_part.add(at)  # it may have written only a part of this memory, and an earlier op the rest
                waiting += [value._replace(source=output.source) for output in step.outputs]
            if at not in found and at in self.apart:
                found.add(at)
                waiting += [x for x in step.inputs if not self.is_shared(x)]
        return min(found, default=None)


def twins(a: Trace, b: Trace) -> list[tuple[int, int]]:
    """In A's order. A call that is repeated, such as a random draw, pairs up in order."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    for at in reversed(range(len(b.steps))):
        places[call_of(b.steps[at])].append(at)
    return [(at, left.pop()) for at, step in enumerate(a.steps) if (left := places.get(call_of(step)))]
