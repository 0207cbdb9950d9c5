"""Matrix products and einsum."""

import math
from collections.abc import Sequence

import numpy as np

from samebits import _core
from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import NO_KERNEL, Family, Kernel, Unsupported
from samebits.tensorflow._tensors import LARGE, aligned_empty

family = Family("matmul")


def product(a: Array, b: Array, bias: Array = None) -> Array:
    """A large result goes into memory that TensorFlow can take over without a copy."""
    if a.ndim < 2 or b.ndim < 2 or math.prod(a.shape[:-1]) * math.prod(b.shape[:-2]) * b.shape[-1] < LARGE:
        return _core.matmul(a, b, bias)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return _core.matmul(a, b, bias, False, aligned_empty(shape, a.dtype))


@family.kernel("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", fresh=True)
def matmul(node: Node) -> Kernel:
    dtype = node.outputs[0].dtype
    if any(value.dtype != dtype for value in node.inputs):
        raise Unsupported(f"{NO_KERNEL} for mixed dtypes. Cast both factors first.")
    names = ("transpose_a", "transpose_b") if node.type == "MatMul" else ("adj_x", "adj_y")
    turn_a, turn_b = (node[name] for name in names)
    if not turn_a and not turn_b:
        return product
    return lambda a, b: product(a.swapaxes(-1, -2) if turn_a else a, b.swapaxes(-1, -2) if turn_b else b)


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise ValueError(f"the subscripts {term!r} do not fit a tensor of rank {rank}")
    return [*before, *(str(-i) for i in range(hidden, 0, -1)), *after]


def _simplify(x: Array, labels: list[str], needed: Sequence[str]) -> tuple[Array, list[str]]:
    """Takes the diagonal of each repeated label, and sums over those that nothing else needs."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if x.shape[first] != x.shape[second]:
            raise ValueError(f"the subscript {repeated[0]!r} has two sizes in shape {x.shape}")
        x = x.diagonal(0, first, second)
        labels = [label for i, label in enumerate(labels) if i not in (first, second)] + repeated[:1]
    if unneeded := [i for i, label in enumerate(labels) if label not in needed]:
        x = _core.sum(x, unneeded)
    return x, [label for label in labels if label in needed]


def _contract(
    a: Array, left: list[str], b: Array, right: list[str], kept: list[str]
) -> tuple[Array, list[str]]:
    """One product an output, over the shared labels row-major in the first operand's order."""
    batch = [label for label in left if label in right and label in kept]
    shared = [label for label in left if label in right and label not in kept]
    rows, columns = (
        [label for label in left if label not in right],
        [label for label in right if label not in left],
    )
    a = a.transpose([left.index(label) for label in (*batch, *rows, *shared)])
    b = b.transpose([right.index(label) for label in (*batch, *shared, *columns)])
    n = len(batch)
    heights, depths, widths = a.shape[n : n + len(rows)], a.shape[n + len(rows) :], b.shape[n + len(shared) :]
    if depths != b.shape[n : n + len(shared)]:
        raise ValueError(f"the subscripts {''.join(shared)!r} have different sizes in the two operands")
    flat = product(
        a.reshape(*a.shape[:n], math.prod(heights), math.prod(depths)),
        b.reshape(*b.shape[:n], math.prod(depths), math.prod(widths)),
    )
    return flat.reshape(flat.shape[:n] + heights + widths), [*batch, *rows, *columns]


@family.kernel("Einsum", fresh=True)
def einsum(node: Node) -> Kernel:
    given, _, wanted = node["equation"].partition("->")
    terms = given.split(",")

    def run(*operands: Array) -> Array:
        labels = [_labels(term, x.ndim) for term, x in zip(terms, operands, strict=True)]
        hidden = max(sum(label.startswith("-") for label in each) for each in labels)
        kept = _labels(wanted, len(wanted.replace("...", "")) + hidden)
        if len(operands) == 1:
            result, order = _simplify(operands[0], labels[0], kept)
            result = np.array(result)
        else:
            left, right = (_simplify(operands[i], labels[i], kept + labels[1 - i]) for i in (0, 1))
            result, order = _contract(*left, *right, kept)
        if len(kept) == len(order):
            return result.transpose([order.index(label) for label in kept])
        # A repeated label in the output, as in the gradient of a trace, makes a diagonal.
        spread = np.zeros([result.shape[order.index(label)] for label in kept], result.dtype)
        grid = np.indices(result.shape, sparse=True)
        spread[tuple(grid[order.index(label)] for label in kept)] = result
        return spread

    return run
