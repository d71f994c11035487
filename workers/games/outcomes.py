"""What a game's outcome means for each side, and letting its dice fall."""

from typing import Any

import numpy as np

from workers.games.game import Game


def payoffs(game: Game[Any], state: Any) -> tuple[float, ...] | None:
    """Each side's outcome, in the order of `sides`. None while the game goes on."""
    if (outcome := game.outcome(state)) is None:
        return None
    if len(game.sides) > 2:
        return tuple(map(float, outcome))
    return (float(outcome), 0.0 - outcome)[: len(game.sides)]


def roll(game: Game[Any], state: Any, rng: np.random.Generator) -> tuple[Any, list[int]]:
    """The next state that is not up to chance, and what chance played on the way to it."""
    rolled = []
    while game.outcome(state) is None and (dice := game.chance(state)) is not None:
        actions, probabilities = dice
        rolled.append(int(actions[rng.multinomial(1, probabilities).argmax()]))
        state = game.play(state, rolled[-1])
    return state, rolled
