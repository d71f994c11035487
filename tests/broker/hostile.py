"""What the fuzzer and the property tests both feed to the decoders."""

import warnings
from contextlib import suppress
from types import SimpleNamespace

import msgpack
import numpy as np
from msgspec.structs import asdict

from broker import BadRequest, Episode, TensorSpec
from broker.wire.codec import Codec
from broker.wire.episodes import decode_episode, encode_episode
from broker.wire.messages import encode_error, find_address, open_request
from broker.wire.selections import places_in_batch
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


def decode_request(body, signature, limit, codec=None):
    """All that a worker reads of it, as arrays and lists."""
    request = open_request(body, limit)
    tensors, layout, select = (codec or Codec(signature)).decode(request)
    inputs = {name: tensor.to_array(name) for name, tensor in tensors.items()}
    places = {
        name: places_in_batch(
            [(wanted, 0, layout.rows, 0)], name, signature.outputs[name].size
        ).tolist()
        for name, wanted in select.items()
    }
    return SimpleNamespace(
        **{**asdict(request), "inputs": inputs, "select": places}, rows=layout.rows
    )


def verdict(body, signature, codec=None):
    try:
        return repr(decode_request(body, signature, 1 << 20, codec))
    except BadRequest as error:
        if address := find_address(body):
            encode_error(address.id, error)
        return str(error)


_USED = [(signature, Codec(signature)) for signature in (SIGNATURE, PLAIN)]


def decode_either(body):
    """Raises if a decoder does anything but accept `body`, or refuse it with a BadRequest."""
    with warnings.catch_warnings(action="error"):
        with suppress(BadRequest):
            decode_episode(body, SIGNATURE, 1 << 20)
        for (signature, used), seed in zip(_USED, SEEDS[::2], strict=True):
            verdict(seed, signature, used)  # what it has seen before must change nothing
            assert verdict(body, signature, used) == verdict(body, signature)
