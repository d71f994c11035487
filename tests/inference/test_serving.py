import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from broker import ModelError, TensorSpec
from broker.registry.store import Registry
from tests.support import wire
from tests.support.servers import on_both_servers
from tests.support.serving import FactorySource, Scale, manifest_of
from tests.support.waiting import wait_until
from workers.inference.versions import KEEP_LOADED


def recording(batches):
    class Recording(Scale):
        def predict(self, batch):
            batches.append(len(batch["x"]))
            return super().predict(batch)

    return Recording


@on_both_servers
def test_a_plain_client_is_answered_and_nothing_is_left_without_an_expiry(serve, server):
    serve()
    kept, abandoned = wire.request(), wire.request(reply_to="shared")
    wire.send(server.redis, abandoned, kept)
    reply = wire.reply(server.redis, kept["id"])
    assert (reply["v"], reply["id"], reply["version"]) == (1, kept["id"], 0)
    assert wire.output(reply).tolist() == [[1, 2, 3, 4]]
    assert 0 < server.redis.ttl("plyfleet:{scale}:reply:shared") <= 20
    assert server.redis.xlen("plyfleet:{scale}:requests") == 0
    assert server.redis.xpending("plyfleet:{scale}:requests", "workers")["pending"] == 0


def test_a_worker_s_loop_gets_its_max_wait(serve, fleet):
    batches = []
    serve(factory=recording(batches), max_batch=2, max_wait=20.0)
    first = fleet.submit("scale", [1, 2, 3, 4])
    wait_until(lambda: batches or fleet.info("scale").backlog)
    assert fleet.predict("scale", [1, 2, 3, 4])["total"] == first.result()["total"] == 10
    assert batches == [2]


def test_a_large_request_is_split_and_put_together_with_its_select(serve, fleet):
    batches, random = [], np.random.default_rng(0)
    serve(factory=recording(batches), max_batch=16)
    x, mask = random.random((1000, 4), np.float32), random.random((1000, 4)) < 0.5
    out = fleet.predict("scale", x, select={"y": mask})
    np.testing.assert_array_equal(np.concatenate(list(out["y"])), x[mask])
    np.testing.assert_array_equal(out["total"][:, 0], x.sum(axis=1))
    assert max(batches) == 16


def test_rows_of_different_lengths_are_batched_by_shape(serve, fleet):
    class Sum(Scale):
        inputs = {"x": TensorSpec("float32", (-1,))}
        outputs = {"y": TensorSpec("float32", (-1,)), "total": TensorSpec("float32", (1,))}

    serve(factory=Sum)
    futures = [fleet.submit("scale", [1] * (n % 5 + 1)) for n in range(100)]
    assert [future.result()["total"][0] for future in futures] == [n % 5 + 1 for n in range(100)]


def test_a_model_that_raises_on_one_request_fails_only_that_one(serve, fleet):
    class Touchy(Scale):
        def predict(self, batch):
            unlucky, outputs = (batch["x"] == 13).any(), super().predict(batch)
            batch["x"][:] = 0  # which must not spoil the second try
            if unlucky:
                raise ValueError("unlucky")
            return outputs

    serve(factory=Touchy)
    futures = [fleet.submit("scale", [n, 0, 0, 0]) for n in range(40)]
    with pytest.raises(ModelError, match="ValueError: unlucky"):
        futures.pop(13).result()
    assert [f.result()["total"][0] for f in futures] == [n for n in range(40) if n != 13]
    with pytest.raises(ModelError):
        fleet.predict("scale", np.arange(4000).reshape(1000, 4))
    wait_until(lambda: fleet.info("scale").backlog == 0)


def test_workers_share_a_model(serve, fleet):
    meeting = threading.Barrier(2)

    class Meeting(Scale):
        def predict(self, batch):
            meeting.wait(30)
            return super().predict(batch)

    workers = [serve(factory=Meeting), serve(factory=Meeting)]
    first = fleet.submit("scale", [1, 1, 1, 1])
    wait_until(lambda: meeting.n_waiting)
    assert fleet.predict("scale", [2, 2, 2, 2])["total"] == 2 * first.result()["total"]
    assert [worker.counters.requests for worker in workers] == [1, 1]


