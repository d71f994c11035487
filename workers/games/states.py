"""Arrays of states: how the search steps many positions in one call, whatever the game."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from workers.games.game import Game

ONGOING = 2  # stands for "no outcome yet" in arrays, beside 1, 0 and -1

Slots = NDArray[np.int32]


class Observation(NamedTuple):
    """What `n` states look like. A finished state has no moves.

    planes: (n, *board_shape).
    movers: (n,) the side to move.
    outcomes: (n,) 1, 0 or -1 for the first player, or ONGOING.
    offsets: (n + 1,) state `i` has the moves `actions[offsets[i]:offsets[i + 1]]`.
    actions: (moves,) the legal moves of all states, end to end.
    verdicts: (moves,) 1 where a move is known to win at once, -1 where it is known to lose at
        once or to allow a winning reply, else 0. How hard to look is up to the array, but a
        root's winning moves are always found.
    """

    planes: NDArray[np.uint8]
    movers: NDArray[np.int8]
    outcomes: NDArray[np.int8]
    offsets: NDArray[np.int32]
    actions: NDArray[np.int32]
    verdicts: NDArray[np.int8]


class StateArray(Protocol):
    """Numbered slots for states. The first ones hold the roots that all others descend from."""

    def step(self, parents: Slots, actions: NDArray[np.int32], children: Slots) -> None:
        """Play `actions[i]` in slot `parents[i]` and keep the result in slot `children[i]`."""

    def observe(self, slots: Slots) -> Observation: ...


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

    def observe(self, slots: Slots) -> Observation:
        game = self._game
        states = [self._states[slot] for slot in slots.tolist()]
        outcomes = [game.outcome(state) for state in states]
        moves = [
            game.legal(state) if outcome is None else []
            for state, outcome in zip(states, outcomes, strict=True)
        ]
        # Trying every move is too slow in Python for any state but a root.
        verdicts = [
            self._verdict(state, action) if slot < self._roots else 0
            for slot, state, actions in zip(slots.tolist(), states, moves, strict=True)
            for action in actions
        ]
        return Observation(
            planes=np.array([game.planes(state) for state in states], np.uint8),
            movers=np.array([game.to_move(state) for state in states], np.int8),
            outcomes=np.array([ONGOING if z is None else z for z in outcomes], np.int8),
            offsets=np.cumsum([0, *map(len, moves)], dtype=np.int32),
            actions=np.fromiter(chain.from_iterable(moves), np.int32),
            verdicts=np.array(verdicts, np.int8),
        )

    def _verdict(self, state: Any, action: int) -> int:
        outcome = self._game.outcome(self._game.play(state, action)) or 0
        return -outcome if self._game.to_move(state) else outcome
