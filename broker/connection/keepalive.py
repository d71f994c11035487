"""Who renews this process's leases while its own threads cannot run. By default, nobody."""

from collections.abc import Sequence
from typing import NamedTuple

from broker.connection.commands import Argument


class Renewal(NamedTuple):
    """A script, by its name, that this process runs every `period` seconds to show it is alive."""

    model: str
    script: str
    keys: Sequence[str]
    arguments: Sequence[Argument]
    period: float


class Keepalive:
    def cover(self, name: str, renewal: Renewal) -> None:
        """Say this at each renewal. Whenever the next is overdue, the last one is repeated."""

    def uncover(self, name: str) -> None:
        """Let it lapse."""

    def await_start(self) -> None:
        """Return once renewals are covered."""
