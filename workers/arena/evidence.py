"""A test of whether one player beats another, whose result may be looked at after every match.

A fixed interval that is consulted again and again errs sooner or later. This is a test
martingale instead: the capital of a gambler who bets on each opening, at odds that are fair if
the player wins `_FAIR` of the decided ones. While it wins no more than that, Ville's inequality
bounds by `RISK` the chance that the capital ever reaches 1 / RISK, however long the bets go on and
even if the players change.
"""

import msgspec

RISK = 0.01
# Above a half, since weights that learn nothing still drift, by batch norm's statistics.
_FAIR = 0.65
_HOPES = (0.75, 0.85, 0.95)  # an equal part of the capital is bet on each


class Evidence(msgspec.Struct, frozen=True):
    """capital: for each hope. matches: how many have been bet on."""

    capital: tuple[float, ...] = (0.0,) * len(_HOPES)
    matches: int = 0

    def after(self, won: int, lost: int) -> "Evidence":
        """Each match brings in a part of the starting capital, so a gain that comes late is not
        buried under the even matches before it. The parts add up to 1."""
        matches = self.matches + 1
        fresh = 1 / (matches * (matches + 1) * len(_HOPES))
        capital = (
            (own + fresh) * (hope / _FAIR) ** won * ((1 - hope) / (1 - _FAIR)) ** lost
            for own, hope in zip(self.capital, _HOPES, strict=True)
        )
        return Evidence(tuple(capital), matches)

    @property
    def is_clear(self) -> bool:
        return sum(self.capital) >= 1 / RISK
