"""Counts by size: cheap to add to, and small enough for a heartbeat."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from broker.registry.stats import Counts

SECONDS = tuple(float(f"{n}e{power}") for power in range(-5, 2) for n in (1, 1.5, 2, 3, 5, 7))
ROWS = tuple(2**power for power in range(13))
"""Each bucket's upper bound. Heartbeats carry only the counts, so these must never change."""


class Histogram:
    """One thread adds and any may read. The last count is of values beyond all the bounds."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def add(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_all(self, values: Iterable[float]) -> None:
        bounds, counts, total = self._bounds, self._counts, self._sum
        for value in values:
            counts[bisect_left(bounds, value)] += 1
            total += value
        self._sum = total

    def counts(self) -> Counts:
        return Counts(self._sum, tuple(self._counts))


def quantile(bounds: Sequence[float], counts: Sequence[float], share: float) -> float:
    """The value that `share` of all lie below, if they are spread evenly in each bucket."""
    rank = share * sum(counts)
    for low, high, count in zip((0, *bounds), bounds, counts, strict=False):
        if count and rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return bounds[-1]
