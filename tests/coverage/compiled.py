"""Runs PyTorch's own op and module samples through `compile` and `wrap`, forward and backward.

    python tests/coverage/compiled.py [--samples N] [--only REGEX] [--dtype NAME]

It prints a JSON verdict for each entry: what the compiler logged, and where the two differ.
"""

import argparse
import copy
import json
import logging
import re
import sys
import warnings
from contextlib import nullcontext
from functools import partial

import torch
from sweep import UNINITIALISED, _digest, _run, _thinned, entries
from torch.testing._internal.common_utils import set_rng_seed
from torch.testing._internal.opinfo.core import OpInfo

import samebits.torch as sbt


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Notes(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage().partition(" ")[2])


def _converted(dtype, x):
    return x.to(dtype, copy=True) if x.dtype is torch.float32 else copy.deepcopy(x)


def _layouts(outputs):
    tensors = [y for y in outputs if isinstance(y, torch.Tensor) and y.layout is torch.strided and y.numel()]
    return [[stride for stride, size in zip(y.stride(), y.shape, strict=True) if size > 1] for y in tensors]


def judge(name, make_cases, limit, dtype):
    verdict, compiled = {"wrong": [], "layouts": []}, None
    set_rng_seed(0)
    for number, (make, *inputs) in _thinned(list(enumerate(make_cases())), limit):
        target = make()
        if isinstance(target, OpInfo):  # its samples share one model, so that plans meet other sizes
            compiled = compiled or sbt.compile(Call(target.op))
            eager = sbt.wrap(Call(target.op))
        else:
            compiled, eager = sbt.compile(make().to(dtype)), sbt.wrap(target.to(dtype))
        block = torch.no_grad if number % 3 == 2 else nullcontext
        run = partial(_run, block=block, convert=partial(_converted, dtype))
        try:
            expected = run((lambda model=eager: model, *inputs))
        except Exception:
            continue
        try:
            got = run((lambda model=compiled: model, *inputs))
            if not UNINITIALISED.match(name.split()[1]) and _digest(got) != _digest(expected):
                verdict["wrong"].append(f"sample {number}: other bits")
            if _layouts(got[0]) != _layouts(expected[0]):
                verdict["layouts"].append(f"sample {number}: {_layouts(got[0])}, not {_layouts(expected[0])}")
        except Exception as error:
            verdict["wrong"].append(f"sample {number}: {type(error).__name__}: {error}")
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2, help="at most this many for each entry")
    parser.add_argument("--only", default="", help="entries whose names match")
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    log, notes, verdicts = logging.getLogger("samebits.torch.compile"), Notes(), {}
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    for name, make_cases in entries():
        if re.search(options.only, name):
            print(name, file=sys.stderr, flush=True)
            notes.lines = []
            verdict = judge(name, make_cases, options.samples, getattr(torch, options.dtype))
            verdicts[name] = {**verdict, "log": notes.lines}
    json.dump(verdicts, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
