"""The bare runtime: how fast it is, and what it would have answered."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from broker import ModelError
from broker.wire.tensors import Array
from workers.bench.load import Load, Run
from workers.models.model import Model
from workers.models.samples import sample_batch

TOLERANCE = 1e-4
_MOST_REQUESTS_A_SECOND = 100_000
_MOST_ROWS_A_RUN = 2_000_000


def bare_rate(model: Model, rows: int, seconds: float) -> float:
    batch, calls, began = sample_batch(model.inputs, rows), 0, time.perf_counter()
    while not calls or time.perf_counter() - began < seconds:
        model.predict(batch)
        calls += 1
    return calls * rows / (time.perf_counter() - began)


def best_batch(model: Model, seconds_each: float) -> int:
    sizes = [1 << n for n in range(model.max_batch.bit_length())]
    return max(sizes, key=lambda size: bare_rate(model, size, seconds_each))


def enough_requests(rows_per_second: float, clients: int, rows: int, seconds: float) -> int:
    """For each client, so that none runs out even at twice this rate."""
    rate = min(2 * rows_per_second, _MOST_ROWS_A_RUN / seconds)
    return math.ceil(min(rate / rows, _MOST_REQUESTS_A_SECOND) * seconds / clients)


class Verifier:
    """Compares every reply with the answer of `models`, which are by version."""

    def __init__(self, models: Mapping[int, Model]) -> None:
        self.models = dict(models)
        self.verified, self.difference = 0, 0.0

    def verify(self, load: Load, runs: Sequence[Run]) -> None:
        """Runs of one seed had the same inputs, which are computed once for them all."""
        for seed in {run.seed for run in runs}:
            alike, requests = [run for run in runs if run.seed == seed], load.make(seed)
            for version in np.unique(np.concatenate([run.versions for run in alike])):
                if version not in self.models:
                    raise ModelError(f"a reply came from version {version}, which was not asked")
                answered = [np.flatnonzero(run.versions == version) for run in alike]
                numbers = np.unique(np.concatenate(answered))
                inputs = {name: array[numbers] for name, array in requests.inputs.items()}
                for name, expected in _compute(self.models[version], inputs).items():
                    if name in requests.indices:
                        indices = requests.indices[name][numbers].reshape(len(expected), -1)
                        expected = np.take_along_axis(
                            expected.reshape(len(indices), -1), indices, 1
                        )
                    expected = expected.reshape(len(numbers), -1)
                    for run, own in zip(alike, answered, strict=True):
                        if len(own):
                            wanted = expected[np.searchsorted(numbers, own)]
                            self._compare(name, version, run.outputs[name][own], wanted)
        self.verified += sum(len(run.versions) for run in runs)

    def _compare(self, name: str, version: int, got: Array, expected: Array) -> None:
        expected = expected.astype(np.promote_types(expected.dtype, np.float32), copy=False)
        difference = float(np.abs(expected - got.reshape(expected.shape)).max())
        if not difference <= TOLERANCE * max(1.0, float(np.abs(expected).max())):
            raise ModelError(
                f"a reply's {name!r} is {difference:g} away from what version {version} gives here"
            )
        self.difference = max(self.difference, difference)


def _compute(model: Model, inputs: dict[str, Array]) -> dict[str, Array]:
    """(requests, rows, ...) in, and (requests * rows, ...) out."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in inputs.items()}
    step = model.max_batch
    pieces = [
        model.predict({name: array[start : start + step] for name, array in flat.items()})
        for start in range(0, len(next(iter(flat.values()))), step)
    ]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
