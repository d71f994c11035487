"""The gateway's picture of the fleet, kept fresh so that a request need not ask Redis for it."""

import asyncio
import copy
from collections.abc import Iterable

from broker.client.lookup import Lookup
from broker.client.session import in_thread
from broker.connection.transport import Transport
from broker.registry.directory import Directory, ModelInfo
from broker.registry.presence import check_disk, not_served
from broker.registry.shards import count_shards
from broker.wire.errors import (
    AccessDenied,
    Disconnected,
    FleetError,
    Unavailable,
    UnknownModel,
    brief,
)
from broker.wire.keys import is_name

_POLL_SECONDS = 0.5
_LOOK_SECONDS = 2.0
_TURN_SECONDS = 0.05  # after which a slow look no longer holds up the next

Entry = ModelInfo | FleetError
"""A model, or why it has no signature yet."""


class ModelCache:
    """Good news may be one poll old. A request is refused only after a fresh look.

    In a Cluster, each model and the list of them can be out of reach alone, so each has its own
    look. Only the poll waits for what was out of reach last time.

    lookup: its client's, which is told of each model's shards before the first may go away.
    """

    def __init__(self, transport: Transport, lookup: Lookup) -> None:
        self._lookup = lookup
        self._transport, self._directory = transport, Directory(transport, _LOOK_SECONDS)
        self._names: list[str] = []
        self._list_trouble: FleetError | None = Unavailable("the gateway is starting")
        self._entries: dict[str, Entry] = {}
        self._looks: dict[str | None, asyncio.Task[None]] = {}

    @property
    def trouble(self) -> FleetError | None:
        """Why no part of Redis can be used, if none can."""
        if self._list_trouble and all(map(self.is_away, self._names)):
            return self._list_trouble
        return None

    @property
    def listed(self) -> list[str]:
        """The models' names, as last heard."""
        return self._names

    def is_away(self, name: str) -> bool:
        return isinstance(self._entries.get(name), Disconnected | AccessDenied)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.wait([self._look(None)], timeout=_TURN_SECONDS)
            await self._look_in_turn(self._names)

    async def start(self) -> None:
        await self._look(None)

    async def entries(self) -> dict[str, Entry]:
        await self._refresh_list()
        if looks := await self._look_in_turn([n for n in self._names if not self.is_away(n)]):
            await asyncio.wait(looks)
        self._check_redis()
        return {name: self._entries[name] for name in self._names if name in self._entries}

    async def names(self, wanted: Iterable[str] = ()) -> list[str]:
        """The known models, looked up afresh if there are none or one of `wanted` is missing."""
        if not self._names or not set(wanted) <= set(self._names):
            await self._refresh_list()
        if self._list_trouble and not (self._names and self.trouble):
            await self._find_unlisted(wanted)
        self._check_redis()
        return self._names

    async def registered(self, name: str, *, afresh: bool = False) -> ModelInfo:
        entry = self._entries.get(name)
        if isinstance(entry, ModelInfo) and entry.workers and not afresh:
            return entry
        if name in await self.names([name]) and not self.is_away(name):
            await asyncio.shield(self._look(name))
        if (entry := self._entries.get(name)) is None:
            raise UnknownModel(unknown(name, self._names))
        if isinstance(entry, FleetError):
            raise copy.copy(entry)
        return entry

    async def serving(self, name: str, *, afresh: bool = False) -> ModelInfo:
        info = await self.registered(name, afresh=afresh)
        if not info.workers:
            raise not_served(name, info.members)
        return info

    def _check_redis(self) -> None:
        if trouble := self.trouble:
            raise copy.copy(trouble)

    async def _refresh_list(self) -> None:
        if not self._list_trouble:
            await asyncio.shield(self._look(None))

    async def _find_unlisted(self, wanted: Iterable[str]) -> None:
        """Without the list, a model can still be found by its name, but none ruled out."""
        for name in wanted:
            if name not in self._names and is_name(name):
                entry = await in_thread(self._entry, name)
                if not isinstance(entry, ModelInfo):
                    raise copy.copy(self._list_trouble or entry)
                self._names, self._entries[name] = sorted({*self._names, name}), entry

    async def _look_in_turn(self, names: list[str]) -> list[asyncio.Task[None]]:
        """In turn, so that one connection serves them all."""
        looks = []
        for name in names:
            looks.append(self._look(name))
            await asyncio.wait(looks[-1:], timeout=_TURN_SECONDS)
        return looks

    def _look(self, name: str | None) -> asyncio.Task[None]:
        """One look at a model or at the list, shared by all who want one meanwhile."""
        if name not in self._looks:
            self._looks[name] = asyncio.create_task(self._refresh(name))
        return self._looks[name]

    async def _refresh(self, name: str | None) -> None:
        try:
            if name is None:
                self._names, self._list_trouble = await in_thread(self._directory.names), None
                self._entries = {n: self._entries[n] for n in self._names if n in self._entries}
            else:
                self._entries[name] = await in_thread(self._entry, name)
        except FleetError as error:
            self._list_trouble = error
        finally:
            del self._looks[name]

    def _entry(self, name: str) -> Entry:
        try:
            if info := self._directory.find(name):
                self._lookup.route(name).describe(info)
            if not (info and info.workers):
                check_disk(self._transport, name, _LOOK_SECONDS)
            return info or not_served(name, self._directory.members(name))
        except Disconnected as error:
            known = self._entries.get(name)
            return known if isinstance(known, ModelInfo) and self._has_other_shard(known) else error
        except FleetError as error:
            return error

    def _has_other_shard(self, info: ModelInfo) -> bool:
        """Only the first shard describes a model, but any that answers can serve it."""
        others = [shard for shard in info.shards[1:] if not shard.closing]
        counted = others and count_shards(self._transport, info.name, others, _LOOK_SECONDS)
        return any(shard.backlog for shard in counted)


def unknown(name: str, known: list[str]) -> str:
    return f"there is no model {brief(name)}; known: {', '.join(known) or 'none'}"
