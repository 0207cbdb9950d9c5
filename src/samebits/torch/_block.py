"""`invariant`: turns the modes on for a block or a function."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import samebits.torch._packing  # adds to the table
import samebits.torch._stepping  # noqa: F401 (replaces two optimisers' steps)
from samebits.torch import _internals, _skipping, _switch
from samebits.torch._allow import checked_name
from samebits.torch._deferred import covered_function, covered_steps
from samebits.torch._state import OpenBlock

_F = TypeVar("_F", bound=Callable[..., Any])


class invariant:
    """Inside this block, on this thread, every op is invariant or raises `UnsupportedError`.

    `allow` names ops that may run with stock bits where they are not covered, such as "linalg_eig". Those
    that did run are counted in `stock_ops`. Blocks nest, and an op allowed by any block that the running
    asyncio task is inside runs. It also decorates a function: `@invariant()`.

    With `remember_padding`, torch's `pad_packed_sequence` restores the padded length that went into
    `pack_padded_sequence`, unless it is given a `total_length`.

    With `skip_masked`, torch's attention leaves each query's masked keys out. A gap among the keys then
    changes no bit, and a masked NaN does no harm. A block inside this one cannot turn that off.
    """

    _skip_masked = False  # for a block that an earlier release pickled

    def __init__(
        self, allow: Iterable[str] = (), *, remember_padding: bool = False, skip_masked: bool = False
    ) -> None:
        if isinstance(allow, str) or not isinstance(allow, Iterable):
            hint = "write @invariant() with brackets" if callable(allow) else 'as in allow=["linalg_eig"]'
            raise TypeError(f"allow must be a list of op names, not {allow!r}; {hint}")
        if not isinstance(skip_masked, bool):
            raise TypeError(f"skip_masked must be True or False, not {skip_masked!r}")
        self._skip_masked = skip_masked
        self._allowed = frozenset(checked_name(name) for name in allow)
        self._remember_padding = remember_padding
        self.stock_ops: Counter[str] = Counter()

    def __enter__(self) -> Self:
        block = OpenBlock(self, self._allowed, self.stock_ops, self._remember_padding)
        if self._skip_masked:
            block.skipping = _skipping.from_here()
        self._prepare(block)
        try:
            _switch.open_block(block)
        except BaseException:
            _switch.end_block(block)
            raise
        return self

    __exit__ = _switch.exit_method

    def __call__(self, function: _F) -> _F:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "invariant() cannot decorate an async function; use wrap, or `with invariant():` inside it"
            )
        return covered_function(function, self)

    def _prepare(self, entry: OpenBlock) -> None:
        """Runs before each entry. A subclass's own `__enter__` could be interrupted with the block open."""

    def _cover_for(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[[Any], Any]:
        """Runs before each covered call, and gives the function that its result goes through."""
        return partial(covered_steps, self, arguments)


_internals.hide_from_compiler(invariant.__enter__)
