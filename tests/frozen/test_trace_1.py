"""Op-trace format 1. The stored files are one model on stock torch, under two CPU capabilities."""

import gzip
import json
import sys
from pathlib import Path

import numpy as np

from samebits._audit.trace.file import read, write
from samebits._cli import main

STORED = Path(__file__).with_name("stored")
DEFAULT, AVX2 = (str(STORED / f"op-trace-1-{name}.trace") for name in ("default", "avx2"))
MODEL = """\
import torch

layer = torch.nn.Linear(16, 16)
layer.weight.data, layer.bias.data = torch.eye(16) / 4, torch.arange(16.0) / 8


def predict(x):
    h = layer(x).clamp(min=-0.5)
    return torch.softmax(h.sum(1, keepdim=True) / 64 + h, 1)
"""
X = (np.arange(128).reshape(8, 16) * 37 % 23 - 11).astype(np.float32)  # all is exact, up to the softmax


def test_stored_traces_are_compared(capsys):
    assert main(["trace", "diff", DEFAULT, DEFAULT]) == 0
    capsys.readouterr()
    assert main(["trace", "diff", DEFAULT, AVX2, "--json"]) == 1
    [finding] = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["op"], finding["line"]) == ("op", "aten._softmax", "frozen.py:9")


def test_a_trace_is_written_as_it_was(tmp_path):
    write(read(AVX2), str(tmp_path / "again"))
    assert gzip.decompress((tmp_path / "again").read_bytes()) == gzip.decompress(Path(AVX2).read_bytes())


def test_a_new_trace_lines_up_with_a_stored_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("frozen.py").write_text(MODEL)
    np.save("x.npy", X)
    assert main(["trace", "record", "frozen.py:predict", "x.npy", "--out", "new"]) == 0
    new, old = read("new"), read(AVX2)
    assert (new.inputs, new.weights, new.steps[:-1]) == (old.inputs, old.weights, old.steps[:-1])
    assert new.steps[-1][:5] == old.steps[-1][:5]
