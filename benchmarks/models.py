"""Whole models under the PyTorch mode, against stock torch."""

import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
import transformers

import samebits as sb
import samebits.torch as sbt
from benchmarks.timing import AVX2_ONLY, peak_megabytes, print_table, race, share_and_milliseconds, threads
from benchmarks.workloads import WITHOUT_BFLOAT16_HARDWARE, WORKLOADS, Work


def _build(name: str) -> Work:
    warnings.simplefilter("ignore", FutureWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    return WORKLOADS[name]()


def _times(name: str, rounds: int) -> list[str]:
    work, cells = _build(name), []
    for count in (2, 1):
        with threads(count):
            times = race({"ours": work, "stock": work}, rounds, inside={"ours": sbt.invariant()})
        cells += share_and_milliseconds(times["ours"], times["stock"])
    return cells


def _peak_memory(name: str, invariant: bool) -> float:
    work = _build(name)
    return peak_megabytes(sbt.wrap(work) if invariant else work)


def _in_fresh_process(function: Callable[..., Any], name: str, argument: object) -> Any:
    environment = AVX2_ONLY if name == WITHOUT_BFLOAT16_HARDWARE else {}
    with patch.dict(os.environ, environment), multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, (name, argument))


def _rows(rounds: int) -> Iterator[list[str]]:
    for name in WORKLOADS:
        if name != WITHOUT_BFLOAT16_HARDWARE or sb.info()["isa"] == "avx512":
            ours, stock = (_in_fresh_process(_peak_memory, name, invariant) for invariant in (True, False))
            yield [name, *_in_fresh_process(_times, name, rounds), f"{ours / stock:.2f}"]


def run(rounds: int) -> None:
    header = ["Workload", "2 threads", "our ms", "1 thread", "our ms", "Peak memory"]
    print_table("PyTorch models", header, _rows(rounds))
