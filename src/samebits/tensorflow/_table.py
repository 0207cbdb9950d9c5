"""The closed world: what `function` does with each op type. The modules in `_ops` fill it in.

An op without an entry runs on stock TensorFlow if it touches only integers, booleans and strings, and is
refused otherwise.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from samebits._ops.registry import Registry
from samebits.tensorflow._graph import Node

# Takes an op's inputs as arrays. Returns its result, or a sequence unless the op has exactly one.
Kernel: TypeAlias = Callable[..., Any]
# Reads a node's attributes, once. It may return NotImplemented where the stock op is exact for that node.
Builder: TypeAlias = Callable[[Node], Kernel]
_B = TypeVar("_B", bound=Builder)


class Kind(enum.Enum):
    EXACT = "exact"  # data movement, comparisons and control flow, which have one possible result
    KERNEL = "our kernel"  # does floating-point arithmetic, only through the core
    REFUSED = "refused"


@dataclass(frozen=True)
class Entry:
    kind: Kind
    family: str
    build: Builder | None = None
    # Whether the result is a new array that keeps no reference to an input.
    fresh: bool = False
    reason: str = ""


class Unsupported(Exception):
    """A builder does not cover this node. The text continues "OpType ...", as in "has no ..."."""


ENTRIES: Registry[Entry] = Registry()


class Family:
    """Adds the entries of one family of ops. `names` are separated by white space."""

    def __init__(self, name: str) -> None:
        self._name = name

    def stock(self, names: str) -> None:
        """Ops that only copy values, so that TensorFlow's own kernels may run them."""
        ENTRIES.add(names, Entry(Kind.EXACT, self._name, lambda node: NotImplemented))

    def refuse(self, names: str, reason: str) -> None:
        ENTRIES.add(names, Entry(Kind.REFUSED, self._name, reason=reason))

    def exact(self, names: str) -> Callable[[_B], _B]:
        return self._decorator(names, Kind.EXACT, False)

    def kernel(self, names: str, *, fresh: bool = False) -> Callable[[_B], _B]:
        return self._decorator(names, Kind.KERNEL, fresh)

    def plain(self, kind: Kind, **kernels: Kernel) -> None:
        """Ops whose attributes do not matter."""
        for name, kernel in kernels.items():
            ENTRIES.add(name, Entry(kind, self._name, _always(kernel)))

    def _decorator(self, names: str, kind: Kind, fresh: bool) -> Callable[[_B], _B]:
        def register(build: _B) -> _B:
            ENTRIES.add(names, Entry(kind, self._name, build, fresh))
            return build

        return register


def _always(kernel: Kernel) -> Builder:
    return lambda node: kernel
