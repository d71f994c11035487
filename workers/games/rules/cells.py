"""How a built-in game lays out a position: its squares, row-major, then two more entries."""

import numpy as np
from numpy.typing import NDArray

from workers.games.jit import lean

Cells = NDArray[np.int8]
Actions = NDArray[np.int32]
FlatPlanes = NDArray[np.uint8]

MOVER = -2  # where the side to move is kept
OUTCOME = -1  # where 1, 0, -1 or ONGOING is kept

EMPTY, FIRST, SECOND = 0, 1, 2  # on a square; a side's piece is its number plus one

MAX_LEGAL = 256  # no position of a built-in game has more moves


@lean
def mover_and_opponent_planes(cells: Cells, planes: FlatPlanes) -> None:
    squares, own = len(cells) - 2, cells[MOVER] + 1
    for square in range(squares):
        planes[square] = cells[square] == own
        planes[squares + square] = cells[square] == 3 - own
