"""How many cores this process may really use."""

import math
import os
from pathlib import Path


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that it may run on, or its container's CPU quota if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = (cgroup / "cpu.max").read_text().split()
        return min(allowed or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no cgroup, or the quota is "max"
        return allowed or 1
