"""Ashton Tablut, but for the draw by repetition, which needs more than one position.

An action is `square * 32 + direction * 8 + distance - 1`.
"""

import numpy as np

from workers.games.jit import lean
from workers.games.rules.cells import EMPTY, MOVER, OUTCOME, Actions, Cells, FlatPlanes
from workers.games.states import ONGOING

WHITE, BLACK, KING = 1, 2, 3
THRONE = 40
STEPS = np.array([-9, 1, 9, -1])  # toward row 1, column i, row 9, column a

# Each square's camp, numbered from 1, or 0.
CAMPS = np.zeros(81, np.int8)
CAMPS[[3, 4, 5, 13]], CAMPS[[27, 36, 45, 37]] = 1, 2
CAMPS[[35, 44, 53, 43]], CAMPS[[75, 76, 77, 67]] = 3, 4

# (81, 4): how many squares lie between each square and the edge, in each direction.
ROOM = np.array([(row, 8 - column, 8 - row, column) for row in range(9) for column in range(9)])
_ON_EDGE = ROOM.min(axis=1) == 0
_BY_THRONE = np.isin(np.arange(81), [THRONE, *(THRONE + STEPS)])

# Squares that stand in for an enemy on the far side of a victim.
_HOSTILE_TO_WHITE = (CAMPS > 0) | (np.arange(81) == THRONE)
_HOSTILE_TO_BLACK = _HOSTILE_TO_WHITE & ~np.isin(np.arange(81), [4, 36, 44, 76])


def _reach(square: int, direction: int) -> int:
    """How far the terrain lets a piece slide: up to the throne or a camp not its own."""
    for passed in range(ROOM[square, direction]):
        entered = square + (passed + 1) * STEPS[direction]
        if entered == THRONE or CAMPS[entered] not in (0, CAMPS[square]):
            return passed
    return int(ROOM[square, direction])


_REACH = np.array([[_reach(square, direction) for direction in range(4)] for square in range(81)])


@lean
def destination(action: int) -> int:
    return (action >> 5) + int(STEPS[action >> 3 & 3]) * ((action & 7) + 1)


@lean
def _belongs(piece: int, side: int) -> bool:
    return piece != EMPTY and (piece == BLACK) == (side == 1)


@lean
def legal(cells: Cells, actions: Actions) -> int:
    count, side = 0, cells[MOVER]
    for square in range(81):
        if _belongs(cells[square], side):
            for direction in range(4):
                for passed in range(_REACH[square, direction]):
                    if cells[square + (passed + 1) * STEPS[direction]] != EMPTY:
                        break
                    actions[count] = square * 32 + direction * 8 + passed
                    count += 1
    return count


@lean
def can_move(cells: Cells) -> bool:
    for square in range(81):
        if _belongs(cells[square], cells[MOVER]):
            for direction in range(4):
                if _REACH[square, direction] and cells[square + STEPS[direction]] == EMPTY:
                    return True
    return False


@lean
def _king_is_taken(cells: Cells, king: int, far: int) -> bool:
    if not _BY_THRONE[king]:
        return bool(cells[far] == BLACK or CAMPS[far] > 0)
    for direction in range(4):
        neighbour = king + STEPS[direction]
        if neighbour != THRONE and cells[neighbour] != BLACK:
            return False
    return True


@lean
def play(cells: Cells, action: int) -> None:
    origin, arrival, side = action >> 5, destination(action), cells[MOVER]
    piece = cells[origin]
    cells[origin], cells[arrival], cells[MOVER] = EMPTY, piece, 1 - side
    for direction in range(4):
        if ROOM[arrival, direction] < 2:
            continue
        victim = arrival + STEPS[direction]
        far = victim + STEPS[direction]
        if side == 0:
            if cells[victim] == BLACK and (_belongs(cells[far], 0) or _HOSTILE_TO_BLACK[far]):
                cells[victim] = EMPTY
        elif cells[victim] == WHITE and (cells[far] == BLACK or _HOSTILE_TO_WHITE[far]):
            cells[victim] = EMPTY
        elif cells[victim] == KING and _king_is_taken(cells, victim, far):
            cells[OUTCOME] = -1
    if piece == KING and _ON_EDGE[arrival]:
        cells[OUTCOME] = 1
    elif cells[OUTCOME] == ONGOING and not can_move(cells):
        cells[OUTCOME] = 1 - 2 * side


@lean
def _free_run(cells: Cells, square: int, direction: int) -> int:
    """How many empty squares follow `square`, whatever the terrain."""
    passed = 0
    while passed < ROOM[square, direction] and not cells[square + (passed + 1) * STEPS[direction]]:
        passed += 1
    return passed


@lean
def _arrivals(cells: Cells, square: int, actions: Actions, count: int) -> int:
    """Add Black's moves to an empty square to the `count` that `actions` holds."""
    for outward in range(4):
        passed, inward = _free_run(cells, square, outward), (outward + 2) % 4
        if passed < ROOM[square, outward]:
            origin = square + (passed + 1) * STEPS[outward]
            if cells[origin] == BLACK and passed < _REACH[origin, inward]:
                actions[count] = origin * 32 + inward * 8 + passed
                count += 1
    return count


@lean
def threats(cells: Cells, actions: Actions) -> int:
    """White: the king's escapes. Black: the moves that end beside the king."""
    king, count = 0, 0
    while cells[king] != KING:
        king += 1
    for direction in range(4):
        neighbour, room = king + STEPS[direction], ROOM[king, direction]
        if cells[MOVER] == 1:
            if cells[neighbour] == EMPTY:
                count = _arrivals(cells, neighbour, actions, count)
        elif _REACH[king, direction] == room and _free_run(cells, king, direction) == room:
            actions[count] = king * 32 + direction * 8 + room - 1
            count += 1
    return count


@lean
def write_planes(cells: Cells, planes: FlatPlanes) -> None:
    for square in range(81):
        planes[square] = cells[square] == WHITE
        planes[81 + square] = cells[square] == BLACK
        planes[162 + square] = cells[square] == KING
        planes[243 + square] = cells[MOVER]


@lean
def material(cells: Cells) -> int:
    lead = 0
    for square in range(81):
        lead += 2 * int(cells[square] == WHITE) - int(cells[square] == BLACK)
    return lead
