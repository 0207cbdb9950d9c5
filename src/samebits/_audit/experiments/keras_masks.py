"""Keras' masks that are no argument: a mask attached to a tensor, and a value that marks padding."""

import functools
import inspect
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any

ATTACHED = "_keras_mask"  # the attribute of a tensor
_DEPTH = 6  # references to follow from a function, or from a layer
_WIDTH = 4096  # a longer list holds data


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value[:_WIDTH]
    if isinstance(value, dict):
        return list(value.values())[:_WIDTH]
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if inspect.ismethod(value):
        return value.__self__, value.__func__
    if inspect.isfunction(value):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        return *used, *cells, *(value.__defaults__ or ())
    return (
        () if inspect.ismodule(value) or inspect.isclass(value) else getattr(value, "__dict__", {}).values()
    )


def padding_values(fn: Any) -> list[float]:
    """The values that the `Masking` and `Embedding(mask_zero=True)` layers within `fn` take for padding.

    The layers are found among the objects that `fn` refers to, since a traced function no longer calls them.
    """
    if "keras" not in sys.modules:
        return []
    layers = sys.modules["keras"].layers
    found: list[float] = []
    pending, seen = deque([(fn, 0)]), {id(fn): fn}
    while pending:
        value, depth = pending.popleft()
        if isinstance(value, layers.Masking):
            found.append(value.mask_value)
        elif isinstance(value, layers.Embedding) and value.mask_zero:
            found.append(0)
        depth = 0 if isinstance(value, layers.Layer) else depth
        for other in list(_held_by(value)) if depth < _DEPTH else ():
            if id(other) not in seen and type(other) not in weakref.ProxyTypes:
                seen[id(other)] = other
                pending.append((other, depth + 1))
    return found
