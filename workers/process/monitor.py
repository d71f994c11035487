"""What a role tells its operator: whether it is alive and ready, and what it has counted."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from workers.process.pulse import find_hang

if TYPE_CHECKING:
    from workers.process.scrape import Scrape

Check = Callable[[], str | None]
"""Says what is wrong, or None."""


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
