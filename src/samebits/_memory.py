"""How much memory is free. Linux kills a process that takes more, so large work asks first."""

import os
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes() -> int:
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, StopIteration):
        lines = Path("/proc/meminfo").read_text().splitlines()
        free = 1024 * next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no limit is spelled "max"
            free = min(free, int(Path(path).read_text()))
    return free
