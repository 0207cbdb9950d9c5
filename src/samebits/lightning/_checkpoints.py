"""The one entry that we add to a checkpoint. Stock Lightning ignores it."""

from typing import Any

from lightning.pytorch import Trainer
from torchmetrics import Metric

from samebits._support.errors import UnsupportedError
from samebits.lightning import _internals
from samebits.lightning._effects import metrics_in, on_device, portable
from samebits.lightning._internals import Next

_KEY, _FORMAT = "samebits", 1


def add_entry(checkpoint: dict[str, Any], trainer: Trainer, terms: dict[str, int]) -> None:
    metrics = metrics_in(trainer.lightning_module).items()
    finished = _internals.metrics_of_validation(trainer)
    checkpoint[_KEY] = {
        "format": _FORMAT,
        "terms": terms,
        "position": _internals.position(trainer),
        "logged": portable(_internals.logged(trainer)),
        "metrics": {
            path: portable(_internals.metric_state(metric))
            for path, metric in metrics
            if isinstance(metric, Metric) and metric.update_count and path not in finished
        },
    }
    _internals.drop_loader_states(checkpoint)


def carry_over(checkpoint: dict[str, Any], entry: dict[str, Any]) -> None:
    """For a resumed run that has not moved on."""
    checkpoint[_KEY] = entry
    _internals.drop_loader_states(checkpoint)


def entry_of(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    """None if there is nothing to catch up on, as for stock's checkpoint from the end of an epoch."""
    entry = checkpoint.get(_KEY)
    if entry is None:
        if _internals.is_inside_an_epoch(checkpoint):
            raise UnsupportedError(
                "another strategy wrote this checkpoint inside an epoch, so the rows left are unknown.\n"
                "Resume from the end of an epoch, or take only the weights with load_from_checkpoint."
            )
        return None
    if not isinstance(entry, dict) or entry.get("format") != _FORMAT:
        raise ValueError(f"the checkpoint's {_KEY!r} entry is not of format {_FORMAT}; upgrade samebits")
    return entry if entry["position"]["epoch"] >= 0 else None


def resume(entry: dict[str, Any], trainer: Trainer, terms: dict[str, int]) -> None:
    for what, saved in entry["terms"].items():
        if terms[what] != saved:
            raise ValueError(
                f"the checkpoint's {what} is {saved}, but this run's is {terms[what]}. Keep the seed, "
                "micro_batch and batch_size x accumulate_grad_batches x processes, or take only the weights "
                "with load_from_checkpoint."
            )
    module, position = trainer.lightning_module, entry["position"]
    in_epoch = position["next"] not in (Next.EPOCH_SCHEDULERS, Next.EPOCH)
    if in_epoch:
        for path, state in on_device(entry["metrics"], module.device).items():
            vars(module.get_submodule(path)).update(state, _computed=None)
    _internals.restore_logged(trainer, on_device(entry["logged"], module.device), with_sums=in_epoch)
    _internals.catch_up(trainer, position)
