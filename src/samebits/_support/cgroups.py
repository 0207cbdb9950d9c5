"""What Linux's control groups allow this process: a container's or a job's share of the cores and memory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

# Paths are strings, since `import samebits` runs this, and pathlib is slow to load.
ROOT = "/"  # tests put a tree of their own here

# For each version: the limit's file, the usage's file, and the prefix of memory.stat's counts that include
# the groups below.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


def cpu_quotas() -> Iterator[int]:
    """Each quota that binds this process, in cores, rounded up."""
    for version, folder in _groups("cpu"):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(ValueError):  # no quota is spelled "max", or -1, or has no file
            quota, period = (int(word) for name in names for word in _read(folder, name).split())
            if quota > 0 and period > 0:
                yield -(-quota // period)


def memory_left() -> Iterator[int]:
    """The bytes left under each limit that binds this process."""
    for version, folder in _groups("memory"):
        limit_file, usage_file, prefix = _MEMORY_FILES[version]
        with suppress(ValueError):  # no limit is spelled "max", or has no file
            limit, usage = int(_read(folder, limit_file)), int(_read(folder, usage_file) or 0)
            # The usage counts cached files, which Linux drops before it kills anything.
            counts = re.findall(rf"^{prefix}(?:in)?active_file (\d+)$", _read(folder, "memory.stat"), re.M)
            held = max(usage - sum(map(int, counts)), 0)
            yield max(limit - held, 0)


def _groups(controller: str) -> Iterator[tuple[int, str]]:
    """The version and folder of this process's group, and of each ancestor that is mounted."""
    own = {}
    for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", _read(ROOT, "proc/self/cgroup"), re.M):
        if not controllers:
            own[2] = _parts(path)
        elif controller in controllers.split(","):
            own[1] = _parts(path)
    for version, top, mount in _mounts(controller):
        # A container may mount only its own part of the tree, whose top is then not "/".
        if version in own and own[version][: len(top)] == top:
            below = own[version][len(top) :]
            if ".." not in below:  # as for a group outside this namespace
                for depth in range(len(below), -1, -1):
                    yield version, os.path.join(mount, *below[:depth])


def _mounts(controller: str) -> Iterator[tuple[int, list[str], str]]:
    """The version of each mount that may hold the controller, the group at its top, and its folder."""
    line = r"^\S+ \S+ \S+ (\S+) /(\S*) .* - (cgroup2?) \S* (\S+)$"
    for top, mount, kind, options in re.findall(line, _read(ROOT, "proc/self/mountinfo"), re.M):
        if kind == "cgroup2" or controller in options.split(","):
            yield 2 if kind == "cgroup2" else 1, _parts(_unescape(top)), os.path.join(ROOT, _unescape(mount))


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _unescape(path: str) -> str:
    """mountinfo writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
