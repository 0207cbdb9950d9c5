"""The subclass. Stock still sets up, logs and saves; the batches, the step and the evaluation are ours."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.trainer_utils import EvalLoopOutput

from samebits.random import Stream
from samebits.random._arguments import integer
from samebits.torch._block import invariant
from samebits.torch._generators import epoch_order, generators_seeded, repeatable
from samebits.torch._state import state
from samebits.torch._trainers import check_loads_agree, check_optimiser, training_step_scope
from samebits.torch.distributed import backward
from samebits.torch.distributed._agreement import from_all
from samebits.torch.distributed._model import CheckedModel
from samebits.torch.distributed._peers import Peers
from samebits.transformers._trainer import loss, refusals, weights
from samebits.transformers._trainer.batches import Batches, Share, data_seed
from samebits.transformers._trainer.evaluation import Evaluation

# If stock stopped calling one of these, it would train its own way and say nothing.
_HOOKS = ("_get_dataloader", "_prepare_for_training", "_run_epoch", "_save_checkpoint")
if not all(hasattr(transformers.Trainer, name) for name in _HOOKS):
    raise ImportError(
        f"samebits.transformers.Trainer does not fit transformers {transformers.__version__}; "
        'install a tested one with: pip install "transformers==5.27.*"'
    )

# How many micro-batches a rank evaluates between two comparisons of the weights. It changes no result.
_EVALUATION_GROUP = 64

_Stock: Any = transformers.Trainer  # most of its attributes are typed as optional


class Trainer(_Stock):  # type: ignore[misc]
    """`transformers.Trainer`, with the same weights at any world size, and after a resume on another.

    The global batch is the per-device batch times the accumulation times the processes. It runs in
    micro-batches of `micro_batch` rows, each collated by itself. The weights depend on the global batch and
    on `micro_batch`, and not on how the global batch is factored. The other arguments are stock's.
    """

    control: transformers.TrainerControl
    _tr_loss: Tensor
    _globalstep_last_logged: int

    def __init__(self, *args: Any, micro_batch: int = 4, **kwargs: Any) -> None:
        self._micro_batch = integer("micro_batch", micro_batch, 1)
        self._was_made_in_block = bool(state.blocks)
        refusals.check_subclass(type(self), Trainer)
        super().__init__(*args, **kwargs)
        self._unlogged: weights.Unlogged | None = None  # from a checkpoint, until the first step after it
        handler = self.callback_handler
        handler.on_epoch_begin = partial(_begin_epoch, handler.on_epoch_begin)
        refusals.check_model(self.model)
        if self.train_dataset is not None:
            refusals.check_data(self.train_dataset, self.data_collator)

    def create_accelerator_and_postprocess(self) -> None:
        refusals.check_arguments(self.args)
        super().create_accelerator_and_postprocess()
        # This keeps autocast, and leaves out DistributedDataParallel.
        self.accelerator.prepare_model = partial(self.accelerator.prepare_model, evaluation_mode=True)

    def call_model_init(self, trial: Any = None) -> nn.Module:
        with invariant():
            return super().call_model_init(trial)

    def _get_dataloader(
        self, dataset: Any, description: str, *_: Any, is_training: bool = False, **__: Any
    ) -> Batches:
        refusals.check_data(dataset, self.data_collator)
        collate = self.data_collator
        datasets = sys.modules.get("datasets")
        if isinstance(dataset, getattr(datasets, "Dataset", ())):
            dataset = self._remove_unused_columns(dataset, description=description)
        else:
            collate = self._get_collator_with_removed_columns(collate, description=description)
        make = partial(Batches, dataset, collate, self.args, micro_batch=self._micro_batch)
        if not is_training:
            return make(size=self._micro_batch * _EVALUATION_GROUP * self.args.world_size)
        batches = make(size=self.get_total_train_batch_size(self.args), order=partial(self._order, dataset))
        if not batches.steps:
            raise ValueError(f"the {len(dataset)} training rows make no global batch of {batches.batch_size}")
        return batches

    def _order(self, dataset: Any, epoch: int) -> Sequence[int]:
        stream = Stream(data_seed(self.args))
        if self.args.train_sampling_strategy == "sequential":
            return range(len(dataset))
        if self.args.train_sampling_strategy == "random":
            return epoch_order(stream, len(dataset), epoch).tolist()
        with repeatable(stream, "samebits.trainer.order", epoch):
            by_length = self._get_train_sampler(dataset)
            by_length.batch_size = self.get_total_train_batch_size(self.args)
            return list(by_length)

    def _prepare_for_training(self, max_steps: int, batches: Any, checkpoint: str | None) -> Any:
        _check_ours(batches, "get_train_dataloader")
        refusals.check_model(self.model)
        self.model.train()
        refusals.check_batch_norm(self.model)
        CheckedModel(self.model)  # refuses what `backward` would
        with invariant():
            prepared = super()._prepare_for_training(max_steps, batches, checkpoint)
        if self.args.world_size > 1:  # or else a stock Trainer would later train it on each rank alone
            self.model.__dict__.pop("_is_accelerate_prepared", None)
        optimiser: Any = getattr(self.optimizer, "optimizer", self.optimizer)  # inside accelerate's wrapper
        check_optimiser(optimiser, self.model, refusals.refuse)
        refusals.check_ranks_agree(self._settings())
        check_loads_agree(from_all(Peers(None), batches.fingerprints))
        self._unlogged = None
        if checkpoint is not None:
            self._unlogged = weights.check_resume(self, self._settings(), checkpoint, batches.steps)
        elif self.model_init is None and not self._was_made_in_block and self.is_world_process_zero():
            weights.warn_of_fresh(self.model)
        return prepared

    def _settings(self) -> dict[str, Any]:
        """What says which rows and which noise a step has."""
        return {
            "global_batch": self.get_total_train_batch_size(self.args),
            "micro_batch": self._micro_batch,
            "rows": len(self.train_dataset),
            "seed": self.args.seed,
            "data_seed": data_seed(self.args),
            "train_sampling_strategy": self.args.train_sampling_strategy,
            "dataloader_drop_last": self.args.dataloader_drop_last,
        }

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        if self.args.should_save:
            unlogged = weights.Unlogged(self._tr_loss.item(), self._globalstep_last_logged)
            weights.record(self, self._settings(), unlogged)
        super()._save_checkpoint(*args, **kwargs)

    def _load_callback_state(self) -> None:
        with weights.entry_hidden(self):
            super()._load_callback_state()

    def _run_epoch(
        self,
        *,
        epoch: int,
        train_dataloader: Batches,
        trial: Any,
        ignore_keys_for_eval: list[str] | None,
        start_time: float,
        epochs_trained: int,
        **_: Any,
    ) -> None:
        steps, stream = train_dataloader.steps, Stream(self.args.seed)
        done = self.state.global_step % steps if epoch == epochs_trained else 0
        shares = train_dataloader.shares(epoch, skip=done)
        norm = rate = None
        if self._unlogged is not None:
            (loss_sum, self._globalstep_last_logged), self._unlogged = self._unlogged, None
            self._tr_loss = torch.tensor(loss_sum, dtype=torch.float64, device=self.args.device)
            self._total_loss_scalar = -loss_sum  # stock's train_loss is of the steps since the resume

        def log_save_evaluate() -> None:
            with generators_seeded(stream, "samebits.trainer.report", self.state.global_step):
                self._maybe_log_save_evaluate(
                    self._tr_loss, norm, self.model, trial, epoch, ignore_keys_for_eval, start_time, rate
                )

        for index in range(done, steps):
            if self.state.global_step >= self.state.max_steps:  # resumed from the last checkpoint
                self.control.should_training_stop = True
                break
            # Callbacks and optimisers may draw and may change the weights, so they are covered too.
            with repeatable(stream, "samebits.trainer.step", self.state.global_step):
                self._tell("on_step_begin")
                with self._counting_alone():
                    self._add_to_logged_loss(self._backward(shares, stream))
                norm, rate = self._update()
                self.state.global_step += 1
                self.state.epoch = epoch + (index + 1) / steps
                self._tell("on_step_end")
            log_save_evaluate()
            if self.control.should_epoch_stop or self.control.should_training_stop:
                break
        with generators_seeded(stream, "samebits.trainer.epoch_end", epoch):
            self._tell("on_epoch_end")
        log_save_evaluate()

    def _tell(self, event: str) -> None:
        self.control = getattr(self.callback_handler, event)(self.args, self.state, self.control)

    @contextmanager
    def _counting_alone(self) -> Iterator[None]:
        """Keeps stock from gathering counts, and from scaling the loss by the number of processes."""
        before, self.args.average_tokens_across_devices = self.args.average_tokens_across_devices, False
        try:
            yield
        finally:
            self.args.average_tokens_across_devices = before

    def _backward(self, shares: Iterator[Share], stream: Stream) -> float:
        """Leaves the next global batch's gradient in the model, and returns its loss."""
        share, counts = self._fetch(shares)
        whole = loss.total(list(counts.values()))
        self.current_gradient_accumulation_steps = len(counts)
        self.model.train()
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()

        def term(ids: list[int]) -> tuple[Tensor, int]:
            inputs = self._prepare_inputs(share.inputs[ids[0]])
            with (
                repeatable(stream, "samebits.trainer.model", share.step, ids[0]),
                self.compute_loss_context_manager(),
            ):
                value = loss.weighed(
                    lambda items: self.compute_loss(self.model, inputs, num_items_in_batch=items),
                    counts[ids[0]],
                    whole,
                    self.loss_is_scaled_for_ga,
                    self.args.device,
                )
            if value is None:
                value = torch.zeros((), device=self.args.device, requires_grad=True)
            return value, int(ids[0] == share.ids[0])  # the terms are weighed already, so divide by 1

        with training_step_scope():
            return backward(self.model, term, share.ids, self._micro_batch).item()

    def _fetch(self, shares: Iterator[Share]) -> tuple[Share, dict[int, loss.Counts]]:
        """This rank's share, and the counts of every rank's micro-batches, each under its first id."""
        fetched: list[Share] = []

        def report() -> list[Any]:
            fetched.append(share := next(shares))
            return [(first, self._counts(share, first), self._tokens(x)) for first, x in share.inputs.items()]

        reports = [each for own in from_all(Peers(None), report) for each in own]
        self.state.num_input_tokens_seen += sum(tokens for _, _, tokens in reports)
        self.current_flos += sum(map(self.floating_point_ops, fetched[0].inputs.values()))
        return fetched[0], {first: loss.Counts(*counts) for first, counts, _ in reports}

    def _counts(self, share: Share, first: int) -> loss.Counts:
        inputs, rows = share.inputs[first], min(self._micro_batch, len(share.ids) - share.ids.index(first))
        items = self._get_num_items_in_batch([inputs], self.args.device)
        return loss.count(inputs, rows, items, self._loss_shifts_labels)

    def _tokens(self, inputs: Any) -> int:
        kind = self.args.include_num_input_tokens_seen
        tokens = inputs.get(getattr(self.model, "main_input_name", "input_ids"))
        if kind == "no" or tokens is None:
            return 0
        if kind == "non_padding" and "attention_mask" in inputs:
            return int(inputs["attention_mask"].sum())
        padding = getattr(self.processing_class, "pad_token_id", None) if kind == "non_padding" else None
        return tokens.numel() if padding is None else int(tokens.ne(padding).sum())

    def _add_to_logged_loss(self, value: float) -> None:
        so_far = self._tr_loss.item()
        if self.args.logging_nan_inf_filter and not math.isfinite(value):
            value = so_far / (1 + self.state.global_step - self._globalstep_last_logged)
        # Stock logs the mean of the ranks' values. That of equal float32 values is exact in float64.
        self._tr_loss = torch.tensor(so_far + value, dtype=torch.float32, device=self.args.device).double()

    def _update(self) -> tuple[Any, Any]:
        """One step of the optimiser and the scheduler. Returns the gradient's norm and the learning rate."""
        clipped = self._clip_grad_norm(self.model) if self.args.max_grad_norm > 0 else None
        norm = self._get_grad_norm(self.model, grad_norm=clipped)
        self._tell("on_pre_optimizer_step")
        self.optimizer.step()
        self._tell("on_optimizer_step")
        rate = self._get_learning_rate()
        if not isinstance(self.lr_scheduler, weights.STEPPED_BY_METRICS):
            self.lr_scheduler.step()
        self.model.zero_grad()
        return norm, rate

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        _check_ours(dataloader, "get_eval_dataloader or get_test_dataloader")
        args = self.args
        if not any(model is self.model for model in self.accelerator._models):
            self.accelerator.prepare_model(self.model)
        if not self.is_in_train and (args.fp16_full_eval or args.bf16_full_eval):
            self.model.to(args.device, torch.float16 if args.fp16_full_eval else torch.bfloat16)
        self.model.eval()
        if callable(getattr(self.optimizer, "eval", None)):
            self.optimizer.eval()
        self.callback_handler.eval_dataloader = dataloader
        loss_only = args.prediction_loss_only if prediction_loss_only is None else prediction_loss_only
        keeps_rows = description == "Prediction" or not args.batch_eval_metrics
        with self._counting_alone():
            evaluation = Evaluation(self, self._micro_batch, loss_only, ignore_keys)
            return evaluation.run(dataloader, keeps_rows, metric_key_prefix)


def _begin_epoch(tell: Any, args: Any, progress: transformers.TrainerState, control: Any) -> Any:
    """Stock's loop sends this event itself, also on resuming inside an epoch."""
    with generators_seeded(Stream(args.seed), "samebits.trainer.epoch_begin", int(progress.epoch or 0)):
        return tell(args, progress, control)


def _check_ours(loader: Any, method: str) -> None:
    if not isinstance(loader, Batches):
        raise refusals.refuse(f"a loader from your own {method}", "Pass a dataset and a data_collator")
