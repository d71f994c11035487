"""Calls in flight on the caller's own thread."""

import time
from contextlib import closing

import numpy as np
import pytest

from broker import BadRequest, Client, Overloaded, Timeout, UnknownVersion
from broker.client.pipeline import Pipeline
from broker.registry.directory import Limits
from tests.support.proxy import Proxy
from tests.support.serving import Gate


def pipeline_of(client):
    return closing(Pipeline(client, "scale", "low", 0.05))


def test_each_call_gets_its_own_answer_whatever_befalls_the_others(serve, server):
    serve()
    random, flying, board = np.random.default_rng(0), [], np.zeros(4, np.float32)
    with Proxy(server.port) as proxy, Client(proxy.url) as client, pipeline_of(client) as pipeline:
        for number in range(300):
            board[:] = number  # one array for all, as a search has
            error = {1: BadRequest, 2: UnknownVersion}.get(number % 20)
            select = {"y": [9 if error is BadRequest else 1]}
            version = 7 if error is UnknownVersion else None
            flying.append((number, error, pipeline.submit(board, version=version, select=select)))
            if number % 50 == 49:
                proxy.cut()
            while len(flying) > random.integers(4):
                number, error, call = flying.pop(random.integers(len(flying)))
                if error:
                    with pytest.raises(error):
                        call.result()
                else:
                    assert call.result()["y"].tolist() == [number]
    assert proxy.accepted > 5


def test_a_wait_ends_without_an_answer_and_a_call_at_its_deadline(serve):
    gate = Gate()
    serve(factory=gate)
    with Client(timeout=1.0) as client, pipeline_of(client) as pipeline:
        late = pipeline.submit([1, 1, 1, 1])
        with pytest.raises(TimeoutError):
            late.result(0.01)
        assert not late.done()
        with pytest.raises(Timeout, match="1 worker"):
            late.result()
        gate.open()
        client.timeout = 30.0
        assert pipeline.submit([2, 2, 2, 2]).result()["total"] == 8


def test_only_the_calls_past_the_backlog_are_refused(serve, fleet):
    gate = Gate()
    serve(factory=gate, limits=Limits(max_backlog=3))
    with pipeline_of(fleet) as pipeline:
        calls = [pipeline.submit([n, 0, 0, 0]) for n in range(6)]
        for call in calls[3:]:
            with pytest.raises(Overloaded):
                call.result()
        assert not any(call.done() for call in calls[:3])
        gate.open()
        assert [call.result()["total"] for call in calls[:3]] == [0, 1, 2]


def test_time_between_waits_does_not_count(serve, server):
    serve()
    with Client(timeout=2.0) as client, pipeline_of(client) as pipeline:
        sent = [pipeline.submit([n, 0, 0, 0]) for n in range(3)]
        pipeline.wait()
        unsent = pipeline.submit([3, 0, 0, 0])
        time.sleep(2.2)
        for key in server.redis.keys("*:reply:*"):
            server.redis.delete(key)  # as they would expire
        assert [call.result()["total"] for call in [*sent, unsent]] == [0, 1, 2, 3]
