"""A step of Lightning under samebits' strategy on MiniLM, against stock's with the same global batch."""

import logging
from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl
import torch
import transformers
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import samebits.lightning
from benchmarks.steps import Run, print_step_times
from benchmarks.workloads import MINILM


class _Classifier(pl.LightningModule):
    def __init__(self, end_step: Callable[[], None]) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM).train()
        self._end_step, self._steps = end_step, 0

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = self.model(batch[0], labels=batch[1]).loss
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        if self.global_step > self._steps:
            self._steps = self.global_step
            self._end_step()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-5, fused=True)


def train(run: Run, end_step: Callable[[], None]) -> None:
    for package in ("lightning.pytorch", "lightning.fabric", "transformers"):
        logging.getLogger(package).setLevel(logging.ERROR)
    ids = run.token_rows()
    trainer = pl.Trainer(
        strategy="auto" if run.micro_batch is None else samebits.lightning.Strategy(run.micro_batch),
        accelerator="cpu",
        devices=run.processes,
        max_epochs=1,
        accumulate_grad_batches=run.accumulation,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(_Classifier(end_step), DataLoader(TensorDataset(ids, ids[:, 0] % 2), run.batch))


def run(rounds: int) -> None:
    print_step_times("Lightning", train, rounds)
