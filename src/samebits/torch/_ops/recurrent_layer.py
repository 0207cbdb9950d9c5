"""One direction of one LSTM or GRU layer: by the fused kernel, or with the same bits by ordinary ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import linear

from samebits._ops import primitives, recurrent
from samebits.torch import _internals
from samebits.torch._bridge import FLOATS
from samebits.torch._ops.common import widen
from samebits.torch._state import state as thread_state

MOST_FUSED_FEATURES = 65536


class Weights(NamedTuple):
    x: Tensor
    h: Tensor
    bias_x: Tensor | None
    bias_h: Tensor | None
    projection: Tensor | None


State: TypeAlias = tuple[Tensor, Tensor | None]  # h, and c for an LSTM


def can_fuse(tensors: list[Tensor]) -> bool:
    """For the input, and then weights and states."""
    dtype = tensors[0].dtype
    return (
        dtype in FLOATS
        and tensors[0].shape[-1] <= MOST_FUSED_FEATURES
        and all(x.dtype is dtype for x in tensors)
        and _internals.are_plain(tensors)
        and not thread_state.shows_ops
    )


def run_layer(
    x: Tensor, sizes: list[int] | None, state: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """x is [steps, rows, inputs], or packed by `sizes`."""
    inputs = (x, *state, *weights[:4])
    given = [tensor for tensor in inputs if tensor is not None]
    if weights.projection is not None or not can_fuse(given):
        return _by_cells(x, sizes, state, weights, reverse)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        # An op of the mode's own comes last, so that a backward pass outside the block finds its way in.
        y, h, *c = (result.view_as(result) for result in _Fused.apply(sizes, reverse, *inputs))
        return y, (h, c[0] if c else None)
    y, h, c = _forward(sizes, reverse, inputs, save=False)
    return y, (h, c)


def fused_layer(x: Tensor, h: Tensor, *others: Any, **options: Any) -> tuple[Any, ...]:
    return primitives.recurrent(x, x.new_empty((*x.shape[:-1], h.shape[-1])), h, *others, **options)


def _forward(sizes: list[int] | None, reverse: bool, inputs: Sequence[Any], save: bool) -> tuple[Any, ...]:
    with _internals.no_function_modes(), _internals.no_dispatch_modes():
        try:
            return fused_layer(*inputs, reverse=reverse, batch_sizes=sizes, save=save)
        except ValueError as error:
            raise RuntimeError(str(error)) from None  # as torch reports a bad shape


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sizes: list[int] | None, reverse: bool, *inputs: Tensor | None
    ) -> tuple[Tensor, ...]:
        y, h, c, saved = _forward(sizes, reverse, inputs, save=True)
        ctx.sizes, ctx.reverse = sizes, reverse
        ctx.save_for_backward(saved, *inputs)
        return (y, h) if c is None else (y, h, c)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, *inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[2:]
        if torch.is_grad_enabled() or not _internals.are_plain(grads):
            return None, None, *_differentiable_gradients(ctx.sizes, ctx.reverse, inputs, wanted, grads)
        with _internals.no_function_modes(), _internals.no_dispatch_modes():
            dy, dh, *dc = grads
            found = recurrent.gradients(
                recurrent.Inputs(*inputs),
                saved.contiguous(),
                dy,
                dh,
                dc[0] if dc else None,
                wanted=recurrent.Inputs(*wanted),
                reverse=ctx.reverse,
                batch_sizes=ctx.sizes,
            )
        return None, None, *found


def _differentiable_gradients(
    sizes: list[int] | None, reverse: bool, inputs: list[Any], wanted: Sequence[bool], grads: Sequence[Tensor]
) -> list[Tensor | None]:
    """For a second derivative, the layer is run again in ordinary ops."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, so that a tensor given twice gets each gradient once.
        inputs = [
            tensor.view_as(tensor) if want else tensor for tensor, want in zip(inputs, wanted, strict=True)
        ]
        x, h, c, w_x, w_h, bias_x, bias_h = inputs
        y, state = _by_cells(x, sizes, (h, c), Weights(w_x, w_h, bias_x, bias_h, None), reverse)
        results = [result for result in (y, *state) if result is not None]
        chosen = [tensor for tensor, want in zip(inputs, wanted, strict=True) if want]
        found = iter(torch.autograd.grad(results, chosen, grads, create_graph=create_graph))
    return [next(found) if want else None for want in wanted]


def _widen(x: Any) -> Any:
    return None if x is None else widen(x)


def _narrow(x: Any, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def _cell(from_x: Any, state: State, weights: Weights) -> State:
    dtype = state[0].dtype
    h, c = map(_widen, state)
    from_h = _widen(linear(h, weights.h, weights.bias_h))
    if c is None:
        return _narrow(recurrent.gru_output(from_x.chunk(3, 1), from_h.chunk(3, 1), h), dtype), None
    write, forget, candidate, output = (from_h + from_x).chunk(4, 1)
    c = _narrow(recurrent.lstm_memory(write, forget, candidate, c), dtype)
    y: Any = recurrent.lstm_output(output, _widen(c))
    return _narrow(y if weights.projection is None else linear(y, weights.projection), dtype), c


def _by_cells(
    x: Tensor, sizes: list[int] | None, state: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    if x.dtype is not weights.x.dtype and not torch.is_autocast_enabled(x.device.type):
        raise RuntimeError(f"the input is {x.dtype}, but the weights are {weights.x.dtype}")
    weights = Weights(*map(_widen, weights))
    from_x = _widen(linear(_widen(x), weights.x, weights.bias_x))
    steps = from_x.unbind() if sizes is None else from_x.split(sizes)
    outputs = []
    for step in steps[::-1] if reverse else steps:
        h, c = state
        rows = len(step)
        # Each step takes fresh views, so that a row's gradients add in one order whatever the other lengths.
        new_h, new_c = _cell(step, (h[:rows], None if c is None else c[:rows]), weights)
        outputs.append(new_h[:])
        state = (
            torch.cat([new_h, h[rows:]]),
            None if c is None or new_c is None else torch.cat([new_c, c[rows:]]),
        )
    if reverse:
        outputs.reverse()
    return torch.stack(outputs) if sizes is None else torch.cat(outputs), state
