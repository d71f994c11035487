import asyncio
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from broker import AsyncClient, Episode, Overloaded, Timeout
from broker.registry.directory import Limits
from tests.support import wire
from tests.support.serving import Gate
from tests.support.waiting import wait_until

ROW = [1, 2, 3, 4]


def test_past_the_backlog_the_library_fails_at_once_and_nothing_is_dropped(serve, fleet):
    gate = Gate()
    serve(factory=gate, limits=Limits(max_backlog=5, max_episode_backlog=2))
    futures = [fleet.submit("scale", ROW) for _ in range(8)]
    assert all(isinstance(future.exception(), Overloaded) for future in futures[5:])
    for _ in range(3):
        with pytest.raises(Overloaded, match="too many requests"):
            fleet.predict("scale", ROW)
    low = fleet.submit("scale", ROW, priority="low")
    gate.open()
    assert [future.result()["total"] for future in (*futures[:5], low)] == [10] * 6
    assert fleet.predict("scale", ROW)["total"] == 10
    for _ in range(2):
        fleet.push_episode("scale", Episode([ROW], [0], [1]))
    with pytest.raises(Overloaded, match="too many episodes"):
        fleet.push_episode("scale", Episode([ROW], [0], [1]))


def test_the_excess_of_plain_clients_is_answered_as_overloaded(serve, server):
    serve(max_batch=4, limits=Limits(max_backlog=20))
    requests = [wire.request() for _ in range(200)]
    wire.send(server.redis, *requests)
    replies = [wire.reply(server.redis, request["id"]) for request in requests]
    codes = [reply.get("error", {}).get("code") for reply in replies]
    assert codes[:20] == [None] * 20
    assert set(codes) == {None, "overloaded"}
    assert codes.count("overloaded") > 150


def test_timeouts_and_cancellations_never_cross_replies(serve, fleet):
    gate = Gate()
    serve(factory=gate)
    with pytest.raises(Timeout, match="1 worker"):
        fleet.predict("scale", [1, 0, 0, 0], timeout=0.3)
    assert fleet.submit("scale", [2, 0, 0, 0]).cancel()

    async def main():
        async with AsyncClient(timeout=30) as client:
            calls = [
                client.submit("scale", [n, 0, 0, 0], timeout=0.3 if n % 3 == 1 else None)
                for n in range(300)
            ]
            timeouts = await asyncio.gather(*calls[1::3], return_exceptions=True)
            assert all(isinstance(outcome, Timeout) for outcome in timeouts)
            for call in calls[2::3]:
                call.cancel()
            gate.open()
            return [out["total"][0] for out in await asyncio.gather(*calls[::3])]

    assert asyncio.run(main()) == list(range(0, 300, 3))
    assert fleet.predict("scale", [3, 0, 0, 0])["total"] == 3
    assert fleet.submit("scale", [4, 0, 0, 0]).result()["total"] == 4


def test_a_slow_batch_is_left_alone_and_no_wait_loses_a_connection(serve, fleet, server):
    gate = Gate()
    for _ in range(3):  # one is always free to rescue
        serve(factory=gate)
    serve("idle")
    readers = wait_until(lambda: server.redis.zrange("plyfleet:{idle}:private:readers", 0, -1))
    concurrent = fleet.submit("scale", ROW)
    threading.Timer(8, gate.open).start()
    assert fleet.predict("scale", ROW)["total"] == concurrent.result()["total"] == 10
    assert sum(map(len, gate.batches)) == 2  # neither was sent again, or taken over
    assert server.redis.zrange("plyfleet:{idle}:private:readers", 0, -1) == readers


@pytest.mark.chaos
@pytest.mark.parametrize("backlog", [100, 10_000])
def test_ten_times_the_capacity_still_gets_most_of_it_in_time(plyfleet, server, backlog):
    model = f"scale={Path(__file__).with_name('fragile.py')}:Accelerator"
    plyfleet.start("worker", "--model", model, "--max-backlog", backlog).wait_for("serving version")

    async def in_time(client, rate, seconds, timeout):
        answered, sent, began = [], 0, time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            for _ in range(int(elapsed * rate) - sent):
                call = client.submit("scale", np.ones(4, np.float32), timeout=timeout)
                # Keeping the futures would stall this process in the garbage collector.
                call.add_done_callback(lambda call: answered.append(not call.exception()))
                sent += 1
            await asyncio.sleep(0.002)
        while len(answered) < sent:
            await asyncio.sleep(0.01)
        return sum(answered) / (seconds + timeout)

    async def main():
        async with AsyncClient() as client:
            began = time.monotonic()
            for _ in range(12):
                await asyncio.gather(*(client.submit("scale", ROW) for _ in range(96)))
            peak = 12 * 96 / (time.monotonic() - began)
            return peak, await in_time(client, 10 * peak, seconds=15, timeout=0.5)

    peak, overloaded = asyncio.run(main())
    print(
        f"backlog {backlog}: peak {peak:.0f}/s; in time at ten times that: {overloaded / peak:.2f}"
    )
    assert overloaded > 0.8 * peak
