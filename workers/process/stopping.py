"""How a role learns that it is to finish."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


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
