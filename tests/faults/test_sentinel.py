"""Replicas and Sentinel: no accepted episode is lost to a failover."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from broker import Client, Unavailable
from broker.connection.transport import Transport
from broker.queues.episodes import EpisodeQueue
from broker.registry.lease import Lease
from broker.registry.store import Registry
from tests.support.doubler import Doubler, episode, start_worker
from tests.support.servers import Server
from tests.support.serving import manifest_of
from tests.support.topologies import Replicated
from tests.support.traffic import Traffic
from tests.support.waiting import wait_until

EPISODES = "plyfleet:{double}:episodes"


def register(url):
    with Transport(url) as transport:
        Registry(transport, "double").publish(manifest_of(Doubler), b"")


@contextmanager
def pushing(url):
    """The ids of the episodes that two clients have had accepted so far."""
    accepted, stop = [], threading.Event()

    def push():
        with Client(url, timeout=60) as fleet:
            while not stop.wait(0.005):
                accepted.append(fleet.push_episode("double", episode()))

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(push) for _ in range(2)]
        try:
            yield accepted
        finally:
            stop.set()
    for pusher in running:
        pusher.result()


def wait_for_more(accepted):
    enough = len(accepted) + 20
    wait_until(lambda: len(accepted) > enough)


@pytest.mark.parametrize(
    ("replicas", "sentinels"), [(1, 1), (2, 2)], ids=["one replica", "led by an unlisted Sentinel"]
)
def test_a_planned_failover_loses_no_episode(tmp_path, plyfleet, collect, replicas, sentinels):
    with Replicated(tmp_path, replicas=replicas, sentinels=sentinels, down_after=30) as servers:
        url = servers.url_of(servers.start().sentinels[0].port)
        worker = start_worker(plyfleet, url).wait_for("serving version")
        with Traffic(url) as traffic, pushing(url) as accepted:
            wait_for_more(accepted)
            servers.fail_over()
            wait_for_more(accepted)
            traffic.flows()
            # Sentinel would do this some seconds later: whatever only the old primary has is lost.
            servers.replica.redis.replicaof("127.0.0.1", servers.primary.port)
        store = collect(Transport(url), "double")
        wait_until(lambda: not servers.primary.redis.xlen(EPISODES))
        assert store.totals.episodes == len(accepted)
        assert worker.stop() == 0


def test_a_label_moved_during_a_failover_is_on_the_new_primary(tmp_path):
    with Replicated(tmp_path, down_after=30) as servers, Transport(servers.url) as transport:
        register(servers.start().url)
        registry, promoted = Registry(transport, "double"), servers.replica.redis
        registry.catalog()  # which leaves a link to the old primary
        with ThreadPoolExecutor() as pool:
            failing_over = pool.submit(servers.fail_over)
            wait_until(lambda: promoted.info()["role"] == "master")
            registry.promote(0, "best")
            failing_over.result()
        assert b'"best"' in servers.primary.redis.get("plyfleet:{double}:private:catalog")


def test_every_link_leaves_a_primary_that_is_replaced_but_still_writable(tmp_path, plyfleet):
    with Replicated(tmp_path, down_after=30) as servers:
        start_worker(plyfleet, servers.start().url).wait_for("serving version")
        with Traffic(servers.url) as traffic:
            traffic.flows()
            old = servers.primary.redis
            old.execute_command("ACL", "SETUSER", "default", "-replicaof", "-slaveof")
            servers.fail_over()
            ours = {"xreadgroup", "blpop", "evalsha", "eval", "lpop", "xadd"}
            wait_until(lambda: not any(client["cmd"] in ours for client in old.client_list()), 30)
            traffic.flows()
            assert old.info()["role"] == "master"


@pytest.mark.parametrize("fault", ["killed", pytest.param("frozen", marks=pytest.mark.chaos)])
def test_the_fleet_follows_a_failover_from_a_dead_primary(tmp_path, plyfleet, collect, fault):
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


def test_a_stale_first_sentinel_is_not_trusted(tmp_path):
    def port_found(*sentinels):
        with Transport(servers.url_of(*(sentinel.port for sentinel in sentinels))) as transport:
            return int(transport.execute(None, "CONFIG", "GET", "port")[1])

    with (
        Replicated(tmp_path, down_after=30) as servers,
        Server(tmp_path / "old", "--requirepass", "data") as old,
    ):
        [fresh] = servers.start().sentinels
        with servers.sentinel_of(old) as of_an_old_primary:
            servers.fail_over()
            assert port_found(of_an_old_primary, fresh) == servers.primary.port
        with (
            Server(tmp_path / "copy", *old.arguments, "--replicaof", "127.0.0.1", old.port) as copy,
            servers.sentinel_of(copy) as of_a_replica,
            servers.sentinel_of(old) as right,
        ):
            assert port_found(of_a_replica, right) == old.port


def test_a_frozen_sentinel_is_passed_over_and_no_thread_outlives_its_client(tmp_path):
    def watchers():
        return {thread for thread in threading.enumerate() if thread.name == "sentinel"}

    before = watchers()
    with Replicated(tmp_path, sentinels=2, down_after=30) as servers:
        first, second = servers.start().sentinels
        register(servers.url)
        with first.frozen(), Client(servers.url, timeout=60) as fleet:
            fleet.push_episode("double", episode())
            with second.frozen():  # while every replica confirms, no Sentinel is needed
                fleet.push_episode("double", episode())
        wait_until(lambda: watchers() <= before)


def test_sentinels_that_do_not_know_the_service_say_so_at_once(tmp_path):
    servers = Replicated(tmp_path)
    with servers.sentinels[0] as sentinel:
        url = servers.url_of(sentinel.port)
        for wrong, said in (
            (url.replace("/fleet", "/flete"), "no service 'flete'"),
            (url.replace("=watch", "=wotch"), "refused the user name or password"),
        ):
            with Client(wrong, timeout=3600) as fleet, pytest.raises(Unavailable, match=said):
                fleet.predict("double", [1, 1, 1, 1])


def test_an_episode_is_accepted_only_once_a_replica_has_it(tmp_path, server):
    server.redis.config_set("repl-diskless-sync-delay", 0)
    register(server.url)
    with (
        Server(tmp_path / "replica", "--replicaof", "127.0.0.1", server.port) as replica,
        Client(server.url, timeout=60) as fleet,
    ):
        wait_until(lambda: server.redis.info().get("slave0", {}).get("state") == "online")
        fleet.push_episode("double", episode())
        assert replica.redis.xlen(EPISODES) == 1
        with replica.frozen(), pytest.raises(Unavailable, match="no replica"):
            fleet.push_episode("double", episode(), timeout=1.5)
        assert server.redis.xlen(EPISODES) == 2  # waiting did not send it again and again
        replica.kill()
        fleet.push_episode("double", episode())


def test_an_ack_spares_another_episode_with_the_same_entry_id(server, transport):
    """Two primaries that take writes in the same millisecond give out the same id."""
    lease = Lease(transport, "double")
    assert lease.acquire()
    queue = EpisodeQueue(transport, "double", lease)
    server.redis.xadd(EPISODES, {"body": b"on the old primary"}, id="5-0")
    read = queue.read(10, 0)
    server.redis.delete(EPISODES)
    server.redis.xgroup_create(EPISODES, "trainer", "0", mkstream=True)
    server.redis.xadd(EPISODES, {"body": b"on the new primary"}, id="5-0")
    queue.ack(read)
    assert [entry.body for entry in queue.read(10, 0)] == [b"on the new primary"]
    lease.release()
