"""Connectionist temporal classification: the forward and backward recursions, in float64."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.torch._ops.common import check_range
from samebits.torch._table import Family

family = Family("loss")

_Lengths: TypeAlias = Tensor | Sequence[int]


def _states(x: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Each row's labels with blanks between and around them, padded with blanks."""
    if x.ndim != 3 or x.numel() == 0 or steps.shape != (x.shape[1],) or lengths.shape != steps.shape:
        raise ValueError(
            f"expected log_probs of [steps, rows, classes] and two lengths a row, not {list(x.shape)}"
        )
    if not 0 <= blank < x.shape[2] or steps.min() < 0 or steps.max() > len(x) or lengths.min() < 0:
        raise ValueError(f"the blank or a length is out of range for log_probs of shape {list(x.shape)}")
    used = torch.arange(int(lengths.max()), device=x.device) < lengths[:, None]
    if targets.shape[-1] < used.shape[1] or (targets.ndim == 1 and len(targets) != lengths.sum()):
        raise ValueError(f"targets of shape {list(targets.shape)} do not have the lengths {lengths.tolist()}")
    states = torch.full((len(used), 2 * used.shape[1] + 1), blank, device=x.device)
    states[:, 1::2][used] = (targets if targets.ndim == 1 else targets[:, : used.shape[1]][used]).long()
    check_range(states, 0, x.shape[2], "Target")
    return states


def _shifted(x: Tensor, places: int, fill: float) -> Tensor:
    return F.pad(x, (places, 0), value=fill)[:, : x.shape[1]]


def _paths(emitted: Tensor, states: Tensor) -> Tensor:
    """[steps + 1, rows, states]: the log probability of being in each state after so many steps."""
    may_skip = states != _shifted(states, 2, -1)
    history = [emitted.new_full(states.shape, -math.inf)]
    history[0][:, 0] = 0
    for step in emitted:
        stay = history[-1]
        skip = _shifted(stay, 2, -math.inf).where(may_skip, -math.inf)
        history.append(stay.logaddexp(_shifted(stay, 1, -math.inf)).logaddexp(skip) + step)
    return torch.stack(history)


def _emitted(x: Tensor, states: Tensor) -> Tensor:
    return x.gather(2, states.expand(len(x), -1, -1)).double()


def _log_likelihood(paths: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
    final, ends = paths[steps, torch.arange(len(steps), device=paths.device)], 2 * lengths[:, None]
    return final.logaddexp(_shifted(final, 1, -math.inf)).gather(1, ends)[:, 0]


@family.decomposition("_ctc_loss")
def ctc_loss(
    x: Tensor,
    targets: Tensor,
    steps: _Lengths,
    lengths: _Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    steps, lengths = (torch.as_tensor(counts, device=x.device).long() for counts in (steps, lengths))
    states = _states(x, targets, steps, lengths, blank)
    paths = _paths(_emitted(x, states), states)
    return -_log_likelihood(paths, steps, lengths).to(x.dtype), paths


@family.decomposition("_ctc_loss_backward")
def ctc_loss_backward(
    grad: Tensor,
    x: Tensor,
    targets: Tensor,
    steps: _Lengths,
    lengths: _Lengths,
    loss: Tensor,
    paths: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """As in stock torch, this assumes that x came from `log_softmax`."""
    steps, lengths = (torch.as_tensor(counts, device=x.device).long() for counts in (steps, lengths))
    states = _states(x, targets, steps, lengths, blank)
    emitted = _emitted(x, states)
    # The backward recursion is the forward one, with each row's steps and states turned round.
    step_from_end = (steps - 1 - torch.arange(len(x), device=x.device)[:, None])[:, :, None]
    state_from_end = 2 * lengths[:, None] - torch.arange(states.shape[1], device=x.device)

    def turned(values: Tensor) -> Tensor:
        values = values.gather(0, step_from_end.clamp_min(0).expand(values.shape))
        return values.gather(2, state_from_end.clamp_min(0).expand(values.shape))

    remaining = turned(_paths(turned(emitted), states.gather(1, state_from_end.clamp_min(0)))[1:])
    likelihood = _log_likelihood(paths, steps, lengths)[:, None]
    shares = (paths[1:] + remaining - emitted - likelihood).exp().where(state_from_end >= 0, 0)
    visits = shares.new_zeros(x.shape).scatter_add_(2, states.expand(shares.shape), shares)
    counts = (step_from_end >= 0) & ~(likelihood.isneginf() & zero_infinity)
    return ((x.double().exp() - visits) * grad[:, None]).where(counts, 0).to(x.dtype)
