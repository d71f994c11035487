"""Which weights training continues from, and how its results become versions."""

import logging
from dataclasses import asdict, replace
from typing import Any

from broker.registry.catalog import Catalog, Version
from broker.registry.directory import Directory
from broker.registry.lease import Lease
from broker.registry.store import Registry
from broker.wire.errors import ModelError
from workers.games import Game
from workers.process.pulse import excused
from workers.report.losses import post_losses
from workers.runs.folder import ModelFolder
from workers.runs.rules import OtherRules, identify, stored_rules
from workers.runs.settings import Given, store
from workers.training.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class Lineage:
    """One rule covers restarts, takeovers, new sizes and `--from`: the head leads.

    typed: the game as it was typed, for the folder to remember.
    """

    def __init__(
        self, registry: Registry, folder: ModelFolder, game: Game[Any] | None, typed: str | None
    ) -> None:
        self.registry, self.folder, self.game, self._typed = registry, folder, game, typed
        self.catalog: Catalog | None = None  # as `newest` last saw it
        self._refused: set[str] = set()
        self._game = identify(game) if game else {}
        self._rules: str | None = None  # of the game that the replay holds

    @excused()
    def open(self) -> None:
        """Settle which game the replay is of, before that is opened."""
        catalog = self.folder.mirror(self.registry)
        stored = stored_rules(catalog) if catalog else None
        self._rules = self._game.get("rules", stored)
        if catalog and stored and stored != self._rules:
            self._change_rules(catalog)
            if self.registry.catalog().settings.get("rules") != self._rules:
                raise OtherRules(self.folder.model, stored, self._game["game"], str(self._rules))
            if self.folder.local.read().replay_rules is None:
                self.folder.bind(self.folder.replay, stored)
        if self._rules:
            self.folder.bind(self.folder.replay, self._rules)

    @excused()
    def join(self, given: Given) -> Catalog | None:
        """Store what the trainer was started with. Doing so again changes nothing."""
        if not (catalog := self._register(self.folder.mirror(self.registry))):
            return None
        self._check_rules(catalog)
        catalog = store(self.registry, {**given, **self._game})
        if self._typed:
            self.folder.local.remember("game", self._typed)
        return catalog

    def newest(self) -> Version | None:
        """The head, or one before it if it was refused, with the folder and Redis in step."""
        self.catalog = catalog = self.folder.mirror(self.registry)
        if catalog is None:
            return None
        self._check_rules(catalog)
        for version in catalog.line:
            if version.digest not in self._refused:
                return version
        raise ModelError(f"no version of {self.registry.model!r} can be trained")

    def refuse(self, version: Version, error: ModelError) -> None:
        log.warning("training passes over version %d: %s", version.number, error)
        self._refused.add(version.digest)

    def weights(self, version: Version) -> bytes:
        return self.folder.fetch(version, self.registry)

    def publish(
        self, head: Checkpoint, parent: Version | None, lease: Lease, label: str | None = None
    ) -> Version | None:
        """None if another head has come since `newest`, which must not be buried under ours.

        Under a label it is a trial, which buries nothing.
        """
        manifest = head.manifest or (parent and parent.manifest)
        assert manifest
        game = self._game.get("game", manifest.game)
        catalog = self.registry.publish(
            replace(manifest, game=game, algorithm=head.algorithm),
            head.weights,
            label=label,
            notes={**head.notes, **asdict(head.progress)},
            lease=lease,
            after=self.catalog.head if self.catalog and not label else None,
        )
        self.folder.mirror(self.registry)
        post_losses(Directory(self.registry.transport), self.registry.model, catalog)
        made = catalog.resolve(label) if label else catalog.line[0]
        return made if made.digest == head.digest else None

    def _register(self, catalog: Catalog | None) -> Catalog | None:
        """The catalog, with whatever network the trainer has brought."""
        return catalog

    def _change_rules(self, catalog: Catalog) -> None:
        if not catalog.trained:
            store(self.registry, self._game)

    def _check_rules(self, catalog: Catalog) -> None:
        stored = catalog.settings.get("rules", self._rules)
        if self._rules is None and stored:  # an actor's, for a trainer that was given no game
            self._rules = stored
            self.folder.local.write(replay_rules=stored)
        if stored != self._rules:
            raise OtherRules(self.folder.model, stored, "this trainer's", str(self._rules))
