import msgpack
import numpy as np
import pytest

from broker import BadRequest, Episode, Sparse
from broker.registry.directory import Limits
from tests.support import wire
from tests.support.waiting import wait_until


def with_input(**changes):
    return wire.request(inputs={"x": {**wire.tensor([[1, 2, 3, 4]]), **changes}})


def selecting(offsets, indices, output="y"):
    sparse = {"offsets": wire.tensor(offsets, "int32"), "indices": wire.tensor(indices, "int64")}
    return wire.request(select={output: sparse})


BAD = [
    ({"v": 1, "id": "no-inputs"}, "missing required field `inputs`"),
    (wire.request(v=2), "v: expected wire format 1, got 2"),
    (wire.request(inputs={"z": wire.tensor([[1]])}), "inputs: expected 'x'; got 'z'"),
    (wire.request([[1, 2, 3]]), "inputs.x: expected float32 (rows, 4), got float32 (1, 3)"),
    (wire.request([1, 2, 3, 4]), "inputs.x: expected float32 (rows, 4), got float32 (4,)"),
    (wire.request(np.zeros((0, 4))), "inputs.x: expected some data"),
    (with_input(dtype="int32"), "inputs.x: expected float32 (rows, 4), got int32 (1, 4)"),
    (with_input(dtype="object"), "inputs.x: expected a dtype"),
    (with_input(shape=[10**12, 4]), "got 16 bytes"),
    (with_input(shape=[-1, 4]), "inputs.x: expected a shape"),
    (with_input(data="text"), "got a str"),
    (selecting([0, 1], [4]), "select.y: expected indices from 0 to 3, got 4"),
    (selecting([0, 1], [-1]), "select.y: expected indices from 0 to 3, got -1"),
    (selecting([0, 2], [1]), "select.y: expected offsets"),
    (
        selecting([0, 2, 1], [1]) | {"inputs": {"x": wire.tensor(np.ones((2, 4)))}},
        "offsets that rise",
    ),
    (selecting([0, 1], [1], "z"), "select: expected an output"),
    (wire.request(ttl_ms=-5), "ttl_ms: expected"),
    (wire.request(version=1.5), "version: expected"),
    (wire.request(reply_to="x}:private:catalog"), "reply_to: expected"),
    (wire.request(np.ones((70_000, 4))), "the limit is 1,048,576"),
]


def test_each_bad_request_fails_alone_and_is_told_why(serve, server):
    serve(limits=Limits(max_message_bytes=1 << 20))
    good = [wire.request([[n, 0, 0, 0]], unknown="ignored") for n in range(len(BAD))]
    wire.send(server.redis, *(m for (bad, _), ok in zip(BAD, good, strict=True) for m in (bad, ok)))
    for n, ((bad, said), ok) in enumerate(zip(BAD, good, strict=True)):
        error = wire.reply(server.redis, bad["id"])["error"]
        assert (error["code"], said in error["message"]) == ("bad_request", True), error
        assert wire.output(wire.reply(server.redis, ok["id"]), "total") == n


@pytest.mark.parametrize(
    "tail", [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\xc1", b""]
)
def test_a_body_that_breaks_after_its_id_still_gets_its_error(serve, server, tail):
    serve()
    wire.send(server.redis, msgpack.packb({"v": 1, "id": "broken", "inputs": None})[:-1] + tail)
    assert wire.reply(server.redis, "broken")["error"]["code"] == "bad_request"


def test_garbage_is_counted_and_dropped(serve, server, fleet):
    worker = serve()
    wire.send(server.redis, b"", b"\x00\xff garbage", wire.request(id="not an id"))
    server.redis.xadd("plyfleet:{scale}:requests", {"other": "field"})
    assert fleet.predict("scale", [1, 2, 3, 4])["total"] == 10
    assert worker.counters.errors == {"bad_request": 4}
    wait_until(lambda: fleet.info("scale").backlog == 0)
    assert server.redis.keys("*:reply:*") == []


def test_a_reply_key_of_the_wrong_type_harms_nobody_else(serve, server):
    serve()
    server.redis.set("plyfleet:{scale}:reply:taken", "a string")
    before, after = wire.request(), wire.request()
    wire.send(server.redis, before, wire.request(id="taken"), after)
    assert "outputs" in wire.reply(server.redis, before["id"])
    assert "outputs" in wire.reply(server.redis, after["id"])
    assert server.redis.xlen("plyfleet:{scale}:requests") == 0


def test_the_library_refuses_what_it_can_before_sending(serve, fleet):
    worker = serve(limits=Limits(max_message_bytes=1 << 20))
    row = [1, 2, 3, 4]
    for call, said in [
        (lambda: fleet.predict("scale", np.ones((70_000, 4))), "raise --max-message-mb"),
        (lambda: fleet.push_episode("scale", Episode([[np.nan] * 4], [1], [1])), "finite"),
        (lambda: fleet.predict("scale", row, select={"y": [0, 1, 1, 0]}), "booleans"),
        (lambda: fleet.submit("scale", row, select={"y": Sparse([0, 2], [1])}).result(), "rise"),
        (lambda: fleet.submit("scale", (n for n in row)).result(), "got object"),
        (lambda: fleet.predict("scale", row, priority="high"), "priority"),
        (lambda: fleet.predict("scale", row, timeout=0), "timeout"),
        (lambda: fleet.predict("scale}:private", row), "not a valid model name"),
        (lambda: fleet.push_episode("scale", Episode([row], [9], [1])), "actions"),
        (lambda: fleet.push_episode("scale", Episode([row], [1], [1, 1])), "returns"),
        (lambda: fleet.push_episode("scale", Episode([row], [1], [1], legal=[[0]])), "legal"),
    ]:
        with pytest.raises(BadRequest, match=said):
            call()
    assert (worker.counters.requests, fleet.info("scale").episode_backlog) == (0, 0)


def test_an_id_in_the_future_does_not_keep_replies_for_ever(serve, server):
    serve()
    request = wire.request()
    server.redis.xadd("plyfleet:{scale}:requests", {"body": msgpack.packb(request)}, f"{10**15}-0")
    key = f"plyfleet:{{scale}}:reply:{request['id']}"
    assert wait_until(lambda: server.redis.exists(key) and server.redis.ttl(key)) <= 20


def test_a_raised_limit_reaches_a_client_that_is_already_running(serve, fleet):
    large = np.ones((70_000, 4), np.float32)
    first = serve(given={"max_message_mb": 1})
    assert isinstance(fleet.submit("scale", large).exception(), BadRequest)
    first.stop()
    serve(given={"max_message_mb": 2})
    wait_until(lambda: not fleet.submit("scale", large).exception())
