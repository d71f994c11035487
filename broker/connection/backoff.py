"""Whether to try again, and how soon. A call tries until its deadline, and a role until stopped."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from broker.connection.link import on_progress
from broker.wire.errors import AccessDenied, Disconnected, Overloaded

log = logging.getLogger(__name__)

T = TypeVar("T")
Errors = tuple[type[Exception], ...]
PASSING = (Disconnected, Overloaded)
"""The errors that go away by themselves."""


class Backoff:
    """Pauses that double from `first` to `longest` seconds. `tries` counts those since `reset`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.tries, self.pause = 0, 0.0

    def next_pause(self) -> float:
        self.tries += 1
        self.pause = min(2 * self.pause or self._first, self._longest)
        return self.pause

    def reset(self) -> None:
        self.tries, self.pause = 0, 0.0


class UntilDeadline(Backoff):
    """deadline: by `time.monotonic`. No pause goes past it."""

    def __init__(self, deadline: float) -> None:
        super().__init__(0.002, 0.25)
        self.deadline = deadline

    def next_pause(self) -> float:
        return max(0, min(super().next_pause(), self.deadline - time.monotonic()))

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self.deadline

    def wait(self) -> bool:
        """Pause, and say whether there is time for another try."""
        time.sleep(self.next_pause())
        return not self.expired

    def retry(self, call: Callable[[], T], passing: Errors) -> T:
        """`call`'s result, or its last error."""
        while True:
            try:
                return call()
            except passing:
                if not self.wait():
                    raise


class UntilStopped(Backoff):
    """Call `wait` after each failure and `reset` after each success. An outage is logged once.

    Either shows that the thread's loop has not hung.
    """

    def __init__(self, stop: threading.Event) -> None:
        super().__init__(0.02, 1.0)
        self._stop = stop

    def wait(self, error: Exception) -> None:
        on_progress.get()()
        if self.tries == 1:  # one failure alone is a routine reconnection
            log.warning("%s; trying again", error)
        self._stop.wait(self.next_pause())

    def reset(self) -> None:
        on_progress.get()()
        if self.tries > 1:
            log.info("recovered after %d tries", self.tries)
        super().reset()

    def retry(self, call: Callable[[], T], passing: Errors = PASSING) -> T | None:
        """`call`'s result, however long that takes; None if it fails once `stop` is set."""
        while True:
            try:
                result = call()
            except AccessDenied:
                raise
            except passing as error:
                if self._stop.is_set():
                    return None
                self.wait(error)
            else:
                self.reset()
                return result
