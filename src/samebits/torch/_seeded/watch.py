"""What whole calls tell about the layout of the noise that is drawn inside them, or after them."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from samebits.torch import _frames, _internals
from samebits.torch._packing import RECURRENT

_TRANSPOSES = {torch.t, Tensor.t} | frozenset(
    getattr(owner, name)
    for owner in (torch, Tensor)
    for name in ("transpose", "swapaxes", "swapdims", "permute", "movedim", "moveaxis")
)
_NOISE_LIKE_THEIR_INPUT = frozenset(
    {
        F.dropout,
        F.dropout1d,
        F.dropout2d,
        F.dropout3d,
        F.alpha_dropout,
        F.feature_alpha_dropout,
        torch.dropout,
    }
    | {torch.rand_like, torch.randn_like, torch.randint_like, torch.bernoulli, Tensor.bernoulli}
)
_TELLING = RECURRENT | {F.multi_head_attention_forward, F.scaled_dot_product_attention}


class Watch(TorchFunctionMode):
    """Changes no call."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows
        self.ended = False  # set when its block ends
        self.function: Any = None  # the running call, if it tells a layout
        self.args: tuple[Any, ...] = ()
        # Where the model may have put the rows instead of axis 0, with no size to show it: (rank, axis).
        self.moves: list[tuple[int, int]] = []
        self._last_moved: Callable[[], Tensor | None] = lambda: None

    @property
    def on_weights(self) -> bool:
        return self.function in _NOISE_LIKE_THEIR_INPUT

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _TELLING or (func in _NOISE_LIKE_THEIR_INPUT and args and isinstance(args[0], Parameter)):
            self.function, self.args = func, args
            try:
                return func(*args, **(kwargs or {}))
            finally:
                self.function, self.args = None, ()
        result = func(*args, **kwargs) if kwargs else func(*args)
        if func in _TRANSPOSES and args and not _frames.caller_is_in("torch.nn"):
            with _internals.no_function_modes():
                self._note_move(args[0], result)
        elif func is Tensor.unsqueeze and args[1:] == (0,) and args[0] is self._last_moved():
            self.moves.pop()  # it is about to be broadcast over the rows, so it holds none
            self._last_moved = lambda: None
        return result

    def _note_move(self, x: Tensor, result: Tensor) -> None:
        if type(x) is not Tensor or x.is_nested or x.layout is not torch.strided or self._rows < 2:
            return
        # A matrix of tokens is about to be embedded.
        rank = 3 if x.ndim == 2 and not x.is_floating_point() else x.ndim
        if rank > 2 and len(x) == len(result) == self._rows and result.stride(0) != x.stride(0):
            self.moves.append((rank, result.stride().index(x.stride(0))))
            self._last_moved = weakref.ref(result)


_internals.hide_from_compiler(Watch.__torch_function__)
