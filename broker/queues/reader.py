"""A worker as a consumer of one shard's requests, and the lease that covers what it holds."""

import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from broker.connection.commands import Argument, Script
from broker.connection.keepalive import Renewal
from broker.connection.transport import Transport
from broker.queues.streams import OPEN_GROUPS
from broker.registry.presence import new_identity
from broker.wire.errors import FleetError
from broker.wire.keys import WORKER_GROUP, ShardKeys

RESCUE = Script("rescue")
_LEAVE, _RENEW = Script("leave"), Script("renew")
_numbers = itertools.count(1)


def renewal_period(lease: float) -> float:
    return min(lease / 4, 0.5)


class Reader:
    """Once it is closed, all that it held is rescued, perhaps by its successor."""

    def __init__(self, transport: Transport, keys: ShardKeys, lease: float) -> None:
        self.transport, self.keys, self.name = transport, keys, new_identity()
        self.number = next(_numbers)
        """What marks its deliveries."""
        self.period = renewal_period(lease)
        self.lengths: Sequence[int] = (0, 0)
        """Each stream's unanswered requests, as of the last answers sent."""
        self.readers = 1
        self.next_rescue = 0.0
        self._lease, self._closed, self._crashed = lease, threading.Event(), False
        transport.keepalive.await_start()
        transport.run(keys.tag, OPEN_GROUPS, keys.requests, [WORKER_GROUP])
        try:
            self._renew()
        except FleetError:
            transport.keepalive.uncover(self.name)
            raise
        self._renewer = threading.Thread(target=self._keep_lease, name="lease", daemon=True)
        self._renewer.start()

    def close(self, crashed: bool = False) -> None:
        self._crashed = crashed
        self._closed.set()

    def await_leaving(self, seconds: float) -> None:
        self._renewer.join(seconds)

    def rescue_arguments(self, claimant: str, most: int) -> tuple[list[str], list[Argument]]:
        return [*self.keys.requests, self.keys.readers], [WORKER_GROUP, claimant, most]

    def _renew(self) -> None:
        tag, keys, lease = self.keys.tag, [self.keys.readers], (self.name, int(self._lease * 1000))
        renewal = Renewal(tag, _RENEW.name, keys, lease, self.period)
        self.transport.keepalive.cover(self.name, renewal)
        seconds, micros, self.readers = self.transport.run(tag, _RENEW, keys, lease)
        self.redis_ahead = int(seconds) + int(micros) / 1e6 - time.monotonic()

    def _keep_lease(self) -> None:
        """On a thread of its own, so that a slow batch is not taken for a dead worker."""
        while not self._closed.wait(self.period):
            with suppress(FleetError):
                self._renew()
        self.transport.keepalive.uncover(self.name)
        if self._crashed:
            return  # like any death, it counts against the requests that were held
        with suppress(FleetError):  # leave no consumer behind
            keys = [*self.keys.requests, self.keys.readers]
            self.transport.run(self.keys.tag, _LEAVE, keys, [WORKER_GROUP, self.name])
            self.transport.run(self.keys.tag, RESCUE, *self.rescue_arguments("", 0))
