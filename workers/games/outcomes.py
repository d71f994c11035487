"""What a game's outcome means for each side, and letting its dice fall."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

import numpy as np

from broker import BadRequest
from workers.games.game import Game
from workers.games.notation import quote

MOST_ROLLS = 1000
"""Chance that acts this often in a row is taken to be endless."""


def payoffs(game: Game[Any], state: Any) -> tuple[float, ...] | None:
    """Each side's outcome, in the order of `sides`. None while the game goes on."""
    if (outcome := game.outcome(state)) is None:
        return None
    if len(game.sides) > 2:
        return tuple(map(float, outcome))
    return (float(outcome), 0.0 - outcome)[: len(game.sides)]


def roll(game: Game[Any], state: Any, rng: np.random.Generator) -> tuple[Any, list[int]]:
    """The next state that is not up to chance, and what chance played on the way to it."""
    rolled: list[int] = []
    while game.outcome(state) is None and (dice := game.chance(state)) is not None:
        if len(rolled) == MOST_ROLLS:
            raise endless_chance(game, state)
        actions, probabilities = dice
        rolled.append(
            int(actions[bisect_right(list(accumulate(probabilities))[:-1], rng.random())])
        )
        state = game.play(state, rolled[-1])
    return state, rolled


def endless_chance(game: Game[Any], state: Any) -> BadRequest:
    return BadRequest(
        f"chance() of {game.name} gave dice {MOST_ROLLS} times in a row, up to the position "
        f"{quote(state)}; it must give None where a side is to move"
    )
