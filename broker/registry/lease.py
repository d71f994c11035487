"""The right to be a model's one trainer."""

import math
import threading
from contextlib import suppress

from broker.connection.commands import Script
from broker.connection.keepalive import Renewal
from broker.connection.transport import Transport
from broker.registry.presence import new_identity
from broker.wire.errors import FleetError, Unavailable

_LEASE = Script("lease")


class LeaseLost(Unavailable):
    def __init__(self, model: str) -> None:
        super().__init__(f"this trainer no longer holds the lease of {model!r}")


class Lease:
    """Scripts that ack or publish compare `token` with the key, so a lapsed holder can do neither.

    A lapsed lease is never renewed: its holder must `acquire` again, and catch up with whatever
    another trainer did meanwhile.
    """

    def __init__(self, transport: Transport, model: str, seconds: float = 5.0) -> None:
        self.token = new_identity()
        self._transport, self._model, self._seconds = transport, model, seconds
        self._key = transport.keys(model).trainer
        self._released = threading.Event()

    def acquire(self) -> bool:
        """Take the lease if it is free or ours. A thread then renews it until `release`."""
        if not self._run("take"):
            return False
        self._released.set()
        self._released = released = threading.Event()
        threading.Thread(target=self._renew, args=(released,), name="lease", daemon=True).start()
        return True

    def release(self) -> None:
        self._released.set()
        with suppress(FleetError):  # it lapses by itself
            self._run("release", timeout=1.0)

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(self._seconds / 5):
            with suppress(FleetError):
                if not self._run("renew"):
                    return

    def _run(self, action: str, timeout: float = math.inf) -> bool:
        keepalive, keys, life = self._transport.keepalive, [self._key], int(self._seconds * 1000)
        if action == "release":
            keepalive.uncover(self.token)
        else:  # to renew a lease that is not ours does nothing
            arguments = (self.token, "renew", life)
            keepalive.cover(
                self.token, Renewal(self._model, _LEASE.name, keys, arguments, self._seconds / 5)
            )
        arguments = (self.token, action, life)
        return bool(self._transport.run(self._model, _LEASE, keys, arguments, timeout))
