"""A client's memory; and a Tablut worker's memory and time to its first answer."""

import math
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.serving.networks import Network
from benchmarks.serving.runs import Figures, every, few_rounds, medians
from benchmarks.serving.servers import ROOT
from benchmarks.serving.usage import GONE, family, peak_mb
from broker import Client, Unavailable
from broker.registry.store import Registry
from workers.bench.private import private_fleet

_VERSIONS = 6  # enough to fill a worker's cache of versions


def footprint(pool, options) -> dict:
    network = Network("tablut")
    rounds = [_one_life(network, options) for _ in few_rounds(options)]
    return medians(rounds) | {"rounds": rounds}


def _one_life(network: Network, options) -> Figures:
    """From an empty Redis, through some load and versions. Children that end early count too."""

    def weigh() -> None:
        with suppress(*GONE):
            peaks.update({process.pid: peak_mb(process) for process in family(worker)})

    peaks, boards = {}, network.load(1, 1, 0.001).make(0).inputs_of(0)
    with private_fleet() as fleet, Client(fleet.transport.url, timeout=60) as client:
        began = time.monotonic()
        worker = fleet.start("worker", "--model", network.name, *options.worker_option)
        with every(0.25, weigh):
            fleet.wait_for_workers(network.name)
            client.predict(network.name, boards)
            ready = time.monotonic() - began
            client_mb = _weigh_client(fleet.transport.url, math.ceil(50 * options.seconds))
            registry = Registry(fleet.transport, network.name)
            for seed in range(1, _VERSIONS + 1):
                registry.publish(registry.catalog().latest.manifest, network.residual.seed(seed))
                client.predict(network.name, boards, version=seed)
        weigh()
    return {"ready_seconds": ready, "worker_mb": sum(peaks.values()), "client_mb": client_mb}


def _weigh_client(url: str, repeats: int) -> float:
    command = [sys.executable, "-m", "benchmarks.serving.plain_client", str(repeats)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "PLYFLEET_REDIS": url}  # it has the password
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as client:
        if not client.stdout.readline():
            raise Unavailable("the client whose memory is measured has failed")
        return peak_mb(psutil.Process(client.pid))
