"""One model over several shards of a Cluster."""

import itertools
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker import Client, Overloaded, Unavailable, UnknownModel
from broker.client.pipeline import Pipeline
from broker.connection.cluster import ClusterNode, SlotMap
from broker.connection.link import Link
from broker.connection.replication import await_replicas
from broker.connection.transport import Transport
from broker.registry.placement import choose_shards
from broker.registry.store import Registry
from broker.wire.errors import Disconnected
from broker.wire.keys import shard_tag
from tests.gateway.conftest import Gateway
from tests.support import wire
from tests.support.doubler import Doubler, episode
from tests.support.serving import FactorySource, Gate, Scale, ThreadWorker
from tests.support.topologies import PARTIAL_COVERAGE, SLOTS, Cluster, slot_of
from tests.support.traffic import WAYS, Caller, Traffic
from tests.support.waiting import wait_until
from workers.runs.settings import store


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It has no replicas, and never takes a frozen node for dead."""
    with Cluster(tmp_path_factory.mktemp("cluster"), 3, arguments=PARTIAL_COVERAGE) as cluster:
        for node in cluster.start().nodes:
            node.redis.config_set("cluster-node-timeout", 60_000)
        yield cluster


class Rig:
    """A model of its own on a Cluster, with its workers on threads."""

    def __init__(self, cluster):
        self.cluster, self.model, self.workers = cluster, f"m{secrets.token_hex(3)}", []
        self.transport, self.fleet = Transport(cluster.url), Client(cluster.url, timeout=30)

    def serve(self, factory=lambda _: Doubler(), shards=3, max_batch=None, **given):
        source = FactorySource(self.model, factory, max_batch=max_batch)
        self.workers.append(
            ThreadWorker(self.transport, [source], given={"shards": shards, **given})
        )
        self.await_shards(shards)
        return self.workers[-1]

    def await_shards(self, count):
        def are_read():
            tags = self.tags()
            readers = (self.redis(t).zcard(f"plyfleet:{{{t}}}:private:readers") for t in tags)
            return len(tags) == count and all(readers)

        wait_until(are_read, what=f"{count} shards")

    def tags(self):
        shards = self.fleet.info(self.model).shards
        return [shard_tag(self.model, shard.number) for shard in shards if not shard.closing]

    def redis(self, tag):
        return self.cluster.owner(slot_of(tag)).redis

    def added(self, tag):
        """The ids of the last requests that the shard took."""
        streams = [f"plyfleet:{{{tag}}}:requests{low}" for low in ("", ":low")]
        return [self.redis(tag).xinfo_stream(stream)["last-generated-id"] for stream in streams]

    @contextmanager
    def using_every_shard(self):
        before = {tag: self.added(tag) for tag in self.tags()}
        yield
        assert all(self.added(tag) != ids for tag, ids in before.items())

    def keys(self):
        found = (node.redis.keys(f"plyfleet:{{{self.model}:*") for node in self.cluster.nodes)
        return [key for key in itertools.chain(*found) if b":reply:" not in key]

    def close(self):
        for worker in self.workers:
            worker.stop()
        self.fleet.close()
        self.transport.close()


@pytest.fixture
def rig(cluster):
    with closing(Rig(cluster)) as rig:
        yield rig


@given(st.lists(st.integers(0, 7), min_size=1, max_size=32), st.integers(1, 9))
def test_shards_lie_on_different_servers_however_the_slots_are_dealt(ports, wanted):
    edges = [SLOTS * n // len(ports) for n in range(len(ports) + 1)]
    ranges = [[edges[n], edges[n + 1] - 1, [b"host", port]] for n, port in enumerate(ports)]
    slots = SlotMap(ranges, ClusterNode("seed", 1))
    shards = choose_shards(slots, "tablut", wanted)
    owners = [ports[sum(slot_of(shard_tag("tablut", n)) >= e for e in edges) - 1] for n in shards]
    assert len(set(owners)) == len(owners) == min(wanted, len(set(ports)))
    assert list(shards.values()) == [f"host:{port}" for port in owners]
    assert choose_shards(slots, "tablut", wanted + 1).items() >= shards.items()
    assert next(iter(shards)) == 0


def test_every_kind_of_client_uses_every_server_and_a_plain_one_the_first(rig):
    rig.serve()
    assert len({rig.redis(tag) for tag in rig.tags()}) == 3
    for way in WAYS:
        with rig.using_every_shard(), Caller(rig.cluster.url, way, rig.model) as caller:
            for _ in range(6):
                caller.call(rows=300)  # too many to merge
    with rig.using_every_shard(), closing(Pipeline(rig.fleet, rig.model, "low", 0.05)) as actor:
        calls = [actor.submit([n] * 4) for n in range(9)]
        assert [call.result()["y"][0] for call in calls] == [*range(0, 18, 2)]
    first, requests = rig.redis(rig.model), [wire.request() for _ in range(50)]
    wire.send(first, *requests, model=rig.model)
    assert {wire.output(wire.reply(first, r["id"], rig.model))[0, 3] for r in requests} == {8}
    assert rig.fleet.info(rig.model).backlog == 0
    rig.workers.pop().stop()
    Registry(rig.transport, rig.model).remove()
    assert not rig.keys()


def test_the_limit_the_backlog_and_priorities_count_all_shards(rig):
    gate = Gate()
    rig.serve(gate, max_batch=1, max_backlog=10)
    with Client(rig.cluster.url, timeout=60, merge=False) as fleet:
        submit = partial(fleet.submit, rig.model)
        low = [submit([-1] * 4, priority="low") for _ in range(13)]
        wait_until(lambda: gate.batches and sum(call.done() for call in low) == 3)
        normal = [submit([1] * 4) for _ in range(10)]
        wait_until(lambda: fleet.info(rig.model).backlogs == (10, 10))
        assert sorted(shard.backlog[0] for shard in fleet.info(rig.model).shards) == [3, 3, 4]
        with pytest.raises(Overloaded):
            fleet.predict(rig.model, [1] * 4)
        gate.open()
        assert [call.result()["total"] for call in normal] == [4] * 10
        assert sum(isinstance(call.exception(), Overloaded) for call in low) == 3
    order = [batch[0] for batch in gate.batches]
    assert len(order) == 20
    assert order[:15].count(1) == 10


def test_workers_refuse_what_plain_clients_add_past_the_limit_of_all_shards(rig):
    gate = Gate()
    rig.serve(gate, max_batch=1, max_backlog=12)
    held = rig.fleet.submit(rig.model, [1] * 4)
    wait_until(lambda: gate.batches)
    sent = {tag: [wire.request(ttl_ms=60_000) for _ in range(10)] for tag in rig.tags()}
    for tag, requests in sent.items():
        wire.send(rig.redis(tag), *requests, model=tag)
    gate.open()
    replies = [wire.reply(rig.redis(tag), r["id"], tag) for tag in sent for r in sent[tag]]
    codes = [reply["error"]["code"] for reply in replies if "error" in reply]
    assert (set(codes), held.result()["total"]) == ({"overloaded"}, 4)
    assert 9 <= len(codes) <= 18


def test_a_dead_workers_requests_are_rescued_from_every_shard(rig):
    worker = rig.serve(Scale)
    tags, requests = rig.tags(), [wire.request(ttl_ms=60_000) for _ in range(3)]
    worker.stop()
    for tag, request in zip(tags, requests, strict=True):
        wire.send(rig.redis(tag), request, model=tag)
        assert rig.redis(tag).xreadgroup("workers", "dead", {f"plyfleet:{{{tag}}}:requests": ">"})
    rig.serve(Scale, shards=1)  # so two of them are on shards that it must first find, and close
    for tag, request in zip(tags, requests, strict=True):
        assert wire.output(wire.reply(rig.redis(tag), request["id"], tag), "total") == 10


def test_the_number_changes_and_a_slot_moves_while_calls_flow(rig, monkeypatch):
    monkeypatch.setattr("broker.registry.placement._LIFE_MS", 1500)
    rig.serve(shards=1)
    with Traffic(rig.cluster.url, [rig.model]) as traffic:
        traffic.flows()
        rig.serve(shards=3)
        before = {tag: rig.added(tag) for tag in rig.tags()}
        wait_until(lambda: all(rig.added(tag) != ids for tag, ids in before.items()))

        # Two shards come to share a server, so one gives way to a new one.
        _, moved, other = rig.tags()
        source, target = (rig.cluster.owner(slot_of(tag)) for tag in (moved, other))
        rig.cluster.move(slot_of(moved), source, target, traffic.flows)
        wait_until(lambda: len({rig.redis(tag) for tag in rig.tags()}) == 3)
        traffic.flows()

        store(Registry(rig.transport, rig.model), {"shards": None})
        wait_until(lambda: len(rig.fleet.info(rig.model).shards) == 1 and not rig.keys())
        traffic.flows()
    wait_until(lambda: not rig.redis(rig.model).hexists(f"plyfleet:{{{rig.model}}}:info", "share"))


@pytest.mark.parametrize("place", [0, 2], ids=["the first", "another"])
def test_calls_go_on_while_a_shard_is_frozen(rig, place):
    rig.serve()
    node = rig.cluster.owner(slot_of(rig.tags()[place]))

    def keep_calling(caller):
        for _ in range(6):
            caller.call()
            caller.client.lookup.forget(rig.model)  # as after a bad request

    callers = [Caller(rig.cluster.url, way, rig.model) for way in WAYS]
    with callers[0], callers[1], callers[2], ThreadPoolExecutor() as pool:
        list(pool.map(keep_calling, callers))
        with node.frozen():
            list(pool.map(keep_calling, callers))
            if place:
                counted = [shard.backlog for shard in rig.fleet.info(rig.model).shards]
                assert counted[place] is None is not counted[0]
        before = rig.added(tag := rig.tags()[place])
        wait_until(lambda: callers[0].call() or rig.added(tag) != before)


def test_a_gateway_makes_its_first_call_though_the_first_shard_is_frozen(rig, plyfleet):
    rig.serve()
    gateway = Gateway(plyfleet, rig.cluster.url, "--timeout", 20)
    assert gateway.get(f"/v2/models/{rig.model}/ready").ok
    with rig.cluster.owner(slot_of(rig.model)).frozen():
        assert gateway.infer(rig.model).ok


def test_the_shards_come_back_after_a_wipe(rig):
    rig.serve()
    with Traffic(rig.cluster.url, [rig.model]) as traffic:
        traffic.flows()
    for node in rig.cluster.nodes:
        node.redis.flushall()
    wait_until(lambda: rig.model in rig.fleet.models())
    rig.await_shards(3)
    with rig.using_every_shard():
        for _ in range(3):
            assert rig.fleet.predict(rig.model, [1] * 4, version="latest")["y"][0] == 2


def test_a_call_that_no_shard_takes_tries_ever_less_often(rig, monkeypatch):
    rig.serve()
    rig.fleet.submit(rig.model, [1] * 4).result()
    rig.workers.pop().stop()
    Registry(rig.transport, rig.model).remove()
    tries, fetch = [], rig.fleet.lookup.fetch
    monkeypatch.setattr(rig.fleet.lookup, "fetch", lambda *a: tries.append(a) or fetch(*a))
    with pytest.raises(UnknownModel):
        rig.fleet.submit(rig.model, [1] * 4, timeout=1).result()
    assert 3 < len(tries) < 40


def test_a_thread_that_outlives_the_main_one_counts_every_shard(rig):
    rig.serve()
    program = (
        "import sys, threading, broker\n"
        "def count():\n"
        "    threading.main_thread().join()\n"
        "    print([s.backlog for s in broker.Client(sys.argv[1]).info(sys.argv[2]).shards])\n"
        "threading.Thread(target=count).start()"
    )
    command = [sys.executable, "-c", program, rig.cluster.url, rig.model]
    assert subprocess.check_output(command, text=True).count("(0, 0)") == 3


def test_many_servers_in_the_url_leave_time_to_reach_a_distant_shard(cluster, monkeypatch):
    def distant(options, where, timeout, names):
        time.sleep(min(timeout, 0.2))
        if timeout < 0.2:
            raise Disconnected("timed out")
        return Link(options, where, timeout, names)

    hosts = ",".join([cluster.url.partition("//")[2]] * 4)
    with Transport(f"redis+cluster://{hosts}") as transport:
        transport.connect("a").close()
        monkeypatch.setattr("broker.connection.cluster.Link", distant)
        transport.connect("b", timeout=2).close()


def test_a_client_that_may_use_only_the_first_shard_is_served_there(rig):
    rig.serve()
    for node in rig.cluster.nodes:
        rules = ("reset", "on", ">secret", f"~plyfleet:{{{rig.model}}}:*", "+@all")
        node.redis.execute_command("ACL", "SETUSER", "game", *rules)
    for way in WAYS:
        with Caller(rig.cluster.url.replace("//", "//game:secret@"), way, rig.model) as caller:
            for _ in range(4):
                caller.call()


def test_one_server_is_one_shard_and_the_log_says_so(serve, fleet, transport, caplog):
    serve(given={"shards": 4})
    assert fleet.predict("scale", [1] * 4)["total"] == 4
    assert [shard.number for shard in fleet.info("scale").shards] == [0]
    assert caplog.text.count("using one shard, not --shards 4") == 1
    assert Registry(transport, "scale").catalog().settings["shards"] == 4


def test_neither_a_demoted_primary_nor_a_dead_replica_refuses_an_episode(tmp_path):
    with Cluster(tmp_path, 1, replicated=True) as cluster, closing(Rig(cluster.start())) as rig:
        primary, replica = cluster.nodes
        rig.serve(shards=1)
        rig.fleet.push_episode(rig.model, episode())
        wait_until(lambda: rig.transport.slots(rig.model).count_replicas(rig.model))
        demoted = Transport(replica.url).connect(None)
        with closing(demoted), pytest.raises(Disconnected, match="WAIT"):  # so it is pushed again
            await_replicas(demoted, 1, None, time.monotonic() + 5)
        primary.redis.config_set("cluster-node-timeout", 60_000)
        replica.kill()
        wait_until(lambda: not primary.redis.info("replication")["connected_slaves"])
        with pytest.raises(Unavailable):  # too soon to tell this from having been replaced
            rig.fleet.push_episode(rig.model, episode(), timeout=0.3)
        rig.fleet.push_episode(rig.model, episode(), timeout=5)


@pytest.mark.long
def test_calls_go_on_through_each_shards_failover(tmp_path):
    with (
        Cluster(tmp_path, 3, replicated=True, arguments=PARTIAL_COVERAGE) as cluster,
        closing(Rig(cluster.start())) as rig,
    ):
        rig.serve()
        with Traffic(cluster.url, [rig.model]) as traffic:
            traffic.flows()
            for tag in rig.tags()[:2]:
                (dead := cluster.owner(slot_of(tag))).kill()
                traffic.flows()
                wait_until(lambda tag=tag: cluster.owner(slot_of(tag)))
                dead.start()
                wait_until(cluster.is_whole)
                before = rig.added(tag)
                wait_until(lambda tag=tag, before=before: rig.added(tag) != before)

        # As after a freeze: the replica has left its primary, and could yet be promoted.
        primary = cluster.owner(slot_of(rig.model))
        cluster.replica_of(primary).redis.config_set("masterauth", "wrong")
        primary.redis.client_kill_filter(_type="replica")
        with pytest.raises(Unavailable):
            rig.fleet.push_episode(rig.model, episode(), timeout=0.5)
