"""Finishes the tree from the ranks' subtrees, and gives every rank the mean."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits.torch._bridge import CPU, FLOATS
from samebits.torch.distributed import _tree
from samebits.torch.distributed._gradients import Gradient, Gradients, Rows, sum_type
from samebits.torch.distributed._peers import Peers

# One for each of some parameters. It is None if no micro-batch of the subtree reached that parameter.
Subtree: TypeAlias = list[Gradient | None]


class Means:
    """Each method takes some parameters and uses up this rank's subtrees of them. Call it with no modes."""

    def __init__(
        self, peers: Peers, root: range, count: int, gradients: Gradients, device: torch.device
    ) -> None:
        self._peers, self._root, self._count = peers, root, count
        self._gradients, self._device = gradients, device
        self._nodes = [_tree.subtrees_of_rank(root, rank, peers.size) for rank in range(peers.size)]

    def alone(self, total: Subtree) -> list[Tensor]:
        return [self._gradients.mean(x, self._count) for x in total if x is not None]

    def of_rows(
        self, parameters: Sequence[Tensor], own: list[Subtree], heights: Sequence[Sequence[Sequence[int]]]
    ) -> list[Tensor]:
        """Every rank gets all the `Rows`. `heights` counts their rows, by rank, subtree and parameter."""
        peers = self._peers
        by_rank = [
            own if rank == peers.rank else [list(map(_room_for_rows, parameters, each)) for each in subtrees]
            for rank, subtrees in enumerate(heights)
        ]

        def parts_of(rank: int) -> list[Tensor]:
            rows = (x for subtree in by_rank[rank] for x in subtree if isinstance(x, Rows))
            return [part for x in rows for part in (x.places, x.values)]

        peers.exchange(lambda _: parts_of(peers.rank), parts_of, self._device)
        known = {
            node: subtree
            for nodes, subtrees in zip(self._nodes, by_rank, strict=True)
            for node, subtree in zip(nodes, subtrees, strict=True)
        }
        return self.alone(_tree.fold(self._root, known.get, self._gradients.add))

    def of_slices(self, parameters: Sequence[Tensor], own: list[Subtree]) -> list[Tensor]:
        """For one `sum_type`. Each rank gets the subtrees of one slice, and finishes the tree there."""
        peers, nodes, dtype = self._peers, self._nodes, sum_type(parameters[0])
        shapes = [parameter.shape for parameter in parameters]
        size = sum(map(math.prod, shapes))
        flats = [_flattened(subtree, shapes, self._empty(size, dtype)) for subtree in own]
        shares = [_tree.share(size, rank, peers.size) for rank in range(peers.size)]

        def owned_by(rank: int, x: Tensor) -> Tensor:
            return x[shares[rank].start : shares[rank].stop]

        known = {
            node: owned_by(peers.rank, flat) for node, flat in zip(nodes[peers.rank], flats, strict=True)
        }
        for peer in peers.others:
            known |= {node: self._empty(len(shares[peers.rank]), dtype) for node in nodes[peer]}
        peers.exchange(
            lambda peer: [owned_by(peer, flat) for flat in flats],
            lambda peer: [known[node] for node in nodes[peer]],
            self._device,
        )
        total = _tree.fold(self._root, known.get, lambda a, b: primitives.add(a, b, a))
        result = flats[0] if flats else self._empty(size, dtype)
        mine = primitives.divide(total, self._count, owned_by(peers.rank, result))
        peers.exchange(lambda _: [mine], lambda peer: [owned_by(peer, result)], self._device)
        return _pieces(result, shapes)

    def _empty(self, size: int, dtype: torch.dtype) -> Tensor:
        """Unlike torch, the core asks for huge pages."""
        return primitives.empty(torch.empty(0, device=self._device), (size,), FLOATS[dtype])


def _room_for_rows(parameter: Tensor, height: int) -> Gradient | None:
    if height == 0:
        return None
    values = torch.empty(height, parameter.shape[1], dtype=sum_type(parameter), device=CPU)
    return Rows(values.new_empty(height, dtype=torch.int64), values, len(parameter))


def _pieces(flat: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    return [x.view(shape) for x, shape in zip(flat.split([*map(math.prod, shapes)]), shapes, strict=True)]


def _flattened(subtree: Subtree, shapes: Sequence[torch.Size], flat: Tensor) -> Tensor:
    for i, piece in enumerate(_pieces(flat, shapes)):
        gradient, subtree[i] = subtree[i], None
        if gradient is None:
            piece.fill_(-0.0)  # adding it changes no value, not even a zero's sign
        elif isinstance(gradient, Rows):
            gradient.write_to(piece.zero_())
        else:
            piece.copy_(gradient)
    return flat
