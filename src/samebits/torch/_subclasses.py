"""A tensor subclass with a `__torch_dispatch__` unwraps itself, and its inner ops come back to the mode.

One that holds its own values can instead call `super().__torch_dispatch__`, which goes past every mode to the
stock kernel. Only running it shows which it does.
"""

from typing import Any

import torch
from torch import Tensor

from samebits._support.errors import UnsupportedError
from samebits.torch import _internals, _routes
from samebits.torch._callsite import describe_callsite
from samebits.torch._internals import Op
from samebits.torch._refusals import refuse_export


def run(mode: Any, op: Op, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The op's result, or NotImplemented, on which torch hands the op to the subclass."""
    # torch asks for a tensor's device or size with such ops, from code that aborts on an exception.
    if isinstance(op, Op) and op.namespace == "prim":
        return NotImplemented
    refuse_export()
    with _internals.no_function_modes():
        holders = [
            x
            for x in _routes.tensors_in(args, kwargs)
            if _internals.unwraps_itself(type(x)) and _internals.holds_values(x)
        ]
    if not holders or not isinstance(op, Op) or _routes.is_exact(op):
        return NotImplemented
    witness, stack = _Witness(op), _internals.dispatch_modes()
    try:
        _internals.set_dispatch_modes([*stack, mode, witness])
        answers = (kind.__torch_dispatch__(op, types, args, kwargs) for kind in types)
        result = next((answer for answer in answers if answer is not NotImplemented), NotImplemented)
    finally:
        _internals.set_dispatch_modes(stack)
    if result is NotImplemented or witness.accounts_for(result):
        return result
    raise UnsupportedError(
        f"the tensor subclass {type(holders[0]).__name__} ran {op.overloadpacket} past samebits, "
        f"as super().__torch_dispatch__ does{describe_callsite()}.\n"
        "Pass a plain tensor, or have the subclass call the op on the plain tensors that it holds."
    )


class _Witness(_internals.BareDispatchMode):
    """Sees the ops that a subclass runs in answer to one."""

    def __init__(self, op: Op) -> None:
        super().__init__()
        self._op = op
        self._came_back = False
        self._computed: dict[int, torch.UntypedStorage] = {}  # by id, which each keeps taken

    def __torch_dispatch__(
        self, func: Op, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        self._came_back |= func is self._op
        if not self._came_back and isinstance(func, Op):
            inputs = _storages((args, kwargs))
            if not _routes.is_exact(func) or not self._computed.keys().isdisjoint(inputs):
                self._computed |= _storages(result)
        return result

    def accounts_for(self, result: Any) -> bool:
        """Whether the subclass ran the op again, or spelled it in other ops, as quantised weights do."""
        return self._came_back or (bool(self._computed) and _storages(result).keys() <= self._computed.keys())


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    with _internals.no_modes():
        tensors = (x for x in _internals.tree_leaves(values) if isinstance(x, Tensor))
        storages = [x.untyped_storage() for x in tensors if _internals.holds_values(x)]
    return {id(storage): storage for storage in storages}
