"""What plain use of redis-py costs, for `plyfleet bench` to compare a lone request with."""

import time

import redis

from broker.client.calls import new_id
from broker.connection.transport import Transport


def time_set_and_get(transport: Transport, model: str, seconds: float) -> list[float]:
    """The seconds that each SET and its GET took; none on a Cluster or through Sentinel."""
    if "+" in transport.where.partition(":")[0]:
        return []
    key, times = transport.keys(model).reply(new_id()), []
    with redis.Redis.from_url(transport.url) as server:
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            server.set(key, b"x" * 64)
            server.get(key)
            times.append(time.perf_counter() - began)
        server.delete(key)
    return times
