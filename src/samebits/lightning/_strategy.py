"""`Strategy`: Lightning's launchers and loops, around `samebits.torch.distributed.backward`."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import torch
from lightning.fabric.utilities.seed import reset_seed
from lightning.pytorch import LightningModule, Trainer, strategies
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn
from torchmetrics import Metric

from samebits._digest import digest
from samebits.lightning import _checkpoints, _internals, _refusals
from samebits.lightning._effects import Effects, Recorder, metrics_in, on_device, portable
from samebits.lightning._hooks import repeatable_hooks
from samebits.lightning._loaders import EvaluationLoader, Loader, Run, Share, TrainingLoader
from samebits.lightning._refusals import refusal
from samebits.random import Stream
from samebits.random._arguments import integer
from samebits.torch import distributed, invariant, seeded
from samebits.torch._generators import repeatable
from samebits.torch._trainers import check_loads_agree, check_optimiser, training_step_scope
from samebits.torch.distributed._backward import NO_MEAN
from samebits.torch.distributed._peers import Peers


class Strategy(strategies.DDPStrategy):
    """Equal global batches give equal weights, at any world size and after a resume on another.

    The global batch is the loader's batch size x `accumulate_grad_batches` x processes. `training_step` runs
    on `micro_batch` rows at a time, which is part of the result. The other arguments are `DDPStrategy`'s.
    """

    def __init__(
        self,
        micro_batch: int = 4,
        *,
        start_method: Literal["popen", "spawn", "fork", "forkserver"] = "popen",
        process_group_backend: str | None = None,
        timeout: timedelta | None = None,
    ) -> None:
        super().__init__(
            start_method=start_method,
            process_group_backend=process_group_backend,
            timeout=timeout or timedelta(minutes=30),
        )
        self._micro_batch = integer("micro_batch", micro_batch, 1)
        self._seed = 0
        self._undo = ExitStack()  # of what a run changes in the trainer and the module
        self._originals: dict[str, Any] = {}  # the trainer's options, as the user gave them
        self._terms: dict[str, int] = {}  # what a resumed run must share
        self._resumed: dict[str, Any] | None = None
        self._frozen_before: list[str] | None = None  # in the checkpoint, until the first step after it
        self._recorder: Recorder | None = None
        self._gradients: list[tuple[Tensor, Tensor | None]] = []
        self._share = Share(0, range(0), {})  # of the running batch
        self._in_training_step = False
        if other := sys.modules.get("pytorch_lightning"):
            other.strategies.Strategy.register(type(self))  # to get as far as `_configure_launcher`

    @property
    def _module(self) -> LightningModule:
        assert self.lightning_module is not None
        return self.lightning_module

    @property
    def _trainer(self) -> Trainer:
        return self._module.trainer

    # Starting and ending a run.

    def _configure_launcher(self) -> None:
        if type(self.accelerator).__module__.startswith("pytorch_lightning"):
            raise refusal(
                "the package pytorch_lightning, whose classes are not those of the package lightning",
                "Write `import lightning.pytorch as pl`; the names are the same",
            )
        super()._configure_launcher()

    def setup_distributed(self) -> None:
        if self.num_nodes * self.num_processes > 1:
            super().setup_distributed()
        else:  # one process needs no group, and so no port
            reset_seed()
            self.set_world_ranks()

    def setup_environment(self) -> None:
        """The `setup` hooks come next, and may already ask for `estimated_stepping_batches`."""
        super().setup_environment()
        trainer = self._trainer
        self._seed = self.broadcast(int(os.environ.get("PL_GLOBAL_SEED", 0)))
        self._resumed, self._frozen_before, self._originals = None, None, {}
        self._set(_internals.accelerator_connector(trainer), "use_distributed_sampler", False)
        for stage in ("train", "val", "test", "predict"):
            limit = getattr(trainer, f"limit_{stage}_batches")
            if isinstance(limit, int) and limit:  # our loaders turn it into rows
                self._set(trainer, f"limit_{stage}_batches", 1.0)
        if trainer.state.fn is not TrainerFn.FITTING:
            return
        # Lightning gets each global batch as one batch, so that none of its counts follows the world size.
        accumulation, interval = trainer.accumulate_grad_batches, trainer.val_check_interval
        if isinstance(interval, int):
            if interval % accumulation:
                raise refusal(
                    f"val_check_interval={interval}, which would validate inside a global batch",
                    f"Make it a multiple of accumulate_grad_batches={accumulation}",
                )
            self._set(trainer, "val_check_interval", interval // accumulation)
        self._set(trainer, "accumulate_grad_batches", 1)

    def _set(self, owner: Any, name: str, value: Any) -> None:
        """Until the run ends."""
        self._originals[name] = getattr(owner, name)
        self._undo.callback(setattr, owner, name, self._originals[name])
        setattr(owner, name, value)

    def setup(self, trainer: Trainer) -> None:
        module, fitting = self._module, trainer.state.fn is TrainerFn.FITTING
        _refusals.check_any_run(trainer, module)
        if fitting:
            _refusals.check_fit(trainer, module)
        strategies.Strategy.setup(self, trainer)
        if fitting:
            for optimiser in trainer.optimizers:
                check_optimiser(optimiser, module, refusal)
        if not self._deals_rows_out():
            for metric in metrics_in(module).values():
                if isinstance(metric, Metric):  # each rank's holds all the rows already
                    self._set(metric, "distributed_available_fn", bool)
        self._undo.enter_context(repeatable_hooks(trainer, module, self._seed))
        # Hooks and callbacks too: the launchers set the thread count by the world size.
        self._undo.enter_context(invariant())

    def _setup_model(self, model: nn.Module) -> Any:
        if self.world_size > 1:
            _internals.copy_weights_of_rank_0(model)
        return model

    def teardown(self) -> None:
        self._undo.close()
        self._recorder, self._gradients, self._share = None, [], Share(0, range(0), {})
        super().teardown()

    def process_dataloader(self, dataloader: object) -> Loader:
        run = Run(
            self._trainer, self._seed, self._micro_batch, self._originals, partial(setattr, self, "_share")
        )
        return (TrainingLoader if self._trainer.training else EvaluationLoader)(dataloader, run)

    # Training.

    def on_train_start(self) -> None:
        trainer, loader = self._trainer, self._training_loader()
        self._recorder = Recorder(self._module)
        self._note_terms()
        if len(sizes := set(self._gather((loader.global_batch, loader.rows)))) > 1:
            raise ValueError(
                f"the ranks' loaders differ in (global batch, rows): {sorted(sizes)}. "
                "Give every rank the whole dataset, and one batch size."
            )
        if self._resumed is not None:
            entry, self._resumed = self._resumed, None
            self._frozen_before = entry["frozen"]
            _checkpoints.resume(entry, trainer, self._terms)

    def _note_terms(self) -> None:
        loader = self._training_loader()
        self._terms = {
            "seed": self._seed,
            "micro_batch": self._micro_batch,
            "global batch": loader.global_batch,
            "count of rows": loader.rows,
        }

    def _training_loader(self) -> TrainingLoader:
        loader = self._trainer.train_dataloader
        if not isinstance(loader, TrainingLoader):
            raise refusal("a collection of training loaders", "Join the datasets, as with StackDataset")
        return loader

    def training_step(self, first: Any, *args: Any) -> dict[str, Any] | None:
        """Runs this rank's micro-batches. The gradients wait for `backward`, which follows `zero_grad`."""
        module, share, recorder = self._module, self._share, self._recorder
        assert recorder is not None
        if self._trainer.accumulate_grad_batches != 1:
            raise refusal("a change of accumulate_grad_batches during a run", "Give it to the Trainer, once")
        self._note_terms()  # Lightning may have reloaded the loader
        if self._frozen_before is not None:
            _checkpoints.compare_frozen(self._frozen_before, module)
            self._frozen_before = None
        own: list[Effects] = []

        def loss_fn(places: list[int]) -> tuple[Tensor, int]:
            own.append(effects := Effects(len(places)))
            with (
                repeatable(Stream(self._seed), "samebits.step", share.step, places[0]),
                recorder.holding_back(effects),
            ):
                batch = self._transferred(share.micro_batches[places[0]])
                with self.precision_plugin.train_step_context():
                    loss = module.training_step(batch, *args)
            if isinstance(loss, Mapping) and "loss" in loss:
                if places[0] == share.places[0]:
                    effects.extras = portable({key: x for key, x in loss.items() if key != "loss"})
                loss = loss["loss"]
            if loss is None:
                return torch.zeros(()), 0
            if not isinstance(loss, Tensor):
                raise TypeError(
                    f"training_step must return a loss, a dict with a 'loss', or None, not {loss!r}"
                )
            return loss.to(torch.promote_types(loss.dtype, torch.float32)) * len(places), len(places)

        self._in_training_step = True
        try:
            with training_step_scope():
                loss = distributed.backward(module, loss_fn, share.places, self._micro_batch)
        except ValueError as error:
            if error.args != (NO_MEAN,):
                raise
            loss = None  # every micro-batch returned None, so Lightning skips the step
        finally:
            self._in_training_step = False
        self._gradients = [(x, x.grad) for x in module.parameters() if x.requires_grad]
        for parameter, _ in self._gradients:
            parameter.grad = None
        reports = self._gather((share.fingerprints, own))
        check_loads_agree(fingerprints for fingerprints, _ in reports)
        all_effects = [effects for _, part in reports for effects in part]
        recorder.apply(all_effects)
        if loss is None:
            return None
        return {"loss": loss.to(module.device), **on_device(all_effects[0].extras, module.device)}

    def _transferred(self, batch: Any) -> Any:
        batch = _internals.before_transfer(self._module, self.precision_plugin.convert_input(batch))
        return self.batch_to_device(batch)

    def backward(self, closure_loss: Tensor, optimizer: Any, *args: Any, **kwargs: Any) -> Tensor:
        closure_loss = self.precision_plugin.pre_backward(closure_loss, self._module)
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        self._gradients = []
        return self.precision_plugin.post_backward(closure_loss, self._module)

    # Evaluation.

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_noise(super().validation_step, args, kwargs)

    def test_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_noise(super().test_step, args, kwargs)

    def predict_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_noise(super().predict_step, args, kwargs)

    def _with_noise(self, step: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with seeded(self._module, self._seed, step=0, rows=list(self._share.places)):
            return step(*args, **kwargs)

    # Every rank holds all the rows' results, so to the module the ranks are one process.

    def _deals_rows_out(self) -> bool:
        return self.lightning_module is None or self._trainer.state.fn is TrainerFn.PREDICTING

    def _gather(self, value: Any) -> list[Any]:
        return Peers(None).gather_objects(value) if self.world_size > 1 else [value]

    def reduce(self, tensor: Tensor, group: Any = None, reduce_op: Any = "mean") -> Tensor:
        if self.world_size > 1 and self._deals_rows_out():
            return super().reduce(tensor, group, reduce_op)
        values = self._distinct(tensor) if isinstance(tensor, Tensor) else None
        if values is None:
            return tensor
        # The rank's own matter, such as its memory.
        how = str(reduce_op or "sum").rpartition(".")[2].lower()
        function = {"avg": "mean", "max": "amax", "min": "amin", "product": "prod"}.get(how, how)
        stacked = torch.stack(values).to(tensor.device)
        return getattr(stacked.double() if function == "mean" else stacked, function)(0).to(tensor.dtype)

    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        if self.world_size > 1 and self._deals_rows_out():
            return super().all_gather(tensor, group, sync_grads)
        values = self._distinct(tensor)
        return tensor.unsqueeze(0) if values is None else torch.stack(values).to(tensor.device)

    def _distinct(self, tensor: Tensor) -> list[Tensor] | None:
        """Each rank's tensor, unless they are all one."""
        if self._in_training_step:
            raise refusal(
                "all_gather or reduce inside training_step, whose rows would follow the world size",
                "A micro-batch sees its own rows only; raise micro_batch",
            )
        values = self._gather(portable(tensor))
        return values if len({digest(x) for x in values}) > 1 else None

    # These two leave alone a group that an earlier, wider trainer has made.

    def barrier(self, *args: Any, **kwargs: Any) -> None:
        if self.world_size > 1:
            super().barrier(*args, **kwargs)

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return super().broadcast(obj, src) if self.world_size > 1 else obj

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        votes = sum(self._gather(bool(decision)))
        return votes == self.world_size if all else votes > 0

    # Checkpoints.

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        if self._resumed is not None:
            _checkpoints.carry_over(checkpoint, self._resumed)
        elif self._terms and "optimizer_states" in checkpoint:
            _checkpoints.add_entry(checkpoint, self._trainer, self._terms)
        super().save_checkpoint(checkpoint, filepath, storage_options)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        """Lightning calls this only to resume a fit, just after it has restored its loops."""
        super().load_optimizer_state_dict(checkpoint)
        self._resumed = _checkpoints.entry_of(dict(checkpoint))
        if self._resumed is not None:
            _internals.rewind(self._trainer, self._resumed["position"])
