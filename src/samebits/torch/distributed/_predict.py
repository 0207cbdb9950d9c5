"""`predict`: each rank computes some rows, and every rank gets them all, in order."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from samebits.torch._internals import no_modes
from samebits.torch.distributed import _tree
from samebits.torch.distributed._agreement import together
from samebits.torch.distributed._peers import Peers
from samebits.torch.distributed._work import Work


def predict(
    model: nn.Module,
    predict_fn: Callable[[Any], Any],
    rows: Any,
    micro_batch: int = 32,
    *,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> Any:
    """`predict_fn(ids)` for all of `rows`, each row once, joined along axis 0 in the order of `rows`.

    The function runs inside `invariant()` and `no_grad()`. It returns a tensor, or tuples and string-keyed
    dicts of them, with one row for each id. Every rank gets the whole result. Needs no process group.
    """
    peers = Peers(group)
    parts: list[list[Tensor]] = []

    def run(ids: Any) -> Any:
        parts.append([])
        with torch.no_grad():
            return _describe(predict_fn(ids), len(ids), parts[-1])

    def compute(work: Work) -> dict[str, Any]:
        own = _tree.share(work.count, peers.rank, peers.size)
        forms: list[Any] = []
        for index in own:
            if (form := work.run(index, run)) not in forms:
                forms.append(form)
        return {"forms": forms, "rows": sum(len(work.ids(index)) for index in own)}

    work, reports = together(peers, "predict", lambda: Work(model, rows, micro_batch), compute)
    first, *rest = (form for report in reports for form in report["forms"])
    if (odd := next((form for form in rest if form != first), None)) is not None:
        raise ValueError(
            f"predict_fn gave rows of {first} for one micro-batch and {odd} for another. Pad to one length; "
            "samebits.torch.rnn.unpack does so unasked."
        )
    counts = [report["rows"] for report in reports]
    results: list[Tensor] = []
    with no_modes():
        # A rank that had no rows cannot know where the function would have left them.
        devices = (x.device for x in parts[0]) if parts else itertools.repeat(work.model.device)
        result = _allocate(first, sum(counts), devices, results)
        pieces = [x.split(counts) for x in results]
        for piece, own in zip(pieces, zip(*parts, strict=True), strict=False):
            torch.cat(own, out=piece[peers.rank])

        def bytes_of(rank: int) -> list[Tensor]:
            return [piece[rank].view(-1).view(torch.uint8) for piece in pieces if piece[rank].numel()]

        peers.exchange(lambda _: bytes_of(peers.rank), bytes_of, work.model.device)
    return result


def _describe(value: Any, rows: int, tensors: list[Tensor]) -> Any:
    """The structure, dtypes and row shapes, as JSON. Collects the tensors on the way."""
    if isinstance(value, Tensor):
        if value.is_nested or value.shape[:1] != (rows,):
            found = "a nested tensor" if value.is_nested else f"shape {tuple(value.shape)}"
            raise ValueError(f"predict_fn must give one row for each of its {rows} ids, not {found}")
        tensors.append(value.detach().clone())  # the function may write its next result over this one
        return {"dtype": str(value.dtype).removeprefix("torch."), "shape": list(value.shape[1:])}
    if isinstance(value, tuple | list):
        return [_describe(item, rows, tensors) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"items": [[key, _describe(item, rows, tensors)] for key, item in value.items()]}
    if value is not None:
        raise TypeError(
            f"predict_fn must give tensors, or tuples or dicts of them, not {type(value).__name__}"
        )
    return None


def _allocate(form: Any, rows: int, devices: Iterator[torch.device], tensors: list[Tensor]) -> Any:
    if form is None:
        return None
    if isinstance(form, list):
        return tuple(_allocate(item, rows, devices, tensors) for item in form)
    if "items" in form:
        return {key: _allocate(item, rows, devices, tensors) for key, item in form["items"]}
    tensors.append(
        torch.empty(rows, *form["shape"], dtype=getattr(torch, form["dtype"]), device=next(devices))
    )
    return tensors[-1]
