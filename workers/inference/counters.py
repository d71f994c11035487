"""What a worker has done for one model."""

import time
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from broker.registry.stats import VersionStats, WorkerStats
from workers.process.histogram import ROWS, SECONDS, Histogram

_VERSIONS_KEPT = 8  # more than stay loaded


@dataclass(slots=True)
class VersionCounters:
    """One version's share of the totals, as `VersionStats` describes it."""

    rows: int = 0
    batches: int = 0
    last_batch: float = 0.0
    started: int = 0
    queue_seconds: float = 0.0
    compute_seconds: float = 0.0
    successes: int = 0
    success_seconds: float = 0.0
    failures: int = 0
    failure_seconds: float = 0.0

    def note_batch(self, rows: int, seconds: float, waits: list[float], requests: int) -> None:
        """waits: of the requests that began in it. requests: all that had rows in it."""
        self.rows += rows
        self.batches += 1
        self.last_batch = time.time()
        self.started += len(waits)
        self.queue_seconds += sum(waits)
        self.compute_seconds += seconds * requests

    def note_success(self, seconds: float) -> None:
        self.successes += 1
        self.success_seconds += seconds

    def note_failure(self, seconds: float) -> None:
        self.failures += 1
        self.failure_seconds += seconds


@dataclass
class Counters:
    """Totals since `began`. `errors` counts requests by error code; `requests` includes them."""

    requests: int = 0
    rows: int = 0
    batches: int = 0
    busy_seconds: float = 0.0
    errors: Counter[str] = field(default_factory=Counter)
    batch_rows: Histogram = field(default_factory=partial(Histogram, ROWS))
    queue_wait: Histogram = field(default_factory=partial(Histogram, SECONDS))
    model_time: Histogram = field(default_factory=partial(Histogram, SECONDS))
    by_version: dict[int, VersionCounters] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)

    def of(self, version: int) -> VersionCounters:
        """Training makes versions without end, so the longest unused gives way."""
        kept = self.by_version
        if version not in kept:
            if len(kept) == _VERSIONS_KEPT:
                del kept[min(kept, key=lambda number: kept[number].last_batch)]
            kept[version] = VersionCounters()
        return kept[version]

    def note_batch(self, rows: int, seconds: float, waits: list[float]) -> None:
        self.rows += rows
        self.batches += 1
        self.busy_seconds += seconds
        self.batch_rows.add(rows)
        self.model_time.add(seconds)
        self.queue_wait.add_all(waits)

    def stats(self) -> WorkerStats:
        errors = dict(self.errors)
        return WorkerStats(
            requests=self.requests,
            rows=self.rows,
            batches=self.batches,
            errors=sum(errors.values()),
            errors_by_code=dict(errors),
            busy_seconds=self.busy_seconds,
            seconds=time.monotonic() - self.began,
            batch_rows=self.batch_rows.counts(),
            queue_wait=self.queue_wait.counts(),
            model_time=self.model_time.counts(),
            by_version=tuple(
                VersionStats(version=number, **asdict(own))
                for number, own in self.by_version.copy().items()
            ),
        )

    def mark(self) -> "Counters":
        """The totals now, for a later `describe` to start from."""
        return replace(self, errors=Counter(dict(self.errors)), began=time.monotonic())

    def describe(self, since: "Counters | None" = None) -> str:
        since = since or Counters(began=self.began)
        rows, batches = self.rows - since.rows, self.batches - since.batches
        errors = (Counter(dict(self.errors)) - since.errors).items()
        return (
            f"{self.requests - since.requests:,} requests, {rows:,} rows in {batches:,} batches, "
            f"{rows / (time.monotonic() - since.began):,.0f} rows/s, "
            f"mean batch {rows / max(batches, 1):.1f}"
        ) + "".join(f", {count:,} {code}" for code, count in errors)
