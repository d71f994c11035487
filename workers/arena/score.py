"""One player's results, how far they can be trusted, and whether they pass the gate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from workers.arena.elo import Z_95
from workers.report.ratings import SideResults

_RISK = 0.01  # at each look, that the whole match would have gone the other way


class Results(NamedTuple):
    """leads, squares: in a graded game, the sums of the games' leads and of their squares."""

    wins: int = 0
    draws: int = 0
    losses: int = 0
    leads: float = 0.0
    squares: float = 0.0

    @classmethod
    def of_game(cls, lead: float, graded: bool = False) -> "Results":
        """lead: the player's outcome less its opponent's."""
        lead = round(lead, 9)  # means of equal outcomes may differ by rounding
        margins = (lead, lead**2) if graded else (0.0, 0.0)
        return cls(int(lead > 0), int(lead == 0), int(lead < 0), *margins)

    @property
    def games(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def points(self) -> float:
        """A win is 1 and a draw a half. Graded leads count in units of their root mean square,
        so that a game's scale does not matter, and luck moves them as far as it does wins."""
        if self.squares > 0:
            return (self.games + self.leads * math.sqrt(self.games / self.squares)) / 2
        return self.wins + self.draws / 2

    @property
    def share(self) -> float:
        """Of the points."""
        return self.points / max(1, self.games)

    @property
    def lead(self) -> float:
        """In a graded game, the mean."""
        return self.leads / max(1, self.games)

    def counts(self) -> SideResults:
        return {"wins": self.wins, "draws": self.draws, "losses": self.losses}

    def plus(self, other: "Results", times: int = 1) -> "Results":
        sums: list[Any] = [own + times * more for own, more in zip(self, other, strict=True)]
        return Results(*sums)

    def for_opponent(self) -> "Results":
        return Results(self.losses, self.draws, self.wins, 0.0 - self.leads, self.squares)

    def __str__(self) -> str:
        return f"+{self.wins} ={self.draws} -{self.losses}"


_NO_GAMES = Results()


@dataclass(frozen=True)
class Score:
    """The results in each of a game's `seatings`."""

    by_seating: tuple[Results, ...] = ()

    @property
    def total(self) -> Results:
        return _sum(self.by_seating)

    def __add__(self, other: "Score") -> "Score":
        both = zip_longest(self.by_seating, other.by_seating, fillvalue=_NO_GAMES)
        return Score(tuple(own.plus(more) for own, more in both))

    def with_game(self, seating: int, results: Results) -> "Score":
        return self + Score((*[_NO_GAMES] * seating, results))

    def for_opponent(self) -> "Score":
        """Seatings come in pairs, each the other's mirror; a lone one is its own."""
        own = self.by_seating
        return Score(tuple(own[(n ^ 1) % len(own)].for_opponent() for n in range(len(own))))

    def by_side(self, names: Sequence[str]) -> dict[str, SideResults]:
        own = (self + Score((_NO_GAMES,) * len(names))).by_seating
        return {name: results.counts() for name, results in zip(names, own, strict=False)}


def interval(pairs: Sequence[Results]) -> tuple[float, float]:
    """The 95% interval of the share. Games of one opening are alike, so each pair is one sample.

    The samples are the jackknife's, since a graded share is no mean. Two pairs won and two lost
    are added, as Agresti and Coull do, so that a short or one-sided match claims no certainty.
    """
    total, count = _sum(pairs), len(pairs)
    own = [count * total.share - (count - 1) * total.plus(pair, -1).share for pair in pairs]
    samples = np.array([*own, 0, 0, 1, 1])
    middle = (count * total.share + 2) / len(samples)
    margin = Z_95 * float(samples.std()) / math.sqrt(len(samples))
    return max(0.0, middle - margin), min(1.0, middle + margin)


def _sum(parts: Sequence[Results]) -> Results:
    return Results(*map(sum, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Gate:
    """A candidate becomes `current` with at least `threshold` of the points of `games` games."""

    threshold: float = 0.55
    games: int = 200

    def verdict(self, so_far: Results, graded: bool = False) -> bool | None:
        """Whether it passes, as soon as that is certain or nearly so; else None."""
        needed, left = round(self.threshold * self.games, 6), self.games - so_far.games
        if graded and left > 0:
            return None  # one wide margin may yet outweigh all the narrow ones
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
