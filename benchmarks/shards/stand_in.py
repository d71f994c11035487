"""A model with the shapes of Tablut's network, which leaves the CPU to Redis."""

import os
import time

import numpy as np

from workers import Model, TensorSpec

BOARD, ACTIONS = (4, 9, 9), 2592
PAUSE_VARIABLE = "STAND_IN_BATCH_MS"


class StandIn(Model):
    """Each logit is its own index, and the value is the board's first cell."""

    inputs = {"board": TensorSpec("uint8", BOARD)}
    outputs = {"policy": TensorSpec("float32", (ACTIONS,)), "value": TensorSpec("float32", (1,))}
    max_batch = 512

    def setup(self):
        self._policy = np.tile(np.arange(ACTIONS, dtype=np.float32), (self.max_batch, 1))
        self._pause = float(os.environ.get(PAUSE_VARIABLE, 0)) / 1000

    def predict(self, batch):
        if self._pause:
            time.sleep(self._pause)
        boards = batch["board"]
        return {"policy": self._policy[: len(boards)], "value": boards[:, 0, 0, :1].astype("f4")}
