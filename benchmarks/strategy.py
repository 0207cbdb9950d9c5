"""A step of Lightning under samebits' strategy on MiniLM, against stock's with the same global batch."""

import logging
import time
import warnings
from typing import Any

import lightning.pytorch as pl
import torch
import transformers
from torch import Tensor

import samebits.lightning
from benchmarks.steps import GLOBAL_BATCH, STEPS, print_step_times, token_rows
from benchmarks.workloads import MINILM


class _Classifier(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM).train()
        self.ends: dict[int, float] = {}

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = self.model(batch[0], labels=batch[1]).loss
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        self.ends.setdefault(self.global_step, time.perf_counter())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-5, fused=True)


def _seconds(strategy: Any, length: int, batch: int) -> float:
    """From one step's end to the next, so that loading counts. The first step also sets up the optimiser."""
    ids = token_rows(length)
    module = _Classifier()
    trainer = pl.Trainer(
        strategy=strategy,
        accelerator="cpu",
        max_epochs=1,
        accumulate_grad_batches=GLOBAL_BATCH // batch,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        module, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ids, ids[:, 0] % 2), batch)
    )
    return (module.ends[STEPS] - module.ends[1]) / (STEPS - 1)


def _turn(length: int, micro_batch: int, batch: int) -> tuple[float, float]:
    return _seconds(samebits.lightning.Strategy(micro_batch), length, batch), _seconds("auto", length, batch)


def run(rounds: int) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        print_step_times("Lightning", "Stock's batch", _turn, rounds)
