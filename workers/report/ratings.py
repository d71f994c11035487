"""The arena's ratings, and what they say about learning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RatedPlayer:
    """version: None for an anchor. by_side: {side: {"wins", "draws", "losses"}}."""

    player: str
    version: int | None
    elo: float
    low: float
    high: float
    games: int
    by_side: Mapping[str, Mapping[str, int]]


def parse_ratings(report: Any) -> list[RatedPlayer]:
    """Anchors from the weakest up, then versions from the oldest. Raises ValueError."""
    try:
        ratings = [_rating(entry) for entry in (report["ratings"] if report else ())]
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(repr(error)) from None
    return sorted(ratings, key=lambda r: (-1 if r.version is None else r.version, r.elo))


def _rating(entry: Mapping[str, Any]) -> RatedPlayer:
    return RatedPlayer(
        str(entry["player"]),
        None if entry["version"] is None else int(entry["version"]),
        float(entry["elo"]),
        float(entry["low"]),
        float(entry["high"]),
        int(entry["games"]),
        {
            side: {result: int(counts[result]) for result in ("wins", "draws", "losses")}
            for side, counts in entry["by_side"].items()
        },
    )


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
