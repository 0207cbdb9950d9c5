"""A front end's closed world: what it does with each of its framework's ops."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

Handler: TypeAlias = Callable[..., Any]
_H = TypeVar("_H", bound=Handler)

NO_KERNEL = "has no invariant kernel"


class Kind(enum.Enum):
    EXACT = "exact"  # data movement, comparisons and control flow, which have one possible result
    KERNEL = "our kernel"  # does floating-point arithmetic, only through the op layer
    DECOMPOSITION = "our decomposition"  # spelled in the framework's other covered ops
    REFUSED = "refused"  # would otherwise be let through, or has a reason to give


@dataclass(frozen=True)
class Entry:
    kind: Kind
    family: str
    # Without one, an exact op runs on the framework's own kernel.
    handler: Handler | None = None
    # Whether the handler wants ops without a floating value too. Otherwise the framework gets them.
    integers: bool = False
    # Whether the handler takes `out=`, which spares the in-place form a copy.
    takes_out: bool = False
    reason: str = ""


class Unsupported(Exception):
    """A handler does not cover this call. The text continues the op's name, as in "has no ..."."""


class Family:
    """Adds the entries of one family of ops to a table. `names` are separated by white space."""

    def __init__(self, table: dict[str, Entry], name: str) -> None:
        self._table, self._name = table, name

    def stock(self, names: str) -> None:
        """Exact ops that the framework's own kernels may run."""
        self._add(names, Entry(Kind.EXACT, self._name))

    def refuse(self, names: str, reason: str) -> None:
        self._add(names, Entry(Kind.REFUSED, self._name, reason=reason))

    def exact(self, names: str) -> Callable[[_H], _H]:
        return self._decorator(names, Kind.EXACT, integers=True)

    def kernel(self, names: str, *, integers: bool = False, takes_out: bool = False) -> Callable[[_H], _H]:
        return self._decorator(names, Kind.KERNEL, integers=integers, takes_out=takes_out)

    def decomposition(self, names: str, *, integers: bool = False) -> Callable[[_H], _H]:
        return self._decorator(names, Kind.DECOMPOSITION, integers=integers)

    def _decorator(self, names: str, kind: Kind, **options: Any) -> Callable[[_H], _H]:
        def register(handler: _H) -> _H:
            self._add(names, Entry(kind, self._name, handler, **options))
            return handler

        return register

    def _add(self, names: str, entry: Entry) -> None:
        for name in names.split():
            if name in self._table:
                raise AssertionError(f"{name} is defined twice")
            self._table[name] = entry
