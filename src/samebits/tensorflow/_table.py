"""The closed world: what `function` does with each op type. The modules in `_ops` fill it in.

An op without an entry runs on stock TensorFlow if it touches only integers, booleans and strings, and is
refused otherwise. So is an op with an attribute that is set and that its handler does not read.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from samebits._ops import table
from samebits._ops.table import NO_KERNEL, Entry, Kind, Unsupported
from samebits.tensorflow import _internals
from samebits.tensorflow._graph import Node
from samebits.tensorflow._tensors import DTYPES, FLOATS

# Takes an op's inputs: recorded values and constants, or arrays if it could not be recorded. Returns its
# result, or a sequence unless the op has exactly one.
Kernel: TypeAlias = Callable[..., Any]

# Hints for other devices, shape inference and gradients, and permissions to skip a check or a sort.
_WITHOUT_EFFECT = frozenset(
    """use_cudnn_on_gpu grad_a grad_b grad_x grad_y shape output_shapes sparse_gradient sorted
    validate_indices""".split()  # noqa: SIM905
)
# Values that mean the same as the default on a CPU.
_AS_DEFAULT = {"bad_indices_policy": ("DEFAULT", "ERROR")}


ENTRIES: dict[str, Entry] = {}
_extension: ContextVar[Mapping[str, Entry] | None] = ContextVar("extension", default=None)


@contextmanager
def extended(entries: Mapping[str, Entry]) -> Iterator[None]:
    """In the plans recorded inside, these come before the table's. Only training lets random ops in."""
    token = _extension.set(entries)
    try:
        yield
    finally:
        _extension.reset(token)


@dataclass(frozen=True)
class OnHost:
    """A kernel written in NumPy, which a plan calls back."""

    kernel: Kernel


STOCK = OnHost(Node.run_stock)  # stands for TensorFlow's own kernel


class Family(table.Family):
    """A handler reads a node's attributes, once, and gives its kernel: or `STOCK`, where that is exact."""

    def __init__(self, name: str) -> None:
        super().__init__(ENTRIES, name)

    def plain(self, kind: Kind, **kernels: Kernel | OnHost) -> None:
        """Ops whose attributes do not matter."""
        for name, kernel in kernels.items():
            (self.exact if kind is Kind.EXACT else self.kernel)(name)(lambda node, kernel=kernel: kernel)


def kernel_for(node: Node) -> Kernel | OnHost:
    """Ours, or TensorFlow's where that is exact. Raises `Unsupported` if there is neither."""
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
    discrete = all(dtype.is_integer or dtype in (tf.bool, tf.string) for dtype in dtypes)
    entry = (_extension.get() or {}).get(node.type) or ENTRIES.get(node.type)
    if entry is None:
        if not discrete or node.has_effect or node.type.startswith("Stateless"):
            raise Unsupported(NO_KERNEL)
        return STOCK
    if entry.kind is Kind.REFUSED:
        raise Unsupported(entry.reason)
    if entry.handler is None or (
        discrete and not node.has_effect and (not entry.integers or tf.string in dtypes)
    ):
        return STOCK
    for dtype in dtypes if entry.kind is Kind.KERNEL else ():
        if dtype.is_complex or dtype.is_quantized or (dtype.is_floating and dtype not in FLOATS):
            raise Unsupported(f"{NO_KERNEL} for {dtype.name}")
    kernel = entry.handler(node)
    # The primitives do not know complex numbers, and the like. What is left of those only copies them.
    is_foreign = not dtypes <= DTYPES.keys() and dtypes.isdisjoint({tf.variant, tf.resource})
    if kernel is STOCK or (is_foreign and not isinstance(kernel, OnHost)):
        return STOCK
    for name in _internals.changed_attributes(node.op):
        if name not in node.consulted | _WITHOUT_EFFECT and node[name] not in _AS_DEFAULT.get(name, ()):
            raise Unsupported(f"{NO_KERNEL} for {name}={node[name]!r}")
    return kernel
