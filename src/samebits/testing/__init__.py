"""Assertions for your own test suite. Each raises AssertionError with the whole report."""

from collections.abc import Callable
from typing import Any

import numpy as np

from samebits._audit.check import check
from samebits._audit.experiments.bits import as_array, gap
from samebits._audit.experiments.nested import is_table, leaves, path_name
from samebits._audit.snoop import snoop
from samebits.reports import Report

__all__ = ["assert_invariant", "assert_no_lookahead", "assert_same_bits"]


def _columns(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, leaf in leaves(value):
        if is_table(leaf):
            found |= {path_name((*path, name)): leaf[name] for name in leaf.columns}
        else:
            found[path_name(path)] = leaf
    return found


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Arrays, tables or nested values have the same structure, dtypes, shapes and bits. NaNs count as one."""
    __tracebackhide__ = True
    got, wanted = _columns(actual), _columns(expected)
    if got.keys() != wanted.keys():
        raise AssertionError(f"the parts are {list(got)}, not {list(wanted)}")
    for name in wanted:
        new, old = as_array(got[name]), as_array(wanted[name])
        if new.shape != old.shape:
            raise AssertionError(f"{name} has shape {new.shape}, not {old.shape}")
        types = [
            "bfloat16" if x.dtype.metadata else "text" if x.dtype.kind == "U" else x.dtype for x in (new, old)
        ]
        if str(types[0]) != str(types[1]):
            raise AssertionError(f"{name} has dtype {types[0]}, not {types[1]}")
        masks = [np.ma.getmask(x[name]) for x in (got, wanted)]
        if np.any(masks[0] != masks[1]):
            raise AssertionError(f"{name} is masked in other places")
        if found := gap(old, new):
            raise AssertionError(f"{name}: {found}")


def assert_invariant(fn: Callable[..., Any], x: Any, **options: Any) -> Report:
    """`samebits.check` finds nothing. The options are its own."""
    __tracebackhide__ = True
    report = check(fn, x, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def assert_no_lookahead(
    fn: Callable[[Any], Any], data: Any, time: Any = None, *, allow_length: bool = False, **options: Any
) -> Report:
    """`samebits.snoop` finds nothing. `allow_length` lets outputs depend on the number of rows."""
    __tracebackhide__ = True
    report = snoop(fn, data, time, **options)
    if not report.compared or any(not (allow_length and alarm.kind == "length") for alarm in report.alarms):
        raise AssertionError(str(report))
    return report
