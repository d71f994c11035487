"""Which weights training continues from, and how its results become versions."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

from broker.registry.catalog import FROM, Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.lease import Lease
from broker.registry.store import Registry
from broker.wire.errors import BadRequest, ModelError, UnknownVersion
from workers.models.networks import (
    is_trainable,
    needs_graph_file,
)
from workers.models.sources.claim import SCRATCH
from workers.models.sources.source import Source
from workers.models.sources.specs import FILE_SUFFIXES, KERAS_SUFFIXES
from workers.models.sources.stored import NetworkSource
from workers.process.pulse import excused
from workers.report.losses import post_losses
from workers.runs.folder import ModelFolder
from workers.runs.rules import OtherRules, identify, stored_rules
from workers.runs.settings import Given, log_changes, store
from workers.training.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class Lineage:
    """One rule covers restarts, takeovers, new sizes and `--from`: the head leads."""

    def __init__(self, source: Source, registry: Registry, folder: ModelFolder) -> None:
        self._source, self._registry, self._folder = source, registry, folder
        source.graphs = folder.graphs
        self._refused: set[str] = set()
        self._head: int | None = None
        self._has_started = False
        self._game = identify(source.game) if source.game else {}
        self._rules: str | None = None  # of the game that the replay holds

    @excused()
    def open(self, start_from: str | None) -> None:
        """Settle which game the replay is of, before that is opened."""
        catalog = self._folder.mirror(self._registry)
        stored = stored_rules(catalog) if catalog else None
        self._rules = self._game.get("rules", stored)
        if catalog and stored and stored != self._rules:
            if start_from:
                self._start_from(start_from, catalog, new_rules=True)
                self._has_started = True
            elif not catalog.trained:
                store(self._registry, self._game)
            if self._registry.catalog().settings.get("rules") != self._rules:
                raise OtherRules(self._folder.model, stored, self._game["game"], str(self._rules))
            if self._folder.local.read().replay_rules is None:
                self._folder.bind(self._folder.replay, stored)
        if self._rules:
            self._folder.bind(self._folder.replay, self._rules)

    @excused()
    def join(self, start_from: str | None, given: Given) -> None:
        """Register what the trainer was started with. Doing so again changes nothing."""
        catalog = self._folder.mirror(self._registry)
        if start_from and not self._has_started:  # first: it may bring a graph that we can run
            self._start_from(start_from, catalog or self._source.register(self._registry))
        self._check_rules(self._source.register(self._registry))
        catalog = store(self._registry, {**given, **self._game})
        self._source.claim.explain(catalog, catalog.line[0])

    def newest(self) -> Version | None:
        """The head, or one before it if it was refused, with the folder and Redis in step."""
        catalog = self._folder.mirror(self._registry)
        if catalog is None:
            return None
        self._check_rules(catalog)
        self._head = catalog.head
        for version in catalog.line:
            if version.digest not in self._refused:
                return version
        raise ModelError(f"no version of {self._registry.model!r} can be trained")

    def can_train(self, version: Version) -> bool:
        return is_trainable(version.manifest) and self._source.can_load(version)

    def refuse(self, version: Version, error: ModelError) -> None:
        log.warning("training passes over version %d: %s", version.number, error)
        self._refused.add(version.digest)

    def weights(self, version: Version) -> bytes:
        return self._folder.fetch(version, self._registry)

    def publish(self, head: Checkpoint, parent: Version, lease: Lease) -> Version | None:
        """None if another head has come since `newest`, which must not be buried under ours."""
        game = self._game.get("game", parent.manifest.game)
        manifest = replace(parent.manifest, game=game, algorithm=head.algorithm)
        catalog = self._registry.publish(
            manifest, head.weights, notes=asdict(head.progress), lease=lease, after=self._head
        )
        self._folder.mirror(self._registry)
        post_losses(Directory(self._registry.transport), self._registry.model, catalog)
        return catalog.line[0] if catalog.line[0].digest == head.digest else None

    def _check_rules(self, catalog: Catalog) -> None:
        stored = catalog.settings.get("rules", self._rules)
        if self._rules is None and stored:  # an actor's, for a trainer that was given no game
            self._rules = stored
            self._folder.local.write(replay_rules=stored)
        if stored != self._rules:
            raise OtherRules(self._folder.model, stored, "this trainer's", str(self._rules))

    def _start_from(self, wanted: str, catalog: Catalog, new_rules: bool = False) -> None:
        """The catalog remembers the origin, so a restart with the same options goes on training."""
        origin, given, file = FROM + wanted, None, None
        if Path(wanted).suffix in (*FILE_SUFFIXES, ".safetensors") or "/" in wanted:
            from workers.models.formats.files import read_model_file

            given = read_model_file(wanted, catalog, self._source.spec.outputs)
            origin = FROM + given[0].digest(given[1])
            file = Path(wanted).expanduser() if Path(wanted).suffix in KERAS_SUFFIXES else None
        elif wanted == SCRATCH and wanted not in catalog.labels:
            if not isinstance(self._source, NetworkSource):
                raise BadRequest(f"--from {wanted} is for the built-in network; name your file")
            given = self._source.seed(catalog)
            origin = FROM + given[0].digest(b"")
        again = new_rules and wanted in ("current", "latest")  # these undo nothing if left on
        if origin in catalog.origins and not again:
            log.info("--from %s was applied at an earlier start; training goes on", wanted)
            return
        try:
            manifest, weights = given or self._kept(catalog.resolve(wanted))
        except UnknownVersion as error:  # which the loop would take for a version just pruned
            raise BadRequest(f"--from {wanted}: {error}") from None
        if not (file or self.can_train(replace(catalog.latest, manifest=manifest))):
            raise BadRequest(
                f"--from {wanted} has another graph than the trainer's; "
                f"start it with --model {self._registry.model}=FILE.keras"
            )
        game = self._game if new_rules else {}
        manifest = replace(manifest, game=game.get("game", manifest.game))
        started = self._registry.start_from(manifest, weights, origin, game)
        if file and needs_graph_file(manifest):
            self._folder.graphs.keep(manifest, file.read_bytes())
        log_changes(self._folder.model, catalog, started)
        log.info("--from %s is now version %d", wanted, started.head)

    def _kept(self, version: Version) -> tuple[Manifest, bytes]:
        return version.manifest, self.weights(version)
