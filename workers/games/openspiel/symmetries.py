"""The symmetries of a game that declares none: the likely ones that hold in seeded games."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from workers.games.game import Game
from workers.games.symmetry import Symmetry, numbered
from workers.games.walks import Visit, walk

_MIRRORED_KINDS = {"breakthrough": numbered((2, 3, 2))[:, ::-1].ravel()}
"""What left for right makes of a square's kinds of move. Here: side, direction, capture."""


def find_symmetries(game: Game[Any], name: str) -> list[Symmetry]:
    identity = Symmetry(np.arange(prod(game.board_shape)), np.arange(game.policy_size))
    if game.has_chance or min(game.board_shape[1:]) == 1:
        return [identity]
    visits = list(walk(game))
    return [identity, *(each for each in _likely(game, name) if _holds(game, each, visits))]


def _likely(game: Game[Any], name: str) -> Iterator[Symmetry]:
    cells, (_, rows, columns) = numbered(game.board_shape), game.board_shape
    mirrored = cells[:, :, ::-1]
    if name in _MIRRORED_KINDS:
        actions = numbered((rows, columns, len(kinds := _MIRRORED_KINDS[name])))
        yield Symmetry(mirrored.ravel(), actions[:, ::-1, kinds].ravel())
    elif game.policy_size == columns:
        yield Symmetry(mirrored.ravel(), np.arange(columns)[::-1])
    elif game.policy_size - rows * columns in (0, 1):  # the last may be a pass
        turns = [np.rot90(side, n, axes=(1, 2)) for side in (cells, mirrored) for n in range(4)]
        rest = np.arange(rows * columns, game.policy_size)
        for turned in turns[1:]:
            if turned.shape == cells.shape:
                yield Symmetry(turned.ravel(), np.append(np.argsort(turned[0].ravel()), rest))


def _holds(game: Game[Any], symmetry: Symmetry, visits: list[Visit]) -> bool:
    twin = game.initial()
    for visit, following in pairwise(visits):
        if not visit.actions:
            if game.outcome(twin) != visit.outcome:
                return False
            twin = game.initial()
        elif sorted(symmetry.actions[visit.actions]) == sorted(game.legal(twin)) and np.array_equal(
            game.planes(visit.state).ravel()[symmetry.board], game.planes(twin).ravel()
        ):
            twin = game.play(twin, int(symmetry.actions[following.state.history()[-1]]))
        else:
            return False
    return True
