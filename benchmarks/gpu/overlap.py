"""What overlapping gains, for a model that takes a GPU's time and no CPU.

python -m benchmarks.gpu.overlap
"""

import time

import numpy as np

from benchmarks.gpu.check import calls_a_second
from benchmarks.gpu.fleet import check_fleet
from benchmarks.gpu.task import MODEL, NETWORK, request
from workers import Model

_BATCH, _BATCH_SECONDS, _SECONDS = 256, 0.008, 3


class InTurn(Model):
    inputs, outputs = NETWORK.signature.inputs, NETWORK.signature.outputs
    device, max_batch = "cpu", _BATCH

    def setup(self):
        self._answers = {n: np.ones((_BATCH, *s.shape), s.dtype) for n, s in self.outputs.items()}

    def predict(self, batch):
        time.sleep(_BATCH_SECONDS)
        return {name: answer[: len(batch["board"])] for name, answer in self._answers.items()}


class Overlapped(InTurn):
    device = "stand-in"


if __name__ == "__main__":
    (alone := InTurn()).setup()
    batch = {"board": request(_BATCH)[0]}
    bare = _BATCH * calls_a_second(lambda: alone.predict(batch), 1)
    for kind in (InTurn, Overlapped):
        with check_fleet() as fleet:
            fleet.serve(f"--model={MODEL}=benchmarks.gpu.overlap:{kind.__name__}")
            rate = fleet.rate(_BATCH, _SECONDS)
        print(f"{kind.__name__:<11} {rate / bare:.2f} of the bare model's {bare:,.0f} rows/s")
