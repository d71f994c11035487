"""`up`'s care of its runs: bringing Redis and the data folder together, at its start and end."""

import logging
import time
from collections.abc import Collection
from pathlib import Path

from broker.connection.backoff import UntilDeadline
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import FleetError
from workers.runs.folder import ModelFolder
from workers.runs.library import Library
from workers.runs.private import copy_aside, drop_if_gone, note_folder

log = logging.getLogger(__name__)

_HEARTBEAT_LAPSE = 6.0


class Keeper:
    """private: whether the Redis is `up`'s own, all of whose models belong in the data folder."""

    def __init__(self, transport: Transport, data_dir: Path, private: bool) -> None:
        self._transport, self._data_dir, self._private = transport, data_dir, private
        self._runs: dict[str, tuple[ModelFolder, Registry]] = {}

    def run(self, model: str) -> tuple[ModelFolder, Registry]:
        if model not in self._runs:
            self._runs[model] = ModelFolder(self._data_dir, model), Registry(self._transport, model)
        return self._runs[model]

    def restore(self, wanted: Collection[str], fresh: bool) -> None:
        for model in self._all(wanted):
            if self._private:
                drop_if_gone(*self.run(model), model in wanted)
            if fresh and model in wanted:
                self._clear(model)
            folder, registry = self.run(model)
            folder.restore(registry)

    def mirror(self, model: str) -> None:
        folder, registry = self.run(model)
        if folder.mirror(registry) and self._private:
            note_folder(folder, self._transport.namespace)

    def save(self, wanted: Collection[str]) -> None:
        try:
            for model in self._all(wanted):
                self.mirror(model)
        except (FleetError, OSError) as error:
            log.warning("the newest changes may not be in %s: %s", self._data_dir, error)

    def remove(self, model: str) -> None:
        self.mirror(model)
        folder, registry = self.run(model)
        log.info("the folder of %s is now %s", model, Library(registry, folder).remove())
        del self._runs[model]

    def _clear(self, model: str) -> None:
        """Whatever Redis or the folder has under the name is set aside, one run or two."""
        (folder, registry), directory = self.run(model), Directory(self._transport)
        backoff = UntilDeadline(time.monotonic() + _HEARTBEAT_LAPSE)
        while directory.members(model) and not backoff.expired:  # of a killed `up`?
            backoff.wait()
        stored, known = registry.find(), folder.catalog()
        if stored and not (known and known.is_same_run(stored)):
            Library(registry, folder).require_idle()
            copy_aside(folder, registry, stored)
            registry.remove()
        if folder.path.is_dir():
            moved = Library(registry, folder).remove()
            log.warning("%s starts afresh; its last run is now in %s", model, moved)
        del self._runs[model]

    def _all(self, wanted: Collection[str]) -> list[str]:
        others = Directory(self._transport).names() if self._private else ()
        return list(dict.fromkeys([*wanted, *others]))
