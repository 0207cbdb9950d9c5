"""`samebits trace` on Keras models and TensorFlow's functions."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from samebits._cli import main

MODEL = """\
import keras
import tensorflow as tf

layers = [keras.layers.Embedding(9, 4, name="table"), keras.layers.Dense(3, name="head")]
model = keras.Sequential([keras.Input((5,), dtype="int32"), *layers])
{change}

def predict(x):
    return tf.{last}(model(x))
"""


@pytest.mark.parametrize("flags", [[], ["--invariant"]])
def test_the_causes_are_told_apart(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    np.save("x.npy", np.arange(20).reshape(4, 5) % 9)

    def record(out, change="", last="tanh"):
        Path("traced.py").write_text(MODEL.format(change=change, last=last))
        assert main(["trace", "record", "traced.py:predict", "x.npy", *flags, "--out", out]) == 0

    def causes(**changes):
        record("b", **changes)
        capsys.readouterr()
        status = main(["trace", "diff", "a", "b", "--json"])
        findings = json.loads(capsys.readouterr().out)["findings"]
        assert status == bool(findings)
        return [(each["kind"], each["op"] or each["module"].split("/")[1]) for each in findings]

    record("a")
    assert causes() == []
    assert causes(last="sigmoid") == [("sequence", "Tanh")]
    for layer, name in enumerate(("table", "head")):
        change = f"w = model.layers[{layer}].weights[0]; w.assign(w * 2)"
        assert causes(change=change) == [("weights", name)]
