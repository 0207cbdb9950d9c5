"""Train on any number of processes, stop, resume on another number, and end with the same weights.

    python examples/train_anywhere.py
    torchrun --nproc-per-node 3 examples/train_anywhere.py
    torchrun --nproc-per-node 2 examples/train_anywhere.py --checkpoint run.pt --kill-at 11
    torchrun --nproc-per-node 3 examples/train_anywhere.py --checkpoint run.pt

All that finish print one digest. With --stock, DistributedDataParallel prints another for each world size.
The model forecasts the S&P 500's next daily return from windows of 5 to 30 days. The prices come with the
`arch` package, and --model transformer needs `transformers`.
"""

import argparse
import hashlib
import os
import signal
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from arch.data import sp500
from torch import nn

import samebits as sb
import samebits.torch as sbt

SEED = 2024
LONGEST = 30
FEATURES = 3


class Windows:
    """Row i is the days before day i + LONGEST, padded on the right, with that day's return as its target."""

    def __init__(self):
        prices = sp500.load()
        # NumPy's log differs from one CPU to another.
        close, high, low, opening = (
            sb.log(prices[name].to_numpy()) for name in ("Close", "High", "Low", "Open")
        )
        days = np.stack([np.diff(close), (high - low)[1:], (close - opening)[1:]], 1)
        self.days = torch.from_numpy(100 * days).float()
        self.lengths = sb.random.Stream(SEED).integers("length", len(self), step=0, low=5, high=LONGEST + 1)

    def __len__(self):
        return len(self.days) - LONGEST

    def __getitem__(self, row):
        day, length = row + LONGEST, int(self.lengths[row])
        window = nn.functional.pad(self.days[day - length : day], (0, 0, 0, LONGEST - length))
        return window + 0.01 * torch.randn(window.shape), length, self.days[day, 0]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, 16, num_layers=2, dropout=0.2)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(16, 1)

    def forward(self, windows, lengths):
        _, (last, _) = self.lstm(sbt.rnn.pack(windows, lengths))
        return self.head(self.dropout(last[-1])).squeeze(1)


class Transformer(nn.Module):
    """A small BERT with its default dropout. Its word embeddings and its pooler go unused."""

    def __init__(self):
        from transformers import BertConfig, BertModel

        super().__init__()
        self.embed = nn.Linear(FEATURES, 16)
        self.bert = BertModel(
            BertConfig(
                vocab_size=2,
                hidden_size=16,
                num_hidden_layers=2,
                num_attention_heads=2,
                intermediate_size=32,
                max_position_embeddings=LONGEST,
            )
        )
        self.head = nn.Linear(16, 1)

    def forward(self, windows, lengths):
        mask = torch.arange(windows.shape[1]) < lengths[:, None]
        states = self.bert(inputs_embeds=self.embed(windows), attention_mask=mask).last_hidden_state
        return self.head(states[torch.arange(len(lengths)), lengths - 1]).squeeze(1)


MODELS = {"lstm": Recurrent, "transformer": Transformer}


def squared_error(model, dataset, ids, step):
    windows, lengths, targets = sbt.data.collate([dataset[row, step] for row in ids]).data
    return (model(windows, lengths) - targets).square().sum()


def invariant_step(model, optimizer, dataset, batch):
    def loss_fn(ids):
        with sbt.seeded(model, SEED, step=batch.step, rows=ids):
            return squared_error(model, dataset, ids, batch.step), len(ids)

    loss = sbt.distributed.backward(model, loss_fn, batch.ids, micro_batch=4)
    with sbt.invariant():
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return loss.item()


def stock_step(model, optimizer, dataset, batch):
    ids = batch.ids[dist.get_rank() :: dist.get_world_size()] if dist.is_initialized() else batch.ids
    optimizer.zero_grad()
    loss = squared_error(model, dataset, ids, batch.step) / len(ids)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.item()


def save_atomically(state, path):
    """A crash at any moment leaves either the old checkpoint or the new one."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def train(options):
    """Gives the digest of the final weights."""
    rank = dist.get_rank() if dist.is_initialized() else 0
    with sbt.invariant():  # so that the initial weights do not depend on the CPU either
        torch.manual_seed(SEED)
        model = MODELS[options.model]()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    dataset = sbt.data.Dataset(Windows(), seed=SEED)
    sampler = sbt.data.Sampler(len(dataset), 26, seed=SEED, epochs=100)
    if options.checkpoint and options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        sampler.load_state_dict(saved["sampler"])

    runner, take_step = model, stock_step if options.stock else invariant_step
    if options.stock and dist.is_initialized():
        runner = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    for batch in sampler:
        if batch.step >= options.steps:
            break
        if batch.step == options.kill_at and rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        loss = take_step(runner, optimizer, dataset, batch)
        if rank == 0:
            print(f"step {batch.step:3}  loss {loss:.6f}", flush=True)
            if options.checkpoint and (batch.step + 1) % options.save_every == 0:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                save_atomically(
                    {**state, "sampler": sampler.state_dict(after=batch.step)}, options.checkpoint
                )
    return hashlib.sha256("".join(map(sb.digest, model.state_dict().values())).encode()).hexdigest()


def parse(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", choices=MODELS, default="lstm")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--checkpoint", type=Path, help="resume from this file if it exists, and save to it")
    parser.add_argument("--save-every", type=int, default=4, metavar="STEPS")
    parser.add_argument("--kill-at", type=int, metavar="STEP", help="kill rank 0 as this step begins")
    parser.add_argument("--stock", action="store_true", help="train with DistributedDataParallel instead")
    options = parser.parse_args(arguments)
    if options.save_every < 1:
        parser.error("--save-every must be at least 1")
    if options.checkpoint and not options.checkpoint.parent.is_dir():
        parser.error(f"there is no folder {options.checkpoint.parent} for the checkpoint")
    return options


def main():
    options = parse()
    if "RANK" in os.environ:  # set by torchrun
        dist.init_process_group("gloo")
    digest = train(options)
    if os.environ.get("RANK", "0") == "0":
        print(f"weights {digest}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
