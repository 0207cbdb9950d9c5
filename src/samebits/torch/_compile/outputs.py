"""Gives a plan's results, which are new and row-major, the layouts and the shared memory of eager results."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor

from samebits._ops.graph import Value
from samebits.torch._compile import symbolic
from samebits.torch._compile.steps import Node, NotCapturable
from samebits.torch._compile.tracing import Alias, Tracer


class Stored(NamedTuple):
    """A node as a plan gives it: with its axes in the order in which they lie in memory."""

    node: Node
    order: tuple[int, ...] | None
    back: tuple[int, ...] | None

    @staticmethod
    def of(node: Node, strides: Sequence[int] | None = None) -> "Stored":
        steps = node.strides if strides is None else strides
        long = [axis for axis, size in enumerate(node.shape) if symbolic.typical_of(size) > 1 and steps[axis]]
        moved = iter(sorted(long, key=lambda axis: -steps[axis]))
        order = tuple(next(moved) if axis in long else axis for axis in range(node.ndim))
        if order == tuple(range(node.ndim)):
            return Stored(node, None, None)
        return Stored(node, order, tuple(map(order.index, range(node.ndim))))

    def recorded(self, value: Value) -> Value:
        return value if self.order is None else value.permute(self.order)

    def restored(self, result: Tensor) -> Tensor:
        # Autograd would not let the caller change a view in place.
        return result if self.back is None else result.permute(self.back).detach()


def _is_dense(x: Tensor) -> bool:
    reach = 1
    for stride, size in sorted(
        zip(*(map(symbolic.typical_of, part) for part in (x.stride(), x.shape)), strict=True)
    ):
        if size > 1 and stride != reach:
            return False
        reach *= size
    return True


class _View(NamedTuple):
    of_input: bool
    base: int
    first_size: int  # where its sizes, strides and offset start among the numbers
    ndim: int


class Outputs:
    def __init__(self, tracer: Tracer, outputs: Sequence[Any], positions: dict[Alias, int]) -> None:
        """`positions` are those of the inputs."""
        self.stored: list[Stored] = []
        self.numbers: list[Any] = []
        self._recipes: list[Any] = []
        roots = Counter(tracer.alias_of(y).root for y in outputs if isinstance(y, Tensor))
        whole: dict[Alias, int] = {}
        for y in outputs:
            if isinstance(y, SymInt | int) and not isinstance(y, bool):
                self._recipes.append(slice(len(self.numbers), None))
                self.numbers.append(y)
                continue
            if not isinstance(y, Tensor):
                raise NotCapturable(f"gives a {type(y).__name__} that depends on sizes")
            root = tracer.alias_of(y).root
            is_shared = roots[root] > 1 or root in positions
            if is_shared and y.requires_grad:
                raise NotCapturable("gives tensors that share memory and need gradients")
            if not is_shared and _is_dense(y):
                self._recipes.append(len(self.stored))
                self.stored.append(Stored.of(tracer.read(y), Node.like(y).strides))
                continue
            if root not in positions and root not in whole:
                if not _is_dense(root.tensor) or root.tensor.shape != root.node.shape:
                    raise NotCapturable("gives a view of a tensor with gaps")
                whole[root] = len(self.stored)
                self.stored.append(Stored.of(root.node, Node.like(root.tensor).strides))
            base = positions[root] if root in positions else whole[root]
            self._recipes.append(_View(root in positions, base, len(self.numbers), y.ndim))
            self.numbers += [*y.shape, *y.stride(), y.storage_offset()]

    def built(self, inputs: Sequence[Any], results: Sequence[Tensor], numbers: Sequence[int]) -> list[Any]:
        outputs: list[Any] = []
        for recipe in self._recipes:
            if type(recipe) is int:
                outputs.append(self.stored[recipe].restored(results[recipe]))
            elif type(recipe) is slice:
                outputs.append(numbers[recipe.start])
            else:
                base = (inputs if recipe.of_input else results)[recipe.base].detach()
                *layout, offset = numbers[recipe.first_size : recipe.first_size + 2 * recipe.ndim + 1]
                shape, strides = layout[: recipe.ndim], layout[recipe.ndim :]
                outputs.append(
                    torch.as_strided(base, shape, strides, base.storage_offset() + offset).detach()
                )
        return outputs

    @property
    def are_the_results(self) -> bool:
        return all(type(recipe) is int for recipe in self._recipes) and all(
            x.back is None for x in self.stored
        )
