"""Hearing at once that a catalog changed. Bumps can be lost, so listeners also poll."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

from broker.connection.backoff import Backoff
from broker.connection.link import NOTHING
from broker.connection.transport import Transport
from broker.wire.errors import FleetError

_PAUSE = 1.0
_RESUBSCRIBE_AFTER = 30  # quiet pauses, since a connection that died silently looks the same


def send_bump(transport: Transport, model: str) -> None:
    """With no change: a worker also answers a bump with a heartbeat."""
    transport.execute(model, "PUBLISH", transport.keys(model).bump, "", timeout=_PAUSE)


def listen_for_bumps(
    transport: Transport, model: str, heard: Callable[[], None], stop: threading.Event
) -> None:
    """Call `heard` at each bump, until `stop` is set."""
    backoff = Backoff(0.1, _PAUSE)
    while not stop.is_set():
        with suppress(FleetError), closing(transport.connect(model)) as link:
            link.call([("SUBSCRIBE", transport.keys(model).bump)])
            backoff.reset()
            quiet = 0
            while quiet < _RESUBSCRIBE_AFTER and not stop.is_set():
                quiet = 0 if link.readable(_PAUSE) else quiet + 1
                link.fill()
                while link.take() is not NOTHING:
                    heard()
            continue
        stop.wait(backoff.next_pause())
