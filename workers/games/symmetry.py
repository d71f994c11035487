"""Rotations and reflections that leave a game's rules unchanged."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]


class Symmetry(NamedTuple):
    """One way to turn a position, and its moves with it.

    board: (planes * rows * columns,) such that `turned.flat = planes.flat[board]`.
    actions: (policy size,) such that action `a` becomes `actions[a]`.
    """

    board: Indices
    actions: Indices


def numbered(shape: tuple[int, ...]) -> Indices:
    """An array of this shape that holds its own flat indices."""
    return np.arange(prod(shape)).reshape(shape)


def square_symmetries(
    board_shape: tuple[int, int, int], turn_actions: Callable[[Indices], Indices] | None = None
) -> list[Symmetry]:
    """The eight symmetries of a square board, identity first.

    `turn_actions` is told where each square goes and says where each action goes. Without it,
    an action is a square.
    """
    cells = numbered(board_shape)
    symmetries = []
    for side in (cells, cells[:, :, ::-1]):
        for quarter_turns in range(4):
            turned = np.rot90(side, quarter_turns, axes=(1, 2))
            squares = np.argsort(turned[0].ravel())
            actions = turn_actions(squares) if turn_actions else squares
            symmetries.append(Symmetry(turned.ravel(), actions))
    return symmetries
