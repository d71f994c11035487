"""How two players share a game's sides, so that neither is favoured."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

PLAYER, OPPONENT = 0, 1


class Seating(NamedTuple):
    """name: of the player's sides. boards: for each board that it takes, who has each side."""

    name: str
    boards: tuple[tuple[int, ...], ...]

    def lead(self, outcomes: Sequence[Sequence[float]]) -> float:
        """The mean outcome of the player's sides, less that of its opponent's."""
        earned: tuple[list[float], list[float]] = ([], [])
        for seats, paid in zip(self.boards, outcomes, strict=True):
            for who, outcome in zip(seats, paid, strict=True):
                earned[who].append(outcome)
        return fmean(earned[PLAYER]) - fmean(earned[OPPONENT])


def seatings(sides: Sequence[str]) -> list[list[Seating]]:
    """In groups, each of which is even by itself and is played from one opening.

    With one side each player has a board of its own. With more than two, each in turn has one
    side against the other's copies.
    """
    if len(sides) == 1:
        return [[Seating(sides[0], ((PLAYER,), (OPPONENT,)))]]
    if len(sides) == 2:
        first, second = sides
        return [[Seating(first, ((PLAYER, OPPONENT),)), Seating(second, ((OPPONENT, PLAYER),))]]

    def seats(side: int, alone: int, others: int) -> tuple[tuple[int, ...]]:
        return (tuple(alone if seat == side else others for seat in range(len(sides))),)

    return [
        [
            Seating(name, seats(side, PLAYER, OPPONENT)),
            Seating(f"all but {name}", seats(side, OPPONENT, PLAYER)),
        ]
        for side, name in enumerate(sides)
    ]


def seating_names(sides: Sequence[str]) -> list[str]:
    return [seating.name for group in seatings(sides) for seating in group]
