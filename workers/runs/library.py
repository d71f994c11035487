"""A model's versions as the commands see them: in Redis, and in its folder if that is here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker.connection.transport import Transport
from broker.registry.catalog import Catalog, Version
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, Disconnected, FleetError, Unavailable
from workers.process.durable import using_disk
from workers.runs.folder import ModelFolder

log = logging.getLogger(__name__)


class Library:
    def __init__(self, registry: Registry, folder: ModelFolder) -> None:
        self.model = registry.model
        self._registry, self._folder = registry, folder
        self._directory = Directory(registry.transport)

    def read(self) -> Catalog:
        """Redis's catalog; or the folder's, where Redis is away or lacks the model."""
        try:
            if catalog := self._registry.find():
                return catalog
            missing: FleetError = self._directory.unknown(self.model)
        except Disconnected as error:
            missing = error
        if catalog := self._folder.catalog():
            log.info("reading %s (%s)", self._folder.path, missing)
            return catalog
        raise type(missing)(f"{missing}; nor is it in {self._folder.path}")

    def weights(self, version: Version) -> bytes:
        return self._folder.weights(version) or self._registry.weights(version)

    @contextmanager
    def editing(self) -> Iterator[Registry]:
        """The registry. A folder that mirrors it gets the change even if no trainer runs."""
        known = self._folder.catalog()
        if known and not self._registry.find():
            self._folder.restore(self._registry)  # or a new version would take a used number
        yield self._registry
        catalog = self._registry.find()
        if known and catalog and known.is_same_run(catalog):
            with using_disk(self._folder.path):
                self._folder.mirror(self._registry)

    def remove(self) -> Path | None:
        """Delete the model from Redis, and say where its folder went if it had one."""
        if members := self._directory.members(self.model):
            raise BadRequest(
                f"{self.model!r} is in use, and would come back; first stop "
                + ", ".join(member.id for member in members)
            )
        if not self._folder.path.is_dir():
            if self.model not in self._directory.names():
                self._registry.catalog()
            self._registry.remove()
            return None
        with using_disk(self._folder.path), self._folder.claim() as held:
            if not held:
                raise Unavailable(f"a trainer is using {self._folder.path}; first stop it")
            self._registry.remove()
            return self._folder.set_aside()


@contextmanager
def open_library(model: str, data_dir: Path, url: str | None, namespace: str) -> Iterator[Library]:
    with Transport(url, namespace) as transport:
        yield Library(Registry(transport, model), ModelFolder(data_dir, model))
