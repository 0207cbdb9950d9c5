"""The same rows with less, more and other padding. Outputs at padded steps are never compared."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from samebits._audit.experiments.batches import MASKED, Batch, Inputs, Subject, is_key, take
from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.keras_masks import ATTACHED, padding_values
from samebits._audit.experiments.models import accepts, signature, ways_to_call
from samebits._audit.experiments.nested import Path, leaves, library
from samebits._audit.experiments.variations import Case, Variations, overlap

_EXTRA_STEPS = (1, 3, 8, 21)
_ROWS = 6
_COMPANIONS = ((ATTACHED,), (MASKED,))  # how the path of an array's own mask ends


class Marks(NamedTuple):
    """What says which steps are real."""

    path: Path  # of the mask or the lengths among the inputs
    is_mask: bool
    is_seen: bool  # whether the function gets it
    padding_values: tuple[float, ...] = ()  # by which the function itself tells padding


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


def _steps(rows: Batch, marks: Marks) -> int | None:
    """None if no array has them on the axis after its rows."""
    sizes = [array.shape[1] for path, array in rows.items() if path != marks.path and array.ndim > 1]
    return next((size for size in sizes if not marks.is_mask or size == rows[marks.path].shape[1]), None)


def _misfit(rows: Batch, marks: Marks) -> str | None:
    """Why the marks cannot describe these rows."""
    given, steps = rows[marks.path], _steps(rows, marks)
    if steps is None:
        return "no array in x has the steps of the mask or lengths on the axis after its rows"
    if marks.is_mask and not np.isin(given, (0, 1)).all():
        return "mask must hold 1 or true at real steps, and 0 or false at padding"
    if not marks.is_mask and not np.isin(given, np.arange(steps + 1)).all():
        return f"lengths must be whole numbers from 0 to {steps}, the number of steps"
    return None


def _is_padding_mask(array: Array) -> bool:
    """Ones from one end of each row, which fill some rows and not all. The opposite convention fills none."""
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        return False
    steps, full = np.diff(array.astype(np.int8)), array.all(axis=1)
    is_one_sided = (steps <= 0).all() or (steps >= 0).all()
    return bool(is_one_sided and array.any(axis=1).all() and full.any() and not full.all())


def find_padding(fn: Callable[..., Any], x: Any, axis: int) -> tuple[Any, Any]:
    """The mask or the lengths that `x` plainly holds, as `prepare` takes them."""
    rows = Inputs(x, axis).batch
    parts, first = dict(leaves(x)), next(iter(rows.values()))
    if first.ndim < 2 or is_key(x, "attention_mask") or any(path[-1:] == (ATTACHED,) for path in rows):
        return None, None
    for path, array in list(rows.items())[1:]:
        if path in parts and _is_padding_mask(array) and array.shape == first.shape[:2]:
            return parts[path], None
        if path == ("lengths",) and array.ndim == 1 and np.isin(array, np.arange(first.shape[1] + 1)).all():
            return None, "lengths"
    for value in padding_values(fn) if axis == 0 else ():
        if _is_padding_mask(real := (first != value).reshape(*first.shape[:2], -1).any(axis=2)):
            return real, None
    return None, None


def _keras_mask(x: Any, axis: int, lengths: Any) -> Array | None:
    """Lengths as the mask that a Keras layer takes, unless they do not fit `x`."""
    first, lengths = next(iter(Inputs(x, axis).batch.values())), as_array(lengths)
    if first.ndim < 2 or lengths.shape != first.shape[:1]:
        return None
    steps = np.arange(first.shape[1] + 1)
    return steps[:-1] < lengths[:, None] if np.isin(lengths, steps).all() else None


def prepare(
    fn: Callable[..., Any], x: Any, axis: int, mask: Any, lengths: Any
) -> tuple[Callable[..., Any], Inputs, Marks | None]:
    """Makes the mask or the lengths one of the inputs, so that it follows the rows."""
    if mask is not None and lengths is not None:
        raise ValueError("give mask or lengths, not both")
    name, given = ("mask", mask) if lengths is None else ("lengths", lengths)
    if given is None and is_key(x, "attention_mask") and np.ndim(x["attention_mask"]) == 2:
        inputs, found = Inputs(x, axis), Marks(("attention_mask",), True, True, tuple(padding_values(fn)))
        # A speech model's runs over the last axis, and that of packed sequences numbers them.
        return fn, inputs, found if found.path in inputs.batch and not _misfit(inputs.batch, found) else None
    values = tuple(padding_values(fn))
    attached = [(*at, ATTACHED) for at, leaf in leaves(x) if getattr(leaf, ATTACHED, None) is not None]
    if attached and (given is None or not any(leaf is given for _, leaf in leaves(x))):
        inputs = Inputs(x, axis)
        own = inputs.batch.get(attached[0])
        if own is not None and own.ndim == 2 and (given is None or np.array_equal(own, as_array(given))):
            found = Marks(attached[0], True, True, values)
            return fn, inputs, None if _misfit(inputs.batch, found) else found
    if given is None:
        return fn, Inputs(x, axis), None
    if isinstance(given, str) and not is_key(x, given):
        raise ValueError(f"{name}={given!r} is not a key of x")
    path = (given,) if isinstance(given, str) else next((at for at, leaf in leaves(x) if leaf is given), None)
    is_seen = True
    if path is None:
        takes_mask = name == "lengths" and library(fn) == "keras" and accepts(fn, x, mask=None)
        if (
            takes_mask
            and not accepts(fn, x, lengths=None)
            and (real := _keras_mask(x, axis, given)) is not None
        ):
            name, given = "mask", real
        fn, is_seen = _passing(fn, x, name)
        x, path = (x, list(given) if isinstance(given, tuple) else given), (1,)
    inputs = Inputs(x, axis)
    marks, dimensions = inputs.batch.get(path), 2 if name == "mask" else 1
    if marks is None or marks.ndim != dimensions:
        shape = f"({inputs.size}, steps)" if name == "mask" else f"({inputs.size},)"
        raise ValueError(f"{name} must be an array of shape {shape}, as x has {inputs.size} rows")
    return fn, inputs, Marks(path, name == "mask", is_seen, values)


class Padding:
    def __init__(self, subject: Subject, marks: Marks) -> None:
        self._subject, self._marks = subject, marks
        rows = subject.inputs.batch
        if problem := _misfit(rows, marks):
            raise ValueError(problem)
        self._steps = _steps(rows, marks) or 0
        self._sequences = [path for path, x in rows.items() if x.ndim > 1 and x.shape[1] == self._steps]
        real = self._real(rows)
        self._on_left = bool((~real[:, 0] & real[:, -1]).any() and real[:, -1].all())
        # More padding looks like the padding that is there.
        self._fill = {path: self._filler(path, rows[path], real) for path in self._sequences}
        # Other values there would unmask the steps.
        self._self_masked = {
            path
            for path, fill in self._fill.items()
            if path[-1:] in _COMPANIONS or any(np.all(fill == value) for value in marks.padding_values)
        } - {marks.path}
        if marks.is_seen and any(path[-1:] not in _COMPANIONS for path in self._self_masked):
            subject.report.unchecked.append("Other values in the padding: a Keras layer masks by its value.")
        self._step_axes = self._find_step_axes()

    def _filler(self, path: Path, array: Array, real: Array) -> Array:
        if not real.all():
            return array[~real][0]
        is_data = path != self._marks.path and array.dtype.kind == "f"
        return np.full_like(
            array[0, 0], self._marks.padding_values[0] if is_data and self._marks.padding_values else 0
        )

    def _real(self, batch: Batch) -> Array:
        marks = batch[self._marks.path]
        if self._marks.is_mask:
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
        if not self._marks.is_mask:  # an output may stop at the longest row
            rows[self._marks.path] = np.full_like(rows[self._marks.path], self._steps)
        old = self._subject.run(rows)
        for change, other in ((1, self._extended(rows, 1)), (-1, self._cropped(rows, slice(-1)))):
            if not self._marks.is_mask:
                other[self._marks.path] = other[self._marks.path] + change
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

    def unpadded(self, batch: Batch) -> tuple[Batch, int]:
        """Copies of one row with no padding, and the step at which it started."""
        used = np.flatnonzero(self._real(batch)[0])
        return self._cropped(batch, slice(used[0], used[-1] + 1)), int(used[0])

    def _variants(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        real = self._real(batch)
        used = np.flatnonzero(real[0])
        if (spare := self._steps - (used[-1] + 1 - used[0])) > 0:
            yield f"its {spare} padded steps removed", self.unpadded(batch)[0]
        for extra in _EXTRA_STEPS:
            yield f"{extra} more padded step{'s' * (extra > 1)}", self._extended(batch, extra)
        if self._marks.is_seen and not real.all():
            refilled = dict(batch)
            for path in set(self._sequences) - {self._marks.path} - self._self_masked:
                refilled[path] = batch[path].copy()
                refilled[path][~real] = batch[path][0, used[len(used) // 2]]
            yield "other values in its padding", refilled

    def _without_padded_frames(self, batch: Batch) -> Batch:
        """A speech model's output has fewer steps than its input. The row alone shows how many are real."""
        outputs = self.run(batch)
        if self._on_left or self._real(batch).all():
            return outputs
        for path, bare in self.run(self.unpadded(batch)[0], "A row with no padding").items():
            if path in outputs and (pair := overlap(outputs[path], bare)):
                outputs[path] = pair[0]
        return outputs

    def vary(self, variations: Variations) -> None:
        rows, size = self._subject.inputs.batch, self._subject.smallest_size
        lengths = self._real(rows).sum(axis=1)
        distinct = [row for row in np.unique(lengths, return_index=True)[1].tolist() if lengths[row]]
        for row in distinct[:: -(-len(distinct) // _ROWS) or 1]:
            batch = take(rows, [row] * size)
            old = self._without_padded_frames(batch)
            for what, variant in self._variants(batch):
                new = self.run(variant, f"A row with {what}")
                for output, _, found in list(variations.compare(old, new, np.arange(1))):
                    story = f"Row {row}, of length {lengths[row]}, changes with {what}"
                    case = Case("padding", output, story, size, row, found, batch, variant=variant)
                    variations.cases.append(case)
        changed = [np.array([case.row]) for case in variations.cases if case.kind == "padding"]
        variations.plot("other padding", "padding", len(lengths), changed)


def vary_all(subject: Subject, marks: Marks | None) -> tuple[Variations, Padding | None]:
    """Runs every variation, and those of the padding if there are marks."""
    padding = Padding(subject, marks) if marks else None
    variations = Variations(subject, padding.run if padding else None)
    variations.marks |= {marks.path} if marks else set()
    variations.all()
    if padding:
        padding.vary(variations)
    return variations, padding
