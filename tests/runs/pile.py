"""A small game with tic-tac-toe's shapes, its opposite, and a network for it in plain Python."""

import numpy as np

from tests.support.games import Nim
from workers import Model, TensorSpec


class Pile(Nim):
    policy_shape = (9,)

    def planes(self, state):
        return (np.arange(18) < state[0]).astype(np.uint8).reshape(2, 3, 3)


class Renamed(Pile):
    """Another name and another comment make no other game."""


class Misere(Pile):
    name = "pile"

    def outcome(self, state):
        return (outcome := super().outcome(state)) and -outcome


class Flat(Model):
    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}

    def predict(self, batch):
        rows = len(batch["board"])
        return {"policy": np.zeros((rows, 9), "f4"), "value": np.zeros((rows, 1), "f4")}


PILE, RENAMED, MISERE, FLAT = (f"{__file__}:{c.__name__}" for c in (Pile, Renamed, Misere, Flat))
