"""The short paths give what the general ones do."""

import asyncio
import itertools
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from broker import AsyncClient, BadRequest, ModelError, Overloaded, TensorSpec, UnknownVersion
from broker.directory import Limits
from broker.messages import encode_reply
from broker.plain import PlainCodec
from broker.registry import Registry
from broker.signature import Signature
from tests.broker.hostile import SEEDS, decode_plainly, mutate
from tests.support import wire
from tests.support.serving import Scale, manifest_of
from tests.support.waiting import wait_until

X = np.arange(400, dtype=np.float32).reshape(100, 4)


def test_no_single_odd_field_gets_past_the_plain_decoder():
    assert decode_plainly(SEEDS[2])
    changes = itertools.product(range(12), range(90))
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


def test_a_plain_request_that_is_not_finite_fails_alone(serve, server):
    serve()
    requests = [wire.request([[x, 0, 0, 0]]) for x in (1, np.inf, 3)]
    wire.send(server.redis, *requests)
    first, bad, last = (wire.reply(server.redis, request["id"]) for request in requests)
    assert (wire.output(first, "total"), wire.output(last, "total")) == (1, 3)
    assert "inputs.x: expected finite" in bad["error"]["message"]


def together(make_calls):
    """The outcomes of calls that are made in one turn of the loop, once the model is known."""

    async def main():
        async with AsyncClient(timeout=30) as client:
            await client.predict("scale", X[0])
            return await asyncio.gather(*make_calls(client), return_exceptions=True)

    return asyncio.run(main())


@pytest.mark.parametrize(("max_batch", "requests"), [(64, 2), (8, 13), (1, 100)])
def test_calls_made_together_share_requests_of_a_batch_at_most(serve, max_batch, requests):
    worker = serve(max_batch=max_batch)
    outs = together(lambda client: [client.submit("scale", row) for row in X])
    np.testing.assert_array_equal([out["y"] for out in outs], X)
    assert worker.tally.requests == 1 + requests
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
            client.submit("scale", X[1] * np.inf),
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
