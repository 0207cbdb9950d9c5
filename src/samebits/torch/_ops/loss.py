"""Losses and their gradients. Each works in the compute type and rounds once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.torch._ops.common import along, check_range, rounded_once, widen
from samebits.torch._table import Family, Handler

family = Family("loss")

_NONE, _MEAN, _SUM = range(3)


def _loss(names: str) -> Handler:
    return lambda handler: family.decomposition(names)(rounded_once(handler))


def _reduced(terms: Tensor, reduction: int) -> Tensor:
    return terms if reduction == _NONE else terms.mean() if reduction == _MEAN else terms.sum()


def _spread(grad: Tensor, slopes: Tensor, reduction: int, count: int | None = None) -> Tensor:
    """The gradient of `_reduced`, times each term's slope."""
    return slopes * (grad / (slopes.numel() if count is None else count) if reduction == _MEAN else grad)


def _weighted(terms: Tensor, weight: Tensor | None) -> Tensor:
    return terms if weight is None else terms * weight


@_loss("mse_loss")
def mse(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced((x - target).square(), reduction)


@_loss("mse_loss_backward")
def mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(grad * 2, x - target, reduction)


@_loss("smooth_l1_loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    if beta < 0:
        raise ValueError(f"beta cannot be negative, as {beta} is")
    gap = (x - target).abs()
    return _reduced(torch.where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta), reduction)


@_loss("smooth_l1_loss_backward")
def smooth_l1_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    return _spread(grad, ((x - target) / beta).clamp(-1, 1) if beta else (x - target).sign(), reduction)


@_loss("huber_loss")
def huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    gap = (x - target).abs()
    return _reduced(torch.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)), reduction)


@_loss("huber_loss_backward")
def huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _spread(grad, (x - target).clamp(-delta, delta), reduction)


@_loss("soft_margin_loss")
def soft_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(-F.logsigmoid(x * target), reduction)


@_loss("soft_margin_loss_backward")
def soft_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(grad, -target * (-x * target).sigmoid(), reduction)


