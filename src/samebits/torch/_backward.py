"""Keeps a backward pass invariant when it runs after the block that built its graph has closed.

When the block closes, the tensors that are still alive are the only ways into its graph. Their nodes get a
hook that turns the mode on for the node, and passes itself on to the block's earlier nodes.
"""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor

from samebits.torch import _internals

_FEWEST_TO_SWEEP = 4096


class GraphWatch:
    def __init__(self) -> None:
        self._first_node = _internals.sequence_number()
        self._results: list[weakref.ref[Tensor]] = []
        self._sweep_at = _FEWEST_TO_SWEEP

    def note(self, result: Any) -> None:
        """Autograd gives a result its node only later, so every result is remembered."""
        if isinstance(result, Tensor):
            self._results.append(weakref.ref(result))
            if len(self._results) > self._sweep_at:
                self._results = list(
                    {id(x): ref for ref in self._results if (x := ref()) is not None}.values()
                )
                self._sweep_at = max(_FEWEST_TO_SWEEP, 2 * len(self._results))
        elif isinstance(result, tuple | list):
            for item in result:
                self.note(item)

    def close(self, enter: Callable[[], bool]) -> None:
        """`enter` turns the mode on for the running node, and tells whether it had been off."""
        numbers = range(self._first_node, _internals.sequence_number())
        if not numbers:
            return
        hook = _Hook(numbers, enter)
        with _internals.no_function_modes():
            for reference in self._results:
                if (result := reference()) is not None and result.requires_grad:
                    base = _internals.base_of(result)
                    # Writing into a view changes the graph of its base.
                    hook.attach(None if base is None else base.grad_fn)
                    hook.attach_to_tensor(result)


class _Hook:
    def __init__(self, numbers: range, enter: Callable[[], bool]) -> None:
        self._numbers = numbers
        self._enter = enter
        self._attached: set[int] = set()

    def attach_to_tensor(self, x: Tensor) -> None:
        try:
            self.attach(x.grad_fn)
        except RuntimeError:
            return  # a stale view of a tensor that was changed in place, which autograd refuses in any case

    def attach(self, node: Any) -> None:
        number = -1 if node is None else _internals.sequence_number(node)
        if number in self._numbers and number not in self._attached:
            self._attached.add(number)
            node.register_prehook(self)

    def __call__(self, gradients: Any) -> None:
        if self._enter():
            for earlier, _ in _internals.running_node().next_functions:
                self.attach(earlier)
