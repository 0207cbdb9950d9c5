"""Seeded training runs, from the initial weights to the last step.

    python tests/workloads/runs.py STEPS NAME...

prints each run's losses and the digest of its weights.
"""

import json
import sys

import torch
import torch.nn.functional as F
from torch import nn

import samebits as sb
import samebits.torch as sbt


def minilm():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    path = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["Profits rose", "Sales fell sharply", "A record year", "The firm failed"]
    inputs = AutoTokenizer.from_pretrained(path)(texts, padding=True, return_tensors="pt")
    model = AutoModelForSequenceClassification.from_pretrained(path).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    return model, optimiser, lambda: model(**inputs, labels=torch.tensor([1, 0, 1, 0])).loss


def lstm():
    model = nn.ModuleList([nn.LSTM(3, 48, 2, batch_first=True, dropout=0.1), nn.Linear(48, 1)])

    def loss():
        x = torch.randn(32, 12, 3)
        return F.mse_loss(model[1](model[0](x)[0][:, -1]), x[:, -2:, :1].sum(1))

    return model, torch.optim.Adam(model.parameters(), 0.02), loss


def cnn():
    model = nn.Sequential(
        *(nn.Conv2d(1, 12, 3, padding=1), nn.BatchNorm2d(12), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(12, 24, 3, stride=2), nn.GroupNorm(4, 24), nn.SiLU(), nn.AdaptiveAvgPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(96, 4)),
    )
    patterns = torch.randn(4, 1, 20, 20)

    def loss():
        labels = torch.randint(4, (32,))
        return F.cross_entropy(model(patterns[labels] + torch.randn(32, 1, 20, 20)), labels)

    return model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4), loss


RUNS = {"minilm": minilm, "lstm": lstm, "cnn": cnn}


def train(name, steps, block=sbt.invariant):
    losses = []
    with block():
        torch.manual_seed(0)
        model, optimiser, next_loss = RUNS[name]()
        for _ in range(steps):
            optimiser.zero_grad()
            loss = next_loss()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
    weights = torch.cat([value.flatten().float() for value in model.state_dict().values()])
    return {"losses": losses, "weights": sb.digest(weights)}


if __name__ == "__main__":
    json.dump({name: train(name, int(sys.argv[1])) for name in sys.argv[2:]}, sys.stdout)
