"""The limits agree with Redis's memory, and a server that would lose data is refused."""

import numpy as np
import pytest

from broker import BadRequest, Client, Overloaded, TensorSpec
from broker.connection.memory import OVERDRAFT_BYTES
from tests.support import wire
from tests.support.doubler import start_worker
from tests.support.servers import on_a_real_server
from tests.support.serving import Scale
from tests.support.waiting import wait_until

MB = 1 << 20
DOUBLER = "double=tests.support.doubler:Doubler"


class Swelling(Scale):
    """Its reply has as many megabytes as the request's first number says."""

    outputs = {"y": TensorSpec("uint8", (None,))}

    def predict(self, batch):
        return {"y": np.ones((len(batch["x"]), int(batch["x"][0, 0] * MB)), np.uint8)}


def swell(fleet, megabytes):
    return fleet.predict("scale", [megabytes, 0, 0, 0])["y"].size / MB


def test_a_reply_of_a_size_that_no_signature_shows_is_held_to_the_limit(server, serve, fleet):
    server.redis.config_set("maxmemory", 280 * MB)
    worker = serve("scale", Swelling)
    assert swell(fleet, 70) == 70
    with pytest.raises(
        BadRequest, match=f"the limit is {70 * MB:,}; .* or raise Redis's maxmemory"
    ):
        swell(fleet, 71)
    assert swell(fleet, 1) == 1
    assert worker.counters.errors == {"bad_request": 1}


@pytest.mark.parametrize("megabytes", [0.25, 6])
def test_replies_that_nobody_collects_cannot_outgrow_the_cap(server, serve, fleet, megabytes):
    cap = 32 * MB
    server.redis.config_set("maxmemory", cap)
    asked = [[megabytes, 0, 0, 0]]
    requests = [wire.request(asked, ttl_ms=600_000) for _ in range(int(8 * cap / MB / megabytes))]
    wire.send(server.redis, *requests)
    serve("scale", Swelling, max_batch=len(requests))
    wait_until(lambda: fleet.info("scale").backlog == 0)
    assert server.redis.info("memory")["used_memory_peak"] < 5 * cap
    with pytest.raises(Overloaded):
        swell(fleet, 1)

    replies = [wire.reply(server.redis, request["id"]) for request in requests]
    assert [reply["id"] for reply in replies] == [request["id"] for request in requests]
    assert {reply.get("error", {}).get("code") for reply in replies} == {None, "overloaded"}
    assert sum("outputs" in reply for reply in replies) * megabytes * MB <= cap + OVERDRAFT_BYTES
    wait_until(lambda: server.redis.info("memory")["used_memory"] < cap / 2)
    assert swell(fleet, 1) == 1


@on_a_real_server
@pytest.mark.parametrize(
    "role",
    [
        f"worker --model {DOUBLER}",
        f"up --model {DOUBLER}",
        "trainer --model tictactoe",
        "selfplay --model tictactoe",
        "arena --model tictactoe",
        "gateway --port 0",
        "shm /plyfleet-none /plyfleet-none --model tictactoe",
    ],
    ids=lambda role: role.split()[0],
)
def test_a_role_refuses_a_server_that_may_evict_any_key(server, plyfleet, role):
    server.redis.config_set("maxmemory-policy", "allkeys-lru")
    refused = plyfleet.run(*role.split(), check=False)
    assert refused.returncode == 1
    last = refused.stderr.splitlines()[-1]
    assert last.startswith("error: Redis's maxmemory-policy is allkeys-lru")
    assert "CONFIG SET maxmemory-policy noeviction" in last
    assert not server.redis.keys("*:catalog")


@on_a_real_server
def test_a_worker_also_refuses_one_that_comes_late(server, plyfleet):
    server.kill()
    worker = start_worker(plyfleet, server.url).wait_for("trying again")
    server.arguments = ["--maxmemory-policy", "allkeys-random"]
    server.start()
    assert worker.wait() == 1
    assert "allkeys-random" in worker.log


def test_one_that_evicts_only_what_expires_draws_a_warning(server, plyfleet):
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    warned = start_worker(plyfleet, server.url).wait_for("serving version")
    with Client(server.url) as fleet:
        assert fleet.predict("double", [1, 1, 1, 1])["y"][0] == 2
    assert "WARNING Redis's maxmemory-policy is volatile-lru" in warned.log


def test_a_message_limit_that_the_server_has_no_room_for_is_refused(server, plyfleet):
    server.redis.config_set("maxmemory", 512 * MB)
    refused = plyfleet.start("worker", "--model", DOUBLER, "--max-message-mb", 129)
    assert refused.wait() == 1
    assert "maxmemory is 516 MB, and this one's is 512 MB" in refused.log
    plyfleet.start("worker", "--model", DOUBLER, "--max-message-mb", 128).wait_for(
        "serving version"
    )
