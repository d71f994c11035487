"""Tic-tac-toe. An action is a square."""

import numpy as np

from workers.games.jit import lean
from workers.games.rules.cells import EMPTY, MOVER, OUTCOME, Actions, Cells

_LINES = np.array(
    [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
)


@lean
def legal(cells: Cells, actions: Actions) -> int:
    count = 0
    for square in range(9):
        if cells[square] == EMPTY:
            actions[count] = square
            count += 1
    return count


@lean
def play(cells: Cells, action: int) -> None:
    mover = cells[MOVER]
    cells[action] = mover + 1
    cells[MOVER] = 1 - mover
    for n in range(len(_LINES)):
        if cells[_LINES[n, 0]] == cells[_LINES[n, 1]] == cells[_LINES[n, 2]] == mover + 1:
            cells[OUTCOME] = 1 - 2 * mover
            return
    for square in range(9):
        if cells[square] == EMPTY:
            return
    cells[OUTCOME] = 0
