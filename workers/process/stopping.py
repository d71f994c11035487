"""How a role learns that it is to finish."""

import signal
import threading
from types import FrameType


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and Ctrl-C set. Call this from the main thread, before slow imports."""
    stop = threading.Event()

    def request_stop(number: int, frame: FrameType | None) -> None:
        # The handler may interrupt `stop.wait()` while that holds the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    return stop
