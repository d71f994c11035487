import os

import psutil
import pytest

from workers.process.cores import (
    available_cores,
    available_memory,
    cpu_quota,
    fit_thread_pools,
    usual_threads,
)

V2 = "30 20 0:26 {root} {at}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 20 0:27 {root} {at}/cpuset rw - cgroup cgroup rw,cpuset
32 20 0:28 {root} {at}/v1 rw - cgroup cgroup rw,cpu,cpuacct"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out /proc/self and the cgroups of a machine with 32 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)), raising=False)

    def lay_out(groups, mounts, files, root="/"):
        own = {"cgroup": groups, "mountinfo": mounts.format(root=root, at=tmp_path)}
        for name, text in (own | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return tmp_path

    return lay_out


def v1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": str(quota), f"{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "root", "quota"),
    [
        ("0::/", V2, {"v2/cpu.max": "250000 100000"}, "/", 2.5),
        ("0::/", V2, {"v2/cpu.max": "max 100000"}, "/", None),
        ("0::/a/b", V2, {"v2/a/cpu.max": "3 1", "v2/a/b/cpu.max": "max 1"}, "/", 3),
        ("0::/a/b", V2, {"v2/a/cpu.max": "3 1", "v2/a/b/cpu.max": "2 1"}, "/", 2),
        ("0::/a", V2, {"v2/other/cpu.max": "1 1"}, "/", None),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a/b", V1, v1("v1/a", 400000) | v1("v1/a/b", -1), "/", 4),
        ("2:cpu,cpuacct:/docker/c\n0::/", f"{V1}\n{V2}", v1("v1", 50000), "/docker/c", 0.5),
        ("2:cpu,cpuacct:/", V1, v1("v1", -1), "/", None),
        ("nonsense", V2, {}, "/", None),
    ],
)
def test_the_quota_is_the_tightest_above_the_process(machine, groups, mounts, files, root, quota):
    assert cpu_quota(machine(groups, mounts, files, root)) == quota


@pytest.mark.parametrize(
    ("limit", "cores", "alone", "sharing", "pools"),
    [
        ("1 2", 1, 1, 1, "1"),
        ("9 2", 5, 4, 2, "4"),
        ("12 1", 12, 8, 6, "12"),
        ("max 1", 32, 8, 8, None),
    ],
)
def test_threads_follow_the_quota(machine, monkeypatch, limit, cores, alone, sharing, pools):
    process = machine("0::/", V2, {"v2/cpu.max": limit})
    assert available_cores(process) == cores
    assert (usual_threads(process), usual_threads(process, alone=False)) == (alone, sharing)
    monkeypatch.setattr(os, "environ", {"NUMBA_NUM_THREADS": "7"})
    fit_thread_pools(process)
    assert (os.environ.get("OMP_NUM_THREADS"), os.environ["NUMBA_NUM_THREADS"]) == (pools, "7")


def test_memory_is_the_tightest_limit_above_the_process_or_else_the_machine_s(machine):
    files = {"v2/a/memory.max": "3000", "v2/a/b/memory.max": "max"}
    assert available_memory(machine("0::/a/b", V2, files)) == 3000
    mounts, files = V1.replace("cpuacct", "memory"), {"v1/c/memory.limit_in_bytes": "2000"}
    assert available_memory(machine("2:memory:/c", mounts, files)) == 2000
    assert available_memory(machine("0::/", V2, {})) == psutil.virtual_memory().total


def test_a_system_with_no_cgroups_has_no_quota(tmp_path):
    assert cpu_quota(tmp_path) is None
