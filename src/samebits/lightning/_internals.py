"""Every use of Lightning's private interfaces, so that a new release has one file to be checked against."""

import enum
from dataclasses import fields
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loops.fit_loop import RestartStage
from lightning.pytorch.overrides.distributed import _IndexBatchSamplerWrapper
from lightning.pytorch.overrides.distributed import _sync_module_states as copy_weights_of_rank_0
from torch.utils.data import BatchSampler

__all__ = ["copy_weights_of_rank_0"]


def accelerator_connector(trainer: Trainer) -> Any:
    return trainer._accelerator_connector


def steps_begun_in_epoch(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def batch_sampler_of(loader: Any) -> Any:
    batches = loader.batch_sampler
    return batches._batch_sampler if isinstance(batches, _IndexBatchSamplerWrapper) else batches


def prediction_indices(ids: list[list[int]]) -> Any:
    """Where a `BasePredictionWriter` looks for each batch's ids."""
    wrapper = _IndexBatchSamplerWrapper(BatchSampler([], 1, False))
    wrapper.seen_batch_indices = ids
    return wrapper


def before_transfer(module: LightningModule, batch: Any) -> Any:
    return module._on_before_batch_transfer(batch, dataloader_idx=0)


def drop_loader_states(checkpoint: dict[str, Any]) -> None:
    """Stock refuses states for loaders that cannot take one."""
    checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).pop("combined_loader", None)


def is_inside_an_epoch(checkpoint: dict[str, Any]) -> bool:
    batches = checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_loop.batch_progress")
    return bool(batches and batches["current"]["ready"] and not batches["is_last_batch"])


class Next(enum.StrEnum):
    """What the loop was about to do. Stock's resume skips some, such as a plateau scheduler's step."""

    VALIDATION = "validation"  # if it is due
    STEP_END = "step end"
    STEP = "step"  # or the end of the epoch, after the last one
    EPOCH_SCHEDULERS = "epoch schedulers"
    EPOCH = "epoch"


def position(trainer: Trainer) -> dict[str, Any]:
    epochs, loop = trainer.fit_loop.epoch_progress.total, trainer.fit_loop.epoch_loop
    batches: Any = loop.batch_progress.current
    counts: Any = epochs
    was_last = loop.batch_progress.is_last_batch and batches.ready == batches.processed
    epoch, steps = counts.started - 1, batches.processed
    if counts.started > counts.processed:
        validation = loop.val_loop.batch_progress
        if batches.processed > batches.completed:
            what = Next.VALIDATION
        elif trainer.validating:
            is_over = validation.is_last_batch and validation.current.ready == validation.current.completed
            what = Next.STEP_END if is_over else Next.VALIDATION
        else:
            what = Next.STEP
    elif not was_last and counts.started:  # `max_steps` or a timer cut the epoch short
        what = Next.STEP
    else:
        what = Next.EPOCH_SCHEDULERS if counts.processed > counts.completed else Next.EPOCH
    return {"epoch": epoch, "steps": steps, "was_last": was_last, "next": what.value}


def rewind(trainer: Trainer, saved: dict[str, Any]) -> None:
    """Sets the counts to those between two steps of the saved epoch, whatever stock has made of them."""
    epochs, batches = trainer.fit_loop.epoch_progress, trainer.fit_loop.epoch_loop.batch_progress
    epoch = saved["epoch"]
    for counts in (epochs.total, epochs.current):
        vars(counts).update(ready=epoch + 1, started=epoch + 1, processed=epoch, completed=epoch)
    for counts, value in ((batches.current, saved["steps"]), (batches.total, trainer.global_step)):
        vars(counts).update(ready=value, started=value, processed=value, completed=value)
    batches.is_last_batch = saved["was_last"]
    trainer.fit_loop.restarting = True


def catch_up(trainer: Trainer, saved: dict[str, Any]) -> None:
    """After `rewind`, does what a run that had not stopped would do before its next step."""
    fit: Any = trainer.fit_loop
    loop, what = fit.epoch_loop, Next(saved["next"])
    fit._restarting = loop._restarting = loop.val_loop.restarting = False
    fit._restart_stage = RestartStage.NONE
    loop.reset_restart_stage()
    loop.val_loop.reset_restart_stage()
    if what in (Next.VALIDATION, Next.STEP_END):
        loop._skip_next_val = what is Next.STEP_END
        loop.on_advance_end(fit._data_fetcher)
    if what in (Next.EPOCH_SCHEDULERS, Next.EPOCH):
        fit.epoch_progress.increment_processed()
        if what is Next.EPOCH_SCHEDULERS:
            loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
        fit.epoch_progress.increment_completed()
    elif saved["was_last"]:
        fit.on_advance_end()
    else:
        fit._restart_stage = RestartStage.RESTARTED_MID_EPOCH
        loop._restarting = True  # which keeps the epoch's counts
        loop._batches_that_stepped = trainer.global_step


def logged(trainer: Trainer) -> dict[str, Any]:
    """What schedulers and callbacks read, with the running sums of the epoch. Stock saves neither."""
    connector, running = trainer._logger_connector, []
    for result in trainer.fit_loop.epoch_loop._results.values():
        if result.meta.on_epoch and not result.has_reset and "epoch" not in result.meta.fx:
            options = {x.name: getattr(result.meta, x.name) for x in fields(result.meta)}
            sync = options.pop("_sync")
            del options["dataloader_idx"]
            options |= {
                "reduce_fx": result.meta.reduce_fx.__name__,
                "sync_dist": sync.should,
                "rank_zero_only": sync.rank_zero_only,
            }
            running.append({"options": options, "state": result.metric_state})
    batches: Any = trainer.fit_loop.epoch_loop.batch_progress.current
    # Elsewhere, reading the property could end the sums of an epoch that is still running.
    latest = (
        connector.callback_metrics if batches.processed > batches.completed else connector._callback_metrics
    )
    return {"latest": dict(latest), "running": running}


def restore_logged(trainer: Trainer, saved: dict[str, Any], *, with_sums: bool) -> None:
    connector, results = trainer._logger_connector, trainer.fit_loop.epoch_loop._results
    connector._callback_metrics.update(saved["latest"])
    if not with_sums:
        return
    module = trainer.lightning_module
    for entry in saved["running"]:
        options, path = entry["options"], entry["options"]["metric_attribute"]
        value: Any = module.get_submodule(path) if path else torch.zeros((), device=module.device)
        results.log(value=value, batch_size=1, sync_dist_fn=trainer.strategy.reduce, **options)
        vars(results[f"{options['fx']}.{options['name']}"]).update(entry["state"], _forward_cache=None)
    connector._first_loop_iter = False  # or the next step would start the sums again


def metrics_of_validation(trainer: Trainer) -> set[str | None]:
    """The paths of those that Lightning empties once the validation's checkpoint is saved."""
    return {result.meta.metric_attribute for result in trainer.fit_loop.epoch_loop.val_loop._results.values()}


def metric_state(metric: Any) -> dict[str, Any]:
    return {**metric.metric_state, "_update_count": metric.update_count}
