"""Models that are not batched, and calls that were merged."""

import asyncio
import logging

import numpy as np
import pytest

from broker import AsyncClient, BadRequest, TensorSpec
from broker.client import merging
from broker.registry.store import Registry
from broker.wire.errors import Split
from tests.support.serving import FactorySource, Scale, manifest_of
from tests.support.waiting import wait_until
from workers import Model
from workers.models.runtimes.checked import CheckedModel

X = np.arange(400, dtype=np.float32).reshape(100, 4)


@pytest.fixture(autouse=True)
def _however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(merging, "_CLOSE_DEADLINES", 60)


class Running(Scale):
    """With any weights but the first, `y` is a running total down the rows."""

    def __init__(self, weights=b"1"):
        self.batched = weights == b"1"

    def predict(self, batch):
        y = batch["x"] if self.batched else batch["x"].cumsum(axis=0)
        return {"y": y, "total": y.sum(axis=1, keepdims=True)}


class Detector(Model):
    inputs = {"x": TensorSpec("float32", (3,)), "least": TensorSpec("float32", whole=True)}
    outputs = {"kept": TensorSpec("float32", (-1,), whole=True), "count": TensorSpec("int64")}
    sample = {"x": [1, 2, 3], "least": 0}

    def predict(self, batch):
        over = batch["x"] > batch["least"]
        return {"kept": batch["x"][over], "count": over.sum(axis=1)}


def test_a_request_is_never_merged_or_split(serve, fleet, caplog):
    caplog.set_level(logging.INFO)
    worker = serve(factory=lambda _: Running(b"2"), max_batch=8)
    assert not fleet.info("scale").batched
    np.testing.assert_array_equal(fleet.predict("scale", X)["y"], X.cumsum(axis=0))
    futures = [fleet.submit("scale", row) for row in X]
    np.testing.assert_array_equal([future.result()["y"] for future in futures], X)
    assert (worker.counters.batches, worker.counters.rows) == (101, 200)
    selected = fleet.predict("scale", X[:2], select={"y": [[0], [1, 3]]})["y"]
    assert [row.tolist() for row in selected] == [[0], [6, 10]]
    assert caplog.text.count("each request runs alone: its class says") == 1


def test_whole_tensors_keep_their_shapes(serve, fleet):
    serve("find", lambda _: CheckedModel(Detector()))
    for x, kept, count in [
        ([[5, 7, 0], [9, 0, 0]], [5, 7, 9], [2, 1]),
        ([5, 0, 0], [5], 1),
        ([0, 0, 0], [], 0),
        (np.zeros((0, 3)), [], []),
    ]:
        out = fleet.predict("find", {"x": x, "least": 1})
        assert (out["kept"].tolist(), out["count"].tolist()) == (kept, count)
    with pytest.raises(BadRequest, match=r"least: expected float32 \(\), got float32 \(1,\)"):
        fleet.predict("find", {"x": [1, 2, 3], "least": [1]})


@pytest.mark.parametrize(("batching", "weights"), [("off", b"1"), ("on", b"2")])
def test_the_operator_may_overrule_the_model(serve, fleet, batching, weights):
    worker = serve([FactorySource("scale", lambda _: Running(weights), None, 50, batching)])
    fleet.predict("scale", X)
    expected = (True, 2) if batching == "on" else (False, 1)
    assert (fleet.info("scale").batched, worker.counters.batches) == expected


def test_a_client_that_merges_is_safe_from_a_version_that_mixes_rows(serve, transport, fleet):
    worker = serve(factory=Running)

    async def main():
        async with AsyncClient(timeout=30) as client:
            await client.predict("scale", X[0])
            Registry(transport, "scale").publish(manifest_of(Scale), b"2")
            wait_until(lambda: not fleet.info("scale").batched)
            return await asyncio.gather(*(client.submit("scale", row) for row in X))

    np.testing.assert_array_equal([out["y"] for out in asyncio.run(main())], X)
    assert not worker.counters.errors
    assert isinstance(fleet.submit_merged("scale", X).exception(), Split)
    np.testing.assert_array_equal(fleet.submit_merged("scale", X, version=0).result()["y"], X)


def test_a_merged_request_is_split_at_its_first_rescue(serve, server):
    async def main():
        async with AsyncClient(timeout=30) as client:
            first = serve()
            await client.predict("scale", X[0])
            first.stop()
            futures = [client.submit("scale", row) for row in X[:5]]
            stream = "plyfleet:{scale}:requests"
            while not (held := server.redis.xreadgroup("workers", "killed", {stream: ">"})):
                await asyncio.sleep(0.01)
            assert len(held[0][1]) == 1
            return serve(), await asyncio.gather(*futures)

    rescuer, outs = asyncio.run(main())
    np.testing.assert_array_equal([out["y"] for out in outs], X[:5])
    wait_until(lambda: (rescuer.counters.requests, rescuer.counters.rows) == (1 + 5, 5))
