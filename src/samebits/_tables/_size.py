"""Refuses a file that would not fit in memory, before reading it gets the process killed."""

from samebits._memory import free_bytes


def check_size(size: int) -> None:
    most = free_bytes() // 2  # reading makes at least one copy
    if size > most:
        raise MemoryError(f"it holds more than {most / 2**30:.1f} GiB, which is half of the free memory")
