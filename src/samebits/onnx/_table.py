"""The closed world: what a session does with each op type. The modules in `_ops` fill it in.

A handler takes the node, its inputs in order, and its attributes by name; so an attribute that later became
an input is one parameter. Inputs are recorded values and constants, or arrays where the node could not be
recorded. A handler gives its result, or a list of them. A sequence is a tuple.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any

from onnx.defs import get_schema

from samebits._ops import table
from samebits._ops.graph import NotRecordable, Value
from samebits._ops.table import NO_KERNEL, Entry, Handler, Kind
from samebits.onnx._node import Node
from samebits.onnx._types import DTYPES, element_name

# An op that the standard changes after the newest is refused, until its handler has been checked against it.
OLDEST_OPSET, NEWEST_OPSET = 7, 29

ENTRIES: dict[str, Entry] = {}
_CHOICES: dict[tuple[str, str], Collection[Any]] = {}  # by op and attribute
_READ_FROM_NODE: dict[Handler, frozenset[str]] = {}
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class Family(table.Family):
    def __init__(self, name: str) -> None:
        super().__init__(ENTRIES, name)

    def plain(self, kind: Kind, **functions: Handler) -> None:
        """Ops that are a function of their inputs alone."""
        for name, function in functions.items():
            register = self.exact(name) if kind is Kind.EXACT else self.kernel(name)
            register(functools.partial(lambda function, node, *inputs: function(*inputs), function))

    def by_function_body(self, names: str) -> None:
        """Ops that run as the standard spells them in other ops."""
        self._add(names, Entry(Kind.DECOMPOSITION, self._name))

    def choices(self, names: str, **attributes: Collection[Any]) -> None:
        """Any other value of these attributes is refused."""
        _CHOICES.update({(name, key): values for name in names.split() for key, values in attributes.items()})

    def reading(self, names: str) -> Callable[[Handler], Handler]:
        """For a handler whose helpers read these attributes from the node. It is not passed them."""
        hidden = frozenset(names.split())

        def decorate(handler: Handler) -> Handler:
            @functools.wraps(handler)
            def run(*inputs: Any, **attributes: Any) -> Any:
                return handler(*inputs, **{key: x for key, x in attributes.items() if key not in hidden})

            _READ_FROM_NODE[run] = hidden
            return run

        return decorate


def in_numpy(handler: Handler) -> Handler:
    """For a handler that needs real arrays. A plan calls it back."""

    @functools.wraps(handler)
    def run(*inputs: Any, **attributes: Any) -> Any:
        if any(isinstance(x, Value) for x in inputs):
            raise NotRecordable("this op is written in NumPy")
        return handler(*inputs, **attributes)

    return run


@functools.cache
def _parameters(handler: Handler) -> Collection[str]:
    return {*inspect.signature(handler).parameters, *_READ_FROM_NODE.get(handler, ())}


def problems_of(node: Node) -> Iterator[str]:
    """Why a node of the standard's is refused. Each text continues the op's name."""
    entry = ENTRIES.get(node.type)
    if entry is None or entry.kind is Kind.REFUSED:
        yield entry.reason if entry else NO_KERNEL
        return
    is_outdated = (
        node.version < OLDEST_OPSET and node.version < get_schema(node.type, OLDEST_OPSET).since_version
    )
    if is_outdated or node.version > NEWEST_OPSET:
        known = f"{OLDEST_OPSET} to {NEWEST_OPSET}"
        yield f"{NO_KERNEL} as in opset {node.version}; onnx.version_converter can reach opsets {known}"
        return
    for name, value in node.attributes.items():
        allowed = _CHOICES.get((node.type, name))
        if entry.handler and name not in _parameters(entry.handler):
            yield f"{NO_KERNEL} with the attribute {name}"
        elif name in _DTYPE_ATTRIBUTES and value and value not in DTYPES:
            yield f"{NO_KERNEL} for {element_name(value)}"
        elif allowed and any(x not in allowed for x in (value if isinstance(value, list) else [value])):
            yield f"{NO_KERNEL} for {name}={value!r}"
