"""Losses and their gradients. Each works in the compute type and rounds once."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits._ops import arrays, loss
from samebits._ops.arrays import along
from samebits._ops.loss import Reduction, reduced, spread, weighted
from samebits._ops.table import Handler
from samebits.torch._bridge import FLOATS
from samebits.torch._devices import require
from samebits.torch._ops.common import check_range, core_type, rounded_once, widen
from samebits.torch._table import Family

family = Family("loss")

_MEAN = Reduction.MEAN


def _loss(names: str, *, typed_as: int | None = None, spelled_in_torch: bool = False) -> Handler:
    """Rounds the result to the promoted dtype. Some of stock's losses go on to the dtype of one argument."""

    def register(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def run(*args: Any) -> Tensor:
            result = arrays.cast(handler(*args), core_type(*args))
            dtype = None if typed_as is None else FLOATS.get(args[typed_as].dtype)
            return result if dtype is None else arrays.cast(result, dtype)

        return (family.decomposition if spelled_in_torch else family.kernel)(names)(run)

    return register


def _margin_loss(names: str) -> Handler:
    return lambda handler: family.decomposition(names)(rounded_once(handler))


@_loss("mse_loss")
def mse(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return reduced(loss.squared_error(x, target), reduction)


_loss("mse_loss_backward")(loss.squared_error_gradient)


@_loss("smooth_l1_loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    if beta < 0:
        raise ValueError(f"beta cannot be negative, as {beta} is")
    return reduced(loss.smooth_l1(x, target, beta), reduction)


@_loss("smooth_l1_loss_backward")
def smooth_l1_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    return spread(grad, loss.smooth_l1_slopes(x, target, beta), reduction)


@_loss("huber_loss", typed_as=0)
def huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    return reduced(loss.huber(x, target, delta), reduction)


@_loss("huber_loss_backward")
def huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return spread(grad, loss.huber_slopes(x, target, delta), reduction)


@_loss("binary_cross_entropy", typed_as=0)
def binary_cross_entropy(
    p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    for name, values in (("input", p), ("target", target)):
        require((values >= 0) & (values <= 1), f"all elements of {name} should be between 0 and 1")
    return reduced(weighted(loss.binary_cross_entropy(p, target.reshape(p.shape)), weight), reduction)


@_loss("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    grad: Tensor, p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    slopes = loss.binary_cross_entropy_slopes(p, target.reshape(p.shape))
    return spread(grad, weighted(slopes, weight), reduction)


@_loss("binary_cross_entropy_with_logits", typed_as=1)
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    positive_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    if x.dtype not in FLOATS or torch.bool in (target.dtype, getattr(positive_weight, "dtype", None)):
        raise TypeError(f"expected floating logits and no booleans, not {x.dtype} and {target.dtype}")
    terms = loss.binary_cross_entropy_with_logits(x, target, positive_weight)
    return reduced(weighted(terms, weight), reduction)


def _checked_classes(
    x: Tensor, target: Tensor, weight: Tensor | None, ignored: int | None
) -> tuple[Tensor, int]:
    """The targets, one for each row along the class axis, and that axis."""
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
    target = target.long()
    check_range(target if ignored is None else target.where(target != ignored, 0), 0, x.shape[axis], "Target")
    return target, axis


@family.kernel("nll_loss_forward nll_loss2d_forward")
def nll(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    target, axis = _checked_classes(x, target, weight, ignored)
    return loss.negative_log_likelihood(x, target, axis, weight=weight, reduction=reduction, ignored=ignored)


@family.kernel("nll_loss_backward nll_loss2d_backward")
def nll_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    target, axis = _checked_classes(x, target, weight, ignored)
    return loss.negative_log_likelihood_gradient(
        grad, x, target, axis, total, weight=weight, reduction=reduction, ignored=ignored
    )


@_loss("soft_margin_loss", typed_as=0, spelled_in_torch=True)
def soft_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return reduced(-F.logsigmoid(widen(x) * widen(target)), reduction)


@_margin_loss("soft_margin_loss_backward")
def soft_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return spread(grad, -target * (-x * target).sigmoid(), reduction)


def _hinge(margins: Tensor) -> Tensor:
    """As in stock, a NaN is no violation of the margin."""
    return margins.where(margins > 0, 0)


def _margins(
    x: Tensor, target: Tensor, power: int, margin: float, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    if power not in (1, 2) or x.ndim > 2:
        raise ValueError(f"expected p of 1 or 2 and at most two dimensions, not {power} and {list(x.shape)}")
    x = torch.atleast_2d(x)
    target = _checked_classes(x, target.reshape(-1), weight, None)[0][:, None]
    weights = x.new_ones(target.shape) if weight is None else weight[target]
    return _hinge(margin - x.gather(1, target) + x).scatter(1, target, 0), target, weights / x.shape[1]


@_margin_loss("multi_margin_loss")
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
    return reduced(terms if target.ndim else terms[0], reduction)


@_margin_loss("multi_margin_loss_backward")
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
    return spread(along(grad, 0, 2), slopes, reduction, len(slopes)).view(x.shape)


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
    margins = _hinge(1 - x.gather(1, labels)[:, :, None] + x[:, None])
    return margins.where(listed[:, :, None] & ~is_label[:, None], 0), labels, is_label


@_margin_loss("multilabel_margin_loss_forward")
def multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    margins, _, is_label = _label_margins(x, target)
    terms = margins.sum((1, 2)) / margins.shape[2]
    return reduced(terms if x.ndim == 2 else terms[0], reduction), is_label.to(x.dtype).reshape(target.shape)


@_margin_loss("multilabel_margin_loss_backward")
def multilabel_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, _: Tensor) -> Tensor:
    margins, labels, _ = _label_margins(x, target)
    active = margins.sign()
    slopes = active.sum(1).scatter_add(1, labels, -active.sum(2)) / margins.shape[2]
    return spread(along(grad, 0, 2), slopes, reduction, len(slopes)).reshape(x.shape)
