"""What a trace holds. docs/trace.md defines each field, as the file stores it."""

from typing import NamedTuple

MOST_OPS = 200_000


class Value(NamedTuple):
    """A tensor or a number. The digest leaves the shape out, so that a reshaped tensor is still known."""

    digest: str | None  # None if it could not be read
    type: str  # such as "float32[8, 16]"
    source: int | None = None  # the last op that wrote to its memory; for an output, the one before


class Step(NamedTuple):
    """One op that ran."""

    op: str
    module: str | None
    line: str | None
    arguments: str  # a digest of those that are not tensors
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


class Weight(NamedTuple):
    value: Value
    module: str | None
    step: int  # how many ops ran before it was first read


class Trace(NamedTuple):
    environment: dict[str, str]
    inputs: dict[str, Value]
    weights: list[Weight]
    steps: list[Step]
    results: dict[str, Value]
    untraced: dict[str, Value]  # the results of a second run, which nothing watched
