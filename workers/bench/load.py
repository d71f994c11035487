"""What the clients of a benchmark send, and what they keep of the replies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from broker import Sparse
from broker.wire.signature import Signature
from broker.wire.tensors import Array

SELECTED = 64
"""Indices a row: about as many as Tablut has legal moves."""


@dataclass(frozen=True)
class Load:
    """The work of each client process.

    requests: the most that it could send. select: the output to take some entries of.
    in_flight: the calls that it keeps going with asyncio; with 0 it makes one blocking call.
    rate: requests a second, sent on a schedule whatever the replies do.
    levels: how many values a whole-number input takes. A small board needs more than two, or
        it repeats.
    warm_up: the calls that a blocking client makes before the clock starts.
    by_request: replies are kept as they come and checked one by one, since the model mixes its
        rows or its outputs are not numbers of one shape.
    sample: the inputs of every request, in place of made-up ones.
    """

    signature: Signature
    rows: int
    requests: int
    seconds: float
    select: str | None = None
    in_flight: int = 0
    rate: float | None = None
    levels: int = 2
    warm_up: int = 1
    by_request: bool = False
    sample: Mapping[str, Array] | None = None

    def make(self, seed: int) -> "Requests":
        """The same seed gives the same requests."""
        random, count = np.random.default_rng(seed), (self.requests, self.rows)
        inputs = {}
        for name, spec in self.signature.inputs.items():
            shape = (*count[: 1 if spec.whole else 2], *spec.shape)
            if self.sample:
                own = self.sample[name]
                inputs[name] = np.broadcast_to(own, (self.requests, *own.shape))
            elif "float" in spec.dtype:
                inputs[name] = random.random(shape, np.float32).astype(spec.dtype)
            else:
                inputs[name] = random.integers(0, self.levels, shape, np.uint8).astype(spec.dtype)
        if not (self.select and (width := self.signature.outputs[self.select].size)):
            return Requests(inputs, {})
        indices = random.integers(0, width, (*count, min(SELECTED, width)), np.int32)
        return Requests(inputs, {self.select: indices})


class Requests(NamedTuple):
    """inputs: (requests, rows, ...). indices: by output, (requests, rows, entries)."""

    inputs: dict[str, Array]
    indices: dict[str, Array]

    def inputs_of(self, number: int) -> dict[str, Array]:
        return {name: array[number, ...] for name, array in self.inputs.items()}

    def selects(self) -> list[dict[str, Sparse] | None]:
        for name, indices in self.indices.items():
            _, rows, each = indices.shape
            offsets = np.arange(rows + 1, dtype=np.int32) * each
            return [{name: Sparse(offsets, request.ravel())} for request in indices]
        return [None] * len(next(iter(self.inputs.values())))


class Run:
    """One client's replies, with a place for each request.

    They are copied into memory that is ready beforehand, since keeping the objects would time
    the allocator and the collector. `began` and `ended` are on the machine's monotonic clock.
    """

    def __init__(self, seed: int, load: Load, like: Mapping[str, Any]) -> None:
        self.seed, requests = seed, load.requests
        self.replies: dict[int, Mapping[str, Any]] | None = {} if load.by_request else None
        self.began = self.ended = self.cpu_seconds = 0.0
        self.latencies: Array = np.full(requests, np.nan)
        self.versions: Array = np.full(requests, -1)
        arrays = {name: getattr(output, "values", output) for name, output in like.items()}
        self.outputs: dict[str, Array] = {
            name: np.ones((requests, *array.shape), array.dtype)
            for name, array in arrays.items()
            if not load.by_request
        }

    def note(self, number: int, reply: Mapping[str, Any], latency: float) -> None:
        self.latencies[number] = latency
        self.versions[number] = getattr(reply, "version", 0)
        if self.replies is not None:
            self.replies[number] = reply
        for name, kept in self.outputs.items():
            output = reply[name]
            kept[number] = getattr(output, "values", output)

    def cut(self, count: int) -> None:
        self.latencies, self.versions = self.latencies[:count], self.versions[:count]
        self.outputs = {name: kept[:count] for name, kept in self.outputs.items()}


def summarise(load: Load, runs: list[Run]) -> dict[str, float]:
    latencies = np.concatenate([run.latencies for run in runs]) * 1000
    elapsed = max(run.ended for run in runs) - min(run.began for run in runs)
    return {
        "rows_per_second": len(latencies) * load.rows / elapsed,
        "p50_ms": float(np.percentile(latencies, 50)),
        "p99_ms": float(np.percentile(latencies, 99)),
        "max_ms": float(latencies.max()),
    }