def test_a_busy_model_does_not_starve_another_in_the_same_worker(serve, fleet):
    release = threading.Event()

    class Stuck(Scale):
        def predict(self, batch):
            release.wait(60)
            return super().predict(batch)

    serve([FactorySource("stuck", Stuck), FactorySource("scale", Scale)])
    waiting = [fleet.submit("stuck", [1, 1, 1, 1]) for _ in range(200)]
    assert fleet.predict("scale", [1, 1, 1, 1])["total"] == 4
    assert not any(future.done() for future in waiting)
    release.set()


def test_every_reply_matches_the_version_it_names_across_swaps(serve, fleet, transport):
    serve(max_batch=8)
    registry, seen, done = Registry(transport, "scale"), set(), threading.Event()

    def call(rows):
        while not done.is_set():
            out = fleet.predict("scale", np.ones((rows, 4)))
            assert (out["y"] == out.version + 1).all()
            seen.add(out.version)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call, rows) for rows in (1, 5, 300)]
        try:
            for number in range(1, 11):
                registry.publish(manifest_of(Scale), b"%d" % (number + 1))
                wait_until(lambda: number in seen or any(c.done() for c in callers))  # noqa: B023
        finally:
            done.set()
    for caller in callers:
        caller.result()
    assert seen >= set(range(1, 11))


def test_serving_goes_on_while_a_version_loads(serve, fleet, transport):
    loading, loaded = threading.Event(), threading.Event()

    class Slow(Scale):
        def setup(self):
            if self.factor == 2:
                loading.set()
                loaded.wait(60)

    serve(factory=Slow)
    Registry(transport, "scale").publish(manifest_of(Scale), b"2")
    assert loading.wait(30)
    named = fleet.submit("scale", [1, 1, 1, 1], version=1)
    assert [fleet.predict("scale", [1, 1, 1, 1]).version for _ in range(20)] == [0] * 20
    loaded.set()
    assert named.result()["y"][0] == 2


def test_only_a_few_versions_stay_loaded(serve, fleet, transport):
    alive = set()

    class Counted(Scale):
        def setup(self):
            alive.add(self)

        def close(self):
            alive.remove(self)

    serve(factory=Counted)
    registry = Registry(transport, "scale")
    for number in range(1, 20):
        registry.publish(manifest_of(Scale), b"%d" % (number + 1), label="trial")
        assert fleet.predict("scale", [1, 1, 1, 1], version=number)["y"][0] == number + 1
    wait_until(lambda: len(alive) == KEEP_LOADED + 1)
    assert fleet.predict("scale", [1, 1, 1, 1]).version == 0


@pytest.mark.parametrize("fault", ["corrupt", "unloadable"])
def test_a_bad_version_is_refused_and_the_old_one_serves(serve, fleet, transport, server, fault):
    class Picky(Scale):
        def setup(self):
            if self.factor == 2:
                raise ModelError("these weights do not fit")

    registry = Registry(transport, "scale")
    registry.publish(manifest_of(Scale), b"1")
    registry.publish(manifest_of(Scale), b"2", label="trial")
    registry.publish(manifest_of(Scale), b"1")
    registry.unlabel("trial")
    if fault == "corrupt":
        server.redis.hset(transport.keys("scale").weights(1), "0", b"7")
    serve(factory=Picky)
    registry.promote(1)
    said = "do not match their digest" if fault == "corrupt" else "do not fit"
    wait_until(lambda: any(said in str(w.stats["error"]) for w in fleet.info("scale").workers))
    assert fleet.predict("scale", [1, 1, 1, 1]).version == 2
    with pytest.raises(ModelError, match=said):
        fleet.predict("scale", [1, 1, 1, 1], version=1)


def test_a_worker_that_starts_on_a_corrupt_version_serves_the_one_before(
    serve, fleet, transport, server
):
    registry = Registry(transport, "scale")
    registry.register(manifest_of(Scale), b"1", "test")
    registry.publish(manifest_of(Scale), b"2")
    server.redis.hset(transport.keys("scale").weights(1), "0", b"7")
    worker = serve()
    assert fleet.predict("scale", [1, 1, 1, 1]).version == 0
    assert "do not match their digest" in worker.worker.servers[0].stats().error


def test_weights_that_redis_lost_come_back_from_a_worker(serve, transport, server):
    serve()
    registry, key = Registry(transport, "scale"), transport.keys("scale").weights(0)
    server.redis.delete(key)
    wait_until(lambda: server.redis.exists(key))
    assert (registry.weights(registry.catalog().latest), server.redis.ttl(key)) == (b"1", -1)
