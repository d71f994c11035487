"""Redis Cluster and Sentinel."""

import time

import pytest

from broker import Client, Unavailable
from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.doubler import episode, start_worker
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from tests.support.topologies import Cluster, Replicated, slot_of
from tests.support.traffic import Traffic
from tests.support.waiting import wait_until

MODELS = ("a", "b", "c")  # one on each shard


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster.start()


def test_models_spread_over_shards_and_follow_a_resharding(cluster, plyfleet, collect):
    homes = [cluster.home(slot_of(model)) for model in MODELS]
    assert len(set(homes)) == 3
    workers = [start_worker(plyfleet, cluster.url, *MODELS) for _ in range(2)]
    store = collect(Transport(cluster.url), "a")
    with Client(cluster.url, timeout=60) as fleet, Traffic(cluster.url, MODELS) as traffic:
        traffic.flows()
        wait_until(lambda: len(fleet.info("a").workers) == 2)
        for home, model in zip(homes, MODELS, strict=True):
            assert home.redis.exists(f"plyfleet:{{{model}}}:info")
        for source, target, pause in ((homes[0], homes[1], 0.8), (homes[1], homes[2], 0)):
            for _ in range(20):
                fleet.push_episode("a", episode())
            cluster.move(slot_of("a"), source, target, lambda pause=pause: time.sleep(pause))
            traffic.flows()
        listing = cluster.home(slot := slot_of("plyfleet:models"))
        cluster.move(slot, listing, next(n for n in homes if n is not listing), lambda: None)
        assert [out["y"][0] for out in fleet.predict_all(None, [1] * 4).values()] == [2, 2, 2]
        wait_until(lambda: fleet.info("a").episode_backlog == 0)
    assert store.totals.episodes == 40
    assert [worker.stop() for worker in workers] == [0, 0]


def test_versions_come_back_to_a_shard_that_restarts_empty(cluster):
    with Transport(cluster.url) as transport, Client(cluster.url, timeout=60) as fleet:
        worker = ThreadWorker(transport, [FactorySource("a", Scale)])
        try:
            Registry(transport, "a").publish(manifest_of(Scale), b"5")
            wait_until(lambda: fleet.predict("a", [1] * 4).version == 1)
            cluster.home(slot_of("a")).restart()
            assert fleet.predict("a", [1] * 4)["y"][0] == 5
            assert fleet.info("a").labels["current"] == 1
        finally:
            worker.stop()
    advised = pytest.raises(Unavailable, match=r"use a redis\+cluster:// URL")
    with Client(cluster.home(slot_of("b")).url) as plain, advised:
        plain.predict("a", [1] * 4)


@pytest.mark.parametrize("fault", ["killed", pytest.param("frozen", marks=pytest.mark.chaos)])
def test_the_fleet_follows_a_sentinel_failover(tmp_path, plyfleet, collect, fault):
    with Replicated(tmp_path) as servers, Client(servers.start().url, timeout=60) as fleet:
        worker = start_worker(plyfleet, servers.url)
        store = collect(Transport(servers.url), "double")
        with Traffic(servers.url) as traffic:
            traffic.flows()
            fleet.push_episode("double", episode())
            wait_until(lambda: store.totals.episodes == 1)
            with servers.primary.frozen():
                if fault == "killed":
                    servers.primary.kill()
                traffic.flows()
                fleet.push_episode("double", episode())
                wait_until(lambda: store.totals.episodes == 2)
            traffic.flows()
        assert servers.replica.redis.info()["role"] == "master"
        assert worker.stop() == 0
    assert ":data@" not in worker.log
