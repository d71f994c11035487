"""`up`'s word for the roles that it is starting, which take seconds to have a heartbeat."""

from collections.abc import Collection
from contextlib import ExitStack

from broker.connection.transport import Transport
from broker.registry.presence import Heartbeat, Member
from broker.registry.stats import UpStats
from workers.process.supervisor import Child


class StartingRoles:
    """Of one model. It has a heartbeat for only as long as there are any."""

    def __init__(self, transport: Transport, model: str) -> None:
        self._transport, self._model = transport, model
        self._roles: tuple[str, ...] = ()
        self._beating = ExitStack()
        self._heard: set[int | None] = set()

    def unheard(
        self, children: Collection[tuple[str, Child]], members: Collection[Member]
    ) -> set[str]:
        """The roles of those that run and have never had a heartbeat. One that has died, or has
        fallen silent, is not starting."""
        running = {child.process.pid: role for role, child in children if child.restart_at is None}
        self._heard = (self._heard | {member.pid for member in members}) & running.keys()
        return {role for pid, role in running.items() if pid not in self._heard}

    def tell(self, roles: Collection[str]) -> None:
        before, self._roles = self._roles, tuple(sorted(roles))
        if not roles:
            self._beating.close()
        elif self._roles != before:
            if not before:
                self._heartbeat = Heartbeat(self._transport, self._model, "up", self._stats)
                self._beating.enter_context(self._heartbeat)
            self._heartbeat.beat()

    def _stats(self) -> UpStats:
        return UpStats(starting=self._roles)
