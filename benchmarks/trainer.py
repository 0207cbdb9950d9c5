"""A step of samebits' Trainer on MiniLM, against stock's with the same global batch."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import transformers

import samebits.transformers
from benchmarks.steps import Run, print_step_times
from benchmarks.workloads import MINILM


class _Clock(transformers.TrainerCallback):
    def __init__(self, end_step: Callable[[], None]) -> None:
        self._end_step = end_step

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._end_step()


def train(run: Run, end_step: Callable[[], None]) -> None:
    transformers.logging.set_verbosity_error()
    ours = partial(samebits.transformers.Trainer, micro_batch=run.micro_batch)
    # The trainer only wants the folder to exist at first, and this process is killed before `train` returns.
    with tempfile.TemporaryDirectory() as folder:
        trainer = (transformers.Trainer if run.micro_batch is None else ours)(
            model_init=lambda: transformers.AutoModelForSequenceClassification.from_pretrained(MINILM),
            args=transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=run.batch,
                gradient_accumulation_steps=run.accumulation,
                num_train_epochs=1,
                save_strategy="no",
                use_cpu=True,
                ddp_backend="gloo" if run.processes > 1 else None,
                ddp_find_unused_parameters=False,
                disable_tqdm=True,
            ),
            train_dataset=[{"input_ids": row, "labels": i % 2} for i, row in enumerate(run.token_rows())],
            callbacks=[_Clock(end_step)],
        )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def run(rounds: int) -> None:
    print_step_times("Trainer", train, rounds)
