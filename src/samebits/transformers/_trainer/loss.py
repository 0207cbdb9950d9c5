"""Weighs each micro-batch's loss, so that their sum is what stock gives for the global batch in one piece."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.torch._internals import no_subclass_functions, tree_map_only


class Counts(NamedTuple):
    rows: int
    labels: int | None  # None without labels
    is_offered: bool  # whether stock would pass them as num_items_in_batch


def total(parts: list[Counts]) -> Counts:
    labels = [part.labels for part in parts if part.labels is not None]
    return Counts(
        sum(part.rows for part in parts),
        sum(labels) if len(labels) == len(parts) else None,
        all(part.is_offered for part in parts),
    )


def count(inputs: Mapping[str, Any], rows: int, items: Tensor | int | None, shifts: bool) -> Counts:
    """`items` is stock's count, where it makes one."""
    if items is not None:
        return Counts(rows, int(items), True)
    labels = inputs.get("labels")
    if not isinstance(labels, Tensor):
        return Counts(rows, None, False)
    return Counts(rows, int((labels[..., 1:] if shifts else labels).ne(-100).sum()), False)


def weighed(
    compute: Callable[[Tensor | None], Tensor],
    own: Counts,
    whole: Counts,
    is_scaled: bool | None,
    device: torch.device,
) -> Tensor | None:
    """This micro-batch's term of the global batch's loss, or None if it has no weight.

    Many a model and `compute_loss` accept num_items_in_batch and return a mean all the same. The sum of such
    means would grow with the number of micro-batches, so the count is watched to see whether it was used.
    """
    items = _Watched.of(whole.labels, device) if whole.is_offered else None
    loss = compute(items)
    if is_scaled or (is_scaled is None and items is not None and items.was_used):
        return loss
    if not whole.labels:
        return loss * (own.rows / whole.rows)
    return loss * (own.labels / whole.labels) if own.labels else None  # a mean of no labels is NaN


class _Watched(Tensor):
    """A count that notes whether anything was computed from it. Moving or printing it is no use of it."""

    was_used: bool

    @classmethod
    def of(cls, value: int | None, device: torch.device) -> "_Watched":
        watched = torch.tensor(value, dtype=torch.float32, device=device).as_subclass(cls)
        watched.was_used = False
        return watched

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with no_subclass_functions():
            result = func(*args, **(kwargs or {}))
        is_kept = bool(args) and result is args[0] and not func.__name__.endswith("_")
        if not is_kept and func.__name__ not in ("__get__", "__repr__", "__format__", "dim", "numel", "size"):
            tree_map_only(cls, lambda x: setattr(x, "was_used", True), (args, kwargs))
        return result
