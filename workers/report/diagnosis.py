"""Plain sentences about a fleet: what is wrong, whether it learns, and what holds it back."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from broker.registry.catalog import OWN_LOOP
from broker.registry.stats import ArenaStats, SelfPlayStats, TrainerStats, WorkerStats
from workers.report.rates import Rates
from workers.report.snapshot import Snapshot, is_behind

_BUSY, _SATURATED = 0.5, 0.8  # shares of the time
_REASONS_SHOWN = 3
_IDLE_SECONDS = 300


@dataclass(frozen=True)
class Bottleneck:
    """role: worker, trainer or selfplay; or "unclear"."""

    role: str
    reason: str


def find_problems(earlier: Snapshot, now: Snapshot, rates: Rates) -> list[str]:
    return [
        *(fault for process in now.processes for fault in process.faults()),
        *_serving_problems(now, rates),
        *_shard_problems(now),
        *_version_problems(earlier, now),
        *_unserved_current(earlier, now),
        *_training_problems(now),
        *now.conflicts,
        *now.warnings,
    ]


def _serving_problems(now: Snapshot, rates: Rates) -> Iterator[str]:
    if now.lacks(WorkerStats):
        waiting = f", and {now.backlog:,} requests wait" if now.backlog else ""
        start = now.remedies.start("worker", now.model)
        yield f"no worker is serving it{waiting}; start one with {start}"
    if rates.errors:
        count, unit = (
            (rates.errors, "second") if rates.errors >= 1 else (60 * rates.errors, "minute")
        )
        yield f"{count:,.1f} requests a {unit} get an error; the callers are told why"


def _shard_problems(now: Snapshot) -> Iterator[str]:
    used = [shard for shard in now.shards if not shard.closing]
    for shard in used:
        if shard.backlog is None:
            yield f"shard {shard.number} at {shard.server} does not answer; the others take over"
    if _serving(now) and 0 < len(used) < (wanted := now.settings.get("shards", 1)):
        yield f"using {len(used)} of --shards {wanted}: each needs its own primary in a Cluster"


def _version_problems(earlier: Snapshot, now: Snapshot) -> Iterator[str]:
    """Workers differ for a moment at every swap, so only a difference that lasts is reported."""
    before, serving = _serving(earlier), _serving(now)
    moves = {(before[id], version) for id, version in serving.items() if id in before}
    if any(old == new and old not in other for old, new in moves for other in moves):
        spread = Counter(serving.values()).items()
        counts = ", ".join(f"{count} on version {version}" for version, count in spread)
        yield f"workers serve different versions: {counts}; current is {now.labels.get('current')}"


def _unserved_current(earlier: Snapshot, now: Snapshot) -> Iterator[str]:
    """New weights are taken up in a moment, but other code only by a worker started with it."""

    def left_on(snapshot: Snapshot) -> set[int]:
        workers = [w for w in snapshot.running(WorkerStats).values() if w.state != "failed"]
        stuck = all(  # an error is reported by itself
            w.state == "serving" and w.version in snapshot.unlike_current and not w.error
            for w in workers
        )
        return set(_serving(snapshot).values()) if stuck else set()

    if lasting := left_on(earlier) & left_on(now):
        yield (
            f"no worker serves current, version {now.labels.get('current')}, which has other code "
            f"or another graph; start one with that, or keep version {max(lasting)} with "
            + now.remedies.command("promote", now.model, max(lasting))
        )


def _training_problems(now: Snapshot) -> Iterator[str]:
    if now.lacks(TrainerStats) and now.episode_backlog:
        command = now.remedies.start("trainer", now.model)
        start = "your training loop" if now.algorithm == OWN_LOOP else command
        yield f"{now.episode_backlog:,} episodes wait, and no trainer is running; start {start}"
    # Actors hold back by themselves, so with them a full queue is a bottleneck and no fault.
    if _trainer_is_behind(now) and not now.running(SelfPlayStats):
        yield f"the trainer is behind: {now.untrained:,} episodes wait; lower --reuse or --steps"
    if now.dead_letters:
        reasons = Counter(now.dead_reasons).most_common(_REASONS_SHOWN)
        listed = "; ".join(f"{reason} ({count})" for reason, count in reasons)
        yield f"the trainer refused {now.dead_letters:,} episodes (dead letters): {listed}"
    if now.trainer and now.trainer.skipped:
        yield f"in the trainer's last round, {now.trainer.skipped}"
    if now.trainer and (count := now.trainer.set_aside):
        reason = now.trainer.set_aside_reason
        yield f"the trainer set aside {count:,.0f} episodes; the last is {reason}"
    if now.mode == "gated" and now.trainer and now.lacks(ArenaStats):
        yield f"current is gated, and no arena runs; start {now.remedies.start('arena', now.model)}"
    if now.mode == "pinned" and now.trainer:
        yield (
            f"current is pinned to version {now.labels.get('current')}, so new versions are not "
            f"served; {now.remedies.command('promote', now.model, '--release')} ends that"
        )


def describe_learning(now: Snapshot) -> str | None:
    """Its words up to the colon are the answer. None for a model that nothing trains or rates."""
    trainer, trend = now.trainer, now.trend
    if trainer is None and now.is_starting("trainer"):
        return "too early to tell: the trainer is starting"
    if trainer is None and not (now.ratings or now.running(ArenaStats)):
        return None
    if reason := _why_not_learning(trainer):
        return reason + (trend.so_far if trend else "")
    if now.lacks(ArenaStats):
        start = now.remedies.start("arena", now.model)
        return f"not measured: {start} would tell" if now.game else "not measured"
    if trainer and trend and trend.began == trainer.began:
        return trend.verdict()
    return "too early to tell: no new version has played yet"


def _why_not_learning(trainer: TrainerStats | None) -> str | None:
    """What no earlier match can outweigh."""
    if trainer is None:
        return "not now: no trainer is running"
    if trainer.hung or trainer.trouble:
        return "no: the trainer is held up"
    if trainer.learning_rate == 0:
        return "no: the learning rate is 0"
    if trainer.idle_seconds > _IDLE_SECONDS:
        return f"not now: the trainer has had no round for {trainer.idle_seconds / 60:.0f} min"
    return None


def find_bottleneck(now: Snapshot, rates: Rates) -> Bottleneck | None:
    """The role that most needs more capacity; None if the fleet keeps up with its clients."""
    actors, busy = now.running(SelfPlayStats), rates.busy
    if any(worker.is_stuck for worker in now.running(WorkerStats).values()):
        return Bottleneck("worker", "it is held by one batch")
    if any(actor.waiting for actor in actors.values()):
        return Bottleneck("trainer", "actors wait for it")
    if _trainer_is_behind(now):
        return Bottleneck("trainer", f"{now.untrained:,} episodes wait for it")
    # A trainer that keeps up holds nobody back, unless the actors have been idle on its account.
    playing = bool(actors and rates.rows)
    front = max(("worker", "selfplay"), key=lambda role: busy.get(role, 0))
    for role in (front, "trainer") if playing else (front,):
        if busy.get(role, 0) >= (_BUSY if playing else _SATURATED):
            return Bottleneck(role, f"busy {busy[role]:.0%} of the time")
    if playing:
        return Bottleneck("unclear", "every role is mostly idle, waiting for Redis or for a core")
    return None


def _serving(now: Snapshot) -> dict[str, int]:
    """Each serving worker's version, by its id."""
    return {
        id: w.version or 0 for id, w in now.running(WorkerStats).items() if w.state == "serving"
    }


def _trainer_is_behind(now: Snapshot) -> bool:
    return any(is_behind(t, now.episode_backlog) for t in now.running(TrainerStats).values())
