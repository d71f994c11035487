"""A model that its requests can slow down or kill, for workers that are real processes."""

import ctypes
import os
import time
from pathlib import Path

from workers import Model, TensorSpec

DIE = -1


class Fragile(Model):
    """A row is (a value to echo, seconds to take). It notes each batch in the file `ran-PID`."""

    inputs = {"x": TensorSpec("float32", (2,))}
    outputs = {"echo": TensorSpec("float32", ()), "pid": TensorSpec("int64", ())}

    def predict(self, batch):
        values, seconds = batch["x"].T
        if (values == DIE).any():
            os._exit(9)
        if seconds.any():
            with Path(f"ran-{os.getpid()}").open("a") as note:
                print(len(values), file=note)
            self.take(float(seconds.max()))
        return {"echo": values, "pid": [os.getpid()] * len(values)}

    def take(self, seconds):
        time.sleep(seconds)


class Greedy(Fragile):
    """It holds the GIL while it takes its seconds, which only the first worker to try does."""

    def take(self, seconds):
        if len(list(Path().glob("ran-*"))) == 1:
            ctypes.PyDLL(None).sleep(int(seconds))


class Accelerator(Model):
    """A fixed cost and a cost for each row, and no CPU."""

    inputs = outputs = {"x": TensorSpec("float32", (4,))}
    max_batch = 8

    def predict(self, batch):
        time.sleep(0.02 + 0.0005 * len(batch["x"]))
        return batch
