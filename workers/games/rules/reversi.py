"""Reversi. An action is a square, and a side that cannot move is passed over."""

import numpy as np

from workers.games.jit import lean
from workers.games.rules.cells import EMPTY, FIRST, MOVER, OUTCOME, SECOND, Actions, Cells

_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
_STEPS = np.array([8 * down + right for down, right in _DIRECTIONS])
# (64, 8): how many squares lie between each square and the edge, in each direction.
_ROOM = np.array(
    [
        [
            sum(0 <= row + n * down < 8 and 0 <= column + n * right < 8 for n in range(1, 8))
            for down, right in _DIRECTIONS
        ]
        for row in range(8)
        for column in range(8)
    ]
)


@lean
def _outflanked(cells: Cells, square: int, direction: int, own: int) -> int:
    """How many discs a disc on `square` would turn in one direction."""
    for passed in range(_ROOM[square, direction]):
        disc = cells[square + (passed + 1) * _STEPS[direction]]
        if disc != 3 - own:
            return passed if disc == own else 0
    return 0


@lean
def _can_place(cells: Cells, square: int, own: int) -> bool:
    if cells[square] == EMPTY:
        for direction in range(8):
            if _outflanked(cells, square, direction, own):
                return True
    return False


@lean
def _can_move(cells: Cells, own: int) -> bool:
    square = 0
    while square < 64 and not _can_place(cells, square, own):
        square += 1
    return square < 64


@lean
def legal(cells: Cells, actions: Actions) -> int:
    count = 0
    for square in range(64):
        if _can_place(cells, square, cells[MOVER] + 1):
            actions[count] = square
            count += 1
    return count


@lean
def play(cells: Cells, action: int) -> None:
    own = cells[MOVER] + 1
    cells[action] = own
    for direction in range(8):
        for distance in range(1, _outflanked(cells, action, direction, own) + 1):
            cells[action + distance * _STEPS[direction]] = own
    if _can_move(cells, 3 - own):
        cells[MOVER] = 1 - cells[MOVER]
    elif not _can_move(cells, own):
        cells[OUTCOME] = np.sign(material(cells))


@lean
def nearly_full(cells: Cells) -> bool:
    empty = 0
    for square in range(64):
        empty += cells[square] == EMPTY
    return empty <= 2


@lean
def material(cells: Cells) -> int:
    lead = 0
    for square in range(64):
        lead += int(cells[square] == FIRST) - int(cells[square] == SECOND)
    return lead
