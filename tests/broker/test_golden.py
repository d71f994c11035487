"""The bytes of wire format 1, spelled out from msgpack's specification rather than recorded.

Clients in other languages send and expect these. If one must change, that is format 2.
"""

import msgpack
import numpy as np
import pytest

from broker import Episode, Sparse, TensorSpec, UnknownVersion
from broker.client.calls import new_call
from broker.registry.directory import Limits, ModelInfo
from broker.wire.episodes import decode_episode, encode_episode
from broker.wire.messages import Reply, encode_error, open_reply, pack
from broker.wire.signature import Signature
from broker.wire.tensors import encode_tensor
from tests.broker.hostile import decode_request

LIMIT = 1 << 20
DIGEST = "ab" * 32
GAME = Signature(
    {"board": TensorSpec("uint8", (2,))},
    {"policy": TensorSpec("float32", (3,)), "value": TensorSpec("float32", (1,))},
)
TEXT = Signature(
    {"text": TensorSpec("str"), "blob": TensorSpec("bytes")},
    {"text": TensorSpec("str"), "blob": TensorSpec("bytes")},
)
BOARDS = [[1, 0], [0, 255]]


def spell(*parts):
    """Bytes stay as they are, and a str is msgpack's fixstr: 0xa0 plus its length, then itself."""
    return b"".join(bytes([0xA0 + len(p)]) + p.encode() if type(p) is str else p for p in parts)


def tensor(dtype, shape, data):
    return spell(
        b"\x83", "dtype", dtype, "shape", bytes.fromhex(shape), "data", bytes.fromhex(data)
    )


BOARD = spell(b"\x81", "board", tensor("uint8", "92 02 02", "c4 04 0100 00ff"))
OFFSETS = spell("offsets", tensor("int32", "91 03", "c4 0c 00000000 02000000 03000000"))
INDICES = spell("indices", tensor("int32", "91 03", "c4 0c 00000000 02000000 01000000"))
OBJECTS = spell(
    *(b"\x82", "text", tensor("str", "91 02", "92 a3 68c3a9 a0")),
    *("blob", tensor("bytes", "91 02", "92 c4 02 00ff c4 00")),
)
STAMP = spell("version", b"\x07", "digest", b"\xd9\x40" + DIGEST.encode())

SHORTEST_REQUEST = spell(b"\x83", "v", b"\x01", "id", "r1", "inputs", BOARD)
FULL_REQUEST = spell(
    *(b"\x87", "v", b"\x01", "id", "r1", "ttl_ms", b"\xcd\x07\xd0", "reply_to", "box"),
    *("version", "current~1", "inputs", BOARD),
    *("select", b"\x81", "policy", b"\x82", OFFSETS, INDICES),
)
TEXT_REQUEST = spell(
    b"\x84", "v", b"\x01", "id", "r1", "ttl_ms", b"\xcd\x07\xd0", "inputs", OBJECTS
)
REPLY = spell(
    *(b"\x85", "v", b"\x01", "id", "r1", STAMP, "outputs", b"\x82"),
    *("policy", tensor("float32", "91 03", "c4 0c 0000803f 000000c0 0000003f")),
    *("value", tensor("float32", "92 02 01", "c4 08 0000803e 000080bf")),
)
TEXT_REPLY = spell(b"\x85", "v", b"\x01", "id", "r1", STAMP, "outputs", OBJECTS)
ERROR_REPLY = spell(
    *(b"\x83", "v", b"\x01", "id", "r1", "error"),
    *(b"\x82", "code", "unknown_version", "message", "no version 9"),
)
EPISODE = spell(
    *(b"\x89", "v", b"\x01", "id", "e1", "observations", BOARD),
    *("actions", tensor("int32", "91 02", "c4 08 02000000 01000000")),
    *("returns", tensor("float32", "91 02", "c4 08 0000803f 000080bf")),
    *("policies", b"\x83", OFFSETS, INDICES),
    *("values", tensor("float32", "91 03", "c4 0c 0000803e 0000403f 0000803f")),
    *("legal", b"\x82", OFFSETS, INDICES, "version", b"\x07"),
    *("extras", b"\x81", "q", tensor("float16", "91 02", "c4 04 0038 00bc")),
)
TEXTS = {"text": ["hé", ""], "blob": [b"\x00\xff", b""]}


