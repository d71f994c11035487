"""`up`'s own Redis only mirrors the data folder: what has left the folder does not come back."""

import logging
from contextlib import suppress
from pathlib import Path

from broker.registry.catalog import Catalog
from broker.registry.store import Registry
from broker.wire.errors import Unavailable
from workers.runs.folder import REMOVED, ModelFolder

log = logging.getLogger(__name__)

SERVER_FOLDER = "_redis"


def note_folder(folder: ModelFolder, namespace: str) -> None:
    """Record, for the private server if there is one, that the model has had a folder."""
    note = _note(folder, namespace)
    if note.parents[1].is_dir():
        note.parent.mkdir(exist_ok=True)
        note.touch()


def drop_if_gone(folder: ModelFolder, registry: Registry, is_wanted: bool) -> None:
    """For the private server at its start. A model that only other processes served may stay."""
    stored, known = registry.find(), folder.catalog()
    note = _note(folder, registry.transport.namespace)
    was_deleted = known is None and note.exists()
    if stored is None or (known.is_same_run(stored) if known else not (is_wanted or was_deleted)):
        return
    log.info("%s no longer holds %s, so Redis drops that too", folder.path, stored.describe())
    if not was_deleted:
        copy_aside(folder, registry, stored)
    registry.remove()
    note.unlink(missing_ok=True)


def copy_aside(folder: ModelFolder, registry: Registry, stored: Catalog) -> None:
    """Save the versions of a run that is about to leave Redis, unless they are saved already."""
    for data_dir in folder.path.parent.glob(f"{REMOVED}/*"):
        with suppress(Unavailable):
            if ModelFolder(data_dir, folder.model).catalog() == stored:
                return
    (aside := folder.aside()).mirror(registry)
    log.warning("the versions of %s are now in %s", stored.describe(), aside.path)


def _note(folder: ModelFolder, namespace: str) -> Path:
    return folder.path.parent / SERVER_FOLDER / "mirrored" / f"{namespace}@{folder.model}"
