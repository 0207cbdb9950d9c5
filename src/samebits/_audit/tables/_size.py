"""Refuses a file that would not fit in memory, before reading it gets the process killed."""

from samebits._support.memory import free_bytes

MOST_COLUMNS = 100_000


def check_size(size: int) -> None:
    most = free_bytes() // 2  # reading makes at least one copy
    if size > most:
        raise MemoryError(f"it holds more than {most / 2**30:.1f} GiB, which is half of the free memory")


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"it has {columns:,} columns, and a table may have {MOST_COLUMNS:,}. Save a wider one as npy"
        )
