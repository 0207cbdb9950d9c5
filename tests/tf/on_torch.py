"""Checks every model on Keras's torch backend, which needs a process of its own. Prints each name."""

import contextlib

import keras
import numpy as np
import torch
from tf.models import LAYERS, build
from variation import ISAS, using

import samebits.torch as sbt


def outputs(model, x, block=sbt.invariant):
    with block(), torch.no_grad():
        return [y.numpy() for y in keras.tree.flatten(model(x))]


def same(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def check(name):
    model, x = build(name)
    whole = outputs(model, x)
    for ours, stock in zip(whole, outputs(model, x, contextlib.nullcontext), strict=True):
        np.testing.assert_allclose(ours, stock, 1e-5, 1e-5)
    for rows in ([4], [8, 0], [*range(9)] * 4):
        assert same(outputs(model, x[rows]), [y[rows] for y in whole]), f"{name} depends on the batch"
    with using(isa=ISAS[0], threads=3):
        assert same(outputs(model, x), whole), f"{name} depends on the instruction set or the threads"
    with sbt.invariant():
        assert same(keras.tree.flatten(model.predict(x, batch_size=2, verbose=0)), whole), name
    assert not same(outputs(model, np.roll(x, 1, 0)), whole)


if __name__ == "__main__":
    assert keras.backend.backend() == "torch"
    for name in LAYERS:
        check(name)
        print(name)
