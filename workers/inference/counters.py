"""What a worker has done for one model."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from broker.registry.stats import WorkerStats
from workers.process.histogram import ROWS, SECONDS, Histogram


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
    began: float = field(default_factory=time.monotonic)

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
