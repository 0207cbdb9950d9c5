"""The one entry that we add to a checkpoint. Stock Lightning ignores it."""

import warnings
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BaseFinetuning, StochasticWeightAveraging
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
        "frozen": _frozen(trainer.lightning_module),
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
    module, position = trainer.lightning_module, entry["position"]
    in_epoch = position["next"] not in (Next.EPOCH_SCHEDULERS, Next.EPOCH)
    for what, saved in entry["terms"].items():
        if terms[what] != saved and (in_epoch or what != "count of rows"):  # a new epoch may have other rows
            raise ValueError(
                f"the checkpoint's {what} is {saved}, but this run's is {terms[what]}. Keep the seed, "
                "the data, micro_batch and batch_size x accumulate_grad_batches x processes, or take only "
                "the weights with load_from_checkpoint."
            )
    if in_epoch:
        _reenter_epoch(trainer, has_steps_left=not position["was_last"])
        for path, state in on_device(entry["metrics"], module.device).items():
            vars(module.get_submodule(path)).update(state, _computed=None)
    _internals.restore_logged(trainer, on_device(entry["logged"], module.device), with_sums=in_epoch)
    _internals.catch_up(trainer, position)


def _reenter_epoch(trainer: Trainer, *, has_steps_left: bool) -> None:
    """Lightning does not run `on_train_epoch_start` again, and we cannot tell whether that would be safe."""
    module, callbacks = trainer.lightning_module, vars(trainer)["callbacks"]
    for callback in callbacks:
        if isinstance(callback, StochasticWeightAveraging):  # it restores itself there, and averages once
            callback.on_train_epoch_start(trainer, module)
    names = [type(x).__name__ for x in (module, *callbacks) if _may_prepare_epochs(x)]
    if names and has_steps_left:
        warnings.warn(
            f"this run resumes inside an epoch, so on_train_epoch_start of {', '.join(names)} does not run "
            "for it. If that sets what no checkpoint holds, such as a layer's mode or a weight of the loss, "
            "set it in on_train_start too, or the run goes another way.",
            stacklevel=2,
        )


def _may_prepare_epochs(owner: LightningModule | Callback) -> bool:
    is_stocks = type(owner).on_train_epoch_start.__module__.startswith("lightning.")
    return not is_stocks or isinstance(owner, BaseFinetuning)


def _frozen(module: LightningModule) -> list[str]:
    return [name for name, x in module.named_parameters() if not x.requires_grad]


def compare_frozen(saved: list[str], module: LightningModule) -> None:
    """Lightning saves no `requires_grad`, so a resume forgets what a hook froze or thawed."""
    if changed := set(saved).symmetric_difference(_frozen(module)):
        warnings.warn(
            f"requires_grad is not as it was at the checkpoint for {len(changed)} parameters, such as "
            f"{min(changed)}. If a hook changed it before then, do that again in on_train_start, or the "
            "run goes another way.",
            stacklevel=2,
        )
