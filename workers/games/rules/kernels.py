"""One set of kernels for all built-in games, for compiled callers such as a search.

The first argument, `rules`, picks the game. It is a number because numba cannot cache a
function that is handed another.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import lean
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


def _slides() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """What each of Tablut's slides does to a key, sorted, and its action there and back."""
    found, keys = [], _ZOBRIST.tolist()
    for start, direction in product(range(81), (1, 2)):
        for passed in range(tablut.ROOM[start, direction]):
            end = start + (passed + 1) * int(tablut.STEPS[direction])
            there, back = start * 32 + direction * 8, end * 32 + (direction ^ 2) * 8
            emptied = keys[81][0] ^ keys[81][1] ^ keys[start][0] ^ keys[end][0]
            for piece in (tablut.WHITE, tablut.BLACK, tablut.KING):
                key = emptied ^ keys[start][piece] ^ keys[end][piece]
                found.append((key, there + passed, back + passed))
    table = np.array(sorted(found))
    return table[:, 0].copy(), table[:, 1:].copy()


_SLIDE_KEYS, _SLIDES = _slides()


@lean
def legal(rules: int, cells: Cells, actions: Actions) -> int:
    """Write the legal moves, in rising order, into `actions` (MAX_LEGAL,); return how many."""
    if cells[OUTCOME] != ONGOING:
        return 0
    if rules == TABLUT:
        return tablut.legal(cells, actions)
    if rules == REVERSI:
        return reversi.legal(cells, actions)
    return tictactoe.legal(cells, actions)


@lean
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


@lean
def threats(rules: int, cells: Cells, actions: Actions) -> int:
    """Like `legal` in an unfinished position, but quick: every usual kind of win, and few more."""
    if rules == TABLUT:
        return tablut.threats(cells, actions)
    if rules == REVERSI:
        return reversi.legal(cells, actions) if reversi.nearly_full(cells) else 0
    return tictactoe.legal(cells, actions)


@lean
def write_planes(rules: int, cells: Cells, planes: FlatPlanes) -> None:
    if rules == TABLUT:
        tablut.write_planes(cells, planes)
    else:
        mover_and_opponent_planes(cells, planes)


@lean
def material(rules: int, cells: Cells) -> int:
    """The first player's lead."""
    if rules == TABLUT:
        return tablut.material(cells)
    return reversi.material(cells) if rules == REVERSI else 0


@lean
def draws_on_repetition(rules: int) -> bool:
    """Whether an unfinished position is a draw when its key has occurred before."""
    return rules == TABLUT


@lean
def position_key(cells: Cells) -> int:
    """A 63-bit hash of the board and the side to move."""
    key = 0
    for index in range(len(cells) - 1):
        key ^= _ZOBRIST[index, cells[index]]
    return key


@lean
def moves_between(difference: int) -> tuple[int, int]:
    """The two moves of Tablut that could change a key by this much, or -1 twice."""
    low, high = 0, len(_SLIDE_KEYS) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if _SLIDE_KEYS[middle] < difference else (low, middle)
    return (_SLIDES[low, 0], _SLIDES[low, 1]) if _SLIDE_KEYS[low] == difference else (-1, -1)
