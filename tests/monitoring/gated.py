"""Models that stop while a file says so."""

import logging
import threading
import time
import warnings
from pathlib import Path

import numpy as np

from workers import Model, TensorSpec


def wait_while(file):
    """It leaves FILE-reached, for a test to wait on."""
    while Path(file).exists():
        Path(f"{file}-reached").touch()
        time.sleep(0.02)


class Gated(Model):
    inputs = outputs = {"x": TensorSpec("float32", (1,))}

    def setup(self):
        wait_while("slow-load")

    def predict(self, batch):
        wait_while("stuck")
        if (batch["x"] < 0).any():
            raise ValueError('below "zero" \x1b[2J')
        return batch


class Noisy(Gated):
    def setup(self):
        import tensorflow  # noqa: F401

        warnings.warn("an old way\nof doing it", stacklevel=1)
        logging.getLogger("library").warning("a library's word")
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start()
        thread.join()


class Uniform(Model):
    """Plays tic-tac-toe with no opinion."""

    inputs = {"board": TensorSpec("uint8", (2, 3, 3))}
    outputs = {"policy": TensorSpec("float32", (9,)), "value": TensorSpec("float32", (1,))}

    def predict(self, batch):
        rows = len(batch["board"])
        return {"policy": np.zeros((rows, 9)), "value": np.zeros((rows, 1))}
