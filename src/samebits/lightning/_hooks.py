"""Two callbacks, which make the user's hooks do the same after a resume as without one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from samebits.random import Stream
from samebits.torch._generators import generators_kept, seed_generators

# Lightning calls these on the module only after it has saved a checkpoint.
_LATE = ("on_train_batch_end", "on_validation_end")
_SEEDED = (
    *("on_train_epoch_start", "on_train_batch_start", "on_train_batch_end", "on_train_epoch_end"),
    *("on_validation_start", "on_test_start", "on_predict_start"),
)


class _Seeding(Callback):
    """Goes first, and starts the global generators from the seed, the hook and the step."""

    def __init__(self, seed: int) -> None:
        for hook in _SEEDED:
            setattr(self, hook, partial(_seed, seed, hook))


def _seed(seed: int, hook: str, trainer: Trainer, *_: Any) -> None:
    seed_generators(Stream(seed), f"samebits.{hook}", trainer.global_step, 0)


class _BeforeCheckpoints(Callback):
    """Runs the module's late hooks, so that a checkpoint holds what they did, such as averaging weights."""

    def __init__(self, module: LightningModule) -> None:
        for hook in _LATE:
            setattr(self, hook, partial(_call, getattr(module, hook)))


def _call(hook: Any, trainer: Trainer, module: LightningModule, *args: Any) -> None:
    hook(*args)


def _nothing(*_: Any) -> None:
    pass


@contextmanager
def repeatable_hooks(trainer: Trainer, module: LightningModule, seed: int) -> Iterator[None]:
    callbacks: list[Callback] = vars(trainer)["callbacks"]
    first, last = _Seeding(seed), _BeforeCheckpoints(module)
    own = {hook: vars(module)[hook] for hook in _LATE if hook in vars(module)}
    callbacks.insert(0, first)
    callbacks.insert(
        next((i for i, x in enumerate(callbacks) if isinstance(x, Checkpoint)), len(callbacks)), last
    )
    vars(module).update(dict.fromkeys(_LATE, _nothing))
    try:
        with generators_kept():
            yield
    finally:
        for hook in _LATE:
            del vars(module)[hook]
        vars(module).update(own)
        vars(trainer)["callbacks"][:] = [x for x in vars(trainer)["callbacks"] if x not in (first, last)]
