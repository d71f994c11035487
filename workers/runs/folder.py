"""A model's folder: the copy of its versions that outlives Redis, and the trainer's files."""

import hashlib
import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from broker.connection.transport import Transport
from broker.registry.catalog import Catalog, Version
from broker.registry.restoring import clashes, merging_loses
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, ModelError, UnknownVersion
from broker.wire.keys import check_name, is_name
from workers.process.durable import locked, write_atomically
from workers.report.remedies import Remedies, program, server_options
from workers.runs.graphs import GraphFolder
from workers.runs.local import REMOVED, LocalRecord
from workers.runs.notes import ServerNotes

log = logging.getLogger(__name__)


def models_in(data_dir: Path) -> list[str]:
    names = (path.parent.name for path in data_dir.glob("*/catalog.json"))
    return sorted(filter(is_name, names))


class OtherRun(BadRequest):
    def __init__(
        self, folder: "ModelFolder", ours: Catalog, theirs: Catalog, transport: Transport
    ) -> None:
        other = f"another under the name {folder.model!r}: {theirs.describe()}"
        if ours.is_same_run(theirs):
            other = f"a copy that has gone another way: {theirs.describe()}"
            for n in clashes(ours, theirs)[:1]:
                here, there = (catalog.versions[n].digest[:12] for catalog in (ours, theirs))
                other += f", whose version {n} is {there}, not {here}"
        remedies = Remedies(server_options(transport, named=True), program=program())
        super().__init__(
            f"{folder.path} holds {ours.describe()}, and Redis holds {other}; neither was changed. "
            "Keep them apart with --namespace, --redis or --data-dir, or delete Redis's with "
            + remedies.command("remove", folder.model)
        )


