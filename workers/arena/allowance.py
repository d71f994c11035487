"""Keeping to a share of the machine: work in bursts, and rest until each is paid for."""

import time
from collections.abc import Callable

_MOST_SAVED = 10.0  # also the opening balance, so that the first ratings come at once


class Allowance:
    """Seconds of one core's time, which accrue at `cores` a second."""

    def __init__(self, cores: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._cores, self._clock = cores, clock
        self._balance, self._updated = _MOST_SAVED, clock()

    def permits(self, urgent: bool) -> bool:
        """Urgent work needs only that nothing is owed. Other work leaves the savings to it."""
        self.spend(0)
        return self._balance > 0 if urgent else self._balance >= _MOST_SAVED

    def spend(self, seconds: float) -> None:
        now = self._clock()
        earned = (now - self._updated) * self._cores
        self._balance, self._updated = min(self._balance + earned, _MOST_SAVED) - seconds, now
