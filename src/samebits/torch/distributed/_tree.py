"""The one order in which micro-batches add up, and who computes which part of it."""

from collections.abc import Callable, Iterator
from typing import TypeVar

_T = TypeVar("_T")


def share(count: int, rank: int, world_size: int) -> range:
    """Consecutive, and as even as can be. The last ranks get the least, or nothing."""
    each, extra = divmod(count, world_size)
    return range(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))


def halves(node: range) -> tuple[range, range]:
    """Split at the largest power of two below the length."""
    left = 1 << (len(node) - 1).bit_length() - 1
    return node[:left], node[left:]


def subtrees(node: range, own: range) -> Iterator[range]:
    """The largest complete subtrees that lie within `own`, in order."""
    if own.start <= node.start and node.stop <= own.stop:
        yield node
    elif max(own.start, node.start) < min(own.stop, node.stop):
        for half in halves(node):
            yield from subtrees(half, own)


def subtrees_of_rank(root: range, rank: int, world_size: int) -> list[range]:
    return list(subtrees(root, share(len(root), rank, world_size)))


def fold(node: range, known: Callable[[range], _T | None], add: Callable[[_T, _T], _T]) -> _T:
    """Depth first, so that at most one value is held for each level."""
    if (value := known(node)) is not None:
        return value
    left, right = halves(node)
    return add(fold(left, known, add), fold(right, known, add))
