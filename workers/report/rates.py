"""Rates, from the counters in two snapshots."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Any, Generic, NamedTuple

from broker.registry.presence import Stats
from broker.registry.stats import SelfPlayStats, TrainerStats, WorkerStats
from workers.process.histogram import SECONDS, quantile
from workers.report.snapshot import Snapshot

_RESULTS = ("first", "draw", "second")
_ENOUGH_GAMES = 50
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
    outcomes: each side's mean in those games, if they are graded or not of two sides.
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
    outcomes: list[float]
    queue_wait: Latency | None
    model_time: Latency | None
    workers: dict[str, WorkerRates]


def measure(earlier: Snapshot, now: Snapshot) -> Rates:
    """Each process is timed by its own clock, so a late heartbeat or a restart skews nothing."""
    by_id = _spans(earlier, now, WorkerStats)
    workers, trainers = by_id.values(), _spans(earlier, now, TrainerStats).values()
    playing = _spans(earlier, now, SelfPlayStats).values()
    actors = _with_enough_games(playing)

    def each(spans: Iterable[_Span[Any]], counter: str) -> list[float]:
        return [span.rate(counter) for span in spans if span.growth("seconds")]

    busy = {
        "worker": each(workers, "working_seconds"),
        "trainer": each(trainers, "busy_seconds"),
        "selfplay": each(playing, "cpu_seconds"),
    }
    return Rates(
        **{c: sum(each(workers, c)) for c in _SERVED},
        **{c: sum(each(trainers, c)) for c in ("episodes", "steps")},
        **{c: sum(each(playing, c)) for c in ("games", "positions", "simulations")},
        busy={role: min(1.0, fmean(shares)) for role, shares in busy.items() if shares},
        results=_results(actors),
        outcomes=_outcomes(actors),
        queue_wait=_latency(workers, "queue_wait"),
        model_time=_latency(workers, "model_time"),
        workers={id: _worker_rates(span) for id, span in by_id.items()},
    )


class _Span(NamedTuple, Generic[Stats]):
    """A process as it was and as it is."""

    old: Stats
    new: Stats

    def growth(self, counter: str) -> float:
        return max(0, float(getattr(self.new, counter) - getattr(self.old, counter)))

    def rate(self, counter: str) -> float:
        return self.growth(counter) / (self.growth("seconds") or math.inf)


def _spans(then: Snapshot, now: Snapshot, kind: type[Stats]) -> dict[str, _Span[Stats]]:
    """Of each working process. One with no earlier beat counts from its start."""
    before, after = then.running(kind), now.running(kind)
    earlier = {id: old for id, old in before.items() if old.seconds < after.get(id, old).seconds}
    working = {id: new for id, new in after.items() if new.state != "standby"}
    return {id: _Span(earlier.get(id, kind()), new) for id, new in working.items()}


def _worker_rates(span: _Span[WorkerStats]) -> WorkerRates:
    return WorkerRates(
        **{counter: span.rate(counter) for counter in _SERVED},
        busy=min(1.0, span.rate("working_seconds")),
        queue_wait=_latency([span], "queue_wait"),
        model_time=_latency([span], "model_time"),
    )


def _latency(spans: Iterable[_Span[WorkerStats]], name: str) -> Latency | None:
    counts, total = [0.0] * (len(SECONDS) + 1), 0.0
    for span in spans:
        old, new = getattr(span.old, name), getattr(span.new, name)
        total += max(0, new.sum - old.sum)
        buckets = zip_longest(old.counts, new.counts, fillvalue=0)
        for bucket, (before, after) in zip(range(len(counts)), buckets, strict=False):
            counts[bucket] += max(0, after - before)
    if (count := sum(counts)) < 1:
        return None
    return Latency(total / count, quantile(SECONDS, counts, 0.5), quantile(SECONDS, counts, 0.99))


def _with_enough_games(
    actors: Collection[_Span[SelfPlayStats]],
) -> Collection[_Span[SelfPlayStats]]:
    """As they are; or, if few games have ended meanwhile, since each actor started."""
    is_enough = sum(_results(actors).values()) >= _ENOUGH_GAMES
    return actors if is_enough else [_Span(SelfPlayStats(), new) for _, new in actors]


def _results(actors: Collection[_Span[SelfPlayStats]]) -> dict[str, int]:
    return {
        r: int(sum(new.results.get(r, 0) - old.results.get(r, 0) for old, new in actors))
        for r in _RESULTS
    }


def _outcomes(actors: Collection[_Span[SelfPlayStats]]) -> list[float]:
    games = sum(_results(actors).values())
    gains = (
        [after - before for before, after in zip_longest(old.payoffs, new.payoffs, fillvalue=0)]
        for old, new in actors
    )
    return [sum(side) / games for side in zip_longest(*gains, fillvalue=0)] if games else []
