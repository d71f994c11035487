"""Who plays next, so that each game says as much as it can about the ratings; and when."""

import time
from collections.abc import Callable, Sequence

from workers.arena.elo import expected_score
from workers.arena.ledger import Entrant, Ledger

ANCHORS = ("random", "alphabeta:1", "alphabeta:2", "alphabeta:3")
MATCH_GAMES = 16
# To rate each anchor but the first. Every rating leans on these, and shallow games are cheap.
# A change to either gives new runs another scale than stored ones have.
_ANCHOR_GAMES = (256, 96, 48)
ANCHOR_SEED = 0
_NEWEST = 4
_ANCHOR_BONUS = 2  # an anchor costs the workers nothing, and keeps the scale from drifting
_MOST_SAVED = 10.0  # also the opening balance, so that the first ratings come at once


def next_subject(ledger: Ledger, kept: Sequence[Entrant], games: int) -> Entrant | None:
    """A new version; failing that, one with fewer than `games` games. `kept` is oldest first."""
    rated = [place for place, entrant in enumerate(kept, 1) if ledger.games(entrant.key)]
    if fresh := kept[max(rated, default=0) :][-_NEWEST:]:
        return max(fresh, key=_lifetime)
    short = [entrant for entrant in reversed(kept) if ledger.games(entrant.key) < games]
    return min(short, key=lambda entrant: ledger.games(entrant.key), default=None)


def next_opponent(ledger: Ledger, subject: Entrant, kept: Sequence[Entrant]) -> Entrant:
    """The rated player against whom the result is least certain, with a taste for variety."""
    elo = _estimate(ledger, subject)

    def promise(opponent: Entrant) -> float:
        chance = expected_score(elo - ledger.ratings[opponent.key].elo)
        played = ledger.games_between(subject.key, opponent.key) / MATCH_GAMES
        bonus = _ANCHOR_BONUS if opponent.version is None else 1
        return bonus * chance * (1 - chance) / (1 + 4 * played)

    pool = [*map(Entrant, ANCHORS), *kept]
    return max((e for e in pool if e.key in ledger.ratings and e.key != subject.key), key=promise)


def next_anchor(ledger: Ledger, subject: Entrant) -> tuple[Entrant, Entrant, int] | None:
    """Once `subject` has caught up with the strongest anchor: the next, that one, and games."""
    if (count := len(ledger.anchors)) >= len(ANCHORS):
        return None
    strongest, is_in_use = ANCHORS[count - 1], ANCHORS[count] in ledger.ratings
    if not is_in_use and _estimate(ledger, subject) < ledger.anchors[strongest]:
        return None
    return Entrant(ANCHORS[count]), Entrant(strongest), _ANCHOR_GAMES[count - 1]


def _estimate(ledger: Ledger, subject: Entrant) -> float:
    """Its rating; until it has one, that of the newest version that does."""
    keys = [subject.key, *(entrant.key for entrant in reversed(ledger.versions())), "random"]
    return next(ledger.ratings[key].elo for key in keys if key in ledger.ratings)


def _lifetime(entrant: Entrant) -> float:
    """The catalog keeps multiples of high powers of two longest, so they make lasting opponents."""
    number = entrant.version or 0
    return number & -number or float("inf")


class Allowance:
    """Keeps to a share of the machine: work in bursts, and rest until each is paid for.

    Its balance is seconds of one core's time, which accrue at `cores` a second.
    part: of that and of the savings, for an allowance within another.
    """

    def __init__(
        self, cores: float, clock: Callable[[], float] = time.monotonic, part: float = 1.0
    ) -> None:
        self._cores, self._most, self._clock = part * cores, part * _MOST_SAVED, clock
        self._balance, self._updated = self._most, clock()

    def permits(self, urgent: bool) -> bool:
        """Urgent work needs only that nothing is owed. Other work leaves the savings to it."""
        self.spend(0)
        return self._balance > 0 if urgent else self._balance >= self._most

    def spend(self, seconds: float) -> None:
        now = self._clock()
        earned = (now - self._updated) * self._cores
        self._balance, self._updated = min(self._balance + earned, self._most) - seconds, now
