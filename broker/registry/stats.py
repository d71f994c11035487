"""What each role says of itself: in its heartbeat, and so in `status`, and in its metrics."""

from typing import Annotated, ClassVar

import msgspec

_Amount = Annotated[float, msgspec.Meta(gt=-1e18, lt=1e18)]


class Counts(msgspec.Struct, frozen=True):
    """A histogram: the sum of its values, and how many fell in each bucket."""

    sum: _Amount = 0
    counts: tuple[_Amount, ...] = ()


class RoleStats(msgspec.Struct, frozen=True, kw_only=True):
    """Counters run from a process's start, `seconds` ago. origin: as its `Claim` has it."""

    role: ClassVar[str]
    state: str = "running"
    hung: str | None = None
    seconds: _Amount = 0
    origin: str | None = None


class WorkerStats(RoleStats, frozen=True, kw_only=True):
    """version, digest, runtime: of what it serves by default; None unless it is serving."""

    role: ClassVar[str] = "worker"
    version: int | None = None
    digest: str | None = None
    runtime: str | None = None
    error: str | None = None
    swaps: _Amount = 0
    requests: _Amount = 0
    rows: _Amount = 0
    batches: _Amount = 0
    errors: _Amount = 0
    errors_by_code: dict[str, _Amount] = {}
    busy_seconds: _Amount = 0
    batch_rows: Counts = Counts()
    queue_wait: Counts = Counts()
    model_time: Counts = Counts()


class TrainerStats(RoleStats, frozen=True, kw_only=True):
    """settled: whether it has had its say on the game and the algorithm, or stands by."""

    role: ClassVar[str] = "trainer"
    settled: bool | None = None
    algorithm: str | None = None
    version: int | None = None
    episodes: _Amount = 0
    positions: _Amount = 0
    steps: _Amount = 0
    untrained: _Amount = 0
    episodes_per_round: _Amount = 0
    losses: dict[str, float] = {}
    set_aside: _Amount = 0
    set_aside_reason: str | None = None
    growth: str | None = None
    busy_seconds: _Amount = 0


class SelfPlayStats(RoleStats, frozen=True, kw_only=True):
    role: ClassVar[str] = "selfplay"
    games: _Amount = 0
    positions: _Amount = 0
    simulations: _Amount = 0
    cpu_seconds: _Amount = 0
    results: dict[str, _Amount] = {}
    payoffs: tuple[_Amount, ...] = ()
    sides: tuple[str, ...] | None = None
    waiting: str | bool | None = None


class ArenaStats(RoleStats, frozen=True, kw_only=True):
    role: ClassVar[str] = "arena"
    games: _Amount = 0


BY_ROLE: dict[str, type[RoleStats]] = {
    kind.role: kind for kind in (WorkerStats, TrainerStats, SelfPlayStats, ArenaStats)
}
