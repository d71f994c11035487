"""A transfer may take any time, so long as it moves. Only silence ends a connection."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from broker import Client, Episode, Timeout
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.doubler import Doubler, start_worker
from tests.support.proxy import Proxy
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from tests.support.traffic import WAYS, Caller
from tests.support.waiting import wait_until

RATE = 500_000  # bytes a second: a megabyte takes twice the patience
ROWS = 1_000_000 // 16


@pytest.fixture
def slow(server):
    with Proxy(server.port, RATE) as proxy:
        yield proxy


@pytest.fixture
def _little_patience(monkeypatch):
    monkeypatch.setattr("broker.connection.link.PATIENCE", 1.0)


@pytest.mark.usefixtures("_little_patience")
def test_a_client_behind_a_slow_link(server, serve):
    def call(way):
        with Proxy(server.port, RATE) as proxy, Caller(proxy.url, way, timeout=40) as caller:
            caller.call(ROWS if way == "predict" else ROWS // 4)

    worker = serve("double", lambda _: Doubler(), max_batch=ROWS)
    with ThreadPoolExecutor() as pool:
        list(pool.map(call, WAYS))
    assert worker.counters.requests == 1 + 4 + 4  # none was sent twice


@pytest.mark.usefixtures("_little_patience")
def test_a_worker_behind_a_slow_link(server, slow):
    with Transport(slow.url) as transport, Caller(server.url, "predict", timeout=40) as caller:
        worker = ThreadWorker(transport, [FactorySource("double", lambda _: Doubler(), None, ROWS)])
        try:
            caller.call(ROWS)
        finally:
            worker.stop()
    assert worker.counters.requests == 1


@pytest.mark.usefixtures("_little_patience")
def test_episodes_and_weights_behind_a_slow_link(server, slow, transport, collect):
    def move_weights():
        with Proxy(server.port, RATE) as proxy, Transport(proxy.url) as far:
            registry, weights = Registry(far, "other"), bytes(1 << 20)
            return registry.weights(registry.publish(manifest_of(Scale), weights).latest) == weights

    Registry(transport, "double").publish(manifest_of(Doubler), b"")
    store, steps = collect(Transport(slow.url), "double"), 40_000
    with ThreadPoolExecutor() as pool, Client(slow.url, timeout=40) as fleet:
        moved = pool.submit(move_weights)
        long = Episode(np.zeros((steps, 4)), np.zeros(steps, int), np.zeros(steps))
        fleet.push_episode("double", long)
        wait_until(lambda: store.totals.episodes == 1)
        assert moved.result()


def test_versions_that_take_long_to_restore_do_not_expire_meanwhile(server, transport, monkeypatch):
    monkeypatch.setattr("broker.registry.store._UPLOAD_SECONDS", 1)
    monkeypatch.setattr("broker.registry.store.CHUNK_BYTES", 20_000)
    weights = [b"1", bytes(RATE * 3 // 2)]
    known = [Registry(transport, "scale").publish(manifest_of(Scale), w) for w in weights][-1]
    server.redis.flushall()
    with Proxy(server.port, RATE) as proxy, Transport(proxy.url) as far:
        restored = Registry(far, "scale").restore(known, lambda version: weights[version.number])
    assert restored.versions == known.versions


def test_a_callers_deadline_still_ends_a_transfer(slow, serve):
    serve("double", lambda _: Doubler())
    for way in WAYS:
        with Caller(slow.url, way, timeout=0.3) as caller, pytest.raises(Timeout):
            caller.call(4 * ROWS)


def test_a_worker_whose_transfer_moves_has_not_hung(server, slow, plyfleet):
    model = f"--model=double={Doubler.__module__}:Doubler"
    worker = plyfleet.start("worker", "--redis", slow.url, model, "--hang-seconds=2")
    worker.wait_for("serving version")
    with Client(server.url, timeout=60) as fleet:
        server.redis.xadd("plyfleet:{double}:requests", {"body": bytes(RATE * 3)})
        assert fleet.predict("double", [1, 1, 1, 1])["y"][0] == 2
    assert "no progress" not in worker.log


@pytest.mark.chaos
def test_forty_megabytes_behind_fifty_megabits(server, plyfleet):
    with Proxy(server.port, 50e6 / 8) as proxy, ThreadPoolExecutor() as pool:
        worker = start_worker(plyfleet, proxy.url).wait_for("serving version")
        with Caller(proxy.url, "predict", timeout=90) as large, Caller(server.url, "submit") as few:
            answered = pool.submit(large.call, 40 * ROWS)
            while not answered.done():
                few.call()
            answered.result()
        assert worker.stop() == 0
    assert "trying again" not in worker.log
