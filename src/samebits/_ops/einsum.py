"""Einstein summation, as products of two operands at a time, from the left."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits._ops import primitives
from samebits._ops.arrays import Array, permute, require_shape
from samebits._ops.graph import NotRecordable, Value


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise ValueError(f"the subscripts {term!r} do not fit a tensor of rank {rank}")
    return [*before, *(str(-i) for i in range(hidden, 0, -1)), *after]


def _simplify(x: Any, labels: list[str], needed: Sequence[str]) -> tuple[Array, list[str]]:
    """Takes the diagonal of each repeated label, and sums over those that nothing else needs."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if x.shape[first] != x.shape[second]:
            raise ValueError(f"the subscript {repeated[0]!r} has two sizes in shape {x.shape}")
        if isinstance(x, Value):
            raise NotRecordable("no primitive takes a diagonal")
        x = x.diagonal(0, first, second)
        labels = [label for i, label in enumerate(labels) if i not in (first, second)] + repeated[:1]
    if unneeded := [i for i, label in enumerate(labels) if label not in needed]:
        x = primitives.sum(x, unneeded)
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
    a = permute(a, [left.index(label) for label in (*batch, *rows, *shared)])
    b = permute(b, [right.index(label) for label in (*batch, *shared, *columns)])
    n = len(batch)
    heights, depths, widths = a.shape[n : n + len(rows)], a.shape[n + len(rows) :], b.shape[n + len(shared) :]
    require_shape(
        f"for the subscripts {''.join(shared)!r}, the second operand", b, (*b.shape[:n], *depths, *widths)
    )
    flat = primitives.matmul(
        a.reshape(*a.shape[:n], math.prod(heights), math.prod(depths)),
        b.reshape(*b.shape[:n], math.prod(depths), math.prod(widths)),
    )
    return flat.reshape(flat.shape[:n] + heights + widths), [*batch, *rows, *columns]


def einsum(terms: Sequence[str], wanted: str, operands: Sequence[Any]) -> Any:
    """With the subscripts of each operand and of the result. A repeated subscript needs NumPy arrays."""
    labels = [_labels(term, x.ndim) for term, x in zip(terms, operands, strict=True)]
    hidden = max(sum(label.startswith("-") for label in each) for each in labels)
    kept = _labels(wanted, len(wanted.replace("...", "")) + hidden)

    def needed_after(position: int) -> list[str]:
        return [*kept, *(label for each in labels[position + 1 :] for label in each)]

    result, order = _simplify(operands[0], labels[0], needed_after(0))
    for i in range(1, len(operands)):
        right = _simplify(operands[i], labels[i], needed_after(i) + order)
        result, order = _contract(result, order, *right, needed_after(i))
    if len(kept) == len(order):
        return permute(result, [order.index(label) for label in kept])
    # A repeated label in the output, as in the gradient of a trace, makes a diagonal.
    spread = np.zeros([result.shape[order.index(label)] for label in kept], operands[0].dtype)
    grid = np.indices(result.shape, sparse=True)
    spread[tuple(grid[order.index(label)] for label in kept)] = result
    return spread
