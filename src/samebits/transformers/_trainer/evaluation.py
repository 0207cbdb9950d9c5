"""Evaluation and prediction: each micro-batch runs once, on one rank, and every rank gets all in order."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import transformers
from torch import Tensor
from transformers.trainer_pt_utils import nested_concat, nested_numpify
from transformers.trainer_utils import EvalLoopOutput, EvalPrediction, denumpify_detensorize

from samebits.random import Stream
from samebits.torch._generators import repeatable
from samebits.torch._internals import tree_map_only
from samebits.torch.distributed import _tree
from samebits.torch.distributed._agreement import from_all, together
from samebits.torch.distributed._peers import Peers
from samebits.torch.distributed._work import Work
from samebits.transformers._trainer.batches import Batches, Share


class _Rows(NamedTuple):
    """Each holds one item for each row, or is None."""

    losses: Any
    predictions: Any
    labels: Any
    inputs: Any


class Evaluation:
    def __init__(
        self, trainer: transformers.Trainer, micro_batch: int, loss_only: bool, ignore_keys: list[str] | None
    ) -> None:
        self._trainer, self._args, self._peers = trainer, trainer.args, Peers(None)
        self._model: Any = trainer.model
        self._micro_batch, self._loss_only, self._ignore_keys = micro_batch, loss_only, ignore_keys
        self._stream = Stream(trainer.args.seed)

    def run(self, batches: Batches, keeps_rows: bool, prefix: str) -> EvalLoopOutput:
        trainer, args = self._trainer, self._args
        parts: list[_Rows] = []
        metrics: dict[str, Any] = {}
        shares = batches.shares()
        for index in range(batches.steps):
            group = self._next_group(shares)
            trainer.control = trainer.callback_handler.on_prediction_step(
                args, trainer.state, trainer.control
            )
            if args.batch_eval_metrics:
                for part in group:
                    is_last = index == batches.steps - 1 and part is group[-1]
                    metrics = self._metrics(part, compute_result=is_last)
            parts += group if keeps_rows else [_Rows(part.losses, None, None, None) for part in group]
        whole = _Rows(*(self._joined([part[i] for part in parts]) for i in range(len(_Rows._fields))))
        if not args.batch_eval_metrics:
            metrics = self._metrics(whole)
        metrics = denumpify_detensorize(metrics)
        if losses := [x for part in parts if part.losses is not None for x in part.losses.tolist()]:
            finite = [x for x in losses if math.isfinite(x)]
            if finite and (args.logging_nan_inf_filter or len(finite) == len(losses)):
                metrics[f"{prefix}_loss"] = math.fsum(finite) / len(finite)
            else:
                metrics[f"{prefix}_loss"] = sum(losses)
        named = {key if key.startswith(f"{prefix}_") else f"{prefix}_{key}": x for key, x in metrics.items()}
        return EvalLoopOutput(whole.predictions, whole.labels, named, len(batches.dataset))

    def _next_group(self, shares: Iterator[Share]) -> list[_Rows]:
        peers = self._peers
        fetched: list[Share] = []
        from_all(peers, lambda: fetched.append(next(shares)))
        share = fetched[0]
        own: list[_Rows] = []

        def compute(work: Work) -> None:
            for index in _tree.share(work.count, peers.rank, peers.size):
                own.append(work.run(index, lambda ids: self._predict(share.inputs[ids[0]], ids)))

        together(peers, "evaluate", lambda: Work(self._model, share.ids, self._micro_batch), compute)
        return [part for parts in peers.gather_objects(own) for part in parts]

    def _predict(self, inputs: Any, ids: list[int]) -> _Rows:
        trainer, model = self._trainer, self._model
        with repeatable(self._stream, "samebits.trainer.evaluation", 0, ids[0]):
            loss, logits, labels = trainer.prediction_step(
                model, inputs, self._loss_only, ignore_keys=self._ignore_keys
            )
            preprocess: Any = trainer.preprocess_logits_for_metrics
            if logits is not None and preprocess is not None:
                logits = preprocess(logits, labels)
        wants_inputs = "inputs" in self._args.include_for_metrics
        main_input = inputs[getattr(model, "main_input_name", "input_ids")] if wants_inputs else None
        rows = _Rows(None if loss is None else loss.repeat(len(ids)), logits, labels, main_input)
        # A copy, since a slice would keep, and send, all the logits that it was cut from.
        return tree_map_only(Tensor, lambda x: x.detach().to("cpu", copy=True), rows)

    def _joined(self, parts: list[Any]) -> Any:
        parts = [part for part in parts if part is not None]
        if not parts:
            return None
        if not self._args.eval_do_concat_batches:
            return nested_numpify(parts)
        # In halves, since joining one at a time would copy the first rows again for each micro-batch.
        return nested_numpify(
            _tree.fold(
                range(len(parts)),
                lambda node: parts[node.start] if len(node) == 1 else None,
                lambda a, b: nested_concat(a, b, padding_index=-100),
            )
        )

    def _metrics(self, rows: _Rows, **options: bool) -> dict[str, Any]:
        compute: Any = self._trainer.compute_metrics
        if compute is None or rows.predictions is None or rows.labels is None:
            return {}
        losses = rows.losses if "loss" in self._args.include_for_metrics else None
        return compute(EvalPrediction(rows.predictions, rows.labels, rows.inputs, losses), **options)
