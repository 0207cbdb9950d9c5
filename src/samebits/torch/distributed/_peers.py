"""Bytes between ranks. Everything goes from one rank straight to another, so that a failure has a name."""

import json
import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.torch._bridge import CPU
from samebits.torch._internals import no_modes

_TAG = 0x5AB175  # apart from the user's own messages
_FIRST_MESSAGE = 1024
_LENGTH = 8

_Tensors: TypeAlias = Callable[[int], Sequence[Tensor]]  # by rank


class Peers:
    """The ranks of a process group; or this process alone, if there is none."""

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group
        self.rank, self.size = 0, 1
        self._has_gloo, self._has_nccl = True, False
        if dist.is_available() and dist.is_initialized():
            self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
            if self.rank < 0:
                raise ValueError("this process is not a member of the group")
            backend = dist.get_backend_config(group)
            self._has_gloo, self._has_nccl = "gloo" in backend, "nccl" in backend
            if not (self._has_gloo or self._has_nccl):
                raise ValueError(f'samebits needs the "gloo" or the "nccl" backend, not {backend!r}')
        self.others = [(self.rank + offset) % self.size for offset in range(1, self.size)]

    def uses_nccl_for(self, device: torch.device) -> bool:
        return self._has_nccl and (device.type == "cuda" or not self._has_gloo)

    def exchange(self, outgoing: _Tensors, incoming: _Tensors, device: torch.device = CPU) -> None:
        """Sends each other rank its dense tensors, and fills those that are expected from it.

        The model's `device` picks the backend. Tensors that this backend cannot reach go by way of a copy.
        """
        by_nccl = self.uses_nccl_for(device)
        if not by_nccl:
            device = CPU
        elif device.type != "cuda":
            device = torch.device("cuda", torch.cuda.current_device())
        with no_modes():
            sent = {peer: [x.to(device) for x in outgoing(peer) if x.numel()] for peer in self.others}
            wanted = {peer: [x for x in incoming(peer) if x.numel()] for peer in self.others}
            received = {
                peer: [x if x.device == device else torch.empty_like(x, device=device) for x in tensors]
                for peer, tensors in wanted.items()
            }
            (self._by_nccl if by_nccl else self._by_gloo)(sent.__getitem__, received.__getitem__)
            for peer, tensors in wanted.items():
                for x, arrived in zip(tensors, received[peer], strict=True):
                    if x is not arrived:
                        x.copy_(arrived)

    def _by_nccl(self, outgoing: _Tensors, incoming: _Tensors) -> None:
        """In one batch, since NCCL would wait at each receive for a send that is queued behind another."""
        transfers = [
            dist.P2POp(how, x, group=self._group, group_peer=peer)
            for peer in self.others
            for how, tensors in ((dist.irecv, incoming), (dist.isend, outgoing))
            for x in tensors(peer)
        ]
        for work in dist.batch_isend_irecv(transfers) if transfers else ():
            work.wait()

    def _by_gloo(self, outgoing: _Tensors, incoming: _Tensors) -> None:
        pending: list[tuple[int, Any]] = []
        lost: dict[int, RuntimeError] = {}
        for peer in self.others:
            try:
                for x in incoming(peer):
                    pending.append((peer, dist.irecv(x, group=self._group, tag=_TAG, group_src=peer)))
                for x in outgoing(peer):
                    pending.append((peer, dist.isend(x, group=self._group, tag=_TAG, group_dst=peer)))
            except RuntimeError as error:
                lost[peer] = error
        # The live ranks still get their messages, so that they too blame the right one.
        for peer, work in pending:
            try:
                if peer not in lost:
                    work.wait()
            except RuntimeError as error:
                lost[peer] = error
        if lost:
            peer, cause = next(iter(lost.items()))
            raise RuntimeError(
                f"rank {self.rank} lost rank {peer}: it has died, or did not make this call within the "
                "process group's timeout. Restart from the last checkpoint, at any world size."
            ) from cause

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, as JSON. A short one takes one round, and the lengths may differ."""
        if not self.others:
            return [value]
        text = json.dumps(value).encode()
        message = bytearray(len(text).to_bytes(_LENGTH, "little") + text).ljust(_FIRST_MESSAGE)
        heads = {peer: bytearray(_FIRST_MESSAGE) for peer in self.others}
        self.exchange(lambda _: _views(message[:_FIRST_MESSAGE]), lambda peer: _views(heads[peer]))
        ends = {peer: _LENGTH + int.from_bytes(head[:_LENGTH], "little") for peer, head in heads.items()}
        tails = {peer: bytearray(max(end - _FIRST_MESSAGE, 0)) for peer, end in ends.items()}
        self.exchange(lambda _: _views(message[_FIRST_MESSAGE:]), lambda peer: _views(tails[peer]))
        return [
            value if rank == self.rank else json.loads((heads[rank] + tails[rank])[_LENGTH : ends[rank]])
            for rank in range(self.size)
        ]

    def gather_objects(self, value: Any) -> list[Any]:
        """Every rank's value, pickled. For tensors whose shapes the other ranks do not know."""
        if not self.others:
            return [value]
        with no_modes():
            own = bytearray(pickle.dumps(value))
            parts = [bytearray(size) for size in self.gather(len(own))]
            self.exchange(lambda _: _views(own), lambda peer: _views(parts[peer]))
            return [value if rank == self.rank else pickle.loads(part) for rank, part in enumerate(parts)]


def _views(data: bytearray) -> list[Tensor]:
    return [torch.frombuffer(data, dtype=torch.uint8)] if data else []
