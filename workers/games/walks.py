"""Seeded random games that are the same in any process, to learn about a game by playing it.

Fingerprints are made of these, so a change here makes every stored run's game a stranger.
"""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from broker import BadRequest
from workers.games.notation import quote

if TYPE_CHECKING:
    from workers.games.game import Game

# Work is counted and never timed: a position costs `_POSITION`, and one more for each move.
_POSITION = 20
_ENOUGH_WORK, _MOST_WORK = 16_000, 64_000


class Visit(NamedTuple):
    """actions: sorted; none at a game's end. probabilities: theirs, if chance decides."""

    state: Any
    actions: list[int]
    probabilities: list[float] | None = None
    outcome: Any = None

    @property
    def is_a_turn(self) -> bool:
        return bool(self.actions) and not self.probabilities


def walk(game: "Game[Any]") -> Iterator[Visit]:
    draw = random.Random(0).random  # the one method whose sequence Python promises to keep
    work, decided = 0, False
    # Only a game that somebody wins shows which way round the outcomes are.
    while work < (_ENOUGH_WORK if decided else _MOST_WORK):
        state, played = game.initial(), 0
        while (outcome := game.outcome(state)) is None:
            dice = game.chance(state)
            if dice is None and played >= game.max_moves:
                break
            if work >= _MOST_WORK:
                return
            if dice is None:
                actions = sorted(map(int, game.legal(state)))
                yield Visit(state, actions)
                place, played = int(draw() * len(actions)), played + 1
            else:
                faces = sorted(zip(map(int, dice[0]), map(float, dice[1]), strict=True))
                actions, probabilities = map(list, zip(*faces, strict=True))
                yield Visit(state, actions, probabilities)
                place = bisect_right(list(accumulate(probabilities[:-1])), draw())
            state, work = game.play(state, actions[place]), work + _POSITION + len(actions)
        yield Visit(state, [], outcome=outcome)
        work, decided = work + _POSITION, decided or bool(np.any(outcome))


def positions(game: "Game[Any]") -> Iterator[Any]:
    """The states of the walk in which a side is to move."""
    return (visit.state for visit in walk(game) if visit.is_a_turn)


def first_position(game: "Game[Any]") -> Any:
    """A state in which the first move is made: the initial one, unless dice come before it."""
    start = game.initial()
    if not game.has_chance or game.chance(start) is None:
        return start
    for state in positions(game):
        return state
    raise BadRequest(
        f"chance() of {game.name} never lets a side move, from the position {quote(start)}"
    )


def narrowest_dtype(game: "Game[Any]", planes: Callable[[Any], Any]) -> str:
    """Planes of any dtype travel as uint8, if the walk meets no number that this would change."""
    if np.asarray(planes(first_position(game))).dtype.char not in "B?":
        for cells in (np.asarray(planes(state)) for state in positions(game)):
            if cells.dtype.kind in "iuf" and not np.isin(cells, np.arange(256)).all():
                return "float32"
    return "uint8"
