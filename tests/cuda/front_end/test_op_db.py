"""PyTorch's own op and module samples have the CPU's bits on CUDA, forward and backward, or are refused."""

import re
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch

import samebits as sb
import samebits.torch as sbt

pytestmark = pytest.mark.slow

SAMPLES = 2
# Their samples do not survive a move: they name the CPU, or read the storage around a view.
_ON_THE_HOST = re.compile(r"op (tensor_split|to|as_strided.partial_views)$")
_REFUSED = {"op hash_tensor", "op renorm", "op unique_consecutive"}  # as docs/pytorch.md lists them


def _on_gpu(make, args, kwargs):
    def make_there():
        function = make()
        return function.cuda() if isinstance(function, torch.nn.Module) else function

    return make_there, args, {**kwargs, "device": "cuda"} if "device" in kwargs else kwargs


def _judge(sweep, name, make_cases):
    """A verdict on each sample that runs on the CPU."""
    sweep.set_rng_seed(0)
    for case in sweep._thinned(make_cases(), SAMPLES):
        try:
            expected = sweep._digest(sweep._run(case, sbt.invariant))
        except Exception:  # the sweep on the CPU judges these
            continue
        try:
            found = sweep._run(
                _on_gpu(*case), sbt.invariant, partial(torch.Tensor.to, device="cuda", copy=True)
            )
            is_same = sweep.UNINITIALISED.match(name.split()[1]) or sweep._digest(found) == expected
            yield "same" if is_same else "differs"
        except sb.UnsupportedError:
            yield "refused"
        except Exception as error:
            yield f"{type(error).__name__}: {error}"[:300]


def test_every_entry(monkeypatch):
    # By its folder: an installed package may be called `coverage` too.
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "coverage")
    import sweep

    with warnings.catch_warnings(action="ignore"):
        verdicts = [
            (name, verdict)
            for name, make_cases in sweep.entries()
            if not _ON_THE_HOST.match(name)
            for verdict in _judge(sweep, name, make_cases)
        ]
    print(Counter(verdict for _, verdict in verdicts))
    assert [pair for pair in verdicts if pair[1] not in ("same", "refused")] == []
    assert {name for name, verdict in verdicts if verdict == "refused"} == _REFUSED
    assert len(verdicts) > 1000
