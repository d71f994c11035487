"""Rates, from the counters in two snapshots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean

from workers.process.histogram import SECONDS, quantile
from workers.report.snapshot import Process, Snapshot

_RESULTS = ("first", "draw", "second")
_ENOUGH_GAMES = 50
_BUSY_COUNTERS = {"worker": "busy_seconds", "trainer": "busy_seconds", "selfplay": "cpu_seconds"}
_SERVED = ("requests", "rows", "batches", "errors")


@dataclass(frozen=True)
class Latency:
    """In seconds. The mean is exact, and the others are read from a histogram."""

    mean: float
    p50: float
    p99: float


@dataclass(frozen=True)
class WorkerRates:
    """One worker's part of `Rates`."""

    requests: float
    rows: float
    batches: float
    errors: float
    busy: float
    queue_wait: Latency | None
    model_time: Latency | None


@dataclass(frozen=True)
class Rates:
    """Things a second, over all processes.

    busy: for each role that runs, the share of its time that a process spends working.
    results: recent self-play games by who won: "first", "draw" or "second".
    queue_wait, model_time: of a request and of a batch; None if there was none.
    workers: by their ids.
    """

    requests: float
    rows: float
    batches: float
    errors: float
    episodes: float
    steps: float
    games: float
    positions: float
    simulations: float
    busy: dict[str, float]
    results: dict[str, int]
    queue_wait: Latency | None
    model_time: Latency | None
    workers: dict[str, WorkerRates]


def measure(earlier: Snapshot, now: Snapshot) -> Rates:
    """Each process is timed by its own clock, so a late heartbeat or a restart skews nothing."""

    def each(role: str, counter: str) -> list[float]:
        return [
            _growth(old, new, counter) / seconds
            for old, new in _pairs(earlier, now, role)
            if (seconds := _growth(old, new, "seconds")) > 0
        ]

    workers = list(_pairs(earlier, now, "worker"))
    return Rates(
        **{c: sum(each("worker", c)) for c in _SERVED},
        **{c: sum(each("trainer", c)) for c in ("episodes", "steps")},
        **{c: sum(each("selfplay", c)) for c in ("games", "positions", "simulations")},
        busy={
            role: min(1.0, fmean(shares))
            for role, counter in _BUSY_COUNTERS.items()
            if (shares := each(role, counter))
        },
        results=_results(earlier, now),
        queue_wait=_latency(workers, "queue_wait"),
        model_time=_latency(workers, "model_time"),
        workers={new.id: _worker_rates(old, new) for old, new in workers},
    )


def _worker_rates(old: Process, new: Process) -> WorkerRates:
    seconds = _growth(old, new, "seconds") or float("inf")
    return WorkerRates(
        **{counter: _growth(old, new, counter) / seconds for counter in _SERVED},
        busy=min(1.0, _growth(old, new, "busy_seconds") / seconds),
        queue_wait=_latency([(old, new)], "queue_wait"),
        model_time=_latency([(old, new)], "model_time"),
    )


def _latency(pairs: Sequence[tuple[Process, Process]], name: str) -> Latency | None:
    counts = [0.0] * (len(SECONDS) + 1)
    for old, new in pairs:
        buckets = zip_longest(old.numbers(name, "counts"), new.numbers(name, "counts"), fillvalue=0)
        for bucket, (before, after) in zip(range(len(counts)), buckets, strict=False):
            counts[bucket] += max(0, after - before)
    if sum(counts) < 1:
        return None
    mean = sum(_growth(old, new, name, "sum") for old, new in pairs) / sum(counts)
    return Latency(mean, quantile(SECONDS, counts, 0.5), quantile(SECONDS, counts, 0.99))


def _pairs(earlier: Snapshot, now: Snapshot, role: str) -> Iterator[tuple[Process, Process]]:
    """Each working process as it was and is. One with no earlier beat counts from its start."""
    before = {process.id: process for process in earlier.running(role)}
    for new in now.running(role):
        old = before.get(new.id)
        if old is None or _growth(old, new, "seconds") == 0:
            old = Process(new.id, role, {})
        if new.state != "standby":
            yield old, new


def _growth(old: Process, new: Process, *counter: str) -> float:
    return max(0, new.number(*counter) - old.number(*counter))


def _results(earlier: Snapshot, now: Snapshot) -> dict[str, int]:
    pairs = list(_pairs(earlier, now, "selfplay"))
    recent = {r: int(sum(_growth(old, new, "results", r) for old, new in pairs)) for r in _RESULTS}
    if sum(recent.values()) >= _ENOUGH_GAMES:
        return recent
    return {r: int(now.total("selfplay", "results", r)) for r in _RESULTS}
