"""Which source leads, as workers come and go."""

import pytest

from broker.registry.presence import Heartbeat
from broker.registry.store import Registry
from tests.models.builders import scaling_class, scaling_onnx
from tests.support.waiting import wait_until
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec


@pytest.fixture
def start(serve, tmp_path, monkeypatch):
    """`start(factor)` starts a worker on a file that multiplies by it."""
    monkeypatch.setattr("workers.models.sources.claim.GRACE_SECONDS", 0)
    monkeypatch.setattr("workers.inference.server._POLL_SECONDS", 0.05)

    def start(factor, write=scaling_onnx, suffix="onnx"):
        return serve(
            [open_source(ModelSpec("net", write(tmp_path / f"{factor}.{suffix}", factor)))]
        )

    return start


def factor(fleet):
    return fleet.predict("net", [1, 1, 1])["y"][0]


@pytest.mark.parametrize("kind", [(scaling_onnx, "onnx"), (scaling_class, "py")])
def test_a_lone_worker_serves_what_it_was_given(start, fleet, kind):
    for given, version in ((2, 0), (3, 1), (2, 0), (3, 1)):
        worker = start(given, *kind)
        assert (factor(fleet), fleet.info("net").labels["current"]) == (given, version)
        worker.stop()


def test_an_old_replica_that_restarts_undoes_nothing_and_says_why(start, fleet, caplog):
    start(2).stop()
    new = start(3)
    start(2)
    assert factor(fleet) == 3
    assert "2.onnx, because it came with other roles" in caplog.text
    new.stop()  # so it was a rollback
    wait_until(lambda: factor(fleet) == 2)


def test_a_crashed_worker_leads_only_until_its_heartbeat_lapses(start, fleet, transport):
    start(2).stop()
    start(3).stop()
    origin = Registry(transport, "net").catalog().started
    with Heartbeat(transport, "net", "worker", lambda: {"origin": origin}) as dead:
        dead.beat()
        start(2)
        assert factor(fleet) == 3
    wait_until(lambda: factor(fleet) == 2)


def test_a_pin_outranks_a_source_and_the_cure_works(start, fleet, transport, caplog):
    start(2).stop()
    start(3).stop()
    registry = Registry(transport, "net")
    registry.promote(1)
    start(2)
    assert factor(fleet) == 3
    assert "`current` is pinned; for that, run `" in caplog.text
    assert f"plyfleet promote --model net 0 --redis {transport.where}" in caplog.text
    registry.promote(0)
    wait_until(lambda: factor(fleet) == 2)
