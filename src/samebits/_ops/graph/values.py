"""The arrays and sizes of a recording. They stand for what a plan's slots will hold."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias

import numpy as np

from samebits import _core
from samebits._core import DType
from samebits._ops import primitives

_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1


class NotRecordable(Exception):
    """The code asked for something that is known only when the plan runs."""


class Type(NamedTuple):
    """What is known of a value beforehand. Lists, cells and strings have no dtype; None is unknown."""

    dtype: DType | None = None
    sizes: tuple["Extent | None", ...] | None = None
    device: str = "cpu"


class Recording(Protocol):
    def check_open(self) -> None: ...
    def call(self, primitive: _core.Primitive, arguments: list[Any]) -> Any: ...
    def size_of(self, value: "Value", axis: int) -> "Size": ...


class Memory:
    """Shared by a value and its views. After a write, only the value that was written to shows it."""

    def __init__(self, first_slot: int) -> None:
        self.first_slot, self.writes = first_slot, 0


class Origin(NamedTuple):
    """Where a value is made. Its sizes are read right there, so that they never keep it alive for longer."""

    recording: Recording
    slot: int
    ops: list[_core.Op]


def _unknown(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotRecordable(f"{what} is not known while recording")

    return refuse


class _Symbol(_core.Symbol):
    origin: Origin
    is_number = False

    @property
    def slot(self) -> int:
        self.origin.recording.check_open()  # another recording has slots of the same numbers
        return self.origin.slot

    @property
    def core_dtype(self) -> DType:
        """A front end's subclass may give its framework's type as `dtype`."""
        return self.dtype  # type: ignore[attr-defined]

    def record(self, primitive: _core.Primitive, arguments: list[Any]) -> Any:
        """A primitive calls this in place of running."""
        return self.origin.recording.call(primitive, arguments)

    __bool__ = __index__ = __float__ = __array__ = item = _unknown("a value")


def _size_operator(name: str, swapped: bool = False) -> Callable[["Size", "Extent"], "Size"]:
    def apply(size: "Size", other: "Extent") -> "Size":
        if not isinstance(other, Size | int | np.integer):
            raise NotRecordable("a size takes part only in integer arithmetic")
        operands = [size, other if isinstance(other, Size) else np.array(other, np.int64)]
        result = getattr(primitives, name)(*operands[:: -1 if swapped else 1])
        return Size.of(result)

    return apply


class Size(_Symbol):
    """An integer that a plan works out as it runs. A comparison gives 1 or 0."""

    is_number, dtype, ndim = True, DType.int64, 0

    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self.origin = origin

    @staticmethod
    def of(value: "Value") -> "Size":
        """From a 0-d integer or boolean."""
        if value.dtype is not DType.int64:
            value = primitives.convert(value, DType.int64)
        value.check_current()
        return Size(value.origin)

    def __neg__(self) -> "Size":
        return 0 - self

    __add__ = __radd__ = _size_operator("integer_add")
    __mul__ = __rmul__ = _size_operator("integer_multiply")
    __sub__, __rsub__ = _size_operator("integer_subtract"), _size_operator("integer_subtract", True)
    __floordiv__ = _size_operator("integer_floor_divide")
    __rfloordiv__ = _size_operator("integer_floor_divide", True)
    __mod__, __rmod__ = _size_operator("integer_remainder"), _size_operator("integer_remainder", True)
    __truediv__ = __rtruediv__ = _unknown("a quotient of sizes")
    __lt__, __gt__ = _size_operator("less"), _size_operator("less", True)
    __le__, __ge__ = _size_operator("less_equal"), _size_operator("less_equal", True)
    __eq__, __ne__ = _size_operator("equal"), _size_operator("not_equal")  # type: ignore[assignment]
    __and__ = __rand__ = minimum = _size_operator("integer_minimum")
    __or__ = __ror__ = maximum = _size_operator("integer_maximum")
    __hash__ = _unknown("a size")
    __array_ufunc__ = None  # so that a NumPy integer leaves the arithmetic to us


Extent: TypeAlias = int | Size


class Value(_Symbol):
    """It offers what NumPy arrays and tensors share. Anything else is for the primitives."""

    def __init__(self, origin: Origin, kind: Type, memory: Memory | None = None) -> None:
        super().__init__()
        self.origin, self.type, self.memory = origin, kind, memory or Memory(origin.slot)
        self._writes_seen = self.memory.writes
        self.elements: list[Extent] | None = None  # of a few integers, such as a shape, if they are known

    def tolist(self) -> Any:
        """Of at most one axis of integers, as numbers and sizes."""
        self.check_current()
        if self.elements is None:
            if self.ndim > 1 or self.dtype.name.lstrip("u")[:3] != "int":
                raise NotRecordable("only a few integers can be listed while recording")
            return [Size.of(self[i]) for i in range(len(self))] if self.ndim else Size.of(self)
        return list(self.elements) if self.ndim else self.elements[0]

    def check_current(self) -> None:
        if self._writes_seen != self.memory.writes:
            raise NotRecordable("a plan cannot show one view a write to another")

    @property
    def slot(self) -> int:
        self.check_current()
        return super().slot

    def note_write(self, origin: Origin) -> None:
        self.origin, self.elements = origin, None
        self._writes_seen = self.memory.writes = self.memory.writes + 1

    @property
    def device(self) -> str:
        return self.type.device

    @property
    def dtype(self) -> DType:
        return self.type.dtype if self.type.dtype is not None else _unknown("this dtype")()

    @property
    def ndim(self) -> int:
        return len(self._sizes)

    @property
    def _sizes(self) -> tuple[Extent | None, ...]:
        return self.type.sizes if self.type.sizes is not None else _unknown("this rank")()

    @property
    def shape(self) -> tuple[Any, ...]:
        size_of = self.origin.recording.size_of
        sizes = tuple(size_of(self, axis) if size is None else size for axis, size in enumerate(self._sizes))
        self.type = self.type._replace(sizes=sizes)
        return sizes

    def assuming(self, known: Type) -> "Value":
        """The same value, with the dtype and the sizes that the caller vouches for."""
        sizes = self.type.sizes if known.sizes is None else known.sizes
        if self.type.sizes is not None and known.sizes is not None and self.ndim == len(known.sizes):
            pairs = zip(self.type.sizes, known.sizes, strict=True)
            sizes = tuple(
                new if old is None or (type(new) is int and type(old) is not int) else old
                for old, new in pairs
            )
        dtype = known.dtype if self.type.dtype is None else self.type.dtype
        self.check_current()
        result = Value(self.origin, Type(dtype, sizes, self.device), self.memory)
        result.elements = self.elements
        return result

    def _view(self, view: "Value", sizes: Sequence[Extent | None]) -> "Value":
        return view.assuming(Type(None, tuple(sizes)))

    def reshape(self, *shape: Any) -> "Value":
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        # Either may turn out to be -1, and then stands for another size.
        known = [size if type(size) is int and size >= 0 else None for size in sizes]
        return self._view(primitives.reshape(self, sizes), known)

    def permute(self, order: Sequence[int]) -> "Value":
        view = primitives.permute(self, order)
        return self._view(view, [self._sizes[axis] for axis in order])

    def swapaxes(self, first: int, second: int) -> "Value":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def __getitem__(self, index: Any) -> "Value":
        """With integers, sizes, slices, None and an ellipsis."""
        parts = index if isinstance(index, tuple) else (index,)
        taken = sum(part is not None and part is not ... for part in parts)
        if sum(part is ... for part in parts) > 1 or any(isinstance(part, bool) for part in parts):
            raise IndexError("an index may hold one ellipsis, and no boolean")
        if taken > self.ndim:
            raise IndexError(f"{taken} indices are too many for {self.ndim} dimensions")
        result, axis = self, 0
        for part in parts:
            if part is ...:
                axis += self.ndim - taken
            elif part is None:
                sizes = (*result.shape[:axis], 1, *result.shape[axis:])
                result, axis = result._view(primitives.reshape(result, sizes), sizes), axis + 1
            elif isinstance(part, slice):
                result, axis = result._slice(axis, part), axis + 1
            else:
                view = primitives.pick(result, axis, part if isinstance(part, Size) else operator.index(part))
                result = result._view(view, result._sizes[:axis] + result._sizes[axis + 1 :])
        return result

    def _slice(self, axis: int, part: slice) -> "Value":
        if (
            part.start is None
            and part.stop is None
            and (part.step is None or (type(part.step) is int and part.step == 1))
        ):
            return self
        step, sizes = 1 if part.step is None else part.step, list(self._sizes)
        start = part.start if part.start is not None else 0 if step > 0 else _HIGHEST
        stop = part.stop if part.stop is not None else _HIGHEST if step > 0 else _LOWEST
        view = primitives.slice_axis(self, axis, start, stop, step)
        size = sizes[axis]
        is_fixed = type(size) is int and all(type(x) is int for x in (start, stop, step))
        sizes[axis] = len(range(operator.index(size or 0))[part]) if is_fixed else None
        return self._view(view, sizes)

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    __iter__ = __setitem__ = _unknown("a row")
    __array_ufunc__ = None
