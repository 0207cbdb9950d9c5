"""Refuses labelled operands that do not line up: the NumPy functions and the streams pair values by position.

Tables are known by their attributes, so that no table library is imported.
"""

import reprlib
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

WAY_OUT = "samebits pairs values by position: align them first, or pass x.to_numpy() to drop the labels"


class Axis(NamedTuple):
    labels: Any = None  # a list, or pandas' Index
    name: Any = None  # the dimension's, in xarray
    aligns: bool = True  # whether the table's own arithmetic goes by these labels
    is_columns: bool = False


class Operand(NamedTuple):
    """An argument as the user gave it: a table, a list of tables, or something without labels."""

    value: Any
    ndim: int


def check_along(x: Operand, axes: Sequence[int]) -> None:
    """For a function that combines values along `axes`. The tables of a list meet if it runs across them."""
    if axes and min(axes) < (depth := _list_depth(x)) and not set(range(depth, x.ndim)) <= set(axes):
        _axes_of(x)


def check_elementwise(a: Operand, b: Operand) -> None:
    if _has_labels(a) and _has_labels(b):
        _check_trailing(_axes_of(a), _axes_of(b))


def check_matmul(a: Operand, b: Operand, axis: int = -1) -> None:
    """`axis` of a meets the rows of b. In the equations a x = b, that is -2."""
    if b.ndim > 1:
        check_along(b, [b.ndim - 2])
    if _has_labels(a) and _has_labels(b):
        stacks = [(-i, -i) for i in range(3, min(a.ndim, b.ndim) + 1)]
        _check(_axes_of(a), _axes_of(b), [(axis, -min(b.ndim, 2)), *stacks])


def check_rows(ids: Any, x: Operand) -> None:
    """`ids` has one id for each index of the first axis of `x`, which may be labelled by those ids."""
    if not ((own := _table_axes(ids, 1)) and (axes := _axes_of(x))):
        return
    if axes[0].labels is None or _listed(axes[0].labels) != _listed(np.asarray(ids)):
        _check(own, axes, [(0, 0)])


def _is_list(x: Operand) -> bool:
    return x.ndim > 1 and isinstance(x.value, list | tuple)


def _items(x: Operand) -> Iterator[Operand]:
    return (Operand(item, x.ndim - 1) for item in x.value)


def _list_depth(x: Operand) -> int:
    return 1 + max(map(_list_depth, _items(x)), default=0) if _is_list(x) else 0


def _has_labels(x: Operand) -> bool:
    return any(map(_has_labels, _items(x))) if _is_list(x) else bool(_table_axes(*x))


def _axes_of(x: Operand) -> list[Axis]:
    """The axes of a table, or of a list of tables, which must agree. Empty if nothing has labels."""
    if not _is_list(x):
        return _table_axes(*x)
    merged: list[Axis] = []
    for axes in filter(None, map(_axes_of, _items(x))):
        _check_trailing(merged, axes)
        merged = [max(pair, key=_information) for pair in zip(merged or axes, axes, strict=True)]
    return [Axis(), *merged] if merged else []


def _table_axes(x: Any, ndim: int) -> list[Axis]:
    if type(x) is np.ndarray or ndim == 0:
        return []
    if hasattr(x, "axes") and hasattr(x, "index"):  # pandas, first, since any column is an attribute too
        return [Axis(labels, is_columns=i == 1) for i, labels in enumerate(x.axes)]
    if hasattr(x, "dims") and hasattr(x, "coords"):  # xarray
        indexes = getattr(x, "indexes", x.coords)
        return [Axis(indexes[name] if name in indexes else None, name) for name in x.dims]  # noqa: SIM401
    names = getattr(x, "column_names", None) or getattr(x, "columns", None)  # Arrow, Polars
    if ndim == 2 and names is not None and list(names) != [f"column_{i}" for i in range(len(names))]:
        return [Axis(), Axis(list(names), aligns=False, is_columns=True)]
    return []


def _check_trailing(a: list[Axis], b: list[Axis]) -> None:
    _check(a, b, [(-i, -i) for i in range(1, min(len(a), len(b)) + 1)])


def _information(axis: Axis) -> tuple[bool, bool, bool]:
    has_labels = axis.labels is not None
    return has_labels and not _is_numbering(_listed(axis.labels)), has_labels, axis.name is not None


def _check(a: list[Axis], b: list[Axis], pairs: Sequence[tuple[int, int]]) -> None:
    for i, j in pairs:
        left, right = a[i], b[j]
        if left.name is not None and right.name is not None and left.name != right.name:
            raise ValueError(f"the dimension {left.name!r} would be paired with {right.name!r}; {WAY_OUT}")
        if left.labels is None or right.labels is None:
            continue
        if type(left.labels) is type(right.labels) and _has_equal_index(left.labels, right.labels):
            continue
        first, second = _listed(left.labels), _listed(right.labels)
        differing = [(x, y) for x, y in zip(first, second, strict=False) if x != y]
        if not differing and len(first) == len(second):
            continue
        if left.is_columns and right.is_columns and set(first).isdisjoint(second):
            continue  # as prices times quantities
        if left.aligns or right.aligns:
            fits = _says_nothing(first, second, a) or _says_nothing(second, first, b)
        else:  # other names are usual there, but one name in two places is a mistake
            fits = {x for x, _ in differing}.isdisjoint(second) and {y for _, y in differing}.isdisjoint(
                first
            )
        if not fits:
            where = f", first at {differing[0][0]!r} and {differing[0][1]!r}" if differing else ""
            raise ValueError(
                f"the labels {reprlib.repr(first)} and {reprlib.repr(second)} differ{where}; {WAY_OUT}"
            )


def _has_equal_index(first: Any, second: Any) -> bool:
    """The usual case, without making an object of each label."""
    return hasattr(first, "equals") and bool(first.equals(second))


def _listed(labels: Any) -> list[Any]:
    """As Python objects, with None for each missing label, since NaN does not equal itself."""
    values = labels.tolist() if hasattr(labels, "tolist") else np.asarray(labels, object).tolist()
    return [x if _equals_itself(x) else None for x in values]


def _equals_itself(label: Any) -> bool:
    same = label == label
    return isinstance(same, bool | np.bool_) and bool(same)  # pandas' NA gives NA


def _is_numbering(labels: list[Any]) -> bool:
    return labels == list(range(len(labels)))


def _says_nothing(labels: list[Any], others: list[Any], axes: list[Axis]) -> bool:
    """Whether `labels`, of one of `axes`, can only be meant to meet `others` by position.

    That holds for the default 0, 1, 2, ... against names or dates, and for a single label that is broadcast,
    unless one of `others` is found on some axis of the same table.
    """
    is_default = _is_numbering(labels) and not any(isinstance(x, Number) for x in others)
    is_broadcast = len(labels) == 1 and len(others) != 1
    if not (is_default or is_broadcast):
        return False
    named = (_listed(axis.labels) for axis in axes if axis.labels is not None)
    return set(others).isdisjoint(labels) and all(
        _is_numbering(found) or set(others).isdisjoint(found) for found in named
    )
