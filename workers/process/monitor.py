"""A role and its operator: whether it is alive and ready, what it has counted, and when to end."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from workers.process.pulse import find_hang

if TYPE_CHECKING:
    from workers.process.scrape import Scrape

Check = Callable[[], str | None]
"""Says what is wrong, or None."""
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Monitor:
    """The role fills this in as it starts. All is called on other threads, and only when asked.

    hang: what liveness goes by. awaited: what readiness still waits for.
    exports: each writes its metrics on a scrape.
    """

    def __init__(self, role: str, stop: threading.Event) -> None:
        self.role, self.stop = role, stop
        self.hang: Check = find_hang
        self.awaited: Check = lambda: "starting"
        self.exports: list[Callable[[Scrape], None]] = []

    def set_ready(self) -> None:
        self.awaited = lambda: None

    def why_not_ready(self) -> str | None:
        return self.hang() or ("stopping" if self.stop.is_set() else self.awaited())


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and Ctrl-C set. Call this from the main thread, before slow imports."""
    stop = threading.Event()

    def request_stop(number: int, frame: FrameType | None) -> None:
        # The handler may interrupt `stop.wait()` while that holds the event's lock.
        threading.Thread(target=stop.set).start()

    for number in _SIGNALS:
        signal.signal(number, request_stop)
    return stop


@contextmanager
def exiting_at_once(stop: threading.Event) -> Iterator[None]:
    """For a slow start that holds nothing yet: a signal need not wait for its end."""
    before = {number: signal.signal(number, lambda *_: os._exit(0)) for number in _SIGNALS}
    if stop.is_set():
        os._exit(0)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
