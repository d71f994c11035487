"""The lineage of `plyfleet trainer`, which brings a network of its own, and may have `--from`."""

import logging
from dataclasses import replace
from pathlib import Path

from broker.registry.catalog import FROM, Catalog, Manifest, Version
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, UnknownVersion
from workers.models.networks import is_trainable
from workers.models.sources.claim import SCRATCH
from workers.models.sources.source import Source
from workers.models.sources.specs import FILE_SUFFIXES
from workers.models.sources.stored import NetworkSource
from workers.runs.folder import ModelFolder
from workers.runs.settings import Given, log_changes
from workers.training.lineage import Lineage
from workers.training.settings import TrainerSettings

log = logging.getLogger(__name__)


class KerasLineage(Lineage):
    def __init__(
        self, source: Source, registry: Registry, folder: ModelFolder, settings: TrainerSettings
    ) -> None:
        super().__init__(registry, folder, source.game, source.spec.game)
        self.source, source.graphs = source, folder.graphs
        self._wanted, self._algorithm = settings.start_from, settings.algorithm

    def join(self, given: Given) -> Catalog | None:
        if catalog := super().join(given):
            self.source.claim.explain(catalog, catalog.line[0])
        if self._algorithm:
            self.folder.local.remember("algorithm", self._algorithm)
            self.folder.local.write(algorithm_name=given["algorithm"])
        return catalog

    def can_train(self, version: Version) -> bool:
        return is_trainable(version.manifest) and self.source.can_load(version)

    def _register(self, catalog: Catalog | None) -> Catalog:
        if self._wanted:  # first: it may bring a graph that we can run
            self._start_from(self._wanted, catalog or self.source.register(self.registry))
        return self.source.register(self.registry)

    def _change_rules(self, catalog: Catalog) -> None:
        if self._wanted:
            self._start_from(self._wanted, catalog, new_rules=True)
            self._wanted = None
        else:
            super()._change_rules(catalog)

    def _start_from(self, wanted: str, catalog: Catalog, new_rules: bool = False) -> None:
        """The catalog remembers the origin, so a restart with the same options goes on training."""
        origin, given, graph = FROM + wanted, None, None
        if Path(wanted).suffix in (*FILE_SUFFIXES, ".safetensors") or "/" in wanted:
            from workers.models.formats.files import graph_in, read_model_file

            given = read_model_file(wanted, catalog, self.source.spec.outputs)
            origin = FROM + given[0].digest(given[1])
            graph = graph_in(wanted, given[0])
        elif wanted == SCRATCH and wanted not in catalog.labels:
            if not isinstance(self.source, NetworkSource):
                raise BadRequest(f"--from {wanted} is for the built-in network; name your file")
            given = self.source.seed(catalog)
            origin = FROM + given[0].digest(b"")
        again = new_rules and wanted in ("current", "latest")  # these undo nothing if left on
        if origin in catalog.origins and not again:
            log.info("--from %s was applied at an earlier start; training goes on", wanted)
            return
        try:
            manifest, weights = given or self._kept(catalog.resolve(wanted))
        except UnknownVersion as error:  # which the loop would take for a version just pruned
            raise BadRequest(f"--from {wanted}: {error}") from None
        if not (graph or self.can_train(replace(catalog.latest, manifest=manifest))):
            raise BadRequest(
                f"--from {wanted} has another graph than the trainer's; "
                f"start it with --model {self.registry.model}=FILE.keras"
            )
        game = self._game if new_rules else {}
        manifest = replace(manifest, game=game.get("game", manifest.game))
        started = self.registry.start_from(manifest, weights, origin, game)
        if graph:
            self.folder.graphs.keep(manifest, graph)
        log_changes(self.folder.model, catalog, started)
        log.info("--from %s is now version %d", wanted, started.head)

    def _kept(self, version: Version) -> tuple[Manifest, bytes]:
        return version.manifest, self.weights(version)
