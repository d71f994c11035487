"""Alpha-beta over the built-in games' compiled rules.

The stack is explicit, because numba cannot cache recursion and because a search that returns
now and then can be given a deadline, and hears Ctrl-C.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.games.compiled import Position
from workers.games.jit import jit
from workers.games.rules import kernels
from workers.games.rules.cells import MAX_LEGAL, MOVER, OUTCOME, Actions, Cells
from workers.games.states import ONGOING
from workers.search.tree import Records

WIN = 1e9  # less one for each ply before it, so that a sooner win is worth more

_FRAME = np.dtype(
    [
        ("alpha", "f8"),  # what the first player is sure of
        ("beta", "f8"),  # what the second player is sure of
        ("count", "i4"),  # of moves
        ("tried", "i4"),
        ("best", "i4"),  # an action; it is tried first at this ply's next position
    ],
    align=True,
)


class Variation(NamedTuple):
    """The line of play being searched, a row for each ply. Values are the first player's.

    frames: (depth,). moves: (depth, MAX_LEGAL). cells: (depth + 1, squares + 2).
    keys: (earlier + depth + 1,) those of the game's earlier positions, then the line's.
    """

    frames: Records
    moves: Actions
    cells: Cells
    keys: NDArray[np.int64]


def start_line(state: Position, moves: list[int], depth: int) -> Variation:
    root = state.array()
    keys = np.concatenate([state.earlier_keys(), np.full(depth + 1, kernels.position_key(root))])
    line = Variation(
        np.zeros(depth, _FRAME),
        np.empty((depth, MAX_LEGAL), np.int32),
        np.tile(root, (depth + 1, 1)),
        keys,
    )
    line.frames[0] = (-np.inf, np.inf, len(moves), 0, moves[0])
    line.moves[0, : len(moves)] = moves
    return line


@jit
def _repeats(keys: NDArray[np.int64], index: int, cells: Cells) -> bool:
    """Keep a position's key at `index`, and say whether it also stands before that."""
    keys[index] = kernels.position_key(cells)
    first = 0
    while keys[first] != keys[index]:
        first += 1
    return first < index


@jit
def _descend(rules: int, frames: Records, ply: int, cells: Cells, moves: Actions) -> None:
    frame, parent = frames[ply], frames[ply - 1]
    frame.alpha, frame.beta, frame.tried = parent.alpha, parent.beta, 0
    frame.count = kernels.legal(rules, cells, moves)
    for n in range(frame.count):
        if moves[n] == frame.best:
            moves[0], moves[n] = moves[n], moves[0]


@jit
def explore(rules: int, line: Variation, capped: bool, ply: int, steps: int) -> int:
    """Search on from `ply` for some steps. Returns the ply to resume at, or -1 when done.

    capped: whether the last ply is the move cap.
    """
    frames, moves, cells, keys = line
    for _ in range(steps):
        frame = frames[ply]
        if frame.tried == frame.count or frame.alpha >= frame.beta:
            if ply == 0:
                return -1
            value = frame.beta if cells[ply, MOVER] else frame.alpha
            ply -= 1
            frame = frames[ply]
        else:
            child, key_index = cells[ply + 1], len(keys) - len(frames) + ply
            kernels.play(rules, cells[ply], moves[ply, frame.tried], child)
            frame.tried += 1
            if child[OUTCOME] != ONGOING:
                value = child[OUTCOME] * (WIN - ply - 1)
            elif kernels.draws_on_repetition(rules) and _repeats(keys, key_index, child):
                value = 0.0
            elif ply + 1 == len(frames):
                value = 0.0 if capped else float(kernels.material(rules, child))
            else:
                ply += 1
                _descend(rules, frames, ply, child, moves[ply])
                continue
        if cells[ply, MOVER] == 0 and value > frame.alpha:
            frame.alpha, frame.best = value, moves[ply, frame.tried - 1]
        elif cells[ply, MOVER] == 1 and value < frame.beta:
            frame.beta, frame.best = value, moves[ply, frame.tried - 1]
    return ply
