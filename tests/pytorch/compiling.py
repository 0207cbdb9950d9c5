"""What the tests of `compile` share."""

import copy
import logging
from contextlib import contextmanager

import torch
from bits import assert_same_bits
from torch import nn
from torch.utils._pytree import tree_leaves

import samebits.torch as sbt

PLAN = "runs as a plan"

# pytest listens to each logger that does not propagate, and Dynamo would then write out all its graphs.
logging.getLogger("torch.__trace").propagate = True


class Call(nn.Module):
    """A module of `function(self, *inputs)`, with these members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is torch.Tensor
            self.register_buffer(name, member) if is_buffer else setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


@contextmanager
def logged():
    """Gives what the compiler says: a line for each compilation and each declined call."""
    lines, log, handler = [], logging.getLogger("samebits.torch.compile"), logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage().partition(" ")[2])
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield lines
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def twins(model, **options):
    """A compiled and a wrapped model, each with its own weights and buffers."""
    return sbt.compile(model, **options), sbt.wrap(copy.deepcopy(model))


def layout(x):
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def assert_alike(got, expected):
    for mine, theirs in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert_same_bits(mine, theirs)
            assert (layout(mine), mine.requires_grad) == (layout(theirs), theirs.requires_grad)
        else:
            assert mine == theirs


def assert_same_run(run, models):
    """`run(model)` gives the same for both, and leaves them, their gradients and the generator alike."""
    found = []
    for model in models:
        torch.manual_seed(5)
        result = run(model)
        gradients = [parameter.grad for parameter in model.parameters()]
        found.append([result, model.state_dict(), gradients, torch.rand(1)])
    assert_alike(*found)
