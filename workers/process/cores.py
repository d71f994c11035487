"""How many cores, and how much memory, this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_SELF = Path("/proc/self")
_MOST_THREADS = 8  # beyond that, more workers do better than more threads
_POOL_SIZES = (
    "OMP_NUM_THREADS",  # OpenBLAS, MKL and PyTorch go by it too
    "NUMBA_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def available_cores(process: Path = _SELF) -> int:
    """The cores that it may run on, or its container's CPU quota if that is less."""
    quota = cpu_quota(process)
    return min(_allowed_cores(), math.ceil(quota)) if quota else _allowed_cores()


def usual_threads(process: Path = _SELF, *, alone: bool = True) -> int:
    """A role that is alone under a quota takes its whole CPUs: part of one would be throttled.

    Elsewhere it takes half the cores, since Redis and the clients often share the machine.
    """
    quota, cores = cpu_quota(process), available_cores(process)
    return max(1, min(_MOST_THREADS, min(cores, int(quota)) if quota and alone else cores // 2))


def fit_thread_pools(process: Path = _SELF) -> None:
    """Libraries size their pools by the host's cores, when imported. Children inherit this."""
    if (quota := cpu_quota(process)) and quota < _allowed_cores():
        for name in _POOL_SIZES:
            os.environ.setdefault(name, str(max(1, int(quota))))


def cpu_quota(process: Path = _SELF) -> float | None:
    """In CPUs: the tightest among its cgroup and those above it. None if there is none."""
    try:
        return min(filter(None, map(_quota_of, _cgroups(process, "cpu"))), default=None)
    except (OSError, ValueError):  # not Linux
        return None


def available_memory(process: Path = _SELF) -> int:
    """In bytes: the machine's, or its container's limit if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):  # not Linux
        for group in _cgroups(process, "memory"):
            for file in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # no limit is "max" in v2
                    limits.append(int((group / file).read_text()))
    return min(limits)


def _allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of its groups, in v2 and in v1's `controller`, as far up as is mounted."""
    groups = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, mounted_at, *_ = line.split()
        kind, *_, options = line.partition(" - ")[2].split()
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            own = groups[kind]
            below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (Path(mounted_at, group) for group in (below, *below.parents))


def _quota_of(group: Path) -> float | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no quota is "max" in v2, and -1 in v1
            quota, period = map(int, " ".join((group / f).read_text() for f in files).split())
            return quota / period if quota > 0 else None
    return None
