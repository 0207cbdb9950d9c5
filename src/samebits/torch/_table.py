"""The closed world: what the mode does with each op. The modules in `_ops` fill it in.

A name is an aten op ("add", for all its overloads), one overload ("max.dim"), or "namespace.op". In-place,
`out=` and `_foreach_` forms need no entry: they are derived from the functional op.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from samebits._ops.registry import Registry

Handler: TypeAlias = Callable[..., Any]
_H = TypeVar("_H", bound=Handler)


class Kind(enum.Enum):
    EXACT = "passed through"  # data movement, comparisons: the stock op has one possible result
    KERNEL = "our kernel"  # runs with the mode off, so it may do arithmetic only through the core
    DECOMPOSITION = "our decomposition"  # runs with the mode on, in terms of other covered ops
    REFUSED = "refused"  # would otherwise be let through, as a composite or an integer op


@dataclass(frozen=True)
class Entry:
    kind: Kind
    family: str
    handler: Handler | None = None
    # Whether the handler wants calls without a floating tensor too. Otherwise the stock op gets them.
    integers: bool = False
    # Whether the handler takes `out=`, which spares the in-place form a copy.
    takes_out: bool = False
    reason: str = ""


class Unsupported(Exception):
    """A handler does not cover these arguments. The text continues "aten.op ...", as in "has no ..."."""


ENTRIES: Registry[Entry] = Registry()

# Decompositions that take over from an op's handler when a tensor is complex, by the op's bare name.
COMPLEX: dict[str, Handler] = {}

# Functions that the function mode replaces whole, before torch picks a route by shape or CPU. A handler runs
# above autograd with the dispatch mode on, and returns NotImplemented to let torch go ahead.
FUNCTIONS: dict[Any, Handler] = {}


class Family:
    """Adds the entries of one family of ops. `names` are separated by white space."""

    def __init__(self, name: str) -> None:
        self._name = name

    def exact(self, names: str) -> None:
        ENTRIES.add(names, Entry(Kind.EXACT, self._name))

    def refuse(self, names: str, reason: str) -> None:
        ENTRIES.add(names, Entry(Kind.REFUSED, self._name, reason=reason))

    def kernel(self, names: str, *, integers: bool = False, takes_out: bool = False) -> Callable[[_H], _H]:
        """The handler may return NotImplemented where the stock op is exact for its arguments."""
        return self._decorator(names, Kind.KERNEL, integers, takes_out)

    def decomposition(self, names: str, *, integers: bool = False) -> Callable[[_H], _H]:
        return self._decorator(names, Kind.DECOMPOSITION, integers, False)

    def _decorator(self, names: str, kind: Kind, integers: bool, takes_out: bool) -> Callable[[_H], _H]:
        def register(handler: _H) -> _H:
            ENTRIES.add(names, Entry(kind, self._name, handler, integers, takes_out))
            return handler

        return register


def replaces(*functions: Any) -> Callable[[_H], _H]:
    def register(handler: _H) -> _H:
        FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register
