"""A report in words: labelled facts for a page, and one line for a log."""

from collections import Counter
from collections.abc import Iterator, Sequence

from broker.registry.shards import ShardInfo
from broker.registry.stats import ArenaStats, SelfPlayStats, TrainerStats, WorkerStats
from workers.process.logs import printable
from workers.report.observer import Report
from workers.report.rates import Latency
from workers.report.ratings import RatedPlayer, rated_versions
from workers.report.snapshot import Snapshot


def facts(report: Report) -> Iterator[tuple[str, str]]:
    """(label, text) for each thing that there is to say. Problems are left to the caller."""
    now, bottleneck = report.snapshot, report.bottleneck
    if not now.is_seen:
        return iter(())
    anchors = [rating for rating in now.ratings if rating.version is None]
    labelled = {
        "run": _run(now),
        "versions": _versions(now),
        "workers": _workers(report),
        "shards": "; ".join(map(_shard, now.shards)) if len(now.shards) > 1 else None,
        "latency": _latency(report),
        "trainer": _trainer(report),
        "losses": _losses(now),
        "self-play": _selfplay(report),
        "results": _results(report),
        "arena": _arena(now),
        "bottleneck": bottleneck and f"{bottleneck.role}: {bottleneck.reason}",
        "learning": report.learning,
        "anchor Elo": ", ".join(f"{r.player} {r.elo:.0f}" for r in anchors),
        "rated at": _rated_at(now),
    }
    return ((label, printable(text)) for label, text in labelled.items() if text)


def one_line(report: Report) -> str:
    now, rates, rated = report.snapshot, report.rates, rated_versions(report.snapshot.ratings)
    if not now.is_seen:
        return f"{now.model} cannot be seen"
    if not any(worker.state == "serving" for worker in now.running(WorkerStats).values()):
        return printable(f"{now.model} is not served | workers: {_workers(report)}")
    traffic = f"{rates.requests:,.0f} requests/s, {rates.rows:,.0f} rows/s"
    parts = [
        f"{now.model} version {now.labels.get('current', '-')}",
        _playing(report) if now.running(SelfPlayStats) else traffic,
        (losses := _losses(now)) and f"losses: {losses}",
        _results(report),
        f"Elo {format_elo(rated[-1])} at version {rated[-1].version}" if rated else None,
        f"bottleneck: {report.bottleneck.role}" if report.bottleneck else None,
    ]
    return printable(" | ".join(filter(None, parts)))


def format_elo(rating: RatedPlayer) -> str:
    return f"{rating.elo:.0f} ({rating.low:.0f} to {rating.high:.0f})"


def _rated_at(now: Snapshot) -> str | None:
    if now.rated_at is None or not (now.rated_apart or rated_versions(now.ratings)):
        return None
    apart = (f"; {count} rated at {n} are kept apart" for n, count in now.rated_apart.items())
    return f"{now.rated_at} simulations a move{''.join(apart)}"


def _run(now: Snapshot) -> str | None:
    settings = ", ".join(f"{name.replace('_', '-')} {v}" for name, v in now.settings.items())
    return "; ".join(filter(None, (now.run, settings)))


def _versions(now: Snapshot) -> str:
    if not now.labels:
        return "none yet"
    labels = ", ".join(f"{label} {number}" for label, number in sorted(now.labels.items()))
    return f"{labels}; {len(now.versions)} kept; mode {now.mode}"


def _workers(report: Report) -> str:
    now, rates = report.snapshot, report.rates
    if not (workers := now.running(WorkerStats)):
        return "starting" if now.is_starting("worker") else "none"
    parts = [_count([_worker_state(worker) for worker in workers.values()])]
    if rates.batches:
        parts.append(f"{rates.requests:,.0f} requests/s, {rates.rows:,.0f} rows/s")
        parts.append(f"mean batch {rates.rows / rates.batches:,.1f}")
    if busy := rates.busy.get("worker"):
        parts.append(f"{busy:.0%} busy")
    return "; ".join([*parts, f"backlog {now.backlog:,}"])


def _shard(shard: ShardInfo) -> str:
    place = (f" at {shard.server}" if shard.server else "") + " (closing)" * shard.closing
    backlog = f"{sum(shard.backlog):,} waiting" if shard.backlog else "no answer"
    return f"{shard.number}{place}: {backlog}"


def _latency(report: Report) -> str:
    def spread(latency: Latency) -> str:
        return f"{1000 * latency.mean:,.2f} ms (p99 {1000 * latency.p99:,.2f})"

    parts = {"queue wait": report.rates.queue_wait, "model time": report.rates.model_time}
    return "; ".join(f"{name} {spread(latency)}" for name, latency in parts.items() if latency)


def _worker_state(worker: WorkerStats) -> str:
    if worker.state != "serving":
        return worker.state
    return f"on version {worker.version} ({worker.runtime})"


def _trainer(report: Report) -> str | None:
    now = report.snapshot
    if (trainer := now.trainer) is None:
        if now.is_starting("trainer"):
            return "starting"
        return "none" if now.algorithm or now.episode_backlog else None
    if trainer.settled is False and not trainer.algorithm:
        return "starting"
    standby = len(now.running(TrainerStats)) - 1
    return (
        f"{trainer.state} ({trainer.algorithm}); "
        f"{trainer.episodes:,.0f} episodes, {trainer.steps:,.0f} steps; "
        f"{now.untrained:,} new of {trainer.episodes_per_round:,.0f} a round; "
        f"{report.rates.busy.get('trainer', 0):.0%} busy"
        + (f"; {trainer.growth}" if trainer.growth else "")
        + (f"; {standby} on standby" if standby else "")
    )


def _losses(now: Snapshot) -> str | None:
    losses = now.trainer.losses if now.trainer else {}
    return ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())


def _selfplay(report: Report) -> str | None:
    now = report.snapshot
    if not (actors := now.running(SelfPlayStats).values()):
        return "starting" if now.is_starting("selfplay") else None
    states = _count(["waiting" if actor.waiting else "playing" for actor in actors])
    return (
        f"{states}; {_playing(report)}; {sum(actor.games for actor in actors):,.0f} games; "
        f"{report.rates.busy.get('selfplay', 0):.0%} busy"
    )


def _playing(report: Report) -> str:
    return f"{report.rates.games:,.1f} games/s, {report.rates.positions:,.0f} positions/s"


def _results(report: Report) -> str | None:
    results = report.rates.results
    if not (games := sum(results.values())):
        return None
    sides = report.snapshot.sides
    if report.rates.outcomes or len(sides) != 2:
        means = zip(sides, report.rates.outcomes, strict=False)
        return "mean outcome " + ", ".join(f"{side} {mean:+.3f}" for side, mean in means)
    first, second = sides
    names = {"first": f"{first} wins", "draw": "draws", "second": f"{second} wins"}
    return ", ".join(f"{name} {results[result] / games:.0%}" for result, name in names.items())


def _arena(now: Snapshot) -> str | None:
    if not (arenas := now.running(ArenaStats).values()):
        return "starting" if now.is_starting("arena") else None
    return "; ".join(f"{arena.state}; {arena.games:,.0f} games" for arena in arenas)


def _count(states: Sequence[str]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(states).items())
