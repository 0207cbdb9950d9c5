"""Tiny models with random weights, whose digests must be the same on every device.

    python tests/cuda/models.py DEVICE [NAME...]

compares that device with the CPU, prints the digests as JSON, and fails if any differs.
"""

import json
import sys

import torch
import torch.nn.functional as F
from torch import nn

import samebits as sb
import samebits.torch as sbt

STEPS = 3
_SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}


def _tokens():
    mask = torch.arange(7) < torch.tensor([[7], [4], [6]])
    return {"input_ids": torch.randint(1, 37, (3, 7)) * mask, "attention_mask": mask.long()}


def bert():
    """With dropout, on its attention weights too."""
    import transformers

    config = transformers.BertConfig(vocab_size=37, max_position_embeddings=8, num_labels=3, **_SIZES)
    batch = {**_tokens(), "labels": torch.tensor([2, 0, 1])}
    return transformers.BertForSequenceClassification(config), batch


def llama():
    """Its heads share keys in pairs."""
    import transformers

    config = transformers.LlamaConfig(vocab_size=37, num_key_value_heads=2, **_SIZES)
    batch = _tokens()
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return transformers.LlamaForCausalLM(config), batch


class _Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(5, 8, 2, batch_first=True, dropout=0.2), nn.Linear(8, 1)

    def forward(self, x, labels):
        logits = self.head(self.lstm(x)[0][:, -1])
        return {"logits": logits, "loss": F.mse_loss(logits, labels)}


def lstm():
    return _Forecaster(), {"x": torch.randn(3, 6, 5), "labels": torch.randn(3, 1)}


class _Classifier(nn.Sequential):
    def forward(self, x, labels):
        logits = super().forward(x)
        return {"logits": logits, "loss": F.cross_entropy(logits, labels)}


def cnn():
    model = _Classifier(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 6, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)),
    )
    return model, {"x": torch.randn(3, 3, 10, 10), "labels": torch.tensor([2, 0, 1])}


MODELS = {model.__name__: model for model in (bert, llama, lstm, cnn)}


def run(name, device):
    """The logits in evaluation, each step's loss, and the state after the steps. As users would write it."""
    torch.manual_seed(0)
    model, batch = MODELS[name]()
    model, batch = model.to(device), {key: x.to(device) for key, x in batch.items()}
    with torch.no_grad():
        results = {"logits": model.eval()(**batch)["logits"]}
    optimiser = torch.optim.AdamW(model.train().parameters(), lr=0.01)
    for step in range(STEPS):
        optimiser.zero_grad()
        results[f"loss {step}"] = loss = model(**batch)["loss"]
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    results["state"] = torch.cat([x.reshape(-1).double() for x in model.state_dict().values()])
    assert all(x.device.type == torch.device(device).type for x in results.values())
    return {what: x.detach().cpu() for what, x in results.items()}


def digests(name, device):
    with sbt.invariant():
        return {what: sb.digest(x) for what, x in run(name, device).items()}


def main(device, *names):
    found = {name: {where: digests(name, where) for where in ("cpu", device)} for name in names or MODELS}
    print(json.dumps(found, indent=1))
    return any(both["cpu"] != both[device] for both in found.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
