"""Where a run starts from: weights that were made before the trainer, or a checkpoint."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from transformers.optimization import GreedyLR
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.trainer_callback import ExportableState

from samebits.torch.distributed._model import CheckedModel
from samebits.transformers._trainer.refusals import refuse

STEPPED_BY_METRICS = ReduceLROnPlateau, GreedyLR

# Our entry among the callbacks' states in trainer_state.json. Stock passes over names that it does not know.
_ENTRY = "samebits"
_VERSION = 1
_ADVICE = {
    "global_batch": "Keep per_device_train_batch_size x gradient_accumulation_steps x processes as it was",
    "weights": "The checkpoint does not hold them all. Build the rest from one seed, as model_init does",
}


class Unlogged(NamedTuple):
    """What the next logged loss owes to the steps before a checkpoint. Stock forgets it."""

    loss_sum: float
    last_logged_step: int


def checksum(model: nn.Module) -> str:
    return hashlib.sha256(repr(CheckedModel(model).weight_checksums()).encode()).hexdigest()[:12]


def warn_of_fresh(model: nn.Module) -> None:
    """Stock's initialisers follow the CPU, and the seed is the user's. transformers marks what it loaded."""
    tensors = (*model.named_parameters(), *model.named_buffers())
    fresh = [name for name, x in tensors if x.is_floating_point() and not hasattr(x, "_is_hf_initialized")]
    if fresh:
        others = f" and {len(fresh) - 1} more tensors" if len(fresh) > 1 else ""
        warnings.warn(
            f"the model came with {fresh[0]}{others} that from_pretrained did not load. Another run or CPU "
            "starts from the same values only if they were made from one seed, inside "
            "samebits.torch.invariant(). Pass model_init, which does both. This run starts from weights with "
            f"checksum {checksum(model)}.",
            stacklevel=2,
        )


def record(trainer: transformers.Trainer, settings: dict[str, Any], unlogged: Unlogged) -> None:
    """Notes what a resumed run must keep, for the checkpoint that is about to be saved."""
    model: Any = trainer.model
    states: Any = trainer.state.stateful_callbacks
    step = trainer.state.global_step
    states[_ENTRY] = {"version": _VERSION, "step": step, **settings, "weights": checksum(model)}
    states[_ENTRY] |= unlogged._asdict()


@contextmanager
def entry_hidden(trainer: transformers.Trainer) -> Iterator[None]:
    """While stock restores the callbacks, or it would report ours as a missing one."""
    states: Any = trainer.state.stateful_callbacks
    hidden = {_ENTRY: states.pop(_ENTRY)} if _ENTRY in states else {}
    try:
        yield
    finally:
        states.update(hidden)


def check_resume(
    trainer: transformers.Trainer, settings: dict[str, Any], folder: str, steps: int
) -> Unlogged | None:
    """`steps` is the number in an epoch."""
    if not all(Path(folder, name).is_file() for name in (OPTIMIZER_NAME, SCHEDULER_NAME)):
        raise refuse(
            f"resuming from {folder}, which lacks the optimiser or the scheduler",
            "Save without save_only_model, or load it with from_pretrained and start a new run",
        )
    model: Any = trainer.model
    states: Any = trainer.state.stateful_callbacks
    saved = states.get(_ENTRY)
    if saved is not None and saved.get("version") != _VERSION:
        raise ValueError(
            f"{folder} has format {saved.get('version')!r}, and this release reads format {_VERSION}; "
            "upgrade samebits"
        )
    if saved is None or saved["step"] != trainer.state.global_step:  # stock carries an old entry along
        warnings.warn(
            f"{folder} was saved by the stock Trainer. The steps from here on follow no world size, but the "
            "rows come in another order, so this epoch may repeat some and miss others.",
            stacklevel=2,
        )
        return None
    for key, own in {**settings, "weights": checksum(model)}.items():
        if saved.get(key) != own:
            raise ValueError(
                f"{folder} was saved with {key}={saved.get(key)!r}, and this run has {own!r}, so it would "
                f"not go on as that one. {_ADVICE.get(key, 'Keep it as it was')}; or else start a new run."
            )
    _check_place(trainer, folder, steps)
    _check_callbacks(trainer, folder)
    return Unlogged(*(saved[key] for key in Unlogged._fields))


def _stateful(trainer: transformers.Trainer) -> list[Any]:
    return [x for x in trainer.callback_handler.callbacks if isinstance(x, ExportableState)]


def _check_callbacks(trainer: transformers.Trainer, folder: str) -> None:
    """Such as early stopping, which would start its patience again."""
    if trainer.args.restore_callback_states_from_checkpoint:
        return
    states: Any = trainer.state.stateful_callbacks
    for callback in _stateful(trainer):
        saved = states.get(name := type(callback).__name__)
        if isinstance(saved, dict) and saved.get("attributes") != callback.state().get("attributes"):
            warnings.warn(
                f"{name} does not get its state back from {folder}, so this run may go another way. Pass "
                "restore_callback_states_from_checkpoint=True.",
                stacklevel=2,
            )


def _check_place(trainer: transformers.Trainer, folder: str, steps: int) -> None:
    """A resumed run works out its place from the step alone."""
    step, args = trainer.state.global_step, trainer.args
    if round((trainer.state.epoch or 0) * steps) != step:
        raise refuse(f"resuming from {folder}, after a callback ended an epoch early", "Start a new run")
    if step % steps or (args.save_strategy, args.eval_strategy) != ("steps", "epoch"):
        return
    for reader in (trainer.lr_scheduler, *_stateful(trainer)):
        if isinstance(reader, (*STEPPED_BY_METRICS, transformers.EarlyStoppingCallback)):
            raise refuse(
                f"resuming from {folder}, which was saved before {type(reader).__name__} saw its epoch's "
                "metrics",
                "Resume from another checkpoint, or give save_strategy and eval_strategy one value",
            )
