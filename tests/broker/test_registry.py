import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from broker import BadRequest, TensorSpec, Unavailable, UnknownModel, UnknownVersion
from broker.queues.episodes import MAX_DEAD_LETTERS, EpisodeQueue, dead_letters
from broker.registry.catalog import KEEP_NEWEST, Catalog
from broker.registry.lease import Lease, LeaseLost
from broker.registry.presence import Member, why_not_served
from broker.registry.store import CHUNK_BYTES, Registry
from broker.wire.signature import Signature
from tests.support.servers import on_both_servers
from tests.support.serving import Scale, manifest_of

MANIFEST = manifest_of(Scale)


@pytest.fixture
def registry(transport):
    registry = Registry(transport, "scale")
    registry.register(MANIFEST, b"seed", "origin")
    return registry


def publish(registry, *weights, **options):
    return [registry.publish(MANIFEST, each, **options) for each in weights][-1]


@on_both_servers
def test_weights_travel_in_chunks_and_come_back_whole(registry):
    weights = bytes(range(256)) * (CHUNK_BYTES // 100)
    assert registry.weights(publish(registry, weights).latest) == weights


def test_starting_again_with_the_same_origin_changes_nothing(registry):
    trained = publish(registry, b"trained")
    assert registry.register(MANIFEST, b"seed", "origin") == trained


def test_racing_publishers_each_get_a_number(registry, transport):
    def race(n):
        return publish(Registry(transport, "scale"), b"%d" % n).latest.number

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(race, range(6))) == [1, 2, 3, 4, 5, 6]


def test_current_moves_according_to_the_mode(registry):
    assert publish(registry, b"1", b"2").labels == {"current": 2, "previous": 1, "latest": 2}
    assert registry.promote("previous").labels == {"current": 1, "previous": 2, "latest": 2}
    pinned = publish(registry, b"3")
    assert (pinned.mode, pinned.labels["current"]) == ("pinned", 1)
    assert registry.promote_gated(3).labels["current"] == 1
    assert registry.release().labels["current"] == 3
    registry.set_gated(True)
    assert publish(registry, b"4").labels["current"] == 3
    assert registry.promote_gated(4).labels["current"] == 4


@pytest.mark.parametrize("label", ["trial", "current"])
@pytest.mark.parametrize("rounds", [0, 30])
def test_a_rollback_takes_the_lead_from_the_rejected_weights(registry, label, rounds):
    publish(registry, b"1", b"2")
    registry.promote(2)
    publish(registry, b"3")
    publish(registry, b"rejected", label=label)
    assert registry.promote(4).head == 4
    for number in range(rounds):
        publish(registry, b"trained from the rejected, %d" % number)
    assert registry.promote("previous").resolve().number == 2
    assert registry.release().resolve() == registry.catalog().line[0]
    assert registry.catalog().head == 3
    assert registry.promote(registry.catalog().highest).head == 4 + rounds


def test_a_rollback_may_pass_several_files_but_none_that_was_accepted(registry):
    publish(registry, b"1", b"2", b"3", label="current")
    assert [registry.promote(number).head for number in (2, 0, 3, 0, 1)] == [2, 0, 3, 0, 1]
    registry.release()
    publish(registry, b"4")
    assert registry.promote(0).head == 4
    publish(registry, b"5", label="current")
    publish(registry, b"6")
    assert [registry.promote(number).head for number in (6, 4)] == [6, 6]


def test_pruning_keeps_labels_the_newest_and_a_thinning_history(registry, server):
    publish(registry, b"1", label="keep")
    catalog = publish(registry, *(b"%d" % n for n in range(2, 201)))
    kept = sorted(catalog.versions)
    assert {0, 1, 96, *range(201 - KEEP_NEWEST, 201)} <= set(kept)
    assert len(kept) < 32
    assert len(server.redis.keys("*:weights:*")) == len(kept)
    assert server.redis.keys("*:upload:*") == []
    assert catalog.resolve("current~1000").number == 0
    with pytest.raises(UnknownVersion):
        catalog.resolve(3)


def test_a_signature_never_changes(registry):
    other = replace(MANIFEST, signature=Signature({"z": TensorSpec("uint8")}, Scale.outputs))
    with pytest.raises(BadRequest, match="signature never changes"):
        registry.publish(other, b"1")


def test_a_catalog_of_a_newer_format_is_refused_untouched(registry, server, transport):
    key = transport.keys("scale").catalog
    newer = json.dumps({**json.loads(server.redis.get(key)), "format": 2}).encode()
    server.redis.set(key, newer)
    with pytest.raises(Unavailable, match=r"has format 2.*upgrade"):
        publish(registry, b"1")
    assert server.redis.get(key) == newer


@pytest.mark.parametrize("damage", [{"labels": {"current": "0"}}, {"versions": [{}]}, {"gated": 1}])
def test_a_catalog_with_a_field_of_the_wrong_type_is_damaged(registry, damage):
    document = json.loads(registry.catalog().to_json())
    with pytest.raises(Unavailable, match="the file is damaged"):
        Catalog.from_json(json.dumps(document | damage), "the file")


def test_a_loss_of_nan_is_stored_and_read(registry, transport):
    publish(registry, b"1", notes={"loss": math.nan})
    assert math.isnan(Registry(transport, "scale").catalog().latest.notes["loss"])


def test_an_odd_field_of_a_heartbeat_hides_no_other():
    stats = {"state": "failed", "error": "no file \udcff", "rows": math.nan, "version": "three"}
    worker = Member("w", "worker", stats)
    assert (worker.status.rows, worker.status.version) == (0, None)
    assert why_not_served("m", [worker]) == "w failed to load it: no file \udcff"


def test_remove_leaves_no_key(registry, server):
    publish(registry, b"1")
    registry.remove()
    assert server.redis.keys() == []
    with pytest.raises(UnknownModel):
        registry.catalog()


@on_both_servers
def test_only_the_lease_holder_acks_and_publishes(registry, transport, server):
    keys, first, second = (
        transport.keys("scale"),
        Lease(transport, "scale"),
        Lease(transport, "scale"),
    )
    server.redis.xadd(keys.episodes, {"body": b"episode"})
    assert (first.acquire(), second.acquire()) == (True, False)
    old, new = EpisodeQueue(transport, "scale", first), EpisodeQueue(transport, "scale", second)
    entries = old.read(10, 0)
    server.redis.delete(keys.trainer)  # as when its holder froze
    assert second.acquire()
    with pytest.raises(LeaseLost):
        old.ack(entries)
    with pytest.raises(LeaseLost):
        publish(registry, b"stale", lease=first)
    assert new.read(10, 0) == entries
    new.ack(entries)
    assert (new.read(10, 0.01), server.redis.xlen(keys.episodes)) == ([], 0)
    assert publish(registry, b"fresh", lease=second).latest.number == 1
    second.release()


def test_dead_letters_are_counted_and_bounded(registry, transport, server):
    lease = Lease(transport, "scale")
    assert lease.acquire()
    queue = EpisodeQueue(transport, "scale", lease)
    for n in range(150):
        server.redis.xadd(transport.keys("scale").episodes, {"body": b"bad\n%d" % n})
    for entry in queue.read(150, 0):
        queue.refuse(entry, "no good")
    letters = dead_letters(transport, "scale", limit=1000)
    assert (letters.count, len(letters.newest)) == (150, MAX_DEAD_LETTERS)
    assert (letters.newest[0].reason, letters.newest[0].body) == ("no good", b"bad\n149")
    lease.release()
