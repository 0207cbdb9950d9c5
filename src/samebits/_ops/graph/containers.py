"""Lists and cells, for recordings. A call back to Python gets them as `List` and `Cell`.

A list never changes: each op gives a new one, in constant time if the old one is not used again. An unwritten
item reads as `zero`, a 0-d array, in the shape that the list, `hint` or a written item gives. Shapes are
integer vectors with -1 for an unknown size, or 0-d for an unknown rank. A result has no type until one is
assumed.
"""

from typing import Any

from samebits import _core
from samebits._core import Cell, List
from samebits._ops.graph.recording import current
from samebits._ops.graph.values import Type, Value

__all__ = ["Cell", "List"]


def _record(name: str, *inputs: Any, results: int = 1) -> list[Value]:
    recorder = current.get()
    assert recorder is not None
    return recorder.add(
        lambda label, slot: _core.Op.container(label, slot, name, list(inputs)), [Type()] * results, name
    )


def new_list(count: Any, item_shape: Any) -> Value:
    return _record("new_list", count, item_shape)[0]


def unstack(x: Any) -> Value:
    return _record("unstack", x)[0]


def stack(items: Value, hint: Any, zero: Any) -> Value:
    return _record("stack", items, hint, zero)[0]


def length(items: Value) -> Value:
    return _record("length", items)[0].assuming(Type(_core.DType.int64, ()))


def item_shape(items: Value) -> Value:
    return _record("item_shape", items)[0].assuming(Type(_core.DType.int64))


def get(items: Value, index: Any, hint: Any, zero: Any) -> Value:
    return _record("get", items, index, hint, zero)[0]


def put(items: Value, index: Any, item: Any, grow: bool = False) -> Value:
    return _record("set_or_grow" if grow else "set", items, index, item)[0]


def push(items: Value, item: Any) -> Value:
    return _record("push", items, item)[0]


def pop(items: Value, hint: Any, zero: Any) -> list[Value]:
    """The shorter list, and its last item."""
    return _record("pop", items, hint, zero, results=2)


def new_cell(value: Any) -> Value:
    """Unlike a list, a cell changes for all who hold it, in loops and branches too."""
    return _record("new_cell", value)[0]


def read(cell: Value) -> Value:
    return _record("read", cell)[0]


def write(cell: Value, value: Any) -> None:
    _record("write", cell, value, results=0)