@_loss("binary_cross_entropy")
def binary_cross_entropy(
    p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    for name, values in (("input", p), ("target", target)):
        if not ((values >= 0) & (values <= 1)).all():
            raise ValueError(f"all elements of {name} should be between 0 and 1")
    target = target.reshape(p.shape)
    terms = (target - 1) * (-p).log1p().clamp_min(-100) - target * p.log().clamp_min(-100)
    return _reduced(_weighted(terms, weight), reduction)


@_loss("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    grad: Tensor, p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    slopes = (p - target.reshape(p.shape)) / ((1 - p) * p).clamp_min(1e-12)
    return _spread(grad, _weighted(slopes, weight), reduction)


@_loss("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    positive_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    log_p = F.logsigmoid(x)
    if positive_weight is not None:
        log_p = log_p * ((positive_weight - 1) * target + 1)
    return _reduced(_weighted((1 - target) * x - log_p, weight), reduction)


def _classes(
    x: Tensor, target: Tensor, weight: Tensor | None, ignored: int | None
) -> tuple[int, Tensor, Tensor, Tensor]:
    """The class axis and, each with that axis kept, the targets, which of them count, and their weights."""
    axis = min(1, x.ndim - 1)
    if x.ndim == 1 and target.numel() == 1:
        target = target.reshape(())
    if x.ndim == 0 or target.shape != x.shape[:axis] + x.shape[axis + 1 :]:
        raise ValueError(
            f"a target of shape {list(target.shape)} does not match an input of shape {list(x.shape)}"
        )
    if target.dtype not in (torch.int64, torch.uint8):
        raise TypeError(f"expected a target of dtype Long or Byte, not {target.dtype}")
    if weight is not None and weight.shape != (x.shape[axis],):
        raise ValueError(f"expected one weight for each of {x.shape[axis]} classes, not {list(weight.shape)}")
    target = target.long().unsqueeze(axis)
    counts = torch.ones_like(target, dtype=torch.bool) if ignored is None else target != ignored
    target = target.where(counts, 0)
    check_range(target, 0, x.shape[axis], "Target")
    return axis, target, counts, counts.to(x.dtype) if weight is None else weight[target].where(counts, 0)


@family.decomposition("nll_loss_forward nll_loss2d_forward")
def nll(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    """The total weight stays in the compute type: bfloat16 cannot count past 256."""
    axis, target, counts, weights = _classes(x, target, weight, ignored)
    terms = (-widen(x.gather(axis, target)) * weights).where(counts, 0).squeeze(axis)
    total = widen(weights).sum()
    result = terms.contiguous() if reduction == _NONE else terms.sum()
    return (result / total if reduction == _MEAN else result).to(x.dtype), total


@family.decomposition("nll_loss_backward nll_loss2d_backward")
def nll_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    axis, target, counts, weights = _classes(x, target, weight, ignored)
    grad = widen(grad).reshape(target.shape if reduction == _NONE else ())
    slopes = (-(grad / total if reduction == _MEAN else grad) * widen(weights)).where(counts, 0)
    return x.new_zeros(x.shape).scatter_(axis, target, slopes.to(x.dtype))


def _margins(
    x: Tensor, target: Tensor, power: int, margin: float, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    if power not in (1, 2) or x.ndim > 2:
        raise ValueError(f"expected p of 1 or 2 and at most two dimensions, not {power} and {list(x.shape)}")
    x = torch.atleast_2d(x)
    _, target, _, weights = _classes(x, target.reshape(-1), weight, None)
    return (margin - x.gather(1, target) + x).relu().scatter(1, target, 0), target, weights / x.shape[1]


@_loss("multi_margin_loss")
def multi_margin(
    x: Tensor,
    target: Tensor,
    power: int = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    margins, _, weights = _margins(x, target, power, margin, weight)
    terms = (margins**power).sum(1) * weights[:, 0]
    return _reduced(terms if target.ndim else terms[0], reduction)


@_loss("multi_margin_loss_backward")
def multi_margin_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    power: int,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    margins, target, weights = _margins(x, target, power, margin, weight)
    slopes = (margins.sign() if power == 1 else 2 * margins) * weights
    slopes = slopes.scatter(1, target, -slopes.sum(1, keepdim=True))
    return _spread(along(grad, 0, 2), slopes, reduction, len(slopes)).view(x.shape)


def _label_margins(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """[rows, listed labels, classes] margins, the labels, and which classes are among them."""
    if x.ndim > 2 or torch.atleast_2d(x).shape != torch.atleast_2d(target).shape:
        raise ValueError(
            f"a target of shape {list(target.shape)} does not match an input of shape {list(x.shape)}"
        )
    x, target = torch.atleast_2d(x, target)
    check_range(target, -1, x.shape[1], "Target")
    listed = (target < 0).cumsum(1) == 0  # a row's list ends at its first -1
    longest = int(listed.any(0).sum())
    listed, labels = listed[:, :longest], target[:, :longest].clamp_min(0)
    is_label = torch.zeros_like(target).scatter_add(1, labels, listed.long()) > 0
    margins = (1 - x.gather(1, labels)[:, :, None] + x[:, None]).relu()
    return margins.where(listed[:, :, None] & ~is_label[:, None], 0), labels, is_label


@_loss("multilabel_margin_loss_forward")
def multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    margins, _, is_label = _label_margins(x, target)
    terms = margins.sum((1, 2)) / margins.shape[2]
    return _reduced(terms if x.ndim == 2 else terms[0], reduction), is_label.to(x.dtype).reshape(target.shape)


@_loss("multilabel_margin_loss_backward")
def multilabel_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, _: Tensor) -> Tensor:
    margins, labels, _ = _label_margins(x, target)
    active = margins.sign()
    slopes = active.sum(1).scatter_add(1, labels, -active.sum(2)) / margins.shape[2]
    return _spread(along(grad, 0, 2), slopes, reduction, len(slopes)).reshape(x.shape)
