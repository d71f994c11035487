"""The arena's report, as others read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from workers.report.trend import Trend


class SideResults(TypedDict):
    wins: int
    draws: int
    losses: int


@dataclass(frozen=True)
class RatedPlayer:
    """version: None for an anchor."""

    player: str
    version: int | None
    elo: float
    low: float
    high: float
    games: int
    by_side: Mapping[str, SideResults]


@dataclass(frozen=True)
class _RatingsReport:
    ratings: list[RatedPlayer] = field(default_factory=list)
    simulations: int | None = None
    apart: dict[str, int] = field(default_factory=dict)
    trend: Trend | None = None


def parse_ratings(report: Any) -> list[RatedPlayer]:
    """Anchors from the weakest up, then versions from the oldest. Raises ValueError."""
    ratings = msgspec.convert(report or {}, _RatingsReport).ratings
    return sorted(ratings, key=lambda r: (-1 if r.version is None else r.version, r.elo))


def parse_report(report: Any) -> dict[str, Any]:
    """As a snapshot's fields. Raises ValueError."""
    read = msgspec.convert(report or {}, _RatingsReport)
    scale = {"rated_at": read.simulations, "rated_apart": read.apart}
    return {"ratings": parse_ratings(report), "trend": read.trend, **scale}


def rated_versions(ratings: Sequence[RatedPlayer]) -> list[RatedPlayer]:
    return [rating for rating in ratings if rating.version is not None]
