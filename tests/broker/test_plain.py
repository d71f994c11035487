"""The short paths give what the general ones do."""

import asyncio
import itertools
import signal
import threading
import time
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from broker import (
    AsyncClient,
    BadRequest,
    ModelError,
    Overloaded,
    TensorSpec,
    UnknownVersion,
)
from broker.client import direct, merging
from broker.client.routine import Routine
from broker.queues.plain import PlainCodec, request_form
from broker.registry.directory import Limits
from broker.registry.store import Registry
from broker.wire.messages import encode_reply
from broker.wire.signature import Signature
from tests.broker.hostile import PLAIN, SEEDS, decode_plainly, mutate
from tests.support import wire
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until

X = np.arange(400, dtype=np.float32).reshape(100, 4)


def test_no_single_odd_field_gets_past_the_plain_decoder():
    assert decode_plainly(SEEDS[2])
    changes = itertools.product(range(13), range(90))
    accepted = [decode_plainly(mutate(bytes(change))) for change in changes]
    assert 0 < sum(map(bool, accepted)) < 50


@pytest.mark.parametrize(("start", "end"), [(0, 1), (2, 5), (0, 300)])
def test_a_plain_reply_holds_what_a_general_one_does(start, end):
    specs = {"ü" * 40: TensorSpec("float16", (3, 2)), "won": TensorSpec("bool")}
    outputs = {"ü" * 40: np.ones((2, 3, 300), np.float16).cumsum(2).T, "won": np.arange(300) > 2}
    codec = PlainCodec(Signature(Scale.inputs, specs), 1 << 20)
    version = SimpleNamespace(number=300, digest="f" * 64)
    plain = codec.write("i" * 64, version, codec.columns(outputs), start, end)
    general = encode_reply("i" * 64, 300, "f" * 64, {n: a[start:end] for n, a in outputs.items()})
    assert msgpack.unpackb(plain) == msgpack.unpackb(general)


def test_a_plain_request_need_not_be_finite(serve, server):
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
    assert worker.tally.requests == 1 + requests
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


def test_a_remembered_form_accepts_only_what_the_general_decoder_does():
    codec, random = PlainCodec(PLAIN, 1 << 20), np.random.default_rng(0)
    body = b"some-id".join(request_form(PLAIN, 7, 2, 500, "best")) + bytes(range(8))
    expected = ("some-id", "some-id", 500, "best", 2, bytes(range(8)))
    assert codec.read(body) == codec.read(body) == expected
    assert codec._seen
    for place, byte in itertools.product(range(len(body)), random.integers(0, 256, 20)):
        changed = body[:place] + bytes([byte]) + body[place + 1 :]
        assert codec.read(changed) == decode_plainly(changed)


class Shapes(Scale):
    outputs = {"y": TensorSpec("float32", (4,)), "100%d": TensorSpec("float32")}

    def predict(self, batch):
        return {"y": batch["x"] * self.factor, "100%d": batch["x"].sum(axis=1)}


@pytest.fixture
def routines(monkeypatch):
    """The answers that a routine gave."""
    answers, prediction = [], Routine.prediction

    def noted(self, heard):
        answer = prediction(self, heard)
        answers.extend([answer] if answer else [])
        return answer

    monkeypatch.setattr(Routine, "prediction", noted)
    return answers


@pytest.mark.parametrize("rows", [0, slice(1), slice(3)])
def test_a_repeated_call_gives_what_a_first_one_does(serve, fleet, routines, rows):
    serve(factory=Shapes)
    outs = [fleet.predict("scale", X[n:][rows]) for n in range(30)]
    assert routines
    for n, out in enumerate(outs):
        np.testing.assert_array_equal(out["y"], X[n:][rows], strict=True)
        np.testing.assert_array_equal(out["100%d"], X[n:][rows].sum(axis=-1), strict=True)
        assert type(out["100%d"]) is type(outs[0]["100%d"])
        assert (out.version, out.digest, out["y"].flags.writeable) == (0, outs[0].digest, True)


def test_a_repeated_call_meets_errors_swaps_and_lost_connections(
    serve, fleet, routines, transport, server
):
    def settle():
        routines.clear()
        wait_until(lambda: fleet.predict("scale", X[1]) and routines)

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
def test_a_repeated_call_can_be_interrupted(serve, fleet, routines, interruption):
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
    wait_until(lambda: fleet.predict("scale", X[1]) and routines)
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(interruption):
            fleet.predict("scale", X[2])
    finally:
        signal.signal(signal.SIGUSR1, before)
        release.set()
    np.testing.assert_array_equal([fleet.predict("scale", row)["y"] for row in X[3:9]], X[3:9])
