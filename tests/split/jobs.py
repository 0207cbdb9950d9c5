"""What the ranks run. It lives apart from the tests so that another process can import it."""

import os
import random
import runpy
import signal
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import samebits as sb
import samebits.torch as sbt

EXAMPLE = Path(__file__).parents[2] / "examples/train_anywhere.py"

# Rows and micro-batch size: idle ranks, a short last micro-batch, and shares that straddle subtrees.
SPLITS = [(1, 4), (5, 4), (13, 1), (23, 3), (32, 4)]


class Branching(nn.Module):
    """Only row 7 reaches `rare`, nothing reaches `unused`, and the parameters have three dtypes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Dropout(0.3), nn.Linear(9, 1))
        self.rare, self.unused = nn.Parameter(torch.rand(3)), nn.Parameter(torch.rand(2))
        self.wide, self.narrow = nn.Parameter(torch.rand(()).double()), nn.Parameter(torch.rand(1).bfloat16())
        self.frozen = nn.Parameter(torch.rand(1), requires_grad=False)

    def forward(self, ids):
        x = torch.from_numpy(sb.random.Stream(1).normal("x", (len(ids), 6), step=0, rows=ids))
        y = self.body(x)[:, 0] * self.wide.float() + self.narrow.float() + self.frozen
        return y + (torch.tensor(ids) == 7) * self.rare.sum() if 7 in ids else y


def loss_of(model):
    def loss_fn(ids):
        with sbt.seeded(model, 3, step=1, rows=ids):
            return model(ids).square().sum(), len(ids)

    return loss_fn


def tree_sum(values):
    """The documented order, from the bottom up: neighbours pair off, and an odd one waits."""
    while len(values) > 1:
        values = [sum(values[i + 1 : i + 2], values[i]) for i in range(0, len(values), 2)]
    return values[0]


def gradients(model):
    return {name: None if p.grad is None else sb.digest(p.grad) for name, p in model.named_parameters()}


def every_split():
    model = Branching()
    found = []
    for rows, micro_batch in SPLITS:
        loss = sbt.distributed.backward(model, loss_of(model), range(rows), micro_batch)
        found.append((sb.digest(loss), gradients(model)))
    return found


def predictions():
    model, seen = Branching().eval(), []

    def predict_fn(ids):
        seen.extend(ids)
        y = model(ids)
        return {"y": y, "more": (torch.tensor(ids), y.bfloat16()[:, None], y > 0, None, y[:, None][:, :0])}

    many = sbt.distributed.predict(model, predict_fn, [9, 3, 1, 7, 0, 2, 8, 6, 5, 4], micro_batch=2)
    return many, seen, sbt.distributed.predict(model, model, [4])


def gradient_forms():
    model = nn.Conv2d(3, 2, 2).to(torch.bfloat16, memory_format=torch.channels_last)
    nn.init.ones_(model.weight), nn.init.ones_(model.bias)
    model.bias.grad_dtype = torch.float32
    x = torch.arange(48).view(4, 3, 2, 2).bfloat16()
    sbt.distributed.backward(model, lambda ids: (model(x[ids]).sum(), 3), range(4), 2)
    return (
        model.weight.grad.stride() == model.weight.stride(),
        model.weight.grad.tolist(),
        model.bias.grad.tolist(),
    )


def many_parameters():
    """The list of used parameters outgrows the first message."""
    model = nn.ParameterList(torch.ones(()) for _ in range(4200))
    sbt.distributed.backward(model, lambda ids: (model[-1] * ids[0], 1), [2, 4], 1)
    return model[-1].grad.item(), model[0].grad


def bytes_sent(micro_batches):
    model, sent, send = nn.Linear(300, 100, bias=False), [], dist.isend
    nn.init.zeros_(model.weight)
    dist.isend = lambda x, **options: (sent.append(x.nbytes), send(x, **options))[1]
    sbt.distributed.backward(model, lambda ids: (model.weight.sum(), 1), range(micro_batches), 1)
    return sum(sent)


class Tables(nn.Module):
    """Tables that are large enough for their gradients to be kept as rows.

    Only row 7 reaches `rare`. Row 2 fills the gradient of `mixed`, and a few rows together most of `busy`.
    """

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.rare, self.mixed, self.busy = (nn.Embedding(4096, 64) for _ in range(4))
        self.wide, self.narrow = nn.Embedding(4096, 64).double(), nn.Embedding(4096, 64).bfloat16()
        self.out = nn.Linear(64, 1)

    def loss_fn(self, ids):
        tokens = torch.from_numpy(
            sb.random.Stream(1).integers("t", (len(ids), 120), high=4096, step=0, rows=ids)
        )
        few = tokens[:, :6] % 16 * 250
        x = self.words(few) + self.mixed(few) + self.wide(few).float() + self.narrow(few)
        x = x + self.busy(tokens).mean(1, keepdim=True) + (self.rare(few) if 7 in ids else 0)
        return self.out(x.tanh()).square().sum() + (self.mixed.weight.mean() if 2 in ids else 0), len(ids)


def table_gradients():
    model, found = Tables(), []
    for rows, micro_batch in [(2, 2), (13, 1), (60, 4)]:
        sbt.distributed.backward(model, model.loss_fn, range(rows), micro_batch)
        found.append(gradients(model))
    return found


def bytes_sent_for_a_table(tokens):
    model, sent, send = nn.Embedding(4096, 64, _weight=torch.zeros(4096, 64)), [], dist.isend
    dist.isend = lambda x, **options: (sent.append(x.nbytes), send(x, **options))[1]
    sbt.distributed.backward(model, lambda ids: (model(torch.arange(tokens)).sum(), 1), range(2), 1)
    return sum(sent)


def disagreements():
    """Each fault's message, and then the gradients of a sound step in the same group."""
    odd = dist.get_rank() == 1
    model, rows = Branching(), list(range(12))
    backward, loss_fn = sbt.distributed.backward, loss_of(model)
    shifted, larger = Branching(), Branching()
    shifted.rare.data += odd
    larger.unused = nn.Parameter(torch.ones(2 + odd))
    resting, counting = Branching().train(not odd), Branching()
    counting.register_buffer("level", torch.full((3,), dist.get_rank()))

    def on_another_torch():
        with mock.patch.object(torch, "__version__", f"2.{98 + odd}.0"):
            backward(model, loss_fn, rows)

    calls = {
        "mode": lambda: backward(resting, loss_of(resting), rows),
        "buffers": lambda: sbt.distributed.predict(counting, torch.tensor, rows),
        "torch": on_another_torch,
        "rows": lambda: backward(model, loss_fn, rows[::-1] if odd else rows),
        "fewer": lambda: backward(model, loss_fn, rows[odd:]),
        "none": lambda: backward(model, loss_fn, [] if odd else rows),
        "micro_batch": lambda: backward(model, loss_fn, rows, 2 + odd),
        "weights": lambda: backward(shifted, loss_of(shifted), rows),
        "model": lambda: backward(larger, loss_of(larger), rows),
        "raises": lambda: backward(model, lambda ids: 1 / 0 if odd else loss_fn(ids), rows),
        "function": lambda: (
            sbt.distributed.predict(model, torch.tensor, rows, 4) if odd else backward(model, loss_fn, rows)
        ),
        "shapes": lambda: sbt.distributed.predict(model, lambda ids: torch.ones(len(ids), 2 + odd), rows, 4),
    }
    messages = {}
    for name, call in calls.items():
        try:
            call()
        except Exception as error:
            messages[name] = f"{type(error).__name__}: {error}"
    backward(model, loss_fn, rows)
    return messages, gradients(model)


def rank_1_dies():
    model = Branching()
    dist.barrier()

    def loss_fn(ids):
        if dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return loss_of(model)(ids)

    sbt.distributed.backward(model, loss_fn, range(12))


def rank_1_stays_away(flag, group):
    if dist.get_rank() == 1:
        while not flag.exists():
            time.sleep(0.05)
        return
    try:
        model = Branching()
        sbt.distributed.backward(model, loss_of(model), range(8), group=group)
    finally:
        flag.touch()


def example(*arguments):
    script = runpy.run_path(str(EXAMPLE))
    return script["train"](script["parse"](arguments))


class Noisy:
    """Augmentation as people write it, on the three global generators."""

    def __len__(self):
        return 10

    def __getitem__(self, row):
        return torch.cat([torch.randn(20) + row, torch.tensor([random.random(), np.random.rand()])])
