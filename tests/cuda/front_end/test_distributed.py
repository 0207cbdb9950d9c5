"""Two ranks with a device each give the bits of one process on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from bits import assert_same_bits
from cuda.front_end import rank
from cuda.front_end.support import needs_two_devices


def _assert_as_alone(results):
    for got, wanted in zip(results, rank.job("cpu"), strict=True):
        assert_same_bits(got, wanted)


def test_without_a_process_group():
    _assert_as_alone(rank.job("cuda"))


@needs_two_devices
def test_over_gloo_and_nccl(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "cuda.front_end.rank", tmp_path]
    ranks = [subprocess.Popen([*command, str(number)], env=environment) for number in range(2)]
    try:
        assert [process.wait(240) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    for number in range(2):
        by_backend = torch.load(tmp_path / f"{number}.pt")
        assert len(by_backend) == 4
        for results in by_backend.values():
            _assert_as_alone(results)
