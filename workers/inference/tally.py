"""What a worker has done for one model."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace


@dataclass
class Tally:
    """Totals since `began`. `errors` counts requests by error code; `requests` includes them."""

    requests: int = 0
    rows: int = 0
    batches: int = 0
    busy_seconds: float = 0.0
    errors: Counter[str] = field(default_factory=Counter)
    began: float = field(default_factory=time.monotonic)

    def note_batch(self, rows: int, seconds: float, waits: list[float]) -> None:
        self.rows += rows
        self.batches += 1
        self.busy_seconds += seconds

    def mark(self) -> "Tally":
        """The totals now, for a later `describe` to start from."""
        return replace(self, errors=Counter(dict(self.errors)), began=time.monotonic())

    def describe(self, since: "Tally | None" = None) -> str:
        since = since or Tally(began=self.began)
        rows, batches = self.rows - since.rows, self.batches - since.batches
        errors = (Counter(dict(self.errors)) - since.errors).items()
        return (
            f"{self.requests - since.requests:,} requests, {rows:,} rows in {batches:,} batches, "
            f"{rows / (time.monotonic() - since.began):,.0f} rows/s, "
            f"mean batch {rows / max(batches, 1):.1f}"
        ) + "".join(f", {count:,} {code}" for code, count in errors)
