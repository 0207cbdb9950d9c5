"""The primitives that involve no rounding: views, copies, integers, comparisons, casts and order."""

from functools import partial
from typing import Any

import numpy as np

from samebits._ops import movement, primitives
from samebits._ops.arrays import DType, full
from samebits._selftest.case import Case, Recipe
from samebits._selftest.inputs import FLOATS, INTEGERS, Inputs

_DISCRETE = ("bool", *INTEGERS)


def _values(x: Inputs, *shape: int) -> Any:
    """Of any dtype, with its extremes, ties, and values of every size."""
    if x.dtype in FLOATS:
        pool = np.concatenate([x.special(), x.anything(41)])
    else:
        words = x.words(101) >> x.words(101) % 64
        ends = np.array([0, *(1 << bits - 1 for bits in (1, 8, 16, 32, 64))], np.uint64)
        pool = np.concatenate([ends, ~ends, words, ~words])
        pool = (pool & 1 if x.dtype == "bool" else pool).astype(x.dtype)
    return pool[x.indices(len(pool), *shape)]


def _ordinary(x: Inputs, *shape: int) -> Any:
    """Without NaN, which would win every contest, or 0, which would end a product and cannot divide."""
    return x(*shape) if x.dtype in FLOATS else _values(x, *shape) | np.ones((), x.dtype)


def _views(x: Inputs) -> Any:
    a = _values(x, 5, 6, 7)
    turned = primitives.permute(a, [2, 0, 1])
    return (
        [primitives.reshape(b, [-1, 3, 2]) for b in (a, turned)],
        [primitives.slice_axis(turned, 0, *ends) for ends in [(1, 99, 2), (-2, -99, -3), (4, 2, 1)]],
        primitives.pick(turned, 1, -2),
        primitives.broadcast_to(a[:, :1], [2, 5, 3, 7]),
    )


def _created(x: Inputs) -> Any:
    a = _values(x, 3, 5)
    return (
        full(a, [3, 1031], 1),
        primitives.arange(a, 1031),
        primitives.size(a, -1),
        primitives.vector(a, [3, -(1 << 63), 0]),
    )


def _copies(x: Inputs) -> Any:
    a = _values(x, 67, 1031)
    return primitives.copy(a.T), primitives.copy(a[0], np.empty_like(a)[::-1])


def _gathered(x: Inputs) -> Any:
    a = _values(x, 37, 1031)
    return (
        primitives.gather(a, 0, x.indices(37, 53, 1)),
        primitives.gather(a, 1, x.indices(1031, 37, 259).astype(np.int16)),
    )


def _rearranged(x: Inputs) -> Any:
    a = _values(x, 3, 7, 5)
    return (
        movement.stack([a, a[::-1]], 1),
        movement.split(a, 1, [2, 0, 5]),
        movement.tile(a, [2, 1, 3]),
        movement.pad(a, [(1, 0), (0, 0), (2, 3)], _values(x, 1).reshape(())),
        movement.take(a, x.indices(5, 3, 2, 4), 2, batch=1),
    )


def _each_pair(function: Any, x: Inputs, right: Any = _values) -> Any:
    return function(_values(x, 259, 1), right(x, 131)), function(_values(x, 3001), right(x, 3001))


def _folded(function: Any, x: Inputs) -> Any:
    arrays = [_values(x, 37, 2, 3), _ordinary(x, 19, 3, 1031), _values(x, 3, 0, 2)]
    return [function(a, axes) for a in arrays for axes in ([0], [2], [1, 2], [0, 1, 2])]


def _along_each_axis(function: Any, x: Inputs) -> Any:
    return [function(a, axis) for a in (_values(x, 5, 259), _ordinary(x, 37, 259)) for axis in (0, 1)]


_ANY_DTYPE: dict[str, Recipe] = {
    "views": _views,
    "created": _created,
    "copy": _copies,
    "concatenate": lambda x: primitives.concatenate([_values(x, 37, n) for n in (1, 0, 259)], -1),
    "gather": _gathered,
    "rearranged": _rearranged,
    "where": lambda x: primitives.where(x.flags(37, 259), _values(x, 259), _values(x, 37, 1)),
    "convert": lambda x: [primitives.convert(_values(x, 1031), dtype) for dtype in DType],
    "argsort": partial(_along_each_axis, primitives.argsort),
    "argsort_descending": partial(_along_each_axis, partial(primitives.argsort, descending=True)),
    **{name: partial(_along_each_axis, getattr(primitives, name)) for name in ("argmax", "argmin")},
    **{name: partial(_folded, getattr(primitives, name)) for name in ("amax", "amin")},
    **{
        name: partial(_each_pair, getattr(primitives, name))
        for name in ("equal", "not_equal", "less", "less_equal")
    },
}

_INTEGER: dict[str, Recipe] = {
    **{
        f"integer_{name}": partial(_each_pair, getattr(primitives, f"integer_{name}"))
        for name in ("add", "subtract", "multiply", "maximum", "minimum")
    },
    "integer_floor_divide": partial(_each_pair, primitives.integer_floor_divide, right=_ordinary),
    "integer_remainder": partial(_each_pair, primitives.integer_remainder, right=_ordinary),
    "integer_sum": partial(_folded, primitives.integer_sum),
    "integer_product": partial(_folded, primitives.integer_product),
    "integer_cumsum": partial(_along_each_axis, primitives.integer_cumsum),
}

CASES: list[Case] = [
    *(Case(f"exact/{name}/floats", FLOATS, recipe) for name, recipe in _ANY_DTYPE.items()),
    *(Case(f"exact/{name}/integers", _DISCRETE, recipe) for name, recipe in (_ANY_DTYPE | _INTEGER).items()),
]
