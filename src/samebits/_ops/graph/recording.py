"""Lists the ops that a function calls on its values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from samebits import _core
from samebits._ops import primitives
from samebits._ops.graph.plan import Plan
from samebits._ops.graph.values import NotRecordable, Origin, Size, Type, Value

_VIEWS = frozenset({"reshape", "permute", "slice_axis", "pick", "broadcast_to"})

current: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


class Recorder:
    def __init__(self, frozen: _core.Frozen | None) -> None:
        self.frozen = frozen
        self.label: object = None
        self.host_functions: list[Callable[..., Sequence[Any]]] = []
        self._labels: list[object] = []
        self._slots = 0
        # The open block. Each entry starts with an op, and gets those that read the sizes of its results.
        self._block: list[list[_core.Op]] = []
        self._block_start = 0

    def add(self, make_op: Callable[[int, int], _core.Op], types: Sequence[Type], name: str) -> list[Value]:
        """`make_op` takes the op's label and the slot of its first result."""
        return self._values(types, self._append(make_op(self._number_of(name), self._slots)))

    def check_open(self) -> None:
        if current.get() is not self:
            raise ValueError("a value was used outside the recording that made it")

    def call(self, primitive: _core.Primitive, arguments: list[Any]) -> Any:
        self.check_open()
        targets = [arguments[i] for i in primitive.targets if arguments[i] is not None]
        if not all(isinstance(x, Value) and x.memory.first_slot >= self._block_start for x in targets):
            raise NotRecordable("a plan writes only to its own values, in the block that made them")
        op, kinds = self._primitive_op(primitive, arguments)
        device = next((x.device for x in arguments if isinstance(x, Value)), "cpu")
        types = [Type() if kind is None else Type(kind[0], (None,) * kind[1], device) for kind in kinds]
        results: list[Any] = self._values(types, self._append(op))
        for i, target in enumerate(targets):
            target.note_write(results[i].origin)
            results[i] = target
        if primitive.name in _VIEWS and isinstance(arguments[0], Value):
            results[0] = Value(results[0].origin, types[0], arguments[0].memory)
        if len(results) == 1:
            return results[0]
        return tuple(None if kind is None else result for kind, result in zip(kinds, results, strict=True))

    def size_of(self, value: Value, axis: int) -> Size:
        primitive = primitives.size.__self__  # type: ignore[attr-defined]
        op, _ = self._primitive_op(primitive, [value, axis])
        value.origin.ops.append(op)
        self._slots += 1
        return Size(Origin(self, self._slots - 1, value.origin.ops))

    def block(
        self, function: Callable[..., Sequence[Any]], types: Sequence[Type]
    ) -> tuple[_core.Block, list[Any]]:
        """The ops that `function` calls on parameters of these types, and its results."""
        outer, outer_start = self._block, self._block_start
        self._block, self._block_start = [[]], self._slots
        try:
            parameters = self._values(types, self._block[0])
            slots = [parameter.slot for parameter in parameters]
            results = list(function(*parameters))
            return _core.Block(slots, [op for entry in self._block for op in entry], results), results
        finally:
            self._block, self._block_start = outer, outer_start

    def seen_from_here(self, value: Value) -> Value:
        """The same value, whose sizes are read at the start of the open block."""
        return Value(Origin(self, value.slot, self._block[0]), value.type, value.memory)

    def finish(self, main: _core.Block, types: Sequence[Type]) -> Plan:
        expected = [(kind.dtype, kind.sizes) for kind in types]
        return Plan(_core.Plan(main, self._slots, expected, self.frozen), self._labels, self.host_functions)

    def _primitive_op(self, primitive: _core.Primitive, arguments: list[Any]) -> tuple[_core.Op, list[Any]]:
        return _core.Op.primitive(self._number_of(primitive.name), self._slots, primitive, arguments)

    def _number_of(self, name: str) -> int:
        self._labels.append(name if self.label is None else self.label)
        return len(self._labels) - 1

    def _append(self, op: _core.Op) -> list[_core.Op]:
        self._block.append([op])
        return self._block[-1]

    def _values(self, types: Sequence[Type], entry: list[_core.Op]) -> list[Value]:
        first, self._slots = self._slots, self._slots + len(types)
        return [Value(Origin(self, first + i, entry), kind) for i, kind in enumerate(types)]


def record(
    function: Callable[..., Sequence[Any]], types: Sequence[Type], frozen: _core.Frozen | None = None
) -> Plan:
    """`function` takes a value for each type, and gives a sequence of values and constant arrays.

    With `frozen`, the caller vouches that no constant changes. Ops on constants then run once, products get
    packed copies of their constant weights, and the elementwise ops and norms after those run tile by tile.
    """
    recorder = Recorder(frozen)
    token = current.set(recorder)
    try:
        main = recorder.block(function, types)[0]  # the results would keep their ops' constants alive
    finally:
        current.reset(token)
    return recorder.finish(main, types)


def prefers_channels_last() -> bool:
    """A convolution with packed weights is fastest on that layout, and a plan's layouts are its own."""
    recorder = current.get()
    return recorder is not None and recorder.frozen is not None


def recorded(x: Any) -> Any:
    """A constant as a value of the open recording, if there is one, so that ops on it do not run at once."""
    recorder = current.get()
    if recorder is None or isinstance(x, Value):
        return x
    return recorder.call(primitives.reshape.__self__, [x, x.shape]).assuming(Type(None, x.shape))  # type: ignore[attr-defined]


@contextmanager
def labelled(label: object) -> Iterator[None]:
    """An error in the ops recorded inside starts with `str(label)`, not with the primitive's name."""
    recorder = current.get()
    assert recorder is not None
    outer, recorder.label = recorder.label, label
    try:
        yield
    finally:
        recorder.label = outer
