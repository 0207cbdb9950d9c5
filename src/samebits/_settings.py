"""Threads and instruction set. Neither changes a result."""

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samebits import _core
from samebits._support import cgroups
from samebits._support.startup import brief_errors_for_the_command

__version__ = "0.1.0"
CONTRACT_VERSION = 1

_ISAS = ("scalar", "avx2", "avx512", "neon")


def set_num_threads(n: int) -> None:
    """Use `n` threads from now on, in the whole process."""
    try:
        count = operator.index(n)
    except TypeError:
        raise TypeError(f"the thread count must be an integer, not {n!r}") from None
    if not 1 <= count <= _core.MAX_THREADS:
        raise ValueError(f"the thread count must be from 1 to {_core.MAX_THREADS}, not {count}")
    _core.set_thread_count(count, True)


def info() -> dict[str, Any]:
    """The library and contract versions, the instruction sets in use and available, and the threads."""
    return {
        "version": __version__,
        "contract": CONTRACT_VERSION,
        "isa": _core.current_isa(),
        "available_isas": _core.available_isas(),
        "threads": _core.thread_count(),
    }


@contextmanager
def using(isa: str | None = None, threads: int | None = None) -> Iterator[None]:
    """For tests: these settings, in the whole process. Afterwards, the thread count is a default again."""
    isa_before, threads_before = _core.current_isa(), _core.thread_count()
    _core.select_isa(isa or isa_before)
    _core.set_thread_count(threads or threads_before, threads is not None)
    try:
        yield
    finally:
        _core.select_isa(isa_before)
        _core.set_thread_count(threads_before, False)


def _default_thread_count() -> int:
    # Launchers such as torchrun set OMP_NUM_THREADS so that their processes share the cores.
    # It may list a count for each level of nesting.
    shared = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if shared.isdecimal() and int(shared) > 0:
        return int(shared)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container sees all the host's cores, and is paused whenever its threads have spent its quota.
    return min([cores, *cgroups.cpu_quotas()])


def _read_environment() -> None:
    if isa := os.environ.get("SAMEBITS_ISA", "").strip().lower():
        available = _core.available_isas()
        if isa not in available:
            problem = "is not available on this CPU" if isa in _ISAS else "is not an instruction set"
            raise ValueError(f"SAMEBITS_ISA={isa} {problem}; unset it, or choose from {', '.join(available)}")
        _core.select_isa(isa)
    if threads := os.environ.get("SAMEBITS_NUM_THREADS", "").strip():
        if not threads.isdecimal() or not 1 <= int(threads) <= _core.MAX_THREADS:
            raise ValueError(f"SAMEBITS_NUM_THREADS={threads} is not a number from 1 to {_core.MAX_THREADS}")
        set_num_threads(int(threads))
    else:
        _core.set_thread_count(min(_default_thread_count(), _core.MAX_THREADS), False)


with brief_errors_for_the_command():
    _read_environment()
