"""The seeded storm. PLYFLEET_TEST_SEED chooses its faults, and PLYFLEET_TEST_STORM scales it."""

import math
import os
import sqlite3
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest

from broker import Client, FleetError
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.processes import Process
from tests.support.proxy import Proxy
from tests.support.servers import Server
from tests.support.storm import Storm
from tests.support.storm_client import MODEL, TIMEOUT
from tests.support.waiting import wait_until
from workers.models.formats.graphs import build_graph
from workers.models.formats.weights import set_weights
from workers.runs.folder import ModelFolder

SEED = int(os.environ.get("PLYFLEET_TEST_SEED", 0))
SCALE = float(os.environ.get("PLYFLEET_TEST_STORM", 1))
REQUESTS, EPISODES, SECONDS = int(100_000 * SCALE), int(5_000 * SCALE), 120 * SCALE
CLIENTS = (("predict", 0.125), ("predict", 0.125), ("submit", 0.375), ("async", 0.375))
TOLERANCE = 1e-4


@contextmanager
def archiving(url):
    """Every version with its weights, fetched before it can be pruned, by "number digest"."""
    archive, done = {}, threading.Event()

    def watch(registry):
        while not done.wait(0.3):
            with suppress(FleetError):
                for version in registry.catalog().versions.values():
                    if (name := f"{version.number} {version.digest}") not in archive:
                        archive[name] = version.manifest, registry.weights(version)

    with Transport(url) as transport, ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch, Registry(transport, MODEL))
        try:
            yield archive
        finally:
            done.set()
    watching.result()


def start_clients(plyfleet, url):
    for n, (way, share) in enumerate(CLIENTS):
        shares = (math.ceil(REQUESTS * share), math.ceil(EPISODES / len(CLIENTS)), SECONDS)
        file = plyfleet.folder / f"client-{n}.npz"
        arguments = map(str, (url, way, SEED * len(CLIENTS) + n, *shares, file))
        command = [sys.executable, "-m", "tests.support.storm_client", *arguments]
        process = Process(command, file.with_suffix(".log"), cwd=Path(__file__).parents[2])
        plyfleet.started.append(process)
        yield process


def count_wrong(record, archive):
    """The replies that differ from what Keras computes with the version that they name."""
    reply_of_row = np.arange(len(record["rows"])).repeat(record["rows"])
    names, version_of_reply = np.unique(record["versions"], return_inverse=True)
    network, wrong, fingerprints = build_graph(archive[names[0]][0], None), set(), []

    def reference(boards):
        outputs = network(boards, training=False)
        return np.hstack([outputs["policy"], outputs["value"]])

    for n, name in enumerate(names):
        set_weights(network, archive[name][1])
        rows = version_of_reply[reply_of_row] == n
        close = np.abs(reference(record["boards"][rows]) - record["outputs"][rows]) <= TOLERANCE
        wrong.update(reply_of_row[rows][~close.all(axis=1)])
        fingerprints.append(reference(record["boards"][:1]))
    gaps = [np.abs(a - b).max() for n, a in enumerate(fingerprints) for b in fingerprints[:n]]
    assert min(gaps) > 2 * TOLERANCE, "the check must be able to tell the versions apart"
    return len(wrong)


def stored_episodes(data_dir):
    with closing(sqlite3.connect(ModelFolder(data_dir, MODEL).replay)) as replay:
        bodies = replay.execute("SELECT body FROM episodes")
        return Counter(msgpack.unpackb(body)["id"] for (body,) in bodies)


@pytest.mark.chaos
@pytest.mark.timeout(1200)
def test_the_storm_loses_nothing_and_answers_nothing_wrongly(tmp_path, plyfleet, capsys):
    # The log reaches the kernel before each answer, which is enough when only Redis is killed.
    log = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "16mb")
    with (
        Server(tmp_path / "redis", *log) as server,
        Proxy(server.port) as proxy,
        archiving(server.url) as archive,
        Client(server.url) as fleet,
    ):
        storm = Storm(plyfleet, server, proxy, SEED)
        wait_until(storm.is_ready, 400)
        began, clients = time.monotonic(), list(start_clients(plyfleet, proxy.url))
        while any(client.alive for client in clients):
            storm.strike()
        seconds = time.monotonic() - began
        assert [client.wait() for client in clients] == [0] * len(CLIENTS)

        def is_calm():
            info = fleet.info(MODEL)
            return storm.is_ready() and info.backlog == info.episode_backlog == 0

        wait_until(is_calm, 400)
        survivors = [process for group in storm.processes.values() for process in group]
        assert [process.stop() for process in survivors] == [0, 0, 0]

    files = [np.load(file) for file in sorted(tmp_path.glob("client-*.npz"))]
    record = {name: np.concatenate([file[name] for file in files]) for name in files[0]}
    requests, wrong = len(record["rows"]) + len(record["errors"]), count_wrong(record, archive)
    verified = len(record["rows"]) - wrong
    accepted = Counter(record["episodes"].tolist())
    stored = stored_episodes(tmp_path / "plyfleet-data")
    lost, extra = (accepted - stored).total(), (stored - accepted).total()
    with capsys.disabled():
        print(
            f"\nstorm {SEED}: {storm.struck.total()} faults in {seconds:.0f} s:",
            ", ".join(f"{fault} {count}" for fault, count in sorted(storm.struck.items())),
            f"\n{requests:,} requests over {len(set(record['versions']))} versions:",
            f"{verified:,} verified ({verified / requests:.3%}), {wrong} wrong,",
            f"errors {dict(Counter(record['errors'].tolist()))},",
            f"longest wait {record['waits'].max():.1f} s",
            f"\n{accepted.total():,} episodes accepted: {lost} lost, {extra} doubled",
        )
    assert requests >= REQUESTS
    assert accepted.total() >= EPISODES
    assert (wrong, lost, extra) == (0, 0, 0)
    assert verified >= 0.99 * requests
    assert record["waits"].max() < TIMEOUT + 5  # else a call hung past its deadline
