"""Checks on a user's game, so that a slip shows at the start and not as a run that never learns."""

import logging
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from broker import BadRequest
from workers.games.checked import CheckedGame
from workers.games.game import Game
from workers.games.notation import quote
from workers.games.symmetry_checks import check_symmetries
from workers.games.trials import play_trials

log = logging.getLogger(__name__)

_TRIAL_SECONDS, _SYMMETRY_SECONDS = 0.65, 0.35
_MOST_SIDES = 127  # the search keeps a side in a byte


def check_game(game: Game[Any]) -> None:
    """Check the declarations, and seeded games for about a second. Raises `BadRequest`."""
    _check_declarations(game)
    if not game.has_chance and getattr(game.chance, "__func__", None) is not Game.chance:
        log.warning("%s has no dice, since its `chance` is not a method of one state", game.name)
    checked = CheckedGame(game)
    _check_board(checked)
    if (outcome := checked.outcome(game.initial())) is not None:
        raise BadRequest(f"outcome() must be None before the first move, not {outcome}")
    check_symmetries(checked, play_trials(checked, _TRIAL_SECONDS), _SYMMETRY_SECONDS)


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
        "declare max_moves, the length at which a game is a draw, as a positive integer",
    )
    _require(isinstance(game.name, str) and game.name, "name must be a string")
    _require(
        # ("solo") is a string, and would make four sides. "xo" has long made two.
        (not isinstance(game.sides, str) or len(game.sides) == 2)
        and 1 <= len(game.sides) == len(set(game.sides)) <= _MOST_SIDES
        and all(isinstance(side, str) for side in game.sides),
        f'sides must be a tuple of 1 to {_MOST_SIDES} different names, such as ("solo",)',
    )


def _check_board(game: Game[Any]) -> None:
    _require(game.board_dtype in ("uint8", "float32"), 'board_dtype must be "uint8" or "float32"')
    shape, terrain = game.board_shape, np.array(game.terrain())
    _require(
        terrain.shape[1:] == shape[1:], f"terrain() must have the shape (k, {shape[1]}, {shape[2]})"
    )
    unfit = terrain[~np.isin(terrain, np.arange(256))]
    if unfit.size:
        raise BadRequest(f"terrain() must hold whole numbers from 0 to 255, not {quote(unfit[0])}")
    _require(
        np.array_equal(terrain, game.terrain()), "terrain() must give the same planes each time"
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
