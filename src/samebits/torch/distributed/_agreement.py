"""Makes the ranks succeed together, or else all raise and say why."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch

from samebits.torch.distributed._peers import Peers
from samebits.torch.distributed._work import Work

_ADVICE = {
    "the function": "Every rank must make the same calls in the same order",
    "the rows": "Pass the whole global batch's ids on every rank, in one order",
    "micro_batch": "It is part of the result",
    "the model": "Build the same one, and freeze the same parameters, on every rank",
    "the weights": "Seed torch before building the model, or load one checkpoint on every rank",
    "the buffers": "Build or load the same ones on every rank",
    "the training mode": "Call train() and eval() on every rank alike",
    "the backend": "With NCCL in the group, put the model on a GPU on every rank or on none",
    "the release of torch": "Gradients keep their bits for one minor version",
}


def from_all(peers: Peers, compute: Callable[[], Any]) -> list[Any]:
    """Each rank's compute(), as JSON. If any rank fails, every rank raises."""
    try:
        value = compute()
    except Exception as error:
        try:
            peers.gather({"error": f"{type(error).__name__}: {error}"[:2000]})
        except RuntimeError as loss:
            error.add_note(str(loss))
        raise
    reports = peers.gather({"value": value})
    for rank, other in enumerate(reports):
        if "error" in other:
            raise RuntimeError(f"rank {rank} failed with {other['error']}")
    return [other["value"] for other in reports]


def together(
    peers: Peers, function: str, prepare: Callable[[], Work], compute: Callable[[Work], Any]
) -> tuple[Work, list[Any]]:
    """Each rank's compute(prepare()), as JSON. If any rank fails, or two disagree, every rank raises."""
    works: list[Work] = []

    def report() -> dict[str, Any]:
        works.append(work := prepare())
        terms = _terms(function, work, peers) if peers.others else {}
        result = compute(work)
        work.model.refuse_changes()
        return {"terms": terms, "result": result}

    reports = from_all(peers, report)
    for rank, other in enumerate(reports):
        for what, first in reports[0]["terms"].items():
            if other["terms"][what] != first:
                raise RuntimeError(
                    f"the ranks disagree about {what}: rank 0 has {first}, and rank {rank} has "
                    f"{other['terms'][what]}. {_ADVICE[what]}."
                )
    return works[0], [other["result"] for other in reports]


def _terms(function: str, work: Work, peers: Peers) -> dict[str, Any]:
    """What the ranks must agree on."""
    module = work.model.module
    shapes = [(tuple(x.shape), str(x.dtype), x.requires_grad) for x in module.parameters()]
    training = [part.training for part in module.modules()]
    return {
        "the release of torch": ".".join(torch.__version__.split(".")[:2]),
        "the function": function,
        "the backend": "nccl" if peers.uses_nccl_for(work.model.device) else "gloo",
        "the rows": f"{len(work.all_ids)} ids with digest {_short_digest(work.all_ids.tobytes())}",
        "micro_batch": work.micro_batch,
        "the model": f"{len(shapes)} parameters with digest {_short_digest(repr(shapes).encode())}",
        "the training mode": f"{sum(training)} modules training, digest {_short_digest(bytes(training))}",
        "the weights": f"checksum {_short_digest(repr(work.model.weight_checksums()).encode())}",
        "the buffers": f"checksum {_short_digest(repr(work.model.buffer_checksums()).encode())}",
    }


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
