"""The arena's ratings, and what they say about learning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import msgspec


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


class _RatingsReport(TypedDict):
    ratings: list[RatedPlayer]


def parse_ratings(report: Any) -> list[RatedPlayer]:
    """Anchors from the weakest up, then versions from the oldest. Raises ValueError."""
    ratings = msgspec.convert(report, _RatingsReport)["ratings"] if report else []
    return sorted(ratings, key=lambda r: (-1 if r.version is None else r.version, r.elo))


def rated_versions(ratings: Sequence[RatedPlayer]) -> list[RatedPlayer]:
    return [rating for rating in ratings if rating.version is not None]


def judge_learning(ratings: Sequence[RatedPlayer]) -> str | None:
    """A verdict on the newest rated version. A difference counts when intervals do not overlap."""
    versions = rated_versions(ratings)
    if len(versions) < 2:
        return None
    first, halfway, newest = versions[0], versions[(len(versions) - 1) // 2], versions[-1]
    surest = max(versions, key=lambda rating: rating.low)
    if newest.high < surest.low:
        return f"falling back: {_compare(newest, surest)}"
    if surest.low <= first.high:
        return f"too early to tell: {_compare(newest, first)}, which chance could explain"
    if newest.low > halfway.high:
        return f"yes: {_compare(newest, first)}"
    return f"yes: {_compare(newest, first)}, with no clear gain since version {halfway.version}"


def _compare(new: RatedPlayer, old: RatedPlayer) -> str:
    gain = new.elo - old.elo
    side = "above" if gain >= 0 else "below"
    return f"version {new.version} is {abs(gain):.0f} Elo {side} version {old.version}"
