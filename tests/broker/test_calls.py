"""Every kind of call gives the same, whether it is alone, repeated or merged."""

import asyncio
import enum
import itertools
import signal
import threading
import time

import numpy as np
import pytest

from broker import (
    AsyncClient,
    BadRequest,
    ModelError,
    Overloaded,
    Sparse,
    TensorSpec,
    UnknownVersion,
)
from broker.client import direct, merging
from broker.registry.directory import Limits
from broker.registry.store import Registry
from tests.broker.hostile import decode_either, mutate
from tests.support import wire
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until
from workers import Model
from workers.models.runtimes.checked import CheckedModel

X = np.arange(400, dtype=np.float32).reshape(100, 4)


def test_no_single_odd_field_gets_past_a_codec_that_knows_the_shapes():
    for seed, change in itertools.product([0, 1], itertools.product(range(30), range(90))):
        decode_either(mutate(bytes([*change, *[0] * seed])))


def test_a_request_need_not_be_finite(serve, server):
    serve()
    requests = [wire.request([[x, 0, 0, 0]]) for x in (1, np.inf, 3)]
    wire.send(server.redis, *requests)
    first, infinite, last = (wire.reply(server.redis, request["id"]) for request in requests)
    assert (wire.output(first, "total"), wire.output(last, "total")) == (1, 3)
    assert wire.output(infinite, "total") == np.inf


@pytest.fixture(autouse=True)
def _however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(merging, "_CLOSE_DEADLINES", 60)
    monkeypatch.setattr(direct, "_MOMENT", 60)


def together(make_calls, **options):
    """The outcomes of calls that are made in one turn of the loop, once the model is known."""

    async def main():
        async with AsyncClient(timeout=30, **options) as client:
            await client.predict("scale", X[0])
            return await asyncio.gather(*make_calls(client), return_exceptions=True)

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("max_batch", "merge", "requests"),
    [(64, True, 2), (8, True, 13), (1, True, 100), (64, False, 100)],
)
def test_calls_made_together_share_requests_of_a_batch_at_most(serve, max_batch, merge, requests):
    worker = serve(max_batch=max_batch)
    outs = together(lambda client: [client.submit("scale", row) for row in X], merge=merge)
    np.testing.assert_array_equal([out["y"] for out in outs], X)
    assert worker.counters.requests == 1 + requests
    assert all(out["y"].base is None or out["y"].base.size == 4 for out in outs)
    outs[0]["y"][:] = -1
    np.testing.assert_array_equal(outs[1]["y"], X[1])


def test_merged_calls_keep_their_own_rows_versions_and_cancellations(serve, fleet, transport):
    serve()
    Registry(transport, "scale").publish(manifest_of(Scale), b"2")
    wait_until(lambda: fleet.predict("scale", X[0]).version == 1)

    def calls(client):
        row, futures = np.empty(4, np.float32), []
        for n, version in enumerate([None, None, None, 0, 0, 7, 7, None]):
            row[:] = n  # a call has its own copy
            futures.append(client.submit("scale", row, version=version))
        futures[1].cancel()
        return [
            *futures,
            client.submit("scale", {"x": X[:2]}),
            client.submit("scale", X[1, :3]),
        ]

    outs = together(calls)
    assert [outs[n]["y"][0] for n in (0, 2, 3, 4, 7)] == [0, 4, 3, 4, 14]
    np.testing.assert_array_equal(outs[8]["y"], 2 * X[:2])
    kinds = [asyncio.CancelledError, UnknownVersion, UnknownVersion, BadRequest]
    assert [type(outs[n]) for n in (1, 5, 6, 9)] == kinds


class Picky(Scale):
    def predict(self, batch):
        if (batch["x"] == 21).any():
            raise ValueError("not that one")
        return super().predict(batch)


def test_a_merged_call_that_the_model_refuses_fails_alone(serve):
    serve(factory=Picky)
    outs = together(lambda client: [client.submit("scale", row) for row in X])
    assert isinstance(outs.pop(5), ModelError)
    np.testing.assert_array_equal([out["y"] for out in outs], np.delete(X, 5, axis=0))


def test_merged_calls_past_the_backlog_are_each_refused(serve):
    serve(max_batch=10, limits=Limits(max_backlog=2))
    outs = together(lambda client: [client.submit("scale", row) for row in X[:50]])
    np.testing.assert_array_equal([out["y"] for out in outs[:20]], X[:20])
    assert all(isinstance(out, Overloaded) for out in outs[20:])


class Pair(Model):
    inputs = {"x": TensorSpec("float32", (-1,)), "word": TensorSpec("str")}
    outputs = {"y": TensorSpec("float32", (2, 3)), "said": TensorSpec("str", (2,))}

    def predict(self, batch):
        y = batch["x"].sum(axis=1)[:, None, None] * np.arange(6).reshape(2, 3)
        return {"y": y, "said": [[word, word * 2] for word in batch["word"]]}


