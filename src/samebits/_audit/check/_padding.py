"""The same rows with less, more and other padding. Outputs at padded steps are never compared."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from samebits._experiments.batches import Batch, Inputs, Subject, is_key, take
from samebits._experiments.bits import Array
from samebits._experiments.models import accepts, signature, ways_to_call
from samebits._experiments.nested import Path, leaves
from samebits._experiments.variations import Case, Variations

_EXTRA_STEPS = (1, 3, 8, 21)
_ROWS = 6


class Layout(NamedTuple):
    path: Path  # of the mask or the lengths among the inputs
    is_mask: bool
    is_seen: bool  # whether the function gets it


def _passing(fn: Callable[..., Any], x: Any, name: str) -> tuple[Callable[[Any], Any], bool]:
    """How to call `fn` on the pair of x and its mask or lengths, and whether the second part reaches it."""
    known = signature(fn)
    parameters: Any = known.parameters if known else {}
    keyword = next((key for key in (name, f"attention_{name}") if key in parameters), None)
    spread = isinstance(x, tuple) and not accepts(fn, x) and accepts(fn, *x, None)
    if keyword and parameters[keyword].kind is not inspect.Parameter.POSITIONAL_ONLY:
        return lambda pair: fn(*(pair[0] if spread else pair[:1]), **{keyword: pair[1]}), True
    if not isinstance(x, tuple | dict) and not accepts(fn, x) and accepts(fn, x, None):
        return lambda pair: fn(*pair), True
    call = ways_to_call(fn, x)[0]
    return lambda pair: call(pair[0]), False


def prepare(
    fn: Callable[..., Any], x: Any, axis: int, mask: Any, lengths: Any
) -> tuple[Callable[..., Any], Inputs, Layout | None]:
    """Makes the mask or the lengths one of the inputs, so that it follows the rows."""
    if mask is not None and lengths is not None:
        raise ValueError("give mask or lengths, not both")
    name, given = ("mask", mask) if lengths is None else ("lengths", lengths)
    if given is None and is_key(x, "attention_mask") and np.ndim(x["attention_mask"]) == 2:
        given = "attention_mask"
    if given is None:
        return fn, Inputs(x, axis), None
    if isinstance(given, str) and not is_key(x, given):
        raise ValueError(f"{name}={given!r} is not a key of x")
    path = (given,) if isinstance(given, str) else next((at for at, leaf in leaves(x) if leaf is given), None)
    is_seen = True
    if path is None:
        fn, is_seen = _passing(fn, x, name)
        x, path = (x, list(given) if isinstance(given, tuple) else given), (1,)
    inputs = Inputs(x, axis)
    values, dimensions = inputs.batch.get(path), 2 if name == "mask" else 1
    if values is None or values.ndim != dimensions:
        shape = f"({inputs.size}, steps)" if name == "mask" else f"({inputs.size},)"
        raise ValueError(f"{name} must be an array of shape {shape}, as x has {inputs.size} rows")
    return fn, inputs, Layout(path, name == "mask", is_seen)


class Padding:
    def __init__(self, subject: Subject, layout: Layout) -> None:
        self._subject, self._layout = subject, layout
        rows = subject.inputs.batch
        marks = rows[layout.path]
        data = [array for path, array in rows.items() if path != layout.path and array.ndim > 1]
        if not data or (layout.is_mask and all(array.shape[1] != marks.shape[1] for array in data)):
            raise ValueError("no array in x has the steps of the mask or lengths on the axis after its rows")
        self._steps = marks.shape[1] if layout.is_mask else data[0].shape[1]
        if layout.is_mask and not np.isin(marks, (0, 1)).all():
            raise ValueError("mask must hold 1 or true at real steps, and 0 or false at padding")
        if not layout.is_mask and not np.isin(marks, np.arange(self._steps + 1)).all():
            raise ValueError(f"lengths must be whole numbers from 0 to {self._steps}, the number of steps")
        self._sequences = [path for path, x in rows.items() if x.ndim > 1 and x.shape[1] == self._steps]
        real = self._real(rows)
        self._on_left = bool((~real[:, 0] & real[:, -1]).any() and real[:, -1].all())
        # More padding looks like the padding that is there.
        self._fill = {
            path: rows[path][~real][0] if not real.all() else np.zeros_like(rows[path][0, 0])
            for path in self._sequences
        }
        self._step_axes = self._find_step_axes()

    def _real(self, batch: Batch) -> Array:
        marks = batch[self._layout.path]
        if self._layout.is_mask:
            return marks != 0
        return np.arange(batch[self._sequences[0]].shape[1]) < marks[:, None]

    def _extended(self, batch: Batch, extra: int) -> Batch:
        longer = dict(batch)
        for path in self._sequences:
            array = batch[path]
            fill = np.broadcast_to(self._fill[path], (len(array), extra, *array.shape[2:]))
            longer[path] = np.concatenate([fill, array] if self._on_left else [array, fill], 1).astype(
                array.dtype
            )
        return longer

    def _cropped(self, batch: Batch, steps: slice) -> Batch:
        return batch | {path: batch[path][:, steps] for path in self._sequences}

    def _find_step_axes(self) -> dict[Path, list[int]]:
        """The axes of each output that run over the steps."""
        rows = self._subject.rows(max(2, self._subject.smallest_size))
        if not self._layout.is_mask:  # an output may stop at the longest row
            rows[self._layout.path] = np.full_like(rows[self._layout.path], self._steps)
        old = self._subject.run(rows)
        for change, other in ((1, self._extended(rows, 1)), (-1, self._cropped(rows, slice(-1)))):
            if not self._layout.is_mask:
                other[self._layout.path] = other[self._layout.path] + change
            if new := self._subject.run(other, "Another number of steps"):
                return {
                    path: [
                        axis
                        for axis, sizes in enumerate(zip(old[path].shape, new[path].shape, strict=False))
                        if axis and sizes == (self._steps, self._steps + change)
                    ]
                    for path in old.keys() & new.keys()
                }
        return {path: [1] for path, x in old.items() if x.ndim > 1 and x.shape[1] == self._steps}

    def run(self, batch: Batch, what: str | None = None) -> Batch:
        """The outputs with each row's real steps first, and zeros after them."""
        outputs, real = self._subject.run(batch, what), self._real(batch)
        for path, array in outputs.items():
            for axis in self._step_axes.get(path, ()):
                if axis < array.ndim and array.shape[axis] <= real.shape[1]:
                    steps = np.moveaxis(array, axis, 1)
                    marks = real[:, : steps.shape[1]]
                    values = steps[marks]
                    steps[...] = 0
                    steps[np.sort(marks, axis=1)[:, ::-1]] = values
        return outputs

    def _variants(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        real = self._real(batch)
        used = np.flatnonzero(real[0])
        if (spare := self._steps - (used[-1] + 1 - used[0])) > 0:
            yield f"its {spare} padded steps removed", self._cropped(batch, slice(used[0], used[-1] + 1))
        for extra in _EXTRA_STEPS:
            yield f"{extra} more padded step{'s' * (extra > 1)}", self._extended(batch, extra)
        if self._layout.is_seen and not real.all():
            refilled = dict(batch)
            for path in set(self._sequences) - {self._layout.path}:
                refilled[path] = batch[path].copy()
                refilled[path][~real] = batch[path][0, used[len(used) // 2]]
            yield "other values in its padding", refilled

    def vary(self, variations: Variations) -> None:
        rows, size = self._subject.inputs.batch, self._subject.smallest_size
        lengths = self._real(rows).sum(axis=1)
        distinct = [row for row in np.unique(lengths, return_index=True)[1].tolist() if lengths[row]]
        for row in distinct[:: -(-len(distinct) // _ROWS) or 1]:
            batch = take(rows, [row] * size)
            old = self.run(batch)
            for what, variant in self._variants(batch):
                new = self.run(variant, f"A row with {what}")
                for output, _, found in list(variations.compare(old, new, np.arange(1))):
                    story = f"Row {row}, of length {lengths[row]}, changes with {what}"
                    variations.cases.append(Case("padding", output, story, size, row, found, batch))
        changed = [np.array([case.row]) for case in variations.cases if case.kind == "padding"]
        variations.plot("other padding", "padding", len(lengths), changed)
