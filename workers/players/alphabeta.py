"""Full-width alpha-beta on `Game.material`, for any game. Depths are in plies."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.games import Game
from workers.games.compiled import CompiledGame, Position
from workers.players.alphabeta_kernel import WIN, explore, start_line
from workers.process.pulse import beat

MAX_DEPTH = 64
_STEPS_BETWEEN_CLOCK_CHECKS = 5_000


class Best(NamedTuple):
    """A move, and its value for the first player: material, or about WIN for a forced win."""

    action: int
    value: float

    @property
    def forced(self) -> bool:
        """Whether one side can force a win."""
        return abs(self.value) >= WIN - MAX_DEPTH


def best_move(
    game: Game[Any],
    state: Any,
    depth: int,
    rng: np.random.Generator,
    deadline: float = math.inf,
    moves_left: float = math.inf,
) -> Best:
    """One of the best moves, each as likely. Raises `TimeoutError` at a monotonic `deadline`.

    A line that is unfinished after `moves_left` is a draw, whatever its material.
    """
    moves = list(game.legal(state))
    rng.shuffle(moves)  # the first of equal moves is kept
    depth, capped = int(min(depth, moves_left)), moves_left <= depth
    if isinstance(game, CompiledGame):
        return _compiled(game, state, moves, depth, capped, deadline)
    return _plain(game, state, moves, depth, capped, deadline)


def deepen(game: Game[Any], state: Any, rng: np.random.Generator, deadline: float) -> Best:
    """The move of the deepest search that ends by `deadline`; one ply at the least."""
    best = best_move(game, state, 1, rng)
    for depth in range(2, MAX_DEPTH + 1):
        if best.forced:
            break
        try:
            best = best_move(game, state, depth, rng, deadline)
        except TimeoutError:
            break
    return best


def _compiled(
    game: CompiledGame, state: Position, moves: list[int], depth: int, capped: bool, deadline: float
) -> Best:
    line, ply = start_line(state, moves, depth), 0
    while ply >= 0:
        _check_clock(deadline)
        ply = explore(game.rules, line, capped, ply, _STEPS_BETWEEN_CLOCK_CHECKS)
    root = line.frames[0]
    return Best(int(root["best"]), float(root["beta" if game.to_move(state) else "alpha"]))


def _plain(
    game: Game[Any], root: Any, moves: list[int], depth: int, capped: bool, deadline: float
) -> Best:
    def value(state: Any, ply: int, alpha: float, beta: float) -> float:
        outcome = game.outcome(state)
        if outcome is not None:
            return outcome * (WIN - ply)
        if ply == depth:
            return 0 if capped else game.material(state)
        return choose(state, game.legal(state), ply, alpha, beta).value

    def choose(state: Any, actions: Sequence[int], ply: int, alpha: float, beta: float) -> Best:
        _check_clock(deadline)
        best, first = actions[0], game.to_move(state) == 0
        for action in actions:
            found = value(game.play(state, action), ply + 1, alpha, beta)
            if first and found > alpha:
                best, alpha = action, found
            elif not first and found < beta:
                best, beta = action, found
            if alpha >= beta:
                break
        return Best(best, alpha if first else beta)

    return choose(root, moves, 0, -math.inf, math.inf)


def _check_clock(deadline: float) -> None:
    beat()  # a game in plain Python may take minutes over one move for each board
    if time.monotonic() > deadline:
        raise TimeoutError
