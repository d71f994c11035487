"""A game's identity: how it behaves in seeded games, whatever its code looks like.

Runs store fingerprints, so a change to what is hashed here makes every stored run's game a
stranger.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from workers.games.game import Game
from workers.games.walks import walk

_STEPS = 2**12  # in a unit, for fractions: their last digits may depend on the machine


def fingerprint(game: Game[Any]) -> str:
    """Sixteen hex digits, from the shapes, the move cap, and what random games go through.

    Names, notation and symmetries play no part, nor does the order in which moves are listed.
    """
    digest = hashlib.sha256()
    for fact in _behaviour(game):
        numbers = np.asarray(fact).astype("<i8")
        digest.update(numbers.size.to_bytes(8) + numbers.tobytes())
    return digest.hexdigest()[:16]


def _behaviour(game: Game[Any]) -> Iterator[Any]:
    yield from (game.policy_shape, game.board_shape, min(game.max_moves, 2**63 - 1))
    if len(game.sides) != 2:
        yield len(game.sides)
    for state, actions, probabilities, outcome in walk(game):
        if probabilities:
            yield from (actions, _rounded(probabilities))
        elif actions:
            planes = game.planes(state)
            yield from (game.to_move(state), actions)
            yield planes if game.board_dtype == "uint8" else _rounded(planes)
        elif outcome is None:
            yield ()
        else:
            yield _rounded(outcome) if game.graded else outcome


def _rounded(fractions: Any) -> Any:
    return np.rint(np.asarray(fractions, np.float64) * _STEPS).clip(-(2**62), 2**62)
