"""Plants one fault in each of four kernels, and prints the sweep's verdicts on them and on a sound one."""

import dataclasses
import json
import sys

import sweep
import torch

from samebits.torch._table import ENTRIES


def nudged(y):
    return y.nextafter(torch.full_like(y, torch.inf))


FAULTS = {
    "exp": lambda x, y: y * 1.001,
    "atan": lambda x, y: y if x.is_contiguous() else nudged(y),
    "asinh": lambda x, y: y if torch.get_num_threads() == 1 else nudged(y),
    "tan": lambda x, y: {}["planted"],
    "tanh": lambda x, y: y,
}


def plant(name, fault):
    sound = ENTRIES[name]
    ENTRIES[name] = dataclasses.replace(sound, handler=lambda x: fault(x, sound.handler(x)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, fault in FAULTS.items():
        plant(name, fault)
    cases = dict(sweep.entries())
    json.dump({name: sweep.judge(f"op {name}", cases[f"op {name}"], 3, True) for name in FAULTS}, sys.stdout)
