"""A step of Lightning under samebits' strategy on MiniLM, against stock's with the same global batch."""

import logging
import statistics
import time
import warnings
from typing import Any

import lightning.pytorch as pl
import torch
import transformers
from torch import Tensor

import samebits.lightning
from benchmarks.timing import print_table, threads
from benchmarks.workloads import MINILM

GLOBAL_BATCH, STEPS = 32, 3
# Tokens in a row, our micro-batch, and stock's batch.
SETTINGS = [(128, 4, 4), (128, 4, 32), (128, 32, 32), (32, 4, 4), (32, 4, 32), (32, 32, 32)]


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
    ids = torch.randint(1000, 30000, (GLOBAL_BATCH * STEPS, length), generator=torch.manual_seed(0))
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


def run(rounds: int) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    table = []
    with threads(1), warnings.catch_warnings(action="ignore"):
        for length, micro_batch, batch in SETTINGS:
            turns = [
                (
                    _seconds(samebits.lightning.Strategy(micro_batch), length, batch),
                    _seconds("auto", length, batch),
                )
                for _ in range(max(rounds // 2, 1))
            ]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            times = f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{ours / theirs:.2f}"
            table.append([str(length), str(micro_batch), str(batch), *times])
    columns = ["Tokens", "micro_batch", "Stock's batch", "samebits, ms", "Stock, ms", "Time ratio"]
    print_table(f"A step of Lightning on MiniLM, {GLOBAL_BATCH} rows, one thread", columns, table)
