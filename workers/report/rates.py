"""Rates, from the counters in two snapshots."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from workers.report.snapshot import Process, Snapshot

_RESULTS = ("first", "draw", "second")
_ENOUGH_GAMES = 50
_BUSY_COUNTERS = {"worker": "busy_seconds", "trainer": "busy_seconds", "selfplay": "cpu_seconds"}


@dataclass(frozen=True)
class Rates:
    """Things a second, over all processes.

    busy: for each role that runs, the share of its time that a process spends working.
    results: recent self-play games by who won: "first", "draw" or "second".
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


def measure(earlier: Snapshot, now: Snapshot) -> Rates:
    """Each process is timed by its own clock, so a late heartbeat or a restart skews nothing."""

    def each(role: str, counter: str) -> list[float]:
        return [
            _growth(old, new, counter) / seconds
            for old, new in _pairs(earlier, now, role)
            if (seconds := _growth(old, new, "seconds")) > 0
        ]

    return Rates(
        **{c: sum(each("worker", c)) for c in ("requests", "rows", "batches", "errors")},
        **{c: sum(each("trainer", c)) for c in ("episodes", "steps")},
        **{c: sum(each("selfplay", c)) for c in ("games", "positions", "simulations")},
        busy={
            role: min(1.0, fmean(shares))
            for role, counter in _BUSY_COUNTERS.items()
            if (shares := each(role, counter))
        },
        results=_results(earlier, now),
    )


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
