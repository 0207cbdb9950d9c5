"""`backward`: the mean gradient of a global batch, added up in one fixed tree."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from samebits._ops import primitives, runtime
from samebits._support.errors import UnsupportedError
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch._internals import no_modes, shares_memory
from samebits.torch.distributed import _tree
from samebits.torch.distributed._agreement import together
from samebits.torch.distributed._peers import Peers
from samebits.torch.distributed._work import Work

LossFunction = Callable[[Any], tuple[Tensor, int | Tensor]]

NO_MEAN = "loss_fn's counts add up to 0 over the global batch, so there is no mean"


@dataclass
class _Sum:
    """Of some micro-batches. A gradient is None if none of them reached that parameter."""

    gradients: list[Tensor | None]
    loss: float
    count: int

    def add(self, other: "_Sum") -> "_Sum":
        with no_modes(), runtime.FloatEnvironment():
            self.gradients = [
                b if a is None else a if b is None else primitives.add(a, b, a)
                for a, b in zip(self.gradients, other.gradients, strict=True)
            ]
            self.loss += other.loss
        self.count += other.count
        return self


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
        self._loss_is_double = False
        self._device = CPU

    def restore(self) -> None:
        for parameter, gradient in zip(self._parameters, self._earlier, strict=True):
            parameter.grad = gradient

    def _nodes(self, root: range, rank: int) -> list[range]:
        return list(_tree.subtrees(root, _tree.share(len(root), rank, self._peers.size)))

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
            _tree.fold(node, leaf, _Sum.add) for node in self._nodes(range(work.count), self._peers.rank)
        ]
        used = (
            any(part.gradients[i] is not None for part in self._sums) for i in range(len(self._parameters))
        )
        return {
            "losses": [part.loss.hex() for part in self._sums],
            "count": sum(part.count for part in self._sums),
            "used": hex(sum(flag << i for i, flag in enumerate(used))),
            "double": self._loss_is_double,
        }

    def _take_gradients(self) -> list[Tensor | None]:
        gradients = []
        with no_modes():
            for parameter in self._parameters:
                found, parameter.grad = parameter.grad, None
                if found is not None:
                    found = found.detach().to_dense().to(_sum_type(parameter))
                    # The sums are made in place, and autograd may give two parameters views of one tensor.
                    found = found.clone() if shares_memory(found) else found
                gradients.append(found)
        return gradients

    def _micro_batch(self, ids: Any) -> _Sum:
        with torch.enable_grad():
            loss, count = _checked(self._loss_fn(ids))
        if loss.requires_grad:
            loss.backward()
        elif count:
            raise ValueError(
                "the loss does not require a gradient; was it detached, or computed under no_grad?"
            )
        self._loss_is_double |= loss.dtype is torch.float64
        return _Sum(self._take_gradients(), loss.item(), count)

    def finish(self, root: range, reports: list[dict[str, Any]]) -> Tensor:
        count = sum(report["count"] for report in reports)
        if count == 0:
            raise ValueError(NO_MEAN)
        nodes = [self._nodes(root, rank) for rank in range(self._peers.size)]
        losses = {
            node: float.fromhex(text)
            for own, report in zip(nodes, reports, strict=True)
            for node, text in zip(own, report["losses"], strict=True)
        }
        masks = [int(report["used"], 16) for report in reports]
        used = [i for i in range(len(self._parameters)) if any(mask >> i & 1 for mask in masks)]
        with no_modes(), runtime.FloatEnvironment():
            for dtype in (torch.float32, torch.float64):
                if chosen := [i for i in used if _sum_type(self._parameters[i]) is dtype]:
                    for i, mean in zip(chosen, self._means(chosen, dtype, root, nodes, count), strict=True):
                        self._parameters[i].grad = _as_gradient_of(self._parameters[i], mean)
            loss_type = torch.float64 if any(report["double"] for report in reports) else torch.float32
            return torch.tensor(
                _tree.fold(root, losses.get, operator.add) / count, dtype=loss_type, device="cpu"
            )

    def _means(
        self, chosen: list[int], dtype: torch.dtype, root: range, nodes: list[list[range]], count: int
    ) -> list[Tensor]:
        """Each rank owns a slice of the parameters: it gets that slice's subtrees, and finishes the tree."""
        peers = self._peers
        if not peers.others:
            totals: list[Any] = [self._sums[0].gradients[i] for i in chosen]
            return [primitives.divide(total, count, out=total) for total in totals]
        sizes = [self._parameters[i].numel() for i in chosen]
        flats = [self._flatten(part, chosen, sizes, dtype) for part in self._sums]
        shares = [_tree.share(sum(sizes), rank, peers.size) for rank in range(peers.size)]

        def owned_by(rank: int, x: Tensor) -> Tensor:
            return x[shares[rank].start : shares[rank].stop]

        known = {
            node: owned_by(peers.rank, flat) for node, flat in zip(nodes[peers.rank], flats, strict=True)
        }
        for peer in peers.others:
            known |= {
                node: torch.empty(len(shares[peers.rank]), dtype=dtype, device=self._device)
                for node in nodes[peer]
            }
        peers.exchange(
            lambda peer: [owned_by(peer, flat) for flat in flats],
            lambda peer: [known[node] for node in nodes[peer]],
            self._device,
        )
        total = _tree.fold(root, known.get, lambda a, b: primitives.add(a, b, a))
        result = flats[0] if flats else torch.empty(sum(sizes), dtype=dtype, device=self._device)
        mine = primitives.divide(total, count, owned_by(peers.rank, result))
        peers.exchange(lambda _: [mine], lambda peer: [owned_by(peer, result)], self._device)
        return [x.view(self._parameters[i].shape) for i, x in zip(chosen, result.split(sizes), strict=True)]

    def _flatten(self, part: _Sum, chosen: list[int], sizes: list[int], dtype: torch.dtype) -> Tensor:
        flat = torch.empty(sum(sizes), dtype=dtype, device=self._device)
        for i, piece in zip(chosen, flat.split(sizes), strict=True):
            gradient, part.gradients[i] = part.gradients[i], None
            # Adding -0 changes no value, not even a zero's sign, so it is the same as having no gradient.
            piece.fill_(-0.0) if gradient is None else piece.view(gradient.shape).copy_(gradient)
        return flat


def _as_gradient_of(parameter: Tensor, mean: Tensor) -> Tensor:
    """With the parameter's strides, as autograd leaves it: torch's fused optimisers count on that."""
    dtype = parameter.grad_dtype or parameter.dtype
    if mean.dtype is dtype and mean.device == parameter.device and mean.stride() == parameter.stride():
        return mean
    return torch.empty_like(parameter, dtype=dtype).copy_(mean)


def _sum_type(parameter: Tensor) -> torch.dtype:
    return torch.float64 if parameter.dtype is torch.float64 else torch.float32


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
