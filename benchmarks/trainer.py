"""A step of samebits' Trainer on MiniLM, against stock's with the same global batch, on one process."""

import tempfile
import time
from typing import Any

import transformers

import samebits.transformers
from benchmarks.steps import GLOBAL_BATCH, STEPS, print_step_times, token_rows
from benchmarks.workloads import MINILM


class _Clock(transformers.TrainerCallback):
    """From one step's end to the next, so that loading counts. The first step also sets up the optimiser."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())


def _seconds(kind: type, length: int, batch: int, **options: int) -> float:
    ids = token_rows(length)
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


def _turn(length: int, micro_batch: int, batch: int) -> tuple[float, float]:
    ours = _seconds(samebits.transformers.Trainer, length, batch, micro_batch=micro_batch)
    return ours, _seconds(transformers.Trainer, length, batch)


def run(rounds: int) -> None:
    print_step_times("Trainer", "Per-device batch", _turn, rounds)
