"""A whole learning fleet, none of whose processes is restarted, through each of Redis's faults."""

import shutil
import time

import pytest

from broker import FleetError
from broker.registry.store import Registry
from tests.support.waiting import wait_until

MODEL = "tictactoe"
TINY = ("--blocks=1", "--filters=8")
ROLES = {
    "worker": TINY,
    "trainer": (*TINY, "--episodes-per-round=8", "--steps=2", "--publish-seconds=0.5"),
    "selfplay": ("--simulations=4", "--games-at-once=8"),
    "arena": ("--games=2", "--simulations=0"),
}


def wipe(server):
    (server.folder / "dump.rdb").unlink(missing_ok=True)
    server.restart()


def restore_an_older_snapshot(server):
    server.kill()
    shutil.copy(server.folder / "older.rdb", server.folder / "dump.rdb")
    server.start()


def freeze(server):
    with server.frozen():
        time.sleep(20)


def lose_streams_and_scripts(server):
    server.redis.delete(*server.redis.scan_iter(_type="stream"))
    server.redis.script_flush()


@pytest.mark.chaos
@pytest.mark.timeout(900)
def test_every_role_recovers_by_itself(server, transport, fleet, plyfleet):
    def is_learning_past(number):
        assert all(process.alive for process in processes)
        try:
            info = fleet.info(MODEL)
        except FleetError:
            return False
        served = [worker.stats["version"] for worker in info.workers]
        return {m.role for m in info.members} == ROLES.keys() and max(served, default=0) > number

    server.kill()
    processes = [plyfleet.start(role, "--model", MODEL, *more) for role, more in ROLES.items()]
    for process in processes:
        process.wait_for("trying again")
    server.start()
    wait_until(lambda: is_learning_past(0), 180)
    registry = Registry(transport, MODEL)
    first = registry.promote("latest", "first").resolve("first")
    server.redis.save()
    shutil.move(server.folder / "dump.rdb", server.folder / "older.rdb")

    for fault in (wipe, restore_an_older_snapshot, freeze, lose_streams_and_scripts):
        highest = registry.catalog().highest
        wait_until(lambda n=highest: is_learning_past(n), 180)  # so survivors have seen the label
        highest = registry.catalog().highest
        fault(server)
        wait_until(lambda n=highest: is_learning_past(n + 2), 180)
        assert registry.catalog().resolve("first") == first
        assert first.holds(registry.weights(first))
    assert [process.stop() for process in processes] == [0, 0, 0, 0]
    assert not any("Traceback" in process.log for process in processes)
