"""What a server's processes use: CPU time, memory and sockets. This needs Linux."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.serving.lines import HOST
from broker import Unavailable
from workers.process.supervisor import Child

GONE = (OSError, TypeError, psutil.NoSuchProcess)
"""What looking at a process raises once it has ended, as Redis's rewriting child may have."""


def family(child: Child) -> list[psutil.Process]:
    head = psutil.Process(child.process.pid)
    return [head, *head.children(recursive=True)]


def cpu_seconds(process: psutil.Process) -> float:
    """Its own clock, as /proc counts only in steps of 10 ms, and its ended children's time."""
    times = process.cpu_times()
    own = time.clock_gettime(~process.pid << 3 | 2)  # what clock_getcpuclockid(3) gives
    return own + times.children_user + times.children_system


def peak_mb(process: psutil.Process) -> float:
    """Resident memory, shared libraries included, in millions of bytes."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def check_loopback(name: str, processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for link in process.net_connections("inet"):
                ends = {end.ip.removeprefix("::ffff:") for end in (link.laddr, link.raddr) if end}
                if others := ends - {HOST}:
                    raise Unavailable(f"{name} has a socket at {others.pop()}, beyond {HOST}")


class Meter:
    """While entered, it measures the children's processes, and the machine as a whole."""

    def __init__(self, children: list[Child]) -> None:
        self._children = children

    def __enter__(self) -> "Meter":
        self._members = []
        for child in self._children:
            for process in family(child):
                with suppress(*GONE):
                    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forget its peak
                    self._members.append((child.program.name, process, cpu_seconds(process)))
        self._began, self._busy = time.monotonic(), _busy_seconds()
        return self

    def __exit__(self, *_) -> None:
        self.seconds = time.monotonic() - self._began
        self.machine_seconds = _busy_seconds() - self._busy
        self.cpu_seconds = dict.fromkeys((child.program.name for child in self._children), 0.0)
        self.peak_mb = 0.0
        for name, process, before in self._members:
            with suppress(*GONE):
                self.cpu_seconds[name] += cpu_seconds(process) - before
                self.peak_mb += peak_mb(process)


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq
