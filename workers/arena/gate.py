"""The test that a candidate must pass to become `current`."""

import math
from dataclasses import dataclass

from workers.arena.score import Results

_RISK = 0.01  # at each look, that the whole match would have gone the other way


@dataclass(frozen=True)
class Gate:
    """A candidate passes with at least `threshold` of the points of `games` games."""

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
