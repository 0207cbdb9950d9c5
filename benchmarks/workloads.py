"""The PyTorch workloads. Each builder gives a function that does one unit of work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESNET = "microsoft/resnet-50"

Work = Callable[[], Any]


def tokens(rows: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (rows, length))


def _minilm(rows: int, length: int) -> Work:
    model, ids = AutoModel.from_pretrained(MINILM), tokens(rows, length)
    return partial(model, ids, attention_mask=torch.ones_like(ids))


def _recurrent(kind: type[nn.Module], inputs: int, hidden: int, steps: int, rows: int) -> Work:
    return partial(kind(inputs, hidden), torch.randn(steps, rows, inputs))


def _prefill() -> Work:
    return partial(AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.bfloat16), tokens(1, 128))


def next_token(model: Any, stepping: Any = None) -> Work:
    """`model` reads 64 tokens. The work is one more, by `stepping` if that is given."""
    ids = tokens(1, 65)
    cache, last = model(ids).past_key_values, ids[:, -1:].clone()
    cache.crop(-1)

    def step() -> None:
        (stepping or model)(last, past_key_values=cache)
        cache.crop(-1)

    return step


def _decoding(name: str, dtype: torch.dtype) -> Work:
    return next_token(AutoModelForCausalLM.from_pretrained(name, dtype=dtype))


def _resnet() -> Work:
    model = AutoModelForImageClassification.from_pretrained(RESNET)
    return partial(model, torch.randn(8, 3, 224, 224))


def training_step(model: nn.Module, x: torch.Tensor, fused: bool = False) -> Work:
    optimiser = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=fused)

    @torch.enable_grad()
    def step() -> None:
        optimiser.zero_grad()
        model(x)[0].square().mean().backward()
        optimiser.step()

    return step


def _minilm_training(fused: bool) -> Work:
    return training_step(AutoModel.from_pretrained(MINILM), tokens(16, 64), fused)


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )


WITHOUT_BFLOAT16_HARDWARE = "SmolLM2 bfloat16, 128-token prefill, both sides held to AVX2"

WORKLOADS: dict[str, Callable[[], Work]] = {
    **{
        f"{kind.__name__} {inputs} -> {hidden}, {steps} steps, {rows} row{'s' * (rows > 1)}": partial(
            _recurrent, kind, inputs, hidden, steps, rows
        )
        for inputs, hidden, steps, rows in ((5, 64, 30, 1), (5, 64, 30, 256), (128, 256, 100, 64))
        for kind in (nn.LSTM, nn.GRU)
    },
    "MiniLM, 32 x 128 tokens": partial(_minilm, 32, 128),
    "MiniLM, 1 x 16 tokens": partial(_minilm, 1, 16),
    "SmolLM2 bfloat16, 128-token prefill": _prefill,
    WITHOUT_BFLOAT16_HARDWARE: _prefill,
    "SmolLM2 float32, one cached token": partial(_decoding, SMOLLM, torch.float32),
    "SmolLM2 bfloat16, one cached token": partial(_decoding, SMOLLM, torch.bfloat16),
    "distilgpt2, one cached token": partial(_decoding, "distilbert/distilgpt2", torch.float32),
    "resnet-50, 8 images": _resnet,
    "MiniLM training step, 16 x 64 tokens": partial(_minilm_training, False),
    "MiniLM training step, 16 x 64 tokens, fused AdamW": partial(_minilm_training, True),
    "CNN training step, 64 images of 32 x 32": lambda: training_step(cnn(), torch.randn(64, 3, 32, 32)),
    "LSTM 5 -> 64 training step, 256 rows": lambda: training_step(nn.LSTM(5, 64), torch.randn(30, 256, 5)),
    "LSTM 128 -> 256 training step, 64 rows": lambda: training_step(
        nn.LSTM(128, 256), torch.randn(100, 64, 128)
    ),
}
