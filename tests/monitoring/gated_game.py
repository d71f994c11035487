import numpy as np

from tests.monitoring.gated import wait_while
from workers.games import Game


class GatedGame(Game):
    """Three squares are taken in turn, and the first player wins if the last is even."""

    policy_shape, max_moves = (9,), 3

    def initial(self):
        return ()

    def to_move(self, state):
        return len(state) % 2

    def legal(self, state):
        return [square for square in range(9) if square not in state]

    def play(self, state, action):
        wait_while("stuck")
        return (*state, action)

    def outcome(self, state):
        return 1 - state[-1] % 2 * 2 if len(state) == 3 else None

    def planes(self, state):
        sides = [np.isin(range(9), state[side::2]) for side in (0, 1)]
        return np.array(sides, np.uint8).reshape(2, 3, 3)