@pytest.fixture
def make_call(monkeypatch):
    def make(signature, inputs, version=None, select=None, reply_to=None):
        info = ModelInfo("m", signature, None, None, (), {}, "auto", Limits(), 0, 0, ())
        with monkeypatch.context() as patch:
            patch.setattr("broker.client.calls.monotonic", lambda: 64.0)  # all of the 2 s is left
            call = new_call("m", inputs, version, 2.0, "normal", select)
            call.id = "r1"
            call.encode(info, reply_to)
        return call

    return make


@pytest.fixture
def full_call(make_call):
    select = {"policy": Sparse(np.int32([0, 2, 3]), np.int32([0, 2, 1]))}
    return make_call(GAME, BOARDS, "current~1", select, "box")


def encode_reply(id, version, digest, outputs):
    return pack(Reply(1, id, version, digest, {n: encode_tensor(a) for n, a in outputs.items()}))


def lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_the_shortest_request_and_its_defaults():
    assert SHORTEST_REQUEST.hex() == (
        "83a17601a26964a27231a6696e7075747381a5626f61726483a56474797065a575696e7438"
        "a57368617065920202a464617461c404010000ff"
    )
    request = decode_request(SHORTEST_REQUEST, GAME, LIMIT)
    assert (request.id, request.reply_to, lists(request.inputs)) == ("r1", None, {"board": BOARDS})
    assert (request.version, request.ttl_ms, request.select) == (None, None, {})


def test_unknown_fields_and_nils_change_nothing():
    more = spell("later", b"\x91\xc3", "version", b"\xc0", "select", b"\xc0")
    request = decode_request(b"\x86" + SHORTEST_REQUEST[1:] + more, GAME, LIMIT)
    assert (request.version, request.select, request.rows) == (None, {}, 2)


def test_a_request_with_every_field(full_call):
    assert msgpack.unpackb(full_call.body) == msgpack.unpackb(FULL_REQUEST)
    request = decode_request(FULL_REQUEST, GAME, LIMIT)
    assert (request.id, request.reply_to, lists(request.inputs)) == ("r1", "box", {"board": BOARDS})
    assert (request.version, request.ttl_ms) == ("current~1", 2000)
    assert request.select == {"policy": [0, 2, 3 + 1]}


def test_a_reply(full_call):
    outputs = {"policy": np.float32([1, -2, 0.5]), "value": np.float32([[0.25], [-1]])}
    assert encode_reply("r1", 7, DIGEST, outputs) == REPLY
    answer = full_call.read(open_reply(REPLY))
    assert (answer.version, answer.digest) == (7, DIGEST)
    assert [row.tolist() for row in answer["policy"]] == [[1, -2], [0.5]]
    assert answer["value"].tolist() == [[0.25], [-1]]


def test_an_error_reply(full_call):
    assert encode_error("r1", UnknownVersion("no version 9")) == ERROR_REPLY
    error = full_call.read(open_reply(ERROR_REPLY))
    assert (type(error), str(error)) == (UnknownVersion, "no version 9")


def test_str_and_bytes(make_call):
    call = make_call(TEXT, TEXTS)
    assert msgpack.unpackb(call.body) == msgpack.unpackb(TEXT_REQUEST)
    inputs = decode_request(TEXT_REQUEST, TEXT, LIMIT).inputs
    assert lists(inputs) == TEXTS
    assert encode_reply("r1", 7, DIGEST, inputs) == TEXT_REPLY
    assert lists(call.read(open_reply(TEXT_REPLY))) == TEXTS


def test_an_episode_with_every_field():
    policies, legal = [[0.25, 0, 0.75], [0, 1, 0]], [[True, False, True], [False, True, False]]
    episode = Episode(BOARDS, [2, 1], [1, -1], policies, legal, 7, {"q": np.float16([0.5, -1])})
    assert encode_episode("e1", episode, GAME) == EPISODE
    read = decode_episode(EPISODE, GAME, LIMIT)
    assert (read.id, read.version, lists(read.observations)) == ("e1", 7, {"board": BOARDS})
    assert (read.actions.tolist(), read.returns.tolist()) == ([2, 1], [1, -1])
    assert (read.policies.to_dense(3).tolist(), read.legal.to_dense(3).tolist()) == (
        policies,
        legal,
    )
    assert lists(read.extras) == {"q": [0.5, -1]}
