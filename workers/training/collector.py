"""The part of the trainer that never waits for a round: lease, restoring Redis, and episodes."""

import logging
import threading
from collections.abc import Sequence

from broker.connection.backoff import UntilStopped
from broker.queues.episodes import Entry, EpisodeQueue
from broker.registry.catalog import Catalog
from broker.registry.directory import Directory
from broker.registry.lease import Lease, LeaseLost
from broker.registry.store import Registry
from broker.wire.episodes import decode_episode
from broker.wire.errors import BadRequest
from workers.process.durable import using_disk
from workers.runs.folder import ModelFolder
from workers.runs.rules import check_marks
from workers.runs.settings import largest_episode
from workers.training.replay import Arrival, ReplayStore

log = logging.getLogger(__name__)

_ENTRIES_AT_ONCE = 64
_WAIT_SECONDS = 0.4
_GATHER_SECONDS = 0.1  # episodes that come one by one then share a write to the disk


class Collector:
    """`leading` says whether this trainer holds the lease, and is None until it has asked."""

    def __init__(self, registry: Registry, folder: ModelFolder, store: ReplayStore) -> None:
        self.lease = Lease(registry.transport, registry.model)
        self.leading: bool | None = None
        self._registry, self._folder, self._store = registry, folder, store
        self._directory = Directory(registry.transport)
        self._queue = EpisodeQueue(registry.transport, registry.model, self.lease)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if UntilStopped(stop).retry(self.step) != _ENTRIES_AT_ONCE:
                stop.wait(_GATHER_SECONDS if self.leading else _WAIT_SECONDS)

    def step(self, wait: float = _WAIT_SECONDS) -> int:
        """Store the episodes that have come, and say how many entries that took."""
        try:
            with using_disk(self._folder.path):
                registered = self._folder.mirror(self._registry)
                self._lead(self.lease.acquire())
                if not (registered and self.leading):
                    return 0
                entries = self._queue.read(_ENTRIES_AT_ONCE, wait)
                if entries:
                    self._take(entries, registered)
                return len(entries)
        except LeaseLost:
            return 0

    def _take(self, entries: Sequence[Entry], catalog: Catalog) -> None:
        """Acked only once on disk. A crash in between brings them again, and their ids tell."""
        info = self._directory.find(self._registry.model)
        if info is None:
            return  # Redis has just been wiped
        accepted, limit = {}, max(info.limits.max_message_bytes, largest_episode(catalog))
        for entry in entries:
            try:
                episode = decode_episode(entry.body, info.signature, limit)
                check_marks(episode.id, catalog.settings)
            except BadRequest as error:
                self._queue.refuse(entry, str(error))
                log.warning("refused an episode of %s: %s", info.name, error)
            else:
                accepted[entry] = Arrival(episode.id, len(episode.actions), entry.body)
        self._store.add(accepted.values())
        self._queue.ack(list(accepted))

    def _lead(self, leading: bool) -> None:
        if not leading and self.leading is not False:
            log.info("another trainer is working on %s; standing by", self._registry.model)
        elif leading and self.leading is False:
            log.info("taking over the training of %s", self._registry.model)
        self.leading = leading
