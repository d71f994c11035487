"""The limits on what requests and replies hold."""

import asyncio
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from broker import BadRequest, Overloaded, TensorSpec
from broker.wire.errors import TooLarge
from broker.wire.tensors import NUMERIC
from tests.support.serving import FactorySource, Scale
from tests.support.waiting import wait_until
from workers import Model, values
from workers.gateway import bodies
from workers.gateway.api import outputs
from workers.gateway.memory import BoundedMemory, Budget, hold

MIB = 1 << 20


class Wide(Model):
    inputs = {"n": TensorSpec("int32")}
    outputs = {"y": TensorSpec("uint8", (MIB,))}

    def __init__(self, weights):
        pass

    def predict(self, batch):
        return {"y": np.ones((len(batch["n"]), MIB), "uint8")}


class Unforeseen(Wide):
    outputs = {"y": TensorSpec("uint8", (-1,))}


def test_the_largest_request_finishes_and_small_ones_have_room_of_their_own():
    async def grow(scope, receive, send):
        while size := await receive():
            try:
                await send({"error": hold(size)})
            except (Overloaded, TooLarge) as error:
                return await send({"error": type(error)})
        return await send({"error": None})

    async def main():
        app, said, requests = BoundedMemory(grow, Budget(64 * MIB)), asyncio.Queue(), {}

        async def ask(name, size):
            if name not in requests:
                sizes = asyncio.Queue()
                requests[name] = sizes, asyncio.create_task(app({}, sizes.get, said.put))
            requests[name][0].put_nowait(size)
            return (await said.get())["error"]

        assert [await ask(name, 64 * MIB) for name in "abc"] == [None] * 2 + [Overloaded]
        assert [await ask(n, MIB) for n in range(65)] == [None] * 64 + [Overloaded]
        assert [await ask(name, 40 * MIB) for name in "aab"] == [None, None, Overloaded]
        assert await ask("a", 500 * MIB) is TooLarge
        assert await ask("f", 64 * MIB) is None

    asyncio.run(main())


def test_uploads_past_the_limit_are_refused_until_the_others_end(start_gateway, serve):
    serve()
    gateway = start_gateway()
    large = {"data": json.dumps({"x": [1, 2, 3, 4]}).ljust(2 * MIB)}
    head = f"POST /predict HTTP/1.1\r\nContent-Length: {64 * MIB}\r\n\r\n".encode()
    with ExitStack() as stack:
        for _ in range(3):
            upload = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), 60))
            upload.sendall(head + bytes(43 * MIB))
        wait_until(lambda: gateway.post("/predict", **large).status_code == 429)
        refusal = gateway.post("/predict", **large)
        assert (refusal.json()["code"], refusal.headers["Retry-After"]) == ("overloaded", "1")
        assert gateway.infer().ok
    wait_until(lambda: gateway.post("/predict", **large).ok)


def test_a_json_reply_past_the_limit_is_refused_and_unasked_if_foreseen(start_gateway, serve):
    wide = serve("wide", Wide)
    serve([FactorySource("unforeseen", Unforeseen), FactorySource("scale", Scale)])
    gateway = start_gateway("--timeout", 60)
    rows = {"inputs": [{"name": "n", "datatype": "INT32", "shape": [17], "data": [0] * 17}]}
    for model in ("wide", "unforeseen"):
        for response in (
            gateway.post(f"/v2/models/{model}/infer", json=rows),
            gateway.post(f"/predict?model={model}", json={"n": [0] * 17}),
            gateway.post(
                f"/batch_predict?model={model}", json={"columns": ["n"], "data": [[0]] * 17}
            ),
        ):
            assert response.status_code == 413
            assert "the limit for JSON is 16,777,216" in response.text
    assert wide.counters.requests == 0
    binary = rows | {"parameters": {"binary_data_output": True}}
    assert gateway.post("/v2/models/wide/infer", json=binary).content.endswith(b"\1" * 17 * MIB)
    reply = gateway.post("/predict?model=wide", json={"n": [0, 0]}).json()
    assert reply["wide"]["predictions"]["y"] == [[1] * MIB] * 2


def test_other_calls_go_on_while_a_huge_json_body_is_parsed(start_gateway, serve):
    serve()
    gateway, longest = start_gateway(), 0
    huge = b'{"x": [' + b"0.5," * 12_000_000 + b"1]}"
    with ThreadPoolExecutor(1) as pool:
        began, parsing = time.monotonic(), pool.submit(gateway.post, "/predict", data=huge)
        while not parsing.done():
            asked = time.monotonic()
            assert gateway.infer().ok
            longest = max(longest, time.monotonic() - asked)
    assert "12000001" in parsing.result().json()["scale"]["error"]
    assert longest < (time.monotonic() - began) / 4


@pytest.mark.parametrize("at_once", [0, 100])
def test_large_and_small_json_bodies_are_read_alike(at_once, monkeypatch):
    monkeypatch.setattr(bodies, "_PARSED_AT_ONCE", at_once)
    monkeypatch.setattr(bodies, "hold", lambda size: None)
    text = rb'{"a": [1, 0.1, -9223372036854775809, 1e999, -Infinity], "b": "\ud83d\ude00"}'
    expected = {"a": [1, 0.1, -(2**63) - 1, np.inf, -np.inf], "b": "\U0001f600"}
    assert (
        bodies.parse_json(text, "x") == bodies.parse_json(b"\xef\xbb\xbf" + text, "x") == expected
    )
    for bad in (rb'["\ud800"]', b'["\xff"]', b"[1,]", b"[" * 100_000, b"[%b]" % (b"1" * 5000)):
        with pytest.raises(BadRequest, match="x cannot be read as JSON"):
            bodies.parse_json(bad, "x")


@settings(max_examples=150)
@given(arrays(st.sampled_from(list(NUMERIC)), array_shapes(min_dims=0, max_dims=3, min_side=0)))
def test_numbers_written_in_slices_are_spelt_as_everywhere(array):
    dtype = array.dtype.name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "_SLICE", 4)
        written = json.loads(orjson.dumps(outputs.as_json(array.T, dtype)))
    read, expected = (values.from_json(v, dtype, "x") for v in (written, array.T.tolist()))
    np.testing.assert_array_equal(read, expected, strict=True)
