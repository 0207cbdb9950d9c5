"""The default thread count and the free memory follow the process's control groups, here in made-up trees."""

import os

import pytest
from variation import using

import samebits as sb
from samebits import _settings
from samebits._support import cgroups, memory

V2 = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 20 0:27 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 20 0:28 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
33 20 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
34 20 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""
V1_GROUPS = "4:memory:{0}\n3:cpuset:/other\n2:cpu,cpuacct:{0}\n0::/"
CORES = 64


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)
    for name in ("OMP_NUM_THREADS", "SAMEBITS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def make(groups, mounts, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return make


def default_threads():
    with using():
        _settings._read_environment()
        return sb.info()["threads"]


def v1_quota(group, quota):
    return {f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{group}/cpu.cfs_period_us": 1000}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "threads"),
    [
        ("0::/", V2, {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2, {"cpu.max": "250000 100000"}, 3),
        ("0::/", V2, {"cpu.max": "1000 100000"}, 1),
        ("0::/", V2, {"cpu.max": "99000 1000"}, CORES),
        ("0::/", V2, {"cpu.max": "max 100000"}, CORES),
        ("0::/", V2, {"cpu.max": "5 0"}, CORES),
        ("0::/a/b:c", V2, {"a/b:c/cpu.max": "3 1", "a/cpu.max": "5 1", "a/other/cpu.max": "1 1"}, 3),
        ("0::/a/b", V2, {"a/b/cpu.max": "max 1", "a/cpu.max": "5 1"}, 5),
        ("0::/../b", V2, {"cpu.max": "5 1"}, CORES),
        (V1_GROUPS.format("/a/b"), V1.format(top="/"), v1_quota("a/b", -1) | v1_quota("a", 4000), 4),
        (V1_GROUPS.format("/a/b"), V1.format(top="/"), v1_quota("other", 1000), CORES),
        (V1_GROUPS.format("/my job/1"), V1.format(top=r"/my\040job/1"), v1_quota(".", 6000), 6),
        ("nonsense", "nonsense", {"cpu.max": "1 1"}, CORES),
    ],
)
def test_the_default_thread_count_follows_the_tightest_quota(tree, groups, mounts, files, threads):
    tree(groups, mounts, files)
    assert default_threads() == threads


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "SAMEBITS_NUM_THREADS"])
def test_a_chosen_thread_count_beats_the_quota(tree, monkeypatch, variable):
    tree("0::/", V2, {"cpu.max": "1 1"})
    monkeypatch.setenv(variable, "3")
    assert default_threads() == 3


def test_without_control_groups_the_machine_is_the_limit(tree):
    assert default_threads() == CORES
    assert memory.free_bytes() > 2**20


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({"a/b/memory.max": 9000}, 9000),
        ({"a/b/memory.max": 9000, "a/b/memory.current": 2000}, 7000),
        ({"a/b/memory.max": 9000, "a/b/memory.current": 9500}, 0),
        ({"a/b/memory.max": "max", "a/memory.max": 9000, "a/memory.current": 8000}, 1000),
        ({"a/b/memory.max": 5000, "a/memory.max": 9000, "a/memory.current": 6000}, 3000),
        ({"memory.max": 900, "memory.current": 900, "memory.stat": "active_file 20\ninactive_file 300"}, 320),
    ],
)
def test_free_memory_is_the_least_left_under_any_limit(tree, files, free):
    tree("0::/a/b", V2, files)
    assert memory.free_bytes() == free


def test_free_memory_in_version_1(tree):
    files = {
        "memory/a/b/memory.limit_in_bytes": 9223372036854771712,
        "memory/a/memory.limit_in_bytes": 9000,
        "memory/a/memory.usage_in_bytes": 8000,
        "memory/a/memory.stat": "inactive_file 7\ntotal_inactive_file 500\ntotal_inactive_anon 9",
    }
    tree(V1_GROUPS.format("/a/b"), V1.format(top="/"), files)
    assert memory.free_bytes() == 1500
