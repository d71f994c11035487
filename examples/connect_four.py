"""Connect Four in plain Python: all that plyfleet needs to learn a game of your own.

plyfleet up --model four --game examples/connect_four.py:ConnectFour --selfplay
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games import Game, Symmetry

ROWS, COLUMNS = 6, 7
# A side's discs are the bits of one integer. Each column has a spare bit on top, so that no
# line runs over into the next column.
HEIGHT = ROWS + 1
BITS = np.array([[c * HEIGHT + r for c in range(COLUMNS)] for r in reversed(range(ROWS))])


class Position(NamedTuple):
    """own: the discs of the side to move. other: those of the side that has just moved."""

    own: int = 0
    other: int = 0


class ConnectFour(Game[Position]):
    policy_shape = (COLUMNS,)  # an action is a column
    max_moves = ROWS * COLUMNS
    sides = ("red", "yellow")

    def initial(self) -> Position:
        return Position()

    def to_move(self, state: Position) -> int:
        return (state.own | state.other).bit_count() % 2

    def legal(self, state: Position) -> list[int]:
        return [column for column in range(COLUMNS) if _discs_in(state, column) < ROWS]

    def play(self, state: Position, action: int) -> Position:
        disc = 1 << (action * HEIGHT + _discs_in(state, action))
        return Position(own=state.other, other=state.own | disc)

    def outcome(self, state: Position) -> int | None:
        if _has_four(state.other):
            return 1 if self.to_move(state) == 1 else -1
        return 0 if (state.own | state.other).bit_count() == ROWS * COLUMNS else None

    def planes(self, state: Position) -> NDArray[np.uint8]:
        return np.array([state.own >> BITS & 1, state.other >> BITS & 1], np.uint8)

    # The rest is optional.

    def symmetries(self) -> Sequence[Symmetry]:
        return self.with_mirror(lambda column: COLUMNS - 1 - column)

    def format_move(self, state: Position, action: int) -> str:
        return "abcdefg"[action]

    def explain_move(self, state: Position, action: int) -> str:
        return "four in a row" if _has_four(self.play(state, action).other) else ""

    def render(self, state: Position) -> str:
        red, yellow = self.planes(state)[:: -1 if self.to_move(state) else 1]
        rows = np.where(red, "R", np.where(yellow, "Y", "."))
        return "\n".join(" ".join(row) for row in ["abcdefg", *rows])


def _discs_in(state: Position, column: int) -> int:
    return ((state.own | state.other) >> column * HEIGHT & 2**ROWS - 1).bit_count()


def _has_four(discs: int) -> bool:
    for step in (1, HEIGHT - 1, HEIGHT, HEIGHT + 1):
        pairs = discs & discs >> step
        if pairs & pairs >> 2 * step:
            return True
    return False
