"""One set of kernels for all built-in games, for compiled callers such as a search.

The first argument, `rules`, picks the game. It is a number because numba cannot cache a
function that is handed another.
"""

import numpy as np

from workers.games.jit import jit
from workers.games.rules import reversi, tablut, tictactoe
from workers.games.rules.cells import (
    OUTCOME,
    Actions,
    Cells,
    FlatPlanes,
    mover_and_opponent_planes,
)
from workers.games.states import ONGOING

TABLUT, REVERSI, TICTACTOE = range(3)

# A fixed random number for each content of each entry of the largest game's cells.
_ZOBRIST = np.random.default_rng(0).integers(2**63, size=(82, 4))


@jit
def legal(rules: int, cells: Cells, actions: Actions) -> int:
    """Write the legal moves, in rising order, into `actions` (MAX_LEGAL,); return how many."""
    if cells[OUTCOME] != ONGOING:
        return 0
    if rules == TABLUT:
        return tablut.legal(cells, actions)
    if rules == REVERSI:
        return reversi.legal(cells, actions)
    return tictactoe.legal(cells, actions)


@jit
def play(rules: int, cells: Cells, action: int, following: Cells) -> None:
    """Write the position after a legal move into `following`. Repetition is the caller's job."""
    for index in range(len(cells)):
        following[index] = cells[index]
    if rules == TABLUT:
        tablut.play(following, action)
    elif rules == REVERSI:
        reversi.play(following, action)
    else:
        tictactoe.play(following, action)


@jit
def threats(rules: int, cells: Cells, actions: Actions) -> int:
    """Like `legal` in an unfinished position, but quick: every usual kind of win, and few more."""
    if rules == TABLUT:
        return tablut.threats(cells, actions)
    if rules == REVERSI:
        return reversi.legal(cells, actions) if reversi.nearly_full(cells) else 0
    return tictactoe.legal(cells, actions)


@jit
def write_planes(rules: int, cells: Cells, planes: FlatPlanes) -> None:
    if rules == TABLUT:
        tablut.write_planes(cells, planes)
    else:
        mover_and_opponent_planes(cells, planes)


@jit
def material(rules: int, cells: Cells) -> int:
    """The first player's lead."""
    if rules == TABLUT:
        return tablut.material(cells)
    return reversi.material(cells) if rules == REVERSI else 0


@jit
def draws_on_repetition(rules: int) -> bool:
    """Whether an unfinished position is a draw when its key has occurred before."""
    return rules == TABLUT


@jit
def position_key(cells: Cells) -> int:
    """A 63-bit hash of the board and the side to move."""
    key = 0
    for index in range(len(cells) - 1):
        key ^= _ZOBRIST[index, cells[index]]
    return key
