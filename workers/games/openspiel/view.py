"""What a network sees of an OpenSpiel state.

Most observations do not say who is to move, and many look the same to every player. A network
gives the value for the side to move, so it needs to be told.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyspiel
from numpy.typing import NDArray

Array = NDArray[Any]

_LONGEST_SIDE = 32  # of a matrix that is taken for a board
_MOST_SPREAD = 2048  # numbers in a position, with a block of planes for each side


def inner_name(rules: Any) -> str:
    """The game's name, or that of the one inside a wrapper such as misere."""
    name, parameters = rules.get_type().short_name, rules.get_parameters()
    while "game" in parameters:
        parameters = parameters["game"]
        name = parameters["name"]
    return str(name)


class View:
    """From states and their movers to planes. `samples` are positions of seeded random games."""

    def __init__(self, rules: Any, samples: Sequence[Any]) -> None:
        self._rules, self._sides = rules, rules.num_players()
        self._threads = threading.local()
        self._own_way = _OWN_WAYS.get(inner_name(rules))
        self._given = tuple(rules.observation_tensor_shape())
        self._scored = rules.get_type().reward_model == pyspiel.GameType.RewardModel.REWARDS
        self._top_score = max(abs(rules.min_utility()), abs(rules.max_utility())) or 1.0
        movers = [state.current_player() for state in samples]
        seen = self._observe(samples, movers)
        boards = self._boards(seen, np.array(movers))
        others = [(mover + 1) % self._sides for mover in movers]
        # Where all see the same, each mover's board goes in planes of its own, so that the first
        # layer can read "mine" and "theirs" for any side.
        same_to_all = not self._own_way and np.array_equal(seen, self._observe(samples, others))
        spread = same_to_all and boards[0].size * self._sides <= _MOST_SPREAD
        self._blocks = self._sides if spread else 1
        planes, rows, columns = boards.shape[1:]
        self.shape = (planes * self._blocks + self._sides - 1 + self._scored, rows, columns)
        binary = not self._scored and np.array_equal(boards, boards.astype(bool))
        self.dtype = "uint8" if binary else "float32"

    def __call__(self, states: Sequence[Any], movers: Sequence[int]) -> Array:
        """(n, *shape): the board, a plane for each side but the first, and any score so far."""
        rows, sides = np.arange(len(states)), np.array(movers, np.intp)
        boards = self._boards(self._observe(states, movers), sides)
        planes, size = np.zeros((len(states), *self.shape), self.dtype), boards.shape[1]
        if self._blocks > 1:
            planes[rows[:, None], sides[:, None] * size + np.arange(size)] = boards
        else:
            planes[:, :size] = boards
        turns = slice(size * self._blocks, size * self._blocks + self._sides - 1)
        planes[:, turns] = (sides[:, None] == np.arange(1, self._sides))[:, :, None, None]
        if self._scored:
            scores = [state.player_return(side) for state, side in zip(states, movers, strict=True)]
            planes[:, -1] = np.reshape(scores, (-1, 1, 1)) / self._top_score
        return planes

    def _observe(self, states: Sequence[Any], players: Sequence[int]) -> Array:
        """(n, *the observation's shape). OpenSpiel writes into a buffer, so each thread has one."""
        if (observation := getattr(self._threads, "observation", None)) is None:
            observation = pyspiel._Observation(self._rules, self._rules.make_observer({}))
            self._threads.observation = observation
        buffer, written = memoryview(observation), []
        for state, player in zip(states, players, strict=True):
            observation.set_from(state, player)
            written.append(buffer.tobytes())
        return np.frombuffer(b"".join(written), np.float32).reshape(len(states), *self._given)

    def _boards(self, seen: Array, movers: Array) -> Array:
        """(n, planes, rows, columns), whatever the observation's rank."""
        if self._own_way:
            return self._own_way(seen, movers)
        count, *shape = seen.shape
        if len(shape) == 3 and self._rules.observation_tensor_layout() == pyspiel.TensorLayout.HWC:
            return seen.transpose(0, 3, 1, 2)
        if len(shape) == 2 and shape[1] == self._rules.num_distinct_actions():
            side = math.isqrt(shape[1])
            if side * side == shape[1] > shape[0]:  # planes, each of them flat
                return seen.reshape(count, shape[0], side, side)
        if len(shape) > 2 or (len(shape) == 2 and max(shape) <= _LONGEST_SIDE):
            return seen.reshape(count, math.prod(shape[:-2]), *shape[-2:])
        return seen.reshape(count, math.prod(shape), 1, 1)


def _pig(seen: Array, movers: Array) -> Array:
    """One-hot scores hide that 41 is near 42. These are shares of the goal: the turn's points,
    the mover's score with them, and each side's score, from the mover on."""
    shares = seen.argmax(axis=2) / (seen.shape[2] - 1)
    turn, sides = shares[:, :1], shares.shape[1] - 1
    scores = np.take_along_axis(shares, 1 + (movers[:, None] + np.arange(sides)) % sides, axis=1)
    return np.hstack([turn, turn + scores[:, :1], scores])[:, :, None, None]


def _tiles(seen: Array, movers: Array) -> Array:
    """A plane for each power of two, since what matters is which tiles are equal."""
    powers = np.log2(np.maximum(seen, 1))
    planes: Array = powers[:, None] == np.arange(17)[:, None, None]
    return planes


_OWN_WAYS: dict[str, Callable[[Array, Array], Array]] = {"pig": _pig, "2048": _tiles}
