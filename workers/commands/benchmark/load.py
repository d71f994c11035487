"""One client process of a benchmark: it sends a request, waits for the reply, and sends another."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from threading import Barrier
from typing import Any, NamedTuple

import numpy as np

from broker import Client, Sparse
from broker.signature import Signature
from broker.tensors import Array

SELECTED = 64
"""Indices a row: about as many as Tablut has legal moves."""


@dataclass(frozen=True)
class Load:
    """select: the output to take some entries of. requests: the most that a client could send."""

    model: str
    version: int
    signature: Signature
    rows: int
    select: str | None
    requests: int
    seconds: float

    def make(self, seed: int) -> list[tuple[dict[str, Array], Mapping[str, Sparse] | None]]:
        """Each request's inputs and `select`. The same seed gives the same ones."""
        random, count = np.random.default_rng(seed), (self.requests, self.rows)
        inputs = {
            name: random.random((*count, *spec.shape), np.float32).astype(spec.dtype)
            if "float" in spec.dtype
            else random.integers(0, 2, (*count, *spec.shape), np.uint8).astype(spec.dtype)
            for name, spec in self.signature.inputs.items()
        }
        selects: list[Mapping[str, Sparse] | None] = [None] * self.requests
        if self.select and (width := self.signature.outputs[self.select].size):
            each = min(SELECTED, width)
            offsets = np.arange(self.rows + 1, dtype=np.int32) * each
            indices = random.integers(0, width, (self.requests, self.rows * each), np.int32)
            selects = [{self.select: Sparse(offsets, row)} for row in indices]
        return [({n: a[i] for n, a in inputs.items()}, selects[i]) for i in range(self.requests)]


class Run(NamedTuple):
    """began, ended: on the machine's monotonic clock. latencies, replies: of each request."""

    began: float
    ended: float
    latencies: list[float]
    replies: list[tuple[int, dict[str, Any]]]


def run_client(fleet: Client, load: Load, seed: int, start: Barrier) -> Run:
    requests, latencies, predictions = load.make(seed), [], []
    with fleet:
        try:
            fleet.predict(load.model, requests[0][0], version=load.version, timeout=60)
        finally:
            start.wait()
        began = now = time.monotonic()
        for inputs, select in requests:
            predictions.append(
                fleet.predict(load.model, inputs, version=load.version, select=select)
            )
            latencies.append(-now + (now := time.monotonic()))
            if now - began > load.seconds:
                break
    replies = [
        (out.version, {name: getattr(a, "values", a) for name, a in out.items()})
        for out in predictions
    ]
    return Run(began, now, latencies, replies)
