"""A traced graph: a list of steps, each an aten op that changes nothing in place."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _internals
from samebits.torch._bridge import FLOATS, INTEGERS
from samebits.torch._compile import symbolic

DTYPES = FLOATS | INTEGERS

log = logging.getLogger("samebits.torch.compile")


class NotCapturable(Exception):
    """The call has to run under the eager mode. The text continues "it ...", as in "draws noise"."""


@dataclass(eq=False, slots=True)
class Node:
    """A tensor's values at one moment."""

    dtype: torch.dtype
    shape: tuple[Any, ...]  # a size that can change is a SymInt
    strides: tuple[int, ...]  # in a typical call; a plan lays its values out by itself

    @staticmethod
    def like(x: Tensor) -> "Node":
        if x.dtype not in DTYPES or not x.is_cpu or x.layout is not torch.strided or x.is_neg():
            raise NotCapturable(f"has a {x.layout} tensor of {x.dtype} on {x.device}")
        return Node(x.dtype, tuple(x.shape), tuple(map(symbolic.typical_of, x.stride())))

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(eq=False, slots=True)
class Step:
    op: Callable[..., Any]  # an aten op, or a function of ours that takes recorded values
    args: tuple[Any, ...]
    results: Sequence[Node | None]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return _internals.op_name(self.op)[0] if isinstance(self.op, _internals.Op) else self.op.__name__

    @property
    def inputs(self) -> list[Node]:
        return [x for x in leaves((self.args, self.kwargs)) if isinstance(x, Node)]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same lists, tuples and dicts, with each leaf passed through `function`."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def needed(steps: Sequence[Step], wanted: Iterable[Node]) -> tuple[list[Step], set[Node]]:
    """The steps that lead to these nodes, in order, and every node that is wanted or read on the way."""
    used, kept = set(wanted), []
    for step in reversed(steps):
        if not used.isdisjoint(step.results):
            kept.append(step)
            used.update(step.inputs)
    return kept[::-1], used
