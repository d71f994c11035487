"""`up`'s own Redis only mirrors the data folder: what has left the folder does not come back."""

import logging
from contextlib import suppress

from broker.registry.catalog import Catalog
from broker.registry.store import Registry
from broker.wire.errors import Unavailable
from workers.runs.folder import ModelFolder
from workers.runs.local import REMOVED

log = logging.getLogger(__name__)


def note_folder(folder: ModelFolder, namespace: str) -> None:
    """Record, for the private server if there is one, that this is the model's folder."""
    revision = known.revision if (known := folder.catalog()) else 0
    if folder.notes.read(namespace) != revision:
        with folder.lock():
            folder.notes.write(namespace, revision)


def drop_if_gone(folder: ModelFolder, registry: Registry, is_wanted: bool) -> None:
    """For the private server at its start. A model that only other processes served may stay."""
    stored, known = registry.find(), folder.catalog()
    noted = folder.notes.read(namespace := registry.transport.namespace)
    was_deleted = known is None and noted is not None
    if stored is None:
        folder.notes.forget(namespace)
        return
    if known is None:
        stays = not (is_wanted or was_deleted)
    else:
        stays = folder.holds(stored, registry.transport) and known.revision >= (noted or 0)
    if stays:
        return
    log.info("%s no longer holds %s, so Redis drops that too", folder.path, stored.describe())
    if not was_deleted:
        copy_aside(folder, registry, stored)
    registry.remove(keep_episodes=bool(known and known.is_same_run(stored)))
    folder.notes.forget(namespace)


def copy_aside(folder: ModelFolder, registry: Registry, stored: Catalog) -> None:
    """Save the versions of a run that is about to leave Redis, unless they are saved already."""
    for data_dir in folder.path.parent.glob(f"{REMOVED}/*"):
        with suppress(Unavailable):
            if ModelFolder(data_dir, folder.model).catalog() == stored:
                return
    (aside := folder.aside()).mirror(registry)
    log.warning("the versions of %s are now in %s", stored.describe(), aside.path)
