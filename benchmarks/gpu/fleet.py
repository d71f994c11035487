"""A private fleet for one model, and clients that keep its worker busy."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.gpu.task import MODEL, request
from broker import Client, Timeout
from broker.client.pipeline import Pipeline
from broker.registry.directory import Directory
from broker.registry.presence import stats_of
from broker.registry.stats import WorkerStats
from broker.registry.store import Registry
from workers.bench.private import PrivateFleet, private_fleet
from workers.process.cores import available_cores
from workers.process.supervisor import Program

_PATIENCE = 600  # seconds, for a role to load and compile
_IN_A_BATCH, _IN_FLIGHT = 4, 16  # requests
_RAMP = 0.3  # seconds


class CheckFleet:
    def __init__(self, private: PrivateFleet, folder: Path, client: Client) -> None:
        self.url, self.folder, self.client = private.transport.url, folder, client
        self.registry, self._private = Registry(private.transport, MODEL), private
        self.said: list[str] = []
        """By the roles."""
        self._clients = 4 if available_cores() >= 8 else 1
        self.pool = ProcessPoolExecutor(self._clients, multiprocessing.get_context("spawn"))

    def start(self, role: str, *options: str) -> None:
        def hear(line: str) -> None:
            self.said.append(line)
            if " INFO " not in line:
                print(f"    {role}: {line}", flush=True)

        command = [sys.executable, "-P", "-m", "cli", role, f"--data-dir={self.folder}", *options]
        self._private.supervisor.start(
            Program(role, command, {"PLYFLEET_REDIS": self.url}, 1), hear
        )

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise Timeout(f"waited {_PATIENCE} s for {what}")
            self._private.supervisor.step()
            time.sleep(0.02)

    def serve(self, *options: str) -> None:
        self.start("worker", *options)
        self.wait_until(self.runtime, "the worker")

    def runtime(self) -> str | None:
        members = Directory(self._private.transport).members(MODEL)
        return next((stats.runtime for stats in stats_of(members, WorkerStats).values()), None)

    def rate(self, batch: int, seconds: float) -> float:
        """Rows a second, with four batches of requests in flight."""
        rows, each = max(1, batch // _IN_A_BATCH), _IN_FLIGHT // self._clients
        list(self.pool.map(_wake, [_RAMP] * self._clients))
        start = time.monotonic() + _RAMP
        load = (self.url, rows, each, start, start + seconds)
        runs = [self.pool.submit(_keep_busy, *load) for _ in range(self._clients)]
        times = sorted(time for run in runs for time in run.result())
        # Replies come a batch at a time, so the span is of whole batches.
        count = (len(times) - 1) // _IN_A_BATCH * _IN_A_BATCH
        if count <= 0:
            raise Timeout(f"under two batches were answered in {seconds} s; raise --seconds")
        return count * rows / (times[count] - times[0])


@contextmanager
def check_fleet() -> Iterator[CheckFleet]:
    with (
        tempfile.TemporaryDirectory() as folder,
        private_fleet() as private,
        Client(private.transport.url, timeout=120) as client,
        (fleet := CheckFleet(private, Path(folder), client)).pool,
    ):
        yield fleet


def _wake(seconds: float) -> None:
    """Long enough for each of the pool's processes to get one."""
    time.sleep(seconds)


def _keep_busy(url: str, rows: int, in_flight: int, start: float, end: float) -> list[float]:
    """When each reply came, of those from `start` to `end`."""
    (boards, select), times = request(rows), []
    with Client(url, timeout=120) as client:
        pipeline = Pipeline(client, MODEL, "normal", block=1.0)
        calls = [pipeline.submit(boards, select=select) for _ in range(in_flight)]
        while calls:
            calls.pop(0).result()
            if (now := time.monotonic()) < end:
                times.append(now)
                calls.append(pipeline.submit(boards, select=select))
        pipeline.close()
    return [now for now in times if now >= start]
