"""Runs of Hugging Face's Trainer, ours and stock's, that work alone or as one of several ranks."""

import os
import random

import numpy as np
import torch
import torch.distributed as dist
import transformers
from transformers import TrainingArguments

import samebits as sb
import samebits.transformers

WORDS, GLOBAL_BATCH = 40, 12
SIZES = {"vocab_size": WORDS, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}


def rows(count=29, task="classes"):
    """Of uneven lengths. The last global batch is short, and so is its last micro-batch."""
    rng = np.random.default_rng(count)
    tokens = [rng.integers(2, WORDS, rng.integers(3, 10)).tolist() for _ in range(count)]
    return [{"input_ids": x, "labels": x[0] % 3 if task == "classes" else x} for x in tokens]


def pad(examples):
    def padded(values, fill):
        longest = max(map(len, values))
        return torch.tensor([[*x, *[fill] * (longest - len(x))] for x in values])

    ids, labels = padded([x["input_ids"] for x in examples], 0), [x["labels"] for x in examples]
    labels = torch.tensor(labels) if isinstance(labels[0], int) else padded(labels, -100)
    return {"input_ids": ids, "attention_mask": ids.ne(0).long(), "labels": labels}


def mask_at_random(examples):
    """Draws from all three global generators."""
    batch = pad(examples)
    hidden = torch.rand(batch["labels"].shape) < 0.2 + 0.1 * random.random() + 0.1 * np.random.rand()
    return batch | {
        "input_ids": batch["input_ids"].masked_fill(hidden, 1),
        "labels": batch["labels"].masked_fill(~hidden, -100),
    }


def build(task="classes", dropout=0.1, lora=False):
    if task == "causal":
        config = transformers.LlamaConfig(**SIZES, num_attention_heads=2, attention_dropout=dropout)
        model = transformers.LlamaForCausalLM(config)
    else:
        rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        config = transformers.BertConfig(
            **SIZES, **rates, num_attention_heads=2, num_labels=3, max_position_embeddings=16
        )
        kinds = transformers.BertForSequenceClassification, transformers.BertForMaskedLM
        model = kinds[task == "masked"](config)
    if lora:
        import peft

        kind = "CAUSAL_LM" if task == "causal" else "SEQ_CLS"
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_dropout=dropout, task_type=kind))
    return model


def arguments(folder, accumulation=1, **options):
    world_size = dist.get_world_size() if dist.is_initialized() else 1
    if world_size > 1:  # as a launcher would
        rank, size = str(dist.get_rank()), str(world_size)
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
        os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    defaults = {
        "per_device_train_batch_size": GLOBAL_BATCH // world_size // accumulation,
        "gradient_accumulation_steps": accumulation,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 1,
        "weight_decay": 0.1,
        "max_grad_norm": 0.5,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return TrainingArguments(str(folder), **defaults | options)


def make(folder, kind=None, task="classes", dropout=0.1, lora=False, given=None, **options):
    """`given` goes to the trainer, and `options` to its arguments."""
    defaults = {
        "model_init": lambda: build(task, dropout, lora),
        "train_dataset": rows(task=task),
        "eval_dataset": rows(11, task),
        "data_collator": mask_at_random if task == "masked" else pad,
    }
    return (kind or samebits.transformers.Trainer)(
        args=arguments(folder, **options), **defaults | (given or {})
    )


def weights(trainer):
    return torch.cat([x.detach().flatten() for x in trainer.model.parameters()])


def outcome(folder, resume=None, **options):
    trainer = make(folder, **options)
    trainer.train(resume and str(resume))
    predicted = trainer.predict(trainer.eval_dataset)
    kept = ("step", "epoch", "loss", "grad_norm", "learning_rate", "eval_loss")
    logs = [{key: log[key] for key in kept if key in log} for log in trainer.state.log_history]
    return {
        "weights": sb.digest(weights(trainer)),
        "logs": logs,
        "predictions": sb.digest(predicted.predictions),
        "labels": sb.digest(predicted.label_ids),
        "loss": predicted.metrics["test_loss"],
    }


def outcomes(runs):
    """Several runs in one launch, since starting the ranks costs more than training."""
    return [outcome(**run) for run in runs]


def with_unseeded_head(folder):
    torch.manual_seed(dist.get_rank())
    make(folder, given={"model_init": None, "model": build()}).train()


def with_a_seed_for_each_rank(folder):
    make(folder, seed=dist.get_rank()).train()


def with_an_order_for_each_rank(folder):
    make(folder, given={"train_dataset": random.Random(dist.get_rank()).sample(rows(), 29)}).train()


def with_a_bad_row(folder):
    data = rows()
    data[11]["input_ids"] = None
    make(folder, given={"train_dataset": data}, train_sampling_strategy="sequential").train()


def without_use_cpu(folder):
    os.environ.update(LOCAL_RANK=str(dist.get_rank()), WORLD_SIZE="2")
    samebits.transformers.Trainer(build(), TrainingArguments(str(folder)))
