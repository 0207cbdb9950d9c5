"""What the trainer cannot keep apart from the world size or the CPU, each refused before the first step."""

import os
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn
from transformers import TrainingArguments
from transformers.training_args import OptimizerNames

from samebits._support.errors import UnsupportedError
from samebits.torch._internals import BatchNorm
from samebits.torch.distributed._peers import Peers

_OPTIMISERS = ("adamw_torch", "adamw_torch_fused", "adafactor", "adagrad", "rmsprop", "sgd")
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_DATA_PARALLEL = "Use plain data parallelism, with one process for each device"
# Stock's loop calls these, and ours does not.
_UNUSED_METHODS = {
    "training_step": "Override compute_loss instead",
    "get_batch_samples": "Override compute_loss, or change the data collator",
    "get_resumed_dataloader": "The trainer skips the trained batches itself",
    "_get_train_sampler": 'Order the dataset yourself, and use train_sampling_strategy="sequential"',
}


def refuse(what: str, way_out: str) -> UnsupportedError:
    return UnsupportedError(f"samebits.transformers.Trainer does not cover {what}.\n{way_out}.")


def check_arguments(args: TrainingArguments) -> None:
    for is_used, what, way_out in _settings(args):
        if is_used:
            raise refuse(what, way_out)


def _settings(args: TrainingArguments) -> Iterator[tuple[Any, str, str]]:
    def launched_with(name: str) -> bool:
        return os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true"

    yield args.fsdp or launched_with("FSDP"), "FSDP", _DATA_PARALLEL
    yield args.deepspeed or launched_with("DEEPSPEED"), "DeepSpeed", _DATA_PARALLEL
    yield launched_with("MEGATRON_LM"), "Megatron-LM", _DATA_PARALLEL
    yield args.parallelism_config or launched_with("PARALLELISM_CONFIG"), "parallelism_config", _DATA_PARALLEL
    yield args.n_gpu > 1, "DataParallel", "Start one process for each GPU, with torchrun or accelerate launch"
    yield args.device.type not in ("cpu", "cuda"), f"the device {args.device}", "Pass use_cpu=True"
    yield args.auto_find_batch_size, "auto_find_batch_size", "Memory follows micro_batch, so lower that"
    yield args.mixed_precision in ("fp16", "fp8"), f"{args.mixed_precision} training", "Use bf16=True"
    yield args.torch_compile, "torch_compile", "Leave it out"
    yield args.use_liger_kernel, "use_liger_kernel", "Leave it out"
    yield args.ignore_data_skip, "ignore_data_skip", "Leave it out: skipping loads no data"
    yield (
        args.optim not in _OPTIMISERS,
        f"optim={OptimizerNames(args.optim).value!r}",
        f"Use one of {', '.join(_OPTIMISERS)}",
    )
    for name in ("split_batches", "dispatch_batches"):
        yield getattr(args.accelerator_config, name), name, "Leave it out: each rank loads its own rows"
    yield (
        args.train_sampling_strategy not in ("random", "sequential", "group_by_length"),
        f"train_sampling_strategy={args.train_sampling_strategy!r}",
        'Use "random", "sequential" or "group_by_length"',
    )
    # Each process would train alone, on a fraction of the global batch.
    launched = int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1
    processes = max(launched, Peers(None).size)
    yield (
        processes > args.world_size,
        f"{processes} processes whose TrainingArguments see {args.world_size}",
        "On CPUs, pass use_cpu=True",
    )


def check_subclass(kind: type, ours: type) -> None:
    for name, way_out in _UNUSED_METHODS.items():
        if getattr(kind, name) is not getattr(transformers.Trainer, name):
            raise refuse(f"{kind.__name__}'s own {name}", way_out)
    others = kind.__mro__[kind.__mro__.index(ours) + 1 :]
    for other in others[: others.index(transformers.Trainer)]:
        for name in ("_run_epoch", "evaluation_loop", "_get_dataloader"):
            if name in vars(other):
                raise refuse(f"{other.__name__}'s own {name}", "Override compute_loss or prediction_step")


def check_data(dataset: Any, collator: Any) -> None:
    if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise refuse(
            f"iterable datasets, such as this {type(dataset).__name__}",
            "Rows need ids, so pass a dataset with __len__ and __getitem__",
        )
    attributes = getattr(collator, "__dict__", {})
    # Hugging Face's collators make a generator from their seed at the first call.
    is_seeded = "generator" in attributes and attributes.get("seed") is not None
    if is_seeded or any(isinstance(value, _GENERATORS) for value in attributes.values()):
        raise refuse(
            f"a collator with a seed or a generator of its own, such as this {type(collator).__name__}",
            "Leave it out: the trainer seeds the global generators for each micro-batch",
        )


def check_model(model: nn.Module) -> None:
    if getattr(model, "is_distributed_loading_by_transformers", False):
        raise refuse("a model that is sharded among the ranks", _DATA_PARALLEL)
    if any(isinstance(module, nn.DataParallel) for module in model.modules()):
        raise refuse("DataParallel", "Pass the plain model")
    if method := getattr(model, "quantization_method", None):
        raise refuse(
            f"a model that is quantised by {getattr(method, 'value', method)}", "Load it in bfloat16"
        )


def check_batch_norm(model: nn.Module) -> None:
    """Of a model in training mode. The usual way out, `.eval()`, would be undone at every step."""
    for path, module in model.named_modules():
        if isinstance(module, BatchNorm) and module.training:
            raise refuse(
                f"a batch norm in training mode, such as {path or 'the model'}, which mixes a batch's rows",
                "Use LayerNorm or GroupNorm, or override the model's train() to leave it in eval mode: "
                "the trainer calls train() at every step",
            )


def check_ranks_agree(settings: dict[str, Any]) -> None:
    first, *others = Peers(None).gather(settings)
    for rank, other in enumerate(others, 1):
        for key, value in first.items():
            if other[key] != value:
                raise ValueError(
                    f"the ranks disagree about {key}: rank 0 has {value!r}, and rank {rank} has "
                    f"{other[key]!r}. Give every rank the same arguments and the whole dataset."
                )
