"""Which weights training continues from, and how its results become versions."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.lease import Lease
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, ModelError, UnknownVersion
from workers.models.formats import graphs
from workers.models.resnet import residual
from workers.models.sources.source import Source
from workers.process.pulse import excused
from workers.report.losses import post_losses
from workers.training.checkpoint import Checkpoint
from workers.training.folder import ModelFolder

log = logging.getLogger(__name__)


class Lineage:
    """One rule covers restarts, takeovers, new sizes and `--from`: the newest version leads."""

    def __init__(self, source: Source, registry: Registry, folder: ModelFolder) -> None:
        self._source, self._registry, self._folder = source, registry, folder
        self._refused: set[str] = set()

    @excused()
    def join(self, start_from: str | None) -> None:
        """Register what the trainer was started with. Doing so again changes nothing."""
        self._folder.mirror(self._registry)
        catalog = self._source.register(self._registry)
        if start_from:
            self._start_from(start_from, catalog)

    def newest(self) -> Version | None:
        """The newest version that was not refused, with the folder and Redis brought in step."""
        catalog = self._folder.mirror(self._registry)
        if catalog is None:
            return None
        sound = [n for n, v in catalog.versions.items() if v.digest not in self._refused]
        if not sound:
            raise ModelError(f"no version of {self._registry.model!r} can be trained")
        return catalog.versions[max(sound)]

    def can_train(self, version: Version) -> bool:
        is_keras = version.manifest.architecture.get("kind") in (residual.KIND, graphs.KIND)
        return is_keras and self._source.can_load(version)

    def refuse(self, version: Version, error: ModelError) -> None:
        log.warning("training passes over version %d: %s", version.number, error)
        self._refused.add(version.digest)

    def weights(self, version: Version) -> bytes:
        return self._folder.weights(version) or self._registry.weights(version)

    def publish(self, head: Checkpoint, parent: Version, lease: Lease) -> Version:
        manifest = replace(parent.manifest, algorithm=head.algorithm)
        notes = asdict(head.progress)
        catalog = self._registry.publish(manifest, head.weights, notes=notes, lease=lease)
        between = range(parent.number + 1, catalog.latest.number)
        overtaken = [catalog.versions[number] for number in between if number in catalog.versions]
        if overtaken and (theirs := overtaken[-1]).digest not in self._refused:
            # It came in the instant since we last looked, and must not be buried under ours.
            self._registry.publish(theirs.manifest, self.weights(theirs), lease=lease)
        self._folder.mirror(self._registry)
        post_losses(Directory(self._registry.transport), self._registry.model, catalog)
        return catalog.latest

    def _start_from(self, wanted: str, catalog: Catalog) -> None:
        """The catalog remembers the origin, so a restart with the same options goes on training."""
        origin, file = f"from:{wanted}", None
        if Path(wanted).suffix in (".keras", ".safetensors") or "/" in wanted:
            from workers.models.formats.files import read_model_file

            file = read_model_file(wanted, catalog, self._source.spec.outputs)
            origin = f"from:{file[0].digest(file[1])}"
        if origin in catalog.origins:
            log.info("--from %s was applied at an earlier start; training goes on", wanted)
            return
        try:
            manifest, weights = file or self._kept(catalog.resolve(wanted))
        except UnknownVersion as error:  # which the loop would take for a version just pruned
            raise BadRequest(f"--from {wanted}: {error}") from None
        candidate = replace(catalog.latest, manifest=manifest)
        if not self.can_train(candidate):
            raise BadRequest(
                f"--from {wanted} has another graph than the trainer's; "
                f"start it with --model {self._registry.model}=FILE.keras"
            )
        added = self._registry.register(manifest, weights, origin).latest
        log.info("--from %s is now version %d", wanted, added.number)

    def _kept(self, version: Version) -> tuple[Manifest, bytes]:
        return version.manifest, self.weights(version)
