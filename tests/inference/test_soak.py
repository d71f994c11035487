"""A million requests and 200 swaps leave Redis and the worker as they were."""

import asyncio
from contextlib import closing

import numpy as np
import psutil
import pytest

from broker import AsyncClient
from broker.registry.store import Registry
from tests.support import wire
from tests.support.waiting import wait_until
from workers.models.formats.weights import weights_of
from workers.models.sources.opening import open_source
from workers.models.sources.specs import ModelSpec

SWAPS, REQUESTS_A_SWAP, ABANDONED = 200, 5000, 250
BOARD = np.zeros((2, 3, 3), np.uint8)


def resident_kb(pid):
    """Of a process and all its descendants."""
    process = psutil.Process(pid)
    return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]) >> 10


def redis_state(server):
    """The keys, and the bytes in use, apart from the kept versions."""
    wait_until(lambda: not server.redis.keys("*:reply:*"), what="abandoned replies to expire")
    versions = server.redis.keys("*:weights:*") + server.redis.keys("*:catalog")
    kept = sum(server.redis.memory_usage(key, samples=0) for key in versions)
    return set(server.redis.keys()) - set(versions), server.redis.info()["used_memory"] - kept


@pytest.mark.chaos
def test_memory_and_keys_return_to_their_baseline(plyfleet, server, transport, fleet):
    worker = plyfleet.start("worker", "--model", "tictactoe").wait_for("serving version")
    registry = Registry(transport, "tictactoe")
    seed = registry.catalog().latest
    with closing(open_source(ModelSpec("tictactoe"))) as source:
        network = source.keras_model(seed, registry.weights(seed))

    async def swap_under_load(swaps):
        async with AsyncClient(timeout=60) as client:
            for _ in range(swaps):
                bias = network.trainable_variables[-1]
                bias.assign(bias + 0.001)
                number = registry.publish(seed.manifest, weights_of(network)).latest.number
                inputs = {"board": wire.tensor([BOARD], "uint8")}
                abandoned = (wire.request(inputs=inputs, ttl_ms=2000) for _ in range(ABANDONED))
                wire.send(server.redis, *abandoned, model="tictactoe")
                calls = range(REQUESTS_A_SWAP - ABANDONED)
                await asyncio.gather(*(client.submit("tictactoe", BOARD) for _ in calls))
                wait_until(lambda: fleet.predict("tictactoe", BOARD).version == number)  # noqa: B023

    asyncio.run(swap_under_load(10))  # until the worker keeps as many versions as it ever will
    (keys, used), resident = redis_state(server), resident_kb(worker.pid)
    asyncio.run(swap_under_load(SWAPS))
    (keys_after, used_after), resident_after = redis_state(server), resident_kb(worker.pid)
    print(
        f"Redis: {len(keys)} keys and {used:,} bytes, then {len(keys_after)} and {used_after:,}; "
        f"worker: {resident:,} kB, then {resident_after:,} kB"
    )
    assert keys_after == keys
    assert used_after < used + (512 << 10)  # its allocator and statistics wander a little
    assert resident_after < 1.1 * resident
