"""Networks whose opinions are known, and a fleet of them behind a gateway."""

from pathlib import Path

import numpy as np

from broker import TensorSpec
from tests.support.serving import FactorySource
from workers.games import Game
from workers.models.model import Model

CONNECT_FOUR = f"{Path(__file__).parents[2]}/examples/connect_four.py:ConnectFour"


class Countdown(Game):
    """Take one or two; whoever takes the last wins. It has no squares to draw."""

    policy_shape, max_moves = (2,), 5

    def initial(self):
        return 0, 5

    def to_move(self, state):
        return state[0]

    def legal(self, state):
        return list(range(min(2, state[1])))

    def play(self, state, action):
        return 1 - state[0], state[1] - action - 1

    def outcome(self, state):
        return None if state[1] else 1 if state[0] else -1

    def planes(self, state):
        return np.full((1, 1, 1), state[1], np.uint8)

    def render(self, state):
        return f"{state[1]} <i>left</i>"


def player(name, game, board, actions, dtype="uint8"):
    """Weights of 1 prefer high actions and give the mover 0.5; weights of -1 do the opposite."""

    class Player(Model):
        inputs = {"board": TensorSpec(dtype, board)}
        outputs = {
            "policy": TensorSpec("float32", (actions,)),
            "value": TensorSpec("float32", (1,)),
        }

        def __init__(self, weights):
            self.sign = float(weights)

        def predict(self, batch):
            signs = np.full((len(batch["board"]), 1), self.sign, "float32")
            return {"policy": signs * np.linspace(2, 10, actions, dtype="f"), "value": signs / 2}

    return FactorySource(name, Player, game)


def players():
    return [
        player("tictactoe", "tictactoe", (2, 3, 3), 9),
        player("tablut", "tablut", (4, 9, 9), 2592),
        player("reversi", "reversi", (2, 8, 8), 64),
        player("four", "connectfour", (2, 6, 7), 7),
        player("countdown", "countdown", (1, 1, 1), 2),
        player("pig", "pig", (18, 1, 1), 2),
        player("three", "nimforthree", (1, 3, 4), 3),
        player("darts", "darts", (2, 1, 1), 3, "float32"),
    ]
