"""Users' Keras graphs, kept beside the versions that need them. None passes through Redis."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from broker.registry.catalog import Catalog, Manifest
from workers.process.durable import write_atomically
from workers.runs.local import LocalRecord


class GraphFolder:
    """It copies a .keras file, as bytes, and notes where a function is, as text."""

    def __init__(
        self, path: Path, local: LocalRecord, lock: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self.path, self._local, self._lock = path, local, lock

    def has(self, manifest: Manifest) -> bool:
        path = self._file(manifest)
        return path.is_file() or self._local.read().function_graph == path.stem

    def find(self, manifest: Manifest) -> bytes | str | None:
        if (path := self._file(manifest)).is_file():
            return path.read_bytes()
        return self._local.recall("function") if self.has(manifest) else None

    def keep(self, manifest: Manifest, file: bytes | str) -> None:
        """Call it once the catalog has the graph, or that may be pruned at once."""
        path = self._file(manifest)
        if isinstance(file, str):
            self._local.remember("function", file)
            self._local.write(function_graph=path.stem)
            return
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
