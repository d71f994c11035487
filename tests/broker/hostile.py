"""What the fuzzer and the property tests both feed to the decoders."""

import warnings
from contextlib import suppress

import msgpack
import numpy as np

from broker import BadRequest, Episode, TensorSpec
from broker.queues.plain import PlainCodec
from broker.wire.episodes import decode_episode, encode_episode
from broker.wire.messages import encode_error, find_address, open_envelope, read_request
from broker.wire.signature import Signature
from tests.support.wire import tensor

SIGNATURE = Signature(
    {"x": TensorSpec("float32", (-1,)), "text": TensorSpec("str", ())},
    {"policy": TensorSpec("float32", (2, 2)), "value": TensorSpec("float32", (1,))},
)
_TEXT = {"dtype": "str", "shape": [2], "data": ["a", "b"]}
_SELECT = {"offsets": tensor([0, 1, 3], "int32"), "indices": tensor([0, 1, 3], "int32")}
_REQUEST = {
    "v": 1,
    "id": "a",
    "reply_to": "b",
    "version": "current~2",
    "ttl_ms": 50,
    "inputs": {"x": tensor([[1], [2]]), "text": _TEXT},
    "select": {"policy": _SELECT},
}
_EPISODE = Episode(
    {"x": [[1], [2]], "text": ["a", "b"]},
    actions=[0, 3],
    returns=[1, -1],
    policies=[([0], [1]), ([1, 3], [0.5, 0.5])],
    legal=[[0], [1, 3]],
    version=3,
    extras={"q": [0.5, 0.25]},
)
PLAIN = Signature({"x": TensorSpec("int16", (1, 2))}, SIGNATURE.outputs)
_PLAIN_REQUEST = {
    "v": 1,
    "id": "a",
    "reply_to": "b",
    "ttl_ms": 50,
    "version": 3,
    "inputs": {"x": tensor([[[1, 2]]], "int16")},
}
SEEDS = [
    msgpack.packb(_REQUEST),
    encode_episode("a", _EPISODE, SIGNATURE),
    msgpack.packb(_PLAIN_REQUEST),
]

_DTYPES = ["bool", "int8", "uint8", "uint64", "int64", "float16", "float64"]
_ODD = [
    *(None, True, 0, -1, 2, 2**31, 2**63, 2**64 - 1, 0.5, 1.0, float("nan"), float("inf")),
    *("", "str", "bytes", "\N{ARABIC-INDIC DIGIT ONE}", b"", b"\xff" * 8, b"\xff" * 12, *_DTYPES),
    *([], [[]], [0], [2, 1], [1, 2], [0, 2**62], [1] * 40, [2] + [1] * 15, {}, {b"x": 1}),
    msgpack.ExtType(1, b"x"),
    msgpack.Timestamp(1),
    *(tensor(v, dtype) for dtype in _DTYPES for v in (1, [], [0, 1], [0, 1, 3], [[0], [3]])),
    *(tensor(np.full(n, 1e300), "float64") for n in (2, 3)),
    tensor([0, 2**64 - 1, 3], "uint64"),
    *(_TEXT, {**_TEXT, "shape": [3], "data": ["a"] * 3}, {**_TEXT, "shape": [], "data": ["a"]}),
    {**_SELECT, "values": {**_TEXT, "shape": [3], "data": ["a"] * 3}},
]


def mutate(choices):
    """A valid message with some fields swapped for odd values, each chosen by two bytes."""
    message = msgpack.unpackb(SEEDS[len(choices) % len(SEEDS)])
    for where, what in zip(choices[:8:2], choices[1:8:2], strict=False):
        places = list(_places(message))
        owner, key = places[where % len(places)]
        owner[key] = msgpack.unpackb(msgpack.packb(_ODD[what % len(_ODD)]))
    return msgpack.packb(message)


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def decode_request(body, signature, limit):
    return read_request(open_envelope(body, limit), signature)


def decode_plainly(body):
    """Raises unless the general decoder agrees with whatever the plain one accepts."""
    codec = PlainCodec(PLAIN, 1 << 20)
    if plain := codec.read(body):
        id, reply_to, ttl_ms, version, rows, data = plain
        request = decode_request(body, PLAIN, 1 << 20)
        assert (request.address, request.ttl_ms, request.rows) == ((id, reply_to), ttl_ms, rows)
        assert (request.version, request.select) == (version, {})
        np.testing.assert_array_equal(codec.batch([data], rows)["x"], request.inputs["x"])
    return plain


def decode_either(body):
    """Raises if a decoder does anything but accept `body`, or refuse it with a BadRequest."""
    with warnings.catch_warnings(action="error"):
        decode_plainly(body)
        with suppress(BadRequest):
            decode_episode(body, SIGNATURE, 1 << 20)
        try:
            decode_request(body, SIGNATURE, 1 << 20)
        except BadRequest as error:
            if address := find_address(body):
                encode_error(address.id, error)
