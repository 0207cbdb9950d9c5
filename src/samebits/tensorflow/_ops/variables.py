"""Reading and assigning variables."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from samebits._ops.arrays import Array
from samebits.tensorflow import _internals
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops import arithmetic, indexing
from samebits.tensorflow._table import Family, Kernel, Kind
from samebits.tensorflow._tensors import Variable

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


family.plain(Kind.EXACT, ReadVariableOp=lambda variable: variable.value)


@family.exact("VariableShape")
def shape(node: Node) -> Kernel:
    dtype = node.dtype
    return lambda variable: np.array(variable.value.shape, dtype)


@family.exact("ResourceGather")
def gather(node: Node) -> Kernel:
    batch = node["batch_dims"]
    return lambda variable, indices: indexing.gather(variable.value, indices, batch, batch)


family.plain(
    Kind.EXACT, ResourceGatherNd=lambda variable, indices: indexing.gather_nd(variable.value, indices)
)


@family.exact("AssignVariableOp")
def assign(node: Node) -> Kernel:
    check = node["validate_shape"]

    def run(variable: Variable, value: Array) -> None:
        if check:
            _check_shape(variable, value)
        variable.value = value

    return run


@family.kernel("AssignAddVariableOp AssignSubVariableOp")
def update(node: Node) -> Kernel:
    combine = arithmetic.binary_kernel("AddV2" if "Add" in node.type else "Sub", node["dtype"])

    def run(variable: Variable, value: Array) -> None:
        _check_shape(variable, value)
        variable.value = combine(variable.value, value)

    return run


@family.kernel("ResourceScatterAdd ResourceScatterSub ResourceScatterUpdate")
def scatter(node: Node) -> Kernel:
    how = indexing.SCATTERS[node.type.removeprefix("ResourceScatter")]

    def run(variable: Variable, indices: Array, updates: Array) -> None:
        updates = np.broadcast_to(updates, indices.shape + variable.value.shape[1:])
        variable.value = how(variable.value, indices[..., None], updates)

    return run


def _check_shape(variable: Variable, value: Array) -> None:
    if value.shape != variable.value.shape:
        raise ValueError(f"a variable of shape {variable.value.shape} cannot take shape {value.shape}")
