"""Users' own models: for a loop of their own, and for `plyfleet trainer`."""

import numpy as np

from workers import Model, TensorSpec


class Bias(Model):
    """For tic-tac-toe. Its policy is its weights, so an answer shows the version."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}
    bias = np.zeros(9, np.float32)

    def load(self, weights):
        self.bias = weights["bias"]

    def predict(self, batch):
        rows = len(batch["board"])
        return {"policy": np.tile(self.bias, (rows, 1)), "value": np.zeros((rows, 1), np.float32)}


class Talker(Model):
    """With no game, no policy, and an input that no batch can hold."""

    inputs = {"text": TensorSpec("str", ()), "speed": TensorSpec("float32", (2,))}
    outputs = {"score": TensorSpec("float32", (1,))}

    def predict(self, batch):
        return {"score": batch["speed"][:, :1]}


def planes_last():
    """A Keras network for tic-tac-toe, with a layer of its own."""
    import keras

    class Gain(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape[-1:], "ones")

        def call(self, x):
            return x * self.gain

    board = keras.Input((3, 3, 2))
    value = keras.layers.Dense(1, "tanh")(keras.layers.Flatten()(board))
    return keras.Model(board, [value, keras.layers.Conv2D(1, 3, padding="same")(Gain()(board))])
