"""Full-width alpha-beta on `Game.material`, for any game. Depths are in the sides' moves.

Dice are averaged over, as in expectiminimax. With more than two sides the search is paranoid: it
takes all the others to play against the mover, and plays for the outcome alone.
"""

import math
import time
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from workers.games import Game
from workers.games.compiled import CompiledGame, Position
from workers.games.outcomes import payoffs, roll
from workers.players.alphabeta_kernel import WIN, explore, start_line
from workers.process.pulse import beat

MAX_DEPTH = 64
MOST_STATES = 10_000
"""For one move in plain Python, where no user has asked for the search."""
_LEAST_ODDS = 1e-4  # ends a run of rolls that could go on for ever
_MOVES_TRIED = 12
_STEPS_BETWEEN_CLOCK_CHECKS = 5_000


class Best(NamedTuple):
    """A move, and its value: material, or about WIN for a forced win.

    That is for the first side, or with more than two for the side to move.
    """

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
    most: float = math.inf,
) -> Best:
    """One of the best moves, each as likely. Raises `TimeoutError` at a monotonic `deadline`,
    or once it has seen `most` states in plain Python.

    A line that is unfinished after `moves_left` is a draw, whatever its material.
    """
    moves = list(game.legal(state))
    rng.shuffle(moves)  # the first of equal moves is kept
    depth, capped = int(min(depth, moves_left)), moves_left <= depth
    if isinstance(game, CompiledGame):
        return _compiled(game, state, moves, depth, capped, deadline)
    return _plain(game, state, moves, depth, capped, deadline, most)


def is_affordable(game: Game[Any], depth: int) -> bool:
    """Whether the first moves of a random game can each be searched within MOST_STATES."""
    rng = np.random.default_rng(0)
    state, _ = roll(game, game.initial(), rng)
    for move in range(_MOVES_TRIED):
        if game.outcome(state) is not None:
            break
        try:
            if move % 3 == 0:
                best_move(game, state, depth, rng, most=MOST_STATES)
        except TimeoutError:
            return False
        state, _ = roll(game, game.play(state, int(rng.choice(game.legal(state)))), rng)
    return True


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
    game: Game[Any],
    root: Any,
    moves: list[int],
    depth: int,
    capped: bool,
    deadline: float,
    most: float,
) -> Best:
    many, seen = len(game.sides) > 2, count(1)
    own = game.to_move(root) if many else 0

    def value(state: Any, ply: int, alpha: float, beta: float, odds: float = 1.0) -> float:
        """odds: of the rolls since the last move."""
        if next(seen) > most:
            raise TimeoutError
        if paid := payoffs(game, state):
            return paid[own] * (WIN - ply)
        if (dice := game.chance(state)) is not None and odds >= _LEAST_ODDS:
            return math.fsum(
                p * value(game.play(state, action), ply, -math.inf, math.inf, odds * p)
                for action, p in zip(*dice, strict=True)
            )
        if ply == depth or dice is not None:
            return 0 if capped or many else game.material(state)
        return choose(state, game.legal(state), ply, alpha, beta).value

    def choose(state: Any, actions: Sequence[int], ply: int, alpha: float, beta: float) -> Best:
        _check_clock(deadline)
        best, is_own = actions[0], game.to_move(state) == own
        for action in actions:
            found = value(game.play(state, action), ply + 1, alpha, beta)
            if is_own and found > alpha:
                best, alpha = action, found
            elif not is_own and found < beta:
                best, beta = action, found
            if alpha >= beta:
                break
        return Best(best, alpha if is_own else beta)

    return choose(root, moves, 0, -math.inf, math.inf)


def _check_clock(deadline: float) -> None:
    beat()  # a game in plain Python may take minutes over one move for each board
    if time.monotonic() > deadline:
        raise TimeoutError
