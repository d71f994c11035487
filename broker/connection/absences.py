"""The shards that have lately failed this process, each watched by a thread until it is back."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from broker.connection.backoff import Backoff
from broker.wire.errors import FleetError

_FORGOTTEN_AFTER = 30.0  # seconds in which nobody asked


@dataclass
class _Absence:
    silent: bool
    asked: float


class Absences:
    """Shards go by their hash tags. Nobody but the watching thread waits for one that is away."""

    def __init__(self) -> None:
        self._away: dict[str, _Absence] = {}

    def __len__(self) -> int:
        return len(self._away)

    def __contains__(self, tag: str) -> bool:
        if absence := self._away.get(tag):
            absence.asked = time.monotonic()
        return absence is not None

    def is_silent(self, tag: str) -> bool:
        """Whether its server does not answer, where another's may only lack a worker."""
        absence = self._away.get(tag)
        return absence is not None and absence.silent and tag in self

    def note(self, tag: str, is_back: Callable[[], bool], silent: bool = False) -> None:
        absence = _Absence(silent, time.monotonic())
        if self._away.setdefault(tag, absence) is absence:
            watch = (tag, absence, is_back)
            threading.Thread(target=self._watch, args=watch, name="absence", daemon=True).start()

    def forget(self) -> None:
        self._away = {}

    def _watch(self, tag: str, absence: _Absence, is_back: Callable[[], bool]) -> None:
        backoff, away = Backoff(0.25, 1.0), self._away
        while time.monotonic() < absence.asked + _FORGOTTEN_AFTER:
            time.sleep(backoff.next_pause())
            try:
                if away is not self._away or is_back():
                    break
                absence.silent = False
            except FleetError:
                absence.silent = True
        del away[tag]
