"""Redis Cluster."""

import time

import pytest

from broker import Client, Unavailable
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from tests.support.certificates import Certificate
from tests.support.doubler import episode, start_worker
from tests.support.proxy import Proxy
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from tests.support.topologies import Cluster, slot_of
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


def test_an_owner_is_found_through_a_stale_seed_and_after_the_seed_has_gone(cluster):
    home = cluster.home(slot_of("a"))
    seed, other = (node for node in cluster.nodes if node is not home)
    stale = {b":%d\r\n" % home.port: b":%d\r\n" % other.port}
    with Proxy(seed.port, rewrite=stale) as proxy:
        directory = Directory(Transport(f"redis+cluster://127.0.0.1:{proxy.port}"))
        directory.post("a", "note", 1)
    cluster.move(slot_of("a"), home, other, lambda: None)
    assert directory.report("a", "note") == 1


def test_tls_takes_any_name_that_a_node_goes_by_and_no_other(tmp_path):
    def visit():
        with Transport(cluster.url) as transport:
            for model in MODELS:
                Directory(transport).post(model, "note", 1)

    def is_announced():
        return b"node.test" in cluster.nodes[0].redis.execute_command("CLUSTER", "NODES")

    names = ("DNS:localhost", "IP:127.0.0.1", "DNS:node.test")  # only the first is in the URL
    with Cluster(tmp_path, 3, [Certificate(tmp_path, name) for name in names]) as cluster:
        cluster.start()
        with pytest.raises(Unavailable, match="mismatch"):
            visit()
        if not cluster.nodes[0].redis.config_get("cluster-announce-hostname"):
            return  # Redis 6.2 announces no names
        cluster.nodes[1].redis.config_set("cluster-announce-hostname", "unused.test")
        cluster.nodes[2].redis.config_set("cluster-announce-hostname", "node.test")
        wait_until(is_announced)
        visit()
        for node in cluster.nodes[1:]:  # with one certificate for all, as a wildcard is
            files = cluster.nodes[0].redis.config_get("tls-*-file")
            node.redis.config_set(*(word for item in files.items() for word in item))
        visit()
