import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker import Client, Episode
from broker.connection.transport import Transport
from broker.queues.episodes import EpisodeQueue
from broker.registry.lease import Lease
from broker.wire.episodes import decode_episode, encode_episode
from broker.wire.signature import Signature
from tests.gateway.models import Player

SIGNATURE = Signature(Player.inputs, Player.outputs)
MSGPACK = {"Content-Type": "application/msgpack"}
GAME = {
    "observations": [[[0, 0], [0, 0]], [[1, 0], [0, 0]]],
    "actions": [0, 3],
    "returns": [1, -1],
    "policies": [[[0, 2], [0.75, 0.25]], [[3], [1]]],
    "legal": [[0, 1, 2, 3], [1, 2, 3]],
    "version": 0,
    "extras": {"clock": [1.5, 2.5]},
}


def test_the_trainer_gets_the_same_episode_from_each_form(gateway):
    wire = encode_episode("wire", Episode(**GAME), SIGNATURE)
    responses = [
        gateway.post("/episodes/player", json=GAME | {"id": "json"}),
        gateway.post(
            "/episodes/player", data=msgpack.packb(GAME | {"id": "lists"}), headers=MSGPACK
        ),
        gateway.post("/episodes/player", data=wire, headers=MSGPACK),
    ]
    assert [response.status_code for response in responses] == [202] * 3
    with Transport(gateway.redis_url) as transport:
        lease = Lease(transport, "player")
        assert lease.acquire()
        entries = EpisodeQueue(transport, "player", lease).read(1000, 1)[-3:]
        lease.release()
    for response, entry in zip(responses, entries, strict=True):
        assert entry.body == encode_episode(response.json()["id"], Episode(**GAME), SIGNATURE)
    policies = decode_episode(entries[0].body, SIGNATURE, 1 << 20).policies.to_dense(4)
    np.testing.assert_array_equal(policies, [[0.75, 0, 0.25, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("model", "request_", "status", "cause"),
    [
        ("player", {"json": GAME | {"actions": [0, 0]}}, 400, "not in `legal` at step 1"),
        ("player", {"json": GAME | {"returns": None}}, 400, "needs returns"),
        ("player", {"json": GAME | {"returns": [1, 2**64]}}, 400, "64 bits"),
        ("player", {"json": GAME | {"observations": [[[0, 256]] * 2] * 2}}, 400, "does not fit"),
        ("player", {"json": GAME | {"extras": {"seed": [-1, 2**63 + 1]}}}, 400, "does not fit"),
        ("player", {"json": GAME | {"extras": {"seed": [0.5, 2**53 + 1]}}}, 400, "does not fit"),
        (
            "player",
            {"data": msgpack.packb(GAME | {"returns": [1, np.nan]}), "headers": MSGPACK},
            400,
            "finite",
        ),
        ("player", {"json": GAME | {"id": "a b"}}, 400, "id: expected"),
        ("player", {"data": b"\xc1", "headers": MSGPACK}, 400, "msgpack"),
        ("player", {"data": {"actions": "[0]"}}, 415, "application/json"),
        ("nobody", {"json": GAME}, 404, "known: echo"),
    ],
)
def test_a_bad_episode_is_refused_and_not_queued(gateway, model, request_, status, cause):
    with Client(gateway.redis_url) as fleet:
        before = fleet.info("player").episode_backlog
        response = gateway.post(f"/episodes/{model}", **request_)
        assert fleet.info("player").episode_backlog == before
    assert response.status_code == status
    assert cause in response.json()["error"]


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 4)
    | st.floats()
    | st.sampled_from(["", b"a", 2**63]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("board"), inner),
)


@settings(max_examples=150)
@given(st.sampled_from([*GAME, "id"]), anything)
def test_no_value_of_any_field_is_a_server_error(gateway, field, value):
    body = msgpack.packb(GAME | {field: value})
    assert gateway.post("/episodes/player", data=body, headers=MSGPACK).status_code in (202, 400)
