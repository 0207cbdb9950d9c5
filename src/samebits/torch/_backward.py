"""Keeps a backward pass invariant when it runs after the block that built its graph has closed.

When the block closes, the tensors that are still alive are the only ways into its graph. Their nodes get a
hook that turns the mode on for the node, and passes itself on to the block's earlier nodes.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits._support.errors import UnsupportedError
from samebits.torch import _internals

_FEWEST_TO_SWEEP = 4096


class GraphWatch:
    def __init__(self) -> None:
        self._first_node = _internals.sequence_number()
        self._results: list[weakref.ref[Tensor]] = []
        self._sweep_at = _FEWEST_TO_SWEEP
        self.saw_gpu = False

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

    def note_wrappers(self, result: Any) -> None:
        """A jagged tensor, or one inside `torch.func.grad`, has a node that its contents do not show."""
        if isinstance(result, Tensor):
            if type(result) is not Tensor:
                self.note(result)
            if _internals.in_func_transform():
                self.note(list(_internals.transform_layers(result)))
        elif isinstance(result, tuple | list) and result and isinstance(result[0], Tensor):
            for item in result:
                self.note_wrappers(item)

    def close(self, enter: Callable[[], bool]) -> None:
        """`enter` turns the mode on for the running node, and tells whether it had been off."""
        numbers = range(self._first_node, _internals.sequence_number())
        if numbers:
            self._attach(_Hook(numbers, enter, threading.get_ident() if self.saw_gpu else None))
        if numbers and self.saw_gpu:
            # For the rest of this thread's life. Each GPU would get a thread of its own, which numbers new
            # nodes by its own count, and autograd adds a tensor's gradients in the order of those numbers.
            torch.autograd.set_multithreading_enabled(False)
        self._results, self._first_node = [], numbers.stop

    def _attach(self, hook: "_Hook") -> None:
        with _internals.no_function_modes():
            for reference in self._results:
                if (result := reference()) is not None and result.requires_grad:
                    base = _internals.base_of(result)
                    # Writing into a view changes the graph of its base.
                    hook.attach(None if base is None else base.grad_fn)
                    hook.attach_to_tensor(result)


class _Hook:
    def __init__(self, numbers: range, enter: Callable[[], bool], gpu_caller: int | None) -> None:
        """`gpu_caller` is the thread that built the graph, if any of it is on a GPU."""
        self._numbers = numbers
        self._enter = enter
        self._gpu_caller = gpu_caller
        self._mark = object()  # on each node that has this hook; another thread's node may share its number

    def attach_to_tensor(self, x: Tensor) -> None:
        try:
            self.attach(x.grad_fn)
        except RuntimeError:
            return  # a stale view of a tensor that was changed in place, which autograd refuses in any case

    def attach(self, node: Any) -> None:
        number = -1 if node is None else _internals.sequence_number(node)
        if number in self._numbers and self._mark not in node.metadata:
            node.metadata[self._mark] = True
            node.register_prehook(self)

    def __call__(self, gradients: Any) -> None:
        if not self._enter():
            return
        node = _internals.running_node()
        for earlier, _ in node.next_functions:
            self.attach(earlier)
        if not torch.is_grad_enabled():
            return
        if self._gpu_caller not in (None, threading.get_ident()):
            raise UnsupportedError(
                "with create_graph=True on a GPU, autograd's own threads would decide the order of sums. "
                "Call backward inside a block, or on the thread that ran the model."
            )
        self._cover_new_graph(node)

    def _cover_new_graph(self, node: Any) -> None:
        """With `create_graph`, the running node builds a graph too, which a second derivative will run."""
        first = _internals.sequence_number()

        def after(gradients: Any, _: Any) -> None:
            once.remove()
            hook = _Hook(range(first, _internals.sequence_number()), self._enter, self._gpu_caller)
            with _internals.no_function_modes():
                for gradient in gradients:
                    if gradient is not None:
                        for layer in (gradient, *_internals.transform_layers(gradient)):
                            hook.attach_to_tensor(layer)

        once = node.register_hook(after)
