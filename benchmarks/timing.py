"""Interleaved timing: the contenders take turns, so that a noisy moment hits them all alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import samebits as sb

_TURN_SECONDS = 0.02

# Holds samebits and each peer to AVX2, as on a CPU with neither AVX-512 nor bfloat16 instructions.
AVX2_ONLY = {
    "SAMEBITS_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def wait_until_idle() -> None:
    """A contender's workers keep spinning after its turn, and would slow down the next one."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def _turn(run: Callable[[], object], context: AbstractContextManager[object]) -> float:
    wait_until_idle()
    times: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    with context:
        while len(times) < 2 or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return statistics.median_low(times)


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    inside: Mapping[str, AbstractContextManager[object]] | None = None,
) -> dict[str, float]:
    """Seconds for one call of each: the median over the rounds of the median within a turn.

    A contender named in `inside` takes its turns in that context.
    """
    contexts = {name: (inside or {}).get(name, nullcontext()) for name in contenders}
    turns = [{name: _turn(run, contexts[name]) for name, run in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}


@contextmanager
def threads(count: int) -> Iterator[None]:
    torch.set_num_threads(count)
    sb.set_num_threads(count)
    with threadpool_limits(count, "blas"):
        yield


def share_and_milliseconds(ours: float, peer: float) -> list[str]:
    """Two cells of a table, from two times in seconds."""
    return [f"{ours / peer:.2f}", f"{float(f'{1e3 * ours:.3g}'):,g}"]


def peak_megabytes(work: Callable[[], object]) -> float:
    """Of this process, after a few calls."""
    for _ in range(3):
        work()
    # getrusage would report the parent's peak, if that is higher.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
