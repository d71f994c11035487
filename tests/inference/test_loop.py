"""The batching loop, stepped by hand: what it reads, waits for and computes at each step."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from broker.queues.requests import RequestQueue
from broker.registry.directory import Limits
from broker.registry.store import Registry
from tests.support import wire
from tests.support.serving import FactorySource, Gate, Scale, manifest_of
from workers.inference.batcher import LOW_TURN
from workers.inference.counters import Counters
from workers.inference.dispatcher import Dispatcher
from workers.inference.loop import Loop
from workers.inference.versions import VersionCache

LOW = "requests:low"


class SteppedWorker:
    """batches: the first value of each row, for each batch so far."""

    def __init__(self, redis, queue, registry, max_batch, max_wait):
        gate, self._redis, self.counters = Gate(), redis, Counters()
        gate.open()
        self.batches = gate.batches
        source = FactorySource("scale", gate, max_batch=max_batch)
        self.cache = VersionCache(source, registry, lambda version: "auto")
        self.cache.open()
        dispatcher = Dispatcher("scale", self.cache, Limits(), self.counters)
        self.loop = Loop(queue, dispatcher, self.cache, max_wait)

    def send(self, *values, rows=1, stream="requests", **fields):
        """A request for each value."""
        fields = {"ttl_ms": 60_000} | fields
        requests = [wire.request(np.full((rows, 4), value), **fields) for value in values]
        wire.send(self._redis, *requests, stream=stream)
        return requests

    def answer(self, requests):
        """Step until that many more are done, and give their replies."""
        target = self.counters.requests + len(requests)
        for _ in range(200):
            if self.counters.requests < target:
                self.loop.step()
        self.loop.finish()
        return [wire.reply(self._redis, request["id"]) for request in requests]


@pytest.fixture
def stepped(server, transport):
    with ExitStack() as stack:

        def start(max_batch, max_wait=None):
            queue = stack.enter_context(RequestQueue(transport, "scale", 10_000, lease=60))
            registry = Registry(transport, "scale")
            return SteppedWorker(server.redis, queue, registry, max_batch, max_wait)

        yield start


@pytest.fixture
def pauses(monkeypatch):
    """The loop's clock moves only while it sleeps. Each sleep runs the next of `meanwhile`."""
    pauses = SimpleNamespace(seconds=0.0, meanwhile=[])

    def sleep(seconds):
        pauses.seconds += seconds
        if pauses.meanwhile:
            pauses.meanwhile.pop(0)()

    clock = SimpleNamespace(monotonic=lambda: pauses.seconds, sleep=sleep)
    monkeypatch.setattr("workers.inference.loop.time", clock)
    return pauses


def test_a_lone_request_runs_at_once(stepped, pauses):
    worker = stepped(max_batch=8)
    for value in range(3):
        worker.send(value)
        worker.loop.step()
        assert worker.batches[value:] == [[value]]
    assert pauses.seconds == 0


def test_a_backlog_is_served_in_order_and_in_full_batches_of_rows(stepped, pauses):
    worker = stepped(max_batch=32)
    replies = worker.answer(worker.send(*range(320), rows=2))
    assert all((wire.output(reply) == value).all() for value, reply in enumerate(replies))
    assert np.concatenate(worker.batches).tolist() == np.repeat(range(320), 2).tolist()
    assert [len(batch) for batch in worker.batches] == [32] * 20


def test_max_wait_holds_a_batch_until_it_is_full(stepped, pauses):
    worker = stepped(max_batch=3, max_wait=20.0)
    worker.send(1)
    pauses.meanwhile += [lambda: worker.send(2), lambda: None, lambda: worker.send(3)]
    worker.loop.step()
    assert worker.batches == [[1, 2, 3]]
    assert pauses.seconds < 1
    assert "3 requests, 3 rows in 1 batches" in worker.counters.describe()


def test_max_wait_holds_it_no_longer(stepped, pauses):
    worker = stepped(max_batch=3, max_wait=0.01)
    worker.send(1)
    worker.loop.step()
    assert (worker.batches, pauses.seconds) == ([[1]], pytest.approx(0.01))


def test_it_waits_a_moment_for_the_callers_that_it_has_just_answered(stepped, pauses):
    worker = stepped(max_batch=32)
    worker.send(*[0] * 8)
    worker.loop.step()
    worker.send(1)
    pauses.meanwhile.append(lambda: worker.send(*[2] * 7))
    worker.loop.step()
    assert worker.batches == [[0] * 8, [1] + [2] * 7]
    assert 0 < pauses.seconds < 0.001


def test_low_priority_neither_delays_normal_requests_nor_starves(stepped):
    worker = stepped(max_batch=2)
    worker.answer(worker.send(*[0] * 60, stream=LOW) + worker.send(*[1] * 60))
    order = "".join("n" if batch[0] else "l" for batch in worker.batches)
    while_both_wait = order[: order.rindex("n")]
    assert order.startswith("n")
    assert "ll" not in while_both_wait
    assert "n" * (LOW_TURN + 1) not in while_both_wait


def test_a_request_past_its_deadline_is_not_computed(stepped):
    worker = stepped(max_batch=8)
    requests = worker.send(5, ttl_ms=1) + worker.send(1)
    time.sleep(0.01)
    late, fresh = worker.answer(requests)
    assert (late["error"]["code"], "outputs" in fresh) == ("timeout", True)
    assert worker.batches == [[1]]


def test_a_request_for_a_version_that_is_not_loaded_holds_up_no_other(stepped, transport):
    worker = stepped(max_batch=8)
    Registry(transport, "scale").publish(manifest_of(Scale), b"3", label="trial")
    named = worker.send(1, version="trial")
    worker.send(2)
    while not worker.batches:
        worker.loop.step()
    assert worker.batches == [[2]]
    worker.cache.refresh()
    [reply] = worker.answer(named)
    assert (reply["version"], wire.output(reply).tolist()) == (1, [[3] * 4])


def test_finishing_answers_what_is_held_and_reads_no_more(stepped, server):
    worker = stepped(max_batch=4)
    [held] = worker.send(1, rows=10)
    worker.loop.step()
    worker.send(2)
    worker.loop.finish()
    assert worker.batches == [[1] * 4, [1] * 4, [1] * 2]
    assert wire.output(wire.reply(server.redis, held["id"])).shape == (10, 4)
    assert server.redis.xlen("plyfleet:{scale}:requests") == 1
    assert server.redis.xpending("plyfleet:{scale}:requests", "workers")["pending"] == 0
