"""Connections that break at the worst moments."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.doubler import episode, start_worker
from tests.support.proxy import Proxy
from tests.support.serving import Scale, manifest_of
from tests.support.traffic import WAYS, Caller
from tests.support.waiting import wait_until

# A field's name in msgpack, which shows what kind of message is passing.
REQUEST, REPLY, EPISODE = b"\xa6ttl_ms", b"\xa7outputs", b"\xa7returns"
MOMENTS = [(REQUEST, False), (REQUEST, True), (REPLY, False)]


def test_a_caller_cut_off_around_its_request_or_reply_gets_one_answer(server, proxy, worker, fleet):
    for way in WAYS:
        with Caller(proxy.url, way) as caller:
            for marker, after in MOMENTS:
                trap = proxy.trap(marker, after)
                caller.call()
                assert trap.times == 0
                caller.call()  # an answer to a request that ran twice is not taken for this one's
    wait_until(lambda: fleet.info("double").backlog == 0)
    assert all(server.redis.pttl(key) != -1 for key in server.redis.keys("*:reply:*"))


def test_a_connection_that_dies_silently_is_replaced(server, worker):
    def call_through_a_hole(way, marker):
        with Proxy(server.port) as proxy, Caller(proxy.url, way, timeout=20) as caller:
            trap = proxy.trap(marker, silent=True)
            caller.call()
            return trap.times

    cases = [(way, marker) for way in WAYS for marker in (REQUEST, REPLY)]
    with ThreadPoolExecutor(len(cases)) as pool:
        assert not any(pool.map(call_through_a_hole, *zip(*cases, strict=True)))


@pytest.mark.parametrize("marker", [REQUEST, REPLY], ids=["reading", "replying"])
def test_a_request_is_not_blamed_for_its_workers_connections(server, proxy, plyfleet, marker):
    worker = start_worker(plyfleet, proxy.url).wait_for("serving version")
    trap = proxy.trap(marker, times=4)
    with Caller(server.url, "predict") as caller:
        caller.call()
    assert trap.times == 0
    assert worker.stop() == 0


def test_an_episode_counts_once_wherever_it_is_cut(server, proxy, worker, fleet, collect):
    with Caller(proxy.url, "predict") as caller:
        for after in (False, True):
            proxy.trap(EPISODE, after)
            caller.client.push_episode("double", episode())
    assert fleet.info("double").episode_backlog == 3  # the second went in twice

    traps = [proxy.trap(EPISODE), proxy.trap(b"XACK")]  # the trainer's read, then its ack
    store = collect(Transport(proxy.url), "double")
    wait_until(lambda: fleet.info("double").episode_backlog == 0)
    assert [trap.times for trap in traps] == [0, 0]
    assert store.totals.episodes == 2


def test_a_publish_whose_answer_is_lost_makes_one_version(serve, proxy):
    serve()
    with Transport(proxy.url) as transport:
        trap = proxy.trap(b":bump", after=True)
        catalog = Registry(transport, "scale").publish(manifest_of(Scale), b"2")
    assert trap.times == 0
    assert list(catalog.versions) == [0, 1]


def test_a_missed_bump_is_caught_up(server, serve, transport, fleet):
    server.redis.execute_command("ACL", "SETUSER", "default", "-publish")
    serve()
    time.sleep(0.2)  # past the look that a worker takes when it starts
    Registry(transport, "scale").publish(manifest_of(Scale), b"3")
    wait_until(lambda: fleet.predict("scale", [1, 1, 1, 1])["y"][0] == 3)
    assert not server.redis.info("commandstats").get("cmdstat_publish", {}).get("calls")
