"""Outliving Redis's absence, without spinning and without flooding the log."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

from broker.wire.errors import Disconnected, FleetError, Overloaded
from workers.process.pulse import beat

log = logging.getLogger(__name__)

T = TypeVar("T")
PASSING = (Disconnected, Overloaded)
"""The errors that go away by themselves."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class Outage:
    """Call `wait` after each failure and `end` after each success. An outage is logged once.

    Either shows that the loop has not hung.
    """

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._failures = 0

    def wait(self, error: FleetError) -> None:
        beat()
        self._failures += 1
        if self._failures == 2:  # one failure alone is a routine reconnection
            log.warning("%s; trying again", error)
        self._stop.wait(min(_FIRST_PAUSE * 2 ** min(self._failures - 1, 10), _LONGEST_PAUSE))

    def end(self) -> None:
        beat()
        if self._failures > 1:
            log.info("recovered after %d tries", self._failures)
        self._failures = 0


def patiently(call: Callable[[], T], stop: threading.Event) -> T | None:
    """`call`'s result, however long Redis is away or full; None if `stop` is set meanwhile."""
    outage = Outage(stop)
    while True:
        try:
            result = call()
        except PASSING as error:
            if stop.is_set():
                return None
            outage.wait(error)
        else:
            outage.end()
            return result
