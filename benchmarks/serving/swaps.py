"""Latency with and without a new version every two seconds, under open-loop load."""

import math
from dataclasses import replace
from statistics import median

from benchmarks.serving.networks import Network
from benchmarks.serving.runs import (
    checked_run,
    every,
    few_rounds,
    fresh_seeds,
    in_turn,
    medians,
    ratios,
    time_run,
)
from benchmarks.serving.servers import start_fleet
from broker import ModelError
from broker.registry.store import Registry

PERIOD = 2.0  # seconds
_PERIODS_A_SECOND = 5  # of --seconds: a run here must hold several swaps
_IN_FLIGHT = 256


def swaps(pool, options) -> dict:
    """One-row Tablut requests with `select`, at half of what the fleet has just been seen to do."""
    network = Network("tablut")
    periods = math.ceil(options.seconds * _PERIODS_A_SECOND)
    flat_out = network.load(1, 1, 2 * options.seconds, select="policy", in_flight=_IN_FLIGHT)
    rounds = {"steady": [], "swapping": []}
    with start_fleet(network.name, options.worker_option) as (server, fleet):
        publisher = _Publisher(Registry(fleet.transport, network.name), network)
        for number in few_rounds(options):
            rate = checked_run(pool, server, flat_out, 1, network.verifier)["rows_per_second"] / 2
            load = replace(flat_out, rate=rate, requests=math.ceil(rate * periods * PERIOD))
            for kind in in_turn(list(rounds), number):
                publisher.prepare(periods if kind == "swapping" else 0)
                during = every(PERIOD, publisher.publish)
                figures, [run] = time_run(pool, server, load, fresh_seeds(1), during)
                swapped = publisher.account_for(set(run.versions.tolist()))
                network.verifier.verify(load, [run])
                rounds[kind].append(figures | {"offered_per_second": rate, "swaps": swapped})
    return {"p99_ratio": median(ratios(rounds["swapping"], rounds["steady"], "p99_ms"))} | {
        kind: medians(own)
        | {
            "max_ms": max(figures["max_ms"] for figures in own),
            "swaps": sum(figures["swaps"] for figures in own),
            "rounds": own,
        }
        for kind, own in rounds.items()
    }


class _Publisher:
    """Version N has the weights of seed N."""

    def __init__(self, registry: Registry, network: Network) -> None:
        self._registry, self._network = registry, network
        self._manifest = registry.catalog().latest.manifest

    def prepare(self, count: int) -> None:
        first = self._registry.catalog().latest.number + 1
        self._numbers = range(first, first + count)
        self._weights = [self._network.residual.seed(number) for number in self._numbers]

    def publish(self) -> None:
        if self._weights:
            self._registry.publish(self._manifest, self._weights.pop(0))

    def account_for(self, answering: set[int]) -> int:
        """How many swaps the replies show. All that were prepared must be among them."""
        if unseen := set(self._numbers) - answering:
            raise ModelError(f"version {min(unseen)} answered nothing, so it was not swapped in")
        self._network.verifier.models |= {n: self._network.model(n) for n in self._numbers}
        return len(answering) - 1
