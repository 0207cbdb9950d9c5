"""Keeps the allocators from returning memory to the system that the next micro-batch will want again."""

from collections.abc import Callable, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor, nn

_A = TypeVar("_A")
_R = TypeVar("_R")

# A larger tensor may have a mapping of its own, and comes back cheaply in huge pages.
_MOST_BYTES = 1 << 22

_heap_tops: WeakKeyDictionary[nn.Module, Tensor] = WeakKeyDictionary()


def call_on_roomy_stack(function: Callable[[_A], _R], argument: _A) -> _R:
    """CPython maps its frames in chunks of 16 KiB, and unmaps a chunk as soon as it is empty.

    So where a chunk happens to end inside the modes, each op makes system calls. This function's frame is
    declared just over 256 KiB long, which gets it a chunk of 512 KiB, with room for all the frames above it.
    """
    return function(argument)


call_on_roomy_stack.__code__ = call_on_roomy_stack.__code__.replace(co_stacksize=1 << 15)


class HeapTop:
    """glibc gives back the free end of its heap, so a step would fault in all its gradients' pages anew.

    Holding the highest gradient until the model's next step keeps those pages, free for any use meanwhile.
    """

    def __init__(self) -> None:
        self._highest: Tensor | None = None

    def note(self, spent: Iterable[object]) -> None:
        plain = (x for x in (self._highest, *spent) if type(x) is Tensor and x.is_cpu)
        small = (x for x in plain if x.untyped_storage().nbytes() < _MOST_BYTES)
        self._highest = max(small, key=Tensor.data_ptr, default=None)

    def hold_for(self, model: nn.Module) -> None:
        if self._highest is not None:
            _heap_tops[model] = self._highest
