"""What each role says of itself: in its heartbeat, and so in `status`, and in its metrics."""

from typing import Annotated, ClassVar

import msgspec

_Amount = Annotated[float, msgspec.Meta(gt=-1e18, lt=1e18)]
_LONGEST_READ, _LONG_BATCH = 2, 3  # seconds
_TIMES_THE_USUAL = 3


class Counts(msgspec.Struct, frozen=True):
    """A histogram: the sum of its values, and how many fell in each bucket."""

    sum: _Amount = 0
    counts: tuple[_Amount, ...] = ()


class VersionStats(msgspec.Struct, frozen=True, kw_only=True):
    """A worker's work with one version. last_batch: when, in seconds since 1970.

    started: requests that reached a batch. Summed over them, `queue_seconds` is the wait for that
    and `compute_seconds` the length of their batches.
    success_seconds, failure_seconds: summed over requests, from Redis taking one to its answer.
    """

    version: int
    rows: _Amount = 0
    batches: _Amount = 0
    last_batch: _Amount = 0
    started: _Amount = 0
    queue_seconds: _Amount = 0
    compute_seconds: _Amount = 0
    successes: _Amount = 0
    success_seconds: _Amount = 0
    failures: _Amount = 0
    failure_seconds: _Amount = 0


class RoleStats(msgspec.Struct, frozen=True, kw_only=True):
    """Counters run from a process's start, `seconds` ago.

    silent_seconds: since its work loop last got on, as far as it says.
    trouble: what keeps it from its work, though it has not hung.
    origin: as its `Claim` has it.
    """

    role: ClassVar[str]
    state: str = "running"
    hung: str | None = None
    silent_seconds: _Amount = 0
    trouble: str | None = None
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
    by_version: tuple[VersionStats, ...] = ()

    @property
    def batch_seconds(self) -> float:
        """How long the batch in hand has taken, once that is longer than any read of the queue."""
        is_computing = self.state in ("serving", "hung") and self.silent_seconds >= _LONGEST_READ
        return self.silent_seconds if is_computing else 0

    @property
    def working_seconds(self) -> float:
        return self.busy_seconds + self.batch_seconds

    @property
    def is_stuck(self) -> bool:
        """Whether the batch in hand has taken long, even for this model."""
        usual = self.busy_seconds / max(self.batches, 1)
        return self.batch_seconds >= max(_LONG_BATCH, _TIMES_THE_USUAL * usual)


class TrainerStats(RoleStats, frozen=True, kw_only=True):
    """
    settled: whether it has had its say on the game and the algorithm, or stands by.
    began: the version from which it has made all since.
    idle_seconds: since its last round or version. skipped: why its last round left out some steps.
    """

    role: ClassVar[str] = "trainer"
    settled: bool | None = None
    algorithm: str | None = None
    learning_rate: _Amount | None = None
    version: int | None = None
    began: int | None = None
    idle_seconds: _Amount = 0
    episodes: _Amount = 0
    positions: _Amount = 0
    steps: _Amount = 0
    untrained: _Amount = 0
    episodes_per_round: _Amount = 0
    losses: dict[str, float] = {}
    skipped: str | None = None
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


class UpStats(RoleStats, frozen=True, kw_only=True):
    """`up` beats only on behalf of the roles that it is `starting`, until they do themselves."""

    role: ClassVar[str] = "up"
    starting: tuple[str, ...] = ()


BY_ROLE: dict[str, type[RoleStats]] = {
    kind.role: kind for kind in (WorkerStats, TrainerStats, SelfPlayStats, ArenaStats, UpStats)
}
