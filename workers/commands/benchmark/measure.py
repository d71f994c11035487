"""The fleet beside the bare runtime, in alternating rounds, with every reply checked afterwards."""

import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import numpy as np

from broker import BadRequest, Client, ModelError
from broker.baseline import time_set_and_get
from broker.registry import Registry
from broker.tensors import Array
from workers.commands.benchmark.load import Load, Run, run_client
from workers.models.model import Model
from workers.models.samples import is_plain, sample_batch
from workers.models.source import Source

TOLERANCE = 1e-4
_MOST_REQUESTS_A_SECOND = 20_000
_MOST_ROWS_A_ROUND = 2_000_000


def measure(
    registry: Registry,
    source: Source,
    *,
    clients: int,
    rows: int,
    select: bool | None,
    seconds: float,
    rounds: int,
) -> dict[str, Any]:
    """Medians over the rounds. Each ratio is taken within a round, so that drift cancels."""
    catalog = registry.catalog()
    signature, version = catalog.signature, source.default_version(catalog)
    if not is_plain(signature.inputs):
        raise BadRequest("bench invents its inputs, so they must be numbers of a fixed shape")
    model = source.load(version, registry.weights(version))
    policy = signature.policy_output
    wide = bool(policy and (signature.outputs[policy].size or 0) > 256)
    selected = policy if (wide if select is None else select) else None
    sizes = [2**n for n in range(model.max_batch.bit_length())]
    best = max(sizes, key=lambda size: _bare_rate(model, size, seconds / 10))
    rate = min(2 * _bare_rate(model, best, seconds / 10), _MOST_ROWS_A_ROUND / seconds)
    requests = math.ceil(min(rate / rows, _MOST_REQUESTS_A_SECOND) * seconds / clients)
    load = Load(registry.model, version.number, signature, rows, selected, requests, seconds)
    with _Bench(registry, model, clients) as bench:
        figures = [bench.round(load, best, number) for number in range(rounds)]
    return {
        "model": registry.model,
        "version": version.number,
        "runtime": model.runtime,
        "clients": clients,
        "rows": rows,
        "select": selected,
        "bare_batch": best,
        "verified_requests": bench.verified,
        "largest_difference": bench.difference,
    } | {name: median(round[name] for round in figures) for name in figures[0]}


class _Bench:
    def __init__(self, registry: Registry, model: Model, clients: int) -> None:
        self.verified, self.difference = 0, 0.0
        self._transport, self._model, self._clients = registry.transport, model, clients
        spawn = multiprocessing.get_context("spawn")
        self._manager, self._pool = spawn.Manager(), ProcessPoolExecutor(clients, spawn)

    def __enter__(self) -> "_Bench":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        self._manager.shutdown()

    def round(self, load: Load, best_batch: int, number: int) -> dict[str, float]:
        fleet = Client(self._transport.url, self._transport.namespace)
        seeds = range(number * self._clients, (number + 1) * self._clients)
        start = self._manager.Barrier(self._clients)
        running = [self._pool.submit(run_client, fleet, load, seed, start) for seed in seeds]
        runs = [future.result() for future in running]
        latencies = np.concatenate([run.latencies for run in runs])
        elapsed = max(run.ended for run in runs) - min(run.began for run in runs)
        rate = len(latencies) * load.rows / elapsed
        bare = _bare_rate(self._model, best_batch, load.seconds)
        figures = {
            "rows_per_second": rate,
            "bare_rows_per_second": bare,
            "share_of_bare": rate / bare,
            "p50_ms": float(np.percentile(latencies, 50)) * 1000,
            "p99_ms": float(np.percentile(latencies, 99)) * 1000,
        }
        if self._clients == load.rows == 1:
            figures |= self._lone(load, figures["p50_ms"])
        for seed, run in zip(seeds, runs, strict=True):
            self._verify(load, seed, run)
        return figures

    def _lone(self, load: Load, latency_ms: float) -> dict[str, float]:
        model_ms = 1000 / _bare_rate(self._model, 1, load.seconds / 4)
        if not (times := time_set_and_get(self._transport, load.model, load.seconds)):
            return {}
        plain_ms = median(times) * 1000
        overhead = (latency_ms - model_ms) / plain_ms
        return {"model_ms": model_ms, "set_get_ms": plain_ms, "overhead_in_set_gets": overhead}

    def _verify(self, load: Load, seed: int, run: Run) -> None:
        for (inputs, select), (version, outputs) in zip(load.make(seed), run.replies, strict=False):
            for name, expected in self._compute(inputs, load.rows).items():
                if wanted := (select or {}).get(name):
                    expected = expected.reshape(load.rows, -1)[wanted.row_numbers(), wanted.indices]
                difference = float(np.abs(expected.astype(float) - outputs[name]).max())
                scale = max(1.0, float(np.abs(expected).max()))
                if version != load.version or not difference <= TOLERANCE * scale:
                    raise ModelError(
                        f"a reply's {name!r} is {difference:g} away from what version "
                        f"{load.version} gives here"
                    )
                self.difference = max(self.difference, difference)
            self.verified += 1

    def _compute(self, inputs: dict[str, Array], rows: int) -> dict[str, Array]:
        step = self._model.max_batch
        pieces = [
            self._model.predict({name: a[start : start + step] for name, a in inputs.items()})
            for start in range(0, rows, step)
        ]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _bare_rate(model: Model, rows: int, seconds: float) -> float:
    batch, calls, began = sample_batch(model.inputs, rows), 0, time.perf_counter()
    while not calls or time.perf_counter() - began < seconds:
        model.predict(batch)
        calls += 1
    return calls * rows / (time.perf_counter() - began)
