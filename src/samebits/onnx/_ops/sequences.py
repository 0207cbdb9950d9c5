"""Sequences, which are tuples, and optionals, which are a value or None.

A sequence whose length is known while recording leaves nothing in the plan.
"""

import operator
from typing import Any

from samebits._ops import movement, primitives
from samebits._ops.graph import NotRecordable, Value, recorded
from samebits._ops.table import Kind
from samebits.onnx._node import Node
from samebits.onnx._ops.movement import concat
from samebits.onnx._table import Family
from samebits.onnx._values import axis_of, is_fixed, listed, operand, single, sized, with_size

family = Family("sequences")


def _known(x: Any) -> Any:
    if isinstance(x, Value) and x.type.dtype is None:
        raise NotRecordable("only the running plan knows what this holds")
    return x


def _items(sequence: Any) -> tuple[Any, ...]:
    if not isinstance(_known(sequence), tuple):
        raise TypeError("its input must be a sequence")
    return sequence


def _place(sequence: Any, position: Any, room: int = 0) -> int:
    """With `room`, the place after the last counts too. It is the default, or else the last."""
    count = len(_items(sequence))
    place = count - 1 + room if position is None else operator.index(single(position))
    if not -count <= place < count + room:
        raise IndexError(f"position {place} is out of range for a sequence of {count}")
    return place + count if place < 0 else place


def _insert(sequence: Any, item: Any, position: Any = None) -> Any:
    place = _place(sequence, position, room=1)
    return (*sequence[:place], item, *sequence[place:])


def _erase(sequence: Any, position: Any = None) -> Any:
    place = _place(sequence, position)
    return sequence[:place] + sequence[place + 1 :]


def _at(sequence: Any, position: Any) -> Any:
    place = _place(sequence, position)
    return sequence[place]


def _element(optional: Any) -> Any:
    if _known(optional) is None:
        raise ValueError("the optional is empty")
    return optional


family.plain(
    Kind.EXACT,
    SequenceConstruct=lambda *items: items,
    SequenceInsert=_insert,
    SequenceErase=_erase,
    SequenceAt=_at,
    SequenceLength=lambda sequence: operand(len(_items(sequence))),
    OptionalGetElement=_element,
    OptionalHasElement=lambda optional=None: operand(_known(optional) is not None) != 0,
)


@family.exact("SequenceEmpty")
def empty(node: Node, *, dtype: int | None = None) -> Any:
    return ()


@family.exact("Optional")
def optional(node: Node, x: Any = None, *, type: Any = None) -> Any:
    return x


@family.exact("SplitToSequence")
def split(node: Node, x: Any, split: Any = None, *, axis: int, keepdims: int) -> Any:
    axis = axis_of(x, axis)
    if split is not None and split.ndim:
        sizes = listed(split)
    else:
        size, most = operator.index(x.shape[axis]), 1 if split is None else operator.index(single(split))
        if most < 1:
            raise ValueError(f"parts cannot have size {most}")
        sizes = [min(most, size - start) for start in range(0, size, most)]
    if split is None and not keepdims:
        rest = x.shape[:axis] + x.shape[axis + 1 :]
        return tuple(sized(primitives.pick(x, axis, i), rest) for i in range(len(sizes)))
    parts = movement.split(x if is_fixed(*sizes) else recorded(x), axis, sizes)
    return tuple(sized(part, with_size(x.shape, axis, n)) for part, n in zip(parts, sizes, strict=True))


@family.exact("ConcatFromSequence")
def join(node: Node, sequence: Any, *, axis: int, new_axis: int) -> Any:
    if not (parts := _items(sequence)):
        raise ValueError("the sequence is empty")
    return concat(node, *(movement.with_axis(x, axis) if new_axis else x for x in parts), axis=axis)