class ModelFolder:
    """DATA_DIR/MODEL. Nothing in it names a path, so it can be copied to another machine."""

    def __init__(self, data_dir: Path | str, model: str) -> None:
        self.model = model
        self.path = Path(data_dir) / check_name(model)
        self.replay = self.path / "replay.sqlite3"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.tensorboard = self.path / "tensorboard"
        self._catalog = self.path / "catalog.json"
        self._versions = self.path / "versions"
        self.ratings = self.path / "ratings.json"
        self.local = LocalRecord(self.path / "local.json", self.lock)
        self.graphs = GraphFolder(self.path / "graphs", self.local, self.lock)
        self.notes = ServerNotes(Path(data_dir), model)
        self._seen: tuple[bytes, Catalog | None] = (b"", None)

    def catalog(self) -> Catalog | None:
        try:
            text = self._catalog.read_bytes()
        except FileNotFoundError:
            return None
        seen = self._seen
        if seen[1] is None or text != seen[0]:
            seen = self._seen = (text, Catalog.from_json(text, str(self._catalog)))
        return seen[1]

    def weights(self, version: Version) -> bytes | None:
        """A version's weights, if they are here and match its digest."""
        path = self._weights_file(version)
        try:
            weights = path.read_bytes()
        except FileNotFoundError:
            return None
        if version.holds(weights):
            return weights
        log.warning("%s is damaged: it does not match the digest of its version", path)
        return None

    def fetch(self, version: Version, registry: Registry | None) -> bytes:
        """A version's weights: from here, or else from Redis, if that has the run."""
        if (weights := self.weights(version)) is not None:
            return weights
        if registry is None:
            raise ModelError(f"{self.path} lacks the weights of version {version.number}")
        return registry.weights(version)

    def restore(self, registry: Registry) -> Catalog | None:
        """Give Redis back what it lacks, and return the catalog as it then stands there."""
        catalog = self._restore(registry)
        self._note_redis(registry.transport)
        return catalog

    def holds(self, stored: Catalog, transport: Transport) -> bool:
        """Whether Redis has this folder's run, and not a copy of it that has gone another way.

        A Redis that once had all that is here, and now differs, has only gone back in time.
        """
        known = self.catalog()
        if known is None or not known.is_same_run(stored):
            return False
        record = self.local.read()
        if known == stored or record.redis == _name(transport):
            return True
        parted = record.parted
        return not (
            clashes(known, stored) or (parted and merging_loses(known, stored, int(parted)))
        )

    def note_offline_change(self) -> None:
        """Call it before the catalog here gets a change that no Redis has."""
        if (known := self.catalog()) and not self.local.read().parted:
            self.local.write(redis=None, parted=str(known.revision))

    def mirror(self, registry: Registry) -> Catalog | None:
        """Copy Redis's catalog and weights in, and return that catalog.

        It restores first, so that a Redis that has lost something cannot erase it here too.
        """
        catalog = self.restore(registry)
        if catalog is None or catalog == self.catalog():
            return catalog
        if self._seen[1] and not self.path.exists():
            log.warning("%s has gone while in use, and is written again; see `remove`", self.path)
        with self.lock():
            while catalog := self._restore(registry):
                with suppress(UnknownVersion):  # pruned while we copied: start again
                    self._keep_displaced(catalog)
                    self.write(catalog, registry.weights)
                    break
        self._note_redis(registry.transport)
        return catalog

    def lock(self) -> AbstractContextManager[bool]:
        """For whoever changes the catalog here, or what goes with it."""
        self.path.mkdir(parents=True, exist_ok=True)
        return locked(self.path / ".mirror.lock", wait=True)

    def claim(self) -> AbstractContextManager[bool]:
        """Try for the lock that keeps a second trainer out."""
        self.path.mkdir(parents=True, exist_ok=True)
        return locked(self.path / ".trainer.lock", wait=False)

    def is_claimed(self) -> bool:
        """Whether a trainer is using it."""
        if not (self.path / ".trainer.lock").exists():
            return False
        with suppress(OSError), self.claim() as held:
            return not held
        return False

    def set_aside(self) -> Path:
        """Move the folder to where no role looks for it, and say where that is."""
        return Path(shutil.move(self.path, self.aside().path.parent))

    def aside(self) -> "ModelFolder":
        """A new place for the model, where no role looks."""
        removed = self.path.parent / REMOVED
        removed.mkdir(parents=True, exist_ok=True)
        data_dir = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=removed)
        return ModelFolder(removed / Path(data_dir).name, self.model)

    def bind(self, path: Path, rules: str) -> None:
        """Say which game the replay or the ratings are of. Another game's are set aside."""
        name = f"{path.stem}_rules"
        if getattr(self.local.read(), name) not in (None, rules) and path.exists():
            (aside := self.aside().path).mkdir()
            for file in sorted(self.path.glob(f"{path.name}*")):  # SQLite's log too
                shutil.move(file, aside)
            log.warning("the rules have changed, so %s is now in %s", path.name, aside)
        self.local.write(**{name: rules})

    def write(self, catalog: Catalog, weights: Callable[[Version], bytes]) -> None:
        """For the holder of the lock. Weights go first and deletions last, so the catalog here
        never names a missing file."""
        self._versions.mkdir(exist_ok=True)
        for version in catalog.versions.values():
            if not (path := self._weights_file(version)).exists():
                try:
                    write_atomically(path, weights(version))
                except ModelError as error:
                    log.warning("%s; they are not copied to %s", error, self.path)
        old = self.catalog()
        write_atomically(self._catalog, catalog.to_json().encode())
        self.notes.follow(old, catalog)
        kept = {self._weights_file(version) for version in catalog.versions.values()}
        for path in {*self._versions.glob("*.weights"), *self._versions.glob(".*.draft")} - kept:
            path.unlink()
        self.graphs.prune(catalog)

    def _restore(self, registry: Registry) -> Catalog | None:
        known, stored, transport = self.catalog(), registry.find(), registry.transport
        if known is None:
            return stored
        if stored and not self.holds(stored, transport):
            has_history = known.revision > 0 or self.replay.exists()  # a fresh seed may go
            if known.signature != stored.signature or (has_history and stored.revision > 0):
                raise OtherRun(self, known, stored, transport)
        return registry.restore(known, self.weights)

    def _note_redis(self, transport: Transport) -> None:
        """This Redis has now had all that is here."""
        if self._catalog.exists():
            self.local.write(redis=_name(transport), parted=None)

    def _keep_displaced(self, catalog: Catalog) -> None:
        """Where Redis has gone another way, ours may be the only copy: keep it."""
        known = self.catalog()
        if known is None or known.revision == 0:
            return
        if clashes(known, catalog) or known.head not in catalog.versions:
            copy = self.path.parent / "_displaced" / known.latest.digest[:12] / self.model
            for part in filter(Path.exists, (self._versions, self.graphs.path)):
                shutil.copytree(part, copy / part.name, dirs_exist_ok=True)
            copy.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._catalog, copy)
            log.warning("Redis has other versions in place of ours, which are now in %s", copy)

    def _weights_file(self, version: Version) -> Path:
        # The catalog may come from Redis, so only numbers go into the name.
        return self._versions / f"{version.number:06d}-{int(version.digest[:12], 16):012x}.weights"


def _name(transport: Transport) -> str:
    """A digest, since an address may be a path."""
    return hashlib.sha256(f"{transport.where} {transport.namespace}".encode()).hexdigest()[:16]
