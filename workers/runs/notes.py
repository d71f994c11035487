"""What `up`'s own Redis knows of a model's folder: that there was one, and how far it had come.

Redis is ahead of a folder that was replaced by its backup, and of one that a kill left behind.
Only these notes, which are outside the folder, tell the two apart.
"""

import sys
from pathlib import Path

from broker.registry.catalog import Catalog
from workers.process.durable import write_atomically

SERVER_FOLDER = "_redis"
_REPLACED = sys.maxsize  # later than any change to the backup can make it


class ServerNotes:
    """A file for each namespace, with the folder's revision. Writers hold the folder's lock."""

    def __init__(self, data_dir: Path, model: str) -> None:
        self._path, self._model = data_dir / SERVER_FOLDER / "mirrored", model

    def read(self, namespace: str) -> int | None:
        note = self._note(namespace)
        return _revision(note) if note.exists() else None

    def write(self, namespace: str, revision: int) -> None:
        """Nothing, where the data folder has no private server."""
        if self._path.parent.is_dir():
            self._path.mkdir(exist_ok=True)
            write_atomically(self._note(namespace), b"%d" % revision)

    def forget(self, namespace: str) -> None:
        self._note(namespace).unlink(missing_ok=True)

    def follow(self, old: Catalog | None, new: Catalog) -> None:
        """After the catalog is written, so that no crash leaves a note ahead of the folder."""
        for note in self._path.glob(f"*@{self._model}"):
            was_replaced = old is not None and old.revision < _revision(note)
            write_atomically(note, b"%d" % (_REPLACED if was_replaced else new.revision))

    def _note(self, namespace: str) -> Path:
        return self._path / f"{namespace}@{self._model}"


def _revision(note: Path) -> int:
    text = note.read_bytes()
    return int(text) if text.isdigit() else 0
