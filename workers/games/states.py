"""Arrays of states: how the search steps many positions in one call, whatever the game."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from workers.games.game import Game

ONGOING = 2  # stands for "no outcome yet" in arrays
CHANCE = -1  # stands for the mover where dice decide
WINS, DRAWS, LOSES, ALLOWS_WIN = 1, 2, -2, -1  # what a move is known to do at once

Slots = NDArray[np.int32]
NO_DICE = np.zeros(0, np.float32)


class Observation(NamedTuple):
    """What `n` states look like. A finished state has no moves.

    planes: (n, *board_shape), which mean nothing unless a side is to move.
    movers: (n,) the side to move, or CHANCE.
    outcomes: (n,), or with more than two sides (n, sides): as `Game.outcome`, or ONGOING.
    offsets: (n + 1,) state `i` has the moves `actions[offsets[i]:offsets[i + 1]]`.
    actions: (moves,) the legal moves, or the actions of chance, of all states, end to end.
    verdicts: (moves,) what each is known to do, or 0. How hard to look is up to the array, but a
        root's winning moves are always found.
    probabilities: (moves,) of the actions of chance. Empty if there are none.
    """

    planes: NDArray[Any]
    movers: NDArray[np.int8]
    outcomes: NDArray[np.float32]
    offsets: NDArray[np.int32]
    actions: NDArray[np.int32]
    verdicts: NDArray[np.int8]
    probabilities: NDArray[np.float32] = NO_DICE


class StateArray(Protocol):
    """Numbered slots for states. The first ones hold the roots that all others descend from."""

    def step(self, parents: Slots, actions: NDArray[np.int32], children: Slots) -> None:
        """Play `actions[i]` in slot `parents[i]` and keep the result in slot `children[i]`."""

    def observe(self, slots: Slots, thorough: bool = False) -> Observation:
        """With `thorough`, more time may go into the verdicts."""

    def keep(self, root: Any, slots: Slots, parents: Slots) -> "StateArray":
        """An array of these slots alone, numbered anew, as their `parents` are already.

        The first, which holds the state `root`, is the only root.
        """


class PlainStateArray:
    """The `StateArray` of any game, made from its plain methods."""

    def __init__(self, game: "Game[Any]", roots: Sequence[Any]) -> None:
        self._game = game
        self._states = dict(enumerate(roots))
        self._roots = len(roots)

    def step(self, parents: Slots, actions: NDArray[np.int32], children: Slots) -> None:
        steps = zip(parents.tolist(), actions.tolist(), children.tolist(), strict=True)
        for parent, action, child in steps:
            self._states[child] = self._game.play(self._states[parent], action)

    def observe(self, slots: Slots, thorough: bool = False) -> Observation:
        game, sides = self._game, len(self._game.sides)
        planes = np.zeros((len(slots), *game.board_shape), game.board_dtype)
        movers = np.zeros(len(slots), np.int8)
        outcomes = np.full((len(slots), sides) if sides > 2 else len(slots), ONGOING, np.float32)
        offsets, actions, judged, rolled = [0], list[int](), {}, {}
        turns: dict[int, Any] = {}
        for row, slot in enumerate(slots.tolist()):
            state = self._states[slot]
            if (outcome := game.outcome(state)) is not None:
                outcomes[row] = outcome
            elif game.has_chance and (dice := game.chance(state)) is not None:
                movers[row], chances = CHANCE, np.array(dice[1], np.float32)
                rolled[len(actions)] = chances[chances > 0]
                actions += compress(dice[0], chances)
            else:
                turns[row], movers[row] = state, game.to_move(state)
                legal = list(game.legal(state))
                if slot < self._roots:  # in Python, trying every move is too slow for any other
                    judged[len(actions)] = [self._verdict(state, movers[row], a) for a in legal]
                actions += legal
            offsets.append(len(actions))
        self._draw(turns, movers, planes)
        return Observation(
            *(planes, movers, outcomes, np.array(offsets, np.int32), np.array(actions, np.int32)),
            verdicts=_spread(judged, len(actions), np.int8),
            probabilities=_spread(rolled, len(actions), np.float32) if rolled else NO_DICE,
        )

    def keep(self, root: Any, slots: Slots, parents: Slots) -> StateArray:
        kept = type(self)(self._game, [root])
        kept._states = dict(enumerate(map(self._states.__getitem__, slots.tolist())))
        return kept

    def _draw(self, turns: dict[int, Any], movers: NDArray[np.int8], planes: NDArray[Any]) -> None:
        """Fill in the planes of these rows' states."""
        for row, state in turns.items():
            planes[row] = self._game.planes(state)

    def _verdict(self, state: Any, mover: int, action: int) -> int:
        outcome = self._game.outcome(self._game.play(state, action))
        if outcome is None:
            return 0
        own = outcome[mover] if len(self._game.sides) > 2 else -outcome if mover else outcome
        return WINS if own == 1 else LOSES if own == -1 else 0


def _spread(runs: dict[int, Any], size: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Zeros, but for the runs that begin at these places."""
    array = np.zeros(size, dtype)
    for start, run in runs.items():
        array[start : start + len(run)] = run
    return array
