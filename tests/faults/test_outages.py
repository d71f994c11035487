"""Redis comes late, forgets, freezes or fills up, under a real worker and live callers."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

from broker import Overloaded, Unavailable
from tests.support.doubler import episode, start_worker
from tests.support.traffic import WAYS, Caller, Traffic
from tests.support.waiting import wait_until


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_redis_starts_last_and_nobody_spins_meanwhile(server, proxy, plyfleet):
    def quiet_while_away():
        began, tries, spent = time.monotonic(), proxy.accepted, cpu_seconds(worker)
        time.sleep(1.5)
        seconds = time.monotonic() - began
        assert 0 < (proxy.accepted - tries) / seconds < 60  # the worker and three callers
        assert (cpu_seconds(worker) - spent) / seconds < 0.2

    server.kill()
    worker = start_worker(plyfleet, proxy.url).wait_for("trying again")
    with Traffic(proxy.url) as traffic:
        for _ in range(2):
            quiet_while_away()
            server.start()
            traffic.flows()
            server.kill()
        server.start()
    assert len(worker.log.splitlines()) < 12
    assert worker.stop() == 0


def test_calls_outlive_restarts_and_lost_scripts(server, worker, fleet):
    with Traffic(server.url) as traffic:
        traffic.flows()
        server.redis.save()
        for fault in (
            server.redis.script_flush,
            lambda: server.redis.client_kill_filter(_type="normal"),
            server.restart,
            lambda: ((server.folder / "dump.rdb").unlink(), server.restart()),
        ):
            fault()
            traffic.flows()
    wait_until(lambda: fleet.models()["double"].workers)
    assert worker.stop() == 0


def test_whatever_key_is_lost_comes_back(server, transport, worker, fleet, collect):
    store, keys, admin = collect(transport, "double"), transport.keys("double"), server.redis
    faults = [
        lambda: admin.delete(*keys.requests, keys.episodes),
        lambda: admin.xgroup_destroy(keys.requests[0], "workers"),
        lambda: admin.xgroup_destroy(keys.episodes, "trainer"),
        lambda: admin.delete(keys.info, keys.readers, keys.trainer),
        lambda: admin.delete("plyfleet:models"),
        admin.flushall,
    ]
    for done, fault in enumerate([lambda: None, *faults], 1):
        fault()
        for way in WAYS:
            with Caller(server.url, way) as caller:
                caller.call()
        fleet.push_episode("double", episode())
        wait_until(lambda done=done: store.totals.episodes == done)
        wait_until(lambda: "double" in fleet.models(), 20)
    assert worker.stop() == 0


@pytest.mark.parametrize("seconds", [2, pytest.param(20, marks=pytest.mark.chaos)])
def test_a_freeze_delays_patient_calls_and_fails_the_others(server, worker, seconds):
    with Traffic(server.url) as traffic:
        traffic.flows()
        spent = cpu_seconds(worker)
        with server.frozen():
            for way in WAYS:
                with (
                    Caller(server.url, way, timeout=seconds / 5) as caller,
                    pytest.raises(Unavailable, match="does not answer"),
                ):
                    caller.call()
            time.sleep(seconds / 5 * 2)
        assert cpu_seconds(worker) - spent < 0.2 * seconds
        traffic.flows()
    assert worker.stop() == 0


@pytest.mark.parametrize("state", ["away", pytest.param("frozen", marks=pytest.mark.chaos)])
def test_a_worker_stops_cleanly_without_redis(server, worker, state):
    with server.frozen():
        if state == "away":
            server.kill()
        assert worker.stop() == 0


def test_at_maxmemory_callers_are_refused_and_the_fleet_drains(
    server, transport, worker, fleet, plyfleet, collect
):
    assert worker.stop() == 0
    held = [fleet.submit("double", np.full((500, 4), n), timeout=120) for n in range(50)]
    for _ in range(20):
        fleet.push_episode("double", episode())
    wait_until(lambda: fleet.info("double").backlog == 50)
    server.redis.config_set("maxmemory", 1)  # so draining never ends it

    for way in WAYS:
        with Caller(server.url, way, timeout=3600) as caller:
            for _ in range(3):
                with pytest.raises(Overloaded, match="out of memory"):
                    caller.call()
    with pytest.raises(Overloaded, match="out of memory"):
        fleet.push_episode("double", episode(), timeout=3600)

    start_worker(plyfleet, server.url)
    store = collect(transport, "double")
    assert [future.result()["y"][0, 0] for future in held] == list(range(0, 100, 2))
    wait_until(lambda: store.totals.episodes == 20)
    wait_until(lambda: (now := fleet.info("double")).workers and not now.episode_backlog)
    assert fleet.info("double").backlog == 0

    server.redis.config_set("maxmemory", 0)
    with Traffic(server.url) as traffic:
        traffic.flows()
