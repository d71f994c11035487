"""A recorded game as an episode, in which each move that was played is the policy's target."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from broker import BadRequest, Episode, Sparse
from workers.games import Game


def episode_of(game: Game[Any], moves: Sequence[int], payoffs: Sequence[float]) -> Episode:
    """In the game's own planes and actions, with the extras that self-play gives."""
    state, states, plies = game.initial(), [], []
    for ply, action in enumerate(moves):
        if game.chance(state) is None:
            states.append(state)
            plies.append(ply)
        state = game.play(state, action)
    if not states:
        raise BadRequest("no side has made a move")
    legal, sides = [np.asarray(game.legal(state)) for state in states], len(game.sides)
    movers = np.array([game.to_move(state) for state in states])
    returns = np.array(payoffs, np.float32)[(movers[:, None] + np.arange(sides)) % sides]
    extras = {"moves": np.array(moves, np.int32), "plies": np.array(plies, np.int32)}
    return Episode(
        observations=np.array([game.planes(state) for state in states]),
        actions=extras["moves"][plies],
        returns=returns[:, 0],
        legal=Sparse(np.cumsum([0, *map(len, legal)]), np.concatenate(legal)),
        extras=extras | ({"other_returns": returns[:, 1:]} if sides > 2 else {}),
    )
