"""The gateway's picture of the fleet, kept fresh so that a request need not ask Redis for it."""

import asyncio
import copy
from collections.abc import Iterable

from broker.client.session import in_thread
from broker.connection.transport import Transport
from broker.registry.directory import Directory, ModelInfo
from broker.registry.presence import Member
from broker.wire.errors import (
    AccessDenied,
    Disconnected,
    FleetError,
    Unavailable,
    UnknownModel,
    brief,
)

_POLL_SECONDS = 0.5
_LOOK_SECONDS = 2.0

Entry = ModelInfo | FleetError
"""A model, or why it has no signature yet."""


class Roster:
    """Good news may be one poll old. A request is refused only after a fresh look."""

    def __init__(self, transport: Transport) -> None:
        self.trouble: FleetError | None = Unavailable("the gateway is starting")
        self._directory = Directory(transport, _LOOK_SECONDS)
        self._entries: dict[str, Entry] = {}
        self._serving: dict[str, ModelInfo] = {}
        self._look: asyncio.Task[None] | None = None

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.step()

    async def step(self) -> None:
        """One look at Redis, shared by all who want one meanwhile."""
        if self._look is None or self._look.done():
            self._look = asyncio.create_task(self._refresh())
        await asyncio.shield(self._look)

    async def entries(self) -> dict[str, Entry]:
        if not self.trouble:  # in an outage only the poll waits for Redis
            await self.step()
        if self.trouble:
            raise copy.copy(self.trouble)
        return self._entries

    async def names(self, wanted: list[str] | None = None) -> list[str]:
        """The known models, looked up afresh if there are none or one of `wanted` is missing."""
        if self.trouble or not self._entries or not self._entries.keys() >= set(wanted or ()):
            await self.entries()
        return list(self._entries)

    async def registered(self, name: str) -> ModelInfo:
        if info := self._serving.get(name):
            return info
        entries = await self.entries()
        if name not in entries:
            raise UnknownModel(unknown(name, list(entries)))
        if isinstance(entry := entries[name], FleetError):
            raise copy.copy(entry)
        return entry

    async def serving(self, name: str) -> ModelInfo:
        info = await self.registered(name)
        if name not in self._serving:
            raise why_not_served(name, info.members)
        return info

    async def _refresh(self) -> None:
        try:
            self._entries, self.trouble = await in_thread(self._read), None
        except FleetError as error:
            self._entries, self.trouble = {}, error
        self._serving = {
            name: entry
            for name, entry in self._entries.items()
            if isinstance(entry, ModelInfo) and entry.workers
        }

    def _read(self) -> dict[str, Entry]:
        return {name: self._entry(name) for name in self._directory.names()}

    def _entry(self, name: str) -> Entry:
        try:
            return self._directory.find(name) or why_not_served(name, self._directory.members(name))
        except (Disconnected, AccessDenied):
            raise
        except FleetError as error:  # one damaged model leaves the others serving
            return error


def unknown(name: str, known: list[str]) -> str:
    return f"there is no model {brief(name)}; known: {', '.join(known) or 'none'}"


def why_not_served(name: str, members: Iterable[Member]) -> Unavailable:
    workers = [member.stats for member in members if member.role == "worker"]
    if any(stats.get("state") == "loading" for stats in workers):
        return Unavailable(f"{name!r} is still loading; try again shortly")
    if any(stats.get("state") == "hung" for stats in workers):
        return Unavailable(f"the worker that served {name!r} has hung; restart it")
    if workers:
        return Unavailable(f"{name!r} failed to load: {workers[0].get('error')}")
    return Unavailable(
        f"no worker is serving {name!r}; start one with `plyfleet worker --model {name}`"
    )
