"""Reading and assigning variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops.arrays import require_shape
from samebits._ops.graph import containers
from samebits._ops.graph.containers import Cell
from samebits._ops.table import Kind
from samebits.tensorflow import _internals
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops import arithmetic, indexing
from samebits.tensorflow._table import Family, Kernel, OnHost
from samebits.tensorflow._tensors import DTYPES, type_of

family = Family("variables")

WRITERS = frozenset(
    {
        "AssignVariableOp",
        "AssignAddVariableOp",
        "AssignSubVariableOp",
        "ResourceScatterAdd",
        "ResourceScatterSub",
        "ResourceScatterUpdate",
    }
)
_TYPED = WRITERS | {"ReadVariableOp", "ResourceGather", "ResourceGatherNd"}


def dtype_used(users: Sequence[Node]) -> tf.DType | None:
    """The dtype of the variable that these nodes share, or None if their resource is not a variable."""
    for node in users:
        if node.type in _TYPED:
            return node["dtype"]
        if node.type == "VariableShape":
            return _internals.variable_dtype(node.op.inputs[0])
    return None


def _value(node: Node, variable: Any) -> Any:
    """In a plan, or in a call back to Python."""
    if isinstance(variable, Cell):
        return variable.value
    return containers.read(variable).assuming(
        type_of(node["dtype"], _internals.variable_shape(node.op.inputs[0]))
    )


def _assign(variable: Any, value: Any) -> None:
    if isinstance(variable, Cell):
        variable.value = value
    else:
        containers.write(variable, value)


family.plain(
    Kind.EXACT,
    ReadVariableOp=containers.read,
    ResourceGatherNd=OnHost(lambda variable, indices: indexing.gather_nd(variable.value, indices)),
)


@family.exact("VariableShape")
def shape(node: Node) -> Kernel | OnHost:
    known = _internals.variable_shape(node.op.inputs[0])
    if known.is_fully_defined():
        return lambda variable: np.array(known.as_list(), node.dtype)
    return OnHost(lambda variable: np.array(variable.value.shape))


@family.exact("ResourceGather")
def gather(node: Node) -> Kernel | OnHost:
    batch = node["batch_dims"]
    if node["dtype"] in DTYPES:
        return lambda variable, indices: indexing.gather(_value(node, variable), indices, batch, batch)

    def by_position(variable: Cell, indices: Any) -> Any:
        x = variable.value
        return np.asarray(
            x.flat[indexing.gather(np.arange(x.size).reshape(x.shape), indices, batch, batch)], x.dtype
        )

    return OnHost(by_position)


@family.exact("AssignVariableOp")
def assign(node: Node) -> Kernel:
    check = node["validate_shape"]

    def run(variable: Any, value: Any) -> None:
        if check:
            require_shape("a variable's new value", value, _value(node, variable).shape)
        _assign(variable, value)

    return run


@family.kernel("AssignAddVariableOp AssignSubVariableOp")
def update(node: Node) -> Kernel:
    combine = arithmetic.binary_kernel("AddV2" if "Add" in node.type else "Sub", node["dtype"])

    def run(variable: Any, change: Any) -> None:
        old = _value(node, variable)
        require_shape("a variable's change", change, old.shape)
        _assign(variable, combine(old, change))

    return run


@family.kernel("ResourceScatterAdd ResourceScatterSub ResourceScatterUpdate")
def scatter(node: Node) -> OnHost:
    how = indexing.SCATTERS[node.type.removeprefix("ResourceScatter")]

    def run(variable: Cell, indices: Any, updates: Any) -> None:
        updates = np.broadcast_to(updates, indices.shape + variable.value.shape[1:])
        variable.value = how(variable.value, indices[..., None], updates)

    return OnHost(run)
