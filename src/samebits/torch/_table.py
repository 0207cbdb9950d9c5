"""The closed world: what the mode does with each op. The modules in `_ops` fill it in.

A name is an aten op ("add", for all its overloads), one overload ("max.dim"), or "namespace.op". In-place,
`out=` and `_foreach_` forms need no entry: they are derived from the functional op.
"""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from samebits._ops import table
from samebits._ops.table import Entry, Handler

_H = TypeVar("_H", bound=Handler)

# A kernel or a decomposition gives this where the stock op has one possible result for its arguments.
STOCK_IS_EXACT: Final[Any] = object()
# A shortcut, or a function that stands in for torch's, gives this to let the call go on to the op table.
# The core's test in front of the shortcuts declines with the same object.
ORDINARY_ROUTE: Final[Any] = NotImplemented

ENTRIES: dict[str, Entry] = {}
# These take over where a tensor, or the result, is on a GPU. The modules in `_cuda` fill them in.
CUDA_ENTRIES: dict[str, Entry] = {}

# Decompositions that take over from an op's handler when a tensor is complex, by the op's bare name.
COMPLEX: dict[str, Handler] = {}

# Ops that an earlier release refused, for any tensor or for complex ones. Programs that allow them have
# stored stock's bits, so there they stay on stock. The names have no underscore at either end.
ONCE_REFUSED: set[str] = set()
ONCE_REFUSED_ON_COMPLEX: set[str] = set()

# Functions that the function mode replaces whole, before torch picks a route by shape or CPU. A handler runs
# above autograd with the dispatch mode on, and may give ORDINARY_ROUTE.
FUNCTIONS: dict[Any, Handler] = {}


class Family(table.Family):
    """A kernel runs with the mode off, and a decomposition with it on. Either may give STOCK_IS_EXACT."""

    def __init__(self, name: str, entries: dict[str, Entry] = ENTRIES) -> None:
        super().__init__(entries, name)


def once_refused(names: str, *, on_complex: bool = False) -> None:
    """Call this for each op that gains an entry after a release. It holds for all the op's forms."""
    (ONCE_REFUSED_ON_COMPLEX if on_complex else ONCE_REFUSED).update(x.strip("_") for x in names.split())


def replaces(*functions: Any) -> Callable[[_H], _H]:
    def register(handler: _H) -> _H:
        FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register
