"""A record of the ops that ran, by which two runs can be compared without pairing up their routes.

A tensor's signature is its size and the sum of its values' hashes. It ignores layout, and n copies of a row
have n times the row's signature. So a tensor computed from copies is right if some tensor computed from the
single row has the matching signature, whichever ops led to either.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from samebits._audit.experiments.bits import Array, Gap

Signature = tuple[int, int]

MODULUS = 2**64
_CHUNK = 1 << 16
_KEPT_BYTES = 1 << 30


class Site(NamedTuple):
    op: str
    module: str | None
    line: str | None
    caller: str | None = None  # the user's own line, where `line` is in a library


class Operand(NamedTuple):
    values: Array
    memory: Hashable  # shared by the views of one buffer, or by equal values
    overwrite: Callable[[Array], None] | None = None


class Event(NamedTuple):
    """One op that has just run. Weights are left out of its inputs where the framework can tell them."""

    site: Site
    inputs: list["Seen"]
    outputs: list[Operand]
    only_moves: bool
    numbers: tuple[float, ...] = ()  # its arguments that are Python numbers


class Seen(NamedTuple):
    signature: Signature
    memory: Hashable
    is_float: bool


def signature(values: Array) -> Signature:
    if values.dtype.kind not in "biufc" or values.itemsize > 8:
        return values.size, 0
    flat, total = values.ravel("K"), 0
    for start in range(0, len(flat), _CHUNK):
        chunk = flat[start : start + _CHUNK]
        words = chunk.view(f"u{chunk.itemsize}").astype(np.uint64)
        if chunk.dtype.kind == "f":
            words[np.isnan(chunk)] = MODULUS - 1
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
            words ^= words >> np.uint64(32)
            words *= np.uint64(multiplier)
        words ^= words >> np.uint64(29)
        total += int(words.sum())
    return values.size, total % MODULUS


def see(operand: Operand) -> Seen:
    return Seen(signature(operand.values), operand.memory, operand.values.dtype.kind in "fc")


def times(found: Signature, factor: int) -> Signature:
    return found[0] * factor, found[1] * factor % MODULUS


class Culprit(NamedTuple):
    site: Site
    progress: float  # how far through its run, from 0 to 1
    gap: Gap | None = None
    returns_at: Site | None = None  # where its value came back, if it left the framework


class Recording:
    """A reference run."""

    def __init__(self, keeps_values: bool = False) -> None:
        self.signatures: set[Signature] = set()
        self.outputs: dict[tuple[Site, int], list[Signature]] = {}  # by site and visit
        self.inputs: dict[tuple[Site, int], list[Signature]] = {}
        self.numbers: dict[tuple[Site, int], tuple[float, ...]] = {}
        self.values: dict[Site, list[list[Array]]] = {}
        self._visits: Counter[Site] = Counter()
        self._room = _KEPT_BYTES if keeps_values else 0

    def values_by_place(self) -> dict[tuple[str | None, str | None], list[list[Array]]]:
        """By module and line alone, for a run that takes another route there."""
        places: dict[tuple[str | None, str | None], list[list[Array]]] = {}
        for site, visits in self.values.items():
            places.setdefault((site.module, site.line), []).extend(visits)
        return places

    def __call__(self, event: Event) -> None:
        outputs = [signature(output.values) for output in event.outputs]
        self.signatures.update(outputs, (seen.signature for seen in event.inputs))
        key = event.site, self._visits[event.site]
        self.outputs[key], self.numbers[key] = outputs, event.numbers
        self.inputs[key] = [seen.signature for seen in event.inputs]
        self._visits[event.site] += 1
        if not event.only_moves:
            self._room -= sum(output.values.nbytes for output in event.outputs)
            if self._room > 0:
                self.values.setdefault(event.site, []).append([out.values.copy() for out in event.outputs])
