"""Waiting until a write would outlast a failover. Redis answers before it replicates."""

import time
from collections.abc import Callable

from broker.connection.backoff import Backoff
from broker.connection.link import Link
from broker.wire.errors import Disconnected, Unavailable

Confirm = Callable[[Link, int | None, float], bool]
"""Whether any failover would keep what a link wrote, given that so many replicas have it."""
ASK_FOR_REPLICAS = ("INFO", "replication")
_TICK = 0.1  # an idle server checks its timeouts this often


def count_replicas(link: Link, deadline: float) -> int | None:
    """Read the answer to `ASK_FOR_REPLICAS`. None if the server, or this user's ACL, refuses it."""
    try:
        return int(link.receive(deadline).count(b"state=online"))
    except Disconnected:
        raise
    except Unavailable:
        return None


def await_replicas(
    link: Link, replicas: int | None, confirm: Confirm | None, deadline: float
) -> None:
    """Return once a replica has all that `link` wrote, or there are none. It asks for all."""
    # Before Redis 7.2, each WAIT is for all writes so far, which a distant replica lags behind.
    backoff = Backoff(0.25, 4.0)
    while True:
        copies, seconds = replicas, backoff.next_pause()
        if replicas:
            wait_ms = max(1, int(min(seconds, deadline - time.monotonic()) * 1000))
            link.send([("WAIT", replicas, wait_ms)], deadline)
            copies = link.receive(deadline + 2 * _TICK, blocks=seconds)
        if (copies or not replicas) and (not confirm or confirm(link, copies, deadline)):
            return
        time.sleep(max(0, min(_TICK, deadline - time.monotonic())))
        if time.monotonic() >= deadline:
            raise Disconnected(f"Redis at {link.where} took it, but no replica has confirmed that")
        link.send([ASK_FOR_REPLICAS], deadline)
        replicas = count_replicas(link, deadline + _TICK)
