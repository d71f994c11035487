"""The seeded storm. PLYFLEET_TEST_SEED chooses its faults, and PLYFLEET_TEST_STORM scales it."""

import math
import os
import pickle
import sqlite3
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import onnxruntime
import pytest

from broker import Client, FleetError
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.processes import Process
from tests.support.storm import SentinelStorm, ShardedStorm
from tests.support.storm_client import HASTY
from tests.support.storm_models import MIXER, NETWORK, PICKY
from tests.support.topologies import PARTIAL_COVERAGE, Cluster, Replicated
from tests.support.waiting import wait_until
from workers.models.formats.weights import set_weights
from workers.models.networks import network_of
from workers.runs.folder import ModelFolder

SEED = int(os.environ.get("PLYFLEET_TEST_SEED", 0))
SCALE = float(os.environ.get("PLYFLEET_TEST_STORM", 1))
REQUESTS, EPISODES, SECONDS = int(100_000 * SCALE), int(5_000 * SCALE), 120 * SCALE
CLIENTS = (("predict", 0.125), ("predict", 0.125), ("submit", 0.375), ("async", 0.375))
TOLERANCE = 1e-4
LATENESS = 0.5  # the seconds that docs/reliability.md allows for finding why a deadline passed
# The log reaches the kernel before each answer, which is enough when only Redis is killed.
LOG = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "16mb")
TOPOLOGIES = {
    "sentinel": (lambda folder: Replicated(folder, *LOG, down_after=60), SentinelStorm),
    "shards": (partial(Cluster, replicated=True, arguments=LOG + PARTIAL_COVERAGE), ShardedStorm),
}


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
        watching = pool.submit(watch, Registry(transport, NETWORK))
        try:
            yield archive
        finally:
            done.set()
    watching.result()


def start_clients(plyfleet, url):
    for n, (way, share) in enumerate(CLIENTS):
        shares = (math.ceil(REQUESTS * share), math.ceil(EPISODES / len(CLIENTS)), SECONDS)
        file = plyfleet.folder / f"client-{n}.pickle"
        arguments = map(str, (url, way, SEED * len(CLIENTS) + n, *shares, file))
        command = [sys.executable, "-m", "tests.support.storm_client", *arguments]
        process = Process(command, file.with_suffix(".log"), cwd=Path(__file__).parents[2])
        plyfleet.started.append(process)
        yield process


def wrong_of_the_network(calls, archive):
    """The replies that differ from what Keras computes with the version that they name."""
    by_version, wrong, fingerprints = defaultdict(list), 0, []
    for call in calls:
        by_version[call.served].append(call)
    network = network_of(archive[calls[0].served][0]).build()

    def joined(outputs):
        return np.hstack([outputs["policy"], outputs["value"]])

    for version, served in by_version.items():
        set_weights(network, archive[version][1])
        right = joined(network(np.concatenate([call.inputs for call in served]), training=False))
        ends = np.cumsum([len(call.inputs) for call in served])
        for call, rows in zip(served, np.split(right, ends[:-1]), strict=True):
            got = joined(call.outputs)
            wrong += not (got.shape == rows.shape and (np.abs(got - rows) <= TOLERANCE).all())
        fingerprints.append(joined(network(calls[0].inputs, training=False)))
    gaps = [np.abs(a - b).max() for n, a in enumerate(fingerprints) for b in fingerprints[:n]]
    assert min(gaps) > 2 * TOLERANCE, "the check must be able to tell the versions apart"
    return wrong


def wrong_of_the_mixer(calls, file):
    """The replies that differ from what ONNX Runtime gives for that request alone."""
    session, names = onnxruntime.InferenceSession(file), ["totals", "above"]

    def is_right(call):
        right = session.run(names, {"x": call.inputs})
        return all(map(np.array_equal, right, map(call.outputs.get, names)))

    return sum(not is_right(call) for call in calls)


def is_bad(call):
    return call.model == PICKY and (call.inputs < 0).any()


def is_excused(call):
    """Only a bad request may fail in the model, and only a hasty one for lack of time."""
    if call.error == "model_error":
        return is_bad(call) and "a negative number" in call.message
    return call.timeout == HASTY and call.error in ("timeout", "unavailable")


def stored_episodes(data_dir):
    with closing(sqlite3.connect(ModelFolder(data_dir, NETWORK).replay)) as replay:
        bodies = replay.execute("SELECT body FROM episodes")
        return Counter(msgpack.unpackb(body)["id"] for (body,) in bodies)


@pytest.mark.chaos
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_storm_keeps_the_promises(topology, tmp_path, plyfleet, capsys):
    make_servers, make_storm = TOPOLOGIES[topology]
    with (
        make_servers(tmp_path) as servers,
        archiving(servers.start().url) as archive,
        Client(servers.url) as fleet,
        make_storm(plyfleet, servers, SEED) as storm,
    ):
        wait_until(storm.is_ready, 400)
        assert not fleet.info(MIXER).batched
        began, clients = time.monotonic(), list(start_clients(plyfleet, storm.url))
        wait_until(lambda: fleet.info(NETWORK).labels["latest"] > 0, 400)
        while any(client.alive for client in clients):
            storm.strike()
        seconds = time.monotonic() - began
        assert [client.wait() for client in clients] == [0] * len(CLIENTS)

        def is_calm():
            with suppress(FleetError):
                backlogs = [(m.backlog, m.episode_backlog) for m in fleet.models().values()]
                return storm.is_ready() and backlogs == [(0, 0)] * 3

        wait_until(is_calm, 400)
        survivors = [process for group in storm.processes.values() for process in group]
        assert [process.stop() for process in survivors] == [0, 0, 0]

    records = [pickle.loads(file.read_bytes()) for file in tmp_path.glob("client-*.pickle")]
    calls = [call for made, _ in records for call in made]
    answered = {
        model: [call for call in calls if call.model == model and not call.error]
        for model in (NETWORK, MIXER, PICKY)
    }
    wrong = wrong_of_the_network(answered[NETWORK], archive)
    wrong += wrong_of_the_mixer(answered[MIXER], storm.mixer)
    for call in answered[PICKY]:
        wrong += is_bad(call) or not np.array_equal(call.outputs["x"], call.inputs + 1)
    failed = [call for call in calls if call.error]
    unexcused = Counter(f"{c.model}: {c.message}" for c in failed if not is_excused(c))
    lateness = max(call.took - call.timeout for call in calls)
    accepted = Counter(id for _, ids in records for id in ids)
    stored = stored_episodes(tmp_path / "plyfleet-data")
    lost, extra = (accepted - stored).total(), (stored - accepted).total()
    with capsys.disabled():
        print(
            f"\n{topology} storm {SEED}: {storm.struck.total()} faults in {seconds:.0f} s:",
            ", ".join(f"{fault} {count}" for fault, count in sorted(storm.struck.items())),
            f"\n{len(calls):,} requests, over {len({c.served for c in answered[NETWORK]})}",
            f"versions: answered { ({model: len(some) for model, some in answered.items()}) },",
            f"{wrong} wrong, errors {dict(Counter(call.error for call in failed))},",
            f"{unexcused.total()} of them unexcused, longest wait",
            f"{max(call.took for call in calls):.1f} s, latest {lateness:.2f} s past a deadline",
            f"\n{accepted.total():,} episodes accepted: {lost} lost, {extra} doubled",
        )
    assert len(calls) >= REQUESTS
    assert accepted.total() >= EPISODES
    assert all(storm.struck[" ".join(fault)] for fault in storm.opening)
    assert (wrong, lost, extra) == (0, 0, 0)
    assert not unexcused
    assert lateness <= LATENESS
