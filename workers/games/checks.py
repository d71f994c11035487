"""Checks on a user's game, so that a slip shows at the start and not as a run that never learns."""

import random
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from broker import BadRequest
from workers.games.game import Game

_TRIAL_MOVES = 200


def check_game(game: Game[Any]) -> None:
    """Check the declarations and one random game. Raises `BadRequest` at the first fault."""
    _check_declarations(game)
    _check_board(game)
    _check_symmetries(game)
    state, chooser = game.initial(), random.Random(0)
    for _ in range(min(game.max_moves, _TRIAL_MOVES)):
        _check_state(game, state)
        if game.outcome(state) is not None:
            break
        before = np.array(game.planes(state))
        following = game.play(state, int(chooser.choice(list(game.legal(state)))))
        _require(
            np.array_equal(before, game.planes(state)),
            "play() changed the state that it was given; return a new one",
        )
        state = following


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise BadRequest(complaint)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _check_declarations(game: Game[Any]) -> None:
    shape = getattr(game, "policy_shape", None)
    _require(
        isinstance(shape, tuple) and shape and all(map(_is_count, shape)),
        f"declare policy_shape as a tuple of positive integers, such as (7,), not {shape!r}",
    )
    _require(
        _is_count(getattr(game, "max_moves", None)),
        "declare max_moves, the length at which self-play calls a draw, as a positive integer",
    )
    _require(isinstance(game.name, str) and game.name, "name must be a string")
    _require(
        len(game.sides) == len(set(game.sides)) == 2
        and all(isinstance(side, str) for side in game.sides),
        "sides must be two different names",
    )


def _check_board(game: Game[Any]) -> None:
    shape = np.shape(game.planes(game.initial()))
    _require(len(shape) == 3, f"planes() must have the shape (planes, rows, columns), not {shape}")
    _require(game.outcome(game.initial()) is None, "outcome() must be None before the first move")
    _require(
        np.shape(game.terrain())[1:] == shape[1:],
        f"terrain() must have the shape (k, {shape[1]}, {shape[2]})",
    )
    if game.actions_per_square is not None:
        _require(
            game.actions_per_square * prod(shape[1:]) == game.policy_size,
            f"actions_per_square times {prod(shape[1:])} squares is not the policy's size, "
            f"{game.policy_size}; leave it None unless each square has its own actions",
        )
    _require(
        not game.slides or (shape[1] == shape[2] and game.actions_per_square == 4 * (shape[1] - 1)),
        "slides needs a square board of side n, and an actions_per_square of 4 * (n - 1)",
    )


def _check_symmetries(game: Game[Any]) -> None:
    symmetries = list(game.symmetries())
    cells, actions = np.arange(prod(game.board_shape)), np.arange(game.policy_size)
    _require(
        symmetries
        and np.array_equal(symmetries[0].board, cells)
        and np.array_equal(symmetries[0].actions, actions),
        "symmetries() must begin with the identity",
    )
    for symmetry in symmetries:
        _require(
            np.array_equal(np.sort(symmetry.board), cells)
            and np.array_equal(np.sort(symmetry.actions), actions),
            f"each symmetry must be a permutation of the {len(cells)} cells of the planes "
            f"and of the {len(actions)} actions",
        )


def _check_state(game: Game[Any], state: Any) -> None:
    planes, outcome = np.asarray(game.planes(state)), game.outcome(state)
    _require(planes.shape == game.board_shape, "planes() must have one shape for every state")
    _require(
        np.array_equal(planes, planes.astype(np.uint8)),
        "planes() must hold whole numbers from 0 to 255",
    )
    _require(game.to_move(state) in (0, 1), "to_move() must return 0 or 1")
    _require(outcome in (None, 1, 0, -1), f"outcome() must be None, 1, 0 or -1, not {outcome!r}")
    if outcome is None:
        moves = list(game.legal(state))
        _require(moves, "a state has no outcome and no legal move; end it, or add a pass move")
        _require(
            all(isinstance(move, Integral) and 0 <= int(move) < game.policy_size for move in moves)
            and len(set(moves)) == len(moves),
            f"legal() must list different integers from 0 to {game.policy_size - 1}",
        )
