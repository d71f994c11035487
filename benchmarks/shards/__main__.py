"""python -m benchmarks.shards: the CPU that a row costs each server, with 1 to 4 shards.

Each number of shards has a private Cluster of so many servers, with append-only files, and workers
of its own. They take the same load in turn. The ideal is the one server's cost, divided evenly.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.serving.usage import cpu_seconds
from benchmarks.shards import stand_in
from benchmarks.shards.loads import LOADS, MODEL, Load, keep_calling
from broker import Client
from tests.support.processes import Commands
from tests.support.topologies import Cluster
from tests.support.waiting import wait_until

TARGET = 0.85
_SETTINGS = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", 0)
_WARM_UP_SECONDS = 0.3


class Round(NamedTuple):
    """busiest, total: microseconds of the servers' CPU for a row."""

    rate: float
    busiest: float
    total: float


class Fleet(ExitStack):
    def __init__(self, folder: Path, shards: int) -> None:
        super().__init__()
        self.shards, self._folder = shards, folder
        self._cluster = self.enter_context(Cluster(folder, shards, arguments=_SETTINGS))

    def start(self, workers: int, batch_ms: float) -> None:
        url, commands = self._cluster.start().url, Commands(self._folder)
        options = ("--model", f"{MODEL}={stand_in.__file__}:StandIn", "--shards", self.shards)
        environment = {**os.environ, stand_in.PAUSE_VARIABLE: str(batch_ms)}
        for _ in range(workers):
            self.callback(commands.start("worker", "--redis", url, *options, env=environment).kill)
        for worker in commands.started:
            worker.wait_for("serving version")
        with Client(url) as client:
            wait_until(lambda: len(client.info(MODEL).shards) == self.shards)

    def run(self, pool, load: Load, seconds: float) -> Round:
        servers = [psutil.Process(node.process.pid) for node in self._cluster.nodes]
        before, start = [cpu_seconds(server) for server in servers], time.monotonic() + 0.05
        orders = [(self._cluster.url, load, start, seconds)] * load.processes
        rows = sum(pool.starmap(keep_calling, orders, chunksize=1))
        costs = [
            (cpu_seconds(s) - was) / rows * 1e6 for s, was in zip(servers, before, strict=True)
        ]
        return Round(rows / (time.monotonic() - start), max(costs), sum(costs))


def measure(fleets: list[Fleet], load: Load, options) -> dict[int, list[Round]]:
    rounds = {fleet.shards: [] for fleet in fleets}
    with closing(multiprocessing.get_context("fork").Pool(load.processes)) as pool:
        for fleet in fleets:
            fleet.run(pool, load, _WARM_UP_SECONDS)
        for number in range(options.rounds):
            for fleet in fleets[:: -1 if number % 2 else 1]:
                rounds[fleet.shards].append(fleet.run(pool, load, options.seconds))
    return rounds


def report(load: Load, rounds: dict[int, list[Round]]) -> None:
    """A share is the median of each round's, which drift disturbs less than it does the costs."""
    print(f"\n{load.title}\n")
    print("| Shards | Rows a second | Busiest server, µs a row | All servers | Share of ideal |")
    print("|---|---|---|---|---|")
    for shards, own in rounds.items():
        rate, busiest, total = map(median, zip(*own, strict=True))
        pairs = zip(rounds[1], own, strict=True)
        share = median(one.busiest / shards / each.busiest for one, each in pairs)
        verdict = "" if share >= TARGET else f" (**missed** {TARGET})"
        print(f"| {shards} | {rate:,.0f} | {busiest:.2f} | {total:.2f} | {share:.2f}{verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--shards", nargs="+", type=int, default=[2, 3, 4], help="beside 1")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--batch-ms", type=float, default=0, help="sleep, as on an accelerator")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="of a round")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        counts = sorted({1, *options.shards})
        fleets = [stack.enter_context(Fleet(Path(folder, str(n)), n)) for n in counts]
        for fleet in fleets:
            fleet.start(options.workers, options.batch_ms)
        for load in map(LOADS.get, options.loads):
            report(load, measure(fleets, load, options))


if __name__ == "__main__":
    main()
