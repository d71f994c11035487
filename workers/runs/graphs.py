"""Users' Keras graphs, kept beside the versions that need them. They never pass through Redis."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from broker.registry.catalog import Catalog, Manifest
from workers.process.durable import write_atomically


class GraphFolder:
    def __init__(self, path: Path, lock: Callable[[], AbstractContextManager[object]]) -> None:
        self.path, self._lock = path, lock

    def find(self, manifest: Manifest) -> Path | None:
        path = self._file(manifest)
        return path if path.is_file() else None

    def keep(self, manifest: Manifest, file: bytes) -> None:
        """Call it once the catalog has the graph, or that may be pruned at once."""
        path = self._file(manifest)
        if path.is_file() and path.read_bytes() == file:
            return
        with self._lock():
            self.path.mkdir(exist_ok=True)
            write_atomically(path, file)

    def prune(self, catalog: Catalog) -> None:
        """For the holder of the lock."""
        needed = {self._file(version.manifest) for version in catalog.versions.values()}
        for path in {*self.path.glob("*.keras")} - needed:
            path.unlink()

    def _file(self, manifest: Manifest) -> Path:
        # The manifest may come from Redis, so none of its text goes into the name.
        name = hashlib.sha256(str(manifest.architecture.get("graph")).encode()).hexdigest()
        return self.path / f"{name[:16]}.keras"
