"""Versions and labels outlive Redis's memory of them, if a worker or a folder holds them."""

import json
import shutil

import pytest

from broker.connection.transport import Transport
from broker.registry.store import Registry
from tests.support.needs import need_that
from tests.support.serving import FactorySource, Scale, ThreadWorker, manifest_of
from tests.support.waiting import wait_until
from workers.runs.folder import ModelFolder

LABELS = {"current": 3, "previous": 1, "latest": 4, "best": 2}
MANIFEST = manifest_of(Scale)


@pytest.fixture
def registry(transport):
    return Registry(transport, "scale")


@pytest.fixture
def survivor(server, proxy, registry):
    """A worker, behind the proxy, that holds versions 1 to 4; version N multiplies by N + 1.

    A real Redis has a snapshot from when version 1 was the newest.
    """
    with Transport(proxy.url) as transport:
        worker = ThreadWorker(transport, [FactorySource("scale", Scale)])
        registry.publish(MANIFEST, b"2")
        if not server.fake:
            server.redis.save()
            shutil.move(server.folder / "dump.rdb", server.folder / "older.rdb")
        registry.publish(MANIFEST, b"3", label="best")
        registry.publish(MANIFEST, b"4", label="current")
        registry.publish(MANIFEST, b"5")
        holds = worker.worker.servers[0]._cache._held_weights
        wait_until(lambda: all(holds(registry.catalog().resolve(label)) for label in LABELS))
        yield worker
        worker.stop()


def restart(server, snapshot):
    need_that(not (snapshot and server.fake), "redis-server")
    server.kill()
    if snapshot:
        shutil.copy(server.folder / snapshot, server.folder / "dump.rdb")
    server.start()


def cut_off(proxy):
    """Until the result is called, the survivor cannot connect."""
    trap = proxy.trap(b"\r\n", times=10**9)
    return lambda: setattr(trap, "times", 0)


def assert_restored(fleet, registry):
    wait_until(lambda: (found := registry.find()) and found.labels == LABELS)
    assert fleet.info("scale").mode == "pinned"
    for label, number in LABELS.items():
        answer = fleet.predict("scale", [1, 1, 1, 1], version=number)
        assert (answer.version, answer["y"][0]) == (number, number + 1)
        assert registry.weights(registry.catalog().resolve(label)) == b"%d" % (number + 1)
    assert registry.catalog().conflicts == ()
    assert registry.publish(MANIFEST, b"9").latest.number == 5


@pytest.mark.parametrize("snapshot", [None, "older.rdb"])
def test_a_worker_gives_back_weights_and_labels(server, survivor, fleet, registry, snapshot):
    restart(server, snapshot)
    assert_restored(fleet, registry)


def test_restored_weights_displace_a_fresh_seed(server, proxy, survivor, serve, fleet, registry):
    reconnect = cut_off(proxy)
    server.restart()
    serve()
    assert fleet.predict("scale", [1, 1, 1, 1]).version == 0
    reconnect()
    assert_restored(fleet, registry)
    survivor.stop()
    wait_until(lambda: fleet.predict("scale", [1, 1, 1, 1])["y"][0] == 4)


@pytest.mark.parametrize("snapshot", [None, "older.rdb"])
def test_the_trainers_folder_gives_back_every_version(
    server, survivor, serve, fleet, registry, tmp_path, snapshot
):
    folder = ModelFolder(tmp_path / "data", "scale")
    folder.mirror(registry)
    survivor.stop()
    restart(server, snapshot)
    serve()
    assert list(folder.mirror(registry).versions) == [0, 1, 2, 3, 4]
    assert_restored(fleet, registry)


def test_two_digests_under_one_number_are_reported(
    server, proxy, survivor, fleet, registry, plyfleet
):
    lost, reconnect = registry.catalog().versions[2], cut_off(proxy)
    restart(server, "older.rdb")
    kept = registry.publish(MANIFEST, b"7").latest
    assert kept.number == 2
    reconnect()

    [conflict] = wait_until(lambda: registry.catalog().conflicts)
    assert lost.digest[:12] in conflict
    assert kept.digest[:12] in conflict
    wait_until(lambda: fleet.predict("scale", [1, 1, 1, 1]).digest == kept.digest)
    assert fleet.predict("scale", [1, 1, 1, 1], version=2)["y"][0] == 7
    assert conflict in json.dumps(json.loads(plyfleet.run("status", "--json", "--window=0").stdout))
    assert registry.publish(MANIFEST, b"9").latest.number == 5
