"""A step of samebits' Trainer on MiniLM, against stock's with the same global batch, on one process."""

import statistics
import tempfile
import time
from typing import Any

import torch
import transformers

import samebits.transformers
from benchmarks.timing import print_table, threads
from benchmarks.workloads import MINILM

GLOBAL_BATCH, STEPS = 32, 3
# Tokens in a row, our micro-batch, and stock's per-device batch.
SETTINGS = [(128, 4, 4), (128, 4, 32), (128, 32, 32), (32, 4, 4), (32, 4, 32), (32, 32, 32)]


class _Clock(transformers.TrainerCallback):
    """From one step's end to the next, so that loading counts. The first step also sets up the optimiser."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())


def _seconds(kind: type, length: int, batch: int, **options: int) -> float:
    ids = torch.randint(1000, 30000, (GLOBAL_BATCH * STEPS, length), generator=torch.manual_seed(0))
    clock = _Clock()
    with tempfile.TemporaryDirectory() as folder:
        trainer = kind(
            model_init=lambda: transformers.AutoModelForSequenceClassification.from_pretrained(MINILM),
            args=transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=batch,
                gradient_accumulation_steps=GLOBAL_BATCH // batch,
                num_train_epochs=1,
                save_strategy="no",
                use_cpu=True,
                disable_tqdm=True,
            ),
            train_dataset=[{"input_ids": row, "labels": i % 2} for i, row in enumerate(ids)],
            callbacks=[clock],
            **options,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return (clock.ends[-1] - clock.ends[0]) / (STEPS - 1)


def run(rounds: int) -> None:
    table = []
    with threads(1):
        for length, micro_batch, batch in SETTINGS:
            turns = [
                (
                    _seconds(samebits.transformers.Trainer, length, batch, micro_batch=micro_batch),
                    _seconds(transformers.Trainer, length, batch),
                )
                for _ in range(max(rounds // 2, 1))
            ]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            times = f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{ours / theirs:.2f}"
            table.append([str(length), str(micro_batch), str(batch), *times])
    columns = ["Tokens", "micro_batch", "Per-device batch", "samebits, ms", "Stock, ms", "Time ratio"]
    print_table(f"A step of Trainer on MiniLM, {GLOBAL_BATCH} rows, one thread", columns, table)
