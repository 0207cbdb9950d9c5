"""The closed world: what `function` does with each op type. The modules in `_ops` fill it in.

An op without an entry runs on stock TensorFlow if it touches only integers, booleans and strings, and is
refused otherwise. So is an op with an attribute that is set and that its builder does not read.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

from samebits._ops.registry import Registry
from samebits.tensorflow import _internals
from samebits.tensorflow._graph import Node
from samebits.tensorflow._tensors import FLOATS

# Takes an op's inputs as arrays. Returns its result, or a sequence unless the op has exactly one.
Kernel: TypeAlias = Callable[..., Any]
# Reads a node's attributes, once. It may return NotImplemented where the stock op is exact for that node.
Builder: TypeAlias = Callable[[Node], Kernel]
_B = TypeVar("_B", bound=Builder)

NO_KERNEL = "has no invariant kernel"

# Hints for other devices, shape inference and gradients, and permissions to skip a check or a sort.
_WITHOUT_EFFECT = frozenset(
    """use_cudnn_on_gpu grad_a grad_b grad_x grad_y shape output_shapes sparse_gradient sorted
    validate_indices""".split()  # noqa: SIM905
)
# Values that mean the same as the default on a CPU.
_AS_DEFAULT = {"bad_indices_policy": ("DEFAULT", "ERROR")}


class Kind(enum.Enum):
    EXACT = "exact"  # data movement, comparisons and control flow, which have one possible result
    KERNEL = "our kernel"  # does floating-point arithmetic, only through the core
    REFUSED = "refused"


@dataclass(frozen=True)
class Entry:
    kind: Kind
    family: str
    build: Builder | None = None
    # Whether the result is a new array that keeps no reference to an input.
    fresh: bool = False
    # Whether a KERNEL also wants nodes of only integers and booleans. Otherwise the stock op gets them.
    integers: bool = False
    reason: str = ""


class Unsupported(Exception):
    """A builder does not cover this node. The text continues "OpType ...", as in "has no ..."."""


ENTRIES: Registry[Entry] = Registry()


class Family:
    """Adds the entries of one family of ops. `names` are separated by white space."""

    def __init__(self, name: str) -> None:
        self._name = name

    def stock(self, names: str) -> None:
        """Ops that only copy values, so that TensorFlow's own kernels may run them."""
        ENTRIES.add(names, Entry(Kind.EXACT, self._name, lambda node: NotImplemented))

    def refuse(self, names: str, reason: str) -> None:
        ENTRIES.add(names, Entry(Kind.REFUSED, self._name, reason=reason))

    def exact(self, names: str) -> Callable[[_B], _B]:
        return self._decorator(names, Kind.EXACT, False, False)

    def kernel(self, names: str, *, fresh: bool = False, integers: bool = False) -> Callable[[_B], _B]:
        return self._decorator(names, Kind.KERNEL, fresh, integers)

    def plain(self, kind: Kind, **kernels: Kernel) -> None:
        """Ops whose attributes do not matter."""
        for name, kernel in kernels.items():
            ENTRIES.add(name, Entry(kind, self._name, _always(kernel)))

    def _decorator(self, names: str, kind: Kind, fresh: bool, integers: bool) -> Callable[[_B], _B]:
        def register(build: _B) -> _B:
            ENTRIES.add(names, Entry(kind, self._name, build, fresh, integers))
            return build

        return register


def _always(kernel: Kernel) -> Builder:
    return lambda node: kernel


def kernel_for(node: Node) -> Kernel:
    """Ours, or TensorFlow's where that is exact. Raises `Unsupported` if there is neither."""
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
    discrete = all(dtype.is_integer or dtype in (tf.bool, tf.string) for dtype in dtypes)
    entry = ENTRIES.get(node.type)
    if entry is None:
        if not discrete or node.has_effect or node.type.startswith("Stateless"):
            raise Unsupported(NO_KERNEL)
        return node.run_stock
    if entry.build is None:
        raise Unsupported(entry.reason)
    only_floats = entry.kind is Kind.KERNEL and not entry.integers
    if discrete and not node.has_effect and (only_floats or tf.string in dtypes):
        return node.run_stock
    for dtype in dtypes if entry.kind is Kind.KERNEL else ():
        if dtype.is_complex or dtype.is_quantized or (dtype.is_floating and dtype not in FLOATS):
            raise Unsupported(f"{NO_KERNEL} for {dtype.name}")
    if (kernel := entry.build(node)) is NotImplemented:
        return node.run_stock
    for name in _internals.changed_attributes(node.op):
        if name not in node.consulted | _WITHOUT_EFFECT and node[name] not in _AS_DEFAULT.get(name, ()):
            raise Unsupported(f"{NO_KERNEL} for {name}={node[name]!r}")
    return kernel
