"""While an accelerator runs one batch, the last is answered and the next is read."""

import threading

import numpy as np
import pytest

from broker import ModelError
from tests.support import wire
from tests.support.serving import Scale
from tests.support.waiting import wait_until
from workers.inference.dispatcher import Dispatcher


class Offloaded(Scale):
    device = "cuda"

    def predict(self, batch):
        threading.Event().wait(0.002)
        if (batch["x"] < 0).any():
            raise ValueError("negative")
        return super().predict(batch)


@pytest.fixture
def concluders(monkeypatch):
    """The thread that answered each batch."""
    names, conclude = [], Dispatcher.conclude

    def noting(*arguments):
        names.append(threading.current_thread().name.partition("_")[0])
        return conclude(*arguments)

    monkeypatch.setattr(Dispatcher, "conclude", noting)
    return names


def test_a_batch_is_answered_while_the_next_runs_on_the_model_s_own_thread(serve, server):
    threads, answered_meanwhile = set(), []

    class Watching(Offloaded):
        def setup(self):
            threads.add(threading.current_thread())

        def predict(self, batch):
            threads.add(threading.current_thread())
            if (number := int(batch["x"][0, 0])) in range(1, 20):
                key = f"plyfleet:{{scale}}:reply:{requests[number - 1]['id']}"
                answered_meanwhile.append(wait_until(lambda: server.redis.exists(key)) or True)
            return super().predict(batch)

    requests = [{**wire.request(np.full((4, 4), n)), "ttl_ms": 60_000} for n in range(20)]
    wire.send(server.redis, *requests)
    serve(factory=Watching, max_batch=4)
    assert (wire.output(wire.reply(server.redis, requests[-1]["id"])) == 19).all()
    assert (len(answered_meanwhile), len(threads)) == (19, 1)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_every_request_gets_its_own_answer_once_and_a_bad_one_fails_alone(
    serve, fleet, concluders, device
):
    random, calls = np.random.default_rng(0), []
    worker = serve(factory=type("Placed", (Offloaded,), {"device": device}), max_batch=8)
    for number in range(90):
        x = random.random((random.choice([2, 5, 8, 30, 70]), 4), np.float32)
        x[random.integers(len(x)), 0] *= -1 if number % 9 == 4 else 1
        select = {"y": [[3, 0]] * len(x)} if number % 2 else None
        priority = "low" if number % 5 == 0 else "normal"
        calls.append((x, select, fleet.submit("scale", x, select=select, priority=priority)))
    for x, select, future in calls:
        if (x < 0).any():
            with pytest.raises(ModelError, match="negative"):
                future.result()
        elif select:
            assert future.result()["y"].values.tolist() == x[:, [3, 0]].ravel().tolist()
        else:
            assert future.result()["y"].tolist() == x.tolist()
    assert (worker.counters.requests, worker.counters.errors.total()) == (90, 10)
    assert ("overlap" in concluders) == (device == "cuda")


def test_a_lone_call_stays_on_one_thread(serve, fleet, concluders):
    serve(factory=Offloaded, max_batch=8)
    for rows in (1, 8, 8, 1):
        fleet.predict("scale", np.ones((rows, 4), np.float32))
    assert concluders == ["server"] * 4


def test_a_worker_that_stops_answers_the_batches_that_are_under_way(serve, server, concluders):
    requests = [{**wire.request(np.ones((4, 4))), "ttl_ms": 60_000} for _ in range(1500)]
    wire.send(server.redis, *requests)
    worker = serve(factory=Offloaded, max_batch=4)
    wait_until(lambda: "overlap" in concluders)
    worker.stop()
    stream = "plyfleet:{scale}:requests"
    assert server.redis.xpending(stream, "workers")["pending"] == 0
    assert 0 < server.redis.xlen(stream) == len(requests) - worker.counters.requests
