"""Batches made from the user's rows, and a function's outputs with their rows found by experiment."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from samebits._audit.experiments import progress
from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.columns import Column, is_column
from samebits._audit.experiments.keras_masks import ATTACHED
from samebits._audit.experiments.memory import Layout, layout_of, row_major
from samebits._audit.experiments.models import ways_to_call
from samebits._audit.experiments.nested import (
    Path,
    is_flat_list,
    is_table,
    leaves,
    library,
    like,
    path_name,
    rebuild,
)
from samebits._support.errors import UnsupportedError
from samebits._support.wording import count
from samebits.reports import Report

# Every array that has rows, with the rows on its first axis.
Batch: TypeAlias = dict[Path, Array]

MASKED = "(masked)"  # ends the path of a masked array's mask


def size_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take(batch: Batch, rows: Iterable[int]) -> Batch:
    index = np.fromiter(rows, np.intp)
    return {path: array[index] for path, array in batch.items()}


def _arrays(value: Any) -> Batch:
    arrays: Batch = {}
    for path, leaf in leaves(value):
        if is_table(leaf):
            arrays |= {(*path, name): as_array(leaf[name].to_numpy()) for name in leaf.columns}
        elif hasattr(leaf, "shape") or is_flat_list(leaf) or isinstance(leaf, int | float):
            arrays[path] = as_array(leaf)
    return arrays


class Inputs:
    """The arrays in `x` that are as long as the first one hold its rows. The rest is shared by all rows."""

    def __init__(self, x: Any, axis: int) -> None:
        self.x, self.axis = x, axis
        self._columns: dict[Path, Column] = {}
        self.layouts: dict[Path, Layout] = {}  # which every batch is given
        arrays = {
            path: array for at, leaf in leaves(x) for path, array in self._parts(at, leaf) if array.ndim
        }
        if not arrays:
            raise TypeError(f"x must hold an array with a batch axis, but is {type(x).__name__} without one")
        first = next(iter(arrays.values()))
        if not -first.ndim <= axis < first.ndim:
            raise ValueError(f"axis {axis} is out of range for an input of shape {first.shape}")
        self.size = first.shape[axis]
        if not self.size:
            raise ValueError("x has no rows")
        self._axes = {path: axis if -array.ndim <= axis < array.ndim else 0 for path, array in arrays.items()}
        self.batch = {
            path: np.moveaxis(array, self._axes[path], 0)
            for path, array in arrays.items()
            if array.shape[self._axes[path]] == self.size
        }
        self.shared = [path for path in arrays if path not in self.batch]

    def _parts(self, path: Path, leaf: Any) -> Iterator[tuple[Path, Array]]:
        """The arrays from which `build` can make the leaf again."""
        if is_table(leaf):
            if len(set(leaf.columns)) < len(leaf.columns):
                raise ValueError("two columns of x have one name; rename one")
            for name in leaf.columns:
                yield from self._parts((*path, name), leaf[name])
        elif is_column(leaf):
            self._columns[path] = Column(leaf)
            yield path, self._columns[path].values
        else:
            is_masked = isinstance(leaf, np.ma.MaskedArray)
            for array in _arrays(leaf.data if is_masked else leaf).values():
                if isinstance(leaf, np.ndarray) or library(leaf) == "torch":
                    self.layouts[path] = layout_of(array)
                yield path, array
            if is_masked:
                yield (*path, MASKED), np.ma.getmaskarray(leaf)
            elif (attached := getattr(leaf, ATTACHED, None)) is not None:
                yield (*path, ATTACHED), as_array(attached)

    def build(self, batch: Batch, tiled: bool = False) -> Any:
        """A fresh input, which the function may mutate. Tiled arrays have their rows on two axes."""

        def copy(path: Path) -> Array:
            array = batch[path]
            if tiled:  # too large to copy twice
                array = array.copy().reshape(-1, *array.shape[2:])
                return np.ascontiguousarray(np.moveaxis(array, 0, self._axes[path]))
            layout = self.layouts.get(path) or row_major(array.ndim)
            return layout.copy_of(np.moveaxis(array, 0, self._axes[path]))

        def fresh(path: Path, leaf: Any) -> Any:
            if is_table(leaf) and (*path, leaf.columns[0]) in batch:
                return type(leaf)({name: fresh((*path, name), leaf[name]) for name in leaf.columns})
            if path not in batch:
                return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf
            array = copy(path)
            if path in self._columns:
                return self._columns[path].rebuilt(array)
            if isinstance(leaf, np.ma.MaskedArray):
                return np.ma.MaskedArray(array, copy((*path, MASKED)), fill_value=leaf.fill_value)
            value = type(leaf)(array) if library(leaf) in ("pandas", "polars") else like(leaf, array)
            if (*path, ATTACHED) in batch:
                setattr(value, ATTACHED, like(getattr(leaf, ATTACHED), copy((*path, ATTACHED))))
            return value

        return rebuild(self.x, fresh)


class Subject:
    """A function and its input. `run` gives the outputs that have rows, with the rows first."""

    def __init__(self, fn: Callable[..., Any], inputs: Inputs, report: Report) -> None:
        if not callable(fn):
            raise TypeError(f"{report.tool} takes a function or a model first, not {type(fn).__name__}")
        self.inputs, self.report = inputs, report
        self.failures: dict[str, str] = {}
        errors = []
        for self._call in ways_to_call(fn, inputs.x):
            try:
                result = self.call(inputs.batch)
                break
            except Exception as error:
                errors.append(error)
        else:
            raise errors[0]
        self._first = _arrays(result)
        self._row_axes = self._find_row_axes()
        for path, leaf in leaves(result):
            if leaf is not None and path not in self._first and not is_table(leaf):
                report.unchecked.append(f"{path_name(path)}: a {type(leaf).__name__} is not an array.")

    def call(
        self, batch: Batch, tiled: bool = False, inside: AbstractContextManager[object] | None = None
    ) -> Any:
        self.report.runs += 1
        progress.announce(f"run {self.report.runs}: a batch of {size_of(batch)}")
        x = self.inputs.build(batch, tiled)
        with inside or nullcontext():
            return self._call(x)

    def _attempt(self, batch: Batch, what: str) -> Any:
        try:
            return self.call(batch)
        except UnsupportedError:
            raise
        except Exception as error:  # a function may rightly refuse some sizes or values
            self.failures.setdefault(what, f"{type(error).__name__}: {str(error)[:200]}")
            return None

    def rows(self, size: int) -> Batch:
        """The first `size` rows, starting over if there are too few."""
        return take(self.inputs.batch, np.arange(size) % self.inputs.size)

    def _find_row_axes(self) -> dict[Path, tuple[int, int]]:
        """For each output, the axis that grows with the batch, and how many entries a row takes on it."""
        size, first, axes = self.inputs.size, self._first, {}
        if size == 1 and (pair := _arrays(self._attempt(self.rows(2), "A batch of 2"))):
            size, first = 2, pair  # squeeze() may have taken a single row's axis
        other_size = size + 1 if size < 4 else 3
        other = _arrays(self._attempt(self.rows(other_size), f"A batch of {other_size}"))
        for path, array in first.items():
            if path in other:
                pairs = enumerate(zip(array.shape, other[path].shape, strict=False))
                fitting = [
                    axis for axis, (a, b) in pairs if a and a * other_size == b * size and a % size == 0
                ]
            else:  # a fixed batch size still allows other positions and neighbours
                fitting = [axis for axis in range(array.ndim) if array.shape[axis] == size]
            if len(fitting) == 1 or (fitting and path not in other):
                axes[path] = fitting[0], array.shape[fitting[0]] // size
            else:
                reason = "several of its axes follow" if fitting else "none of its axes follows"
                self.report.unchecked.append(f"{path_name(path)}: {reason} the batch.")
        return axes

    @property
    def outputs(self) -> list[Path]:
        return list(self._row_axes)

    def run(self, batch: Batch, what: str | None = None) -> Batch:
        """Empty if the function failed."""
        size = size_of(batch)
        outputs = self.rows_first(self._attempt(batch, what or f"A batch of {size}"), size)
        return {path: array.copy() for path, array in outputs.items()}

    def rows_first(self, result: Any, size: int) -> Batch:
        outputs = {}
        for path, array in _arrays(result).items():
            if path in self._row_axes:
                axis, each = self._row_axes[path]
                if array.ndim > axis and array.shape[axis] == size * each:
                    array = np.moveaxis(array, axis, 0)
                    outputs[path] = array if each == 1 else array.reshape(size, each, *array.shape[1:])
                elif size == 1:
                    outputs[path] = array[None]
        return outputs

    @cached_property
    def smallest_size(self) -> int:
        """1, unless the function needs more, as batch norm in training mode does."""
        sizes = (size for size in (1, 2, 3, 4) if size < self.inputs.size or size < 3)
        return next((size for size in sizes if self.run(self.rows(size))), self.inputs.size)

    def state_limits(self) -> None:
        if self.inputs.shared:
            names = ", ".join("x" + "".join(f"[{key!r}]" for key in path) for path in self.inputs.shared)
            self.report.notes.append(f"Shared by all rows, and never varied: {names}.")
        if self.failures:
            what, error = next(iter(self.failures.items()))
            more = f", and {count(len(self.failures) - 1, 'other case')}" if len(self.failures) > 1 else ""
            self.report.unchecked.append(f"{what}{more}: the function failed ({error}).")


def is_key(x: Any, name: Any) -> bool:
    return isinstance(x, Mapping) and isinstance(name, str) and name in x
