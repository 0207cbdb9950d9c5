"""How much memory is free. Linux kills a process that takes more, so large work asks first."""

import os
from contextlib import suppress
from pathlib import Path

from samebits._support import cgroups


def free_bytes() -> int:
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, StopIteration):
        lines = Path("/proc/meminfo").read_text().splitlines()
        free = 1024 * next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable"))
    return min([free, *cgroups.memory_left()])
