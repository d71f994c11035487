"""A few random moves, so that players who always choose alike still play different games."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from broker import BadRequest
from workers.games import Game
from workers.players.alphabeta import best_move

_TRIES = 30
_LOOKAHEAD = 3
_SOLVABLE = 8  # a game with so few moves left is searched to its end


def usual_length(game: Game[Any]) -> int:
    return min(4, game.max_moves // 4)


def openings(game: Game[Any], length: int, rng: np.random.Generator) -> Iterator[Any]:
    """States after `length` moves, without end.

    As far as the game allows, none has a forced win in sight, and none comes twice before the
    others are used up.
    """
    used: set[tuple[int, ...]] = set()
    forced: dict[tuple[int, ...], bool] = {}
    left = game.max_moves - length
    depth = max(1, left) if left <= _SOLVABLE else _LOOKAHEAD
    while True:
        tried = {}
        for line, state in _random_lines(game, length, rng):
            tried[line] = state
            if line not in forced:
                forced[line] = best_move(game, state, depth, rng).forced
            if not forced[line] and line not in used:
                break
        if not tried:
            raise BadRequest(f"{game.name} rarely outlasts an opening of {length} moves")
        line = min(tried, key=lambda line: (forced[line], line in used))
        if line in used:
            used.clear()
        used.add(line)
        yield tried[line]


def _random_lines(
    game: Game[Any], length: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Those of `_TRIES` random lines that leave the game unfinished, and where each leads."""
    for _ in range(_TRIES):
        state = game.initial()
        line: list[int] = []
        while len(line) < length and game.outcome(state) is None:
            moves = game.legal(state)
            line.append(moves[int(rng.integers(len(moves)))])
            state = game.play(state, line[-1])
        if game.outcome(state) is None:
            yield tuple(line), state
