"""A few random moves, so that players who always choose alike still play different games."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from broker import BadRequest
from workers.games import Game
from workers.games.outcomes import roll
from workers.players.alphabeta import MOST_STATES, best_move

_TRIES = 30
_LOOKAHEAD = 3
_SOLVABLE = 8  # a game with so few moves left is searched to its end


class Opening(NamedTuple):
    """actions: those that lead to `state` from the initial one, with those of chance."""

    actions: tuple[int, ...]
    state: Any


def usual_length(game: Game[Any]) -> int:
    """Shorter where most random games would be over, whatever the move cap says."""
    for length in range(min(4, game.max_moves // 4), 0, -1):
        if 2 * len(list(_random_lines(game, length, np.random.default_rng(0)))) >= _TRIES:
            return length
    return 0


def openings(game: Game[Any], length: int, rng: np.random.Generator) -> Iterator[Opening]:
    """Positions after `length` moves, without end.

    Where dice have fallen, each comes as often as they bring it. Otherwise, as far as the game
    allows, none has a forced win in sight, and none comes twice before the others are used up.
    """
    used: set[tuple[int, ...]] = set()
    forced: dict[tuple[int, ...], bool] = {}
    left = game.max_moves - length
    depth = max(1, left) if left <= _SOLVABLE else _LOOKAHEAD
    while True:
        tried = {}
        for line, state in _random_lines(game, length, rng):
            tried[line] = state
            if len(line) > length:
                break
            if line not in forced:
                forced[line] = _is_forced(game, state, depth, rng)
            if not forced[line] and line not in used:
                break
        if not tried:
            raise BadRequest(f"{game.name} rarely outlasts an opening of {length} moves")
        if len(line) == length:
            line = min(tried, key=lambda line: (forced[line], line in used))
            if line in used:
                used.clear()
            used.add(line)
        yield Opening(line, tried[line])


def any_openings(game: Game[Any], length: int, rng: np.random.Generator) -> Iterator[Opening]:
    """The same, but each is drawn on its own, and costs no search."""
    while True:
        yield from _random_lines(game, length, rng)


def _is_forced(game: Game[Any], state: Any, depth: int, rng: np.random.Generator) -> bool:
    """A puzzle that can be solved is no worse a test for that."""
    try:
        return len(game.sides) > 1 and best_move(game, state, depth, rng, most=MOST_STATES).forced
    except TimeoutError:
        return False


def _random_lines(game: Game[Any], length: int, rng: np.random.Generator) -> Iterator[Opening]:
    """Those of `_TRIES` random lines that leave the game unfinished."""
    for _ in range(_TRIES):
        state, line = roll(game, game.initial(), rng)
        for _ in range(length):
            if game.outcome(state) is not None:
                break
            moves = game.legal(state)
            action = int(moves[int(rng.integers(len(moves)))])
            state, rolled = roll(game, game.play(state, action), rng)
            line += [action, *rolled]
        if game.outcome(state) is None:
            yield Opening(tuple(line), state)
