"""A worker's part in giving a model its shards, each on a server of its own."""

import json
import logging
import threading
from collections.abc import Mapping

from broker.connection.cluster import SlotMap
from broker.connection.commands import Argument, Script, pairs
from broker.connection.transport import Transport
from broker.registry.catalog import STORE_FORMAT
from broker.registry.directory import Limits
from broker.registry.shards import SERVER_FIELD, listed_shards
from broker.wire.keys import FIRST_SHARD, shard_tag

log = logging.getLogger(__name__)

_OPEN, _CLOSE = Script("open_shard"), Script("close_shard")
_LIFE_MS = 5_000
_NUMBERS_TRIED = 4096  # enough to find any server with a hundredth of the slots
_FIELDS = ("shards", "share", "read_at", f"{SERVER_FIELD}{FIRST_SHARD}")


def choose_shards(slots: SlotMap, model: str, wanted: int) -> dict[int, str]:
    """The lowest numbers whose slots lie on different servers, each with its server's address.

    It depends on nothing but its arguments, so workers agree without a word to each other.
    """
    chosen: dict[str, int] = {}
    wanted = min(wanted, len(slots.servers))
    for number in range(_NUMBERS_TRIED):
        owner = slots.owner(shard_tag(model, number))
        if owner or number == FIRST_SHARD:
            chosen.setdefault(f"{owner.host}:{owner.port}" if owner else "", number)
        if len(chosen) >= wanted:
            break
    return {number: server for server, number in chosen.items()}


class Placement:
    """One thread calls `refresh`, and one for each shard calls `tend`, about once a second."""

    def __init__(self, transport: Transport, model: str) -> None:
        self.shares: Mapping[int, int] = {FIRST_SHARD: Limits.max_backlog}
        """The shards in use, each with its part of the backlog's limit."""
        self.read = frozenset(self.shares)
        """Those, and the ones that are closing."""
        self._transport, self._model, self._info = transport, model, transport.keys(model).info
        self._lock = threading.Lock()
        self._said: object = (1, [FIRST_SHARD])

    @property
    def is_spread(self) -> bool:
        return len(self.read) > 1

    def refresh(self, wanted: int) -> None:
        """Follow the number that is wanted and the Cluster's slots, and tell clients."""
        transport, servers = self._transport, {FIRST_SHARD: ""}
        if transport.is_cluster:
            if wanted > 1:
                servers = choose_shards(transport.slots(self._model), self._model, wanted)
            self._post(servers)
        if (wanted, list(servers)) != self._said:
            self._said = wanted, list(servers)
            self._report(wanted, servers)

    def tend(self, shard: int) -> bool:
        """Keep a shard open, or see it closed. False once it is gone."""
        transport, shares = self._transport, self.shares
        keys, listed = transport.shard_keys(self._model, shard), json.dumps(list(shares))
        if shard in shares:
            own = (_LIFE_MS, "format", STORE_FORMAT, "shards", listed, "share", shares[shard])
            transport.run(keys.tag, _OPEN, [keys.info], () if shard == FIRST_SHARD else own)
            return True
        if not transport.run(keys.tag, _CLOSE, [keys.info, *keys.requests, keys.readers], [listed]):
            return True
        transport.execute(self._model, "HDEL", self._info, f"{SERVER_FIELD}{shard}")
        with self._lock:
            self.read -= {shard} - self.shares.keys()
        return False

    def _post(self, servers: Mapping[int, str]) -> None:
        """A shard is listed before it opens, so that whichever worker comes next drains it."""
        transport, model = self._transport, self._model
        stored = pairs(transport.execute(model, "HGETALL", self._info))
        each, extra = divmod(int(stored.get(b"max_backlog", Limits.max_backlog)), len(servers))
        shares = {shard: each + (place < extra) for place, shard in enumerate(servers)}
        known = {*servers, *(shard.number for shard in listed_shards(stored))}
        if len(known) > 1:
            fields = {f"{SERVER_FIELD}{shard}": at for shard, at in servers.items() if at}
            fields |= {"shards": json.dumps(list(shares)), "share": str(shares[FIRST_SHARD])}
            changes: list[Argument] = []
            for name, value in fields.items():
                changes += (name, value) if stored.get(name.encode()) != value.encode() else ()
            if changes:
                transport.execute(model, "HSET", self._info, *changes)
        elif any(name.encode() in stored for name in _FIELDS):
            transport.execute(model, "HDEL", self._info, *_FIELDS)
        with self._lock:
            self.shares, self.read = shares, self.read | known

    def _report(self, wanted: int, servers: Mapping[int, str]) -> None:
        model, count = self._model, len(servers)
        if not self._transport.is_cluster and wanted > 1:
            cure = "that takes a Redis Cluster, and a redis+cluster:// URL"
            log.warning("%s: using one shard, not --shards %d: %s", model, wanted, cure)
        elif count < wanted:
            cure = "each needs a primary of its own; the rest open when the Cluster has more"
            log.warning("%s: using %d of --shards %d: %s", model, count, wanted, cure)
        else:
            places = ", ".join(f"{shard} at {at}" for shard, at in servers.items())
            log.info("%s: using %s", model, f"shards {places}" if count > 1 else "one shard")
