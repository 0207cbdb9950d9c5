"""`backward`: the mean gradient of a global batch, added up in one fixed tree."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from samebits._ops import runtime
from samebits._support.errors import UnsupportedError
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch._internals import no_modes
from samebits.torch._state import state
from samebits.torch.distributed import _tree
from samebits.torch.distributed._agreement import together
from samebits.torch.distributed._gradients import Gradients, Rows, sum_type
from samebits.torch.distributed._means import Means, Subtree
from samebits.torch.distributed._memory import HeapTop
from samebits.torch.distributed._peers import Peers
from samebits.torch.distributed._work import Work

LossFunction = Callable[[Any], tuple[Tensor, int | Tensor]]

NO_MEAN = "loss_fn's counts add up to 0 over the global batch, so there is no mean"


class _Sum(NamedTuple):
    """Of some micro-batches."""

    gradients: Subtree
    loss: float
    counted: int


def backward(
    model: nn.Module,
    loss_fn: LossFunction,
    rows: Any,
    micro_batch: int = 4,
    *,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> Tensor:
    """Replaces `.grad` with the global batch's mean gradient, on every rank, and returns the mean loss.

    `rows` holds the global batch's ids, the same on every rank. `loss_fn(ids)` gives the summed loss of one
    micro-batch and the count to divide by; it runs inside `invariant()`. The result depends on `micro_batch`,
    and not on the world size. A parameter that no micro-batch reached gets None. Needs no process group.
    """
    peers = Peers(group)
    step = _Step(model, loss_fn, peers)
    try:
        work, reports = together(peers, "backward", lambda: Work(model, rows, micro_batch), step.compute)
        return step.finish(range(work.count), reports)
    except BaseException:
        step.restore()
        raise


class _Step:
    def __init__(self, model: nn.Module, loss_fn: LossFunction, peers: Peers) -> None:
        self._model, self._loss_fn, self._peers = model, loss_fn, peers
        self._parameters: list[nn.Parameter] = []
        self._earlier: list[Tensor | None] = []
        self._sums: list[_Sum] = []  # one for each of this rank's subtrees
        self._gradients, self._heap_top = Gradients(), HeapTop()
        self._loss_is_double = False
        self._device = CPU

    def restore(self) -> None:
        for parameter, gradient in zip(self._parameters, self._earlier, strict=True):
            parameter.grad = gradient

    def _nodes(self, root: range, rank: int) -> list[range]:
        return _tree.subtrees_of_rank(root, rank, self._peers.size)

    def compute(self, work: Work) -> dict[str, Any]:
        for name, parameter in self._model.named_parameters():
            is_covered = parameter.dtype in FLOATS and (parameter.is_cpu or parameter.is_cuda)
            if parameter.requires_grad and not is_covered:
                raise UnsupportedError(
                    f"{name} is {parameter.dtype} on {parameter.device}, not a real CPU or CUDA tensor"
                )
        self._device = work.model.device
        self._parameters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._earlier = [parameter.grad for parameter in self._parameters]
        for parameter in self._parameters:
            parameter.grad = None

        def leaf(node: range) -> _Sum | None:
            return work.run(node.start, self._micro_batch) if len(node) == 1 else None

        self._sums = [
            _tree.fold(node, leaf, self._add) for node in self._nodes(range(work.count), self._peers.rank)
        ]
        self._heap_top.hold_for(self._model)
        whole = {i for part in self._sums for i, x in enumerate(part.gradients) if isinstance(x, Tensor)}
        return {
            "losses": [part.loss.hex() for part in self._sums],
            "count": sum(part.counted for part in self._sums),
            "whole": hex(sum(1 << i for i in whole)),
            "heights": [
                [(i, len(x.places)) for i, x in enumerate(part.gradients) if isinstance(x, Rows)]
                for part in self._sums
            ],
            "double": self._loss_is_double,
        }

    def _add(self, a: _Sum, b: _Sum) -> _Sum:
        with no_modes(), runtime.FloatEnvironment():
            self._heap_top.note(b.gradients)
            return _Sum(self._gradients.add(a.gradients, b.gradients), a.loss + b.loss, a.counted + b.counted)

    def _micro_batch(self, ids: Any) -> _Sum:
        with torch.enable_grad():
            loss, count = _checked(self._loss_fn(ids))
        if loss.requires_grad:
            outer, state.lend_zeros = state.lend_zeros, self._gradients.zeros
            try:
                loss.backward()
            finally:
                state.lend_zeros = outer
        elif count:
            raise ValueError(
                "the loss does not require a gradient; was it detached, or computed under no_grad?"
            )
        self._loss_is_double |= loss.dtype is torch.float64
        with no_modes():
            gradients = self._gradients.take(self._parameters)
        return _Sum(gradients, loss.item(), count)

    def finish(self, root: range, reports: list[dict[str, Any]]) -> Tensor:
        count = sum(report["count"] for report in reports)
        if count == 0:
            raise ValueError(NO_MEAN)
        losses = {
            node: float.fromhex(text)
            for rank, report in enumerate(reports)
            for node, text in zip(self._nodes(root, rank), report["losses"], strict=True)
        }
        with no_modes(), runtime.FloatEnvironment():
            means = Means(self._peers, root, count, self._gradients, self._device)
            for chosen, found in self._means(means, reports):
                for i, mean in zip(chosen, found, strict=True):
                    self._parameters[i].grad = _as_gradient_of(self._parameters[i], mean)
            loss_type = torch.float64 if any(report["double"] for report in reports) else torch.float32
            return torch.tensor(
                _tree.fold(root, losses.get, operator.add) / count, dtype=loss_type, device="cpu"
            )

    def _means(self, means: Means, reports: list[dict[str, Any]]) -> Iterator[tuple[list[int], list[Tensor]]]:
        """For each group of the parameters that were reached, their numbers and their mean gradients."""
        mask = functools.reduce(operator.or_, (int(report["whole"], 16) for report in reports))
        whole = {i for i in range(len(self._parameters)) if mask >> i & 1}
        heights = [[Counter(dict(pairs)) for pairs in report["heights"]] for report in reports]
        totals = sum(itertools.chain(*heights), Counter[int]())
        if not self._peers.others:
            yield sorted({*whole, *totals}), means.alone(self._sums[0].gradients)
            return
        whole.update(i for i, total in totals.items() if total >= len(self._parameters[i]))
        if few := sorted(totals.keys() - whole):
            yield (
                few,
                means.of_rows(*self._taken(few), [[[x[i] for i in few] for x in own] for own in heights]),
            )
        for dtype in (torch.float32, torch.float64):
            if chosen := [i for i in sorted(whole) if sum_type(self._parameters[i]) is dtype]:
                yield chosen, means.of_slices(*self._taken(chosen))

    def _taken(self, chosen: list[int]) -> tuple[list[Tensor], list[Subtree]]:
        """These parameters, and this rank's subtrees of them, which it lets go."""
        subtrees = [[part.gradients[i] for i in chosen] for part in self._sums]
        for part, i in itertools.product(self._sums, chosen):
            part.gradients[i] = None
        return [self._parameters[i] for i in chosen], subtrees


def _as_gradient_of(parameter: Tensor, mean: Tensor) -> Tensor:
    """With the parameter's strides, as autograd leaves it: torch's fused optimisers count on that."""
    dtype = parameter.grad_dtype or parameter.dtype
    if mean.dtype is dtype and mean.device == parameter.device and mean.stride() == parameter.stride():
        return mean
    return torch.empty_like(parameter, dtype=dtype).copy_(mean)


def _checked(result: Any) -> tuple[Tensor, int]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], Tensor)):
        raise TypeError(f"loss_fn must return (summed loss, count), not {type(result).__name__}")
    loss, count = result
    if loss.numel() != 1 or not loss.is_floating_point():
        raise ValueError(f"the summed loss must be one float, not {loss.dtype} of shape {tuple(loss.shape)}")
    try:
        whole = int(count)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        whole = -1
    if whole < 0 or whole != count:
        raise ValueError(f"the count must be a whole number, at least 0, not {count!r}")
    return loss, whole