def any_call(random, like):
    """Its arguments and its answers. Calls of equal `like` can be merged."""
    rows, one_row = int(random.choice([1, 1, 2, 20])), random.random() < 0.4
    x = random.integers(0, 99, (1 if one_row else rows, 2 + like % 2))
    words = np.array([f"w{n}" for n in x[:, 0]], object)
    whole = {"y": x.sum(axis=1)[:, None, None] * np.arange(6).reshape(2, 3)}
    whole["said"] = np.stack([words, words * 2], axis=1)
    wanted, select = {name: array.tolist() for name, array in whole.items()}, {}
    for name in [[], ["y"], ["y", "said"]][like % 3]:
        mask = random.random(whole[name].shape) < 0.5
        wanted[name] = [row[picked].tolist() for row, picked in zip(whole[name], mask, strict=True)]
        sparse, dtype = Sparse.from_dense(mask), random.choice(["uint8", "int32", "int64"])
        indices = [np.flatnonzero(row).tolist() for row in mask]
        forms = [mask, indices] if not one_row else [mask[0], indices[0]]
        forms.append(Sparse(sparse.offsets.astype(dtype), sparse.indices.astype(dtype)))
        select[name] = forms[random.integers(3)]
    forms = [x.tolist(), x.astype("uint8"), x.astype("float64"), np.asfortranarray(x, ">f4")]
    inputs = {"word": words.tolist(), "x": forms[random.integers(4)]}
    if one_row:
        inputs, wanted = ({name: rows[0] for name, rows in d.items()} for d in (inputs, wanted))
    return {"inputs": inputs, "select": select, "priority": ["normal", "low"][like // 6]}, wanted


def as_lists(out):
    return {
        name: value.tolist() if isinstance(value, np.ndarray) else [row.tolist() for row in value]
        for name, value in out.items()
    }


def test_every_kind_of_call_is_right_alone_and_merged(serve, fleet):
    worker = serve("pair", lambda _: CheckedModel(Pair()), max_batch=16)
    random = np.random.default_rng(0)
    calls = [any_call(random, like) for like in range(12) for _ in range(25)]
    for arguments, wanted in calls:
        assert as_lists(fleet.predict("pair", **arguments)) == wanted
    bad = {"inputs": {"x": [1, 2], "word": "a"}, "select": {"y": [6]}}
    calls.insert(110, (bad, None))

    async def main():
        async with AsyncClient(timeout=30) as client:
            await client.predict("pair", **calls[0][0])
            futures = [client.submit("pair", **arguments) for arguments, _ in calls]
            return await asyncio.gather(*futures, return_exceptions=True)

    for out, (_, wanted) in zip(asyncio.run(main()), calls, strict=True):
        assert as_lists(out) == wanted if wanted else "from 0 to 5, got 6" in str(out)
    assert worker.counters.requests < 300 + 200


class Shapes(Scale):
    outputs = {"y": TensorSpec("float32", (4,)), "100%d": TensorSpec("float32")}

    def predict(self, batch):
        return {"y": batch["x"] * self.factor, "100%d": batch["x"].sum(axis=1)}


@pytest.mark.parametrize("rows", [0, slice(1), slice(3)])
def test_a_repeated_call_gives_what_a_first_one_does(serve, fleet, rows):
    serve(factory=Shapes)
    outs = [fleet.predict("scale", X[n:][rows]) for n in range(30)]
    for n, out in enumerate(outs):
        np.testing.assert_array_equal(out["y"], X[n:][rows], strict=True)
        np.testing.assert_array_equal(out["100%d"], X[n:][rows].sum(axis=-1), strict=True)
        assert type(out["100%d"]) is type(outs[0]["100%d"])
        assert (out.version, out.digest, out["y"].flags.writeable) == (0, outs[0].digest, True)


def test_a_repeated_call_meets_errors_swaps_and_lost_connections(serve, fleet, transport, server):
    def settle():
        fleet.predict("scale", X[1])

    serve(factory=Picky)
    for bad, error in [(X[5], ModelError), (X[1, :3], BadRequest)]:
        settle()
        with pytest.raises(error):
            fleet.predict("scale", bad)
    settle()
    Registry(transport, "scale").publish(manifest_of(Scale), b"2")
    while (out := fleet.predict("scale", X[2])).version == 0:
        np.testing.assert_array_equal(out["y"], X[2])
    np.testing.assert_array_equal(out["y"], 2 * X[2])
    for version in [0] * 5 + [1] * 5 + ["previous"] * 5:
        out = fleet.predict("scale", X[2], version=version)
        np.testing.assert_array_equal(out["y"], X[2] * (1 + (version == 1)))
    settle()
    server.redis.client_kill_filter(_type="normal")
    np.testing.assert_array_equal(fleet.predict("scale", X[3])["y"], 2 * X[3])


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, TimeoutError])
def test_a_repeated_call_can_be_interrupted(serve, fleet, interruption):
    release, caller = threading.Event(), threading.get_ident()

    class Interrupting(Scale):
        def predict(self, batch):
            if batch["x"][0, 0] == 8:
                time.sleep(0.05)  # for the caller to be waiting
                signal.pthread_kill(caller, signal.SIGUSR1)
                release.wait(30)
            return super().predict(batch)

    def interrupt(*_):
        raise interruption

    serve(factory=Interrupting)
    fleet.predict("scale", X[1])
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(interruption):
            fleet.predict("scale", X[2])
    finally:
        signal.signal(signal.SIGUSR1, before)
        release.set()
    np.testing.assert_array_equal([fleet.predict("scale", row)["y"] for row in X[3:9]], X[3:9])


class Echo(Model):
    inputs = {"word": TensorSpec("str"), "blob": TensorSpec("bytes")}
    outputs = {np.str_("word"): TensorSpec("str"), "blob": TensorSpec("bytes")}

    def predict(self, batch):
        return {"word": [*map(np.str_, batch["word"])], "blob": [*map(np.bytes_, batch["blob"])]}


def test_subclasses_of_text_and_bytes_travel_as_what_they_hold(serve, fleet):
    serve("echo", lambda _: CheckedModel(Echo()))
    words = [np.str_("é"), "é", enum.Enum("Word", {"E": "é"}, type=str).E, np.str_("é")]
    calls = [{np.str_("word"): word, "blob": np.bytes_(b"\xff")} for word in words]
    alone = [fleet.predict("echo", inputs) for inputs in calls]
    together = [fleet.submit("echo", inputs) for inputs in calls]
    for out in [*alone, *(future.result() for future in together)]:
        assert dict(out) == {"word": "é", "blob": b"\xff"}
