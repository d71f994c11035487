"""The bare runtime: how fast it is, and what it would have answered."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from broker import BadRequest, ModelError
from broker.wire.signature import Signature
from broker.wire.tensors import Array
from workers.bench.load import Load, Requests, Run
from workers.models.model import Model
from workers.models.runtimes.checked import declared_sample
from workers.models.samples import sample_batch
from workers.values import to_json

TOLERANCE = 1e-4
GPU_TOLERANCE = 1e-2  # they multiply in TensorFloat-32, and in another order for each batch size
_MOST_REQUESTS_A_SECOND = 100_000
_MOST_ROWS_A_RUN = 2_000_000


def own_sample(model: Model, rows: int) -> dict[str, Array] | None:
    """The model's `sample` in every row, if it has one."""
    row = declared_sample(model, Signature(model.inputs, model.outputs))
    return row and {n: a if model.inputs[n].whole else a.repeat(rows, 0) for n, a in row.items()}


def _batch(model: Model, rows: int) -> dict[str, Array]:
    return own_sample(model, rows) or sample_batch(model.inputs, rows)


def bare_rate(model: Model, rows: int, seconds: float) -> float:
    batch, calls, began = _batch(model, rows), 0, time.perf_counter()
    while not calls or time.perf_counter() - began < seconds:
        model.predict(batch)
        calls += 1
    return calls * rows / (time.perf_counter() - began)


def best_batch(model: Model, seconds_each: float) -> int:
    sizes = [1 << n for n in range(model.max_batch.bit_length())]
    return max(sizes, key=lambda size: bare_rate(model, size, seconds_each))


def check_repeats(model: Model, rows: int) -> None:
    first, again = (dict(model.predict(_batch(model, rows))) for _ in range(2))
    for name, output in first.items():
        if not _is_rounding(_difference(again[name], output), output, model):
            raise BadRequest(
                f"bench checks every reply, and cannot: {name!r} differs from call to call"
            )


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
                if load.by_request:
                    for run, own in zip(alike, answered, strict=True):
                        self._verify_each(version, requests, run, own)
                    continue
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
                            got = run.outputs[name][own].reshape(wanted.shape)
                            self._compare(name, version, got, wanted)
        self.verified += sum(len(run.versions) for run in runs)

    def _verify_each(self, version: int, requests: Requests, run: Run, numbers: Array) -> None:
        assert run.replies is not None
        for number in numbers:
            for name, expected in self.models[version].predict(requests.inputs_of(number)).items():
                self._compare(name, version, run.replies[number][name], expected)

    def _compare(self, name: str, version: int, got: Array, expected: Array) -> None:
        difference = _difference(got, expected)
        if not _is_rounding(difference, expected, self.models[version]):
            raise ModelError(
                f"a reply's {name!r} is {difference:g} away from what version {version} gives here"
            )
        self.difference = max(self.difference, difference)


def _difference(got: Array, expected: Array) -> float:
    """The largest. It is infinite where shapes or texts differ, or only one side has a NaN."""
    if got.shape != expected.shape:
        return math.inf
    if expected.dtype == object:
        return 0.0 if to_json(got, "str") == to_json(expected, "str") else math.inf
    expected = expected.astype(np.promote_types(expected.dtype, np.float32), copy=False)
    unequal = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    largest = float(np.abs(expected[unequal] - got[unequal]).max(initial=0))
    return math.inf if math.isnan(largest) else largest


def _is_rounding(difference: float, expected: Array, model: Model) -> bool:
    if not 0 < difference < math.inf:
        return not difference
    tolerance = TOLERANCE if str(model.device) == "cpu" else GPU_TOLERANCE
    return difference <= tolerance * float(np.abs(expected[np.isfinite(expected)]).max(initial=1))


def _compute(model: Model, inputs: dict[str, Array]) -> dict[str, Array]:
    """(requests, rows, ...) in, and (requests * rows, ...) out."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in inputs.items()}
    step = model.max_batch
    pieces = [
        model.predict({name: array[start : start + step] for name, array in flat.items()})
        for start in range(0, len(next(iter(flat.values()))), step)
    ]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
