"""A game's identity: how it behaves in seeded games, whatever its code looks like.

Runs store fingerprints, so a change to what is hashed here makes every stored run's game a
stranger.
"""

import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from workers.games.game import Game

# Work is counted and never timed: a position costs `_POSITION`, and one more for each move.
_POSITION = 20
_ENOUGH_WORK, _MOST_WORK = 16_000, 64_000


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
    draw = random.Random(0).random  # the one method whose sequence Python promises to keep
    work, decided = 0, False
    # Only a game that somebody wins shows which way round the outcomes are.
    while work < (_ENOUGH_WORK if decided else _MOST_WORK):
        state, played = game.initial(), 0
        while (outcome := game.outcome(state)) is None and played < game.max_moves:
            if work >= _MOST_WORK:
                return
            moves = sorted(map(int, game.legal(state)))
            yield from (game.to_move(state), moves, game.planes(state))
            state = game.play(state, moves[int(draw() * len(moves))])
            played, work = played + 1, work + _POSITION + len(moves)
        yield () if outcome is None else outcome
        work, decided = work + _POSITION, decided or bool(outcome)
