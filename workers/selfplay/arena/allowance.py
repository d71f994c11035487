"""Keeping to a share of the machine: work in bursts, and rest until each is paid for."""

import time
from collections.abc import Callable

_MOST_SAVED = 10.0  # also the opening balance, so that the first ratings come at once


class Allowance:
    """Seconds of one core's time, which accrue at `cores` a second."""

    def __init__(self, cores: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._cores, self._clock = cores, clock
        self._balance, self._updated = _MOST_SAVED, clock()

    @property
    def available(self) -> bool:
        self.spend(0)
        return self._balance > 0

    def spend(self, seconds: float) -> None:
        now = self._clock()
        earned = (now - self._updated) * self._cores
        self._balance, self._updated = min(self._balance + earned, _MOST_SAVED) - seconds, now
