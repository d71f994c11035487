"""Connect Four in plain Python: all that plyfleet needs in order to learn a game of your own.

plyfleet up --model connect4 --game examples/connect_four.py:ConnectFour --selfplay
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games import Game, Symmetry

ROWS, COLUMNS = 6, 7


class State(NamedTuple):
    columns: tuple[tuple[int, ...], ...]  # whose discs each column holds, from the bottom up
    mover: int
    winner: int | None


class ConnectFour(Game[State]):
    policy_shape = (COLUMNS,)  # an action is a column
    max_moves = ROWS * COLUMNS

    def initial(self) -> State:
        return State(columns=((),) * COLUMNS, mover=0, winner=None)

    def to_move(self, state: State) -> int:
        return state.mover

    def legal(self, state: State) -> list[int]:
        return [column for column, discs in enumerate(state.columns) if len(discs) < ROWS]

    def play(self, state: State, action: int) -> State:
        columns = list(state.columns)
        columns[action] += (state.mover,)
        winner = state.mover if tops_a_line(columns, action) else None
        return State(tuple(columns), 1 - state.mover, winner)

    def outcome(self, state: State) -> int | None:
        if state.winner is not None:
            return 1 if state.winner == 0 else -1
        return None if self.legal(state) else 0

    def planes(self, state: State) -> NDArray[np.uint8]:
        """The mover's discs, then the opponent's."""
        planes = np.zeros((2, ROWS, COLUMNS), np.uint8)
        for column, discs in enumerate(state.columns):
            for height, side in enumerate(discs):
                planes[side ^ state.mover, ROWS - 1 - height, column] = 1
        return planes

    # The rest is optional: twice the training data, and a nicer game in the terminal.

    sides = ("red", "yellow")

    def symmetries(self) -> Sequence[Symmetry]:
        return self.with_mirror(lambda column: COLUMNS - 1 - column)

    def format_move(self, state: State, action: int) -> str:
        return str(action + 1)

    def render(self, state: State) -> str:
        rows = [
            " ".join("RY"[discs[height]] if height < len(discs) else "." for discs in state.columns)
            for height in reversed(range(ROWS))
        ]
        return "\n".join([*rows, "1 2 3 4 5 6 7"])


def tops_a_line(columns: Sequence[tuple[int, ...]], column: int) -> bool:
    """Whether the top disc of this column is one of four in a row."""
    height, side = len(columns[column]) - 1, columns[column][-1]

    def run(right: int, up: int) -> int:
        x, y, length = column + right, height + up, 0
        while 0 <= x < COLUMNS and 0 <= y < len(columns[x]) and columns[x][y] == side:
            x, y, length = x + right, y + up, length + 1
        return length

    return any(run(dx, dy) + run(-dx, -dy) >= 3 for dx, dy in ((1, 0), (0, 1), (1, 1), (1, -1)))
