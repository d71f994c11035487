"""A model for real worker processes, which needs no TensorFlow."""

import numpy as np

from broker import Episode, TensorSpec
from workers import Model


class Doubler(Model):
    inputs = {"x": TensorSpec("float32", (4,))}
    outputs = {"y": TensorSpec("float32", (4,))}

    def predict(self, batch):
        return {"y": batch["x"] * 2}


def start_worker(plyfleet, url, *names):
    """A process that serves it under each of `names`, by default as "double"."""
    models = [f"--model={name}={__file__}:Doubler" for name in names or ["double"]]
    return plyfleet.start("worker", "--redis", url, *models)


def episode(steps=2):
    return Episode(np.zeros((steps, 4)), np.zeros(steps, int), np.zeros(steps))
