"""A model that takes time as a GPU would, and no CPU: a fixed cost, and a cost for each row."""

import time
from pathlib import Path

import numpy as np

from broker.wire.signature import Signature
from workers import Model, TensorSpec

SPEC, AWAKE_SPEC = (f"{n.lower()}={Path(__file__).resolve()}:{n}" for n in ("Sleeper", "Awake"))
FIXED_SECONDS, ROW_SECONDS = 10e-3, 50e-6


class Awake(Model):
    """The same answers at once."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}
    max_batch = 256

    def predict(self, batch):
        planes = batch["board"].reshape(-1, 2, 9).astype(np.float32)
        policy = planes[:, 0] * 16 + planes[:, 1]
        return {"policy": policy, "value": policy.sum(axis=1, keepdims=True)}


class Sleeper(Awake):
    def predict(self, batch):
        time.sleep(FIXED_SECONDS + ROW_SECONDS * len(batch["board"]))
        return super().predict(batch)


SIGNATURE = Signature(Awake.inputs, Awake.outputs)


def capacity(batch: int) -> float:
    """The rows a second of one worker that is never idle."""
    return batch / (FIXED_SECONDS + ROW_SECONDS * batch)
