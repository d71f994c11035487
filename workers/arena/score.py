"""One player's results, by the side that it played, and whether they pass the gate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_RISK = 0.01  # at each look, that the whole match would have gone the other way


class Results(NamedTuple):
    wins: int = 0
    draws: int = 0
    losses: int = 0

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def points(self) -> float:
        return self.wins + self.draws / 2

    @property
    def share(self) -> float:
        """Of the points."""
        return self.points / max(1, self.games)

    def plus(self, other: "Results") -> "Results":
        return Results(self.wins + other.wins, self.draws + other.draws, self.losses + other.losses)

    def __str__(self) -> str:
        return f"+{self.wins} ={self.draws} -{self.losses}"


_NO_GAMES = Results()


@dataclass(frozen=True)
class Score:
    """first, second: the results on the side that moves first, and on the other."""

    first: Results = _NO_GAMES
    second: Results = _NO_GAMES

    @classmethod
    def of_game(cls, side: int, outcome: int) -> "Score":
        """One game on `side`, whose outcome is 1, 0 or -1 for the side that moves first."""
        own = -outcome if side else outcome
        results = Results(int(own > 0), int(own == 0), int(own < 0))
        return cls(second=results) if side else cls(first=results)

    @property
    def total(self) -> Results:
        return self.first.plus(self.second)

    def __add__(self, other: "Score") -> "Score":
        return Score(self.first.plus(other.first), self.second.plus(other.second))

    def for_opponent(self) -> "Score":
        return Score(Results(*reversed(self.second)), Results(*reversed(self.first)))

    def by_side(self, sides: Sequence[str]) -> dict[str, dict[str, int]]:
        return {sides[0]: self.first._asdict(), sides[1]: self.second._asdict()}

    @classmethod
    def from_sides(cls, by_side: Mapping[str, Mapping[str, int]]) -> "Score":
        first, second = (
            Results(*(int(t[name]) for name in Results._fields)) for t in by_side.values()
        )
        return cls(first, second)


@dataclass(frozen=True)
class Gate:
    """A candidate becomes `current` with at least `threshold` of the points of `games` games."""

    threshold: float = 0.55
    games: int = 200

    def verdict(self, so_far: Results) -> bool | None:
        """Whether it passes, as soon as that is certain or nearly so; else None."""
        needed, left = round(self.threshold * self.games, 6), self.games - so_far.games
        if so_far.points >= needed:
            return True
        if so_far.points + left < needed:
            return False
        if not so_far.games:
            return None
        # Serfling's bound on how far the mean of a sample lies from that of the whole match.
        margin = math.sqrt((left + 1) / self.games * math.log(1 / _RISK) / (2 * so_far.games))
        lead = so_far.share - self.threshold
        return lead > 0 if abs(lead) > margin else None
